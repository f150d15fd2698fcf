#include "schedule/Price.h"

#include "analysis/Runs.h"
#include "ir/Mma.h"
#include "layout/Algebra.h"
#include "lower/async/StorePieces.h"
#include "lower/async/TensorMemory.h"
#include "lower/place/GuessMaxima.h"
#include "schedule/Instructions.h"
#include "targets/Latencies.h"
#include "transform/Induction.h"
#include "transform/MultiplyAdds.h"

#include <cmath>
#include <deque>

namespace tkc::passes {
namespace {

using enum OpKind;

constexpr double kSchedulers = 4;
/// How often a branch without MMAs is taken to run.
constexpr double kRareBranch = 0.25;
/// How often a guessed maximum is taken to be too small.
constexpr double kMissedGuess = 1 / kTypicalIterations;
/// What shows of an item's end if the next item's MMAs run under it.
constexpr double kExposedEnd = 0.25;
/// The cycles that an instruction adds to a chain of dependent work.
constexpr double kChainedCycles = 1.2;
/// Instructions for a chunk of a copy, by cp.async and through registers, and for a `receive`.
constexpr double kAsyncCopyInstructions = 10, kCopyInstructions = 40, kReceiveInstructions = 6;
constexpr double kChunksInFlight = 4;
/// An MMA with fewer columns takes as long as one with this many.
constexpr int64_t kLeastColumns = 32;
/// The depth of one step of a 16-bit MMA, whose rate the target gives.
constexpr double kStepDepth = 16;

bool isSeldomAligned(const Op &copy) {
  if (!copy.has(Attr::Shifted)) return false;
  const Access access = Access::of(copy);
  return startsAnywhere(copy, access.axisOf(access.data->type.sharedLayout->inner),
                        copy.integer(Attr::Vector));
}

/// Whether `op` is done only for a write to tensor memory that a warp may skip.
bool isForSkippedWrite(const Op &op) {
  if (op.is(TmemWrite)) return op.operands().size() > 2;
  if (!op.is(TmemRead) && !op.has(ir::kElementwise)) return false;
  const llvm::ArrayRef<ir::Use> uses = op.result()->uses();
  return uses.size() == 1 && uses.front().op->parent() == op.parent() &&
         (!uses.front().op->is(TmemWrite) || uses.front().index == 1) &&
         isForSkippedWrite(*uses.front().op);
}

bool multiplies(const Block &block) { return containsOp(block, Mma) || containsOp(block, Issue); }

class Pricer {
public:
  Pricer(const GridContext &grid, const SharedMemoryPlan &memory)
      : grid_(grid), memory_(memory), warps_(static_cast<double>(grid.schedule.warps)) {}

  Price price(const Block &block) {
    add(block, 1);
    if (ir::isLoop(*block.parent())) waitForLastIteration();
    const auto ctas = static_cast<double>(grid_.schedule.ctas);
    const Rates &rates = grid_.target->rates;
    const double perScheduler = std::max(1.0, warps_ / kSchedulers);
    if (inStep_ && tensor_ > 0) chain_ += tensor_ * (1 - 1 / static_cast<double>(grid_.groups()));
    const double special = special_ * latency::kSpecialFunction * perScheduler;
    result_.boundBySpecialFunctions = tensor_ > 0 && special >= tensor_;
    result_.units = {
        {"tensor cores", tensor_ * ctas},        {"issue", issued_ * perScheduler * ctas},
        {"special functions", special * ctas},   {"shared memory", shared_ * ctas},
        {"L2", l2Bytes_ / rates.l2Bytes * ctas}, {"dependent work", chain_, Price::Unit::Chain}};
    if (!unreleased_.empty()) starved_ = std::max(starved_, latency::kLoad);
    // Other CTAs work while one stalls, but other tasks wait for it.
    const double stalls = starved_ / (grid_.schedule.tasks > 1 ? 1 : ctas);
    ringBound_ = std::max(ringBound_, copying_);
    // A shallow ring leaves part of each load's latency exposed.
    result_.cycles =
        std::max(softMaximum(result_.units, grid_.schedule.tensorMemory) + stalls, ringBound_);
    result_.stalls = stalls;
    result_.units.push_back({"latency", std::max(stalls, ringBound_), Price::Unit::Latency});
    if (overlaps_ && !result_.loops.empty()) result_.cycles *= kExposedEnd;
    return result_;
  }

private:
  /// A result is not there before the MMAs that the last iteration issued have ended: its own, or
  /// those that this iteration's have to queue behind.
  void waitForLastIteration() {
    for (const auto &[channel, received] : receivedEarly_)
      if (const auto end = results_.find(channel); end != results_.end())
        chain_ = std::max(chain_, end->second + 2 * latency::kMma - received);
    if (awaitsOwnIssue_) chain_ = std::max(chain_, issuer_);
  }

