// Where all of a loop's work is under one branch on scalars, as in block-sparse attention, makes
// the loop visit only the iterations that take it. Its MMAs then follow one another directly, and
// can be pipelined like any others.
//
//   for j { if c(j) { work(j) } }   =>   j = first from 0 on with c(j)
//                                        for {exits unless j < count} { work(j); j = next with c(j)
//                                        }
//
// Needs: counted loops, and mmas. Ensures: nothing more.
#include "analysis/Slice.h"
#include "transform/Induction.h"
#include "transform/Transforms.h"

namespace tkc::passes {
namespace {

using enum OpKind;

class LoopFilter {
public:
  explicit LoopFilter(Op &loop) : loop_(loop), iteration_(loop.body().argument(0)) {}

  /// Whether an iteration that skips the branch changes nothing.
  bool matches() {
    branch_ = soleBranchOf(loop_);
    if (!branch_) return false;
    workIfTrue_ = branch_->body(0).front() != branch_->body(0).back();
    const Block &idle = branch_->body(workIfTrue_);
    // A store's place would no longer follow from the iteration number, which costs it barriers.
    if (!containsOp(work(), Mma) || containsOp(work(), Store) || containsOp(work(), Atomic) ||
        !llvm::all_of(idle, [](const Op &op) { return op.is(Yield) || op.is(Const); }))
      return false;
    for (const Carried carried : Carried::all(loop_)) {
      if (carried.next()->def() != branch_) return false;
      const Value *kept = idle.back()->operand(carried.next()->index());
      const bool staysRunning =
          loop_.has(Attr::Exits) && carried.index == 0 && ir::constantInt(kept) == 1;
      if (kept != carried.argument() && !staysRunning) return false;
    }
    test_ = backwardSlice(loop_, branch_->operand(0), isScalarWork);
    return test_ && test_->arguments.size() == 1 && test_->arguments.front() == iteration_;
  }

  void apply() {
    if (!shorten()) visitTaken();
  }

private:
  /// If the branch is taken up to some iteration and never after, the loop just ends there.
  bool shorten() {
    if (!workIfTrue_) return false;
    Value *count = loop_.operand(0);
    for (Value *part : conjunctsOf(branch_->operand(0))) {
      Value *own = iterationsUntilFalse(loop_, part);
      if (!own) return false;
      count = Builder(&loop_).elementwise(Min, {count, own});
    }
    loop_.setOperand(0, count);
    branch_->setOperand(0, Builder(branch_).constant(ElementType::Bool, 1));
    return true;
  }

  void visitTaken() {
    Builder b(&loop_);
    Value *count = loop_.operand(0), *zero = b.number(count->type, 0),
          *one = b.number(count->type, 1);
    Value *first = search(b, zero);
    const bool exited = loop_.has(Attr::Exits);
    const auto withRunning = [&](Builder &at, Value *position, llvm::ArrayRef<Value *> state) {
      Value *running = at.elementwise(Lt, {position, count});
      Values all = {exited ? at.elementwise(And, {running, state.front()}) : running, position};
      llvm::append_range(all, state);
      return all;
    };
    Op *filtered = b.forLoop(count, withRunning(b, first, loop_.operands().drop_front()));
    filtered->attrs = loop_.attrs;
    filtered->hints = loop_.hints;
    filtered->set(Attr::Exits, 1).body().argument(1)->name = "running";

    // The clamp changes nothing, but shows later passes the bounds that the iteration number had.
    Builder body(filtered->body(), loop_.location);
    Value *position = body.elementwise(
        Max,
        {body.elementwise(Min, {filtered->body().argument(2), body.elementwise(Sub, {count, one})}),
         zero});
    position->name = iteration_->name;
    ir::ValueMap map = {{iteration_, position}};
    for (auto [old, fresh] : llvm::zip(loop_.body().arguments().drop_front(),
                                       filtered->body().arguments().drop_front(3)))
      map[old] = fresh, fresh->name = old->name;
    for (const Op &op : loop_.body()) {
      if (op.is(Yield)) break;
      Op *copy = body.clone(op, map);
      if (&op == branch_)
        copy->setOperand(0, Builder(copy).constant(ElementType::Bool, workIfTrue_));
    }
    Values state;
    for (Value *value : loop_.body().back()->operands()) state.push_back(map.at(value));
    body.yield(withRunning(body, search(body, body.elementwise(Add, {position, one})), state));
    loop_.replaceWith(filtered->results().drop_front(2));
  }

  Block &work() const { return branch_->body(!workIfTrue_); }

  Value *isSkipped(Builder &b, Value *position) const {
    ir::ValueMap map = {{iteration_, position}};
    test_->cloneFor(b, map);
    Value *condition = map.at(branch_->operand(0));
    return workIfTrue_ ? b.elementwise(Not, condition) : condition;
  }

  static Value *stepIf(Builder &b, Value *position, Value *skips) {
    return b.elementwise(Add, {position, b.cast(skips, position->type.element)});
  }

  /// The first iteration from `start` on that takes the branch; or the trip count. The first test
  /// stands outside the loop, so that what it loads can be on its way under other work.
  Value *search(Builder &b, Value *start) const {
    Value *count = loop_.operand(0);
    Value *skipsFirst =
        b.elementwise(And, {b.elementwise(Lt, {start, count}), isSkipped(b, start)});
    Value *second = stepIf(b, start, skipsFirst);
    Op *loop = b.forLoop(b.elementwise(Sub, {count, second}), {skipsFirst, second});
    loop->set(Attr::Exits, 1).body().argument(1)->name = "searching";
    Value *position = loop->body().argument(2);
    position->name = loop->result(1)->name =
        "next_" + (iteration_->name.empty() ? "iteration" : iteration_->name);
    Builder body(loop->body(), branch_->location);
    Value *skips = isSkipped(body, position);
    body.yield({skips, stepIf(body, position, skips)});
    return loop->result(1);
  }

  Op &loop_;
  Value *iteration_;
  Op *branch_ = nullptr;
  bool workIfTrue_ = true;
  std::optional<BackwardSlice> test_;
};

} // namespace

void filterLoops(GridContext &grid) {
  const std::vector<Op *> loops = ir::collect(grid.body(), For);
  bool changed = false;
  for (Op *loop : llvm::reverse(loops))
    if (LoopFilter filter(*loop); !ir::isUnbounded(*loop) && filter.matches())
      filter.apply(), changed = true;
  if (changed) simplify(grid);
}

} // namespace tkc::passes
