// The language's element types, and the casts between them.
//
// This includes nothing, so NVRTC compiles it in milliseconds. It also builds as plain C++17, since
// launchers do their scalar arithmetic with it.
#pragma once

#ifdef __CUDACC__
#define TK_DEVICE __device__ __forceinline__
#define TK_HOST_DEVICE __host__ __device__ __forceinline__
#else
#define TK_DEVICE inline
#define TK_HOST_DEVICE inline
#endif

#ifdef __CUDA_ARCH__
#define TK_UNROLL _Pragma("unroll")
#define TK_ROLLED _Pragma("unroll 1")
#else
#define TK_UNROLL
#define TK_ROLLED
#endif

// Which conversions the target has as instructions (PTX ISA, "cvt", target ISA notes).
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 890
#define TK_HAS_FP8_CVT
#endif
#if defined(__CUDA_ARCH_FAMILY_SPECIFIC__) && __CUDA_ARCH__ >= 1000
#define TK_HAS_FP4_CVT
#endif

#ifdef __CUDA_ARCH__
#define TK_LIBM(name) ::name
#else
#define TK_LIBM(name) __builtin_##name
#endif

namespace tk {

using i8 = signed char;
using u8 = unsigned char;
using i16 = short;
using u16 = unsigned short;
using i32 = int;
using u32 = unsigned;
using i64 = long long;
using u64 = unsigned long long;
using f32 = float;

// These types have no arithmetic on single elements: programs cast them and back.
// clang-format off
struct tf32 { u32 bits; };
struct f16  { u16 bits; };
struct bf16 { u16 bits; };
struct e4m3 { u8 bits; };
struct e5m2 { u8 bits; };
struct e2m1 { u8 bits; }; ///< In the low four bits.
struct e8m0 { u8 bits; };
struct i4   { u8 bits; }; ///< In the low four bits.
struct u4   { u8 bits; }; ///< In the low four bits.
// clang-format on

/// The bits that an element takes in a tensor.
template <class T> inline constexpr int bit_width = 8 * sizeof(T);
template <> inline constexpr int bit_width<e2m1> = 4;
template <> inline constexpr int bit_width<i4> = 4;
template <> inline constexpr int bit_width<u4> = 4;

namespace detail {

template <class T, class U> inline constexpr bool is_same = false;
template <class T> inline constexpr bool is_same<T, T> = true;
template <class T, class... Us> inline constexpr bool is_one_of = (is_same<T, Us> || ...);

// `long` is here because int64_t is that on Linux.
template <class T> inline constexpr bool is_signed = is_one_of<T, i8, i16, i32, long, i64>;
template <class T>
inline constexpr bool is_integer = is_signed<T> || is_one_of<T, u8, u16, u32, unsigned long, u64>;

template <bool Wide> struct WordOf {
  using Type = u32;
};
template <> struct WordOf<true> {
  using Type = u64;
};
/// The unsigned type of the register that holds a T. C++ never promotes it to `int`.
template <class T> using Word = typename WordOf<sizeof(T) == 8>::Type;

template <class T>
inline constexpr Word<T> all_bits = ~Word<T>(0) >> (bit_width<Word<T>> - bit_width<T>);
template <class T> inline constexpr T largest = T(all_bits<T> >> (is_signed<T> ? 1 : 0));
template <class T> inline constexpr T smallest = T(~largest<T>);

} // namespace detail

/// The encoding of `x`, zero-extended to u32, or to u64 for the 64-bit types.
template <class T> TK_HOST_DEVICE detail::Word<T> to_bits(T x) {
  if constexpr (detail::is_same<T, f32>) {
#ifdef __CUDA_ARCH__
    return __float_as_uint(x);
#else
    u32 bits = 0;
    __builtin_memcpy(&bits, &x, sizeof bits);
    return bits;
#endif
  } else if constexpr (detail::is_integer<T> || detail::is_same<T, bool>) {
    return detail::Word<T>(x) & detail::all_bits<T>;
  } else {
    return x.bits & detail::all_bits<T>;
  }
}

/// The element whose encoding is the low bits of `bits`. A bool is true for any non-zero byte.
template <class T, class Integer> TK_HOST_DEVICE T from_bits(Integer bits) {
  const detail::Word<T> low = detail::Word<T>(bits) & detail::all_bits<T>;
  if constexpr (detail::is_same<T, f32>) {
#ifdef __CUDA_ARCH__
    return __uint_as_float(low);
#else
    f32 value = 0;
    __builtin_memcpy(&value, &low, sizeof value);
    return value;
#endif
  } else if constexpr (detail::is_integer<T> || detail::is_same<T, bool>) {
    return T(low);
  } else {
    return T{decltype(T::bits)(low)};
  }
}

namespace detail {

inline constexpr u32 kSignBit = 0x80000000, kInfinityBits = 0x7f800000, kNanBits = 0x7fffffff;

TK_HOST_DEVICE bool is_nan(f32 x) { return (to_bits(x) & ~kSignBit) > kInfinityBits; }
TK_HOST_DEVICE f32 power_of_two(int exponent) { return from_bits<f32>((exponent + 127) << 23); }

/// A binary format with a sign and subnormals. `Overflow` is the code for anything too large:
/// infinity, or the largest finite value.
template <int FractionBits, int Bias, u32 Overflow> struct BinaryFormat {
  static constexpr int kFractionBits = FractionBits, kBias = Bias;
  static constexpr u32 kOverflow = Overflow;
};
template <class T> struct Format;
template <> struct Format<f16> : BinaryFormat<10, 15, 0x7c00> {};
template <> struct Format<bf16> : BinaryFormat<7, 127, 0x7f80> {};
template <> struct Format<e4m3> : BinaryFormat<3, 7, 0x7e> {};
template <> struct Format<e5m2> : BinaryFormat<2, 15, 0x7b> {};
template <> struct Format<e2m1> : BinaryFormat<1, 1, 0x7> {};

/// Rounds to nearest even, bit for bit as `cvt` does, for hosts and GPUs that lack the instruction.
template <class To> TK_HOST_DEVICE u32 encode(f32 x) {
  using F = Format<To>;
  constexpr int dropped = 23 - F::kFractionBits;
  const u32 magnitude = to_bits(x) & ~kSignBit;
  const u32 rounded =
      (magnitude + (1U << (dropped - 1)) - 1 + (magnitude >> dropped & 1)) >> dropped;
  u32 code = rounded - ((127 - F::kBias) << F::kFractionBits);
  if (F::kBias < 127 && magnitude < u32(128 - F::kBias) << 23) {
    // A subnormal. Adding a number whose last place is the format's step makes the adder round it.
    const f32 anchor = power_of_two(1 - F::kBias + dropped);
    code = to_bits(from_bits<f32>(magnitude) + anchor) - to_bits(anchor);
  }
  const u32 sign = to_bits(x) >> 31 << (bit_width<To> - 1);
  return is_nan(x) ? all_bits<To> >> 1 : sign | (code < F::kOverflow ? code : F::kOverflow);
}

TK_HOST_DEVICE f32 widen(f32 x) { return x; }
TK_HOST_DEVICE f32 widen(tf32 x) { return from_bits<f32>(x.bits); }
TK_HOST_DEVICE f32 widen(bf16 x) { return from_bits<f32>(to_bits(x) << 16); }

TK_HOST_DEVICE f32 widen(f16 x) {
#ifdef __CUDA_ARCH__
  f32 value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(x.bits));
  return value;
#else
  const u32 code = x.bits & 0x7fff;
  u32 magnitude = (code << 13) + ((127 - 15) << 23);
  if (code < 0x400) magnitude = to_bits(f32(code) * 0x1p-24F);
  if (code >= 0x7c00) magnitude |= kInfinityBits;
  return from_bits<f32>(magnitude | to_bits(x) >> 15 << 31);
#endif
}

/// Lines a narrower format's fields up with f16's, subnormals too, and corrects the bias.
template <class From> TK_HOST_DEVICE f32 widen_through_f16(From x) {
  using F = Format<From>;
  const u32 sign = to_bits(x) >> (bit_width<From> - 1), code = to_bits(x) & all_bits<From> >> 1;
  const auto aligned = from_bits<f16>(sign << 15 | code << (10 - F::kFractionBits));
  return widen(aligned) * power_of_two(15 - F::kBias);
}

TK_HOST_DEVICE f32 widen(e5m2 x) { return widen(from_bits<f16>(to_bits(x) << 8)); }

/// Two codes that lie side by side, as two f16. It is defined where the target has an instruction.
template <class From> TK_HOST_DEVICE u32 widen_pair(u32 codes);

#ifdef TK_HAS_FP8_CVT
template <> TK_HOST_DEVICE u32 widen_pair<e4m3>(u32 codes) {
  u32 pair;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(u16(codes)));
  return pair;
}
#endif

