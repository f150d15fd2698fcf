// Makes each iteration of a reversed loop a work item of a new grid. What an iteration takes from
// its item, or from the iteration before, is made again if that is cheap, and else comes from a
// tape.
//
//   grid m {                                   grid m {
//     let dacc = dy[m] * slope(m)                dacc_tape[m] = dy[m] * slope(m)
//     for k {                            =>    }
//       atomic_add(dx[m, k], dacc @ w[k])      grid m, k {
//     }                                          atomic_add(dx[m, k], dacc_tape[m] @ w[k])
//   }                                          }
//
// The old grid keeps the part of the loop that its carried values need. For a recurrence, that is
// the second of its three grids. The new grid's items are independent, so `regroup` may reorder
// them.
#include "analysis/Effects.h"
#include "analysis/Slice.h"
#include "grad/Passes.h"
#include "grad/Tape.h"

namespace tkc::grad {
namespace {

/// The loop's iteration number as its body sees it, which is not its index if it counts down.
Value *iterationOf(const Op &loop) {
  Value *index = loop.body().argument(0);
  const Op *flip = index->uses().size() == 1 ? index->uses()[0].op : nullptr;
  const Op *last = flip && flip->is(Sub) ? flip->operand(0)->definedBy(Sub) : nullptr;
  if (last && last->operand(0) == loop.operand(0) && ir::constantInt(last->operand(1)) == 1)
    return flip->result();
  const std::optional<int64_t> count = ir::constantInt(loop.operand(0));
  return flip && flip->is(Sub) && count && ir::constantInt(flip->operand(0)) == *count - 1
             ? flip->result()
             : index;
}

/// Whether `block` writes, or reads something that `grid` writes.
bool touchesWritten(const Block &block, const Op &grid) {
  return llvm::any_of(ir::collect(block), [&](const Op *op) {
    return ir::isAccess(*op) && isWrittenIn(grid, op->operand(0));
  });
}

/// Whether the loop reads nothing that its grid writes, and only adds to what the grid only adds
/// to.
bool isLiftable(const Op &loop) {
  const Op &grid = *loop.enclosing(Grid);
  return loop.is(For) && loop.operand(0)->type.element == ElementType::I32 &&
         !writesIn(loop.body()).empty() &&
         llvm::all_of(ir::collect(loop.body()), [&](const Op *op) {
           if (!ir::isAccess(*op) || !isWrittenIn(grid, op->operand(0))) return true;
           return llvm::all_of(op->operand(0)->uses(), [&](ir::Use use) {
             return !grid.contains(use.op) || isBlindAddition(*use.op);
           });
         });
}

struct LiftedTape {
  Value *value, *tensor;
  TapeLayout layout;
  Variables variables;
};

/// Rounds each tile where it is made, so that an inner loop's operand is taped in its narrow type.
/// A loaded tile is rounded before its reshape, so that its tape has the tensor's positions.
void hoistCasts(const Op &grid) {
  for (Op *cast : ir::collect(grid.body(), Cast)) {
    Op *source = cast->operand(0)->def();
    const Type rounded = cast->result()->type;
    if (!source || !rounded.isTile() || source->parent() == cast->parent() ||
        rounded.element == ElementType::F32)
      continue;
    cast->moveAfter(source);
    if (!source->is(Reshape) || !source->operand(0)->definedBy(Load)) continue;
    Builder b(cast);
    cast->replaceWith(b.reshape(b.cast(source->operand(0), rounded.element), rounded.shape));
  }
}

/// `a @ b + row` as `a @ b - (-row)`, where the row will be taped anyway. An addend would be copied
/// into the product's registers first, and ptxas then waits for the products that are running.
void subtractRows(const Op &grid) {
  for (Op *sum : ir::collect(grid.body(), Add))
    for (const size_t side : {0, 1}) {
      const Op *stretch = sum->operand(1 - side)->definedBy(Broadcast), *loop = enclosingLoop(*sum);
      Value *row = stretch ? stretch->operand(0) : nullptr;
      if (!sum->is(Add) || !sum->operand(side)->definedBy(Matmul) || !row || !loop || !row->def() ||
          row->definedBy(Load) || row->definedBy(Cast) ||
          !invariantSlice(*loop, row, [](const Op &) { return true; }))
        continue;
      Maths b(sum);
      Value *negated = named(b.mul(row, -1), "delta");
      sum->setOperands({sum->operand(side), b.broadcast(negated, sum->result()->type.shape)});
      sum->kind = Sub;
    }
}

class Lifter {
public:
  /// `made` has the tapes that the item's other loops have got.
  Lifter(Op &loop, std::vector<LiftedTape> &made)
      : made_(made), loop_(loop), grid_(*loop.enclosing(Grid)), variables_(variablesOf(grid_)),
        hasProduct_(holdsProduct(loop)) {}

