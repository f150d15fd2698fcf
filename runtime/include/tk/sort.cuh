// The steps of a sorting network, on unsigned keys.
//
// A step puts pairs of keys in rising order. It puts them in falling order in a thread for which
// `falling` holds, and in the registers whose number has the bit `Falling`.
#pragma once

#include "tk/maths.cuh"
#include "tk/warp.cuh"

namespace tk {
namespace detail {

/// In C++, the lesser and the greater of two such keys would each get a comparison of their own.
TK_DEVICE bool is_below(u64 a, u64 b) {
  u32 below;
  asm("{ .reg .pred p; setp.lt.u64 p, %1, %2; selp.u32 %0, 1, 0, p; }"
      : "=r"(below)
      : "l"(a), "l"(b));
  return below;
}

TK_DEVICE u32 lesser_or_greater(u32 a, u32 b, bool greater) {
  return greater ? tk::max(a, b) : tk::min(a, b);
}
TK_DEVICE u64 lesser_or_greater(u64 a, u64 b, bool greater) {
  return is_below(a, b) == greater ? b : a;
}

} // namespace detail

/// Turns the order of a thread's keys round, if `inverts`. Rising steps then make falling runs, and
/// need not choose between a minimum and a maximum.
template <int N> TK_DEVICE void invert(Tile<u32, N> &keys, bool inverts) {
  const u32 flips = inverts ? ~0U : 0;
  TK_UNROLL
  for (int i = 0; i < N; ++i) keys.values[i] ^= flips;
}

/// Pairs the registers whose numbers differ in `Bit`.
template <int Bit, int Falling, class Key, int N>
TK_DEVICE void order_registers(Tile<Key, N> &keys, bool falling) {
  TK_UNROLL
  for (int i = 0; i < N; ++i) {
    if (i & Bit) continue;
    const Key a = keys[i], b = keys[i + Bit];
    const bool falls = falling || (i & Falling);
    keys.set(i, detail::lesser_or_greater(a, b, falls));
    keys.set(i + Bit, detail::lesser_or_greater(a, b, !falls));
  }
}

/// Pairs the lanes whose numbers differ in `First`, and then in each lower bit down to `Last`.
template <int First, int Last, int Falling, class Key, int N>
TK_DEVICE void order_lanes(Tile<Key, N> &keys, bool falling) {
  const auto step = [&](int bit) {
    const bool upper = threadIdx.x & bit;
    TK_UNROLL
    for (int i = 0; i < N; ++i) {
      const Key other = __shfl_xor_sync(kAllLanes, keys[i], bit);
      keys.set(i, detail::lesser_or_greater(keys[i], other, upper != (falling || (i & Falling))));
    }
  };
  // Long steps hide the cost of a loop, and unrolled they would be most of the code.
  if constexpr (N * sizeof(Key) >= 64) {
    TK_ROLLED
    for (int bit = First; bit >= Last; bit /= 2) step(bit);
  } else {
    TK_UNROLL
    for (int bit = First; bit >= Last; bit /= 2) step(bit);
  }
}

} // namespace tk
