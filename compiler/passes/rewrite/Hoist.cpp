// Moves work that is the same for every item to the host, and what is the same for every trip out
// of its loop; and puts the grid's ranges in order.
//
// Afterwards the last variables form a box: their counts are all known before the first of them,
// and nothing lies between their `parallel` ops. Earlier variables are the ones that make the grid
// ragged.
#include "passes/rewrite/Hoist.h"

#include "ir/Product.h"
#include "passes/Passes.h"
#include "passes/analysis/Invariants.h"
#include "passes/analysis/Origins.h"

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

/// A scalar or an operand of a product that every trip would read again is read once. Reads cannot
/// fault, so it is safe to do so for a loop of no trips. Other tiles would hold registers.
void hoistLoads(const GridContext &grid) {
  for (Op *load : ir::collect(grid.item(), OpKind::Load)) {
    const bool operand =
        !load->has(Attr::Packed) && llvm::all_of(load->result()->uses(), [](ir::Use use) {
          return use.op->is(OpKind::Mma) && use.index != ir::Product::kAccumulator;
        });
    if (!(operand || load->result()->type.isScalar()) || grid.writes(load->operand(0))) continue;
    for (Op *loop = enclosingLoop(*load); loop; loop = enclosingLoop(*loop)) {
      if (operand && load->parentOp() != loop) break;
      const auto steps = invariantSteps(*loop, load->operands(), isScalarArithmetic);
      if (!steps) break;
      for (Op *step : *steps) step->moveBefore(loop);
      load->moveBefore(loop);
    }
  }
}

/// A constant operand of a product goes to shared memory where it is made, so that should be once.
void hoistConstantOperands(const GridContext &grid) {
  for (const Op *product : ir::collect(grid.item(), OpKind::Mma))
    for (const Value *operand : product->operands().take_front(2))
      if (Op *splat = operand->definedBy(OpKind::Splat);
          splat && grid.onHost(splat->operand(0)) && splat != grid.item().front())
        splat->moveBefore(grid.item().front());
}

/// `k_trip` counts up to `k_trips`.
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
