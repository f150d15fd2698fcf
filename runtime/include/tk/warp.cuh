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

template <int N> TK_DEVICE bool any_in_warp(const Tile<bool, N> &holds) {
  return __any_sync(kAllLanes, !all<N>([&](int i) { return !holds[i]; }));
}

template <int N> TK_DEVICE bool any_not_one(const Tile<float, N> &factors) {
  return any_in_warp(tile<bool, N>([&](int i) { return factors[i] != 1; }));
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

/// An inclusive scan of lines that each lie across `Lanes` lanes, which are `Step` apart. A line
/// has `Rounds` runs of `Run` items in each of those lanes, and goes round them all before the next
/// run. Only the first `real` places from this lane's first on are more than padding.
template <int Run, int Rounds, int Lanes, int Step, bool Reverse, class Item, int N, class C>
TK_DEVICE void scan(Item (&items)[N], int real, C combine) {
  constexpr int kForward = Reverse ? -1 : 1, kLast = Reverse ? 0 : Run - 1;
  const int lane = threadIdx.x % 32, place = lane / Step % Lanes;
  Item carry{};
  TK_UNROLL
  for (int turn = 0; turn < N / Run; ++turn) {
    const int first = (Reverse ? N / Run - 1 - turn : turn) * Run;
    const int left = real - first / Run % Rounds * Run * Lanes;
    const auto follows = [&](int lanes) {
      return Reverse ? place + lanes < Lanes && lanes * Run < left : place >= lanes;
    };
    TK_UNROLL
    for (int step = 1; step < Run; ++step) {
      const int i = Reverse ? Run - 1 - step : step;
      if (!Reverse || i + 1 < left)
        items[first + i] = combine(items[first + i - kForward], items[first + i]);
    }
    if constexpr (Lanes > 1) {
      Item total = items[first + kLast];
      TK_UNROLL
      for (int lanes = 1; lanes < Lanes; lanes *= 2) {
        const Item earlier = shuffle(total, lane - kForward * lanes * Step);
        if (follows(lanes)) total = combine(earlier, total);
      }
      Item earlier = shuffle(total, lane - kForward * Step);
      const bool carries = turn % Rounds > 0 && (!Reverse || (Lanes - place) * Run < left);
      if (carries) earlier = follows(1) ? combine(carry, earlier) : carry;
      TK_UNROLL
      for (int i = 0; i < Run; ++i)
        if (carries || follows(1)) items[first + i] = combine(earlier, items[first + i]);
      if (turn % Rounds < Rounds - 1)
        carry = shuffle(items[first + kLast], lane + ((Reverse ? 0 : Lanes - 1) - place) * Step);
    }
  }
}

} // namespace tk
