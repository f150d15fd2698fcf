// Moves work that is the same for every item to the host, and what is the same for every iteration
// out of its loop; and puts the grid's ranges in order.
//
// Needs: mmas, and loads marked read-only. Ensures: the last variables form a box: their counts are
// all known before the first of them, and nothing lies between their `parallel` ops. Earlier
// variables are the ones that make the grid ragged.
#include "transform/Hoist.h"

#include "analysis/Effects.h"
#include "analysis/Origins.h"
#include "analysis/Slice.h"
#include "ir/Mma.h"
#include "transform/Transforms.h"

namespace tkc::passes {
namespace {

bool isScalarArithmetic(const Op &op) {
  return (op.has(ir::kElementwise) || op.is(OpKind::Const) || op.is(OpKind::SmCount)) &&
         !op.is(OpKind::Call) && op.result()->type.isScalar() && !op.enclosing(OpKind::Scan);
}

void hoistToHost(GridContext &grid) {
  constexpr int kMostArguments = 96; // Each may become a parameter of the device function.
  const Op *innermost = grid.variables().back();
  int left = kMostArguments;
  for (Op *op : ir::collect(grid.body())) {
    if (!isScalarArithmetic(*op) ||
        !llvm::all_of(op->operands(), [&](const Value *value) { return grid.onHost(value); }))
      continue;
    // Maths functions stay, so that a scalar and a tile round alike.
    if (op->kind >= OpKind::Pow && op->kind <= OpKind::Cos) continue;
    if (!op->is(OpKind::Const)) {
      if (innermost->contains(op) && --left < 0) continue;
      op->set(Attr::Wrap, 1); // It may not have been reached.
    }
    op->moveBefore(grid.op);
  }
}

bool isMmaOperand(const Op &load) {
  return !load.has(Attr::Packed) && llvm::all_of(load.result()->uses(), [](ir::Use use) {
    return use.op->is(OpKind::Mma) && use.index != ir::MmaOp::kAccumulator;
  });
}

/// Moves `load` out of `scope`, if its place is known before that.
bool hoistOutOf(Op &scope, Op &load) {
  const std::optional<BackwardSlice> place =
      invariantSlice(scope, load.operands(), isScalarArithmetic);
  if (!place) return false;
  for (Op *step : place->ops) step->moveBefore(&scope);
  load.moveBefore(&scope);
  return true;
}

/// A loader cannot know whether a branch on a tile is taken. So a loop's operands are loaded either
/// way, which costs far less than a wait for memory in each iteration that does take it.
void speculateLoads(const GridContext &grid) {
  std::optional<Origins> origins;
  for (Op *load : ir::collect(grid.item(), OpKind::Load))
    while (load->parentOp()->is(OpKind::If) && enclosingLoop(*load) && isReadOnly(*load) &&
           isMmaOperand(*load)) {
      if (!origins) origins.emplace(grid);
      Op &branch = *load->parentOp();
      if (!(origins->of(branch.operand(0)) & Origins::kData) || !hoistOutOf(branch, *load)) break;
    }
}

/// A scalar or an MMA's operand that every iteration would read again is read once. Reads cannot
/// fault, so that is safe even for a loop of no iterations. Other tiles would hold registers.
void hoistLoads(const GridContext &grid) {
  for (Op *load : ir::collect(grid.item(), OpKind::Load)) {
    const bool operand = isMmaOperand(*load);
    if (!(operand || load->result()->type.isScalar()) || !isReadOnly(*load)) continue;
    for (Op *loop = enclosingLoop(*load); loop; loop = enclosingLoop(*loop))
      if ((operand && load->parentOp() != loop) || !hoistOutOf(*loop, *load)) break;
  }
}

/// A constant operand of an MMA goes to shared memory where it is made, so that should be once.
void hoistConstantOperands(const GridContext &grid) {
  for (const Op *product : ir::collect(grid.item(), OpKind::Mma))
    for (const Value *operand : product->operands().take_front(2))
      if (Op *splat = operand->definedBy(OpKind::Splat);
          splat && grid.onHost(splat->operand(0)) && splat != grid.item().front())
        splat->moveBefore(grid.item().front());
}

/// `k_iteration` counts up to `k_iterations`.
void nameCounts(const GridContext &grid) {
  ir::walk(grid.body(), [](const Op &op) {
    if (!op.is(OpKind::For) && !op.is(OpKind::Parallel)) return;
    const std::string &index = op.body().argument(0)->name;
    if (op.operand(0)->name.empty() && !index.empty())
      op.operand(0)->name = index + (index.find('_') == std::string::npos ? "_count" : "s");
  });
}

size_t firstOfBox(llvm::ArrayRef<Op *> variables, const Origins &origins) {
  size_t first = 0;
  for (const Op *parallel : variables)
    for (size_t index = first; index < variables.size() - 1; ++index)
      if (origins.of(parallel->operand(0)) & Origins::variable(index)) first = index + 1;
  return first;
}

} // namespace

size_t raggedVariables(const GridContext &grid) {
  return firstOfBox(grid.variables(), Origins(grid));
}

bool countsOnHost(const GridContext &grid) {
  return llvm::all_of(grid.variables(), [&](const Op *op) { return grid.onHost(op->operand(0)); });
}

void hoist(GridContext &grid) {
  nameCounts(grid);
  hoistToHost(grid);
  speculateLoads(grid);
  hoistLoads(grid);
  hoistConstantOperands(grid);
  const Origins origins(grid);
  const llvm::SmallVector<Op *> variables = grid.variables();
  const size_t first = firstOfBox(variables, origins);
  const Origins::Set inBox = Origins::kVariables & ~(Origins::variable(first) - 1);
  Op *itemStart = grid.item().front();
  for (const Op *parallel : llvm::ArrayRef(variables).drop_back().drop_front(first))
    for (Op *op : parallel->body().snapshot())
      if (!op->is(OpKind::Parallel) && !op->is(OpKind::Yield))
        op->moveBefore(origins.inputs(*op) & inBox ? itemStart : variables[first]);
}

} // namespace tkc::passes