  void add(const Block &block, double share) {
    for (Op &op : block) {
      if (ir::isLoop(op)) {
        Price iteration = Pricer(grid_, memory_).price(*op.blocks().back());
        iteration.loop = &op;
        if (iteration.typical() > 0)
          result_.loops.push_back(std::move(iteration)); // Else it only counts.
      } else if (op.is(If) && fallsBackFromParts(op)) {
        add(op.body(0), share);
      } else if (op.is(If) && isSecondTry(op)) {
        add(op.body(0), share * kMissedGuess);
      } else if (op.is(If)) {
        // Of a branch that chooses TMA where it can, only the likely side is priced.
        if (llvm::any_of(op.body(1), isSeldomAligned)) {
          add(op.body(1), share);
          continue;
        }
        const bool choosesTma =
            ir::isMarked(op, Role::Loader) || op.body(0).front()->has(Attr::Tma);
        add(op.body(0), choosesTma || multiplies(op.body(0)) ? share : share * kRareBranch);
        if (!choosesTma) add(op.body(1), multiplies(op.body(1)) ? share : share * kRareBranch);
      } else {
        const double begin = chain_, tensor = tensor_, l2Bytes = l2Bytes_;
        add(op, grid_.schedule.tensorMemory && isForSkippedWrite(op) ? share * kRareBranch : share);
        if (!op.has(ir::kPure) || chain_ > begin)
          result_.steps.push_back({&op, begin, chain_, tensor_ - tensor,
                                   (l2Bytes_ - l2Bytes) / grid_.target->rates.l2Bytes});
      }
    }
  }

  void issue(double instructions, double special = 0) {
    issued_ += instructions;
    special_ += special;
    chain_ += std::max(instructions * kChainedCycles, special * latency::kSpecialFunction);
  }

  /// A scheduler goes on issuing while its special function unit is busy. So a run of elementwise
  /// work, whose elements do not depend on each other, takes only as long as the busier of the two.
  void issueInRun(double instructions, double special) {
    if (chain_ != run_.end) run_ = {.begin = chain_};
    issue(instructions, special);
    run_.issuing += instructions * kChainedCycles;
    run_.special += special * latency::kSpecialFunction;
    chain_ = run_.end = run_.begin + std::max(run_.issuing, run_.special);
  }

  /// The cards that add two f32 at once also take the extremum of three.
  bool combinesTwo(const Op &op) const {
    return op.has(Attr::Packed) || (op.is(Reduce) && grid_.target->hasPackedF32 &&
                                    op.result()->type.element == ElementType::F32 &&
                                    llvm::is_contained({Min, Max}, ir::combineOf(op)));
  }

  void sendShare(const Op &op) {
    constexpr double kLatency = 1000, kBytesPerCycle = 16;
    chain_ += kLatency + static_cast<double>(tileBytes(op.operand(0)->type)) / kBytesPerCycle;
  }

  static double held(const Value *tile) {
    return static_cast<double>(tile->type.layout->registers());
  }

