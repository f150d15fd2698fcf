#include "lower/async/TensorMemory.h"

#include "targets/Fragments.h"

#include <bit>

namespace tkc::passes {

TensorMemoryPlan::TensorMemoryPlan(const GridContext &grid) {
  int64_t scales = 0;
  ir::walk(grid.body(), [&](const Op &op) {
    if (op.is(OpKind::Tmem) && op.operands().empty())
      scales = std::max(scales, op.integer(Attr::Columns));
    if (!op.is(OpKind::Channel) || !op.has(Attr::Columns) || !op.operands().empty()) return;
    offsets_[&op] = columns_;
    columns_ += ChannelOp{op}.allColumns();
  });
  offsets_[nullptr] = columns_;
  columns_ += scales;

  const Target::TensorMemory &memory = grid.target->tensorMemory;
  const Schedule &schedule = grid.schedule;
  const bool mayExclude = schedule.mayExclude && schedule.ctas == 1;
  limit_ = mayExclude ? memory.exclusiveColumns
                      : static_cast<int64_t>(
                            std::bit_floor(static_cast<uint64_t>(memory.columns / schedule.ctas)));
  exclusive_ = mayExclude && (columns_ >= memory.columns || schedule.exclusive);
}

int64_t TensorMemoryPlan::allocated() const {
  const int64_t whole = roundUp(columns_, kColumnAlignment);
  return exclusive_ ? whole : static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(whole)));
}

int64_t TensorMemoryPlan::offset(const Op &tmem) const {
  return offsets_.at(tmem.operands().empty() ? nullptr : &ChannelOp::of(tmem).columnsOwner());
}

} // namespace tkc::passes