#ifdef TK_HAS_FP4_CVT
template <> TK_HOST_DEVICE u32 widen_pair<e2m1>(u32 codes) {
  u32 pair;
  asm("{ .reg .b8 byte; cvt.u8.u32 byte, %1; cvt.rn.f16x2.e2m1x2 %0, byte; }"
      : "=r"(pair)
      : "r"(codes));
  return pair;
}
#endif

TK_HOST_DEVICE f32 widen(e4m3 x) {
#ifdef TK_HAS_FP8_CVT
  return widen(from_bits<f16>(widen_pair<e4m3>(x.bits)));
#else
  return (x.bits & 0x7f) == 0x7f ? from_bits<f32>(kNanBits) : widen_through_f16(x);
#endif
}

TK_HOST_DEVICE f32 widen(e2m1 x) {
#ifdef TK_HAS_FP4_CVT
  return widen(from_bits<f16>(widen_pair<e2m1>(to_bits(x))));
#else
  return widen_through_f16(x);
#endif
}

TK_HOST_DEVICE f32 widen(e8m0 x) {
  // 0 stands for 2^-127, a subnormal f32, and 255 for NaN. Both set the top bit of the fraction.
  const bool extreme = x.bits == 0 || x.bits == 0xff;
  return from_bits<f32>(to_bits(x) << 23 | (extreme ? 1U << 22 : 0));
}

} // namespace detail

