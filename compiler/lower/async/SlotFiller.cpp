#include "lower/async/SlotFiller.h"

#include "analysis/Effects.h"
#include "analysis/GatheredRuns.h"
#include "analysis/Occupancy.h"
#include "analysis/Tma.h"
#include "targets/TensorInstruction.h"
#include "targets/Tma.h"
#include "transform/Hoist.h"
#include "transform/Staging.h"

#include <numeric>

namespace tkc::passes {
namespace {

/// How many chunks each of a loader's threads can load before it writes them. Until they are
/// packed, the elements take a register each.
int64_t chunksInFlight(const Schedule &schedule, int64_t chunks, int64_t elements) {
  constexpr int64_t kMostElements = 64, kAddressRegisters = 40;
  if (!schedule.hasLoader()) return 1;
  const int64_t each = ceilDiv(chunks, schedule.loaderWarps * kLanes),
                room = std::clamp(schedule.loaderRegisters - kAddressRegisters, elements,
                                  kMostElements);
  return ceilDiv(each, ceilDiv(each, room / elements));
}

/// An MMA that reads shared memory by itself would take `tf32` unrounded from cp.async.
bool mayCopyAsync(const GridContext &grid, const Op &load) {
  return load.result()->type.element != ElementType::TF32 || !grid.mma().async ||
         !feedsMma(load.result());
}

} // namespace

using enum OpKind;

bool feedsMma(const Value *shared) {
  return llvm::any_of(shared->uses(), [](ir::Use use) {
    return use.op->is(Subview) ? feedsMma(use.op->result()) : !use.op->is(Read);
  });
}

std::optional<int64_t> SlotFiller::multicastVariable(const Op &load) const {
  const Schedule &schedule = grid_.schedule;
  const SharedLayout &memory = *load.result()->type.sharedLayout;
  const bool scales = isScales(grid_, load);
  if (schedule.cluster == 1 || schedule.access(load).transport != Transport::Tma ||
      (schedule.pair && (load.has(Attr::HalfAxis) || !feedsMma(load.result()))))
    return std::nullopt;
  for (const int64_t variable : {schedule.clusterVariable, schedule.pairsVariable}) {
    const int64_t parts = schedule.clusterAlong(variable);
    if (variable >= 0 && boxRows(memory, parts) > 0 &&
        (!scales || memory.rows() % (parts * kAtomRows) == 0) &&
        !((origins_.inputs(load) | origins_.control(load)) & Origins::variable(variable)))
      return variable;
  }
  return std::nullopt;
}

void SlotFiller::fill(Builder &b, const Op &load, Value *to) {
  const Transport transport = grid_.schedule.access(load).transport;
  if (transport == Transport::Tma && gathersBeyondBox(load))
    fillByRuns(b, load, to);
  else if (transport == Transport::Tma)
    fillByTma(b, load, to, false);
  else if (mayStartUnaligned(grid_, load, *to->type.sharedLayout))
    fillIfAligned(b, load, to, transport == Transport::TmaIfAligned);
  else
    copy(b, load, to, mayCopyAsync(grid_, load));
}

void SlotFiller::fillIfAligned(Builder &b, const Op &load, Value *to, bool byTma) {
  const SharedLayout &memory = *to->type.sharedLayout;
  Access access = Access::of(load);
  const int64_t unit = tma::kAlignmentBits / memory.elementBits,
                length = memory.shape[memory.inner];
  ir::AxisIndex &along = access.axes[access.axisOf(memory.inner)];
  Value *start = along.index;
  if (along.windowed()) {
    start = b.elementwise(Add, {along.offset, start});
    start->def()->set(Attr::Wrap, 1);
  }
  Value *aligned = b.elementwise(And, {start, b.i32(-unit)});
  Value *fits = b.elementwise(Eq, {aligned, start});
  if (along.windowed()) {
    Value *last = b.elementwise(Sub, {along.end, b.i32(length)});
    fits =
        b.elementwise(And, {fits, b.elementwise(And, {b.elementwise(Ge, {along.index, along.begin}),
                                                      b.elementwise(Le, {along.index, last})})});
  }
  along = {aligned, along.dim};
  Op *branch = branchOn(b, fits);
  Builder fast(branch->body(0).back()), slow(branch->body(1).back());
  Op *plain = fast.access(Load, access, load.result()->type);
  byTma ? fillByTma(fast, *plain, to, true) : copy(fast, *plain, to, mayCopyAsync(grid_, load));
  plain->erase();
  copy(slow, load, to, mayCopyAsync(grid_, load));
}

void SlotFiller::fillByTma(Builder &b, const Op &load, Value *to, bool alone) {
  const SharedLayout &memory = *to->type.sharedLayout;
  const std::optional<int64_t> variable = alone ? std::nullopt : multicastVariable(load);
  const int64_t parts = variable ? grid_.schedule.clusterAlong(*variable) : 1,
                rows = boxRows(memory, parts);
  const TmaAccess tma(grid_, b, load, memory, rows);
  Builder issuer = b;
  if (tma.guard()) {
    Op *branch = branchOn(b, tma.guard());
    Builder otherwise(branch->body(1).back());
    copy(otherwise, load, to, false);
    issuer = Builder(branch->body(0).back());
  }
  issuer = inFirstWarps(issuer, 1);
  Value *once = alone ? grid_.host().constant(ElementType::Bool, 0) : readOnce(load, parts);
  if (grid_.schedule.fallsBackToPairs() && variable == grid_.schedule.pairsVariable) {
    // A pair that runs by itself loads the other pairs' shares too.
    Value *ctas = issuer.value(ClusterCtas, {}, Type::scalar(ElementType::I32));
    Value *whole = issuer.elementwise(Eq, {ctas, issuer.i32(grid_.schedule.cluster)});
    whole->name = "whole_cluster";
    Op *branch = branchOn(issuer, whole);
    Builder apart(branch->body(1).back());
    issueBoxes(apart, load, tma, to, std::nullopt, rows, once);
    issuer = Builder(branch->body(0).back());
  }
  issueBoxes(issuer, load, tma, to, variable, rows, once);
}

Builder SlotFiller::inFirstWarps(Builder b, int64_t warps) const {
  if (grid_.schedule.fillingWarps() <= warps) return b;
  Value *warp = b.value(WarpIndex, {}, Type::scalar(ElementType::I32));
  Value *isAmong =
      warps == 1 ? b.elementwise(Eq, {warp, b.i32(0)}) : b.elementwise(Lt, {warp, b.i32(warps)});
  return Builder(branchOn(b, isAmong)->body(0).back());
}

void SlotFiller::fillByRuns(Builder &b, const Op &load, Value *to) {
  const SharedLayout &memory = *to->type.sharedLayout;
  SharedLayout ofRun = memory;
  const int64_t runs = std::exchange(ofRun.shape[0], 1),
                warps = std::gcd(runs, grid_.schedule.fillingWarps()),
                runBytes = ofRun.rows() * memory.panelWidth() * memory.elementBits / 8;
  // Places are looked up before the wait for the slot, which hides how long that takes.
  Builder ahead(ir::slotOf(to)->def()), issuer = inFirstWarps(b, warps);
  Value *first =
      warps > 1 ? ahead.value(WarpIndex, {}, Type::scalar(ElementType::I32)) : ahead.i32(0);
  if (warps > 1) to = slot(issuer, to, first, runBytes, to->type);
  Value *once = readOnce(load, 1);
  for (int64_t run = 0; run < runs; run += warps) {
    const Access access = accessOfRun(ahead, load, ahead.elementwise(Add, {first, ahead.i32(run)}));
    Op *plain = ahead.access(Load, access, Type::tile(to->type.element, ofRun.shape));
    const TmaAccess tma(grid_, ahead, *plain, ofRun, ofRun.rows());
    plain->erase();
    issueRow(issuer, tma, tma.origin(), to, run * runBytes, once);
  }
}

llvm::SmallVector<Op *> SlotFiller::issueRow(Builder &b, const TmaAccess &tma, const Values &origin,
                                             Value *to, int64_t offsetBytes, Value *once) {
  const SharedLayout &memory = *to->type.sharedLayout;
  llvm::SmallVector<Op *> boxes;
  for (int64_t panel = 0; panel < memory.panels(); ++panel) {
    const int64_t panelBytes = panel * memory.panelStride() * memory.elementBits / 8;
    Values operands = {tma.map(), subview(b, to, panelBytes + offsetBytes, to->type),
                       ir::channelOf(to)->result(), ir::slotOf(to), once};
    llvm::append_range(operands,
                       tma.inUnitsOfMap(b, tma.shifted(b, origin, memory.inner,
                                                       b.i32(panel * memory.panelWidth()))));
    boxes.push_back(b.create(TmaLoad, operands));
  }
  return boxes;
}

void SlotFiller::issueBoxes(Builder &b, const Op &load, const TmaAccess &tma, Value *to,
                            std::optional<int64_t> variable, int64_t rows, Value *once) {
  const Schedule &schedule = grid_.schedule;
  const int64_t parts = variable ? schedule.clusterAlong(*variable) : 1;
  const SharedLayout &memory = *to->type.sharedLayout;
  const int64_t share = memory.rows() / parts,
                rowBytes = memory.panelWidth() * memory.elementBits / 8;
  Values origin = tma.origin();
  if (parts > 1 || load.has(Attr::HalfAxis)) {
    Value *rank = rankAlong(b, schedule, variable.value_or(schedule.clusterVariable));
    const auto dim = static_cast<int>(load.integer(Attr::HalfAxis, rowDim(memory)));
    origin =
        tma.shifted(b, origin, dim, b.elementwise(Mul, {rank, b.i32(memory.shape[dim] / parts)}));
    if (parts > 1) to = slot(b, to, rank, share * rowBytes, to->type);
  }

  for (int64_t row = 0; row < share; row += rows)
    for (Op *box : issueRow(b, tma, tma.shifted(b, origin, rowDim(memory), b.i32(row)), to,
                            row * rowBytes, once))
      if (variable)
        box->set(Attr::Multicast, parts).set(Attr::RankStep, schedule.rankStep(*variable));
}

Value *SlotFiller::readOnce(const Op &load, int64_t sharers) {
  Builder host = grid_.host();
  Value *once = host.constant(ElementType::Bool, 0);
  const auto real = [&](Value *count) { return host.cast(count, ElementType::F32); };
  const Type number = Type::scalar(ElementType::F32);
  Value *readers = nullptr;
  for (auto [index, variable] : llvm::enumerate(grid_.variables())) {
    if (origins_.inputs(load) & Origins::variable(index)) continue;
    if (!grid_.onHost(variable->operand(0)) || !enclosingLoop(load)) return once;
    readers = host.elementwise(
        Mul, {readers ? readers : host.number(number, 1), real(variable->operand(0))});
  }
  if (!readers) return once;
  Value *bytes = host.number(number, bitWidth(load.operand(0)->type.element) / 8.0);
  for (Value *extent : load.operand(0)->def()->operands())
    bytes = host.elementwise(Mul, {bytes, real(extent)});
  // Two neighbours read at the same time, but only in the first wave. Later they drift apart.
  Value *together = host.number(number, static_cast<double>(sharers));
  if (sharers == 1 && countsOnHost(grid_)) {
    Value *items = host.number(number, 1);
    for (const Op *variable : grid_.variables())
      items = host.elementwise(Mul, {items, real(variable->operand(0))});
    Value *resident = real(residentClusters(host, 1, grid_.schedule.ctas));
    together = host.elementwise(
        Select, {host.elementwise(Le, {items, resident}), host.number(number, 2), together});
  }
  once = host.elementwise(
      And, {host.elementwise(Le, {readers, together}),
            host.elementwise(
                Gt, {bytes, host.number(number, static_cast<double>(grid_.target->l2Bytes) / 2)})});
  once->name = load.operand(0)->name + "_read_once";
  return once;
}

void SlotFiller::copy(Builder &b, const Op &load, Value *to, bool mayBeAsync) const {
  constexpr int kChunkBits = 128, kLeastAsyncBits = 32, kRegistersOfTwoVectors = 8;
  Access access = Access::of(load);
  access.data = to;
  const SharedLayout &memory = *to->type.sharedLayout;
  const int bits = memory.elementBits;
  int64_t vector = std::gcd<int64_t>(kChunkBits / bits, memory.shape[memory.inner]);
  const ir::TensorFacts facts = grid_.facts(access.tensor);
  const bool aligned = facts.pitched && memory.rows() > 1 &&
                       access.axisOf(memory.inner) == facts.unitAxis &&
                       !access.axes[facts.unitAxis].windowed() &&
                       Ranges().of(access.axes[facts.unitAxis].index).divisor % vector == 0;
  if (!aligned && bits >= kLeastAsyncBits) vector = 1;

  const bool async = mayBeAsync && (aligned || vector == 1) && vector * bits >= kLeastAsyncBits;
  Op *op = b.access(Copy, access);
  op->set(Attr::Vector, vector).set(Attr::Threads, grid_.schedule.fillingWarps() * kLanes);
  // Aligned vectors round each run take an eighth of the loads. They are neighbours' elements too.
  if (!async && !aligned && facts.aligned && vector * bits == kChunkBits && memory.rows() > 1 &&
      !access.gathers() && bitWidth(access.tensor->type.element) == bits &&
      access.axisOf(memory.inner) == facts.unitAxis && !access.axes[facts.unitAxis].windowed() &&
      writesTo(grid_, access.tensor).empty())
    op->set(Attr::Shifted, 1);
  if (async && vector > 1 && !facts.aligned) op->set(Attr::Guarded, 1);
  if (async)
    op->set(Attr::Async, 1);
  else if (const int64_t batch =
               chunksInFlight(grid_.schedule, product(memory.shape) / vector,
                              op->has(Attr::Shifted) ? kRegistersOfTwoVectors : vector);
           batch > 1)
    op->set(Attr::Batch, batch);
}

} // namespace tkc::passes
