#include "check/Choice.h"

#include "check/Conversions.h"
#include "check/Sweep.h"

#include "llvm/ADT/STLExtras.h"

namespace tkc::check {
namespace {

using enum ir::OpKind;

constexpr int kMostSpeculatedOps = 16;

class Merger {
public:
  Merger(Emitter &emitter, ir::Op &branch) : emitter_(emitter), branch_(branch) {}

  /// Adds the values that make up `a` and `b` to what the two sides give.
  bool pair(const Operand &a, const Operand &b) {
    if (a.tuple() && b.tuple() && a.tuple()->elements.size() == b.tuple()->elements.size())
      return emitter_.spend(a.tuple()->elements.size(), branch_.location) &&
             llvm::all_of_zip(a.tuple()->elements, b.tuple()->elements,
                              [&](const Object &x, const Object &y) {
                                return pair({x, a.location}, {y, b.location});
                              });
    if (const auto *x = a.as<Span>(), *y = b.as<Span>();
        x && y && x->size == y->size && x->step == y->step)
      return pair({x->start, a.location}, {y->start, b.location});
    if ((!a.value() && !a.isNumber()) || (!b.value() && !b.isNumber()))
      return emitter_
          .error(branch_.location, "bad-choice",
                 "a run-time condition chooses between numbers, tiles, or alike tuples or spans, "
                 "but one side is {} and the other {}",
                 describe(a), describe(b))
          .help("make the condition a constant, or put what follows under an `if` statement");

    const std::optional<ElementType> type = commonType(emitter_, a, b, branch_.location);
    const std::optional<Shape> shape = commonShape(emitter_, {a, b}, branch_.location);
    if (!type || !shape) return false;
    for (const size_t side : {0, 1}) {
      const Emitter::Into into(emitter_, branch_.body(side));
      ir::Value *value = cast(emitter_, side == 0 ? a : b, *type);
      if (!value) return false;
      sides_[side].push_back(emitter_.at(branch_.location).broadcast(value, *shape));
    }
    return emitter_.grow(1, branch_.location);
  }

  void merge() {
    if (isCheap(0) && isCheap(1)) {
      speculate();
      return;
    }
    for (const size_t side : {0, 1})
      ir::Builder(branch_.body(side), branch_.location).yield(sides_[side]);
    for (const ir::Value *value : sides_[0]) merged_.push_back(branch_.addResult(value->type));
  }

  /// The merged values, in the form of `model`, which is one of the sides.
  Object rebuild(const Object &model) {
    if (const Tuple *tuple = model.tuple()) {
      std::vector<Object> elements;
      for (const Object &element : tuple->elements) elements.push_back(rebuild(element));
      return Object::tupleOf(std::move(elements));
    }
    ir::Value *value = merged_[rebuilt_++];
    const auto *span = model.as<Span>();
    return span ? Object(Span{value, span->size, false, span->step}) : Object(value);
  }

private:
  bool isCheap(size_t side) const {
    int count = 0;
    return llvm::all_of(sides_[side],
                        [](const ir::Value *value) { return value->type.isScalar(); }) &&
           llvm::all_of(branch_.body(side), [&](const ir::Op &op) {
             return ++count <= kMostSpeculatedOps && isHarmless(op) && op.result()->type.isScalar();
           });
  }

  void speculate() {
    for (ir::Block *block : branch_.blocks())
      for (ir::Op *op : block->snapshot()) op->moveBefore(&branch_);
    ir::Builder builder(&branch_);
    ir::Value *condition = branch_.operand(0);
    for (auto [a, b] : llvm::zip(sides_[0], sides_[1])) {
      const bool logical = a->type.element == ElementType::Bool;
      if (logical && ir::constantBits(b) == 0U) {
        merged_.push_back(builder.elementwise(And, {condition, a}));
      } else if (logical && ir::constantBits(a) == 1U) {
        merged_.push_back(builder.elementwise(Or, {condition, b}));
      } else {
        merged_.push_back(builder.elementwise(Select, {condition, a, b}));
      }
    }
    emitter_.erase(branch_);
  }

  Emitter &emitter_;
  ir::Op &branch_;
  std::array<ir::Values, 2> sides_;
  ir::Values merged_;
  size_t rebuilt_ = 0;
};

} // namespace

Object finishChoice(Emitter &emitter, ir::Op &branch, const Operand &ifTrue,
                    const Operand &ifFalse) {
  Merger merger(emitter, branch);
  if (!ifTrue.valid() || !ifFalse.valid() || !merger.pair(ifTrue, ifFalse)) return {};
  merger.merge();
  return merger.rebuild(ifTrue);
}

} // namespace tkc::check
