// Logic, shifts and bit fields.
#include "sim/isa/Lanewise.h"

#include "llvm/Support/MathExtras.h"

namespace tkc::sim {
namespace {

uint64_t lowBits(uint64_t count) { return count >= 64 ? ~uint64_t{0} : (uint64_t{1} << count) - 1; }

/// Predicates are all ones or zero, so the same code serves them.
void decodeLogic(Decoder &d) {
  const Type type = d.type();
  const llvm::StringRef name = d.mnemonic();
  if (type.kind == Type::Pred) {
    if (name == "not") return lanewise(d, [](bool a) { return !a; });
    if (name == "xor") return lanewise(d, [](bool a, bool b) { return a != b; });
    if (name == "and") return lanewise(d, [](bool a, bool b) { return a && b; });
    return lanewise(d, [](bool a, bool b) { return a || b; });
  }
  withStorage(type, [&]<typename T>(T) {
    if (name == "not")
      lanewise(d, [](T a) { return ~a; });
    else if (name == "xor")
      lanewise(d, [](T a, T b) { return a ^ b; });
    else if (name == "and")
      lanewise(d, [](T a, T b) { return a & b; });
    else
      lanewise(d, [](T a, T b) { return a | b; });
  });
}

void decodeLogicalNot(Decoder &d) {
  withInteger(d, d.type(), [&]<typename T>(T) {
    if constexpr (std::is_unsigned_v<T>) lanewise(d, [](T a) { return T{a == 0}; });
  });
}

void decodeLookUpTable(Decoder &d) {
  d.dest(d.type());
  for (int i = 0; i < 4; ++i) d.source(b32);
  bitwise(d, [](const uint64_t *in) {
    uint64_t result = 0;
    for (unsigned row = 0; row < 8; ++row)
      if (in[3] >> row & 1)
        result |=
            (row & 4 ? in[0] : ~in[0]) & (row & 2 ? in[1] : ~in[1]) & (row & 1 ? in[2] : ~in[2]);
    return result;
  });
}

void decodeShiftLeft(Decoder &d) {
  withStorage(d.type(), [&]<typename T>(T) {
    lanewise(d, [](T a, uint32_t by) { return by < 8 * sizeof(T) ? a << by : T{0}; });
  });
}

void decodeShiftRight(Decoder &d) {
  withInteger(d, d.type(), [&]<typename T>(T) {
    lanewise(d, [](T a, uint32_t by) {
      return T(by < 8 * sizeof(T) ? a >> by : a < 0 ? T(-1) : 0);
    });
  });
}

void decodeFunnelShift(Decoder &d) {
  const bool left = d.choose({"l", "r"}) == 0U, clamps = d.choose({"clamp", "wrap"}) == 0U;
  d.take("b32");
  lanewise(d, [=](uint32_t low, uint32_t high, uint32_t amount) {
    const uint64_t both = uint64_t{high} << 32 | low;
    const uint32_t by = clamps ? std::min(amount, 32U) : amount % 32;
    return uint32_t(left ? both << by >> 32 : both >> by);
  });
}

void decodePermute(Decoder &d) {
  // What each mode's two selector bits mean, as selectors of the general form.
  static constexpr uint16_t modes[][4] = {
      {0x3210, 0x4321, 0x5432, 0x6543}, {0x5670, 0x6701, 0x7012, 0x0123},
      {0x0000, 0x1111, 0x2222, 0x3333}, {0x3210, 0x3211, 0x3222, 0x3333},
      {0x0000, 0x1110, 0x2210, 0x3210}, {0x1010, 0x3232, 0x1010, 0x3232}};
  const auto mode = d.choose({"f4e", "b4e", "rc8", "ecl", "ecr", "rc16"});
  d.take("b32");
  lanewise(d, [=](uint32_t low, uint32_t high, uint32_t control) {
    const uint32_t selectors = mode ? modes[*mode][control % 4] : control;
    uint32_t result = 0;
    for (unsigned i = 0; i < 4; ++i) {
      const uint32_t selector = selectors >> 4 * i;
      const auto byte = uint8_t((uint64_t{high} << 32 | low) >> 8 * (selector % 8));
      result |= uint32_t(selector & 8 ? (byte >> 7) * 0xff : byte) << 8 * i;
    }
    return result;
  });
}

void decodeExtract(Decoder &d) {
  const Type type = d.type();
  d.dest(type);
  for (const Type operand : {type, b32, b32}) d.source(operand);
  bitwise(d, [=](const uint64_t *in) -> uint64_t {
    const uint64_t start = in[1] & 0xff, length = in[2] & 0xff, top = type.bits - 1;
    if (length == 0) return 0;
    const bool negative = type.isSigned() && in[0] >> std::min(start + length - 1, top) & 1;
    const uint64_t kept = start > top ? 0 : lowBits(std::min(length, top + 1 - start));
    return (in[0] >> std::min(start, top) & kept) | (negative ? ~kept : 0);
  });
}

void decodeInsert(Decoder &d) {
  const Type type = d.type();
  d.dest(type);
  for (const Type operand : {type, type, b32, b32}) d.source(operand);
  bitwise(d, [=](const uint64_t *in) {
    const uint64_t start = in[2] & 0xff;
    if (start >= type.bits) return in[1];
    const uint64_t field = lowBits(in[3] & 0xff) << start;
    return (in[0] << start & field) | (in[1] & ~field);
  });
}

void decodeCount(Decoder &d) {
  const bool ones = d.mnemonic() == "popc";
  withStorage(d.type(), [&]<typename T>(T) {
    lanewise(d, [=](T a) { return ones ? std::popcount(a) : std::countl_zero(a); });
  });
}

void decodeReverse(Decoder &d) {
  withStorage(d.type(),
              [&]<typename T>(T) { lanewise(d, [](T a) { return llvm::reverseBits(a); }); });
}

void decodeFind(Decoder &d) {
  const bool asShift = d.take("shiftamt");
  const Type type = d.type();
  d.dest(b32);
  d.source(type);
  bitwise(d, [=](const uint64_t *in) -> uint64_t {
    uint64_t value = type.extend(in[0]);
    if (type.isSigned() && int64_t(value) < 0) value = ~value;
    if (value == 0) return UINT32_MAX;
    return asShift ? type.bits - std::bit_width(value) : std::bit_width(value) - 1;
  });
}

void decodeMask(Decoder &d) {
  const bool clamps = d.choose({"clamp", "wrap"}) == 0U;
  d.take("b32");
  lanewise(d, [=](uint32_t start, uint32_t length) {
    auto limit = [&](uint32_t value) { return clamps ? std::min(value, 32U) : value % 32; };
    return uint32_t(lowBits(limit(length)) << limit(start));
  });
}

void decodeExtend(Decoder &d) {
  const bool clamps = d.choose({"clamp", "wrap"}) == 0U;
  const Type::Kind kind = d.type().kind;
  lanewise(d, [=](uint32_t value, uint32_t width) {
    const auto bits = uint8_t(clamps ? std::min(width, 32U) : width % 32);
    return bits ? uint32_t(Type{kind, bits}.extend(value)) : 0;
  });
}

} // namespace

void addBitwise(InstructionSet &set) {
  set["and"] = set["or"] = set["xor"] = set["not"] = decodeLogic;
  set["cnot"] = decodeLogicalNot;
  set["lop3"] = decodeLookUpTable;
  set["shl"] = decodeShiftLeft;
  set["shr"] = decodeShiftRight;
  set["shf"] = decodeFunnelShift;
  set["prmt"] = decodePermute;
  set["bfe"] = decodeExtract;
  set["bfi"] = decodeInsert;
  set["popc"] = set["clz"] = decodeCount;
  set["brev"] = decodeReverse;
  set["bfind"] = decodeFind;
  set["bmsk"] = decodeMask;
  set["szext"] = decodeExtend;
}

} // namespace tkc::sim
