// Arithmetic on two f32 with one instruction, which sm_100 and its kin have. Each function gives
// elements `i` and `i + 1` of a tile, for an even `i`.
#pragma once

#include "tk/maths.cuh"
#include "tk/pairs.cuh"
#include "tk/warp.cuh"

namespace tk {

template <class T> struct Two {
  T low, high;

  TK_DEVICE T operator[](int i) const { return i % 2 == 0 ? low : high; }
};

namespace detail {

TK_DEVICE u64 join(f32 low, f32 high) { return u64(to_bits(high)) << 32 | to_bits(low); }
TK_DEVICE u64 join(f32 each) { return join(each, each); }
TK_DEVICE Two<f32> part(u64 both) {
  return {from_bits<f32>(u32(both)), from_bits<f32>(u32(both >> 32))};
}

// Where no rounding is named, ptxas may fuse a product with a sum, as it does for single elements.
#define TK_TWO(name, ptx)                                                                          \
  TK_DEVICE u64 name(u64 a, u64 b) {                                                               \
    u64 result;                                                                                    \
    asm(ptx " %0, %1, %2;" : "=l"(result) : "l"(a), "l"(b));                                       \
    return result;                                                                                 \
  }
TK_TWO(add_two, "add.f32x2")
TK_TWO(sub_two, "sub.f32x2")
TK_TWO(mul_two, "mul.f32x2")
TK_TWO(add_two_down, "add.rm.f32x2")
#undef TK_TWO

TK_DEVICE u64 fma_two(u64 a, u64 b, u64 c) {
  u64 result;
  asm("fma.rn.f32x2 %0, %1, %2, %3;" : "=l"(result) : "l"(a), "l"(b), "l"(c));
  return result;
}

/// 2^x as 2^floor(x) times a minimax polynomial of the fraction. Its relative error is 1.5e-7, less
/// than the instruction's. Like that, it gives 0 below 2^-126, and is exact for whole numbers.
TK_DEVICE Two<f32> exp2_by_polynomial(Two<f32> x) {
  const auto clamp = [](f32 each) { return tk::min(tk::max(each, -127.0F), 128.0F); };
  // The last place of this is 1, so the low bits of a sum with it are the biased exponent.
  const u64 anchor = join(0x1.8p23F + 127), clamped = join(clamp(x.low), clamp(x.high));
  const u64 biased = add_two_down(clamped, anchor);
  const u64 fraction = sub_two(clamped, sub_two(biased, anchor));
  u64 power = join(0.00186713052F);
  const f32 coefficients[] = {0.00901702978F, 0.0557999127F, 0.240164444F, 0.693151295F, 1};
  TK_UNROLL
  for (const f32 coefficient : coefficients) power = fma_two(power, fraction, join(coefficient));
  u64 scale; // From C++, these shifts would become 64-bit ones, with masks.
  asm("{.reg .b32 low, high; mov.b64 {low, high}, %1; shl.b32 low, low, 23; shl.b32 high, high, 23;"
      "mov.b64 %0, {low, high};}"
      : "=l"(scale)
      : "l"(biased));
  return part(mul_two(power, scale));
}

} // namespace detail

template <class F> TK_DEVICE auto both(int i, F element) {
  return Two<decltype(element(i))>{element(i), element(i + 1)};
}

template <Packed Op, class F> TK_DEVICE Two<f32> packed(int i, F terms) {
  using namespace detail;
  const Terms<f32> low = terms(i), high = terms(i + 1);
  const u64 a = join(low.a, high.a), b = join(low.b, high.b);
  return part(Op == Packed::add   ? add_two(a, b)
              : Op == Packed::sub ? sub_two(a, b)
                                  : mul_two(a, b));
}

/// The polynomial does so many `Eighths` of the pairs, evenly spread, and the special function unit
/// the rest.
template <int Eighths, class F> TK_DEVICE Two<f32> shared_exp2(int i, F exponent) {
  const Two<f32> x = both(i, exponent);
  return i / 2 * Eighths % 8 < Eighths ? detail::exp2_by_polynomial(x)
                                       : Two<f32>{tk::exp2(x.low), tk::exp2(x.high)};
}
template <int Eighths, class F> TK_DEVICE Two<f32> shared_exp(int i, F exponent) {
  const Two<f32> x =
      packed<Packed::mul>(i, [&](int each) { return Terms<f32>{exponent(each), detail::kLog2E}; });
  return shared_exp2<Eighths>(i, [&](int each) { return x[each]; });
}

/// Results `2 * r` and `2 * r + 1` add up to the sum of elements `r * Each` to `(r + 1) * Each`.
template <int N, int Each, class F> TK_DEVICE Tile<f32, 2 * N> packed_sums(F element) {
  const auto sums = reduce<u64, N, Each / 2, 0>(
      [&](int i) { return detail::join(element(2 * i), element(2 * i + 1)); },
      [](u64 a, u64 b) { return detail::add_two(a, b); });
  return tile<f32, 2 * N>([&](int i) { return detail::part(sums[i / 2])[i]; });
}

} // namespace tk
