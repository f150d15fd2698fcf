// Integer arithmetic. Instructions on floats that share these mnemonics are passed on.
#include "sim/isa/KernelBuilder.h"
#include "sim/isa/Lanewise.h"

namespace tkc::sim {
namespace {

__extension__ using Int128 = __int128;
__extension__ using Uint128 = unsigned __int128;

Int128 widen(Type type, uint64_t bits) {
  return type.isSigned() ? Int128{int64_t(type.extend(bits))} : Int128{type.extend(bits)};
}

void nameOperands(Decoder &d, Type type, unsigned sources) {
  d.dest(type);
  while (sources--) d.source(type);
}

/// `add.cc`, `addc` and their kin, which chain through a carry flag.
void decodeWithCarry(Decoder &d, Type type, bool carriesIn, bool carriesOut) {
  const bool subtracts = d.mnemonic().starts_with("sub");
  const bool multiplies = d.mnemonic().starts_with("mad");
  const unsigned shift = multiplies && d.choose({"lo", "hi"}) == 1U ? type.bits : 0;
  nameOperands(d, type, multiplies ? 3 : 2);
  const Operand carry = KernelBuilder::carryFlag();
  const Type bits{Type::Unsigned, type.bits};
  d.define([=](Warp &warp, const Instruction &self, Lanes lanes) {
    for (const unsigned lane : EachLane{lanes}) {
      uint64_t a = warp.get(self.sources[0], lane);
      if (multiplies)
        a = uint64_t(Uint128(widen(type, a)) * widen(type, warp.get(self.sources[1], lane)) >>
                     shift);
      const Int128 b = widen(bits, warp.get(self.sources.back(), lane)) +
                       (carriesIn ? warp.get(carry, lane) & 1 : 0);
      const Int128 total = widen(bits, a) + (subtracts ? -b : b);
      warp.set(self.dests[0], lane, uint64_t(total));
      if (carriesOut) warp.set(carry, lane, uint64_t(total >> type.bits));
    }
    return Step::Next;
  });
}

void decodeAddOrSubtract(Decoder &d, Type type) {
  const bool subtracts = d.mnemonic() == "sub";
  if (d.take("cc")) return decodeWithCarry(d, type, false, true);
  if (type.count == 2)
    return lanewise(d, [](uint32_t a, uint32_t b) {
      return ((a + b) & 0xffff) | ((a & 0xffff0000) + (b & 0xffff0000));
    });
  if (d.take("sat"))
    return lanewise(d, [=](int32_t a, int32_t b) {
      return int32_t(
          std::clamp<int64_t>(subtracts ? int64_t{a} - b : int64_t{a} + b, INT32_MIN, INT32_MAX));
    });
  withStorage(type, [&]<typename T>(T) {
    if (subtracts)
      lanewise(d, [](T a, T b) { return a - b; });
    else
      lanewise(d, [](T a, T b) { return a + b; });
  });
}

void decodeMultiply(Decoder &d, Type type) {
  const bool adds = d.mnemonic() == "mad";
  if (d.take("cc")) return decodeWithCarry(d, type, false, true);
  if (d.take("lo"))
    return withStorage(type, [&]<typename T>(T) {
      if (adds)
        lanewise(d, [](T a, T b, T c) { return a * b + c; });
      else
        lanewise(d, [](T a, T b) { return a * b; });
    });
  if (d.take("hi")) {
    nameOperands(d, type, adds ? 3 : 2);
    return bitwise(d, [=](const uint64_t *in) {
      return uint64_t(Uint128(widen(type, in[0])) * widen(type, in[1]) >> type.bits) + in[2];
    });
  }
  if (!d.take("wide")) return;
  withInteger(d, type, [&]<typename T>(T) {
    if constexpr (sizeof(T) < 8) {
      using Wide = std::conditional_t<sizeof(T) == 4, uint64_t, uint32_t>;
      if (adds)
        lanewise(d, [](T a, T b, Wide c) { return Wide(a) * Wide(b) + c; });
      else
        lanewise(d, [](T a, T b) { return Wide(a) * Wide(b); });
    }
  });
}

void decodeMultiply24(Decoder &d, Type type) {
  const unsigned shift = d.choose({"lo", "hi"}) == 1U ? 16 : 0;
  const Type narrow{type.kind, 24};
  nameOperands(d, type, d.mnemonic() == "mad24" ? 3 : 2);
  bitwise(d, [=](const uint64_t *in) {
    return (narrow.extend(in[0]) * narrow.extend(in[1]) >> shift) + in[2];
  });
}

/// PTX leaves division by zero unspecified; this gives all ones.
void decodeDivide(Decoder &d, Type type) {
  const bool remainder = d.mnemonic() == "rem";
  withInteger(d, type, [&]<typename T>(T) {
    lanewise(d, [=](T a, T b) -> T {
      if (b == 0) return T(-1);
      if (std::is_signed_v<T> && b == T(-1)) return remainder ? T{0} : T(0 - uint64_t(a));
      return T(remainder ? a % b : a / b);
    });
  });
}

void decodeExtremum(Decoder &d, Type type) {
  const bool isMax = d.mnemonic() == "max", relu = d.take("relu");
  if (relu || type.count == 2) {
    nameOperands(d, type, 2);
    const Type element{type.kind, uint8_t(type.elementBits())}, bits{Type::Bits, element.bits};
    return bitwise(d, [=](const uint64_t *in) {
      uint64_t result = 0;
      for (unsigned shift = 0; shift < type.bits; shift += element.bits) {
        const Int128 a = widen(element, in[0] >> shift), b = widen(element, in[1] >> shift);
        const Int128 chosen = (a < b) == isMax ? b : a;
        result |= bits.extend(relu && chosen < 0 ? 0 : uint64_t(chosen)) << shift;
      }
      return result;
    });
  }
  withInteger(d, type, [&]<typename T>(T) {
    lanewise(d, [=](T a, T b) { return (a < b) == isMax ? b : a; });
  });
}

void decodeSign(Decoder &d, Type type) {
  const bool always = d.mnemonic() == "neg";
  withInteger(d, type, [&]<typename T>(T) {
    if constexpr (std::is_signed_v<T>)
      lanewise(d, [=](T a) { return always || a < 0 ? T(0 - uint64_t(a)) : a; });
  });
}

void decodeAbsoluteDifference(Decoder &d, Type type) {
  nameOperands(d, type, 3);
  bitwise(d, [=](const uint64_t *in) {
    const Int128 difference = widen(type, in[0]) - widen(type, in[1]);
    return uint64_t(difference < 0 ? -difference : difference) + in[2];
  });
}

void decodeDotProduct(Decoder &d, Type type) {
  const unsigned terms = d.mnemonic() == "dp4a" ? 4 : 2;
  const unsigned skipped = terms == 2 && d.choose({"lo", "hi"}) == 1U ? 16 : 0;
  const Type left{type.kind, uint8_t(32 / terms)}, right{d.type().kind, 8};
  nameOperands(d, b32, 3);
  bitwise(d, [=](const uint64_t *in) {
    uint64_t sum = in[2];
    for (unsigned i = 0; i < terms; ++i)
      sum += left.extend(in[0] >> i * left.bits) * right.extend(in[1] >> (skipped + 8 * i));
    return sum;
  });
}

void decodeChained(Decoder &d, Type type) { decodeWithCarry(d, type, true, d.take("cc")); }

void floatsOnly(Decoder &d, Type) { d.unsupported(); }

template <void (*DecodeInteger)(Decoder &, Type)> void byType(Decoder &d) {
  const Type type = d.type();
  if (type.isFloat())
    decodeFloatArithmetic(d, type);
  else
    DecodeInteger(d, type);
}

} // namespace

void addArithmetic(InstructionSet &set) {
  set["add"] = set["sub"] = byType<decodeAddOrSubtract>;
  set["addc"] = set["subc"] = set["madc"] = byType<decodeChained>;
  set["mul"] = set["mad"] = byType<decodeMultiply>;
  set["mul24"] = set["mad24"] = byType<decodeMultiply24>;
  set["div"] = set["rem"] = byType<decodeDivide>;
  set["min"] = set["max"] = byType<decodeExtremum>;
  set["abs"] = set["neg"] = byType<decodeSign>;
  set["sad"] = byType<decodeAbsoluteDifference>;
  set["dp4a"] = set["dp2a"] = byType<decodeDotProduct>;
  for (const char *name :
       {"fma", "rcp", "sqrt", "rsqrt", "sin", "cos", "lg2", "ex2", "tanh", "copysign"})
    set[name] = byType<floatsOnly>;
}

} // namespace tkc::sim
