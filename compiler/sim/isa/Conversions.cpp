// `cvt`, between any two types.
#include "sim/isa/Lanewise.h"
#include "sim/machine/Floats.h"

namespace tkc::sim {
namespace {

struct Conversion {
  Type to, from;
  Rounding rounding = Rounding::Nearest;
  bool toIntegral = false, flushes = false, saturates = false, finite = false, relu = false;
};

uint64_t largest(Type type) { return ~uint64_t{0} >> (64 - type.bits + type.isSigned()); }
int64_t least(Type type) { return type.isSigned() ? -int64_t(largest(type)) - 1 : 0; }

uint64_t clampInteger(uint64_t value, bool isSigned, Type to) {
  return isSigned && int64_t(value) < 0 ? std::max(int64_t(value), least(to))
                                        : std::min(value, largest(to));
}

double roundToIntegral(double value, Rounding rounding) {
  switch (rounding) {
  case Rounding::Zero: return std::trunc(value);
  case Rounding::Down: return std::floor(value);
  case Rounding::Up: return std::ceil(value);
  default: return std::nearbyint(value);
  }
}

uint64_t floatToInteger(const Conversion &form, double value) {
  if (std::isnan(value))
    return form.from.isWide() || form.to.isWide() ? uint64_t{1} << (form.to.bits - 1) : 0;
  if (value >= double(largest(form.to))) return largest(form.to);
  if (value <= double(least(form.to))) return least(form.to);
  return value < 0 ? uint64_t(int64_t(value)) : uint64_t(value);
}

/// Rounds as `form` says if the result is a double, and otherwise to odd, to be rounded again.
double integerToDouble(const Conversion &form, uint64_t value) {
  const bool negative = form.from.isSigned() && int64_t(value) < 0;
  const uint64_t magnitude = negative ? -value : value;
  const double sign = negative ? -1 : 1;
  const double high = sign * double(magnitude >> 32) * 0x1p32, low = sign * uint32_t(magnitude);
  if (!form.to.isWide()) return sumRoundedToOdd(high, low);
  const double nearest = high + low, error = low - (nearest - high);
  const bool wantsUp =
      form.rounding == Rounding::Up || (form.rounding == Rounding::Zero && negative);
  if (form.rounding == Rounding::Nearest || error == 0 || (error > 0) != wantsUp) return nearest;
  return std::nextafter(nearest, error * 0x1p70);
}

uint64_t convertElement(const Conversion &form, uint64_t bits) {
  const Type to = form.to, from = form.from;
  if (from.isInteger()) bits = from.extend(bits);
  if (from.isInteger() && to.isInteger())
    return to.extend(form.saturates ? clampInteger(bits, from.isSigned(), to) : bits);

  double value = from.isInteger() ? integerToDouble(form, bits) : decodeFloat(bits, from.kind);
  if (form.flushes && from.kind == Type::F32) value = flushSubnormal(value, Type::F32);
  if (form.toIntegral) value = roundToIntegral(value, form.rounding);
  if (to.isInteger()) return to.extend(floatToInteger(form, value));
  if (form.saturates) value = saturate(value);
  if (form.relu && value <= 0) value = 0;
  bits = encodeFloat(value, to.kind, form.rounding, form.finite);
  if (!form.flushes || to.kind != Type::F32) return bits;
  return encodeFloat(flushSubnormal(decodeFloat(bits, Type::F32), Type::F32), Type::F32);
}

uint32_t roundToBf16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  return (bits & 0x7fffffff) > 0x7f800000 ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

/// The forms that inner loops are made of. Their registers must be as wide as their types.
bool defineFast(Decoder &d, const Conversion &form) {
  if (form.rounding != Rounding::Nearest || form.toIntegral || form.flushes || form.saturates ||
      form.finite || form.relu)
    return false;
  if (form.from.kind == Type::F32 && form.to.kind == Type::BF16) {
    if (form.to.count == 1)
      lanewise(d, [](float a) { return roundToBf16(a); });
    else
      lanewise(d, [](float high, float low) { return roundToBf16(high) << 16 | roundToBf16(low); });
    return true;
  }
  if (form.from == Type{Type::BF16, 16} && form.to.kind == Type::F32) {
    lanewise(d, [](uint32_t a) { return a << 16; });
    return true;
  }
  if (!form.from.isInteger() || !form.to.isInteger()) return false;
  const Operand dest = d.dest(form.to, Decoder::Loose),
                source = d.source(form.from, Decoder::Loose);
  d.define([=, to = form.to, from = form.from](Warp &warp, const Instruction &, Lanes lanes) {
    for (const unsigned lane : EachLane{lanes})
      warp.set(dest, lane, to.extend(from.extend(warp.get(source, lane))));
    return Step::Next;
  });
  return true;
}

/// `cvt.pack.sat`: two saturated integers, below the low bits of a third.
void decodePack(Decoder &d) {
  const Type to = d.type();
  if (!d.take("sat") || !d.take("s32") || to.bits > 16) return;
  d.dest(b32);
  for (int i = d.take("b32") ? 3 : 2; i > 0; --i) d.source(b32);
  bitwise(d, [=](const uint64_t *in) {
    auto narrow = [&](uint64_t bits) {
      return Type{Type::Bits, to.bits}.extend(clampInteger(int64_t{int32_t(bits)}, true, to));
    };
    return (in[2] << to.bits | narrow(in[0])) << to.bits | narrow(in[1]);
  });
}

void decodeConvert(Decoder &d) {
  if (d.take("pack")) return decodePack(d);
  Conversion form{d.type(), d.type()};
  const auto integral = d.choose({"rni", "rzi", "rmi", "rpi"});
  form.toIntegral = integral.has_value();
  form.rounding =
      Rounding(integral ? *integral : d.choose({"rn", "rz", "rm", "rp", "rna"}).value_or(0));
  form.flushes = d.take("ftz");
  form.saturates = d.take("sat");
  form.finite = d.take("satfinite");
  form.relu = d.take("relu");
  if (form.to.kind >= Type::E4M3 || form.from.kind >= Type::E4M3) d.needs(89);
  if (form.to.kind >= Type::E2M1 || form.from.kind >= Type::E2M1) d.needs(100);
  if (form.to.kind == Type::E2M1 && (form.rounding != Rounding::Nearest || !form.finite))
    d.fail("it needs `.rn.satfinite`");
  if (form.to.kind == Type::UE8M0 && form.rounding != Rounding::Zero &&
      form.rounding != Rounding::Up)
    d.fail("it needs `.rz` or `.rp`");
  if (defineFast(d, form)) return;

  d.dest(form.to, Decoder::Loose);
  for (unsigned i = 0; i < form.to.count / form.from.count; ++i)
    d.source(form.from, Decoder::Loose);
  bitwise(d, [=](const uint64_t *in) {
    if (form.to.count == 1) return convertElement(form, in[0]);
    // Of two sources, the first goes to the high half.
    const bool packed = form.from.count == 2;
    return convertElement(form, packed ? in[0] >> form.from.elementBits() : in[0])
               << form.to.elementBits() |
           convertElement(form, in[packed ? 0 : 1]);
  });
}

} // namespace

void addConversions(InstructionSet &set) { set["cvt"] = decodeConvert; }

} // namespace tkc::sim
