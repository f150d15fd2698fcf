// Issues the next iteration's first MMAs before this iteration's last, which wait for the math
// role. The tensor cores then have work while it computes.
//
//   for j { first(j); math(j); last(j) }   =>   first(0); for j { math(j); first(j + 1); last(j) }
//
// The first MMAs start afresh from loaded or unchanging operands, and their loads go with them. One
// whose result an operand overwrites goes behind that operand's product instead.
//
// Needs: the steps between the math role and the issuer. Ensures: a ring has two stages if two
// iterations hold its slots at once.
#include "ir/Mma.h"
#include "lower/Lowerings.h"
#include "lower/pipeline/Opportunities.h"
#include "lower/pipeline/Pipeliner.h"

namespace tkc::passes {
namespace {

using enum OpKind;

class Lookahead {
public:
  explicit Lookahead(Op &loop) : loop_(loop), ops_(loop.body().snapshot()) {
    for (auto [position, op] : llvm::enumerate(ops_)) positions_[op] = position;
    auto products = llvm::to_vector(
        llvm::make_filter_range(ops_, [](const Op *op) { return ir::isOrHolds(*op, Issue); }));
    // As many of the first as can go, if some MMA is left.
    for (size_t count = std::min(products.size(), kMostAhead + 1); count-- > 1;)
      if (choose(llvm::ArrayRef(products).take_front(count), products[count])) return;
    point_ = nullptr;
  }

  bool possible() const { return point_ != nullptr; }

  void apply() {
    for (Op *channel : held_)
      channel->set(Attr::Stages, std::max<int64_t>(ChannelOp{*channel}.stages(), 2));
    pipeliner().expand();
  }

private:
  static constexpr size_t kMostAhead = 4;

  Pipeliner pipeliner() const {
    return {loop_, {.early = moved_, .point = point_, .ends = Stages::Ends::GuardEarly}};
  }

  /// The only such step of `channel`, if it lies directly in the loop. Those outside it count,
  /// unless the issuer holds the buffer from one iteration to the next.
  Op *stepOf(const Op &channel, OpKind kind, bool issuer) const {
    const bool held = lastReader(channel) != nullptr;
    Op *found = nullptr;
    for (const ir::Use use : channel.result()->uses())
      if (use.op->is(kind) && ir::isMarked(*use.op, Role::Issuer) == issuer &&
          (!held || loop_.contains(use.op)) && std::exchange(found, use.op))
        return nullptr;
    return found && found->parent() == &loop_.body() ? found : nullptr;
  }

  /// The last MMA directly in the loop whose operand lies over a result in `channel`; or null.
  Op *lastReader(const Op &channel) const {
    if (ChannelOp{channel}.producer() != Role::Issuer) return nullptr;
    const auto found = llvm::find_if(llvm::reverse(ops_), [&](const Op *op) {
      return op->is(Issue) && ir::channelOf(op->operand(ir::MmaOp::kLeft)) == &channel;
    });
    return found == ops_.rend() ? nullptr : *found;
  }

  /// Puts the point past `reader` and the steps that end its work.
  void goBehind(Op &reader) {
    Op *next = reader.next();
    while (ir::isMarked(*next, Role::Issuer) && (next->is(Commit) || next->is(Release)))
      next = next->next();
    if (positions_.at(next) > positions_.at(point_)) point_ = next;
  }

  bool staysHeld(const Op *release) const {
    if (!release) return false;
    // The issuer's may follow an MMA that is not moved, and that the point has gone behind.
    const Op *limit = ir::isMarked(*release, Role::Issuer) ? firstLeft_ : point_;
    return positions_.at(release) >= positions_.at(limit);
  }

  bool choose(llvm::ArrayRef<Op *> first, Op *last) {
    moved_.clear();

    held_.clear();
    point_ = last;
    while (point_->previous()->has(ir::kPure) ||
           (ir::isMarked(*point_->previous(), Role::Issuer) &&
            (point_->previous()->is(Acquire) || point_->previous()->is(Receive))))
      point_ = point_->previous();
    firstLeft_ = point_;
    for (const Op *mma : first) {
      if (!mma->is(Issue) || ir::constantInt(mma->operand(ir::MmaOp::kFilled)) != 0) return false;
      if (Op *reader = lastReader(*ir::channelOf(mma->operand(2)))) goBehind(*reader);
    }
    for (Op *mma : first) {
      const Op &channel = *ir::channelOf(mma->operand(2));
      Op *acquire = stepOf(channel, Acquire, true), *commit = stepOf(channel, Commit, true),
         *release = stepOf(channel, Release, false);
      if (!acquire || !commit || !release ||
          (staysHeld(release) && channel.integer(Attr::Stages) < 2))
        return false;
      moved_.insert({mma, commit});
      if (!lastReader(channel)) moved_.insert(acquire);
      for (const Value *operand : mma->operands())
        if (operand != mma->operand(2) && !takeOperand(*operand)) return false;
    }
    return llvm::all_of(moved_,
                        [&](const Op *op) { return positions_.at(op) < positions_.at(point_); }) &&
           !pipeliner().obstacle();
  }

  /// Takes along the load that an operand comes from. Fails if the iteration computes it.
  bool takeOperand(const Value &operand) {
    if (operand.type.isTmem() && operand.def()->operands().empty()) return true;
    if (!operand.type.isShared() && !operand.type.isTmem()) return true;
    Op *channel = ir::channelOf(&operand);
    if (channel && ChannelOp{*channel}.producer() == Role::Issuer) return false;
    if (!channel) return !loop_.contains(ir::allocOf(&operand));
    if (llvm::none_of(channel->result()->uses(),
                      [&](ir::Use use) { return use.op->is(Acquire) && loop_.contains(use.op); }))
      return true;
    Op *acquire = stepOf(*channel, Acquire, false), *commit = stepOf(*channel, Commit, false),
       *receive = stepOf(*channel, Receive, true), *release = stepOf(*channel, Release, true);
    if (!ChannelOp{*channel}.loads() || !acquire || !commit || !receive || !release) return false;
    for (Op *op = acquire; op != commit->next(); op = op->next())
      if (!op->has(ir::kPure)) moved_.insert(op);
    moved_.insert(receive);
    if (!staysHeld(release)) moved_.insert(release);
    if (!staysHeld(release) && !staysHeld(stepOf(*channel, Release, false))) return true;
    held_.push_back(channel);
    return channel->integer(Attr::MaxStages) >= 2;
  }

  Op &loop_;
  const std::vector<Op *> ops_;
  llvm::DenseMap<const Op *, size_t> positions_;
  llvm::SmallPtrSet<const Op *, 32> moved_;
  llvm::SmallVector<Op *>
      held_;            ///< The channels of which two iterations' slots are in use at once.
  Op *point_ = nullptr; ///< Before which the next iteration's MMAs go.
  const Op *firstLeft_ = nullptr; ///< Where the work of the MMAs that stay begins.
};

} // namespace

bool canIssueAhead(Op &loop) { return Lookahead(loop).possible(); }

void issueAhead(GridContext &grid) {
  std::vector<Op *> loops = ir::collect(grid.body(), For);
  llvm::erase_if(loops, [&](const Op *loop) { return !grid.schedule.loop(*loop).issuesAhead; });
  for (Op *loop : llvm::reverse(loops))
    if (Lookahead lookahead(*loop); lookahead.possible()) lookahead.apply();
}

} // namespace tkc::passes
