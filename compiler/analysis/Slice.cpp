#include "analysis/Slice.h"

#include "analysis/Effects.h"

namespace tkc::passes {
namespace {

/// Adds to `slice`. It keeps its own stack, since a chain of ops may be as long as the program.
bool extendSlice(BackwardSlice &slice, llvm::ArrayRef<Value *> values,
                 llvm::function_ref<bool(const Value *)> inside, OpFilter allowed) {
  struct Visit {
    Op *op;
    Values inputs;
    size_t next = 0;
  };
  llvm::SmallVector<Visit> stack = {{nullptr, Values(values)}};
  while (!stack.empty()) {
    Visit &visit = stack.back();
    if (visit.next == visit.inputs.size()) {
      if (visit.op) slice.ops.insert(visit.op);
      stack.pop_back();
      continue;
    }
    Value *value = visit.inputs[visit.next++];
    Op *op = value->def();
    if (!inside(value) || slice.ops.contains(op)) continue;
    if (!op)
      slice.arguments.insert(value);
    else if (allowed(*op))
      stack.push_back({op, inputsOf(*op)});
    else
      return false;
  }
  return true;
}

bool allWithin(const Op &op, OpFilter holds) {
  return llvm::all_of(op.blocks(), [&](const Block *block) {
    return llvm::all_of(
        *block, [&](const Op &inner) { return inner.has(ir::kTerminator) || holds(inner); });
  });
}

} // namespace

void BackwardSlice::cloneFor(Builder &builder, ir::ValueMap &map) const {
  for (const Op *op : ops) builder.clone(*op, map)->unset(Attr::Exact);
}

std::optional<BackwardSlice> backwardSlice(llvm::ArrayRef<Value *> values,
                                           llvm::function_ref<bool(const Value *)> inside,
                                           OpFilter allowed) {
  BackwardSlice slice;
  if (!extendSlice(slice, values, inside, allowed)) return std::nullopt;
  return slice;
}

std::optional<BackwardSlice> backwardSlice(const Op &scope, llvm::ArrayRef<Value *> values,
                                           OpFilter allowed) {
  return backwardSlice(values, [&](const Value *value) { return scope.defines(value); }, allowed);
}

std::optional<BackwardSlice> invariantSlice(const Op &loop, llvm::ArrayRef<Value *> values,
                                            OpFilter allowed) {
  std::optional<BackwardSlice> slice = backwardSlice(loop, values, allowed);
  return slice && slice->arguments.empty() ? slice : std::nullopt;
}

std::optional<BackwardSlice> recurrentSlice(Op &loop, llvm::ArrayRef<Value *> values,
                                            OpFilter allowed) {
  std::optional<BackwardSlice> slice = backwardSlice(loop, values, allowed);
  const auto inLoop = [&](const Value *value) { return loop.defines(value); };
  for (size_t next = 0; slice && next < slice->arguments.size(); ++next) {
    const Value *argument = slice->arguments[next];
    if (argument == loop.body().argument(0)) continue;
    if (argument->block() != &loop.body() || !argument->type.isScalar() ||
        !extendSlice(*slice, Carried{&loop, argument->index() - 1}.next(), inLoop, allowed))
      return std::nullopt;
  }
  return slice;
}

void sinkInto(const Op &branch, OpFilter movable) {
  Block &taken = branch.body(0);
  for (Op *op = branch.previous(), *earlier = nullptr; op; op = earlier) {
    earlier = op->previous();
    if (op->results().size() == 1 && op->result()->type.isTile() && movable(*op) &&
        llvm::all_of(op->result()->uses(), [&](ir::Use use) { return isWithin(*use.op, taken); }))
      op->moveBefore(taken.front());
  }
}

Values inputsOf(const Op &op) {
  Values inputs(op.operands());
  if (!op.blocks().empty()) llvm::append_range(inputs, ir::capturedValues(op));
  return inputs;
}

bool isRepeatable(const Op &op) {
  if (op.is(OpKind::Load)) return isReadOnly(op);
  if (op.is(OpKind::If) || op.is(OpKind::For))
    return !ir::isUnbounded(op) && allWithin(op, isRepeatable);
  return op.has(ir::kPure);
}

bool isScalarWork(const Op &op) {
  const auto isScalar = [](const Value *value) { return value->type.isScalar(); };
  return llvm::all_of(op.results(), isScalar) && isRepeatable(op) && allWithin(op, isScalarWork);
}

} // namespace tkc::passes
