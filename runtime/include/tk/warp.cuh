// Reductions and scans within a warp.
#pragma once

#include "tk/tile.cuh"

namespace tk {

inline constexpr u32 kAllLanes = ~0U;

/// What a scan carries: one element of each of its tiles.
template <class T, class... Rest> struct Tuple {
  T first;
  Tuple<Rest...> rest;
};
template <class T> struct Tuple<T> {
  T first;
};

/// `value` as lane `from` holds it.
template <class T> TK_DEVICE T shuffle(T value, int from) {
  return from_bits<T>(__shfl_sync(kAllLanes, to_bits(value), from));
}
template <class... T> TK_DEVICE Tuple<T...> shuffle(Tuple<T...> value, int from) {
  value.first = shuffle(value.first, from);
  if constexpr (sizeof...(T) > 1) value.rest = shuffle(value.rest, from);
  return value;
}

/// Tells the assembler that all lanes hold the same, so that it may use a uniform register.
template <class T> TK_DEVICE T uniform(T value) { return shuffle(value, 0); }

template <int N> TK_DEVICE bool any_not_one(const Tile<float, N> &factors) {
  bool differs = false;
  TK_UNROLL
  for (int i = 0; i < N; ++i) differs |= factors[i] != 1;
  return __any_sync(kAllLanes, differs);
}

/// Result `r` combines elements `r * Each` to `(r + 1) * Each`, over the lanes that differ only in
/// the bits of `Lanes`. All of those lanes get the same bits.
template <class T, int N, int Each, int Lanes, class F, class C>
TK_DEVICE Tile<T, N> reduce(F element, C combine) {
  constexpr int kChains = Each < 4 ? 1 : N > 1 ? 2 : 4; // Independent, to hide latency.
  Tile<T, N> result{};
  TK_UNROLL
  for (int r = 0; r < N; ++r) {
    T parts[kChains];
    TK_UNROLL
    for (int k = 0; k < Each; ++k) {
      const T next = element(r * Each + k);
      parts[k % kChains] = k < kChains ? next : combine(parts[k % kChains], next);
    }
    TK_UNROLL
    for (int k = 1; k < kChains; ++k) parts[0] = combine(parts[0], parts[k]);
    result.set(r, parts[0]);
  }
  TK_UNROLL
  for (int bit = 1; bit < 32; bit *= 2) {
    if (!(Lanes & bit)) continue;
    TK_UNROLL
    for (int r = 0; r < N; ++r)
      result.set(
          r, combine(result[r], from_bits<T>(__shfl_xor_sync(kAllLanes, to_bits(result[r]), bit))));
  }
  return result;
}

/// An inclusive scan of lines that each lie across `Lanes` neighbouring lanes, `Run` items in each.
/// Only the first `real` items from this lane's on are more than padding.
template <int Run, int Lanes, bool Reverse, class Item, int N, class C>
TK_DEVICE void scan(Item (&items)[N], int real, C combine) {
  constexpr int kForward = Reverse ? -1 : 1;
  const int lane = threadIdx.x % 32, place = lane % Lanes;
  const auto follows = [&](int lanes) {
    return Reverse ? place + lanes < Lanes && lanes * Run < real : place >= lanes;
  };
  TK_UNROLL
  for (int line = 0; line < N; line += Run) {
    TK_UNROLL
    for (int step = 1; step < Run; ++step) {
      const int i = Reverse ? Run - 1 - step : step;
      if (!Reverse || i + 1 < real)
        items[line + i] = combine(items[line + i - kForward], items[line + i]);
    }
    if constexpr (Lanes > 1) {
      Item total = items[line + (Reverse ? 0 : Run - 1)];
      TK_UNROLL
      for (int lanes = 1; lanes < Lanes; lanes *= 2) {
        const Item earlier = shuffle(total, lane - kForward * lanes);
        if (follows(lanes)) total = combine(earlier, total);
      }
      const Item earlier = shuffle(total, lane - kForward);
      TK_UNROLL
      for (int i = 0; i < Run; ++i)
        if (follows(1)) items[line + i] = combine(earlier, items[line + i]);
    }
  }
}

} // namespace tk
