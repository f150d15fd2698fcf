// Puts the models in the form that the other steps expect.
//
//   if N > 0 {                     temp t: f32[N if N > 0 else 0]
//     temp t: f32[N]         =>    grid m in range(M if N > 0 else 0) { ... }
//     grid m in range(M) { ... }
//   }
//
// Ensures: every grid and temp stands directly in the kernel's body. No hint, `print` or `assert`
// is left, since hints that suit the forward kernel seldom suit the backward one.
#include "analysis/Slice.h"
#include "grad/Derivation.h"

namespace tkc::grad {
namespace {

/// Moves `op` out of `branch`, into an `if` of its own. Elsewhere it gives zeros.
void predicate(Op &op, Op &branch, size_t side) {
  if (op.is(Const)) return op.moveBefore(&branch);
  Op *own = Builder(&branch).create(If, branch.operand(0));
  own->location = op.location;
  op.moveToEnd(own->body(side));
  Builder other(own->body(1 - side), op.location);
  Values zeros;
  for (Value *result : op.results()) {
    result->replaceUsesWith(named(own->addResult(result->type), result->name));
    zeros.push_back(other.number(result->type, 0));
  }
  other.yield(zeros);
  Builder(own->body(side), op.location).yield(op.results());
}

void flattenBranches(Block &block) {
  for (Op *branch : block.snapshot()) {
    const auto launches = [](const Block *side) {
      return containsOp(*side, Grid) || containsOp(*side, Temp);
    };
    if (!branch->is(If) || llvm::none_of(branch->blocks(), launches)) continue;
    for (auto [side, body] : llvm::enumerate(branch->blocks())) {
      flattenBranches(*body);
      for (Op *op : body->snapshot()) {
        if (op->has(ir::kTerminator)) continue;
        if (!op->is(Grid) && !op->is(Temp)) {
          predicate(*op, *branch, side);
          continue;
        }
        if (op->is(Grid)) {
          Op *first = variablesOf(*op).front().op;
          while (op->body().front() != first) predicate(*op->body().front(), *branch, side);
          Maths host(branch);
          Value *count = first->operand(0), *none = host.i32(0);
          first->setOperand(
              0, host.where(branch->operand(0), side ? none : count, side ? count : none));
        }
        op->moveBefore(branch);
      }
    }
  }
}

/// Whether making it again costs next to nothing.
bool isLight(const Op &op, const Op &grid) {
  if (op.is(Load)) return !isWrittenIn(grid, op.operand(0));
  return op.has(ir::kElementwise) || op.is(OwnGrad) ||
         llvm::is_contained({Splat, Extract, Broadcast, Reshape, Permute, Slice}, op.kind);
}

} // namespace

void prepareModels(ir::Kernel &kernel) {
  for (Op *op : ir::collect(kernel.body)) {
    op->hints.clear();
    if (op->is(Print) || op->is(Assert))
      op->erase();
    else if (op->is(Place))
      op->replaceWith(op->operand(0));
    else if (op->is(Atomic) && !op->results().empty() && op->result()->unused())
      op->eraseResult(0);
  }
  flattenBranches(kernel.body);
}

// Left outside, such a value would have its gradient summed in a carried tile, which ties the loop
// to its item. Within the loop, each iteration adds to the tensor, and `regroup` picks the order.
void sinkIntoLoops(Op &grid, const Activity &active) {
  const auto isActiveValue = [&](const Value *value) {
    return grid.defines(value) && active(value);
  };
  llvm::DenseSet<const Value *> copies;
  for (Op *loop : ir::collect(grid.body(), For)) {
    ValueMap map;
    Builder builder(loop->body().front());
    for (Value *outer : ir::capturedValues(*loop)) {
      const auto follows = [&](const Value *value) {
        return (isActiveValue(value) || copies.contains(value)) && !map.contains(value);
      };
      const std::optional<BackwardSlice> slice =
          backwardSlice(outer, follows, [&](const Op &op) { return isLight(op, grid); });
      if (!slice || !slice->arguments.empty()) continue;
      for (const Op *op : slice->ops) copies.insert_range(builder.clone(*op, map)->results());
      if (Value *copy = map.lookup(outer))
        outer->replaceUsesIf(copy, [&](ir::Use use) { return isWithin(*use.op, loop->body()); });
    }
  }
}

} // namespace tkc::grad
