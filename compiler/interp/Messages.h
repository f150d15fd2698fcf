// The words of faults and of `print`, which the host and the work items share.
#pragma once

#include "ir/Evaluate.h"
#include "support/Diagnostics.h"

#include "llvm/ADT/StringRef.h"

namespace tkc::interp {

inline Diagnostic errorAt(Location where, std::string id, std::string text) {
  return {Severity::Error, where, std::move(id), std::move(text)};
}

/// As `[3, 0]`.
std::string formatIndex(llvm::ArrayRef<int64_t> index);

/// `op` gave `fault` on `operands`.
Diagnostic describeFault(const ir::Op &op, ir::Fault fault, llvm::ArrayRef<Bits> operands);

/// `op` is an `assert` or a `require` whose condition is false.
Diagnostic describeFailure(const ir::Op &op);

/// A scalar as the user would write it, such as `K // 16`; empty if that is long or unclear.
std::string describeExpression(const ir::Value *value);
/// The named values that `value` is computed from, each once.
ir::Values namedInputs(ir::Value *value);

/// Notes the value of each named input of `causes` that `valueOf` knows.
void noteInputs(Diagnostic &diagnostic, llvm::ArrayRef<ir::Value *> causes,
                llvm::function_ref<std::optional<Bits>(const ir::Value *)> valueOf);

/// The text of a `print`, with each `{}` replaced by `formatOperand` of its number.
std::string formatPrint(const ir::Op &op, llvm::function_ref<std::string(size_t)> formatOperand);

/// Nested lists, a row to a line. Of a large tile, only the edges.
std::string formatTile(const ir::Type &type, const void *elements);

} // namespace tkc::interp
