// The language's elementwise operations on integers and on f32.
//
// No input traps or has undefined behaviour. The f32 functions spend the accuracy that the language
// allows, 1e-6 relative or absolute, on short sequences without branches.
#pragma once

#include "tk/numbers.cuh"

// Hosts stand in for the GPU's approximate instructions with libm. Tests define this to add the
// error that the PTX manual allows each one.
#ifndef TK_APPROXIMATE
#define TK_APPROXIMATE(exact, relative_error, absolute_error) (exact)
#endif

namespace tk {

// ---- Integers. They wrap; what the language calls a fault gives some value. ----

template <class T> TK_HOST_DEVICE T add(T a, T b) {
  return T(detail::Word<T>(a) + detail::Word<T>(b));
}
template <class T> TK_HOST_DEVICE T sub(T a, T b) {
  return T(detail::Word<T>(a) - detail::Word<T>(b));
}
template <class T> TK_HOST_DEVICE T mul(T a, T b) {
  return T(detail::Word<T>(a) * detail::Word<T>(b));
}
template <class T> TK_HOST_DEVICE T neg(T a) { return sub(T(0), a); }
template <class T> TK_HOST_DEVICE T min(T a, T b) { return b < a ? b : a; }
template <class T> TK_HOST_DEVICE T max(T a, T b) { return a < b ? b : a; }

template <class T> TK_HOST_DEVICE T abs(T a) {
  if constexpr (detail::is_signed<T>)
    return a < 0 ? neg(a) : a;
  else
    return a;
}

/// Rounds down, as in Python. A zero divisor gives 0.
template <class T> TK_HOST_DEVICE T floordiv(T a, T b) {
  if (b == 0) return 0;
  if constexpr (detail::is_signed<T>) {
    // Both forms fold when `b` is a constant: to one shift, or to one unsigned multiplication.
    const auto divisor = to_bits(abs(b));
    if (b > 0 && (divisor & (divisor - 1)) == 0)
      return T(a >> detail::significant_bits(divisor - 1));
    const bool negative = b > 0 ? a < 0 : a > 0;
    const auto quotient = (to_bits(abs(a)) - (negative ? 1 : 0)) / divisor;
    return T(negative ? ~quotient : quotient);
  } else {
    return T(a / b);
  }
}

/// Has the divisor's sign, as in Python. A zero divisor gives 0.
template <class T> TK_HOST_DEVICE T mod(T a, T b) {
  return b == 0 ? T(0) : sub(a, mul(tk::floordiv(a, b), b));
}

/// Rounds up. A zero divisor gives 0.
template <class T> TK_HOST_DEVICE T cdiv(T a, T b) {
  return add(tk::floordiv(a, b), T(tk::mod(a, b) != 0));
}

/// A count that is negative, or the width or more, shifts every bit out.
template <class T, class Count> TK_HOST_DEVICE T shl(T a, Count count) {
  return to_bits(count) < u32(bit_width<T>) ? T(detail::Word<T>(a) << count) : T(0);
}
template <class T, class Count> TK_HOST_DEVICE T shr(T a, Count count) {
  if (to_bits(count) < u32(bit_width<T>)) return T(a >> count);
  return detail::is_signed<T> ? T(a >> (bit_width<T> - 1)) : T(0);
}

/// The length of `range(start, stop, step)`, at most T's largest value. A step below 1 gives 0.
template <class T> TK_HOST_DEVICE T trip_count(T start, T stop, T step) {
  using W = detail::Word<T>;
  if (step < 1 || stop <= start) return 0;
  return T(tk::min<W>((W(stop) - W(start) - 1) / W(step) + 1, detail::largest<T>));
}

// ---- f32 ----

TK_HOST_DEVICE f32 fma(f32 a, f32 b, f32 c) { return TK_LIBM(fmaf)(a, b, c); }

namespace detail {

#ifdef __CUDA_ARCH__
#define TK_INSTRUCTION(name, ptx, exact, relative_error, absolute_error)                           \
  TK_HOST_DEVICE f32 name(f32 x) {                                                                 \
    f32 y;                                                                                         \
    asm(ptx " %0, %1;" : "=f"(y) : "f"(x));                                                        \
    return y;                                                                                      \
  }
#else
#define TK_INSTRUCTION(name, ptx, exact, relative_error, absolute_error)                           \
  TK_HOST_DEVICE f32 name(f32 x) { return TK_APPROXIMATE(exact, relative_error, absolute_error); }
#endif

// The special function unit. Without .ftz, each would take three more instructions to scale
// subnormals. The absolute errors hold for arguments near 1 (lg2), or within [-pi, pi] (sin, cos).
TK_INSTRUCTION(approx_exp2, "ex2.approx.ftz.f32", __builtin_exp2f(x), 1.8e-7, 0)
TK_INSTRUCTION(approx_log2, "lg2.approx.ftz.f32", __builtin_log2f(x), 2.4e-7, 2.4e-7)
TK_INSTRUCTION(approx_reciprocal, "rcp.approx.ftz.f32", 1 / x, 1.2e-7, 0)
TK_INSTRUCTION(approx_sqrt, "sqrt.approx.ftz.f32", __builtin_sqrtf(x), 1.2e-7, 0)
TK_INSTRUCTION(approx_rsqrt, "rsqrt.approx.ftz.f32", 1 / __builtin_sqrtf(x), 1.3e-7, 0)
TK_INSTRUCTION(approx_sin, "sin.approx.ftz.f32", __builtin_sinf(x), 0, 4.3e-7)
TK_INSTRUCTION(approx_cos, "cos.approx.ftz.f32", __builtin_cosf(x), 0, 4.3e-7)
TK_INSTRUCTION(approx_tanh, "tanh.approx.f32", __builtin_tanhf(x), 4.9e-4, 0)
#undef TK_INSTRUCTION

inline constexpr f32 kLog2E = 1.44269504F, kLn2 = 0.693147181F;

/// `first + rest[0] x + rest[1] x^2 + ...`, by Horner's rule.
template <class... Rest> TK_HOST_DEVICE f32 polynomial(f32 x, f32 first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0)
    return static_cast<void>(x), first;
  else
    return fma(polynomial(x, rest...), x, first);
}

/// The 32 bits of `high:low` that start `offset % 32` bits from the top.
TK_HOST_DEVICE u32 bits_at(u32 high, u32 low, u32 offset) {
#ifdef __CUDA_ARCH__
  return __funnelshift_l(low, high, offset);
#else
  return u32((u64(high) << 32 | low) << offset % 32 >> 32);
#endif
}

/// The angle in [-pi, pi] that equals `x`, however large that is (Payne and Hanek's reduction).
///
/// With x = m 2^e, only 64 bits of 1 / 2pi matter: earlier ones give whole turns, and later ones
/// are too small. Selects find them, since indexing an array would put it in local memory.
TK_HOST_DEVICE f32 reduce_angle(f32 x) {
  const u32 exponent = (to_bits(x) >> 23 & 0xff) - 127;
  const u32 significand = (to_bits(x) & 0x7fffff) | 0x800000;
  // The fraction 2^-23 / 2pi is 00000051 7cc1b727 220a94fe 13abe8fa 9a6ee06d b14acc9e.
  const bool skip_two = (exponent & 64) != 0, skip_one = (exponent & 32) != 0;
  const u32 a = skip_two ? 0x220a94fe : 0x00000051, b = skip_two ? 0x13abe8fa : 0x7cc1b727;
  const u32 c = skip_two ? 0x9a6ee06d : 0x220a94fe, d = skip_two ? 0xb14acc9e : 0x13abe8fa;
  const u32 first = skip_one ? b : a, second = skip_one ? c : b, third = skip_one ? d : c;
  const u32 high = bits_at(first, second, exponent), low = bits_at(second, third, exponent);
  const auto turn = i32(significand * high + u32(u64(significand) * low >> 32));
  const f32 angle = f32(turn) * TK_LIBM(copysignf)(6.28318531F * 0x1p-32F, x);
  return exponent < 128 ? angle : x; // Below 1, infinite or NaN.
}

} // namespace detail

