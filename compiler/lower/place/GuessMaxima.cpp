// Makes the weights of an online softmax from the old maximum, without looking for a new one. Their
// sums, which are needed anyway, show if one was too large. Only then does the warp start again.
//
//   new = max(m, rowmax(s))            p = exp(s - m)
//   p = exp(s - new)             =>    if any thread's sum of p > limit {
//   acc = acc * exp(m - new)             m, p, acc = as written, for the rows over the limit
//                                      }
//
// A row's result does not depend on the other rows of its warp.
//
// Needs: layouts, and the marks of `lag-maxima`. Ensures: nothing more.
#include "lower/place/GuessMaxima.h"

#include "analysis/Liveness.h"
#include "analysis/Slice.h"
#include "layout/Algebra.h"
#include "lower/Lowerings.h"

#include <cfloat>
#include <cmath>

namespace tkc::passes {
namespace {

using enum OpKind;

bool staysInWarp(const Op &op) {
  if (op.is(Reduce))
    return !crossesWarps(*op.operand(0)->type.layout, static_cast<int>(op.integer(Attr::Axis)));
  return op.has(ir::kElementwise) || op.is(Broadcast) || op.is(Splat);
}

bool onlyFades(const Op &op) {
  return op.has(Attr::Fade) ||
         llvm::all_of(op.result()->uses(), [](ir::Use use) { return use.op->has(Attr::Fade); });
}

class Guesser {
public:
  explicit Guesser(Carried maximum)
      : maximum_(maximum), body_(maximum.body()), update_(*maximum.next()->def()) {}

  void run() {
    findRegion();
    if (!findSums()) return;
    contract();
    takeInOwnWork();
    Builder b(end_);
    b.location = update_.location;
    Value *old = maximum_.argument();
    // A row that has met no score yet gets an infinite weight from its first.
    guesses_[update_.result()] =
        mayBeEmpty() ? b.elementwise(Max, {old, b.number(old->type, -FLT_MAX)}) : old;
    for (Op *op : region_)
      if (op != &update_) guess(b, *op);
    guesses_[update_.result()] = old;

    Value *sum = guesses_[sums_.front()];
    for (const Value *other : llvm::drop_begin(sums_))
      sum = b.elementwise(Max, {sum, guesses_[other]});
    Value *limit = limitOfSums(b);
    Value *limits = sum->type == old->type ? limit : b.value(Broadcast, limit, sum->type);
    Value *misses = b.elementwise(Not, b.elementwise(Le, {sum, limits}));
    misses->name = "misses";
    Value *iteration = body_.argument(0);
    Value *isFirst = b.elementwise(Eq, {iteration, b.number(iteration->type, 0)});
    Op *redo =
        b.create(If, b.elementwise(Or, {isFirst, b.value(AnyInWarp, misses, isFirst->type)}));
    startAgain(*redo, keptRows(Builder(redo->body(0), b.location), isFirst, sum));
  }

private:
  bool inRegion(const Value *value) const { return region_.contains(value->def()); }

  /// Whether the maximum may be minus infinity.
  bool mayBeEmpty() const {
    return !std::isfinite(ir::constantNumber(maximum_.initial()).value_or(-INFINITY));
  }

  /// What follows from the new maximum within a warp, up to the first other op that needs it.
  void findRegion() {
    for (end_ = &update_;; end_ = end_->next()) {
      const bool follows = end_ == &update_ || end_->has(Attr::Fade) ||
                           llvm::any_of(inputsOf(*end_), [&](Value *in) { return inRegion(in); });
      if (follows && !staysInWarp(*end_)) break;
      if (follows) region_.insert(end_);
    }
    for (Op *op : llvm::to_vector(region_))
      if (op->is(Broadcast) && llvm::none_of(op->result()->uses(),
                                             [&](ir::Use use) { return region_.contains(use.op); }))
        region_.remove(op);
  }

