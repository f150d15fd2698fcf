// What each value in a grid depends on: which grid variables, and whether a loader could know it.
#pragma once

#include "analysis/GridContext.h"

namespace tkc::passes {

class Origins {
public:
  using Set = uint64_t;
  /// A tile, or memory that the grid writes. Only the math role knows those.
  static constexpr Set kData = Set{1} << 63;
  /// Of control: a loop round the op may exit on such a value. A loader can still run ahead.
  static constexpr Set kDataExit = Set{1} << 62;
  static constexpr Set kVariables = kDataExit - 1;
  /// Past 61, variables share a bit.
  static Set variable(size_t index) { return Set{1} << std::min<size_t>(index, 61); }

  explicit Origins(const GridContext &grid);

  Set of(const Value *value) const { return sets_.lookup(value); }
  /// Of the operands, and of what its blocks use.
  Set inputs(const Op &op) const;
  /// Of whether `op` runs, and how often, within its item. Also kData if the items depend on that.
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
