// Elementwise ops on whole arrays. They agree with ir::evaluate, which handles what they find hard.
#pragma once

#include "ir/IR.h"
#include "support/Diagnostics.h"

#include "llvm/Support/Error.h"

namespace tkc::interp {

/// A fault in one element of a tile.
struct ElementFault {
  Diagnostic diagnostic;
  int64_t position = 0; ///< In row-major order; negative if it is not known.
};
using MaybeFault = std::optional<ElementFault>;

/// Computes a `call` op on arrays like those below, which only a device can do.
using DeviceCall = std::function<llvm::Error(
    const ir::Op &call, llvm::ArrayRef<const void *> operands, void *result, int64_t count)>;

/// Each array has `count` elements, stored as support/Elements.h says. `result` overlaps no
/// operand.
MaybeFault applyElementwise(const ir::Op &op, llvm::ArrayRef<const void *> operands, void *result,
                            int64_t count, const DeviceCall &call = {});

/// Calls `visit` with a zero of the unsigned type as wide as `element`, for code that only moves
/// it.
template <class Visit> void withStorageOf(ElementType element, Visit visit) {
  switch (bitWidth(element)) {
  case 64: return visit(uint64_t{});
  case 32: return visit(uint32_t{});
  case 16: return visit(uint16_t{});
  default: return visit(uint8_t{});
  }
}

} // namespace tkc::interp