  /// The new grid, or null if the loop stays. Tapes are allowed only for an item's own loop, since
  /// those of deeper ones could grow with the square of a length.
  Op *run(bool mayTape) {
    stagesArithmetic_ = hasProduct_ && mayTape;
    findNeeds();
    if (!hasProduct_ && !states_.empty())
      return nullptr; // Another pass over memory would cost more.
    const auto mayBoundGrid = [&](const Op &op) {
      return op.is(Load) ? hasProduct_ && !op.operand(0)->definedBy(Temp) : isCheap(op);
    };
    if (!backwardSlice(grid_, loop_.operand(0), mayBoundGrid)) return nullptr;
    Maths host(&grid_);
    if (!mayTape && !(staged_.empty() && states_.empty())) return nullptr;
    if (!planTapes(host)) return nullptr;

    Builder after = Builder::after(&grid_);
    GridBuilder nest(after);
    ValueMap map;
    for (const Variable variable : variables_) nest.addLike(Parallel, variable, map);
    Value *iteration = iterationOf(loop_), *index = nest.addLike(Parallel, {&loop_}, map);
    map[iteration] = index;
    for (const LiftedTape &tape : tapes_) {
      Value *tile = nest.b.load(tape.layout.place(nest.b, tape.tensor, tape.variables, map),
                                tape.layout.shape);
      map[tape.value] = nest.b.cast(named(tile, tape.value->name), tape.value->type.element);
      if (llvm::none_of(made_,
                        [&](const LiftedTape &other) { return other.tensor == tape.tensor; })) {
        write(tape, iteration);
        made_.push_back(tape);
      }
    }
    for (const Op *writer : writers_) {
      for (Value *input : inputsOf(*writer)) recompute(nest.b, input, grid_, map);
      nest.b.clone(*writer, map);
    }
    for (Op *op : moved_) op->erase();
    return nest.grid;
  }

private:
  /// Beside products, arithmetic on tiles is worth doing once, since it would keep an operand from
  /// going straight from memory to the tensor cores.
  bool isCheap(const Op &op) const {
    if (op.is(If))
      return !holdsProduct(op) && op.result()->type.isScalar() &&
             llvm::none_of(op.blocks(),
                           [&](const Block *side) { return touchesWritten(*side, grid_); });
    if (op.is(Load)) return !isWrittenIn(grid_, op.operand(0));
    if (llvm::is_contained({Const, Splat, Iota, Broadcast, Reshape, Permute, Slice}, op.kind))
      return true;
    if (!op.has(ir::kElementwise)) return false;
    const Type &type = op.result()->type;
    return !stagesArithmetic_ || type.isScalar() || !isFloat(type.element) ||
           (op.is(Cast) && bitWidth(type.element) >= bitWidth(op.operand(0)->type.element));
  }

  void findNeeds() {
    moved_ = writesIn(loop_.body());
    Values inputs;
    for (Op *op : moved_)
      if (Op *writer = ancestorIn(loop_.body(), op); writers_.insert(writer))
        inputs.append(inputsOf(*writer));
    llvm::DenseSet<const Value *> varies(loop_.body().arguments().begin(),
                                         loop_.body().arguments().end());
    for (const Op &op : loop_.body())
      if (llvm::any_of(inputsOf(op), [&](const Value *input) { return varies.contains(input); }))
        varies.insert_range(op.results());

    const auto isRedone = [&](const Value *value) {
      if (!grid_.defines(value)) return false;
      if (varies.contains(value) || !value->def() || isCheap(*value->def())) return true;
      staged_.insert(const_cast<Value *>(value));
      return false;
    };
    const BackwardSlice slice = *backwardSlice(inputs, isRedone, [](const Op &) { return true; });
    for (Value *argument : slice.arguments)
      if (argument->block() == &loop_.body() && argument->index() > 0) states_.push_back(argument);
  }

