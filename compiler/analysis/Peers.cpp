#include "analysis/Peers.h"

namespace tkc::passes {

llvm::SmallVector<TensorUse> tensorUsesIn(const ir::Kernel &kernel, Op &op) {
  llvm::SmallVector<TensorUse> uses;
  ir::walk(op, [&](Op &each) {
    if (each.is(OpKind::Temp) && each.has(Attr::Bits))
      uses.push_back({&each, each.result(), true, false});
    if (!ir::isAccess(each)) return;
    const Access access = Access::of(each);
    const ir::AxisIndex &slice = access.axes.front();
    const bool own = slice.index->definedBy(OpKind::Rank) && slice.dim < 0 && !slice.windowed();
    uses.push_back(
        {&each, access.tensor, !each.is(OpKind::Load), kernel.reachesPeers(access.tensor) && !own});
  });
  return uses;
}

Op *neighbourBefore(const Op &grid) {
  using enum OpKind;
  Op *op = grid.previous();
  while (op && (op->has(ir::kPure) || llvm::is_contained({Temp, Require, Estimate}, op->kind)))
    op = op->previous();
  return op && op->is(Grid) ? op : nullptr;
}

/// ParallelKittens reports that 15 SMs fill an H100's NVLink, which is about an eighth of them.
Value *copyingSms(Builder &host) {
  constexpr int64_t kShare = 8;
  Value *sms = host.value(OpKind::SmCount, {}, Type::scalar(ElementType::I32));
  return host.elementwise(
      OpKind::Max, {host.elementwise(OpKind::FloorDiv, {sms, host.i32(kShare)}), host.i32(1)});
}

} // namespace tkc::passes
