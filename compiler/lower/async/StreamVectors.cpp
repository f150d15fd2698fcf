#include "lower/async/StreamVectors.h"

#include "analysis/Liveness.h"
#include "transform/Staging.h"

namespace tkc::passes {
namespace {

using enum OpKind;

bool precedes(const Op *op, const Op *other) {
  while (op && op != other) op = op->next();
  return op != nullptr;
}

/// Whether the whole of a vector is read, and is still there when `user` runs.
bool lastsUntil(const Op &read, Op &user) {
  const Value *shared = read.operand(0);
  const SharedLayout &memory = *shared->type.sharedLayout;
  if (read.has(Attr::Starts) || read.has(Attr::Steps) || memory.swizzled() ||
      memory.shape != read.result()->type.shape)
    return false;
  if (shared->definedBy(Alloc))
    return llvm::count_if(shared->uses(), [](ir::Use use) { return !use.op->is(Read); }) == 1;
  const Op *slot = shared->definedBy(Slot);
  return slot && llvm::any_of(slot->operand(1)->uses(), [&](ir::Use use) {
           const Op *top = use.op->is(Release) ? ancestorIn(*use.op->parent(), &user) : nullptr;
           return top && precedes(top, use.op);
         });
}

/// Makes a vector's elements again in every row of a tile, just before `user`.
class Widener {
public:
  Widener(const Type &tile, int along, Op &user)
      : tile_(tile), along_(along), user_(user), b_(&user) {}

  /// Null if it is made of anything but vectors in shared memory and constants.
  Value *widen(const Value &vector) {
    const Op *op = vector.def();
    if (!op || --budget_ < 0) return nullptr;
    const Type type = tile_.withElement(vector.type.element);
    if (op->is(Splat)) return b_.value(Splat, op->operand(0), type);
    if (op->is(Reshape) || op->is(Permute))
      return llvm::is_contained(op->operand(0)->type.shape, vector.type.elements())
                 ? widen(*op->operand(0))
                 : nullptr;
    if (op->is(Read)) return lastsUntil(*op, user_) ? reread(*op, type) : nullptr;
    if (!op->has(ir::kElementwise)) return nullptr;
    Values operands;
    for (const Value *operand : op->operands())
      if (!operands.emplace_back(widen(*operand))) return nullptr;
    Op *wide = b_.create(op->kind, operands, type);
    wide->attrs = op->attrs;
    return wide->result();
  }

private:
  Value *reread(const Op &read, const Type &type) {
    SharedLayout line = denseLayout(type.element, {1, 1});
    line.shape[along_] = type.shape[along_];
    line.inner = along_;
    Ints steps(2, 0);
    steps[along_] = 1;
    Value *tile = readShared(b_, subview(b_, read.operand(0), 0, Type::shared(type.element, line)),
                             type, {}, steps);
    tile->name = read.result()->name;
    return tile;
  }

  const Type &tile_;
  int along_, budget_ = 16;
  Op &user_;
  Builder b_;
};

} // namespace

void streamVectors(const GridContext &grid) {
  constexpr int64_t kFewRegisters = 32;
  for (const Op *broadcast : ir::collect(grid.body(), Broadcast)) {
    const Value &vector = *broadcast->operand(0);
    const Type &tile = broadcast->result()->type;
    const int64_t registers = vector.type.layout->registers();
    if (tile.rank() != 2 || registers <= kFewRegisters ||
        tile.layout->registers() > 2 * registers || !llvm::is_contained(vector.type.shape, 1))
      continue;
    for (const ir::Use use : llvm::to_vector(broadcast->result()->uses()))
      if (use.op->has(ir::kElementwise) && !use.op->has(Attr::Vote))
        if (Value *wide = Widener(tile, vector.type.shape[0] == 1, *use.op).widen(vector))
          use.op->setOperand(use.index, wide);
  }
  removeDeadCode(grid.body());
}

} // namespace tkc::passes