TK_HOST_DEVICE f32 add(f32 a, f32 b) { return a + b; }
TK_HOST_DEVICE f32 sub(f32 a, f32 b) { return a - b; }
TK_HOST_DEVICE f32 mul(f32 a, f32 b) { return a * b; }
TK_HOST_DEVICE f32 neg(f32 a) { return -a; }
TK_HOST_DEVICE f32 abs(f32 a) { return TK_LIBM(fabsf)(a); }
TK_HOST_DEVICE f32 floor(f32 x) { return TK_LIBM(floorf)(x); }
TK_HOST_DEVICE f32 ceil(f32 x) { return TK_LIBM(ceilf)(x); }
/// Ties go to even.
TK_HOST_DEVICE f32 round(f32 x) { return TK_LIBM(rintf)(x); }

/// Passes NaN on, and puts -0 below +0.
TK_HOST_DEVICE f32 min(f32 a, f32 b) {
#ifdef __CUDA_ARCH__
  f32 least;
  asm("min.NaN.f32 %0, %1, %2;" : "=f"(least) : "f"(a), "f"(b));
  return least;
#else
  if (detail::is_nan(a) || detail::is_nan(b)) return from_bits<f32>(detail::kNanBits);
  return a < b || (a == b && __builtin_signbit(a)) ? a : b;
#endif
}
TK_HOST_DEVICE f32 max(f32 a, f32 b) {
#ifdef __CUDA_ARCH__
  f32 greatest;
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(greatest) : "f"(a), "f"(b));
  return greatest;
