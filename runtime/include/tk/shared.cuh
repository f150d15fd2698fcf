// Moving tiles between registers and shared memory, which is addressed by 32-bit numbers.
#pragma once

#include "tk/packet.cuh"

namespace tk {

TK_DEVICE u32 shared_base() {
  extern __shared__ __align__(1024) unsigned char tk_shared[];
  return u32(__cvta_generic_to_shared(tk_shared));
}

/// The permutation of 16-byte chunks that TMA and wgmma apply to panels `Span` bytes wide.
template <int Span> TK_DEVICE u32 swizzle(u32 offset) {
  return offset ^ (offset >> 7 & (Span / 16 - 1)) << 4;
}

/// A swizzled `address` moved on by a constant whose low bits it does not use.
template <int Span> TK_DEVICE u32 swizzled(u32 address, u32 offset) {
  return (address ^ swizzle<Span>(offset % (8 * Span))) + offset / (8 * Span) * (8 * Span);
}

template <int Count, class T, int N, int PerWord>
TK_DEVICE void read(Tile<T, N, PerWord> &to, int i, u32 at, bool on = true) {
  Packet packet{};
  load_shared<Count * sizeof(T)>(packet, at, on);
  if constexpr (Count * sizeof(T) < 4)
    __builtin_assume(packet.words[0] >> Count * sizeof(T) * 8 == 0);
  put<Count>(to, i, packet);
}

template <int Count, int Bits = 0, class T, int N>
TK_DEVICE void write(const Tile<T, N> &from, int i, u32 at, bool on = true) {
  store_shared<Count * detail::packet_bits<T, Bits> / 8>(at, take<Count, Bits>(from, i), on);
}

/// The lanes that are `staggered` take their writes in another order, to stay off the others'
/// banks.
template <int Count, int Registers, int Bytes, class T, int N>
TK_DEVICE void write_staggered(const Tile<T, N> &from, int i, u32 at, bool staggered) {
  Packet packet = take<Count>(from, i);
  const Packet other = take<Count>(from, i ^ Registers);
  TK_UNROLL
  for (int w = 0; w < 4; ++w) packet.words[w] = staggered ? other.words[w] : packet.words[w];
  store_shared<Count * sizeof(T)>(at ^ (staggered ? Bytes : 0), packet, true);
}

template <class T> TK_DEVICE T read_one(u32 at, bool on = true) {
  Tile<T, 1> one{};
  read<1>(one, 0, at, on);
  return one[0];
}

/// An element of a dense table, or zero bits if `position` is outside it.
template <class T> TK_DEVICE T look_up(u32 table, u32 elements, u32 position) {
  return read_one<T>(table + position * u32(sizeof(T)), position < elements);
}

// One, two or four 8x8 matrices. Each lane gives the address of one 16-byte row.
#define TK_DEFINE_MATRICES(suffix, modifier)                                                       \
  template <int Count, class T, int N>                                                             \
  TK_DEVICE void read_##suffix(Tile<T, N> &to, int i, u32 at) {                                    \
    Packet packet{};                                                                               \
    u32 *w = packet.words;                                                                         \
    if constexpr (Count * sizeof(T) == 16)                                                         \
      asm volatile("ldmatrix.sync.aligned.m8n8.x4" modifier ".shared.b16 {%0, %1, %2, %3}, [%4];"  \
                   : "=r"(w[0]), "=r"(w[1]), "=r"(w[2]), "=r"(w[3])                                \
                   : "r"(at)                                                                       \
                   : "memory");                                                                    \
    else if constexpr (Count * sizeof(T) == 8)                                                     \
      asm volatile("ldmatrix.sync.aligned.m8n8.x2" modifier ".shared.b16 {%0, %1}, [%2];"          \
                   : "=r"(w[0]), "=r"(w[1])                                                        \
                   : "r"(at)                                                                       \
                   : "memory");                                                                    \
    else                                                                                           \
      asm volatile("ldmatrix.sync.aligned.m8n8.x1" modifier ".shared.b16 {%0}, [%1];"              \
                   : "=r"(w[0])                                                                    \
                   : "r"(at)                                                                       \
                   : "memory");                                                                    \
    put<Count>(to, i, packet);                                                                     \
  }                                                                                                \
  template <int Count, class T, int N>                                                             \
  TK_DEVICE void write_##suffix(const Tile<T, N> &from, int i, u32 at, bool on = true) {           \
    const Packet packet = take<Count>(from, i);                                                    \
    const u32 *w = packet.words;                                                                   \
    if (!on) return;                                                                               \
    if constexpr (Count * sizeof(T) == 16)                                                         \
      asm volatile("stmatrix.sync.aligned.m8n8.x4" modifier                                        \
                   ".shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(at),                                \
                   "r"(w[0]), "r"(w[1]), "r"(w[2]), "r"(w[3])                                      \
                   : "memory");                                                                    \
    else if constexpr (Count * sizeof(T) == 8)                                                     \
      asm volatile("stmatrix.sync.aligned.m8n8.x2" modifier                                        \
                   ".shared.b16 [%0], {%1, %2};" ::"r"(at),                                        \
                   "r"(w[0]), "r"(w[1])                                                            \
                   : "memory");                                                                    \
    else                                                                                           \
      asm volatile("stmatrix.sync.aligned.m8n8.x1" modifier ".shared.b16 [%0], {%1};" ::"r"(at),   \
                   "r"(w[0])                                                                       \
                   : "memory");                                                                    \
  }

TK_DEFINE_MATRICES(matrices, "")
TK_DEFINE_MATRICES(transposed, ".trans")

#undef TK_DEFINE_MATRICES

} // namespace tk
