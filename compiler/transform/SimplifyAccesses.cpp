// Turns indices and masks that are written out, as in Triton, back into spans, which vectors and
// TMA can move.
//
//   load(t[i + arange(64)], mask = i + arange(64) < N)   =>   t[span(i, 64)]
//
// An index that wraps is outside the tensor either way.
//
// Needs: counters that follow from the iteration number. Ensures: nothing more.
#include "analysis/Affine.h"
#include "transform/Transforms.h"

#include "llvm/ADT/Sequence.h"

namespace tkc::passes {
namespace {

using enum OpKind;

Ints ownDims(const Value *value) {
  return llvm::to_vector<4>(llvm::seq<int64_t>(value->type.rank()));
}

/// Here and below, `dims` gives the access's dim for each of a value's.
Ints dimsBefore(const Shape &from, const Shape &to, const Ints &dims) {
  Ints before = matchingDims(from, to);
  for (int64_t &dim : before) dim = dim < 0 ? -1 : dims[dim];
  return before;
}

Ints dimsBefore(const Op &reshape, const Ints &dims) {
  return dimsBefore(reshape.operand(0)->type.shape, reshape.result()->type.shape, dims);
}

/// An index that rises by 1 along the access's `dim`, and is the same along every other. With a
/// `dim` of -1 it is the same everywhere.
struct Ramp {
  Affine form;
  int dim = -1;
};

std::optional<Ramp> rampOf(Value *index, const Ints &dims) {
  const std::optional<Affine> form =
      index->type.element == ElementType::I32 ? AffineForms().of(index) : std::nullopt;
  if (!form) return std::nullopt;
  Ramp ramp{*form};
  for (auto [factor, dim] : llvm::zip(form->coordinates, dims))
    if (factor != 0 && (factor != 1 || std::exchange(ramp.dim, static_cast<int>(dim)) >= 0))
      return std::nullopt;
  return ramp;
}

bool indexWithSpans(Op &op) {
  Access access = Access::of(op);
  const Shape shape = ir::accessShape(op);
  bool changed = false;
  for (ir::AxisIndex &axis : access.axes) {
    const std::optional<Ramp> ramp =
        axis.gathers() ? rampOf(axis.index, ownDims(axis.index)) : std::nullopt;
    if (!ramp || ramp->dim < 0 || access.axisOf(ramp->dim) >= 0) continue;
    // What is still gathered must be whole rows along the span.
    const auto others = llvm::make_filter_range(access.axes, [&](const ir::AxisIndex &other) {
      return &other != &axis && other.gathers();
    });
    if (!llvm::all_of(others,
                      [&](const auto &other) { return constantAlong(other.index, ramp->dim); }))
      continue;
    const bool covered = llvm::all_of(llvm::seq(static_cast<int>(shape.size())), [&](int dim) {
      return dim == ramp->dim || shape[dim] == 1 || access.axisOf(dim) >= 0;
    });
    if (others.empty() && !covered) continue;
    Builder b(&op);
    axis.index = firstElement(b, axis.index);
    axis.dim = ramp->dim;
    changed = true;
  }
  if (changed) access.applyTo(op);
  return changed;
}

/// Whether `test` holds for every element that is inside the tensor.
bool holdsInside(const Access &access, const Op &test, const Ints &dims) {
  if (test.kind < Lt || test.kind > Ge) return false;
  const bool strict = test.is(Lt) || test.is(Gt);
  const bool leftIsLess = test.is(Lt) || test.is(Le);
  // `index < extent` or `0 <= index`.
  Value *index = test.operand(leftIsLess == strict ? 0 : 1),
        *bound = test.operand(leftIsLess == strict ? 1 : 0);
  if (const Op *splat = bound->definedBy(Splat)) bound = splat->operand(0);
  const std::optional<Ramp> ramp = rampOf(index, dims);

  for (auto [position, axis] : llvm::enumerate(access.axes)) {
    const Value *extent = access.extent(position);
    const std::optional<int64_t> number = ir::constantInt(bound);
    const bool isEdge =
        strict ? bound == extent || (number && number == ir::constantInt(extent)) : number == 0;
    if (!ramp || !isEdge || axis.windowed() || axis.gathers() || axis.dim != ramp->dim) continue;
    const std::optional<Ramp> start = rampOf(axis.index, ownDims(axis.index));
    if (start && start->form.distanceFrom(ramp->form) == 0) return true;
  }
  return false;
}

/// What `mask` says beyond the tensor's bounds; null if nothing.
Value *beyondBounds(Builder &b, const Access &access, Value *mask, const Ints &dims,
                    int depth = 0) {
  constexpr int kDeepest = 8;
  const Op *op = mask->def();
  if (!op || depth > kDeepest) return mask;
  if (op->is(Broadcast) || op->is(Splat) || addsUnitDims(*op)) {
    Value *rest = beyondBounds(b, access, op->operand(0),
                               op->is(Reshape) ? dimsBefore(*op, dims) : dims, depth + 1);
    if (rest == op->operand(0)) return mask;
    return rest ? b.value(op->kind, rest, mask->type) : nullptr;
  }
  if (!op->is(And)) return holdsInside(access, *op, dims) ? nullptr : mask;
  Values rest;
  for (Value *part : op->operands())
    if (Value *kept = beyondBounds(b, access, part, dims, depth + 1)) rest.push_back(kept);
  if (llvm::equal(rest, op->operands())) return mask;
  return rest.empty() ? nullptr : rest.size() == 1 ? rest.front() : b.elementwise(And, rest);
}

bool dropBounds(Op &op) {
  Access access = Access::of(op);
  const Value *mask = access.mask;
  Builder b(&op);
  if (mask) access.mask = beyondBounds(b, access, access.mask, ownDims(mask));
  if (access.mask != mask) access.applyTo(op);
  return access.mask != mask;
}

/// Moves a matrix as such, where it is only reshaped from or to more dims of extent 1.
bool dropUnitDims(Op &op) {
  Access access = Access::of(op);
  const Shape shape = ir::accessShape(op);
  const bool loads = op.is(Load);
  if (access.mask || access.gathers() || shape.size() < 3 ||
      (loads ? op.result()->uses().size() != 1 : !op.results().empty()))
    return false;
  const Op *reshape = loads ? op.result()->uses().front().op : access.data->def();
  if (!loads && reshape && reshape->is(Cast)) reshape = reshape->operand(0)->def();
  if (!reshape || !addsUnitDims(*reshape)) return false;
  Value *tile = loads ? reshape->result() : reshape->operand(0);
  if (tile->type.rank() != 2) return false;
  const Ints dims = dimsBefore(shape, tile->type.shape, ownDims(tile));
  for (ir::AxisIndex &axis : access.axes)
    if (axis.dim >= 0) axis.dim = static_cast<int>(dims[axis.dim]);
  if (loads) {
    op.result()->type = tile->type;
    tile->replaceUsesWith(op.result());
  } else {
    access.data = Builder(&op).cast(tile, access.data->type.element);
  }
  access.applyTo(op);
  return true;
}

} // namespace

void simplifyAccesses(GridContext &grid) {
  bool changed = false;
  for (Op *op : ir::collect(grid.body())) {
    if (!ir::isAccess(*op)) continue;
    changed |= indexWithSpans(*op);
    changed |= dropBounds(*op);
    changed |= dropUnitDims(*op);
  }
  if (changed) simplify(grid);
}

} // namespace tkc::passes
