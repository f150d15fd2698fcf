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

/// The counter's next number, for a whole warp.
TK_DEVICE int claim(const Tensor<int, 1> &counter) {
  return __shfl_sync(~0U, atomic<Combine::add>(counter, 0, threadIdx.x % 32 == 0, 1), 0);
}

} // namespace tk
