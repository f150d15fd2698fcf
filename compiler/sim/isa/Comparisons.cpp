// Comparisons and selections.
#include "sim/isa/Lanewise.h"
#include "sim/machine/Floats.h"

namespace tkc::sim {
namespace {

/// A comparison is the set of outcomes for which it holds.
enum Outcome : uint8_t { Less = 1, Equal = 2, Greater = 4, Unordered = 8 };

unsigned takeComparison(Decoder &d) {
  // In the order of their sets, from 1.
  if (const auto index = d.choose({"lt", "eq", "le", "gt", "ne", "ge", "num", "nan", "ltu", "equ",
                                   "leu", "gtu", "neu", "geu"}))
    return *index + 1;
  if (const auto index = d.choose({"lo", "ls", "hi", "hs"}))
    return std::array<unsigned, 4>{Less, Less | Equal, Greater, Greater | Equal}[*index];
  d.unsupported();
  return 0;
}

template <typename T> bool holds(unsigned outcomes, T a, T b) {
  return outcomes & (a < b ? Less : a == b ? Equal : a > b ? Greater : Unordered);
}

/// Every form of `set` and `setp`.
struct Comparison {
  enum Combine : uint8_t { And, Or, Xor, Alone };

  explicit Comparison(Decoder &d)
      : outcomes(takeComparison(d)),
        combine(Combine(d.choose({"and", "or", "xor"}).value_or(Alone))), flushes(d.take("ftz")) {}

  void nameSources(Decoder &d) const {
    d.source(type);
    d.source(type);
    if (combine != Alone) d.source(pred);
  }

  bool compare(uint64_t a, uint64_t b, unsigned element) const {
    if (type.isSigned()) return holds(outcomes, int64_t(type.extend(a)), int64_t(type.extend(b)));
    if (!type.isFloat()) return holds(outcomes, type.extend(a), type.extend(b));
    auto value = [&](uint64_t bits) {
      const double exact = decodeFloat(bits >> element * type.elementBits(), type.kind);
      return flushes ? flushSubnormal(exact, type.kind) : exact;
    };
    return holds(outcomes, value(a), value(b));
  }

  bool combined(bool result, bool other) const {
    return combine == And ? result && other : combine == Or ? result || other : result != other;
  }

  unsigned outcomes;
  Combine combine;
  bool flushes;
  Type type;
};

void decodeSetPredicate(Decoder &d) {
  Comparison comparison(d);
  const Type type = comparison.type = d.type();
  if (comparison.combine == Comparison::Alone && !comparison.flushes &&
      d.peek().kind == ptx::Operand::Name && (type.isInteger() || type.kind == Type::F32)) {
    auto define = [&, outcomes = comparison.outcomes]<typename T>(T) {
      lanewise(d, [=](T a, T b) { return holds(outcomes, a, b); });
    };
    return type.isInteger() ? withInteger(d, type, define) : define(float{});
  }
  d.destPair(pred);
  comparison.nameSources(d);
  d.define([=](Warp &warp, const Instruction &self, Lanes lanes) {
    for (const unsigned lane : EachLane{lanes}) {
      const uint64_t a = warp.get(self.sources[0], lane), b = warp.get(self.sources[1], lane);
      const bool other = self.sources.size() == 3 && warp.get(self.sources[2], lane);
      const bool first = comparison.compare(a, b, 0);
      const bool second = type.count == 2 ? comparison.compare(a, b, 1) : !first;
      warp.setPredicate(self.dests[0], lane, comparison.combined(first, other));
      if (self.dests.size() == 2)
        warp.setPredicate(self.dests[1], lane, comparison.combined(second, other));
    }
    return Step::Next;
  });
}

void decodeSet(Decoder &d) {
  Comparison comparison(d);
  const Type result = d.type();
  const unsigned count = (comparison.type = d.type()).count;
  const uint64_t truth = result.isFloat() ? encodeFloat(1, result.kind)
                         : count == 2     ? 0xffff
                                          : allLanes;
  d.dest(result);
  comparison.nameSources(d);
  bitwise(d, [=](const uint64_t *in) {
    uint64_t bits = 0;
    for (unsigned i = 0; i < count; ++i)
      if (comparison.combined(comparison.compare(in[0], in[1], i), in[2])) bits |= truth << 16 * i;
    return bits;
  });
}

void decodeSelect(Decoder &d) {
  const Type type = d.type();
  auto define = [&]<typename T>(T) {
    lanewise(d, [](T a, T b, bool first) { return first ? a : b; });
  };
  if (type.kind == Type::F32)
    define(float{});
  else
    withStorage(type, define);
}

void decodeSelectBySign(Decoder &d) {
  const bool flushes = d.take("ftz");
  const Type type = d.type(), selector = d.type();
  d.dest(type);
  for (const Type operand : {type, type, selector}) d.source(operand);
  bitwise(d, [=](const uint64_t *in) {
    const double value = selector.isFloat() ? decodeFloat(in[2], Type::F32) : int32_t(in[2]);
    return (flushes ? flushSubnormal(value, Type::F32) : value) >= 0 ? in[0] : in[1];
  });
}

void decodeTest(Decoder &d) {
  const auto test = d.choose({"finite", "infinite", "number", "notanumber", "normal", "subnormal"});
  const Type type = d.type();
  if (!test) return;
  d.dest(pred);
  d.source(type);
  bitwise(d, [=](const uint64_t *in) {
    const double value = decodeFloat(in[0], type.kind);
    const bool finite = std::isfinite(value), nan = std::isnan(value);
    const bool subnormal = finite && flushSubnormal(value, type.kind) != value;
    const std::array answers{finite, std::isinf(value), !nan, nan, finite && !subnormal, subnormal};
    return answers[*test] ? allLanes : 0;
  });
}

} // namespace

void addComparisons(InstructionSet &set) {
  set["setp"] = decodeSetPredicate;
  set["set"] = decodeSet;
  set["selp"] = decodeSelect;
  set["slct"] = decodeSelectBySign;
  set["testp"] = decodeTest;
}

} // namespace tkc::sim