  void add(Op &op, double share) {
    if (op.has(ir::kElementwise) && op.result()->type.isTile()) {
      const auto [instructions, special] = instructionsFor(*grid_.target, op);
      const double count = held(op.result()) * share * (op.has(Attr::Vote) ? 0.5 : 1);
      return grid_.schedule.tensorMemory ? issueInRun(instructions * count, special * count)
                                         : issue(instructions * count, special * count);
    }
    switch (op.kind) {
    case Mma: return multiply({op});
    case Issue: return issueMma({op}, share);
    case TmemRead:
    case TmemWrite: {
      const double moved = share * held(ir::tileOf(op));
      const auto apart = static_cast<double>(ChannelOp{*ir::channelOf(op.operand(0))}.groups());
      chain_ += moved * warps_ / apart / kSchedulers + share * latency::kShuffle;
      return;
    }
    case Await:
      for (; static_cast<int64_t>(running_.size()) > op.integer(Attr::Pending);
           running_.pop_front())
        chain_ = std::max(chain_, running_.front() + latency::kMma);
      return;
    case Shuffle:
    case Reduce:
    case Scan:
      issue(share * (held(op.operand(0)) / (combinesTwo(op) ? 2 : 1) + 4 * held(op.result())));
      if (!grid_.schedule.tensorMemory ||
          crossesLanes(*op.operand(0)->type.layout, static_cast<int>(op.integer(Attr::Axis))))
        chain_ += share * 2 * latency::kShuffle;
      return;
    case Bitonic: // A key of 64 bits takes three times the instructions.
      return issue(share * held(op.result()) *
                   static_cast<double>(op.integers(Attr::Steps).size()) *
                   (op.result()->type.element == ElementType::U64 ? 4.5 : 1.5));
    case Lookup: return issue(share * 3 * held(op.result()));
    case SendShare: return sendShare(op);
    case Read:
    case Write: return moveShared(op, share);
    case Load:
    case Store:
    case Atomic: return moveGlobal(op, share);
    case TmaLoad: l2Bytes_ += static_cast<double>(ir::TmaOp{op}.boxBytes()); return;
    case Copy: {
      const Type &tile = op.operands().back()->type;
      const double chunks =
          static_cast<double>(tile.elements()) / static_cast<double>(op.integer(Attr::Vector));
      l2Bytes_ += static_cast<double>(tileBytes(tile));
      issued_ += chunks / kLanes / warps_ *
                 (op.has(Attr::Async) ? kAsyncCopyInstructions : kCopyInstructions);
      // Through registers, each thread waits for memory once for every few chunks.
      if (!op.has(Attr::Async))
        copying_ +=
            std::ceil(chunks / static_cast<double>(op.integer(Attr::Threads)) / kChunksInFlight) *
            latency::kLoad;
      return;
    }
    case Acquire:
    case Commit: return handOver(op);
    case Release: return handOver(op), refill(op);
    case Receive: return handOver(op), receive(op, share);
    default: return;
    }
  }

  /// The issuer waits for a slot that the math role has given up earlier in the block.
  void handOver(const Op &step) {
    const ChannelOp channel = ChannelOp::of(step);
    const bool takes = step.is(Acquire) || step.is(Receive);
    if (channel.loads() || takes != ir::isMarked(step, Role::Issuer)) return;
    if (!takes)
      handedOver_[&channel.op] = chain_;
    else if (channel.stages() == 1)
      issuer_ = std::max(issuer_, handedOver_.lookup(&channel.op));
  }

  /// A ring with no slot to spare is refilled while the issuer has other work. That bounds an
  /// iteration by the load, and the time for which MMAs hold the slot.
  void refill(const Op &release) {
    const auto ring = unreleased_.find(release.operand(0)->def());
    if (ring == unreleased_.end() || !ring->second) return;
    ringBound_ = std::max(ringBound_, issuer_ - *ring->second + latency::kLoad);
    unreleased_.erase(ring);
  }

  void receive(const Op &op, double share) {
    const ChannelOp channel = ChannelOp::of(op);
    if (!ir::isMarked(op, Role::Issuer)) issue(kReceiveInstructions);
    if (const auto end = results_.find(&channel.op); end != results_.end()) {
      chain_ = std::max(chain_, end->second + share * 2 * latency::kMma);
      awaitsOwnIssue_ = true;
    } else if (channel.producer() == Role::Issuer) {
      receivedEarly_.try_emplace(&channel.op, chain_);
    }
    overlaps_ |= channel.inTensorMemory() && channel.stages() > 1 && !enclosingLoop(op);
    if (!channel.loads()) return;
    const auto ahead = static_cast<double>(memory_.stages(channel.op) - channel.stages());
    if (ahead == 0 && !channel.perItem() && channel.consumers() == Role::Issuer)
      unreleased_[&channel.op] = std::nullopt;
    else if (ahead == 0)
      starved_ = std::max(starved_, channel.perItem() ? 2 * latency::kLoad : latency::kLoad);
    else
      ringBound_ =
          std::max(ringBound_, latency::kLoad / ahead / static_cast<double>(grid_.schedule.ctas));
  }

