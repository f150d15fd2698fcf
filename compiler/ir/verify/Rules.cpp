#include "ir/verify/Rules.h"

#include "ir/Spelling.h"

#include "llvm/ADT/STLExtras.h"

#include <fmt/format.h>

namespace tkc::ir {

bool Rules::mismatch(std::string_view what, const Type &found, const Type &wanted) {
  return need(false, fmt::format("has {} of type {}, not {}", what, found.str(), wanted.str()));
}

bool Rules::is(std::string_view what, const Type &type, ElementType element, const Shape &shape) {
  return (isData(type) && type.element == element && type.shape == shape) ||
         mismatch(what, type, Type::tile(element, shape));
}

bool Rules::match(std::string_view what, ValueRange values, ValueRange models) {
  if (values.size() != models.size())
    return need(false, fmt::format("has {} {}, not {}", values.size(), what, models.size()));
  for (auto [value, model] : llvm::zip(values, models))
    if (value->type != model->type) return mismatch(what, value->type, model->type);
  return true;
}

bool Rules::has(Attr attr) {
  return op_.has(attr) || need(false, fmt::format("needs {{{}}}", info(attr).spelling));
}

bool Rules::accessOperands(bool mayLackData) {
  if (!need(!op_.operands().empty() && in().isTensor(), "takes a tensor first")) return false;
  const llvm::ArrayRef<int64_t> windows = op_.integers(Attr::Windows);
  int64_t previous = -1;
  for (int64_t axis : windows)
    if (!need(axis > std::exchange(previous, axis) && axis < in().rank(),
              "needs {windows} to list axes in order"))
      return false;
  const size_t addressing = 1 + in().shape.size() + 3 * windows.size() + op_.has(Attr::Masked);
  const size_t count = op_.operands().size();
  return need(op_.integers(Attr::Dims).size() == in().shape.size(),
              "needs an entry of {dims} for each axis of the tensor") &&
         need(count == addressing + 1 || (count == addressing && mayLackData),
              "has operands that its attributes do not explain") &&
         need(op_.results().size() <= 1, "gives at most one result");
}

bool Rules::axisIndex(const AxisIndex &axis, const Shape &shape) {
  const Type &index = axis.index->type;
  if (!need(isInteger(index.element), "needs integer indices") ||
      !is("an index", index, axis.dim >= 0 ? kI32 : index.element,
          axis.gathers() ? shape : Shape()))
    return false;
  return !axis.windowed() ||
         (is("a window", axis.offset->type, kI32) && is("a window", axis.begin->type, kI32) &&
          is("a window", axis.end->type, kI32));
}

bool Rules::indexes(const Shape &shape) {
  const Access access = Access::of(op_);
  const llvm::ArrayRef<int64_t> dims = op_.integers(Attr::Dims);
  // The last axes may share a dim, whose length the extents of all but the first then divide.
  size_t apart = dims.size();
  for (int64_t weight = 1; apart > 1 && dims.back() >= 0 && dims[apart - 2] == dims.back();
       --apart) {
    weight *= in().shape[apart - 1];
    if (!need(dims.back() < std::ssize(shape) && weight > 0 && shape[dims.back()] % weight == 0 &&
                  constantInt(access.axes[apart - 1].index) == 0 &&
                  !access.axes[apart - 1].windowed(),
              "has {dims} that repeat, on axes that it does not take whole"))
      return false;
  }
  for (int64_t dim : dims)
    if (!need(dim == -1 || (dim >= 0 && dim < std::ssize(shape) &&
                            llvm::count(dims.take_front(apart), dim) == 1),
              "has {dims} that repeat, or that the tile lacks"))
      return false;
  for (const AxisIndex &axis : access.axes)
    if (!axisIndex(axis, shape)) return false;
  return !access.mask || is("a mask", access.mask->type, kBool, shape);
}

} // namespace tkc::ir