  /// Makes one op of `s * scale - m`. If one try rounded the product and the other did not, equal
  /// scores that are large would get very different weights.
  void contract() {
    for (Op *op : llvm::to_vector(region_)) {
      if (!(op->is(Add) || op->is(Sub)) || op->result()->type.element != ElementType::F32) continue;
      const size_t own = inRegion(op->operand(0)) ? 1 : 0;
      Op *product = op->operand(own)->definedBy(Mul);
      if (!product || inRegion(product->result()) || product->result()->uses().size() > 1) continue;
      Builder b(op);
      Values operands = {product->operand(0), product->operand(1), op->operand(1 - own)};
      if (Value *&negated = operands[own == 0 ? 2 : 0]; op->is(Sub))
        region_.insert((negated = b.elementwise(Neg, negated))->def());
      Value *fused = b.value(Fma, operands, op->result()->type);
      region_.remove(op);
      region_.insert(fused->def());
      op->replaceWith(fused);
      product->erase();
    }
  }

  /// Other work on the scores that only the region uses is done by each try. Shared between them,
  /// it would take registers and could not be fused.
  void takeInOwnWork() {
    for (Op *op = end_; op; op = op->previous())
      if (op->has(ir::kElementwise) && op->result()->uses().size() == 1 &&
          op->result()->type.shape == sums_.front()->def()->operand(0)->type.shape &&
          region_.contains(op->result()->uses().front().op))
        region_.insert(op);
    llvm::SmallSetVector<Op *, 16> inOrder;
    for (Op &op : body_)
      if (region_.contains(&op)) inOrder.insert(&op);
    region_ = std::move(inOrder);
  }

  /// Whether each exponential that a smaller maximum would make larger has a sum to bound it.
  bool findSums() {
    llvm::SmallPtrSet<const Value *, 32> dependent = {maximum_.argument()};
    for (Op *op : ir::collect(body_)) {
      if (llvm::none_of(inputsOf(*op), [&](Value *input) { return dependent.contains(input); }))
        continue;
      dependent.insert_range(op->results());
      if (op->has(Attr::Fade) && op->result()->type != update_.result()->type) return false;
      if (!(op->is(Exp) || op->is(Exp2)) || onlyFades(*op)) continue;
      const llvm::ArrayRef<ir::Use> uses = op->result()->uses();
      const auto *summing = llvm::find_if(
          uses, [](ir::Use use) { return use.op->is(Reduce) && ir::combineOf(*use.op) == Add; });
      if (summing == uses.end() ||
          llvm::any_of(uses, [&](ir::Use use) { return !region_.contains(use.op); }))
        return false;
      sums_.push_back(summing->op->result());
    }
    return !sums_.empty() && llvm::all_of(sums_, [&](const Value *sum) {
      const int axis = static_cast<int>(sum->def()->integer(Attr::Axis));
      return sum->type == sums_.front()->type &&
             reduced(*sum->type.layout, axis) == *update_.result()->type.layout;
    });
  }

  /// Whether it gives rows with a huge maximum another factor than the rest. The guess takes the
  /// usual one, which saves a register operand in each multiply-add: 2% of attention on an H200.
  bool choosesFactor(const Op &op) const {
    const Op *test = op.is(Select) ? op.operand(0)->definedBy(Gt) : nullptr;
    return test && test->operand(0)->definedBy(Abs) && op.operand(2)->definedBy(Splat) &&
           op.result()->type == update_.result()->type;
  }

  /// What `op` gives if the maximum stays.
  void guess(Builder &b, const Op &op) {
    Value *result = op.result();
    const auto isOne = [&](size_t index) { return ones_.contains(op.operand(index)); };
    if (op.has(Attr::Fade) || (op.is(Broadcast) && isOne(0))) {
      ones_.insert(result);
      guesses_[result] = b.number(result->type, 1);
    } else if (op.is(Mul) && (isOne(0) || isOne(1))) {
      guesses_[result] = ir::lookup(guesses_, op.operand(isOne(0)));
    } else if (choosesFactor(op)) {
      doubts_.push_back(ir::lookup(guesses_, op.operand(0)));
      guesses_[result] = op.operand(2);
    } else {
      Op *copy = b.clone(op, guesses_);
      if (llvm::any_of(sums_, [&](const Value *sum) { return sum->def()->operand(0) == result; }))
        copy->set(Attr::Streamed, 1);
    }
  }