  void multiply(const ir::MmaOp &mma) {
    const MmaTiling tiling = mma.tiling();
    if (!grid_.mma().async) return multiplyInWarps(mma);
    const auto groups = static_cast<double>(grid_.groups());
    const auto count = static_cast<double>(tiling.slabs * tiling.strips * mma.steps());
    const double cycles =
        count *
        static_cast<double>(tiling.rows * std::max<int64_t>(tiling.columns, kLeastColumns)) *
        kStepDepth / grid_.target->rates.tensorMacs16Bit;
    tensor_ += cycles * groups;
    for (const size_t side : {ir::MmaOp::kLeft, ir::MmaOp::kRight})
      if (mma.operand(side)->type.isShared())
        shared_ += count * groups * static_cast<double>(mma.instructionExtent(side)) *
                   kMmaStepBytes / grid_.target->rates.sharedBytes;
    issue(3 * count);
    running_.push_back(std::max(chain_, running_.empty() ? 0 : running_.back()) + cycles);
  }

  /// An instruction takes as long whatever its rows, and no longer for a wide step.
  void issueMma(const ir::MmaOp &mma, double share) {
    const MmaTiling tiling = mma.tiling();
    const Rates &rates = grid_.target->rates;
    const int64_t parts = mma.op.has(Attr::Group) ? 1 : tiling.rowParts;
    const double slabSteps = share * static_cast<double>(parts * tiling.slabs * mma.steps());
    const auto columns = static_cast<double>(tiling.allColumns());
    const double cycles = slabSteps * grid_.mma().rows * std::max<double>(columns, kLeastColumns) *
                          kStepDepth / rates.tensorMacs16Bit;
    const double lines =
        columns / (grid_.schedule.pair ? 2 : 1) +
        (mma.operand(ir::MmaOp::kLeft)->type.isShared()
             ? static_cast<double>(tiling.rows) * columns / static_cast<double>(tiling.span)
             : 0);
    tensor_ += cycles;
    if (!mma.op.has(Attr::StepBytes))
      shared_ += slabSteps * lines * kMmaStepBytes / rates.sharedBytes;
    for (const Value *operand : mma.op.operands().take_front(2))
      if (const auto ring = unreleased_.find(ir::channelOf(operand)); ring != unreleased_.end())
        ring->second = ring->second.value_or(issuer_);
    issuer_ += cycles;
    // The chain is the first group's.
    if (mma.op.integer(Attr::Group) == 0) results_[ir::channelOf(mma.op.operand(2))] = issuer_;
  }

  /// Each warp has the tensor core of its scheduler, and reads each fragment once for a step.
  void multiplyInWarps(const ir::MmaOp &mma) {
    const MmaTiling tiling = mma.tiling();
    const auto steps = static_cast<double>(mma.steps());
    const double count = steps * static_cast<double>(tiling.slabs * tiling.strips);
    const double cycles = count * static_cast<double>(tiling.rows * tiling.columns) * kStepDepth /
                          grid_.target->rates.warpMacs16Bit;
    const int64_t lines =
        tiling.strips * tiling.columns +
        (mma.operand(ir::MmaOp::kLeft)->type.isShared() ? tiling.slabs * tiling.rows : 0);
    const double reads =
        steps * static_cast<double>(lines) * kMmaStepBytes / grid_.target->rates.sharedBytes;
    tensor_ += cycles * warps_;
    shared_ += reads * warps_;
    issued_ += count + reads / 4;
    chain_ += cycles * kSchedulers;
  }

  void moveShared(const Op &op, double share) {
    const SharedLayout &memory = *op.operand(0)->type.sharedLayout;
    const Value *tile = ir::tileOf(op);
    const SharedRegion region = ir::regionOf(op);
    const SharedAccess access = planReorderedAccess(*tile->type.layout, memory, region,
                                                    op.is(Read) || grid_.target->hasStoreMatrix);
    const double count = share * held(tile) / static_cast<double>(access.width);
    issue(2 * count);
    shared_ += count * warps_ * static_cast<double>(bankCycles(access, memory, region));
    if (op.is(Write) && !ir::channelOf(op.operand(0))) {
      starved_ += share * latency::kBarrier;
      inStep_ |= share == 1;
    }
  }

