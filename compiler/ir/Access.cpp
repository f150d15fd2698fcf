#include "ir/Access.h"

#include "llvm/ADT/STLExtras.h"

namespace tkc::ir {

Access Access::of(const Op &op) {
  Access access;
  size_t next = 0;
  const auto take = [&] { return op.operand(next++); };
  access.tensor = take();
  const llvm::ArrayRef<int64_t> windows = op.integers(Attr::Windows);
  for (auto [axis, dim] : llvm::enumerate(op.integers(Attr::Dims))) {
    AxisIndex &index = access.axes.emplace_back();
    index.index = take();
    index.dim = static_cast<int>(dim);
    if (!llvm::is_contained(windows, static_cast<int64_t>(axis))) continue;
    index.offset = take();
    index.begin = take();
    index.end = take();
  }
  if (op.has(Attr::Masked)) access.mask = take();
  if (next < op.operands().size()) access.data = take();
  return access;
}

void Access::applyTo(Op &op) const {
  Values operands = {tensor};
  Ints dims, windows;
  for (auto [axis, index] : llvm::enumerate(axes)) {
    operands.push_back(index.index);
    dims.push_back(index.dim);
    if (!index.windowed()) continue;
    operands.append({index.offset, index.begin, index.end});
    windows.push_back(static_cast<int64_t>(axis));
  }
  if (mask) operands.push_back(mask);
  if (data) operands.push_back(data);
  op.setOperands(operands);
  op.set(Attr::Dims, dims);
  op.unset(Attr::Windows);
  op.unset(Attr::Masked);
  if (!windows.empty()) op.set(Attr::Windows, windows);
  if (mask) op.set(Attr::Masked, 1);
}

bool Access::gathers() const {
  return llvm::any_of(axes, [](const AxisIndex &axis) { return axis.gathers(); });
}

int Access::axisOf(int dim) const {
  for (auto [axis, index] : llvm::enumerate(axes))
    if (index.dim == dim) return static_cast<int>(axis);
  return -1;
}

} // namespace tkc::ir
