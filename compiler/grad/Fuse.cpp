// Moves an addition to a result into a later grid that adds to the same tiles, so that each element
// is written once. A norm's `dx` has a term from each of its passes over `x`, for example.
//
//   grid m { dx[m] += a(m); dmean += ... }      grid m { dmean += ... }
//   grid m { dx[m] += b(m, dmean) }        =>   grid m { dx[m] += a(m) + b(m, dmean) }
//
// A term that picks one element of each row, as a loss does at the label, joins the whole rows.
//
//   dx[m.rows, label[m, None]] += a
//   dx[m, n] += b                        =>   dx[m, n] += b + where(n.cols == label[m, None], a, 0)
#include "analysis/Effects.h"
#include "analysis/Slice.h"
#include "analysis/Walks.h"
#include "grad/Dims.h"
#include "grad/Ownership.h"
#include "grad/Passes.h"
#include "grad/Positions.h"

namespace tkc::grad {
namespace {

bool areAlike(Variable x, Variable y) {
  return x.size() == y.size() && isSame(x.count(), y.count());
}

/// Whether `loads` find the same values in `grid` and in every later one.
bool readSettledTensors(llvm::ArrayRef<Op *> loads, const Op &grid) {
  llvm::SmallPtrSet<const Value *, 8> written;
  for (const Op *later = &grid; later; later = later->next())
    if (later->is(Grid))
      for (const Op *write : writesIn(later->body())) written.insert(write->operand(0));
  return llvm::none_of(
      loads, [&](const Op *load) { return load->is(Load) && written.contains(load->operand(0)); });
}

/// Whether it lies in no branch, and in no loop that carries anything or moves its place.
bool isPlainAddition(const Op &write) {
  const Op &grid = *write.enclosing(Grid);
  for (const Op *outer = write.parentOp(); !outer->is(Parallel); outer = outer->parentOp())
    if (!outer->is(For) || !outer->results().empty() ||
        llvm::is_contained(argumentsBehind(write.operands().drop_back()),
                           outer->body().argument(0)))
      return false;
  return write.is(Atomic) && !holdsProduct(grid) && isFreeToReorder(grid) &&
         isExclusive(write, variablesOf(grid));
}

/// From the indices of the variables round `write` to those of the first ones round `other`.
ValueMap pairVariables(const Op &write, const Op &other) {
  ValueMap map;
  const Variables own = *variablesRound(write), others = *variablesRound(other);
  for (auto [from, to] : llvm::zip(own, others)) map[from.index()] = to.index();
  return map;
}

void moveInto(Op &write, Op &later) {
  ValueMap map = pairVariables(write, later);
  Builder builder(&later);
  for (Value *operand : write.operands()) recompute(builder, operand, *write.enclosing(Grid), map);
  builder.clone(write, map);
  write.erase();
}

void fuseTiles(llvm::ArrayRef<Op *> writes) {
  if (writes.size() < 2 || !isPlainAddition(*writes.back())) return;
  const Op &last = *writes.back()->enclosing(Grid);
  for (Op *write : writes.drop_back()) {
    const Op &grid = *write->enclosing(Grid);
    if (&grid != &last && isPlainAddition(*write) &&
        llvm::equal(*variablesRound(*write), *variablesRound(*writes.back()), areAlike) &&
        readSettledTensors(ir::collect(grid.body()), grid))
      moveInto(*write, *writes.back());
  }
}

/// Whether the axis of `pick` takes the same places as that of `whole`, under `map`.
bool takesSamePlaces(const Op &pick, const Op &whole, size_t axis, const ValueMap &map) {
  const std::optional<Walk> own = walkOf(pick, axis), other = walkOf(whole, axis);
  if (!own || own->length != other->length || own->step != other->step) return false;
  Affine start{own->start.constant};
  for (const auto &[scalar, factor] : own->start.terms)
    start.terms[ir::lookup(map, scalar)] = factor;
  return start.distanceFrom(other->start) == 0;
}

/// The axis along which `pick` takes one element of each line of the tiles of `whole`, which covers
/// the tensor. Each element that it adds to then lies in one tile, of the matching item.
std::optional<size_t> pickedAxis(const Op &pick, const Op &whole) {
  const Variables own = variablesOf(*pick.enclosing(Grid)), others = *variablesRound(whole);
  const Access from = Access::of(pick), to = Access::of(whole);
  if (!isBlindAddition(pick) || !pick.parentOp()->is(Parallel) || from.mask || to.gathers() ||
      llvm::any_of(from.axes, std::mem_fn(&ir::AxisIndex::windowed)) ||
      !llvm::equal(own, llvm::ArrayRef(others).take_front(own.size()), areAlike))
    return std::nullopt;
  const ValueMap map = pairVariables(pick, whole);
  std::optional<size_t> picked;
  llvm::SmallVector<int> fromDims, toDims;
  llvm::SmallPtrSet<const Value *, 4> placed;
  int64_t lines = 1;
  for (const size_t axis : llvm::seq(from.axes.size())) {
    if (!takesSamePlaces(pick, whole, axis, map)) {
      if (std::exchange(picked, axis) || to.axes[axis].dim < 0) return std::nullopt;
      continue;
    }
    const Walk walk = *walkOf(pick, axis);
    if (walk.start.terms.size() == 1 && walk.start.terms.front().second >= walk.reach())
      placed.insert(walk.start.terms.front().first);
    if (walk.length == 1) continue;
    lines *= walk.length;
    fromDims.push_back(walk.dim);
    toDims.push_back(to.axes[axis].dim);
  }
  const auto risesStrictly = [](llvm::ArrayRef<int> dims) {
    return std::ranges::adjacent_find(dims, std::greater_equal()) == dims.end();
  };
  return lines == from.data->type.elements() && risesStrictly(fromDims) && risesStrictly(toDims) &&
                 llvm::all_of(own, [&](Variable each) { return placed.contains(each.index()); })
             ? picked
             : std::nullopt;
}

void fusePick(Op &pick, Op &whole, const Op &firstGrid) {
  const std::optional<size_t> axis = pickedAxis(pick, whole);
  const Op &grid = *pick.enclosing(Grid);
  const std::optional<BackwardSlice> slice = backwardSlice(
      grid, pick.operands(), [](const Op &op) { return op.blocks().empty() && !op.is(Matmul); });
  if (!axis || !slice || !readSettledTensors(slice->ops.getArrayRef(), firstGrid)) return;

  Maths b(&whole);
  ValueMap map = pairVariables(pick, whole);
  const Access to = Access::of(whole);
  const ir::AxisIndex &along = to.axes[*axis];
  Shape lines = to.data->type.shape, line(lines.size(), 1);
  std::swap(lines[along.dim], line[along.dim]);
  const auto forEachLine = [&](Value *value) {
    value = recompute(b, value, grid, map);
    return value->type.isTile() ? b.reshape(value, lines) : value;
  };
  Value *index = forEachLine(Access::of(pick).axes[*axis].index);
  Value *places = b.add(along.index, b.iota(line, along.dim));
  if (index->type.element != ElementType::I32)
    index = b.cast(index, ElementType::I64), places = b.cast(places, ElementType::I64);
  Value *picked = b.where(b.apply(Eq, {places, index}), forEachLine(movedTile(pick)), 0);
  whole.setOperand(whole.operands().size() - 1, b.add(to.data, picked));
  pick.erase();
}

void fusePicks(llvm::ArrayRef<Op *> writes) {
  const auto *whole = llvm::find_if(writes, [](Op *write) {
    return isBlindAddition(*write) && isExclusive(*write) && coverTensor(write);
  });
  if (whole == writes.end() || isRead(writes[0]->operand(0)) ||
      !llvm::all_of(writes, [](const Op *write) { return isBlindAddition(*write); }))
    return;
  const Op &firstGrid = *writes[0]->enclosing(Grid);
  for (Op *pick : writes)
    if (pick != *whole) fusePick(*pick, **whole, firstGrid);
}

} // namespace

void fuseAdditions(ir::Kernel &kernel) {
  for (const Op *parameter : ir::collect(kernel.body, OpKind::Parameter)) {
    fuseTiles(writesOf(parameter->result()));
    fusePicks(writesOf(parameter->result()));
  }
}

} // namespace tkc::grad
