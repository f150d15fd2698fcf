// What the printers of matrix instructions share.
#pragma once

#include "codegen/Printer.h"
#include "ir/Mma.h"

namespace tkc::codegen {

/// `%first, ...` in lines of a string literal.
std::string operandNumbers(int64_t first, int64_t count, std::string_view lineEnd = "\n");
/// `d[0]` and on, as operands of an asm statement.
std::string registerOperands(const std::string &constraint, int64_t count);

bool isTransposed(const ir::MmaOp &product, size_t side);
/// Where, in a shared operand, the instruction starts that is `position` along it and `step` along
/// K.
int64_t operandBytes(const ir::MmaOp &product, size_t side, int64_t position, int64_t step);
/// Declares the runtime's `type` for a shared operand at `address`, and gives its name.
std::string declareDescriptor(Printer &p, const ir::MmaOp &product, size_t side,
                              std::string_view type, const std::string &address);

} // namespace tkc::codegen
