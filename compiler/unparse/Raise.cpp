#include "unparse/Raise.h"

#include "analysis/Walks.h"
#include "ir/Builder.h"

#include "llvm/ADT/STLExtras.h"

#include <cmath>

namespace tkc::unparse {
namespace {

using ir::Attr;
using ir::OpKind;
using ir::Value;

bool isSame(const Value *a, const Value *b) {
  const std::optional<int64_t> known = ir::constantInt(a);
  return a == b || (known && known == ir::constantInt(b));
}

// ---- Loops ----

/// What computes `kind(value, other)`, or the same with the operands swapped.
ir::Values combinations(llvm::ArrayRef<Value *> values, OpKind kind, const Value *other) {
  ir::Values found;
  for (const Value *value : values)
    for (const ir::Use use : value->uses())
      if (use.op->is(kind) && isSame(use.op->operand(1 - use.index), other))
        found.push_back(use.op->result());
  return found;
}

/// What computes `count - 1 - iteration`.
ir::Values countdowns(const Value *iteration, const Value *count) {
  const auto isLast = [&](const Value *value) {
    if (const std::optional<int64_t> known = ir::constantInt(count))
      return ir::constantInt(value) == *known - 1;
    const ir::Op *less = value->definedBy(OpKind::Sub);
    return less && less->operand(0) == count && ir::constantInt(less->operand(1)) == 1;
  };
  ir::Values found;
  for (const ir::Use use : iteration->uses())
    if (use.op->is(OpKind::Sub) && use.index == 1 && isLast(use.op->operand(0)))
      found.push_back(use.op->result());
  return found;
}

/// The count of `loop` as a `trip_count`, in steps of its span if it has one.
ir::Op *tripCountOf(ir::Op &loop) {
  Value *count = loop.operand(0);
  if (ir::Op *range = count->definedBy(OpKind::TripCount)) return range;
  ir::Builder builder(&loop);
  const auto number = [&](int64_t n) { return builder.constant(count->type.element, n); };
  const auto range = [&](Value *stop, Value *step) {
    return builder.elementwise(OpKind::TripCount, {number(0), stop, step})->def();
  };
  const int64_t size = loop.integer(Attr::Span);
  if (const ir::Op *quotient = count->definedBy(OpKind::CeilDiv);
      quotient && ir::constantInt(quotient->operand(1)) == size)
    return range(quotient->operand(0), quotient->operand(1));
  if (const std::optional<int64_t> known = ir::constantInt(count);
      known && size > 0 && *known >= 0 && *known <= INT32_MAX / size)
    return range(number(*known * size), number(size));
  return range(count, number(1));
}

void raiseLoop(ir::Op &loop) {
  Value *const count = loop.operand(0), *const argument = loop.body().argument(0);
  const ir::Op *range = tripCountOf(loop);
  Value *const start = range->operand(0), *const step = range->operand(2);
  loop.setOperand(0, range->result());
  if (ir::constantInt(step) != loop.integer(Attr::Span)) loop.unset(Attr::Span);

  ir::Values iterations = loop.is(OpKind::For) ? countdowns(argument, count) : ir::Values();
  const bool reverses = !iterations.empty() && iterations.size() == argument->uses().size();
  if (reverses)
    loop.set(Attr::Reverse, 1);
  else
    iterations = {argument};
  const bool steps = ir::constantInt(step) != 1, starts = ir::constantInt(start) != 0;
  ir::Values variables = steps ? combinations(iterations, OpKind::Mul, step) : iterations;
  if (starts) variables = combinations(variables, OpKind::Add, start);

  // What still needs the iteration gets it from the variable.
  ir::Builder builder(loop.body().front());
  const std::vector<ir::Use> others = argument->uses();
  Value *iteration = argument;
  if (starts) iteration = builder.elementwise(OpKind::Sub, {iteration, start});
  if (steps) iteration = builder.elementwise(OpKind::FloorDiv, {iteration, step});
  if (iteration != argument) iteration->name = iterations.front()->name;
  for (Value *variable : variables)
    if (variable != argument) variable->replaceUsesWith(argument);
  if (reverses)
    for (Value *countdown : iterations) countdown->replaceUsesWith(iteration);
  else
    for (const ir::Use use : others) use.op->setOperand(use.index, iteration);
  if (loop.has(Attr::Variable))
    argument->name = loop.text(Attr::Variable);
  else if (!variables.empty())
    argument->name = variables.front()->name;
}

// ---- Windows ----

/// Without the casts and the clamps that keep a view's arithmetic from overflowing.
Value *unclamped(Value *value) {
  for (const ir::Op *op = value->def(); op; op = value->def()) {
    const bool clamps = op->is(OpKind::Min) || op->is(OpKind::Max);
    const bool widens = op->is(OpKind::Cast) && isSigned(op->operand(0)->type.element) &&
                        (value->type.element == ElementType::I64 ||
                         op->operand(0)->type.element == ElementType::I64);
    const int64_t bound = clamps ? ir::constantInt(op->operand(1)).value_or(0) : 0;
    if (!widens && bound < INT32_MAX && bound > -INT32_MAX) break;
    value = op->operand(0);
  }
  return value;
}

/// The `x` of `max(x - low, 0)`, or null.
Value *minuend(Value *value, const Value *low) {
  const ir::Op *natural = unclamped(value)->definedBy(OpKind::Max);
  if (!natural || ir::constantInt(natural->operand(1)) != 0) return nullptr;
  Value *difference = unclamped(natural->operand(0));
  if (ir::constantInt(low) == 0) return difference;
  const ir::Op *less = difference->definedBy(OpKind::Sub);
  return less && isSame(unclamped(less->operand(1)), low) ? unclamped(less->operand(0)) : nullptr;
}

/// If the window is what the checker makes of the view `low:high`, its `high`.
Value *highOfView(const ir::AxisIndex &axis, const Value *low, const Value *extent) {
  const Value *zero = minuend(axis.begin, low);
  const bool cannotBeNegative = ir::constantInt(low) >= 0 || low->definedBy(OpKind::Extent);
  if (zero ? ir::constantInt(zero) != 0 : !cannotBeNegative || ir::constantInt(axis.begin) != 0)
    return nullptr;
  Value *end = minuend(axis.end, low);
  if (!end || isSame(end, extent)) return end;
  const ir::Op *least = end->definedBy(OpKind::Min);
  return least && isSame(unclamped(least->operand(1)), extent) ? unclamped(least->operand(0))
                                                               : nullptr;
}

void raiseWindow(ir::Builder &builder, ir::AxisIndex &axis, const Value *extent) {
  Value *low = unclamped(axis.offset), *high = highOfView(axis, low, extent);
  if (!high) {
    const auto shifted = [&](Value *bound) {
      if (ir::constantInt(axis.offset) == 0) return bound;
      return builder.elementwise(OpKind::Add, {builder.cast(axis.offset, ElementType::I64),
                                               builder.cast(bound, ElementType::I64)});
    };
    high = shifted(axis.end);
    low = axis.offset;
    if (ir::constantInt(axis.begin) != 0) {
      low = shifted(axis.begin);
      Value *begin =
          builder.broadcast(builder.cast(axis.begin, ElementType::I64), axis.index->type.shape);
      axis.index =
          builder.elementwise(OpKind::Sub, {builder.cast(axis.index, ElementType::I64), begin});
    }
  }
  axis.offset = low;
  axis.begin = builder.i32(0);
  axis.end = high;
}

// ---- Dims ----

Ints walkedDims(const ir::Access &access) {
  Ints dims;
  for (const ir::AxisIndex &axis : access.axes)
    if (axis.dim >= 0) dims.push_back(axis.dim);
  return dims;
}

/// Index tiles stand side by side, and vary only along the dims between their neighbours'.
bool canSpellGather(const ir::Access &access, int rank) {
  const auto gathers = [](const ir::AxisIndex &axis) { return axis.gathers(); };
  const auto *first = llvm::find_if(access.axes, gathers);
  const auto *after = std::find_if_not(first, access.axes.end(), gathers);
  const auto [begin, end] = gatheredDims(access, rank);
  if (std::any_of(after, access.axes.end(), gathers) || !llvm::is_sorted(walkedDims(access)) ||
      begin >= end)
    return false;
  return std::all_of(first, after, [&](const ir::AxisIndex &axis) {
    const llvm::ArrayRef<int64_t> shape = unstretched(axis.index)->type.shape;
    return product(shape.take_front(begin)) * product(shape.drop_front(end)) == 1;
  });
}

/// Turns evenly spaced indices into spans, whose steps the op then lists.
void raiseSteps(ir::Builder &builder, ir::Op &op, ir::Access &access) {
  const auto isI32 = [](const ir::AxisIndex &axis) {
    return axis.index->type.element == ElementType::I32;
  };
  if (passes::walksOf(op) && llvm::all_of(access.axes, isI32))
    op.set(Attr::Steps, passes::turnGathersIntoSpans(builder, op, access));
}

void gatherEveryAxis(ir::Builder &builder, ir::Access &access, const Shape &shape) {
  for (ir::AxisIndex &axis : access.axes) {
    axis.index = builder.broadcast(axis.index, shape);
    if (axis.dim < 0) continue;
    Value *along = builder.cast(builder.iota(shape, axis.dim), axis.index->type.element);
    axis.index = builder.elementwise(OpKind::Add, {axis.index, along});
    axis.index->def()->set(Attr::Wrap, 1);
    axis.dim = -1;
  }
}

/// Permutes what is read or written instead.
void sortDims(ir::Op &op, ir::Access &access) {
  const Ints walked = walkedDims(access);
  Ints sorted = walked, toPlace(ir::accessShape(op).size()), fromPlace = toPlace;
  llvm::sort(sorted);
  std::iota(toPlace.begin(), toPlace.end(), 0);
  for (const auto [from, to] : llvm::zip(walked, sorted)) toPlace[to] = from;
  for (const auto [to, from] : llvm::enumerate(toPlace)) fromPlace[from] = static_cast<int64_t>(to);
  for (ir::AxisIndex &axis : access.axes)
    if (axis.dim >= 0) axis.dim = static_cast<int>(fromPlace[axis.dim]);

  ir::Builder before(&op);
  if (access.mask) access.mask = before.permute(access.mask, toPlace);
  if (!op.is(OpKind::Load)) access.data = before.permute(access.data, toPlace);
  for (Value *result : op.results()) {
    const Shape shape = result->type.shape;
    for (const auto [to, from] : llvm::enumerate(toPlace)) result->type.shape[to] = shape[from];
    Value *turned = ir::Builder::after(&op).permute(result, fromPlace);
    result->replaceUsesIf(turned, [&](ir::Use use) { return use.op != turned->def(); });
    turned->name = std::exchange(result->name, "");
  }
}

/// What an atomic can apply to no effect.
Value *neutralOf(ir::Builder &builder, const ir::Op &atomic, const ir::Type &type) {
  const std::string_view combine = atomic.text(Attr::Combine);
  return builder.number(type, combine == "add" ? 0 : combine == "min" ? INFINITY : -INFINITY);
}

void raiseAccess(ir::Op &op) {
  ir::Access access = ir::Access::of(op);
  ir::Builder builder(&op);
  const Shape shape = ir::accessShape(op);
  if (op.is(OpKind::Atomic) && access.mask)
    access.data =
        builder.elementwise(OpKind::Select, {std::exchange(access.mask, nullptr), access.data,
                                             neutralOf(builder, op, access.data->type)});
  if (access.gathers()) raiseSteps(builder, op, access);
  for (auto [number, axis] : llvm::enumerate(access.axes))
    if (axis.windowed()) raiseWindow(builder, axis, access.extent(number));
  if (access.gathers() && !canSpellGather(access, static_cast<int>(shape.size())))
    gatherEveryAxis(builder, access, shape);
  if (!llvm::is_sorted(walkedDims(access))) sortDims(op, access);
  access.applyTo(op);
}

/// Whether a tile is made of scalars and positions alone.
bool isPattern(const Value *tile) {
  const ir::Op *op = tile->def();
  return op && op->has(ir::kPure) &&
         (op->is(OpKind::Splat) || llvm::all_of(op->operands(), isPattern));
}

/// In source, only unsigned arithmetic wraps. Indices that come from data may well overflow.
void wrapAsUnsigned(ir::Op &op) {
  const ElementType element = op.result()->type.element;
  if (!isSigned(element) || !op.result()->type.isTile() || isPattern(op.result())) return;
  ir::Builder builder(&op);
  ir::Values operands;
  for (Value *operand : op.operands())
    operands.push_back(
        builder.cast(operand, element == ElementType::I64 ? ElementType::U64 : ElementType::U32));
  op.replaceWith(builder.cast(builder.elementwise(op.kind, operands), element));
}

/// A branch on the host cannot both launch grids and assign a variable, so a copy does the second.
void separateResults(ir::Op &branch) {
  const auto launches = [](const ir::Block *side) {
    return !ir::collect(*side, OpKind::Grid).empty();
  };
  if (branch.results().empty() || llvm::none_of(branch.blocks(), launches)) return;
  ir::ValueMap map;
  const ir::Op *copy = ir::Builder(&branch).clone(branch, map);
  for (const ir::Block *side : copy->blocks())
    for (const OpKind effect : {OpKind::Grid, OpKind::Temp, OpKind::Require, OpKind::Print})
      for (ir::Op *op : ir::collect(*side, effect)) op->erase();
  for (size_t index = branch.results().size(); index-- > 0;) {
    branch.result(index)->replaceUsesWith(copy->result(index));
    branch.eraseResult(index);
  }
  for (const ir::Block *side : branch.blocks()) side->back()->setOperands({});
}

void dropUnused(ir::Block &block) {
  const std::vector<ir::Op *> ops = block.snapshot();
  for (ir::Op *op : llvm::reverse(ops)) {
    for (ir::Block *inner : op->blocks()) dropUnused(*inner);
    const bool isIdle = op->is(OpKind::If) && llvm::all_of(op->blocks(), [](const ir::Block *side) {
                          return side->front() == side->back();
                        });
    if ((op->has(ir::kPure) || op->is(OpKind::Load) || isIdle) &&
        llvm::all_of(op->results(), [](const Value *result) { return result->unused(); }))
      op->erase();
  }
}

} // namespace

ir::Value *unstretched(ir::Value *value) {
  const ir::Op *broadcast = value->definedBy(OpKind::Broadcast);
  return broadcast ? unstretched(broadcast->operand(0)) : value;
}

std::pair<int, int> gatheredDims(const ir::Access &access, int rank) {
  int begin = 0;
  bool seen = false;
  for (const ir::AxisIndex &axis : access.axes) {
    seen |= axis.gathers();
    if (axis.dim < 0) continue;
    if (seen) return {begin, axis.dim};
    begin = axis.dim + 1;
  }
  return {begin, rank};
}

void raise(ir::Block &body) {
  dropUnused(body);
  const std::vector<ir::Op *> branches = ir::collect(body, OpKind::If);
  for (ir::Op *branch : llvm::reverse(branches)) separateResults(*branch);
  for (ir::Op *op : ir::collect(body)) {
    if (op->is(OpKind::For) || op->is(OpKind::Parallel)) raiseLoop(*op);
    if (op->is(OpKind::Load) || op->has(ir::kWrites)) raiseAccess(*op);
    if (op->has(Attr::Wrap)) wrapAsUnsigned(*op);
  }
  dropUnused(body);
}

} // namespace tkc::unparse
