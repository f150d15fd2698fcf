#include "passes/channels/SlotFiller.h"

#include "passes/analysis/Prefetch.h"
#include "passes/layouts/Staging.h"
#include "targets/TensorInstruction.h"

#include <fmt/format.h>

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

} // namespace

using enum OpKind;

bool feedsProduct(const Value *shared) {
  return llvm::any_of(shared->uses(), [](ir::Use use) { return !use.op->is(Read); });
}

std::optional<int> SlotFiller::multicastVariable(const Op &load) const {
  const Schedule &schedule = grid_.schedule;
  const SharedLayout &memory = *load.result()->type.sharedLayout;
  const bool scales = isScales(grid_, load);
  if (schedule.cluster == 1 || whyNotBulk(grid_, load, memory) || load.has(Attr::Windows) ||
      (schedule.pair && (load.has(Attr::Axis) || !feedsProduct(load.result()))))
    return std::nullopt;
  for (const int variable : {schedule.clusterVariable, schedule.pairsVariable}) {
    const int64_t parts = schedule.clusterAlong(variable);
    if (variable >= 0 && boxRows(memory, parts) > 0 &&
        (!scales || memory.rows() % (parts * kAtomRows) == 0) &&
        !((origins_.inputs(load) | origins_.control(load)) & Origins::variable(variable)))
      return variable;
  }
  return std::nullopt;
}

void SlotFiller::fill(Builder &b, const Op &load, Value *to, Op &commit, bool multiplied) {
  const SharedLayout &memory = *to->type.sharedLayout;
  const Obstacle obstacle = whyNotBulk(grid_, load, memory);
  if (!obstacle) return fillInBulk(b, load, to, commit, multiplied, false);
  const bool tests = fillIfAligned(b, load, to, commit, multiplied);
  if (!tests && copy(b, load, to, multiplied, true)) commit.set(Attr::Async, 1);
  if (!grid_.target->hasTma) return;
  if (hinted(load, HintKind::Bulk) == 1 && !tests)
    grid_.refuse(*load.hint(HintKind::Bulk), obstacle.why);
  else if (tileBytes(to->type) > kSmallTileBytes)
    grid_
        .remark(load, "not-bulk",
                fmt::format("`{}` is {}: {}", load.operand(0)->name,
                            tests ? "loaded fast only if a test at run time allows"
                                  : "not loaded by TMA",
                            obstacle.why))
        .help(obstacle.fix);
}

bool SlotFiller::fillIfAligned(Builder &b, const Op &load, Value *to, Op &commit, bool multiplied) {
  constexpr int kAlignmentBits = 128;
  const SharedLayout &memory = *to->type.sharedLayout;
  Access access = Access::of(load);
  const ir::TensorFacts tensor = grid_.facts(access.tensor);
  const int64_t unit = kAlignmentBits / memory.elementBits, length = memory.shape[memory.inner];
  if (!tensor.aligned || tensor.unitAxis < 0 || access.axisOf(memory.inner) != tensor.unitAxis ||
      access.gathers() || memory.rows() == 1 || length % unit != 0 ||
      tileBytes(to->type) <= kSmallTileBytes)
    return false;
  ir::AxisIndex &along = access.axes[tensor.unitAxis];
  if (!along.windowed() && Facts().of(along.index).divisor % unit == 0) return false;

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
  plain->hints = load.hints;
  if (!whyNotBulk(grid_, *plain, memory))
    fillInBulk(fast, *plain, to, commit, multiplied, true);
  else if (copy(fast, *plain, to, multiplied, true))
    commit.set(Attr::Async, 1);
  plain->erase();
  if (copy(slow, load, to, multiplied, true)) commit.set(Attr::Async, 1);
  return true;
}

void SlotFiller::fillInBulk(Builder &b, const Op &load, Value *to, Op &commit, bool multiplied,
                            bool alone) {
  const SharedLayout &memory = *to->type.sharedLayout;
  const std::optional<int> variable = alone ? std::nullopt : multicastVariable(load);
  const int64_t parts = variable ? grid_.schedule.clusterAlong(*variable) : 1,
                rows = boxRows(memory, parts);
  const BulkAccess bulk(grid_, b, load, memory, rows);
  Builder issuer = b;
  if (bulk.guard()) {
    Op *branch = branchOn(b, bulk.guard());
    Builder otherwise(branch->body(1).back());
    copy(otherwise, load, to, multiplied, false);
    issuer = Builder(branch->body(0).back());
  }
  if (grid_.schedule.fillingWarps() > 1) {
    Value *warp = issuer.value(WarpIndex, {}, Type::scalar(ElementType::I32));
    issuer =
        Builder(branchOn(issuer, issuer.elementwise(Eq, {warp, issuer.i32(0)}))->body(0).back());
  }
  // Neighbours read at the same time.
  Value *once = alone ? grid_.host().constant(ElementType::Bool, 0)
                      : readOnce(load, std::max<int64_t>(parts, 2));
  Op *first = issueBoxes(issuer, load, bulk, to, commit, variable, rows, once);
  Op &announcer = first->parent() == commit.parent() ? commit : *first;
  announcer.set(Attr::Bytes,
                announcer.integer(Attr::Bytes) + product(memory.shape) * memory.elementBits / 8);
}

