// Cuts an item with very many products into stages, each a grid of its own, so that it fits any
// card. A backward item keeps all its forward values, so it may outgrow a card that the forward one
// fitted.
//
//   grid n { a = x @ w; b = f(a) @ w; ... }   =>   grid n { a_tape[n] = x @ w }
//                                                  grid n { b = f(a_tape[n]) @ w; ... }
//
// A value that no product led to is made again. Any other that a later stage needs goes on a tape.
#include "analysis/Slice.h"
#include "grad/Passes.h"
#include "grad/Tape.h"

namespace tkc::grad {
namespace {

/// The operands of one stage's products. Every card has room for twice this.
constexpr int64_t kStageBytes = 48 << 10;

class Cutter {
public:
  explicit Cutter(Op &grid) : grid_(grid), variables_(variablesOf(grid)), dims_(grid) {
    int64_t bytes = 0;
    for (Op &op : llvm::drop_end(itemOf(grid))) {
      const int64_t own =
          op.is(Matmul) ? tileBytes(op.operand(0)->type) + tileBytes(op.operand(1)->type) : 0;
      if (bytes > 0 && own > 0 && bytes + own > kStageBytes) ++last_, bytes = 0;
      bytes += own;
      stages_[&op] = last_;
      const auto isCostly = [&](const Value *input) { return costly_.contains(input->def()); };
      if (holdsProduct(op) || llvm::any_of(inputsOf(op), isCostly)) costly_.insert(&op);
    }
  }

  /// The last stage comes first, since it says what the earlier ones must give.
  void run() {
    Maths host(&grid_);
    packing_ = packTiles(host, variables_);
    const auto fitsTape = [&](const Op &op) {
      return !costly_.contains(&op) || llvm::all_of(op.results(), [&](const Value *value) {
        return layoutOf(value).extents(host, variables_).has_value();
      });
    };
    if (last_ == 0 || !llvm::all_of(itemOf(grid_), fitsTape)) return;
    start_ = grid_.previous();
    Op *next = &grid_;
    for (int stage = last_; stage >= 0; --stage) next = emitStage(stage, next);
    grid_.erase();
  }

private:
  Op *emitStage(int stage, Op *next) {
    Values roots;
    for (Op &op : itemOf(grid_)) {
      if (op.has(ir::kTerminator) || stages_.at(&op) != stage) continue;
      if (ir::isOrHolds(op, isWrite)) roots.append(inputsOf(op));
      llvm::copy_if(op.results(), std::back_inserter(roots),
                    [&](Value *value) { return tapes_.contains(value); });
    }
    llvm::SmallSetVector<Value *, 8> taped;
    const auto isMadeHere = [&](const Value *value) {
      const Op *op = value->def();
      const bool movesOnly =
          op && llvm::is_contained({Splat, Broadcast, Reshape, Permute}, op->kind);
      if (!costly_.contains(op) || stages_.at(op) == stage || movesOnly)
        return grid_.defines(value);
      taped.insert(const_cast<Value *>(value));
      return false;
    };
    const BackwardSlice slice = *backwardSlice(roots, isMadeHere, [](const Op &) { return true; });

    Builder host(next);
    GridBuilder nest(host);
    Maths &b = nest.b;
    ValueMap map;
    for (const Variable variable : variables_) nest.addLike(Parallel, variable, map);
    for (Value *value : taped)
      map[value] = named(b.load(placeOf(value, b, map), value->type.shape), value->name);
    for (Op &op : llvm::drop_end(itemOf(grid_))) {
      const bool isOwn = stages_.at(&op) == stage;
      if (!slice.ops.contains(&op) && !(isOwn && ir::isOrHolds(op, isWrite))) continue;
      for (Value *input : inputsOf(op)) recompute(b, input, grid_, map);
      for (const Block *block : b.clone(op, map)->blocks())
        for (Op *write : isOwn ? std::vector<Op *>() : writesIn(*block)) write->erase();
      for (Value *value : op.results())
        if (isOwn && tapes_.contains(value)) b.store(placeOf(value, b, map), map.at(value));
    }
    return nest.grid;
  }

  TapeLayout layoutOf(const Value *value) const {
    TapeLayout layout = TapeLayout::of(value, variables_, dims_);
    layout.packing = packing_;
    return layout;
  }

  Access placeOf(Value *value, Maths &b, ValueMap &map) {
    const TapeLayout layout = layoutOf(value);
    Value *&tape = tapes_[value];
    if (!tape) {
      Maths host = Builder::after(start_);
      tape = host.temp((value->name.empty() ? "stage" : value->name) + "_tape", value->type.element,
                       *layout.extents(host, variables_));
    }
    return layout.place(b, tape, variables_, map);
  }

  Op &grid_;
  /// The stages come after this op of the host.
  Op *start_ = nullptr;
  std::optional<Packing> packing_;
  Variables variables_;
  Dims dims_;
  llvm::DenseMap<const Op *, int> stages_;
  int last_ = 0;
  /// The ops that are or follow from a product.
  llvm::DenseSet<const Op *> costly_;
  ValueMap tapes_;
};

} // namespace

void cutIntoStages(ir::Kernel &kernel, int64_t mostProducts) {
  for (Op *grid : gridsOf(kernel)) {
    // With two long variables in tiles, the tapes would grow with the square of a length.
    const auto isLong = [](Variable variable) {
      return variable.size() > 1 && !ir::constantInt(variable.count());
    };
    const auto isProduct = [](const Op &op) { return op.is(Matmul); };
    if (llvm::count_if(itemOf(*grid), isProduct) > mostProducts && isFreeToReorder(*grid) &&
        llvm::count_if(variablesOf(*grid), isLong) <= 1)
      Cutter(*grid).run();
  }
}

} // namespace tkc::grad
