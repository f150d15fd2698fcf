// Arithmetic on floats. An `.approx` instruction gives the correctly rounded result, which the
// card's is near. Contraction.cpp fuses the products and sums that ptxas may fuse.
#include "sim/isa/Lanewise.h"
#include "sim/machine/Floats.h"

#include "llvm/ADT/StringSwitch.h"

#include <cfenv>

namespace tkc::sim {
namespace {

// clang-format off
enum class Op : uint8_t {
  Abs, Neg, Rcp, Sqrt, Rsqrt, Sin, Cos, Log2, Exp2, Tanh,
  Add, Sub, Mul, Div, Min, Max, CopySign,
  Fma,
};
// clang-format on

struct FloatForm {
  Op op;
  Type type;
  Rounding rounding = Rounding::Nearest;
  bool flushes = false, saturates = false, relu = false, keepsNaN = false, xorsSigns = false;
  bool approximate = false;
  /// A `min` or `max` of three, and its `.abs`.
  bool hasThird = false, ofMagnitudes = false;
  /// The narrower type of every source but the last, as in `fma.rn.f32.bf16`.
  std::optional<Type> mixed;

  unsigned sources() const { return op < Op::Add ? 1 : op < Op::Fma && !hasThird ? 2 : 3; }
  Type sourceType(unsigned index) const { return mixed && index + 1 < sources() ? *mixed : type; }
};

std::optional<Op> opNamed(llvm::StringRef name) {
  return llvm::StringSwitch<std::optional<Op>>(name)
      .Case("abs", Op::Abs)
      .Case("neg", Op::Neg)
      .Case("rcp", Op::Rcp)
      .Case("sqrt", Op::Sqrt)
      .Case("rsqrt", Op::Rsqrt)
      .Case("sin", Op::Sin)
      .Case("cos", Op::Cos)
      .Case("lg2", Op::Log2)
      .Case("ex2", Op::Exp2)
      .Case("tanh", Op::Tanh)
      .Case("add", Op::Add)
      .Case("sub", Op::Sub)
      .Case("mul", Op::Mul)
      .Case("div", Op::Div)
      .Case("min", Op::Min)
      .Case("max", Op::Max)
      .Case("copysign", Op::CopySign)
      .Cases({"fma", "mad"}, Op::Fma)
      .Default(std::nullopt);
}

/// For a format narrower than double, the result is fit to be rounded again in any direction.
double evaluate(const FloatForm &form, double a, double b, double c) {
  const bool narrow = form.type.kind != Type::F64;
  auto sum = [&](double x, double y) { return narrow ? sumRoundedToOdd(x, y) : x + y; };
  switch (form.op) {
  case Op::Abs: return std::fabs(a);
  case Op::Neg: return -a;
  case Op::Rcp: return 1 / a;
  case Op::Sqrt: return std::sqrt(a);
  case Op::Rsqrt: return 1 / std::sqrt(a);
  case Op::Sin: return std::sin(a);
  case Op::Cos: return std::cos(a);
  case Op::Log2: return std::log2(a);
  case Op::Exp2: return std::exp2(a);
  case Op::Tanh: return std::tanh(a);
  case Op::Add: return sum(a, b);
  case Op::Sub: return sum(a, -b);
  case Op::Mul: return a * b;
  // `div.approx` multiplies by a reciprocal, which is flushed to zero if it is subnormal.
  case Op::Div: return form.approximate && std::fabs(b) > 0x1p126 ? a * (0 * (1 / b)) : a / b;
  case Op::CopySign: return std::copysign(b, a);
  case Op::Fma: return narrow ? sum(a * b, c) : std::fma(a, b, c);
  case Op::Min:
  case Op::Max: break;
  }
  if (form.hasThird) {
    auto pick = [&](double x, double y) {
      return extremum(form.ofMagnitudes ? std::fabs(x) : x, form.ofMagnitudes ? std::fabs(y) : y,
                      form.op == Op::Max, form.keepsNaN);
    };
    return pick(pick(a, b), c);
  }
  if (!form.xorsSigns) return extremum(a, b, form.op == Op::Max, form.keepsNaN);
  const double magnitude = extremum(std::fabs(a), std::fabs(b), form.op == Op::Max, form.keepsNaN);
  return std::signbit(a) != std::signbit(b) ? -magnitude : magnitude;
}

/// Doubles round in the host's mode. So do narrower results that are zero, for their sign.
double evaluateRounded(const FloatForm &form, const double (&in)[3]) {
  const double nearest = evaluate(form, in[0], in[1], in[2]);
  if (form.rounding == Rounding::Nearest || (form.type.kind != Type::F64 && nearest != 0))
    return nearest;
  std::fesetround(
      std::array{FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD}[size_t(form.rounding)]);
  // Volatile keeps the arithmetic between the two changes of mode.
  const volatile double a = in[0], b = in[1], c = in[2];
  const volatile double result = evaluate(form, a, b, c);
  std::fesetround(FE_TONEAREST);
  return result;
}

uint64_t evaluateBits(const FloatForm &form, const uint64_t *in) {
  const Type::Kind format = form.type.kind;
  uint64_t result = 0;
  for (unsigned shift = 0; shift < form.type.bits; shift += form.type.elementBits()) {
    double values[3] = {};
    for (unsigned i = 0; i < form.sources(); ++i) {
      values[i] = decodeFloat(in[i] >> shift, form.sourceType(i).kind);
      if (form.flushes) values[i] = flushSubnormal(values[i], format);
    }
    double value = evaluateRounded(form, values);
    if (form.saturates) value = saturate(value);
    if (form.relu && value <= 0) value = 0;
    uint64_t bits = encodeFloat(value, format, form.rounding);
    if (form.flushes) bits = encodeFloat(flushSubnormal(decodeFloat(bits, format), format), format);
    result |= bits << shift;
  }
  return result;
}

float flush(float value) {
  return std::fabs(value) < 0x1p-126F ? std::copysign(0.0F, value) : value;
}

/// A row of pairs is two rows of floats. Sums and products are fused ones with a 1 or a -0.
bool defineFastPair(Decoder &d, Op op) {
  if (op == Op::Sub) return false;
  const Operand dest = d.dest(b64), a = d.source(b64);
  const Operand b = op == Op::Add ? d.constant(0x3f8000003f800000, b64) : d.source(b64);
  const Operand c = op == Op::Mul ? d.constant(0x8000000080000000, b64) : d.source(b64);
  d.define([=](Warp &warp, const Instruction &, Lanes lanes) {
    uint32_t halves[2][warpSize];
    auto half = [&](Operand operand, int i) {
      return static_cast<const Row *>(warp.row(operand)) + i;
    };
    for (int i = 0; i < 2; ++i) fusedMultiplyAdd(halves[i], half(a, i), half(b, i), half(c, i));
    uint64_t results[warpSize];
    std::memcpy(results, halves, sizeof(results));
    warp.set(dest, lanes, results);
    return Step::Next;
  });
  return true;
}

/// Takes what came with Blackwell: pairs of f32, mixed types, and extrema of three.
void takeBlackwellForms(Decoder &d, FloatForm &form) {
  const bool isSingle = form.type == Type{Type::F32, 32},
             isPair = form.type.bits == 64 && form.type.count == 2;
  const bool adds = form.op == Op::Add || form.op == Op::Sub || form.op == Op::Fma;
  form.hasThird =
      isSingle && (form.op == Op::Min || form.op == Op::Max) && d.statement.operands.size() == 4;
  form.ofMagnitudes = form.hasThird && d.take("abs");
  if (isSingle && adds) form.mixed = d.optionalType();
  if ((isPair && !adds && form.op != Op::Mul) ||
      (form.mixed && (!form.mixed->isHalf() || form.mixed->count != 1)))
    d.unsupported();
  if (isPair || form.hasThird || form.mixed) d.needs(100);
}

/// The forms that inner loops are made of.
bool defineFastF32(Decoder &d, const FloatForm &form) {
  if (form.rounding != Rounding::Nearest || form.saturates || form.xorsSigns || form.ofMagnitudes ||
      form.mixed)
    return false;
  if (form.type.count == 2) return !form.flushes && defineFastPair(d, form.op);
  if (form.flushes) {
    if (form.op == Op::Exp2) lanewise(d, [](float a) { return canonical(flush(std::exp2(a))); });
    return form.op == Op::Exp2;
  }
  switch (form.op) {
  case Op::Add: lanewise(d, [](float a, float b) { return canonical(a + b); }); return true;
  case Op::Sub: lanewise(d, [](float a, float b) { return canonical(a - b); }); return true;
  case Op::Mul: lanewise(d, [](float a, float b) { return canonical(a * b); }); return true;
  case Op::Neg: lanewise(d, [](float a) { return canonical(-a); }); return true;
  case Op::Abs: lanewise(d, [](float a) { return canonical(std::fabs(a)); }); return true;
  case Op::CopySign: lanewise(d, [](float a, float b) { return std::copysign(b, a); }); return true;
  case Op::Min:
  case Op::Max:
    if (form.hasThird)
      lanewise(d,
               [isMax = form.op == Op::Max, keepsNaN = form.keepsNaN](float a, float b, float c) {
                 return canonical(extremum(extremum(a, b, isMax, keepsNaN), c, isMax, keepsNaN));
               });
    else
      lanewise(d, [isMax = form.op == Op::Max, keepsNaN = form.keepsNaN](float a, float b) {
        return canonical(extremum(a, b, isMax, keepsNaN));
      });
    return true;
  case Op::Fma: break;
  default: return false;
  }
  const Operand dest = d.dest(form.type);
  const std::array in{d.source(form.type), d.source(form.type), d.source(form.type)};
  d.define([=](Warp &warp, const Instruction &, Lanes lanes) {
    uint32_t results[warpSize];
    fusedMultiplyAdd(results, warp.row(in[0]), warp.row(in[1]), warp.row(in[2]));
    warp.set(dest, lanes, results);
    return Step::Next;
  });
  return true;
}

} // namespace

TK_SIM_VECTORISED static void fuseLanes(uint32_t (&results)[warpSize], const void *a, const void *b,
                                        const void *c) {
  using detail::loadLane;
  for (unsigned lane = 0; lane < warpSize; ++lane)
    results[lane] = std::bit_cast<uint32_t>(canonical(
        std::fma(loadLane<float>(a, lane), loadLane<float>(b, lane), loadLane<float>(c, lane))));
}

void fusedMultiplyAdd(uint32_t (&results)[warpSize], const void *a, const void *b, const void *c) {
  fuseLanes(results, a, b, c);
}

void decodeFloatArithmetic(Decoder &d, Type type) {
  const auto op = opNamed(d.mnemonic());
  if (!op || type.elementBits() < 16) return;
  FloatForm form{*op, type, Rounding(d.choose({"rn", "rz", "rm", "rp"}).value_or(0))};
  form.flushes = d.take("ftz");
  form.saturates = d.take("sat");
  form.relu = type.isHalf() && d.take("relu");
  form.keepsNaN = d.take("NaN");
  form.xorsSigns = d.take("xorsign") && d.take("abs");
  form.approximate = d.choose({"approx", "full"}) == 0U;
  takeBlackwellForms(d, form);
  if (type.kind == Type::F32 && defineFastF32(d, form)) return;
  d.dest(type);
  for (unsigned i = 0; i < form.sources(); ++i) d.source(form.sourceType(i));
  bitwise(d, [=](const uint64_t *in) { return evaluateBits(form, in); });
}

} // namespace tkc::sim