#else
  return -min(-a, -b);
#endif
}

/// 1 / x for an x of at least 1, where a subnormal result may become 0.
TK_HOST_DEVICE f32 reciprocal(f32 x) { return detail::approx_reciprocal(x); }

/// Good to 2 units in the last place for all operands.
TK_HOST_DEVICE f32 div(f32 a, f32 b) {
#ifdef __CUDA_ARCH__
  f32 quotient;
  asm("div.full.f32 %0, %1, %2;" : "=f"(quotient) : "f"(a), "f"(b));
  return quotient;
#else
  return a / b;
#endif
}

TK_HOST_DEVICE f32 sqrt(f32 x) { return detail::approx_sqrt(x); }
TK_HOST_DEVICE f32 rsqrt(f32 x) { return detail::approx_rsqrt(x); }
TK_HOST_DEVICE f32 exp2(f32 x) { return detail::approx_exp2(x); }
TK_HOST_DEVICE f32 log2(f32 x) { return detail::approx_log2(x); }
TK_HOST_DEVICE f32 log(f32 x) { return log2(x) * detail::kLn2; }
TK_HOST_DEVICE f32 sin(f32 x) { return detail::approx_sin(detail::reduce_angle(x)); }
TK_HOST_DEVICE f32 cos(f32 x) { return detail::approx_cos(detail::reduce_angle(x)); }
TK_HOST_DEVICE f32 fast_tanh(f32 x) { return detail::approx_tanh(x); }

/// Rounding the product is like moving `x` by its last place, so past x = 11 the relative error
/// grows from 1e-6, to 4e-6 just before the result overflows.
TK_HOST_DEVICE f32 exp(f32 x) { return exp2(x * detail::kLog2E); }

// These two exist for their relative accuracy near zero, so they keep it, with minimax polynomials.
TK_HOST_DEVICE f32 expm1(f32 x) {
  const f32 ratio =
      detail::polynomial(x, 1, 0.499998361F, 0.166667104F, 0.0417742021F, 0.0083359424F);
  const f32 direct = exp(x) - 1;
  return abs(x) < 0.25F ? x * ratio : direct;
}
TK_HOST_DEVICE f32 log1p(f32 x) {
  const f32 ratio =
      detail::polynomial(x, 1, -0.499987274F, 0.33331728F, -0.253281713F, 0.203201756F);
  const f32 direct = log(1 + x);
  return abs(x) < 0.125F ? x * ratio : direct;
}

TK_HOST_DEVICE f32 tanh(f32 x) {
  return fma(detail::approx_reciprocal(exp2(x * (2 * detail::kLog2E)) + 1), -2, 1);
}

/// Eight instructions. The polynomial is the minimax fit of log2(erfc(x)) / x, weighted for the
/// error in erf, which is 6e-7; one degree less gives 1.5e-5. Times x, it falls all the way to
/// -inf, so large arguments need no clamp.
TK_HOST_DEVICE f32 erf(f32 x) {
  const f32 slope = detail::polynomial(abs(x), -1.62788904F, -0.918509424F, -0.148665428F,
                                       0.0295898579F, -0.00294410205F);
  return TK_LIBM(copysignf)(1 - exp2(abs(x) * slope), x);
}

/// The language's exponent is a constant, so all but one of these cases fold away.
TK_HOST_DEVICE f32 pow(f32 x, f32 exponent) {
  // nvcc folds comparisons of constants, but neither fabsf nor a cast to an integer.
  const f32 magnitude = exponent < 0 ? -exponent : exponent;
  if (magnitude == 0.5F) {
    const f32 base = to_bits(x) == (detail::kSignBit | detail::kInfinityBits) ? -x : x + 0;
    return exponent > 0 ? sqrt(base) : rsqrt(base); // pow drops the sign of -inf and of -0.
  }
  f32 power = 1;
  TK_UNROLL
  for (int n = 0; n <= 8; ++n) {
    if (magnitude == f32(n)) return exponent < 0 ? div(1, power) : power;
    power *= x;
  }
  // exp2(exponent * log2(x)) would magnify the logarithm's error by up to a hundred.
  return TK_LIBM(powf)(x, exponent);
}

} // namespace tk
