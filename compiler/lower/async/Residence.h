// Which buffer of tensor memory each product uses, and which loops and branches leave their results
// there. Any answer is correct, since `place-mmas` moves a tile that is not where it is wanted.
#pragma once

#include "analysis/GridContext.h"
#include "layout/MmaTiling.h"

namespace tkc::passes {

class Residence {
public:
  /// Products that accumulate into one another, and the values that carry their sum.
  struct Chain {
    Op *product = nullptr; ///< The first.
    size_t buffer = 0;
    int64_t first = INT64_MAX, last = 0; ///< In the order of the ops.
  };

  explicit Residence(const GridContext &grid);

  llvm::ArrayRef<Chain> chains() const { return chains_; }
  /// The chain of an mma's result, or of a loop's or a branch's that stays in tensor memory.
  std::optional<size_t> chainOf(const Op &op, size_t result = 0) const;
  /// Whether `op` is or holds an mma.
  bool multiplies(const Op &op) const { return multiplying_.contains(&op); }

private:
  const Value *leader(const Value *value) const;
  void link(const Value *value, Value *source);
  bool carriesSums(const Value *value) const;
  void linkAll(llvm::ArrayRef<Op *> ops);
  void assignBuffers(const GridContext &grid);

  bool hasTasks_;
  llvm::SmallPtrSet<const Op *, 16> multiplying_;
  llvm::DenseMap<const Value *, const Value *> parents_;
  llvm::DenseMap<std::pair<const Op *, size_t>, size_t> members_;
  std::vector<Chain> chains_;
};

} // namespace tkc::passes
