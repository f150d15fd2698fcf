// One thread's share of a tile, in registers. Every index must be a constant after unrolling.
#pragma once

#include "tk/numbers.cuh"

namespace tk {

template <class T> inline constexpr bool is_packed = sizeof(T) < 4 && !detail::is_same<T, bool>;

template <class T, int N, bool = is_packed<T>> struct Tile {
  T values[N];

  TK_DEVICE T operator[](int i) const { return values[i]; }
  TK_DEVICE void set(int i, T value) { values[i] = value; }
};

/// Narrow elements share registers, the first in the low bits.
template <class T, int N> struct Tile<T, N, true> {
  static constexpr int kPerWord = 4 / sizeof(T), kBits = 8 * sizeof(T);
  u32 words[(N + kPerWord - 1) / kPerWord];

  TK_DEVICE T operator[](int i) const {
    return from_bits<T>(words[i / kPerWord] >> i % kPerWord * kBits);
  }
  TK_DEVICE void set(int i, T value) {
    const int shift = i % kPerWord * kBits;
    u32 &word = words[i / kPerWord];
    word = (word & ~(((1U << kBits) - 1) << shift)) | to_bits(value) << shift;
  }
};

/// A tile whose register `i` is `element(i)`.
template <class T, int N, class F> TK_DEVICE Tile<T, N> tile(F element) {
  Tile<T, N> result{};
  TK_UNROLL
  for (int i = 0; i < N; ++i) result.set(i, element(i));
  return result;
}

/// The same, where `element` gives floats that round to T, two in an instruction.
template <class T, int N, class F> TK_DEVICE Tile<T, N> narrowed(F element) {
  Tile<T, N> result{};
  TK_UNROLL
  for (int i = 0; i < N; i += 2) {
    const float first = element(i); // In order, since `element` may fetch as it goes.
    result.words[i / result.kPerWord] |= cast_pair<T>(first, element(i + 1))
                                         << i % result.kPerWord * result.kBits;
  }
  return result;
}

/// Only the bits that are set in `keep`, a register at a time.
template <class T, class Bits, int N>
TK_DEVICE Tile<T, N> masked(Tile<T, N> narrow, const Tile<Bits, N> &keep) {
  TK_UNROLL
  for (int i = 0; i < N; i += narrow.kPerWord)
    narrow.words[i / narrow.kPerWord] &= keep.words[i / narrow.kPerWord];
  return narrow;
}

template <int N, class F> TK_DEVICE bool all(F holds) {
  bool result = true;
  TK_UNROLL
  for (int i = 0; i < N; ++i) result &= holds(i);
  return result;
}

/// Two floats that are bf16 numbers.
struct Factors {
  f32 left, right;
};

/// A tile of bf16 whose register `i` is the product of `factors(i)`, two in an instruction.
template <class T, int N, class F> TK_DEVICE Tile<T, N> multiplied(F factors) {
  const auto pack = [](f32 low, f32 high) {
    return to_bits(low) >> 16 | (to_bits(high) & 0xffff0000);
  };
  Tile<T, N> result{};
  TK_UNROLL
  for (int i = 0; i < N; i += 2) {
    const Factors low = factors(i), high = factors(i + 1);
    asm("fma.rn.bf16x2 %0, %1, %2, %3;" // Adding -0 keeps the sign of a zero.
        : "=r"(result.words[i / 2])
        : "r"(pack(low.left, high.left)), "r"(pack(low.right, high.right)), "r"(0x80008000));
  }
  return result;
}

/// Up to 16 bytes, as one instruction moves them.
struct Packet {
  u32 words[4];
};

/// Registers `i` to `i + Count`, for `i` a multiple of `Count`.
template <int Count, class T, int N> TK_DEVICE Packet take(const Tile<T, N> &from, int i) {
  Packet packet{};
  if constexpr (is_packed<T> && Count * sizeof(T) >= 4) {
    TK_UNROLL
    for (int w = 0; w < Count / from.kPerWord; ++w)
      packet.words[w] = from.words[i / from.kPerWord + w];
  } else {
    TK_UNROLL
    for (int e = 0; e < Count; ++e) {
      const int byte = e * sizeof(T);
      packet.words[byte / 4] |= u32(to_bits(from[i + e])) << byte % 4 * 8;
      if constexpr (sizeof(T) == 8) packet.words[byte / 4 + 1] = to_bits(from[i + e]) >> 32;
    }
  }
  return packet;
}

template <int Count, class T, int N>
TK_DEVICE void put(Tile<T, N> &to, int i, const Packet &packet) {
  if constexpr (is_packed<T> && Count * sizeof(T) >= 4) {
    TK_UNROLL
    for (int w = 0; w < Count / to.kPerWord; ++w) to.words[i / to.kPerWord + w] = packet.words[w];
  } else {
    TK_UNROLL
    for (int e = 0; e < Count; ++e) {
      const int byte = e * sizeof(T);
      if constexpr (sizeof(T) == 8)
        to.set(i + e, from_bits<T>(u64(packet.words[byte / 4 + 1]) << 32 | packet.words[byte / 4]));
      else
        to.set(i + e, from_bits<T>(packet.words[byte / 4] >> byte % 4 * 8));
    }
  }
}

} // namespace tk
