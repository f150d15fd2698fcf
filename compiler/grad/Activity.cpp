#include "grad/Activity.h"

#include <fmt/format.h>

namespace tkc::grad {
namespace {

using Edges = llvm::DenseMap<const Value *, Values>;

/// Whether its result is flat wherever it is continuous. Integers otherwise pass their variation
/// on, so that a float's bits are followed from one `bitcast` to the next.
bool isStepFunction(const Op &op) {
  if (op.is(Cast))
    return isFloat(op.operand(0)->type.element) && !isFloat(op.result()->type.element);
  return llvm::is_contained({Floor, Ceil, Round, Argmax, Argsort}, op.kind) ||
         op.result()->type.element == ElementType::Bool;
}

void findDependences(Op &op, llvm::function_ref<void(Value *from, Value *to)> link) {
  if (ir::isAccess(op)) {
    const Access access = Access::of(op);
    for (Value *result : op.results()) link(access.tensor, result);
    if (access.data) link(access.data, op.is(Load) ? op.result() : access.tensor);
  } else if (ir::isLoop(op)) {
    for (const Carried carried : Carried::all(op)) {
      link(carried.initial(), carried.argument());
      link(carried.next(), carried.argument());
      link(carried.argument(), carried.result());
      if (op.is(While)) link(carried.argument(), op.body(0).argument(carried.position()));
    }
  } else if (op.is(If)) {
    for (const Block *branch : op.blocks())
      for (auto [from, to] : llvm::zip(branch->back()->operands(), op.results())) link(from, to);
  } else if (op.has(ir::kPure)) {
    llvm::ArrayRef<Value *> inputs = op.operands();
    if (op.is(OwnGrad)) inputs = inputs.drop_front(op.results().size());
    if (op.is(Gather)) inputs = inputs.take_front();
    if (op.results().size() == 1 && isStepFunction(op)) return;
    for (Value *to : op.results())
      for (Value *from : inputs)
        if (op.results().size() == 1 || isFloat(to->type.element)) link(from, to);
  }
}

llvm::DenseSet<const Value *> reachedFrom(llvm::ArrayRef<Value *> seeds, const Edges &edges) {
  llvm::DenseSet<const Value *> reached(seeds.begin(), seeds.end());
  for (Values open(seeds); !open.empty();)
    for (Value *next : edges.lookup(open.pop_back_val()))
      if (reached.insert(next).second) open.push_back(next);
  return reached;
}

} // namespace

Activity::Activity(llvm::ArrayRef<Op *> ops, llvm::ArrayRef<Value *> inputs,
                   llvm::ArrayRef<Value *> outputs) {
  Edges forwards, backwards;
  for (Op *outer : ops)
    ir::walk(*outer, [&](Op &op) {
      findDependences(op, [&](Value *from, Value *to) {
        forwards[from].push_back(to);
        backwards[to].push_back(from);
      });
    });
  const llvm::DenseSet<const Value *> useful = reachedFrom(outputs, backwards);
  for (const Value *varied : reachedFrom(inputs, forwards))
    if (useful.contains(varied)) active_.insert(varied);
}

bool Activity::reaches(const Op &op) const {
  if (isWrite(op)) return (*this)(op.operand(0));
  return llvm::any_of(op.results(), std::ref(*this)) ||
         llvm::any_of(op.blocks(), [&](const Block *block) {
           return llvm::any_of(*block, [&](const Op &inner) { return reaches(inner); });
         });
}

void refuseWhatHasNoGradient(llvm::ArrayRef<Op *> ops, const Activity &active,
                             Diagnostics &diagnostics) {
  for (Op *outer : ops)
    ir::walk(*outer, [&](Op &op) {
      const auto refuse = [&](const std::string &what) -> Diagnostic & {
        return diagnostics
            .error(op.location, "no-gradient", what + ", and a gradient is needed here")
            .help("give the function round it a derivative by `with_grad`, or stop the gradient by "
                  "`detach`");
      };
      if (op.is(While) && llvm::any_of(ir::collect(op.body(0)), [&](const Op *inner) {
            return isWrite(*inner) && active.reaches(*inner);
          }))
        refuse("a write in the condition of a `while` has no derivative")
            .help("move the write into the loop's body");
      if (op.results().empty() || !active(op.result())) return;
      if ((op.is(Bitcast) || op.is(Repack)) && isFloat(op.operand(0)->type.element))
        refuse("`bitcast` has no derivative");
      if (op.is(Call)) refuse("an imported function has no derivative of its own");
      if (op.is(Atomic))
        refuse("an atomic's old value depends on the order of the items, so it has no derivative")
            .help("read the tensor in a later grid, or stop the gradient by `detach`");
    });
}

} // namespace tkc::grad
