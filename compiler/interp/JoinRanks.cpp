#include "interp/JoinRanks.h"

#include "ir/Builder.h"
#include "ir/Lowered.h"

#include "tk/geometry.h"

#include <fmt/format.h>

namespace tkc::interp {
namespace {

using ir::Attr;
using ir::OpKind;

/// Wraps the grid's variables in one more, and gives it.
ir::Value *addRankVariable(ir::Op &grid, int ranks) {
  const std::vector<ir::Op *> inside = grid.body().snapshot();
  ir::Builder builder(grid.body(), grid.location);
  ir::Op *parallel = builder.create(OpKind::Parallel, builder.i32(ranks));
  parallel->set(Attr::Variable, "rank");
  for (ir::Op *op : inside) op->moveToEnd(parallel->body());
  builder.yield();
  ir::Value *rank = parallel->body().addArgument(ir::Type::scalar(ElementType::I32));
  rank->name = "rank";
  return rank;
}

void joinGrid(const ir::Kernel &kernel, ir::Op &grid) {
  ir::Value *rank = addRankVariable(grid, kernel.ranks);
  ir::walk(grid.body(), [&](ir::Op &op) {
    for (size_t index = 0; index < op.operands().size(); ++index)
      if (op.operand(index)->definedBy(OpKind::Rank)) op.setOperand(index, rank);
    if (!ir::isAccess(op) || kernel.isAcross(op.operand(0))) return;
    ir::Access access = ir::Access::of(op);
    access.axes.insert(access.axes.begin(), {rank});
    access.applyTo(op);
  });
}

void addRankAxis(ir::Op &tensor, int ranks) {
  ir::Values extents = {ir::Builder(&tensor).i32(ranks)};
  llvm::append_range(extents, tensor.operands());
  tensor.setOperands(extents);
  Shape &shape = tensor.result()->type.shape;
  shape.insert(shape.begin(), ranks);
}

} // namespace

std::unique_ptr<ir::Kernel> joinRanks(const ir::Kernel &kernel, Diagnostics &diagnostics) {
  std::unique_ptr<ir::Kernel> joined = kernel.clone();
  for (ir::Op *op : ir::collect(joined->body)) {
    if (op->is(OpKind::Grid)) joinGrid(*joined, *op);
    if (op->is(OpKind::Extent) && !joined->parameters[op->integer(Attr::Parameter)].across)
      op->set(Attr::Axis, op->integer(Attr::Axis) + 1);
    if (!op->is(OpKind::Parameter) && !op->is(OpKind::Temp)) continue;
    const ir::Value *tensor = op->result();
    if (!tensor->type.isTensor() || joined->isAcross(tensor)) continue;
    if (tensor->type.rank() == tk::kMaxRank) {
      diagnostics.error(op->location, "bad-rank",
                        fmt::format("to run all ranks at once, `{}` needs one more axis, so it may "
                                    "have at most {} of its own",
                                    tensor->name, tk::kMaxRank - 1));
      return nullptr;
    }
    addRankAxis(*op, kernel.ranks);
    if (op->is(OpKind::Parameter))
      joined->parameters[op->integer(Attr::Parameter)].type = tensor->type;
  }
  for (ir::Parameter &parameter : joined->parameters) parameter.across = false;
  return joined;
}

Binding joinRanks(const ir::Kernel &kernel, Binding binding) {
  for (auto [parameter, shape] : llvm::zip_equal(kernel.parameters, binding.shapes))
    if (parameter.type.isTensor() && !parameter.across) shape.insert(shape.begin(), kernel.ranks);
  return binding;
}

} // namespace tkc::interp