  void moveGlobal(const Op &op, double share) {
    constexpr double kSectorBytes = 32;
    const Value *tile = op.is(Load) ? op.result() : op.operands().back();
    if (op.is(Load) && tile->type.isTile() && !std::exchange(loads_, true))
      starved_ += share * latency::kLoad;
    if (!tile->type.isTile()) return;
    const auto bytes = share * static_cast<double>(tileBytes(tile->type));
    if (op.has(Attr::Tma)) {
      l2Bytes_ += bytes / 2;
      return issue(share * held(tile) / 2);
    }
    if (op.has(
            Attr::Staged)) { // A read and a store for each element, in runs that straddle sectors.
      l2Bytes_ += 1.5 * bytes;
      return issue(share * 4 * held(tile));
    }
    const int inner = grid_.contiguousDim(op);
    const Layout &layout = *tile->type.layout;
    const double runBytes = static_cast<double>(coalescedBits(tile->type, inner)) / 8;
    // Single atomics visit a sector once for each element of a thread's run, and each visit is
    // slow.
    if (op.is(Atomic) && !grid_.target->hasVectorAtomics)
      l2Bytes_ += 2 * bytes * static_cast<double>(registerRun(layout, inner));
    else
      l2Bytes_ += bytes * std::max(1.0, 2 * kSectorBytes / runBytes);
    issue(share * 3 * held(tile) / static_cast<double>(registerRun(layout, inner)));
  }

  const GridContext &grid_;
  const SharedMemoryPlan &memory_;
  double warps_;
  double tensor_ = 0, issued_ = 0, special_ = 0, shared_ = 0, l2Bytes_ = 0, chain_ = 0;
  double starved_ = 0;   ///< While every warp of the CTA waits.
  double ringBound_ = 0; ///< The least that an iteration can take, given how far ahead loads run.
  double copying_ = 0;   ///< What the threads that fill rings spend waiting for memory.
  struct {
    double begin = 0, end = 0, issuing = 0, special = 0;
  } run_; ///< The latest run of elementwise work on the chain.
  bool loads_ = false;
  bool inStep_ = false; ///< The groups meet at a barrier, so none works under another's MMAs.
  std::deque<double> running_;                    ///< When each MMA ends.
  double issuer_ = 0;                             ///< When the MMAs issued so far end.
  llvm::DenseMap<const Op *, double> results_;    ///< When each buffer's last MMA ends.
  llvm::DenseMap<const Op *, double> handedOver_; ///< When the math role gives each buffer up.
  /// The issuer's rings that have no slot to spare, and when an MMA first read each.
  llvm::DenseMap<const Op *, std::optional<double>> unreleased_;
  /// When the math role takes each result that an earlier iteration issued.
  llvm::DenseMap<const Op *, double> receivedEarly_;
  bool awaitsOwnIssue_ = false; ///< It takes one that this iteration issued.
  bool overlaps_ = false;       ///< The next item's MMAs run under this one's end.
  Price result_;
};

} // namespace

double Price::typical() const {
  double total = cycles;
  for (const Price &iteration : loops) {
    const Op *loop = iteration.loop;
    const std::optional<int64_t> count = isRemainder(*loop) ? 1
                                         : ir::isUnbounded(*loop)
                                             ? std::nullopt
                                             : ir::constantInt(loop->operand(0));
    total += (count ? static_cast<double>(*count) : kTypicalIterations) * iteration.typical();
  }
  return total;
}

/// With tensor memory, the warps that compute neither start MMAs nor hold their results, so the
/// units get in each other's way less. The power is the least at which FlashAttention-4's loop is
/// priced no slower than its whole kernel was measured to run; see docs/blackwell.md.
double softMaximum(llvm::ArrayRef<Price::Unit> units, bool inTensorMemory) {
  double powers = 0;
  for (const Price::Unit &unit : units)
    if (unit.kind != Price::Unit::Latency) powers += std::pow(unit.cycles, inTensorMemory ? 4 : 3);
  return inTensorMemory ? std::sqrt(std::sqrt(powers)) : std::cbrt(powers);
}

Price priceBlock(const GridContext &grid, const SharedMemoryPlan &memory, const Block &block) {
  return Pricer(grid, memory).price(block);
}

} // namespace tkc::passes
