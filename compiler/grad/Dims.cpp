#include "grad/Dims.h"

#include "analysis/Affine.h"

namespace tkc::grad {
namespace {

void separateUses(Op &op) {
  const llvm::SmallVector<ir::Use> uses(op.result()->uses());
  for (const ir::Use use : llvm::ArrayRef(uses).drop_front(!uses.empty())) {
    ValueMap map;
    use.op->setOperand(use.index, Builder(&op).clone(op, map)->result());
  }
}

void collectProducts(const Value *term, llvm::SmallVectorImpl<const Op *> &products) {
  if (const Op *product = term->definedBy(Matmul)) products.push_back(product);
  if (const Op *sum = term->uses().size() == 1 ? term->definedBy(Add) : nullptr)
    for (const Value *operand : sum->operands()) collectProducts(operand, products);
}

/// Where the summed dim of a product starts in memory, if its left operand is loaded; else null.
const Value *startOfDepth(const Op &product) {
  const Value *left = product.operand(0);
  int dim = left->type.rank() - 1;
  for (; left->definedBy(Permute); left = left->def()->operand(0))
    dim = static_cast<int>(left->def()->integers(Attr::Axes)[dim]);
  if (!left->definedBy(Load)) return nullptr;
  for (const ir::AxisIndex &axis : Access::of(*left->def()).axes)
    if (axis.dim == dim && !ir::constantInt(axis.index)) return axis.index;
  return nullptr;
}

} // namespace

void separateSplats(const Op &grid) {
  for (Op *op : ir::collect(grid.body()))
    if (op->is(Splat) || op->is(Iota)) separateUses(*op);
}

Dims::Dims(const Op &grid) : grid_(grid) {
  separateSplats(grid);
  ir::walk(grid.body(), [&](Op &op) {
    if (!op.enclosing(OwnGrad)) visit(op);
  });
  joinMerges();
  for (const unsigned number : mixes_) mixed_.insert(classes_.findLeader(number));
  for (const Merge &merge : merges_) {
    const Class whole = classes_.findLeader(numberOf(merge.whole));
    for (const Dim part : merge.parts) {
      const Class own = classes_.findLeader(numberOf(part));
      if (merged_.try_emplace(own, whole).first->second != whole || mixed_.contains(whole))
        mixed_.insert(own);
    }
  }
  for (const Merge &merge : merges_) mixed_.insert(classes_.findLeader(numberOf(merge.whole)));
}

unsigned Dims::numberOf(Dim dim) {
  const unsigned number = numbers_.try_emplace({dim.tile, dim.dim}, numbers_.size()).first->second;
  classes_.grow(number + 1);
  return number;
}

void Dims::join(Dim a, Dim b) {
  const int64_t extent = a.tile->type.shape[a.dim];
  if (extent == 1 || extent != b.tile->type.shape[b.dim]) return;
  const unsigned first = numberOf(a), second = numberOf(b);
  classes_.join(first, second);
}

void Dims::joinAll(const Value *a, const Value *b, int except) {
  if (!a->type.isTile() || !b->type.isTile()) return;
  for (int dim = 0; dim < a->type.rank(); ++dim)
    if (dim != except) join({a, dim}, {b, dim});
}

void Dims::visit(Op &op) {
  if (ir::isAccess(op)) {
    for (const Value *operand : op.operands()) joinAll(operand, movedTile(op));
  } else if (ir::isLoop(op)) {
    for (const Carried carried : Carried::all(op))
      for (const Value *other : {carried.initial(), carried.next(), carried.result(),
                                 op.body().argument(carried.position())})
        joinAll(carried.argument(), other);
  } else if (op.is(If)) {
    for (const Block *branch : op.blocks())
      for (auto [from, to] : llvm::zip(branch->back()->operands(), op.results())) joinAll(from, to);
  } else if (op.is(OwnGrad)) {
    for (auto [from, to] : llvm::zip(op.operands(), op.results())) joinAll(from, to);
  } else if (op.has(ir::kElementwise) || op.is(Broadcast)) {
    for (const Value *operand : op.operands()) joinAll(operand, op.result());
    if (op.is(Add)) joinDepths(op);
  } else if (op.is(Reshape)) {
    visitReshape(op.operand(0), op.result());
  } else if (op.is(Permute)) {
    for (auto [dim, from] : llvm::enumerate(op.integers(Attr::Axes)))
      join({op.result(), static_cast<int>(dim)}, {op.operand(0), static_cast<int>(from)});
  } else if (op.is(Matmul)) {
    const int last = op.result()->type.rank() - 1;
    joinAll(op.operand(0), op.result(), last);
    joinAll(op.operand(1), op.result(), last - 1);
    join({op.operand(0), last}, {op.operand(1), last - 1});
  } else if (op.has(ir::kPure) && op.result()->type.isTile()) {
    visitShapeOp(op);
  }
}

/// Any other op mixes the elements along its axis, and along each dim whose extent it changes.
void Dims::visitShapeOp(const Op &op) {
  const bool adds = op.is(Reduce) && ir::combineOf(op) == Add;
  for (const Value *result : op.results())
    for (const Value *operand : op.operands()) {
      joinAll(operand, result);
      for (int dim = 0; dim < operand->type.rank() && !adds; ++dim)
        if (dim == op.integer(Attr::Axis, -1) ||
            operand->type.shape[dim] != result->type.shape[dim])
          mix({operand, dim}), mix({result, dim});
    }
}

void Dims::visitReshape(const Value *from, const Value *to) {
  const std::array<const Value *, 2> sides = {from, to};
  std::array<llvm::SmallVector<Dim>, 2> groups;
  std::array<int64_t, 2> elements = {1, 1};
  for (std::array<int, 2> next = {0, 0};
       next[0] < from->type.rank() || next[1] < to->type.rank();) {
    const size_t side = elements[1] < elements[0] || next[0] == from->type.rank();
    const int64_t extent = sides[side]->type.shape[next[side]++];
    if (extent == 1) continue;
    groups[side].push_back({sides[side], next[side] - 1});
    elements[side] *= extent;
    if (elements[0] != elements[1]) continue;
    if (groups[0].size() > groups[1].size()) std::swap(groups[0], groups[1]);
    if (groups[1].size() == 1)
      join(groups[0][0], groups[1][0]);
    else if (groups[0].size() == 1)
      merges_.push_back({groups[0][0], groups[1]});
    else
      for (const Dim dim : llvm::concat<Dim>(groups[0], groups[1])) mix(dim);
    groups = {};
  }
}

/// In `a[m, k] @ b[k] + c[m, k] @ d[k]`, both products are parts of one sum over `k`.
void Dims::joinDepths(const Op &sum) {
  llvm::SmallVector<const Op *> products;
  for (const Value *operand : sum.operands()) collectProducts(operand, products);
  const auto depthOf = [](const Op *product) {
    return Dim{product->operand(0), product->operand(0)->type.rank() - 1};
  };
  for (const Op *other : products)
    if (startOfDepth(*other) && startOfDepth(*other) == startOfDepth(*products[0]))
      join(depthOf(products[0]), depthOf(other));
}

/// A dim that is merged and later cut in the same way has its old parts again.
void Dims::joinMerges() {
  const auto sameExtent = [](Dim a, Dim b) {
    return a.tile->type.shape[a.dim] == b.tile->type.shape[b.dim];
  };
  llvm::DenseMap<unsigned, const Merge *> first;
  for (const Merge &merge : merges_) {
    const Merge &other =
        *first.try_emplace(classes_.findLeader(numberOf(merge.whole)), &merge).first->second;
    if (llvm::equal(merge.parts, other.parts, sameExtent))
      for (auto [a, b] : llvm::zip(merge.parts, other.parts)) join(a, b);
    else
      mix(merge.whole);
  }
}

std::optional<Dims::Class> Dims::of(const Value *tile, int dim) const {
  const auto found = numbers_.find({tile, dim});
  if (found == numbers_.end() || tile->type.shape[dim] == 1) return std::nullopt;
  return classes_.findLeader(found->second);
}

std::optional<Dims::Class> Dims::walkedBy(Variable variable) const {
  if (variable.size() == 1) return std::nullopt;
  for (const Op *op : ir::collect(grid_.body())) {
    if (!ir::isAccess(*op)) continue;
    for (const ir::AxisIndex &axis : Access::of(*op).axes)
      if (axis.dim >= 0 && ir::accessShape(*op)[axis.dim] == variable.size() &&
          strideOf(axis, variable) == variable.size())
        return of(movedTile(*op), axis.dim);
  }
  return std::nullopt;
}

int Dims::find(const Value *value, std::optional<Class> wanted) const {
  for (int dim = 0; wanted && value->type.isTile() && dim < value->type.rank(); ++dim)
    if (of(value, dim) == wanted) return dim;
  return -1;
}

bool Dims::spans(const Value *value, Class wanted) const {
  return find(value, wanted) >= 0 || (isMerged(wanted) && find(value, merged_.at(wanted)) >= 0);
}

int64_t strideOf(const ir::AxisIndex &axis, Variable variable) {
  return axis.gathers() ? 0 : AffineForms().of(axis.index)->terms.lookup(variable.index());
}

} // namespace tkc::grad
