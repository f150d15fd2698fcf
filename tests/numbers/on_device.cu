// Runs the runtime's casts and maths on the GPU. Casts must match the host's forms, which the unit
// tests hold to the compiler's; maths must match libm. Prints each function's worst error.
#include "tk/maths.cuh"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>

using namespace tk;

// The simulator tries only every 17th sample of the wide types.
#ifdef SIMULATED
constexpr u32 kCount = 1 << 16, kStride = 17;
#else
constexpr u32 kCount = 1 << 20, kStride = 1;
#endif
static u64 results[kCount], *device_results;
static int failures;

/// Spreads `i` over all encodings of T, with many ties: the low bits are all 0, all 1, or just 1.
template <class T> TK_HOST_DEVICE T sample(u32 number) {
  const u32 i = number * kStride; // An odd stride still reaches every encoding of a narrow type.
  const int free_bits = bit_width<T> == 64 ? 46 : 14;
  const u64 top = u64(i >> 2) << free_bits;
  const u64 low[] = {0, 1, ~0ULL >> (64 - free_bits), 1ULL << (free_bits - 2)};
  return from_bits<T>(bit_width<T> <= 16 ? i : top | low[i & 3]);
}

static void require(cudaError_t error) {
  if (error == cudaSuccess) return;
  std::printf("FAIL %s\n", cudaGetErrorString(error));
  std::exit(1);
}

static void fetch_results() {
  require(cudaGetLastError());
  require(cudaMemcpy(results, device_results, sizeof results, cudaMemcpyDeviceToHost));
}

template <class From, class To> __global__ void cast_all(u64 *out) {
  const u32 i = blockIdx.x * blockDim.x + threadIdx.x;
  out[i] = to_bits(cast<To>(sample<From>(i)));
}

template <class From, class To> void check_cast() {
  cast_all<From, To><<<kCount / 256, 256>>>(device_results);
  fetch_results();
  for (u32 i = 0; i < (bit_width<From> <= 16 ? 1 << 16 : kCount); ++i) {
    const To actual = from_bits<To>(results[i]), expected = cast<To>(sample<From>(i));
    if (to_bits(actual) == to_bits(expected)) continue;
    if (std::isnan(cast<f32>(actual)) && std::isnan(cast<f32>(expected))) continue;
    std::printf("FAIL %s: %llx gives %llx, not %llx\n", __PRETTY_FUNCTION__,
                u64(to_bits(sample<From>(i))), results[i], u64(to_bits(expected)));
    ++failures;
    return;
  }
}

// Every other cast is one of these followed by another.
template <class... Types> void check_casts_with_f32() {
  (check_cast<f32, Types>(), ...);
  (check_cast<Types, f32>(), ...);
}

template <f32 (*Function)(f32)> __global__ void apply_all(u64 *out) {
  const u32 i = blockIdx.x * blockDim.x + threadIdx.x;
  out[i] = to_bits(Function(sample<f32>(i)));
}

template <f32 (*Function)(f32)>
void check(const char *name, double (*exact)(double), double bound = 1e-6) {
  apply_all<Function><<<kCount / 256, 256>>>(device_results);
  fetch_results();
  double worst = 0;
  f32 worst_at = 0;
  for (u32 i = 0; i < kCount; ++i) {
    const f32 x = sample<f32>(i), actual = from_bits<f32>(results[i]);
    if (std::fpclassify(x) == FP_SUBNORMAL) continue;
    const double expected = exact(x);
    if (actual == f32(expected) || (std::isnan(actual) && std::isnan(expected))) continue;
    double error = std::abs(actual - expected) / std::max(1.0, std::abs(expected));
    if (std::isnan(error)) error = INFINITY;
    if (error > worst) worst = error, worst_at = x;
  }
  std::printf("%s %-10s %.2g at %g\n", worst <= bound ? "ok  " : "FAIL", name, worst, worst_at);
  failures += worst > bound;
}

TK_HOST_DEVICE f32 third(f32 x) { return tk::div(x, 3); }
TK_HOST_DEVICE f32 cube(f32 x) { return tk::pow(x, 3); }
TK_HOST_DEVICE f32 three_halves(f32 x) { return tk::pow(x, 1.5F); }
TK_HOST_DEVICE f32 clamp(f32 x) { return tk::min(tk::max(x, -2.0F), 3.0F); }

int main() {
  require(cudaMalloc(&device_results, sizeof results));
  check_casts_with_f32<tf32, f16, bf16, e4m3, e5m2, e2m1, e8m0, i4, u4, i8, u8, i16, u16, i32, u32,
                       i64, u64, bool>();
  check_cast<i32, bf16>();
  check_cast<u64, bf16>();
  check<tk::exp>("exp", std::exp, 4.2e-6);
  check<tk::exp2>("exp2", std::exp2);
  check<tk::expm1>("expm1", std::expm1, 4.2e-6);
  check<tk::log>("log", std::log);
  check<tk::log2>("log2", std::log2);
  check<tk::log1p>("log1p", std::log1p);
  check<tk::sqrt>("sqrt", std::sqrt, 2.4e-7);
  check<tk::rsqrt>("rsqrt", [](double x) { return 1 / std::sqrt(x); });
  check<tk::tanh>("tanh", std::tanh);
  check<tk::fast_tanh>("fast_tanh", std::tanh, 5e-4);
  check<tk::erf>("erf", std::erf);
  check<tk::sin>("sin", std::sin);
  check<tk::cos>("cos", std::cos);
  check<tk::round>("round", std::rint, 0);
  check<third>("x / 3", [](double x) { return x / 3; }, 2.4e-7);
  check<cube>("x ** 3", [](double x) { return x * x * x; });
  check<three_halves>("x ** 1.5", [](double x) { return std::pow(x, 1.5); });
  check<clamp>("min, max", [](double x) { return std::clamp(x, -2.0, 3.0); }, 0);
  return failures != 0;
}