  bool planTapes(Maths &host) {
    const Dims dims(grid_);
    Variables all = variables_;
    all.push_back({&loop_});
    const std::optional<Packing> packing = packTiles(host, all);
    for (Value *value : llvm::concat<Value *const>(staged_, states_)) {
      const auto same =
          llvm::find_if(made_, [&](const LiftedTape &other) { return other.value == value; });
      if (same != made_.end()) {
        tapes_.push_back(*same);
        continue;
      }
      LiftedTape tape{value, nullptr, TapeLayout::of(value, variables_, dims),
                      value->def() ? variables_ : all};
      tape.layout.dims.resize(tape.variables.size(), -1);
      tape.layout.packing = packing;
      if (value->def() && !packing) dropIdleVariables(host, tape);
      const std::optional<Values> extents = tape.layout.extents(host, tape.variables);
      if (!extents) return false;
      tape.tensor =
          host.temp((value->name.empty() ? "staged" : value->name) + "_tape",
                    value->def() ? value->type.element : typeReadByProducts(value), *extents);
      tapes_.push_back(std::move(tape));
    }
    return true;
  }

  /// A value that is the same for all of some variable is taped only by that variable's first
  /// items.
  void dropIdleVariables(Maths &host, LiftedTape &tape) const {
    Values deciding = {tape.value};
    for (const Variable variable : variables_) deciding.push_back(variable.count());
    const llvm::SmallVector<Value *> arguments = argumentsBehind(deciding);
    const auto isRepeatable = [&](const Op &op) {
      return op.blocks().empty() && (!op.is(Load) || isCheap(op));
    };
    if (!backwardSlice(grid_, tape.value, isRepeatable)) return;
    for (size_t i = variables_.size(); i-- > 0 && tape.variables.size() > 1;) {
      if (llvm::is_contained(arguments, variables_[i].index()) || tape.layout.dims[i] >= 0 ||
          !onHost(host, variables_[i].count()))
        continue;
      tape.variables.erase(tape.variables.begin() + i);
      tape.layout.dims.erase(tape.layout.dims.begin() + i);
    }
  }

  void write(const LiftedTape &tape, Value *iteration) {
    const bool isState = !tape.value->def();
    Maths b = isState ? afterDefinition(iteration) : Builder(&loop_);
    ValueMap map;
    if (isState) map[loop_.body().argument(0)] = iteration;
    for (const Variable variable : variables_)
      if (!llvm::is_contained(tape.variables, variable))
        b = Builder(branchOn(b, b.apply(Eq, {variable.index(), 0}))->body().back());
    Value *value = isState ? tape.value : recompute(b, tape.value, loop_, map);
    b.store(tape.layout.place(b, tape.tensor, tape.variables, map), value);
  }

  std::vector<LiftedTape> &made_;
  Op &loop_, &grid_;
  Variables variables_;
  bool hasProduct_, stagesArithmetic_ = false;
  /// The writes, and the ops of the loop's body that are or hold them.
  std::vector<Op *> moved_;
  llvm::SmallSetVector<Op *, 4> writers_;
  /// What goes on tapes: for each item, and for each iteration.
  llvm::SmallSetVector<Value *, 4> staged_;
  Values states_;
  std::vector<LiftedTape> tapes_;
};

void liftLoopsOf(Op &grid, bool mayTape) {
  std::vector<LiftedTape> made;
  for (Op *loop : itemOf(grid).snapshot()) {
    if (!isLiftable(*loop)) continue;
    Op *lifted = mayTape ? Lifter(*loop, made).run(true) : nullptr;
    if (!lifted) lifted = Lifter(*loop, made).run(false);
    if (lifted) liftLoopsOf(*lifted, false);
  }
}

} // namespace

void liftLoops(ir::Kernel &kernel) {
  for (Op *grid : gridsOf(kernel)) {
    hoistCasts(*grid);
    subtractRows(*grid);
    liftLoopsOf(*grid, true);
  }
}

} // namespace tkc::grad
