// Conversions and 16-bit arithmetic on two elements at a time, which share a register.
//
// A function that takes its operands element by element puts neighbours together again. Where
// 16-bit ones come from one register, the C++ compiler drops both steps.
#pragma once

#include "tk/tile.cuh"

namespace tk {
namespace detail {

/// The same 16 bits in both halves of a word.
TK_HOST_DEVICE constexpr u32 twice(u32 half) { return half * 0x10001; }

/// A whole number that the 16-bit float T holds exactly.
template <class T> TK_HOST_DEVICE constexpr u32 whole_number_bits(int number) {
  using F = Format<T>;
  u32 significand = number < 0 ? -number : number, exponent = F::kBias + F::kFractionBits;
  if (number == 0) return 0;
  for (; significand >> F::kFractionBits > 1; significand /= 2) ++exponent;
  for (; significand >> F::kFractionBits == 0; significand *= 2) --exponent;
  return (number < 0 ? 0x8000 : 0) | (((exponent - 1) << F::kFractionBits) + significand);
}
template <class T, int Number> inline constexpr u32 pair_of = twice(whole_number_bits<T>(Number));
inline constexpr u32 kSigns = 0x80008000;

template <class T> TK_DEVICE u32 side_by_side(T low, T high) {
  return to_bits(low) | to_bits(high) << bit_width<T>;
}

/// `(word & mask) ^ flips`. From C++, two constants would take two instructions.
TK_DEVICE u32 mask_and_flip(u32 word, u32 mask, u32 flips) {
  u32 result;
  asm("lop3.b32 %0, %1, %2, %3, 0x6a;" : "=r"(result) : "r"(word), "r"(mask), "r"(flips));
  return result;
}

#define TK_PACKED(before, after, ...)                                                              \
  u32 result;                                                                                      \
  if constexpr (is_same<T, f16>)                                                                   \
    asm(before ".f16x2 " after : "=r"(result) : __VA_ARGS__);                                      \
  else                                                                                             \
    asm(before ".bf16x2 " after : "=r"(result) : __VA_ARGS__);                                     \
  return result

// clang-format off
template <class T> TK_DEVICE u32 packed_fma(u32 a, u32 b, u32 c) {
  TK_PACKED("fma.rn", "%0, %1, %2, %3;", "r"(a), "r"(b), "r"(c));
}
template <class T> TK_DEVICE u32 packed_min(u32 a, u32 b) { TK_PACKED("min.NaN", "%0, %1, %2;", "r"(a), "r"(b)); }
template <class T> TK_DEVICE u32 packed_max(u32 a, u32 b) { TK_PACKED("max.NaN", "%0, %1, %2;", "r"(a), "r"(b)); }
template <class T> TK_DEVICE u32 packed_neg(u32 a) { TK_PACKED("neg", "%0, %1;", "r"(a)); }
template <class T> TK_DEVICE u32 packed_abs(u32 a) { TK_PACKED("abs", "%0, %1;", "r"(a)); }
// clang-format on
#undef TK_PACKED

// Before sm_90, bf16x2 has no other sum or product than the fused one. It is as fast as they are.
template <class T> TK_DEVICE u32 packed_add(u32 a, u32 b) {
  return packed_fma<T>(a, pair_of<T, 1>, b);
}
template <class T> TK_DEVICE u32 packed_sub(u32 a, u32 b) {
  return packed_fma<T>(b, pair_of<T, -1>, a);
}
template <class T> TK_DEVICE u32 packed_mul(u32 a, u32 b) {
  return packed_fma<T>(a, b, kSigns); // Adding -0 keeps the sign of a zero.
}

/// Two elements of 4 or 8 bits that lie side by side in `word`, from its byte `byte`.
template <class T> struct Neighbours {
  u32 word;
  int byte;
  bool alone; ///< The rest of the word is zero.

  TK_DEVICE u32 low_bits() const {
    if (byte != 2) return word >> 8 * byte;
    u16 high; // Written so, it becomes a modifier of the next instruction's operand.
    asm("{ .reg .b16 low; mov.b32 {low, %0}, %1; }" : "=h"(high) : "r"(word));
    return high;
  }
  /// The elements at bits 0 and 16, with anything above each.
  TK_DEVICE u32 in_halves() const {
    if (bit_width<T> == 8) return __byte_perm(word, 0, 0x1100 + byte * 0x1111);
    return alone ? word * 0x1001 : __byte_perm(word, word >> 4, 0x4400 + byte * 0x1111);
  }
  /// Bytes at bits 8 and 24, with zeros below each.
  TK_DEVICE u32 at_tops() const { return __byte_perm(word, 0, 0x1404 + byte * 0x1010); }
};

/// Two elements that were computed on their own.
template <class T> struct Strangers {
  T low, high;

  TK_DEVICE Neighbours<T> joined() const { return {side_by_side(low, high), 0, true}; }
  TK_DEVICE u32 low_bits() const { return joined().low_bits(); }
  TK_DEVICE u32 in_halves() const {
    return (u32(to_bits(low)) & 0xffff) + (u32(to_bits(high)) << 16);
  }
  TK_DEVICE u32 at_tops() const { return joined().at_tops(); }
};

/// Elements `i` and `i + 1` of `N`, from a function or from a tile.
template <int N, class F> TK_DEVICE auto pair_at(const F &element, int i) {
  const auto low = element(i); // In order, since `element` may fetch as it goes.
  return Strangers<decltype(element(i))>{low, i + 1 < N ? element(i + 1) : low};
}
template <int N, class T, int PerWord>
TK_DEVICE auto pair_at(const Tile<T, N, PerWord> &from, int i) {
  if constexpr (bit_width<T> <= 8 && PerWord >= 2)
    return Neighbours<T>{from.words[i / PerWord], i % PerWord * bit_width<T> / 8, PerWord == 2};
  else
    return Strangers<T>{from[i], from[i + 1 < N ? i + 1 : i]};
}

/// Puts each integer in the last places of a float whose last place is 1, and takes that float
/// away. A signed one is first made positive, by flipping its top bit.
template <class To, int Bits, int Offset, template <class> class Pair, class From>
TK_DEVICE u32 integer_pair(Pair<From> pair) {
  constexpr int kAnchor = 1 << Format<To>::kFractionBits;
  constexpr bool kSigned = is_signed<From> || is_same<From, i4>;
  constexpr u32 kTop = 1 << (Bits - 1), kAnchors = pair_of<To, kAnchor>;
  const u32 both = pair.in_halves();
  if constexpr (kTop < kAnchor) {
    constexpr int kBias = kSigned ? kTop : 0;
    return packed_add<To>(mask_and_flip(both, twice(2 * kTop - 1), kAnchors | twice(kBias)),
                          pair_of<To, Offset - kAnchor - kBias>);
  } else {
    // The top bit does not fit in the fraction. As the exponent's last bit, it doubles the anchor.
    constexpr int kOffset = Offset + (kSigned ? 0 : kAnchor);
    static_assert(is_same<To, bf16>, "the anchor of f16 has that bit set");
    const u32 rest = mask_and_flip(both, twice(kTop - 1), kAnchors);
    const u32 top = mask_and_flip(both, twice(kTop), kAnchors ^ (kSigned ? 0 : twice(kTop)));
    const u32 difference = packed_sub<To>(rest, top);
    return kOffset == 0 ? difference : packed_add<To>(difference, pair_of<To, kOffset>);
  }
}

/// Two numbers with at most 8 significant bits.
TK_DEVICE u32 as_bf16(u32 halves) {
  return __byte_perm(to_bits(widen(from_bits<f16>(halves))),
                     to_bits(widen(from_bits<f16>(halves >> 16))), 0x7632);
}

/// Where there is no instruction, this lines the fields up with those of To, subnormals too, and a
/// product corrects the bias.
template <class To, template <class> class Pair> TK_DEVICE u32 float_pair(Pair<e2m1> pair) {
#ifdef TK_HAS_FP4_CVT
  if constexpr (is_same<To, f16>) return widen_pair<e2m1>(pair.low_bits());
#endif
  using F = Format<To>;
  constexpr int kShift = F::kFractionBits - 1;
  const u32 codes = pair.in_halves() & twice(0xf);
  const u32 aligned = is_same<To, bf16> // Its copies for the two fields do not overlap.
                          ? codes * (1 << kShift | 1 << 12) & (kSigns | twice(7 << kShift))
                          : (codes << kShift & twice(7 << kShift)) | (codes << 12 & kSigns);
  return packed_mul<To>(aligned, twice((2 * F::kBias - 1) << F::kFractionBits));
}

template <class To, template <class> class Pair> TK_DEVICE u32 float_pair(Pair<e5m2> pair) {
  const u32 halves = pair.at_tops();
  return is_same<To, f16> ? halves : as_bf16(halves);
}

template <class To, template <class> class Pair> TK_DEVICE u32 float_pair(Pair<e4m3> pair) {
#ifdef TK_HAS_FP8_CVT
  const u32 halves = widen_pair<e4m3>(pair.low_bits());
#else
  const u32 codes = pair.at_tops();
  const u32 magnitudes = codes >> 1 & twice(0x3f80);
  // Only the code of NaN carries into the exponent's top bit.
  const u32 nans = (magnitudes + twice(0x80)) & twice(0x4000);
  const u32 halves = packed_mul<f16>(magnitudes | nans | (codes & kSigns), pair_of<f16, 256>);
#endif
  return is_same<To, f16> ? halves : as_bf16(halves);
}

template <class To> TK_DEVICE u32 narrow_pair(f32 low, f32 high) {
  if constexpr (is_integer<To>) {
    const i32 first = truncate<i32>(low), second = truncate<i32>(high);
    u32 pair;
    if constexpr (is_signed<To>)
      asm("cvt.pack.sat.s8.s32.b32 %0, %1, %2, 0;" : "=r"(pair) : "r"(second), "r"(first));
    else
      asm("cvt.pack.sat.u8.s32.b32 %0, %1, %2, 0;" : "=r"(pair) : "r"(second), "r"(first));
    return pair;
  } else {
    return cast_pair<To>(low, high);
  }
}

/// A tile whose registers `i` and `i + 1` are `pair(i)`.
template <class T, int N, class F> TK_DEVICE Tile<T, N> in_pairs(F pair) {
  Tile<T, N> result{};
  TK_UNROLL
  for (int i = 0; i < N; i += 2)
    result.words[i / result.kPerWord] |= pair(i) << i % result.kPerWord * result.kBits;
  return result;
}

} // namespace detail

/// A tile of what the floats that `element` gives round to.
template <class T, int N, class F> TK_DEVICE Tile<T, N> narrowed(F element) {
  return detail::in_pairs<T, N>([&](int i) {
    const auto pair = detail::pair_at<N>(element, i);
    return detail::narrow_pair<T>(detail::widen(pair.low), detail::widen(pair.high));
  });
}

// The source of these two is a tile, or a function that gives each element.

/// A tile of f16 or bf16, from e4m3, e5m2 or e2m1.
template <class T, int N, class Source>
TK_DEVICE Tile<T, N> from_narrow_floats(const Source &source) {
  return detail::in_pairs<T, N>(
      [&](int i) { return detail::float_pair<T>(detail::pair_at<N>(source, i)); });
}

/// A tile of f16 or bf16, from integers of at most `Bits` bits with `Offset` added. It is exact.
template <class T, int N, int Bits, int Offset, class Source>
TK_DEVICE Tile<T, N> from_integers(const Source &source) {
  return detail::in_pairs<T, N>(
      [&](int i) { return detail::integer_pair<T, Bits, Offset>(detail::pair_at<N>(source, i)); });
}

/// Register `i` of a tile of 4 or 8 bits as f32, by steps that its neighbours have in common.
template <class T, int N, int PerWord>
TK_DEVICE f32 widened(const Tile<T, N, PerWord> &from, int i) {
  if constexpr (detail::is_one_of<T, e4m3, e5m2, e2m1>) {
    const u32 halves = detail::float_pair<f16>(detail::pair_at<N>(from, i & ~1));
    return detail::widen(from_bits<f16>(halves >> i % 2 * 16));
  } else {
    // The integer stays where it is in its half of the word. The float's last place moves instead.
    const int bit = i % from.kPerWord * from.kBits, shift = bit % 16;
    const u32 bias = detail::is_one_of<T, i4, i8> ? 1 << (from.kBits - 1) : 0;
    const u32 anchor = (127 + 23 - shift) << 23 | bias << shift;
    const u32 half = from.words[i / from.kPerWord] >> (bit - shift);
    return from_bits<f32>(detail::mask_and_flip(half, detail::all_bits<T> << shift, anchor)) -
           from_bits<f32>(anchor);
  }
}

// NOLINTNEXTLINE(readability-identifier-naming): spelled as the ops are.
enum class Packed { add, sub, mul, fma, neg, abs, min, max };

/// The operands of one element, as many as its op takes.
template <class T> struct Terms {
  T a, b = {}, c = {};
};

/// A tile of f16 or bf16 whose register `i` is `Op` of `terms(i)`.
template <class T, int N, Packed Op, class F> TK_DEVICE Tile<T, N> paired(F terms) {
  return detail::in_pairs<T, N>([&](int i) {
    using namespace detail;
    const Strangers<Terms<T>> pair = pair_at<N>(terms, i);
    const Terms<T> low = pair.low, high = pair.high;
    const u32 a = side_by_side(low.a, high.a), b = side_by_side(low.b, high.b);
    switch (Op) {
    case Packed::add: return packed_add<T>(a, b);
    case Packed::sub: return packed_sub<T>(a, b);
    case Packed::mul: return packed_mul<T>(a, b);
    case Packed::neg: return packed_neg<T>(a);
    case Packed::abs: return packed_abs<T>(a);
    case Packed::min: return packed_min<T>(a, b);
    case Packed::max: return packed_max<T>(a, b);
    default: return packed_fma<T>(a, b, side_by_side(low.c, high.c));
    }
  });
}

} // namespace tk
