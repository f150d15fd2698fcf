#include "grad/Reverser.h"
#include "grad/Rules.h"

namespace tkc::grad {
namespace {

/// Whether `value` is used only in exponents, where -inf has a slope of 0.
bool onlyFeedsExponentials(const Value *value, const Activity &active) {
  return llvm::all_of(value->uses(), [&](ir::Use use) {
    const Op &op = *use.op, *branch = op.is(Yield) ? op.parentOp() : nullptr;
    if (branch && branch->is(If)) return onlyFeedsExponentials(branch->result(use.index), active);
    if (!branch && !active.reaches(op)) return true;
    const bool keepsInfinity = op.is(Add) || (op.is(Sub) && use.index == 0) ||
                               (op.is(Mul) && scalarOf(op.operand(1 - use.index)));
    return op.is(Exp) || op.is(Exp2) ||
           (keepsInfinity && onlyFeedsExponentials(op.result(), active));
  });
}

/// Whether the gradient is zero already where `op` masks scores. Beside products, selecting again
/// would cost time, and would stop no NaN that the products do not spread anyway.
bool masksExponents(const Op &op, const Activity &active) {
  const auto isMinusInfinity = [](const Value *value) {
    return ir::constantNumber(value) == -INFINITY;
  };
  return op.is(Select) && llvm::any_of(op.operands(), isMinusInfinity) && op.enclosing(Grid) &&
         holdsProduct(*op.enclosing(Grid)) && onlyFeedsExponentials(op.result(), active);
}

} // namespace

void Scope::add(Value *value, const Adjoint &gradient) {
  const Adjoint sum = adjoints.lookup(value).plus(b, gradient);
  adjoints[value] = sum;
}

void Reverser::seed(Scope &scope, Value *value, const Adjoint &gradient) const {
  if (gradient && active_(value)) scope.add(value, gradient);
}

void Reverser::reverseGrid(Op &model) {
  Builder host(derivation_.backward->body, model.location);
  shareAmongTies(model, host);
  GridBuilder nest(host);
  reversed_ = nest.grid;
  const Variables variables = variablesOf(model);
  for (const Variable variable : variables) {
    for (const Op *op = variable.op->parent()->front(); op != variable.op; op = op->next())
      nest.b.clone(*op, primals_);
    nest.addLike(Parallel, variable, primals_);
  }
  Scope scope{nest.b};
  reverseBlock(itemOf(model), scope);
  // The item may share a load with the ranges.
  for (const Variable variable : llvm::reverse(variables))
    for (Op *op = variable.op->previous(); op; op = op->previous())
      if (active_.reaches(*op)) reverseOp(*op, scope);
}

Values Reverser::replay(const Block &block, Maths &b, ValueMap &map) {
  for (const Op &op : block) {
    if (isWrite(op) || op.has(ir::kTerminator)) continue;
    if (op.is(OwnGrad)) {
      for (auto [result, value] : llvm::zip(op.results(), op.operands())) {
        Value *copy = ir::lookup(map, value);
        map[result] = named(copy, result->name);
      }
      continue;
    }
    for (const Block *inner : b.clone(op, map)->blocks()) {
      for (Op *write : writesIn(*inner)) write->erase();
      dropOwnGradients(*inner);
    }
  }
  Values yielded;
  for (Value *value : block.back()->operands()) yielded.push_back(ir::lookup(map, value));
  return yielded;
}

void Reverser::reverseBlock(const Block &block, Scope &scope) {
  replay(block, scope.b, primals_);
  for (Op &op : llvm::reverse(block)) {
    if (!active_.reaches(op)) continue;
    scope.b.location = op.location;
    for (Value *result : op.results())
      if (const Adjoint gradient = scope.adjoints.lookup(result); gradient && !result->name.empty())
        named(gradient.value, "d" + result->name);
    reverseOp(op, scope);
    for (Value *result : op.results()) scope.adjoints[result] = {};
  }
}

void Reverser::reverseOp(Op &op, Scope &scope) {
  if (isWrite(op)) return reverseWrite(op, scope);
  if (ir::isLoop(op)) return reverseLoop(op, scope);
  if (op.is(If)) return reverseBranch(op, scope);
  if (llvm::none_of(op.results(), [&](Value *each) { return bool(scope.adjoints.lookup(each)); }))
    return;
  if (op.is(Load)) return reverseLoad(op, scope);
  if (op.is(OwnGrad)) return reverseOwnGrad(op, scope);
  if (op.is(Scan)) return reverseScan(op, scope);
  const Adjoint gradient = scope.adjoints.lookup(op.result());
  const bool passesAll = masksExponents(op, active_);
  for (auto [index, operand] : llvm::enumerate(op.operands()))
    if (active_(operand) && isFloat(operand->type.element))
      scope.add(operand, passesAll ? gradient
                                   : gradientOfOperand(scope.b, *primal(op.result())->def(), index,
                                                       gradient));
}

void Reverser::reverseBranch(Op &branch, Scope &scope) {
  Adjoints given;
  for (Value *result : branch.results())
    given[result] = scope.adjoints.lookup(result).selected(scope.b);
  Op *reversed = scope.b.create(If, primal(branch.operand(0)));
  llvm::SmallVector<Scope, 2> sides;
  llvm::SmallSetVector<Value *, 4> outer;
  for (auto [from, to] : llvm::zip(branch.blocks(), reversed->blocks())) {
    Scope &side = sides.emplace_back(Maths(*to, branch.location));
    for (auto [yielded, result] : llvm::zip(from->back()->operands(), branch.results()))
      seed(side, yielded, given[result]);
    reverseBlock(*from, side);
    for (const auto &[value, gradient] : side.adjoints)
      if (gradient && !branch.defines(value)) outer.insert(value);
  }
  std::array<Values, 2> yielded;
  for (Value *value : outer) {
    const std::array both = {sides[0].adjoints.lookup(value), sides[1].adjoints.lookup(value)};
    Value *factor = both[0].factor == both[1].factor ? both[0].factor : nullptr;
    for (auto [side, gradient, values] : llvm::zip(sides, both, yielded))
      values.push_back(!gradient ? side.b.zerosLike(value)
                       : factor  ? gradient.selected(side.b).value
                                 : gradient.whole(side.b));
    // The side that has no gradient was not taken, like a side of `where`.
    const Zeros zeros =
        both[0] && both[1] ? std::max(both[0].zeros, both[1].zeros) : Zeros::Selected;
    scope.add(value, {reversed->addResult(yielded[0].back()->type), zeros, factor});
  }
  for (auto [side, values] : llvm::zip(sides, yielded)) side.b.yield(values);
}

void Reverser::reverseOwnGrad(Op &op, Scope &scope) {
  Maths &b = scope.b;
  const Block &body = op.body();
  const llvm::ArrayRef<Value *> inputs = op.operands().drop_front(op.results().size());
  if (body.front() == body.back() && llvm::equal(body.back()->operands(), body.arguments())) {
    for (auto [input, result] : llvm::zip(inputs, op.results()))
      seed(scope, input, scope.adjoints.lookup(result));
    return;
  }
  // Exact zeros survive a derivative that works element by element.
  const bool isElementwise =
      op.results().size() == 1 && llvm::all_of(ir::collect(body), [](const Op *inner) {
        return inner->has(ir::kElementwise) ||
               llvm::is_contained({Const, Splat, Broadcast, OwnGrad, Yield}, inner->kind);
      });
  Adjoint carried;
  ValueMap map = primals_;
  for (auto [argument, result] : llvm::zip(body.arguments(), op.results())) {
    const Adjoint gradient = scope.adjoints.lookup(result);
    carried.zeros = std::max(carried.zeros, gradient.zeros);
    if (isElementwise) carried.live = gradient.guarded(b).live;
    map[argument] = gradient ? gradient.whole(b) : b.zerosLike(result);
  }
  const Values gradients = replay(body, b, map);
  for (auto [input, value] : llvm::zip(inputs, gradients)) {
    Adjoint gradient = carried;
    gradient.value = carried.live ? b.apply(Select, {carried.live, value, 0}) : value;
    gradient.live = nullptr;
    if (value->definedBy(Select)) gradient.zeros = Zeros::Selected;
    gradient.value = b.sumTo(gradient.value, input->type.shape);
    seed(scope, input, gradient);
  }
}

void reverseGrids(Derivation &derivation, const Activity &active) {
  for (Op *model : llvm::reverse(derivation.models))
    if (active.reaches(*model)) Reverser(derivation, active).reverseGrid(*model);
  for (Op *model : std::exchange(derivation.models, {})) model->erase();
}

} // namespace tkc::grad
