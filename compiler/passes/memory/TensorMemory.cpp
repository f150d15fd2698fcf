#include "passes/memory/TensorMemory.h"

#include "passes/analysis/Origins.h"
#include "targets/Fragments.h"

#include <bit>

namespace tkc::passes {

Obstacle whyNoTensorMemory(const GridContext &grid) {
  if (grid.target->tensorMemory.columns == 0) return "this GPU has none";
  if (hinted(*grid.op, HintKind::TensorMemory) == 0)
    return {"a hint says not to", "remove `tensor_memory = False`"};
  const Origins origins(grid);
  for (const Op *op : ir::collect(grid.body())) {
    if (!op->is(OpKind::Matmul) && !op->is(OpKind::Mma)) continue;
    if (isInteger(op->operand(0)->type.element))
      return {"it takes no products of integers", "multiply `e4m3` or `bf16`"};
    if (origins.control(*op) & Origins::kMath)
      return {"whether a product runs depends on a tile, which the role that issues it cannot see",
              "compute conditions from scalars, which read-only tensors may supply"};
  }
  return {};
}

Op *newProductChannel(Builder &b, const std::string &name) {
  Op *channel = b.create(OpKind::Channel, {}, Type{Type::Kind::Channel});
  channel->set(Attr::Stages, 1).set(Attr::Issuer, 1).result()->name = name + "_ring";
  return channel;
}

TensorMemoryPlan::TensorMemoryPlan(const GridContext &grid) {
  int64_t scales = 0;
  ir::walk(grid.body(), [&](const Op &op) {
    if (op.is(OpKind::Tmem) && op.operands().empty())
      scales = std::max(scales, op.integer(Attr::Columns));
    if (!op.is(OpKind::Channel) || !op.has(Attr::Columns)) return;
    offsets_[&op] = columns_;
    columns_ += op.integer(Attr::Stages) * op.integer(Attr::Columns);
  });
  offsets_[nullptr] = columns_;
  columns_ += scales;

  const Target::TensorMemory &memory = grid.target->tensorMemory;
  const Schedule &schedule = grid.schedule;
  const bool mayExclude = schedule.exclusive && schedule.ctas == 1;
  limit_ = mayExclude ? memory.exclusiveColumns
                      : static_cast<int64_t>(
                            std::bit_floor(static_cast<uint64_t>(memory.columns / schedule.ctas)));
  exclusive_ =
      mayExclude && (columns_ >= memory.columns || hinted(*grid.op, HintKind::Exclusive) == 1);
}

int64_t TensorMemoryPlan::allocated() const {
  const int64_t whole = roundUp(columns_, kColumnAlignment);
  return exclusive_ ? whole : static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(whole)));
}

int64_t TensorMemoryPlan::offset(const Op &tmem) const {
  return offsets_.at(tmem.operands().empty() ? nullptr : tmem.operand(0)->def());
}

} // namespace tkc::passes
