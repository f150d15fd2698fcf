// Issues the next trip's first products before this trip's last, which wait for the math role. The
// tensor cores then have work while it computes.
//
//   for j { first(j); math(j); last(j) }   =>   if trips > 0 { first(0) }
//                                               for j { math(j); if j + 1 < trips { first(j + 1) };
//                                               last(j) }
//
// The first products start afresh from loaded or unchanging operands, and their loads go with them.
#include "ir/Product.h"
#include "passes/Passes.h"
#include "passes/analysis/Dependences.h"
#include "passes/memory/TensorMemory.h"
#include "passes/rewrite/DeadCode.h"

namespace tkc::passes {
namespace {

using enum OpKind;

bool issues(const Op &op) {
  return op.is(Issue) ||
         llvm::any_of(op.blocks(), [](const Block *block) { return containsOp(*block, Issue); });
}

class Lookahead {
public:
  Lookahead(const GridContext &grid, Op &loop)
      : grid_(grid), loop_(loop), ops_(loop.body().snapshot()) {
    for (auto [position, op] : llvm::enumerate(ops_)) positions_[op] = position;
    auto products =
        llvm::to_vector(llvm::make_filter_range(ops_, [](const Op *op) { return issues(*op); }));
    // As many of the first as can go, if some product is left.
    for (size_t count = std::min(products.size(), kMostAhead + 1); count-- > 1;)
      if (choose(llvm::ArrayRef(products).take_front(count), products[count])) return;
    point_ = nullptr;
  }

  bool possible() const { return point_ != nullptr; }

  void apply() {
    Value *trips = loop_.operand(0), *trip = loop_.body().argument(0);
    Values crossing;
    for (const Op *op : ops_)
      if (moved_.contains(op) && op->is(Receive)) crossing.push_back(op->result());
    Builder before(&loop_), inside(point_);
    const Op *first = runIfAny(before, before.number(trips->type, 0), crossing);
    const Op *next =
        runIfAny(inside, inside.elementwise(Add, {trip, inside.number(trips->type, 1)}), crossing);
    for (auto [index, slot] : llvm::enumerate(crossing)) {
      const Carried carried = Carried::add(loop_, first->result(index));
      carried.setNext(next->result(index));
      slot->replaceUsesWith(carried.argument());
    }
    for (Op *channel : held_)
      channel->set(Attr::Stages, std::max<int64_t>(channel->integer(Attr::Stages), 2));
    llvm::SmallPtrSet<const Op *, 32> gone = moved_;
    for (const Op *op : moved_)
      for (const Block *block : op->blocks()) gone.insert_range(ir::collect(*block));
    keepOnly(loop_.body(), [&](const Op &op) {
      return op.has(ir::kTerminator) ? op.parent() == &loop_.body()
                                     : hasEffect(op) && !gone.contains(&op);
    });
  }

private:
  static constexpr size_t kMostAhead = 4;

  /// The only such step of `channel`, if it lies directly in the loop.
  Op *stepOf(const Op &channel, OpKind kind, bool issuer) const {
    Op *found = nullptr;
    for (const ir::Use use : channel.result()->uses())
      if (use.op->is(kind) && use.op->has(Attr::Issuer) == issuer && std::exchange(found, use.op))
        return nullptr;
    return found && found->parent() == &loop_.body() ? found : nullptr;
  }

  bool staysHeld(const Op *release) const {
    return release && positions_.at(release) >= positions_.at(point_);
  }

  bool choose(llvm::ArrayRef<Op *> first, Op *last) {
    moved_.clear();
    needed_.clear();
    held_.clear();
    point_ = last;
    while (point_->previous()->has(ir::kPure) ||
           (point_->previous()->has(Attr::Issuer) &&
            (point_->previous()->is(Acquire) || point_->previous()->is(Receive))))
      point_ = point_->previous();
    for (Op *product : first) {
      if (!product->is(Issue) || ir::constantInt(product->operand(ir::Product::kFilled)) != 0)
        return false;
      const Op &channel = *channelOfColumns(product->operand(2));
      Op *acquire = stepOf(channel, Acquire, true), *commit = stepOf(channel, Commit, true),
         *release = stepOf(channel, Release, false);
      if (!acquire || !commit || !release ||
          (staysHeld(release) && channel.integer(Attr::Stages) < 2))
        return false;
      moved_.insert({acquire, product, commit});
      for (const Value *operand : product->operands())
        if (operand != product->operand(2) && !takeOperand(*operand)) return false;
    }
    return llvm::all_of(moved_, [&](const Op *op) {
      return positions_.at(op) < positions_.at(point_) && canCompute(*op);
    });
  }

