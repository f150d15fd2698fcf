#include "ir/Evaluate.h"

#include "ir/Builder.h"

#include <gtest/gtest.h>

namespace tkc::ir {
namespace {

using enum ElementType;

Evaluated run(OpKind kind, ElementType type, llvm::ArrayRef<Bits> operands, bool wrap = false) {
  Block block;
  Builder builder(block);
  Op *op = builder.elementwise(kind, Values(operands.size(), builder.constant(type, 0)))->def();
  if (wrap) op->set(Attr::Wrap, 1);
  return evaluate(*op, operands);
}

struct Case {
  OpKind kind;
  ElementType type;
  Ints operands;
  int64_t result;
  Fault fault = Fault::None;
};

TEST(Evaluate, Integers) {
  const Case cases[] = {
      {OpKind::FloorDiv, I32, {-7, 2}, -4},
      {OpKind::FloorDiv, I32, {7, -2}, -4},
      {OpKind::CeilDiv, I32, {-7, 2}, -3},
      {OpKind::CeilDiv, I32, {INT32_MAX, 2}, 1 << 30},
      {OpKind::Mod, I32, {-7, 2}, 1},
      {OpKind::Mod, I32, {7, -2}, -1},
      {OpKind::Mod, I64, {INT64_MIN, -1}, 0},
      {OpKind::FloorDiv, I64, {INT64_MIN, -1}, INT64_MIN, Fault::Overflow},
      {OpKind::FloorDiv, U64, {-1, 2}, INT64_MAX},
      {OpKind::Mod, U8, {1, 0}, 0, Fault::DivisionByZero},
      {OpKind::Add, I8, {127, 1}, -128, Fault::Overflow},
      {OpKind::Sub, U16, {0, 1}, 65535},
      {OpKind::Mul, U64, {-1, -1}, 1},
      {OpKind::Mul, I64, {INT64_MAX, 2}, -2, Fault::Overflow},
      {OpKind::Abs, I16, {-32768}, -32768, Fault::Overflow},
      {OpKind::Neg, U32, {1}, UINT32_MAX},
      {OpKind::Shl, I32, {3, 31}, INT32_MIN},
      {OpKind::Shl, I32, {1, 32}, 0, Fault::ShiftCount},
      {OpKind::Shr, I32, {-8, 1}, -4},
      {OpKind::Shr, I32, {-8, -1}, -1, Fault::ShiftCount},
      {OpKind::Max, U64, {-1, 1}, -1},
      {OpKind::Lt, U64, {1, -1}, 1},
      {OpKind::Not, U8, {1}, 254},
      {OpKind::Not, Bool, {1}, 0},
      {OpKind::TripCount, I32, {1, 10, 3}, 3},
      {OpKind::TripCount, I32, {5, 5, 1}, 0},
      {OpKind::TripCount, I32, {INT32_MIN, INT32_MAX, 1}, INT32_MAX},
      {OpKind::TripCount, I32, {0, 10, 0}, 0, Fault::Step},
  };
  for (const Case &each : cases)
    for (const bool wrap : {false, true}) {
      SCOPED_TRACE(&each - cases);
      const Evaluated found =
          run(each.kind, each.type, llvm::to_vector_of<Bits>(each.operands), wrap);
      EXPECT_EQ(static_cast<int64_t>(found.bits), each.result);
      EXPECT_EQ(found.fault, wrap ? Fault::None : each.fault);
    }
}

double runFloats(OpKind kind, std::initializer_list<double> operands) {
  std::vector<Bits> bits;
  for (const double operand : operands) bits.push_back(fromDouble(operand, F32));
  return toDouble(run(kind, F32, bits).bits, kind == OpKind::Ne ? Bool : F32);
}

TEST(Evaluate, Floats) {
  for (const OpKind kind : {OpKind::Min, OpKind::Max}) {
    EXPECT_TRUE(std::isnan(runFloats(kind, {NAN, 1})));
    EXPECT_TRUE(std::isnan(runFloats(kind, {1, NAN})));
    EXPECT_EQ(std::signbit(runFloats(kind, {0.0, -0.0})), kind == OpKind::Min);
    EXPECT_EQ(std::signbit(runFloats(kind, {-0.0, 0.0})), kind == OpKind::Min);
  }
  EXPECT_EQ(runFloats(OpKind::Ne, {NAN, NAN}), 1);
  EXPECT_EQ(runFloats(OpKind::Round, {2.5}), 2);
  EXPECT_EQ(runFloats(OpKind::Add, {0x1p24, 1}), 0x1p24);
  EXPECT_EQ(runFloats(OpKind::Rsqrt, {0}), INFINITY);
  EXPECT_EQ(runFloats(OpKind::Exp2, {-INFINITY}), 0);
}

} // namespace
} // namespace tkc::ir
