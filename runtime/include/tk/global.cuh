// Moving elements between tensors and registers. An offset counts elements, and may be anything
// where `inside` is false.
#pragma once

#include "tk/maths.cuh"
#include "tk/packet.cuh"

// An atomic has the scope of one GPU, unless the file has a kernel that reaches others.
#ifdef TK_REACHES_PEERS
#define TK_SCOPE ".sys"
#define TK_SCOPED(atomic) atomic##_system
#else
#define TK_SCOPE ""
#define TK_SCOPED(atomic) atomic
#endif

namespace tk {

template <class T, int Rank> struct Tensor {
  T *data;
  i64 strides[Rank];

  TK_DEVICE u64 address(u64 offset) const {
    return u64(data) + (bit_width<T> == 4 ? u64(i64(offset) >> 1) : offset * sizeof(T));
  }
  /// What an index along `axis` adds to the offset.
  template <class Index> TK_DEVICE u64 along(int axis, Index index) const {
    return u64(index) * u64(strides[axis]);
  }
  /// Whether `Count` elements from `offset` start on a multiple of their size.
  template <int Count> TK_DEVICE bool aligned(u64 offset) const {
    return offset % (bit_width<T> == 4 ? 2 : 1) == 0 &&
           address(offset) % (Count * bit_width<T> / 8) == 0;
  }
};

template <class Index> TK_DEVICE bool inside(Index index, int end) {
  return sizeof(Index) == 8 ? u64(index) < u64(end) : u32(index) < u32(end);
}
template <class Index> TK_DEVICE bool inside(Index index, int begin, int end) {
  return inside(index, end) && !inside(index, begin);
}

/// Hides how an offset was made. Otherwise nvcc mixes each element's constant into that sum, where
/// it could be a field of the instruction.
TK_DEVICE u64 opaque(u64 offset) {
  asm("" : "+l"(offset));
  return offset;
}

/// The tensor from `offset` on, for elements of whole bytes.
template <class T, int Rank> TK_DEVICE Tensor<T, Rank> moved(Tensor<T, Rank> tensor, u64 offset) {
  tensor.data = reinterpret_cast<T *>(opaque(tensor.address(offset)));
  return tensor;
}

/// Whether `edge` falls between the runs of `Count` that make up `length` indices from `start`.
template <int Count> TK_DEVICE bool splits_no_run(int start, int length, int edge) {
  const i64 distance = i64(edge) - start;
  return distance % Count == 0 || distance < 0 || distance >= length;
}

/// In a matrix of scales that is stored in blocks of 128 rows by 4 columns.
TK_DEVICE u64 blocked_offset(u64 row, u64 column, int columns) {
  return (row / 128 * ((u32(columns) + 3) / 4) + column / 4) * 512 + row % 32 * 16 +
         row % 128 / 32 * 4 + column % 4;
}

/// Whether anything on this SM may read the same elements again, so that L1 should keep them.
enum class Reuse { Likely, None };

template <int Count, Reuse Again = Reuse::Likely, class T, int N, int Rank>
TK_DEVICE void load(Tile<T, N> &to, int i, const Tensor<T, Rank> &from, u64 offset, bool inside,
                    T fill = {}) {
  constexpr int kBits = bit_width<T>;
  if constexpr (Count * kBits == 4) {
    Packet packet{};
    load_global<1>(packet, from.address(offset), inside);
    to.set(i, inside ? from_bits<T>(packet.words[0] >> offset % 2 * 4) : fill);
  } else {
    Packet packet = take<Count, kBits>(tile<T, Count>([&](int) { return fill; }), 0);
    if constexpr (Again == Reuse::None)
      load_global_once<Count * kBits / 8>(packet, from.address(offset), inside);
    else
      load_global<Count * kBits / 8>(packet, from.address(offset), inside);
    if constexpr (detail::is_same<T, tf32>) {
      TK_UNROLL
      for (int e = 0; e < Count; ++e) packet.words[e] = read_tf32(packet.words[e]).bits;
    }
    put<Count, kBits>(to, i, packet);
  }
}

/// For 16 bytes that start `shift` elements after an aligned address. `load_run(run, next)` loads
/// the aligned run that starts `next` elements after that address.
template <int Count, class T, int N, class Load>
TK_DEVICE void load_shifted(Tile<T, N> &to, int i, int shift, Load load_run) {
  Tile<T, Count> first{}, second{};
  load_run(first, 0);
  load_run(second, Count);
  const Packet halves[] = {take<Count>(first, 0), take<Count>(second, 0)};
  const u32 bytes = shift * sizeof(T);
  u32 words[8];
  TK_UNROLL
  for (int w = 0; w < 8; ++w) words[w] = halves[w / 4].words[w % 4];
  TK_UNROLL
  for (int w = 0; w < 6; ++w) words[w] = bytes & 8 ? words[w + 2] : words[w];
  TK_UNROLL
  for (int w = 0; w < 5; ++w) words[w] = bytes & 4 ? words[w + 1] : words[w];
  Packet packet{};
  TK_UNROLL
  for (int w = 0; w < 4; ++w)
    packet.words[w] = __funnelshift_r(words[w], words[w + 1], bytes % 4 * 8);
  put<Count>(to, i, packet);
}

template <class T, int Rank>
TK_DEVICE T load_one(const Tensor<T, Rank> &from, u64 offset, bool inside, T fill = {}) {
  Tile<T, 1> one{};
  load<1>(one, 0, from, offset, inside, fill);
  return one[0];
}

template <int Count, class T, int N, int Rank>
TK_DEVICE void store(const Tile<T, N> &from, int i, const Tensor<T, Rank> &to, u64 offset,
                     bool inside) {
  const u64 at = to.address(offset);
  if constexpr (Count * bit_width<T> > 4) {
    store_global<Count * bit_width<T> / 8>(at, take<Count, bit_width<T>>(from, i), inside);
  } else if (inside) { // Another thread writes the other half of the byte.
    const u32 shift = at % 4 * 8 + offset % 2 * 4;
    TK_SCOPED(atomicAnd)(reinterpret_cast<u32 *>(at / 4 * 4), ~(15U << shift));
    TK_SCOPED(atomicOr)(reinterpret_cast<u32 *>(at / 4 * 4), to_bits(from[i]) << shift);
  }
}

/// Asks L2 for the cache line that holds an element.
template <class T, int Rank>
TK_DEVICE void prefetch_line(const Tensor<T, Rank> &from, u64 offset, bool inside) {
  if (inside) asm volatile("prefetch.global.L2 [%0];" ::"l"(from.address(offset)));
}

/// Starts copying `Count` aligned elements to shared memory. If they are outside, it writes zeros
/// and does not use the address.
template <int Count, class T, int Rank>
TK_DEVICE void copy_async(u32 to, const Tensor<T, Rank> &from, u64 offset, bool inside) {
  constexpr int kBytes = Count * bit_width<T> / 8;
  if constexpr (kBytes == 16)
    asm volatile(
        "{.reg .pred p; setp.eq.u32 p, %2, 0; cp.async.cg.shared.global [%0], [%1], 16, p;}" ::"r"(
            to),
        "l"(from.address(offset)), "r"(u32(inside))
        : "memory");
  else
    asm volatile(
        "{.reg .pred p; setp.eq.u32 p, %2, 0; cp.async.ca.shared.global [%0], [%1], %3, p;}" ::"r"(
            to),
        "l"(from.address(offset)), "r"(u32(inside)), "n"(kBytes)
        : "memory");
}

/// The same where the row may end among them, after `left` elements.
template <int Count, class T, int Rank>
TK_DEVICE void copy_async(u32 to, const Tensor<T, Rank> &from, u64 offset, bool inside, u32 left) {
  constexpr int kBytes = Count * sizeof(T);
  const u32 read = inside ? min(left, u32(Count)) * u32(sizeof(T)) : 0;
  if constexpr (kBytes == 16)
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to),
                 "l"(from.address(offset)), "r"(read)
                 : "memory");
  else
    asm volatile("cp.async.ca.shared.global [%0], [%1], %3, %2;" ::"r"(to),
                 "l"(from.address(offset)), "r"(read), "n"(kBytes)
                 : "memory");
}

TK_DEVICE void close_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int Pending> TK_DEVICE void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

} // namespace tk
