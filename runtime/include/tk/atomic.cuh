// Atomic updates of tensors. Each gives the old value, or zero bits outside the tensor.
#pragma once

#include "tk/global.cuh"

namespace tk {

enum class Combine : u8 { add, min, max };

namespace detail {

TK_DEVICE u32 storage_of(f32 value) { return to_bits(value); }
template <class T> TK_DEVICE u16 storage_of(T value) { return value.bits; }

#if __CUDA_ARCH__ >= 900
template <class T> inline constexpr bool adds_atomically = true;
#else
template <class T> inline constexpr bool adds_atomically = !is_same<T, bf16>;
#endif

TK_DEVICE u32 compare_and_swap(u32 *at, u32 seen, u32 next) {
  return TK_SCOPED(atomicCAS)(at, seen, next);
}
TK_DEVICE u16 compare_and_swap(u16 *at, u16 seen, u16 next) {
  asm volatile("atom" TK_SCOPE ".cas.b16 %0, [%1], %0, %2;"
               : "+h"(seen)
               : "l"(at), "h"(next)
               : "memory");
  return seen;
}

/// For what the hardware lacks. Its floating-point minimum and maximum would drop a NaN.
template <Combine How, class T> TK_DEVICE T update_by_swapping(u64 at, T value) {
  using Bits = decltype(storage_of(value));
  for (Bits seen = 0;;) {
    const f32 old = cast<f32>(from_bits<T>(seen)), given = cast<f32>(value);
    const Bits next = to_bits(cast<T>(How == Combine::add   ? old + given
                                      : How == Combine::min ? tk::min(old, given)
                                                            : tk::max(old, given)));
    const Bits found = compare_and_swap(reinterpret_cast<Bits *>(at), seen, next);
    if (found == seen) return from_bits<T>(found);
    seen = found;
  }
}

/// A minimum or maximum in one step. Floats without a sign are in the order of their bits, and
/// those with one in the opposite order. A NaN of the sign that wins stays; one of the other is put
/// back.
template <Combine How> TK_DEVICE void bound_by_bits(f32 *at, f32 value) {
  constexpr int kWinningNan = How == Combine::max ? 0x7fffffff : -1;
  const auto update = [&](int bits) {
    int *const signed_at = reinterpret_cast<int *>(at);
    u32 *const unsigned_at = reinterpret_cast<u32 *>(at);
    if constexpr (How == Combine::max)
      return bits >= 0 ? u32(TK_SCOPED(atomicMax)(signed_at, bits))
                       : TK_SCOPED(atomicMin)(unsigned_at, u32(bits));
    else
      return bits >= 0 ? u32(TK_SCOPED(atomicMin)(signed_at, bits))
                       : TK_SCOPED(atomicMax)(unsigned_at, u32(bits));
  };
  const f32 old = from_bits<f32>(update(value != value ? kWinningNan : int(to_bits(value))));
  if (old != old) update(kWinningNan);
}

} // namespace detail

template <Combine How, class T, int Rank>
TK_DEVICE T atomic(const Tensor<T, Rank> &tensor, u64 offset, bool inside, T value) {
  if (!inside) return {};
  const u64 at = tensor.address(offset);
  T *const pointer = static_cast<T *>(__cvta_global_to_generic(at));
  if constexpr (How == Combine::add ? !detail::adds_atomically<T> : !detail::is_integer<T>) {
    return detail::update_by_swapping<How>(at, value);
  } else if constexpr (How != Combine::add) {
    return How == Combine::min ? TK_SCOPED(atomicMin)(pointer, value)
                               : TK_SCOPED(atomicMax)(pointer, value);
  } else if constexpr (detail::is_same<T, f16>) {
    asm volatile("atom" TK_SCOPE ".global.add.noftz.f16 %0, [%1], %0;"
                 : "+h"(value.bits)
                 : "l"(at)
                 : "memory");
    return value;
  } else if constexpr (detail::is_same<T, bf16>) {
    asm volatile("atom" TK_SCOPE ".global.add.noftz.bf16 %0, [%1], %0;"
                 : "+h"(value.bits)
                 : "l"(at)
                 : "memory");
    return value;
  } else if constexpr (sizeof(T) == 8) {
    return T(TK_SCOPED(atomicAdd)(reinterpret_cast<u64 *>(pointer), u64(value)));
  } else {
    return TK_SCOPED(atomicAdd)(pointer, value);
  }
}

/// The minimum or maximum, where the old value is not wanted.
template <Combine How, int Rank>
TK_DEVICE void bound(const Tensor<f32, Rank> &tensor, u64 offset, bool inside, f32 value) {
  if (inside)
    detail::bound_by_bits<How>(static_cast<f32 *>(__cvta_global_to_generic(tensor.address(offset))),
                               value);
}

/// Adds two or four neighbours at once, and gives nothing back.
template <int Count, int N, int Rank>
TK_DEVICE void add_vector(const Tile<f32, N> &from, int i, const Tensor<f32, Rank> &to, u64 offset,
                          bool inside) {
  if (!inside) return;
  const u64 at = to.address(offset);
  if constexpr (Count == 4)
    asm volatile("red" TK_SCOPE ".global.add.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(at),
                 "f"(from[i]), "f"(from[i + 1]), "f"(from[i + 2]), "f"(from[i + 3])
                 : "memory");
  else
    asm volatile("red" TK_SCOPE ".global.add.v2.f32 [%0], {%1, %2};" ::"l"(at), "f"(from[i]),
                 "f"(from[i + 1])
                 : "memory");
}

#define TK_DEFINE_ADD_PAIRS(T)                                                                     \
  template <int Count, int N, int Rank>                                                            \
  TK_DEVICE void add_vector(const Tile<T, N> &from, int i, const Tensor<T, Rank> &to, u64 offset,  \
                            bool inside) {                                                         \
    if (!inside) return;                                                                           \
    const u64 at = to.address(offset);                                                             \
    const u32 *w = from.words + i / 2;                                                             \
    if constexpr (Count == 8)                                                                      \
      asm volatile("red" TK_SCOPE ".global.add.noftz.v4." #T                                       \
                   "x2 [%0], {%1, %2, %3, %4};" ::"l"(at),                                         \
                   "r"(w[0]), "r"(w[1]), "r"(w[2]), "r"(w[3])                                      \
                   : "memory");                                                                    \
    else if constexpr (Count == 4)                                                                 \
      asm volatile("red" TK_SCOPE ".global.add.noftz.v2." #T "x2 [%0], {%1, %2};" ::"l"(at),       \
                   "r"(w[0]), "r"(w[1])                                                            \
                   : "memory");                                                                    \
    else                                                                                           \
      asm volatile("red" TK_SCOPE ".global.add.noftz." #T "x2 [%0], %1;" ::"l"(at), "r"(w[0])      \
                   : "memory");                                                                    \
  }

TK_DEFINE_ADD_PAIRS(f16)
TK_DEFINE_ADD_PAIRS(bf16)

#undef TK_DEFINE_ADD_PAIRS

/// Updates an element of a vector in shared memory, and gives nothing back.
template <Combine How, class T> TK_DEVICE void accumulate(u32 vector, int index, T value, bool on) {
  const u32 at = vector + u32(index) * sizeof(T);
  if constexpr (How == Combine::add && detail::is_integer<T> && sizeof(T) == 4) {
    asm volatile("{.reg .pred p; setp.ne.u32 p, %2, 0; @p red.shared.add.u32 [%0], %1;}" ::"r"(at),
                 "r"(value), "r"(u32(on))
                 : "memory");
  } else if (on) {
    T *const pointer = static_cast<T *>(__cvta_shared_to_generic(at));
    if constexpr (How == Combine::add && sizeof(T) == 8) { // Only 32 bits add without a loop.
      u32 *const halves = reinterpret_cast<u32 *>(pointer);
      const u32 low = u32(value), carry = atomicAdd(halves, low) + low < low;
      if (const u32 high = u32(u64(value) >> 32) + carry) atomicAdd(halves + 1, high);
    } else if constexpr (How == Combine::add) {
      atomicAdd(pointer, value);
    } else if constexpr (!detail::is_integer<T>) {
      detail::bound_by_bits<How>(pointer, value);
    } else {
      How == Combine::min ? atomicMin(pointer, value) : atomicMax(pointer, value);
    }
  }
}

/// The counter's next number, for a whole warp.
TK_DEVICE int claim(const Tensor<int, 1> &counter) {
  return __shfl_sync(~0U, atomic<Combine::add>(counter, 0, threadIdx.x % 32 == 0, 1), 0);
}

} // namespace tk
