// Runs a loop's late products, and all that depends on them, one trip late, so that they lie beside
// the next trip's first products and `order` can issue both together.
//
//   for j { early(j); late(j) }   =>   if trips > 0 {
//                                        early(0)
//                                        for j in 1.. { late(j - 1); early(j) }
//                                        late(last)
//                                      }
//
// No op passes one that it depends on, so this is always legal. What crosses is carried.
#include "ir/Fusion.h"
#include "passes/Passes.h"
#include "passes/analysis/Dependences.h"
#include "passes/rewrite/DeadCode.h"

#include "llvm/ADT/SetVector.h"

namespace tkc::passes {
namespace {

using enum OpKind;

bool isAddress(const Op &op) { return op.is(Slot) || op.is(Subview); }

class Rotation {
public:
  explicit Rotation(Op &loop) : loop_(loop) {
    const Dependences graph(loop.body());
    const size_t count = graph.ops.size();
    std::vector<bool> late(count), neededEarly(count);
    for (size_t i = 0; i < count; ++i)
      late[i] = graph.ops[i]->has(Attr::Late) || graph.ops[i]->is(Yield) ||
                llvm::any_of(graph.before[i], [&](size_t earlier) { return late[earlier]; });
    // A slot that only late ops read is also received late.
    for (size_t i = count; i-- > 0;) {
      const Op &op = *graph.ops[i];
      const bool fetches = op.is(Receive) || op.is(Read) || op.is(Const) || isAddress(op) ||
                           op.is(Splat) || op.is(Iota) || op.is(Broadcast);
      if (fetches && !neededEarly[i]) late[i] = true;
      if (!late[i])
        for (const size_t earlier : graph.before[i]) neededEarly[earlier] = true;
    }
    for (size_t i = 0; i < count; ++i) (late[i] ? late_ : early_).push_back(graph.ops[i]);
    lateOps_.insert_range(late_);
    for (const Op *op : late_)
      for (Value *input : inputsOf(*op)) cross(input);
  }

  const char *obstacle() const {
    if (llvm::none_of(early_, [](const Op *op) { return op->is(Mma); }))
      return "no product would be left to run beside it";
    if (llvm::any_of(crossing_, [](const Value *value) { return value->type.isShared(); }))
      return "it reads a buffer that the next trip overwrites";
    return nullptr;
  }

  void apply() {
    Builder outer(&loop_);
    Value *trips = loop_.operand(0);
    const auto number = [&](Builder &b, int value) { return b.number(trips->type, value); };
    Op *guard = outer.create(If, outer.elementwise(Gt, {trips, number(outer, 0)}));
    for (const Value *result : loop_.results()) guard->addResult(result->type);
    Builder(guard->body(1), loop_.location).yield(loop_.operands().drop_front());

    Builder b(guard->body(0), loop_.location);
    const Values first = runEarly(b, number(b, 0), loop_.operands().drop_front());
    Op *steady = b.forLoop(b.elementwise(Sub, {trips, number(b, 1)}), first);
    steady->hints = loop_.hints;
    Builder body(steady->body(), loop_.location);
    const Values state = runLate(body, steady->body().arguments().drop_front());
    Value *trip = body.elementwise(Add, {steady->body().argument(0), number(body, 1)});
    trip->name = loop_.body().argument(0)->name;
    steady->body().argument(0)->name = "trip";
    body.yield(runEarly(body, trip, state));
    b.yield(runLate(b, steady->results()));
    loop_.replaceWith(guard->results());
  }

private:
  /// Addresses and constants are made again; anything else is carried.
  void cross(Value *value) {
    Op *def = value->def();
    if (value->block() != &loop_.body() || lateOps_.contains(def)) return;
    if (!def || !(isAddress(*def) || def->is(Const) || ir::isView(*def))) {
      crossing_.insert(value);
      return;
    }
    for (Value *operand : def->operands()) cross(operand);
    remade_.insert(def);
  }

  Values runEarly(Builder &b, Value *trip, llvm::ArrayRef<Value *> state) const {
    ir::ValueMap map = {{loop_.body().argument(0), trip}};
    for (auto [argument, value] : llvm::zip(loop_.body().arguments().drop_front(), state))
      map[argument] = value;
    for (const Op *op : early_) b.clone(*op, map);
    Values crossing;
    for (Value *value : crossing_) {
      crossing.push_back(map.at(value));
      if (crossing.back()->name.empty() && value->type.isTile())
        crossing.back()->name = describe(value);
    }
    return crossing;
  }

  Values runLate(Builder &b, llvm::ArrayRef<Value *> crossing) const {
    ir::ValueMap map;
    for (auto [value, carried] : llvm::zip(crossing_, crossing)) map[value] = carried;
    for (const Op *op : remade_) b.clone(*op, map);
    for (const Op *op : llvm::ArrayRef(late_).drop_back()) b.clone(*op, map);
    Values state;
    for (Value *value : late_.back()->operands()) state.push_back(ir::lookup(map, value));
    return state;
  }

  Op &loop_;
  std::vector<Op *> early_, late_;
  llvm::SmallPtrSet<const Op *, 16> lateOps_;
  llvm::SetVector<Value *> crossing_;
  llvm::SetVector<const Op *> remade_;
};

} // namespace

void rotate(GridContext &grid) {
  const std::vector<Op *> loops = ir::collect(grid.body(), For);
  for (Op *loop : llvm::reverse(loops)) {
    const auto late = llvm::find_if(loop->body(), [](const Op &op) { return op.has(Attr::Late); });
    if (late == loop->body().end()) continue;
    Rotation rotation(*loop);
    const char *obstacle = rotation.obstacle();
    if (!obstacle)
      rotation.apply();
    else if (const ir::Hint *hint = late->hint(HintKind::Late))
      grid.refuse(*hint, obstacle);
  }
  removeDeadCode(grid.body());
}

} // namespace tkc::passes
