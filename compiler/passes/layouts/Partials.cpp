#include "passes/layouts/Partials.h"

#include "layout/Algebra.h"
#include "passes/layouts/Staging.h"

namespace tkc::passes {
namespace {

using enum OpKind;
using Batch = llvm::SmallVector<Partial, 2>;

/// Moves the batch's reads, and the arithmetic on them, past the write of `next`, if nothing else
/// before it needs them.
bool join(Batch &batch, const Partial &next) {
  constexpr size_t kLargestBatch = 8;
  if (batch.size() == kLargestBatch || next.write->parent() != batch.front().read->parent())
    return false;
  llvm::SmallPtrSet<const Value *, 16> waiting;
  for (const Partial &partial : batch) waiting.insert(partial.read->result());
  const auto waits = [&](const Value *value) { return waiting.contains(value); };
  llvm::SmallVector<Op *> delayed;
  for (Op *op = batch.back().read->next(); op != next.read; op = op->next()) {
    if (llvm::none_of(op->operands(), waits) && llvm::none_of(ir::capturedValues(*op), waits))
      continue;
    if (!op->has(ir::kPure)) return false;
    waiting.insert_range(op->results());
    delayed.push_back(op);
  }
  for (const Partial &partial : batch) partial.read->moveBefore(next.read);
  for (Op *op : llvm::reverse(delayed)) op->moveAfter(next.read);
  batch.push_back(next);
  return true;
}

void sendToCluster(const GridContext &grid, const Batch &batch) {
  const Schedule &schedule = grid.schedule;
  const bool repeats = enclosingLoop(*batch.front().write) != nullptr;
  const std::string name = describe(batch.front().write->operand(1));
  const Type number = Type::scalar(ElementType::I32);
  Builder top(grid.body().front()), sender(batch.front().write), reader(batch.front().read);
  top.location = sender.location;
  Value *channel = top.create(Channel, {}, Type{Type::Kind::Channel})
                       ->set(Attr::Stages, repeats ? 2 : 1)
                       .set(Attr::Arrivals, Ints{1, schedule.warps})
                       .set(Attr::Multicast, schedule.spread)
                       .result();
  channel->name = name + "_ring";
  Value *empty = sender.value(Acquire, channel, number);
  Value *full = reader.value(Receive, channel, number);
  empty->name = full->name = name + "_slot";

  int64_t bytes = 0;
  for (const auto [write, read] : batch) {
    const Value *scratch = write->operand(0);
    Value *buffer = top.value(Alloc, channel, scratch->type);
    buffer->name = describe(write->operand(1)) + "_slots";
    write->setOperand(0, slot(sender, buffer, empty, slotBytes(buffer), buffer->type));
    read->setOperand(0, slot(reader, buffer, full, slotBytes(buffer), buffer->type));
    bytes += tileBytes(buffer->type);
  }
  Value *warp = sender.elementwise(
      Mod, {sender.value(WarpIndex, {}, number), sender.i32(schedule.warps / schedule.spread)});
  const Op *leads = branchOn(sender, sender.elementwise(Eq, {warp, sender.i32(0)}));
  Builder(leads->body(0).back()).create(Commit, {channel, empty})->set(Attr::Bytes, bytes);
  if (repeats) Builder::after(batch.back().read).create(Release, {channel, full});
}

} // namespace

Layout layoutForPartials(const Layout &result, int axis, int64_t parts) {
  constexpr int64_t kRun = 4, kFew = 16;
  int64_t lanes = 1;
  if (parts > kFew && result.lane() == Digits{Digit::copies(kLanes)})
    while (lanes < kLanes && parts % (2 * lanes * kRun) == 0) lanes *= 2;
  if (lanes == 1) return grown(result, axis, parts);
  Digits reg = result.reg();
  reg.insert(reg.begin(), {kRun, axis, 1});
  const Digits lane = {{lanes, axis, kRun}, Digit::copies(kLanes / lanes)};
  return grown(Layout(result.rank(), reg, lane, result.warp()), axis, parts);
}

void batchPartials(const GridContext &grid, llvm::ArrayRef<Partial> partials) {
  std::vector<Batch> batches;
  for (const Partial &partial : partials)
    if (batches.empty() || !join(batches.back(), partial)) batches.push_back({partial});
  const auto inWords = [](const Partial &partial) {
    return bitWidth(partial.read->result()->type.element) == 32;
  };
  for (const Batch &batch : batches)
    if (grid.schedule.spread > 1 && llvm::all_of(batch, inWords)) sendToCluster(grid, batch);
}

} // namespace tkc::passes