/// Rounds two values to f16, bf16, e4m3, e5m2 or e2m1, and packs them with `low` in the low bits.
template <class To> TK_HOST_DEVICE u32 cast_pair(f32 low, f32 high) {
  return detail::encode<To>(low) | detail::encode<To>(high) << bit_width<To>;
}

#ifdef __CUDA_ARCH__
// These two are volatile so that they stay where the schedule put them among asynchronous products.
template <> TK_HOST_DEVICE u32 cast_pair<f16>(f32 low, f32 high) {
  u32 pair;
  asm volatile("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}
template <> TK_HOST_DEVICE u32 cast_pair<bf16>(f32 low, f32 high) {
  u32 pair;
  asm volatile("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}
#endif

#ifdef TK_HAS_FP8_CVT
template <> TK_HOST_DEVICE u32 cast_pair<e4m3>(f32 low, f32 high) {
  u16 pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
  return pair;
}
template <> TK_HOST_DEVICE u32 cast_pair<e5m2>(f32 low, f32 high) {
  u16 pair;
  asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
  return pair;
}
#endif

#ifdef TK_HAS_FP4_CVT
template <> TK_HOST_DEVICE u32 cast_pair<e2m1>(f32 low, f32 high) {
  u32 pair;
  asm("{ .reg .b8 byte; cvt.rn.satfinite.e2m1x2.f32 byte, %1, %2; cvt.u32.u8 %0, byte; }"
      : "=r"(pair)
      : "f"(high), "f"(low));
  return pair;
}
#endif

namespace detail {

template <class To> TK_HOST_DEVICE To narrow(f32 x) {
  if constexpr (is_same<To, f32>) {
    return x;
  } else if constexpr (is_same<To, tf32>) {
    // Ties go away from zero. Testing for NaN keeps one whose payload is in the dropped bits.
    return from_bits<tf32>((is_nan(x) ? kNanBits : to_bits(x) + 0x1000) & ~0x1fffU);
  } else if constexpr (is_same<To, e8m0>) {
    const u32 magnitude = to_bits(x) & ~kSignBit;
    const u32 up = magnitude <= 1U << 22 ? 0 : (magnitude + 0x7fffff) >> 23;
    return from_bits<e8m0>(is_nan(x) ? 0xff : up < 0xfe ? up : 0xfe);
#ifdef __CUDA_ARCH__
  } else if constexpr (is_one_of<To, f16, bf16>) {
    u32 pair; // The instruction for one value has a quarter of the rate.
    if constexpr (is_same<To, f16>)
      asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(0.0F), "f"(x));
    else
      asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(0.0F), "f"(x));
    return from_bits<To>(pair);
#endif
  } else {
    return from_bits<To>(cast_pair<To>(x, 0));
  }
}

/// Rounds towards zero and saturates. NaN gives 0.
template <class To> TK_HOST_DEVICE To truncate(f32 x) {
#ifdef __CUDA_ARCH__
  Word<To> bits;
  if constexpr (sizeof(To) == 8) {
    if constexpr (is_signed<To>)
      asm("cvt.rzi.s64.f32 %0, %1;" : "=l"(bits) : "f"(x));
    else
      asm("cvt.rzi.u64.f32 %0, %1;" : "=l"(bits) : "f"(x));
    return is_nan(x) ? To(0) : To(bits); // Only the 32-bit forms turn NaN into 0.
  } else if constexpr (is_signed<To>) {
    asm("cvt.rzi.s32.f32 %0, %1;" : "=r"(bits) : "f"(x));
    return To(::max(i32(smallest<To>), ::min(i32(bits), i32(largest<To>))));
  } else {
    asm("cvt.rzi.u32.f32 %0, %1;" : "=r"(bits) : "f"(x));
    return To(::min(bits, u32(largest<To>)));
  }
#else
  if (is_nan(x)) return 0;
  if (x >= power_of_two(bit_width<To> - (is_signed<To> ? 1 : 0))) return largest<To>;
  return x <= f32(smallest<To>) ? smallest<To> : To(x);
#endif
}

template <class W> TK_HOST_DEVICE int significant_bits(W word) {
#ifdef __CUDA_ARCH__
  return sizeof(W) == 8 ? 64 - __clzll(i64(word)) : 32 - __clz(i32(word));
#else
  return word == 0 ? 0 : 64 - __builtin_clzll(word);
#endif
}

/// An f32 that rounds to any narrower format as the integer itself would: the bits that do not fit
/// are folded into the last one that does.
template <class From> TK_HOST_DEVICE f32 round_to_odd(From x) {
  using W = Word<From>;
  const bool negative = is_signed<From> && W(x) >> (bit_width<W> - 1) != 0;
  const W magnitude = negative ? W(0) - W(x) : W(x);
  const W lost = (W(1) << significant_bits(magnitude >> 24)) - 1;
  const auto value = f32((magnitude | ((magnitude & lost) + lost)) & ~lost);
  return negative ? -value : value;
}

TK_HOST_DEVICE i8 extend(i4 x) { return i8(i32(to_bits(x) ^ 8) - 8); }
TK_HOST_DEVICE u8 extend(u4 x) { return u8(to_bits(x)); }

/// Puts a short integer in the last places of a large float, and takes that away. `cvt` has an
/// eighth of an addition's rate, which would hold up a product of quantised weights.
template <class From> TK_HOST_DEVICE f32 widen_short(From x) {
  constexpr f32 kAnchor = 0x1.8p23F;
  return from_bits<f32>(to_bits(kAnchor) + u32(i32(x))) - kAnchor;
}

} // namespace detail

/// The `tf32` that any word stands for: the nearest, with ties to even, as TMA loads it.
TK_HOST_DEVICE tf32 read_tf32(u32 word) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
  asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(word) : "f"(from_bits<f32>(word)));
  return {word};
#else
  // Taking x / 2^13 from x rounds that quotient to x's last place, and so to 11 bits. These run
  // beside the integer unit, which alone could not keep up with the tensor cores.
  const f32 x = from_bits<f32>(word);
  const f32 rounded = (x - TK_LIBM(fmaf)(x, -0x1p-13F, x)) * 0x1p13F;
  const bool infinite = TK_LIBM(fabsf)(x) == from_bits<f32>(detail::kInfinityBits);
  return {infinite ? word : to_bits(TK_LIBM(copysignf)(rounded, x))};
#endif
}