  /// Takes along the load that an operand comes from. Fails if the trip computes it.
  bool takeOperand(const Value &operand) {
    if (operand.type.isTmem() && operand.def()->operands().empty()) return true;
    if (!operand.type.isShared() && !operand.type.isTmem()) return true;
    Op *channel = operand.type.isTmem() ? channelOfColumns(&operand) : ir::channelOf(&operand);
    if (!channel) return !loop_.contains(ir::allocOf(&operand));
    if (llvm::none_of(channel->result()->uses(),
                      [&](ir::Use use) { return use.op->is(Acquire) && loop_.contains(use.op); }))
      return true;
    Op *acquire = stepOf(*channel, Acquire, false), *commit = stepOf(*channel, Commit, false),
       *receive = stepOf(*channel, Receive, true), *release = stepOf(*channel, Release, true);
    if (!channel->has(Attr::Loader) || !acquire || !commit || !receive || !release) return false;
    for (Op *op = acquire; op != commit->next(); op = op->next())
      if (!op->has(ir::kPure)) moved_.insert(op);
    moved_.insert(receive);
    if (!staysHeld(release)) moved_.insert(release);
    if (!staysHeld(release) && !staysHeld(stepOf(*channel, Release, false))) return true;
    held_.push_back(channel);
    return channel->integer(Attr::Most) >= 2;
  }

  /// Whether all that `op` needs follows from the trip's number.
  bool canCompute(const Op &op) {
    return llvm::all_of(inputsOf(op), [&](const Value *input) {
      const Op *def = input->def();
      if (!loop_.defines(input) || input == loop_.body().argument(0)) return true;
      if (!def || input->type.isTile()) return false;
      if (moved_.contains(def) || !needed_.insert(def).second) return true;
      return (def->has(ir::kPure) || (def->is(Load) && !grid_.writes(def->operand(0)))) &&
             canCompute(*def);
    });
  }

  Op *runIfAny(Builder &b, Value *trip, llvm::ArrayRef<Value *> crossing) const {
    Op *branch = b.create(If, b.elementwise(Lt, {trip, loop_.operand(0)}));
    Builder run(branch->body(0), b.location), skip(branch->body(1), b.location);
    ir::ValueMap map = {{loop_.body().argument(0), trip}};
    for (const Op *op : ops_)
      if (moved_.contains(op) || needed_.contains(op)) run.clone(*op, map);
    Values slots;
    for (const Value *slot : crossing) {
      slots.push_back(map.at(slot));
      branch->addResult(slot->type)->name = slot->name;
    }
    run.yield(slots);
    skip.yield(Values(crossing.size(), skip.i32(0)));
    return branch;
  }

  const GridContext &grid_;
  Op &loop_;
  const std::vector<Op *> ops_;
  llvm::DenseMap<const Op *, size_t> positions_;
  llvm::SmallPtrSet<const Op *, 32> moved_, needed_;
  llvm::SmallVector<Op *> held_; ///< The channels of which two trips' slots are in use at once.
  Op *point_ = nullptr;          ///< Before which the next trip's products go.
};

} // namespace

void issueAhead(GridContext &grid) {
  if (!grid.schedule.tensorMemory || !TensorMemoryPlan(grid).fits()) return;
  const std::vector<Op *> loops = ir::collect(grid.body(), For);
  for (Op *loop : llvm::reverse(loops)) {
    if (!hinted(*loop, HintKind::Ahead).value_or(grid.schedule.issuesAhead)) continue;
    if (Lookahead lookahead(grid, *loop); lookahead.possible())
      lookahead.apply();
    else if (const ir::Hint *hint = loop->hint(HintKind::Ahead))
      grid.refuse(*hint,
                  "no product of loaded operands is followed by one that waits for its result");
  }
}

} // namespace tkc::passes
