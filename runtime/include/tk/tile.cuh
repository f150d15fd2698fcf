// One thread's share of a tile, in registers. Every index must be a constant after unrolling.
#pragma once

#include "tk/numbers.cuh"

namespace tk {

template <class T> inline constexpr bool is_packed = sizeof(T) < 4 && !detail::is_same<T, bool>;

template <class T> inline constexpr int per_word = is_packed<T> ? 32 / bit_width<T> : 0;

/// Narrow elements share registers, the first in the low bits. A tile that is made and used a
/// few elements at a time may have fewer in each, with zeros above, which saves packing them.
template <class T, int N, int PerWord = per_word<T>> struct Tile {
  static constexpr int kBits = bit_width<T>, kPerWord = PerWord;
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

template <class T, int N> struct Tile<T, N, 0> {
  T values[N];

  TK_DEVICE T operator[](int i) const { return values[i]; }
  TK_DEVICE void set(int i, T value) { values[i] = value; }
};

/// A tile whose register `i` is `element(i)`.
template <class T, int N, int PerWord = per_word<T>, class F>
TK_DEVICE Tile<T, N, PerWord> tile(F element) {
  Tile<T, N, PerWord> result{};
  TK_UNROLL
  for (int i = 0; i < N; ++i) result.set(i, element(i));
  return result;
}

/// A tile whose register `i` is register `source(i)` of `from`. Bytes that only change places
/// within two words take one instruction for each word.
template <class T, int N, int PerWord, class F>
TK_DEVICE Tile<T, N, PerWord> reordered(const Tile<T, N, PerWord> &from, F source) {
  auto result = tile<T, N, PerWord>([&](int i) { return from[source(i)]; });
  if constexpr (PerWord == 4 && N % 4 == 0 && bit_width<T> == 8) {
    TK_UNROLL
    for (int i = 0; i < N; i += 4) {
      const int low = source(i) / 4, high = source(i + 3) / 4;
      u32 selector = 0;
      bool inTwoWords = true;
      TK_UNROLL
      for (int e = 0; e < 4; ++e) {
        const int word = source(i + e) / 4;
        selector |= (source(i + e) % 4 + (word == low ? 0 : 4)) << 4 * e;
        inTwoWords &= word == low || word == high;
      }
      if (inTwoWords)
        result.words[i / 4] = __byte_perm(from.words[low], from.words[high], selector);
    }
  }
  return result;
}

/// The same bits as elements of another width, the first in the low bits.
template <class To, class From, int N, int PerWord>
TK_DEVICE auto repacked(const Tile<From, N, PerWord> &from) {
  constexpr int kFrom = bit_width<From>, kTo = bit_width<To>, kCount = N * kFrom / kTo;
  if constexpr (is_packed<From> && is_packed<To>) {
    Tile<To, kCount, PerWord * kFrom / kTo> result{};
    TK_UNROLL
    for (int w = 0; w * PerWord < N; ++w) result.words[w] = from.words[w];
    return result;
  } else {
    return tile<To, kCount>([&](int i) {
      detail::Word<To> bits = 0;
      TK_UNROLL
      for (int filled = 0; filled < kTo; filled += kFrom) {
        const int bit = i * kTo + filled;
        bits |= detail::Word<To>(to_bits(from[bit / kFrom]) >> bit % kFrom) << filled;
      }
      return from_bits<To>(bits);
    });
  }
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

/// Up to 16 bytes, as one instruction moves them.
struct Packet {
  u32 words[4];
};

namespace detail {
/// What an element takes in a packet: `Bits` if that is given, and else whole bytes.
template <class T, int Bits> inline constexpr int packet_bits = Bits ? Bits : 8 * sizeof(T);
/// Whether the packet's words are the tile's own.
template <class T, int Count, int Bits, int PerWord = per_word<T>>
inline constexpr bool moves_words = is_packed<T> && Bits == bit_width<T> && Count >= PerWord;
} // namespace detail

/// Registers `i` to `i + Count`, for `i` a multiple of `Count`.
template <int Count, int Bits = 0, class T, int N>
TK_DEVICE Packet take(const Tile<T, N> &from, int i) {
  constexpr int kBits = detail::packet_bits<T, Bits>;
  Packet packet{};
  if constexpr (detail::moves_words<T, Count, kBits>) {
    TK_UNROLL
    for (int w = 0; w < Count / from.kPerWord; ++w)
      packet.words[w] = from.words[i / from.kPerWord + w];
  } else {
    TK_UNROLL
    for (int e = 0; e < Count; ++e) {
      const int bit = e * kBits;
      packet.words[bit / 32] |= u32(to_bits(from[i + e])) << bit % 32;
      if constexpr (sizeof(T) == 8) packet.words[bit / 32 + 1] = to_bits(from[i + e]) >> 32;
    }
  }
  return packet;
}

template <int Count, int Bits = 0, class T, int N, int PerWord>
TK_DEVICE void put(Tile<T, N, PerWord> &to, int i, const Packet &packet) {
  constexpr int kBits = detail::packet_bits<T, Bits>;
  if constexpr (detail::moves_words<T, Count, kBits, PerWord>) {
    TK_UNROLL
    for (int w = 0; w < Count / to.kPerWord; ++w) to.words[i / to.kPerWord + w] = packet.words[w];
  } else {
    TK_UNROLL
    for (int e = 0; e < Count; ++e) {
      const int bit = e * kBits;
      if constexpr (sizeof(T) == 8)
        to.set(i + e, from_bits<T>(u64(packet.words[bit / 32 + 1]) << 32 | packet.words[bit / 32]));
      else
        to.set(i + e, from_bits<T>(packet.words[bit / 32] >> bit % 32));
    }
  }
}

} // namespace tk