template <class To, class From> TK_HOST_DEVICE To bitcast(From x) {
  static_assert(bit_width<To> == bit_width<From>, "a bitcast keeps the width");
  if constexpr (detail::is_same<To, tf32>)
    return read_tf32(to_bits(x));
  else
    return from_bits<To>(to_bits(x));
}

/// The language's cast between any two element types. It rounds once.
template <class To, class From> TK_HOST_DEVICE To cast(From x) {
  constexpr bool from_whole = detail::is_integer<From> || detail::is_same<From, bool>;
  constexpr bool to_whole = detail::is_integer<To> || detail::is_same<To, bool>;
  if constexpr (detail::is_same<To, From>) {
    return x;
  } else if constexpr (detail::is_one_of<From, i4, u4>) {
    return cast<To>(detail::extend(x));
  } else if constexpr (detail::is_one_of<To, i4, u4>) {
    constexpr i32 kLeast = detail::is_same<To, i4> ? -8 : 0, kMost = kLeast + 15;
    const i32 whole = cast<i32>(x);
    return from_bits<To>(from_whole       ? whole
                         : whole < kLeast ? kLeast
                         : whole < kMost  ? whole
                                          : kMost);
  } else if constexpr (from_whole && to_whole) {
    return To(x);
  } else if constexpr (detail::is_same<To, bool>) {
    return detail::widen(x) != 0;
  } else if constexpr (to_whole) {
    return detail::truncate<To>(detail::widen(x));
  } else if constexpr (!from_whole) {
    return detail::narrow<To>(detail::widen(x));
  } else if constexpr (sizeof(From) <= 2 && detail::is_integer<From>) {
    return detail::narrow<To>(detail::widen_short(x));
  } else if constexpr (sizeof(From) >= 4 && detail::is_one_of<To, tf32, bf16, e8m0>) {
    return detail::narrow<To>(detail::round_to_odd(x));
  } else {
    // f32 holds every integer that the other narrow formats do not overflow on.
    return detail::narrow<To>(f32(x));
  }
}

} // namespace tk
