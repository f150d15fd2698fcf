#include "grad/Tape.h"

#include "analysis/Ranges.h"

namespace tkc::grad {
namespace {

bool isPacked(const TapeLayout &layout, llvm::ArrayRef<Variable> variables) {
  return layout.packing && layout.packing->inner < variables.size();
}

/// Calls `visit(variable, dim)` for each axis of the tape. Either may be absent.
void forEachAxis(const TapeLayout &layout, llvm::ArrayRef<Variable> variables,
                 llvm::function_ref<void(const Variable *, int)> visit) {
  const auto matters = [&](Variable variable) {
    return ir::constantInt(variable.count()) != 1 &&
           !(isPacked(layout, variables) && variable == variables[layout.packing->outer]);
  };
  bool any = false;
  for (auto [variable, dim] : llvm::zip_equal(variables, layout.dims))
    if (dim < 0 && matters(variable)) any = true, visit(&variable, -1);
  for (int dim = 0; dim < std::ssize(layout.shape); ++dim) {
    const auto *found = llvm::find(layout.dims, dim);
    if (layout.shape[dim] > 1)
      any = true,
      visit(found == layout.dims.end() ? nullptr : &variables[found - layout.dims.begin()], dim);
  }
  if (!any) visit(&variables.front(), -1);
}

bool isMultiplied(const Value *tile) {
  return llvm::any_of(tile->uses(), [](ir::Use use) {
    return use.op->is(Matmul) || (use.op->is(Permute) && isMultiplied(use.op->result()));
  });
}

} // namespace

TapeLayout TapeLayout::of(const Value *tile, llvm::ArrayRef<Variable> variables, const Dims &dims) {
  TapeLayout layout{tile->type.shape};
  for (const Variable variable : variables) {
    const int dim = dims.find(tile, dims.walkedBy(variable));
    layout.dims.push_back(llvm::is_contained(layout.dims, dim) ? -1 : dim);
  }
  return layout;
}

std::optional<Values> TapeLayout::extents(Maths &host, llvm::ArrayRef<Variable> variables) const {
  Values extents;
  forEachAxis(*this, variables, [&](const Variable *variable, int dim) {
    if (!variable) return extents.push_back(host.i32(shape[dim]));
    if (isPacked(*this, variables) && *variable == variables[packing->inner])
      return extents.push_back(host.mul(packing->room, dim < 0 ? 1 : shape[dim]));
    const Op *range = variable->range();
    const bool endsAtStop =
        range && (dim < 0 ? variable->size() == 1 && isZero(range->operand(0)) : clipped);
    Value *extent = hostBound(host, endsAtStop ? range->operand(1) : variable->count());
    if (!extent || extent->type.element != ElementType::I32) return extents.push_back(nullptr);
    if (Ranges().of(extent).least < 0) extent = host.max(extent, 0);
    extents.push_back(dim < 0 || endsAtStop ? extent : host.mul(extent, shape[dim]));
  });
  if (llvm::is_contained(extents, nullptr) || std::ssize(extents) > kMostAxes) return std::nullopt;
  return extents;
}

Access TapeLayout::place(Maths &b, Value *tape, llvm::ArrayRef<Variable> variables,
                         ValueMap &map) const {
  Access place{tape};
  forEachAxis(*this, variables, [&](const Variable *variable, int dim) {
    Value *index = variable ? ir::lookup(map, variable->index()) : b.i32(0);
    if (variable && dim >= 0) {
      index = b.mul(index, shape[dim]);
      index->def()->set(Attr::Wrap, 1); // As the checker marks a position, so that they are shared.
      if (clipped && variable->range())
        index = b.add(ir::lookup(map, variable->range()->operand(0)), index);
    }
    place.axes.push_back({index, dim});
    if (variable && isPacked(*this, variables) && *variable == variables[packing->inner])
      place.axes.back() = packing->axisOf(b, ir::lookup(map, variables[packing->outer].index()),
                                          place.axes.back(), dim < 0 ? 1 : shape[dim]);
  });
  return place;
}

ElementType typeReadByProducts(const Value *value) {
  for (const ir::Use use : value->uses()) {
    const Op &op = *use.op;
    if (op.is(Cast) && bitWidth(op.result()->type.element) == 16 && isMultiplied(op.result()))
      return op.result()->type.element;
    // What is scaled first might not fit f16.
    const bool scales = (op.is(Mul) || op.is(Div)) && ir::constantNumber(op.operand(1));
    const ElementType later =
        scales || op.is(Permute) ? typeReadByProducts(op.result()) : kGradientType;
    if (later == ElementType::BF16 || (later == ElementType::F16 && !scales)) return later;
  }
  return value->type.element;
}

} // namespace tkc::grad
