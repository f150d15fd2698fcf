// What each value in a grid depends on: which grid variables, and whether a loader could know it.
#pragma once

#include "passes/GridContext.h"

namespace tkc::passes {

class Origins {
public:
  using Set = uint64_t;
  static constexpr Set kMath = Set{1} << 63; ///< A tile, or memory that the grid writes.
  static constexpr Set kVariables = kMath - 1;
  /// Past 61, variables share a bit.
  static Set variable(size_t index) { return Set{1} << std::min<size_t>(index, 61); }

  explicit Origins(const GridContext &grid);

  Set of(const Value *value) const { return sets_.lookup(value); }
  /// Of the operands, and of what its blocks use.
  Set inputs(const Op &op) const;
  /// Of whether `op` runs, and how often, within its item. Also kMath if the items depend on that.
  Set control(const Op &op) const;

private:
  void visit(const Block &block);
  void visitNested(Op &op);
  void add(const Value *value, Set set);
  Set steering(const Op &op) const;

  const GridContext &grid_;
  llvm::DenseMap<const Value *, Set> sets_;
  bool changed_ = false;
};

} // namespace tkc::passes
