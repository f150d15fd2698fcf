// What the rules of single ops are written with.
#pragma once

#include "ir/Access.h"

namespace tkc::ir {

using ValueRange = llvm::ArrayRef<Value *>;

constexpr ElementType kF32 = ElementType::F32, kI32 = ElementType::I32, kBool = ElementType::Bool;

inline bool isData(const Type &type) { return type.isScalar() || type.isTile(); }

/// Each rule returns whether it holds, and notes why not.
class Rules {
protected:
  explicit Rules(const Op &op) : op_(op) {}

  const Type &in(size_t index = 0) const { return op_.operand(index)->type; }
  const Type &out() const { return op_.result()->type; }

  bool need(bool holds, std::string_view problem) {
    if (!holds) problem_ = problem;
    return holds;
  }
  bool mismatch(std::string_view what, const Type &found, const Type &wanted);
  /// Layouts aside.
  bool is(std::string_view what, const Type &type, ElementType element, const Shape &shape = {});
  bool gives(ElementType element, const Shape &shape = {}) {
    return is("a result", out(), element, shape);
  }
  /// Layouts included.
  bool match(std::string_view what, ValueRange values, ValueRange models);
  bool has(Attr attr);

  /// What `Access::of` relies on.
  bool accessOperands(bool mayLackData);
  /// Whether an access's indices and mask suit a tile of `shape`.
  bool indexes(const Shape &shape);

  const Op &op_;
  std::string problem_;

private:
  bool axisIndex(const AxisIndex &axis, const Shape &shape);
};

} // namespace tkc::ir