  /// A row that has met no score yet may stay only while all its weights are 0, and one that is in
  /// doubt never.
  Value *limitOfSums(Builder &b) const {
    Value *old = maximum_.argument();
    const auto number = [&](double value) { return b.number(old->type, value); };
    Value *limit = number(std::exp2(update_.integer(Attr::Headroom)));
    if (mayBeEmpty())
      limit =
          b.elementwise(Select, {b.elementwise(Eq, {old, number(-INFINITY)}), number(0), limit});
    for (Value *doubt : doubts_) limit = b.elementwise(Select, {doubt, number(-1), limit});
    limit->name = "limit";
    return limit;
  }

  /// The first iteration keeps none. Where that is peeled, nothing needs its guess.
  Value *keptRows(Builder b, Value *isFirst, Value *sum) const {
    Value *limit = limitOfSums(b); // Again, to save its registers.
    Value *firsts = b.value(Splat, isFirst, sum->type.withElement(ElementType::Bool));
    sum = b.elementwise(Select, {firsts, b.number(sum->type, INFINITY), sum});
    if (sum->type != limit->type) {
      Op *largest = b.create(Reduce, sum, limit->type);
      largest->attrs = sums_.front()->def()->attrs;
      sum = largest->set(Attr::Combine, std::string(ir::info(Max).spelling)).result();
    }
    Value *keeps = b.elementwise(Le, {sum, limit});
    keeps->name = "keeps";
    return keeps;
  }

  void startAgain(Op &redo, Value *keeps) {
    Builder b(redo.body(0), redo.location);
    Values again, guessed;
    for (Op *op : region_) {
      op->moveToEnd(redo.body(0));
      op->unset(Attr::Vote);
      Value *written = op->result(), *result = written;
      const llvm::SmallVector<ir::Use> uses(written->uses());
      if (op == &update_ || op->has(Attr::Fade))
        result = b.elementwise(
            Select,
            {keeps, op == &update_ ? maximum_.argument() : b.number(written->type, 1), written});
      Value *outside = nullptr;
      for (const ir::Use use : uses) {
        const bool leaves = !region_.contains(use.op);
        if (leaves && !outside) {
          (outside = redo.addResult(written->type))->name = describe(written);
          again.push_back(result);
          guessed.push_back(guesses_[written]);
        }
        use.op->setOperand(use.index, leaves ? outside : result);
        if (leaves && use.op->is(Broadcast)) use.op->moveAfter(&redo);
      }
    }
    b.yield(again);
    Builder(redo.body(1), redo.location).yield(guessed);
  }

  Carried maximum_;
  Block &body_;
  Op &update_;
  llvm::SmallSetVector<Op *, 16> region_;
  Op *end_ = nullptr;
  Values sums_;
  Values doubts_; ///< Each is true in the rows whose guess took the wrong factor.
  ir::ValueMap guesses_;
  llvm::SmallPtrSet<const Value *, 4> ones_;
};

} // namespace

bool isSecondTry(const Op &branch) {
  const Op *either = branch.operand(0)->definedBy(Or);
  return either && either->operand(1)->definedBy(AnyInWarp);
}

void guessMaxima(GridContext &grid) {
  if (!grid.schedule.guesses) return;
  for (Op *loop : ir::collect(grid.body(), For))
    for (const Carried carried : Carried::all(*loop))
      if (const Op *update = carried.next()->def();
          update && update->has(Attr::Headroom) && update->parentOp() == loop) {
        Guesser(carried).run();
        break;
      }
  removeDeadCode(grid.body());
  // Only the second try searches for the maximum.
  for (const Op *branch : ir::collect(grid.body(), If))
    if (isSecondTry(*branch)) sinkInto(*branch, staysInWarp);
}

} // namespace tkc::passes
