#include "interp/Elementwise.h"

#include "ir/Builder.h"
#include "ir/Evaluate.h"
#include "ir/Verifier.h"
#include "support/Elements.h"

#include <gtest/gtest.h>

namespace tkc::interp {
namespace {

using ir::OpKind;

std::vector<Bits> edgeValues(ElementType type) {
  std::vector<Bits> values;
  for (const double value : {0.0, -0.0, 1.0, -1.0, 2.5, -7.0, 31.0, 32.0, 64.0, 46341.0, 3.1e9,
                             -1e30, 1e30, double{INFINITY}, double{NAN}})
    values.push_back(fromDouble(value, type));
  return values;
}

void expectAgreement(const ir::Op &op, llvm::ArrayRef<Bits> operands) {
  const ElementType type = op.result()->type.element;
  constexpr int64_t kCount = 19; // Long enough for a vector loop and its remainder.
  std::vector<std::vector<uint64_t>> arrays(operands.size() + 1, std::vector<uint64_t>(kCount));
  std::vector<const void *> pointers;
  for (auto [i, bits] : llvm::enumerate(operands)) {
    for (int64_t at = 0; at < kCount; ++at)
      writeElement(arrays[i].data(), at, op.operand(i)->type.element, bits);
    pointers.push_back(arrays[i].data());
  }
  const ir::Evaluated wanted = ir::evaluate(op, operands);
  const MaybeFault fault = applyElementwise(op, pointers, arrays.back().data(), kCount);
  ASSERT_EQ(fault.has_value(), wanted.fault != ir::Fault::None);
  for (int64_t at = 0; at < kCount && !fault; at += kCount - 1) {
    const Bits found = readElement(arrays.back().data(), at, type);
    ASSERT_TRUE(found == wanted.bits ||
                (std::isnan(toDouble(found, type)) && std::isnan(toDouble(wanted.bits, type))))
        << found << " is not " << wanted.bits;
  }
}

TEST(Elementwise, ArraysAgreeWithEvaluateOnEveryOpAndType) {
  int checked = 0;
  for (int k = 0; k <= static_cast<int>(OpKind::Round); ++k)
    for (int t = 0; t <= static_cast<int>(ElementType::Bool); ++t) {
      const auto kind = static_cast<OpKind>(k);
      const auto type = static_cast<ElementType>(t);
      const size_t count = ir::info(kind).operands;
      ir::Kernel kernel;
      ir::Builder builder(kernel.body);
      const ir::Op &op =
          *builder.elementwise(kind, ir::Values(count, builder.constant(type, 0)))->def();
      if (ir::verify(kernel)) continue;
      ++checked;
      SCOPED_TRACE(std::string(ir::info(kind).spelling) + " " + std::string(name(type)));
      for (const Bits a : edgeValues(type))
        for (const Bits b : edgeValues(type))
          ASSERT_NO_FATAL_FAILURE(
              expectAgreement(op, llvm::ArrayRef<Bits>({a, b, b}).take_front(count)));
    }
  EXPECT_GT(checked, 200);
}

} // namespace
} // namespace tkc::interp
