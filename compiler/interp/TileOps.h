// The ops that make a tile from tiles. Each array is row-major, of the type that the op gives it.
#pragma once

#include "interp/Elementwise.h"

namespace tkc::interp {

void fillElements(void *result, ElementType element, Bits bits, int64_t count);
void iota(const ir::Op &op, void *result);
/// A broadcast, a permute or a slice.
void rearrange(const ir::Op &op, const void *operand, void *result);
/// Writes the part of an insert into `whole`.
void insertPart(const ir::Op &op, const void *part, void *whole);
void concat(const ir::Op &op, llvm::ArrayRef<const void *> operands, void *result);
void repack(const ir::Op &op, const void *operand, void *result);

/// Floats are summed in doubles. Integers overflow only if their total does.
MaybeFault reduce(const ir::Op &op, const void *operand, void *result);
void argmax(const ir::Op &op, const void *operand, void *result);
/// A sort or an argsort.
void sort(const ir::Op &op, const void *operand, void *result);
void gather(const ir::Op &op, const void *operand, const void *indices, void *result);
/// `outerScalar` gives each value that the block uses and does not make.
MaybeFault scan(const ir::Op &op, llvm::ArrayRef<const void *> operands,
                llvm::ArrayRef<void *> results,
                llvm::function_ref<Bits(const ir::Value *)> outerScalar, const DeviceCall &call);

/// Kept from one product to the next, since fresh pages would cost a third as much as the sums.
struct ProductScratch {
  std::vector<float> left, right;
  std::vector<double> rows, panel;
};

/// Sums in doubles, where each product is exact; so the result is the same on every CPU.
MaybeFault matmul(const ir::Op &op, const void *left, const void *right, void *result,
                  ProductScratch &scratch);
void scaled(const ir::Op &op, const void *elements, const void *scales, void *result);

} // namespace tkc::interp
