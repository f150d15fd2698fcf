#include "grad/Nest.h"

#include "analysis/Effects.h"
#include "analysis/Slice.h"

namespace tkc::grad {
namespace {

bool anyOp(const Op &) { return true; }

/// The most or the least that `value` may be.
Value *boundOf(Maths &host, Value *value, bool most) {
  if (Value *known = onHost(host, value)) return known;
  const Op *owner = value->block()->parent(), *op = value->def();
  if (value->type != Type::scalar(ElementType::I32)) return nullptr;
  if (!op) {
    if (value->index() > 0 || owner->is(While)) return nullptr;
    Value *count = most ? boundOf(host, owner->operand(0), true) : host.i32(1);
    return count ? host.sub(count, 1) : nullptr;
  }
  const auto bound = [&](size_t index, bool side) {
    return boundOf(host, op->operand(index), side);
  };
  const auto join = [&](const Values &bounds) {
    return llvm::is_contained(bounds, nullptr) ? nullptr : host.elementwise(op->kind, bounds);
  };
  const auto isPositive = [&](size_t index) { return ir::constantInt(op->operand(index)) > 0; };
  switch (op->kind) {
  case Add: return join({bound(0, most), bound(1, most)});
  case Sub: return join({bound(0, most), bound(1, !most)});
  case Min:
  case Max: {
    const Values both = {bound(0, most), bound(1, most)};
    const bool eitherDoes = op->is(Min) == most;
    return eitherDoes && !(both[0] && both[1]) ? both[both[0] == nullptr] : join(both);
  }
  case Mul:
  case FloorDiv:
  case CeilDiv: return isPositive(1) ? join({bound(0, most), bound(1, most)}) : nullptr;
  case TripCount:
    return isPositive(2) ? join({bound(0, !most), bound(1, most), bound(2, most)}) : nullptr;
  default: return nullptr;
  }
}

} // namespace

const Op *Variable::range() const {
  const Op *range = count()->definedBy(TripCount);
  return range && ir::constantInt(range->operand(2)) == size() ? range : nullptr;
}

Variables variablesOf(const Op &grid) {
  Variables variables;
  for (Op *parallel : GridContext{const_cast<Op *>(&grid)}.variables())
    variables.push_back({parallel});
  return variables;
}

std::optional<Variables> variablesRound(const Op &op) {
  Variables variables;
  for (Op *outer = op.parentOp(); outer; outer = outer->parentOp()) {
    if (outer->is(While)) return std::nullopt;
    if (outer->is(For) || outer->is(Parallel)) variables.insert(variables.begin(), {outer});
  }
  return variables;
}

std::vector<Op *> gridsOf(const ir::Kernel &kernel) { return ir::collect(kernel.body, Grid); }

std::vector<Op *> writesIn(const Block &block) {
  std::vector<Op *> writes = ir::collect(block);
  llvm::erase_if(writes, [](const Op *op) { return !isWrite(*op); });
  return writes;
}

bool isFreeToReorder(const Op &grid) {
  return llvm::all_of(writesIn(grid.body()), [&](const Op *write) {
    return (write->is(Store) || isBlindAddition(*write)) &&
           llvm::all_of(write->operand(0)->uses(), [&](ir::Use use) {
             return use.op->kind == write->kind || !grid.contains(use.op);
           });
  });
}

bool isWrittenIn(const Op &grid, const Value *tensor) {
  return llvm::any_of(tensor->uses(),
                      [&](ir::Use use) { return isWrite(*use.op) && grid.contains(use.op); });
}

llvm::SmallPtrSet<const Op *, 4> productsBehind(llvm::ArrayRef<Value *> values, const Op &grid) {
  const BackwardSlice slice = *backwardSlice(grid, values, anyOp);
  llvm::SmallPtrSet<const Op *, 4> products;
  for (const Op *op : slice.ops)
    if (holdsProduct(*op)) products.insert(op);
  return products;
}

llvm::SmallVector<Value *> argumentsBehind(llvm::ArrayRef<Value *> values) {
  const auto inGrid = [](const Value *value) { return value->block()->parent() != nullptr; };
  return llvm::to_vector(backwardSlice(values, inGrid, anyOp)->arguments);
}

Value *recompute(Builder &builder, Value *value, const Op &scope, ValueMap &map) {
  const auto isMissing = [&](const Value *each) {
    return scope.defines(each) && !map.contains(each);
  };
  backwardSlice(value, isMissing, anyOp)->cloneFor(builder, map);
  return ir::lookup(map, value);
}

void copyOps(Builder &builder, const Block &block, ValueMap &map) {
  for (const Op &op : block) {
    if (op.has(ir::kTerminator) || op.is(Parallel)) continue;
    if (!op.results().empty() && map.contains(op.result())) continue;
    for (Value *input : inputsOf(op)) recompute(builder, input, *op.enclosing(Grid), map);
    builder.clone(op, map);
  }
}

Value *onHost(Builder &host, Value *value) {
  const Op *owner = value->block()->parent();
  const Op *grid = !owner || owner->is(Grid) ? owner : owner->enclosing(Grid);
  if (!grid) return value;
  ValueMap map;
  const auto isArithmetic = [](const Op &op) {
    return op.has(ir::kPure) && !op.is(Call) && op.result()->type.isScalar();
  };
  return invariantSlice(*grid, value, isArithmetic) ? recompute(host, value, *grid, map) : nullptr;
}

void decodePoint(Maths &b, Value *point, llvm::ArrayRef<Variable> variables,
                 llvm::ArrayRef<Value *> counts, ValueMap &map) {
  for (size_t i = variables.size(); i-- > 0;) {
    Value *index = variables[i].index();
    map[index] = named(i == 0 ? point : b.apply(Mod, {point, counts[i]}), index->name);
    if (i > 0) point = b.apply(FloorDiv, {point, counts[i]});
  }
}

Value *hostBound(Maths &host, Value *value) { return boundOf(host, value, true); }

GridBuilder::GridBuilder(Builder &host) : grid(host.create(Grid)), b(grid->body(), host.location) {
  b = Builder(b.create(Yield));
}

Value *GridBuilder::add(OpKind kind, Value *count, const std::string &name, int64_t size) {
  Op *op = b.create(kind, count);
  op->set(Attr::Variable, name);
  if (size > 0) op->set(Attr::Span, size);
  b = Builder(Builder(op->body(), b.location).create(Yield));
  return named(op->body().addArgument(count->type), size > 0 ? name + "_tile" : name);
}

Value *GridBuilder::addLike(OpKind kind, Variable other, ValueMap &map) {
  Value *count = recompute(b, other.count(), *other.op->enclosing(Grid), map);
  Value *index = add(kind, count, other.name(), other.op->integer(Attr::Span));
  index->name = other.index()->name;
  if (kind == Parallel && other.op->has(Attr::Reverse))
    index->block()->parent()->set(Attr::Reverse, 1);
  return map[other.index()] = index;
}

Op *forEachTile(Builder &host, Value *tensor, TileBody body) {
  // The elements of a tile, and of its rows where their length is not known.
  constexpr int64_t kElements = 4096, kRow = 256;
  const Shape &shape = tensor->type.shape;
  Ints sizes(shape.size(), 0);
  int64_t room = kElements;
  for (size_t axis = shape.size(), spans = 0; axis-- > 0 && room > 1 && spans++ < 3;) {
    const bool isKnown = shape[axis] != Type::kDynamic;
    const int64_t most = !isKnown && axis > 0 && room == kElements ? kRow : room;
    sizes[axis] = isKnown ? std::clamp<int64_t>(shape[axis], 1, most) : most;
    room = static_cast<int64_t>(llvm::bit_floor<uint64_t>(room / sizes[axis]));
  }
  return forEachTile(host, tensor, sizes, body);
}

Op *forEachTile(Builder &host, Value *tensor, const Ints &sizes, TileBody body) {
  GridBuilder nest(host);
  Maths &b = nest.b;
  Access place{tensor};
  Shape shape;
  for (auto [axis, extent, size] : llvm::enumerate(extentsOf(tensor), sizes)) {
    const int64_t step = std::max<int64_t>(size, 1);
    Value *index = nest.add(Parallel, b.apply(TripCount, {0, extent, step}),
                            std::string(1, "ijklmnpq"[axis]), size);
    place.axes.push_back({b.mul(index, step), size > 0 ? static_cast<int>(shape.size()) : -1});
    if (size > 0) shape.push_back(size);
  }
  body(b, place, shape);
  return nest.grid;
}

Op *copyTensor(Builder &host, Value *from, Value *to) {
  return forEachTile(host, to, [&](Maths &b, const Access &place, const Shape &shape) {
    b.store(place, b.load(movedTo(from, place), shape));
  });
}

} // namespace tkc::grad