Op *SlotFiller::issueBoxes(Builder &b, const Op &load, const BulkAccess &bulk, Value *to,
                           const Op &commit, std::optional<int> variable, int64_t rows,
                           Value *once) {
  const Schedule &schedule = grid_.schedule;
  const int64_t parts = variable ? schedule.clusterAlong(*variable) : 1;
  const SharedLayout &memory = *to->type.sharedLayout;
  const int64_t share = memory.rows() / parts,
                rowBytes = memory.panelWidth() * memory.elementBits / 8;
  Values origin = bulk.origin();
  if (parts > 1 || load.has(Attr::Axis)) {
    Value *rank = rankAlong(b, schedule, variable.value_or(schedule.clusterVariable));
    const auto dim = static_cast<int>(load.integer(Attr::Axis, rowDim(memory)));
    origin =
        bulk.shifted(b, origin, dim, b.elementwise(Mul, {rank, b.i32(memory.shape[dim] / parts)}));
    if (parts > 1) to = slot(b, to, rank, share * rowBytes, to->type);
  }

  Op *first = nullptr;
  for (int64_t panel = 0; panel < memory.panels(); ++panel)
    for (int64_t row = 0; row < share; row += rows) {
      const int64_t offsetBytes =
          panel * memory.panelStride() * memory.elementBits / 8 + row * rowBytes;
      Values operands = {bulk.map(), subview(b, to, offsetBytes, to->type), commit.operand(0),
                         commit.operand(1), once};
      llvm::append_range(
          operands,
          bulk.inUnitsOfMap(b, bulk.shifted(b, bulk.shifted(b, origin, rowDim(memory), b.i32(row)),
                                            memory.inner, b.i32(panel * memory.panelWidth()))));
      Op *box = b.create(BulkLoad, operands);
      if (variable) box->set(Attr::Multicast, parts).set(Attr::Span, schedule.rankStep(*variable));
      if (!first) first = box;
    }
  return first;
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
  once = host.elementwise(
      And, {host.elementwise(Le, {readers, host.number(number, static_cast<double>(sharers))}),
            host.elementwise(
                Gt, {bytes, host.number(number, static_cast<double>(grid_.target->l2Bytes) / 2)})});
  once->name = load.operand(0)->name + "_read_once";
  return once;
}

bool SlotFiller::copy(Builder &b, const Op &load, Value *to, bool multiplied,
                      bool mayBeAsync) const {
  constexpr int kChunkBits = 128, kLeastAsyncBits = 32;
  Access access = Access::of(load);
  access.data = to;
  const SharedLayout &memory = *to->type.sharedLayout;
  const int bits = memory.elementBits;
  int64_t vector = std::gcd<int64_t>(kChunkBits / bits, memory.shape[memory.inner]);
  const ir::TensorFacts facts = grid_.facts(access.tensor);
  const bool aligned = facts.aligned && memory.rows() > 1 &&
                       access.axisOf(memory.inner) == facts.unitAxis &&
                       !access.axes[facts.unitAxis].windowed() &&
                       Facts().of(access.axes[facts.unitAxis].index).divisor % vector == 0;
  if (!aligned && bits >= kLeastAsyncBits) vector = 1;
  // A product that reads shared memory by itself would take the words unrounded.
  if (to->type.element == ElementType::TF32 && multiplied && grid_.mma().async) mayBeAsync = false;
  const bool async = mayBeAsync && (aligned || vector == 1) && vector * bits >= kLeastAsyncBits;
  Op *op = b.access(Copy, access);
  op->set(Attr::Vector, vector).set(Attr::Warps, Ints{grid_.schedule.fillingWarps()});
  if (async) {
    op->set(Attr::Async, 1);
    return true;
  }
  if (const int64_t batch = chunksInFlight(grid_.schedule, product(memory.shape) / vector, vector);
      batch > 1)
    op->set(Attr::Most, batch);
  if (multiplied && grid_.mma().async) b.create(Fence);
  return false;
}

} // namespace tkc::passes
