#include "grad/Keep.h"

#include "analysis/Slice.h"
#include "grad/Ownership.h"
#include "grad/Points.h"
#include "grad/Signature.h"
#include "ir/Evaluate.h"

namespace tkc::grad {
namespace {

/// A value this small is worth saving even if the item stores less.
constexpr int64_t kSmallValue = 256;
/// A shorter row lies within one warp.
constexpr int64_t kLongRow = 512;

/// Whether nothing that lies at or past the variable's stop reaches a tensor. A saved value then
/// needs no padding, so its shape does not depend on the tile size.
bool isClippedAtStop(const Op &grid, Variable variable, const Dims &dims) {
  const std::optional<Dims::Class> walked = dims.walkedBy(variable);
  if (!walked || !dims.isSeparable(*walked) || !variable.range()) return false;
  const auto spans = [&](const Value *value) { return dims.spans(value, *walked); };
  return llvm::all_of(ir::collect(grid.body()), [&](const Op *op) {
    if (op->is(Reduce) || op->is(Matmul)) return spans(op->result()) || !spans(op->operand(0));
    if (!isWrite(*op)) return true;
    const Access access = Access::of(*op);
    const int dim = dims.find(access.data, walked), axis = dim < 0 ? -1 : access.axisOf(dim);
    const std::optional<Affine> shift = axis < 0 ? std::nullopt : shiftOf(*op, axis, variable);
    return shift && isZero(*shift) && !access.axes[axis].windowed() &&
           isAtLeast(variable.range()->operand(1), access.extent(axis));
  });
}

/// Whether an integer is made of it, or a test for equality, which the gradient of an atomic's
/// maximum is too. Rounding would change those by far more than its own error.
bool mustBeExact(const Value *value) {
  Values exact;
  const Op &grid = *value->def()->enclosing(Grid);
  for (const Op *op : ir::collect(grid.body()))
    if (op->is(Atomic) && ir::combineOf(*op) != Add)
      exact.push_back(movedTile(*op));
    else if (llvm::is_contained({Bitcast, Eq, Ne}, op->kind) ||
             (op->is(Cast) && isInteger(op->result()->type.element)))
      llvm::append_range(exact, op->operands());
  bool isReached = false;
  const auto follows = [&](const Value *each) {
    isReached |= each == value;
    return grid.defines(each) && isFloat(each->type.element) && !isReached;
  };
  backwardSlice(exact, follows, [](const Op &) { return true; });
  return isReached;
}

/// A sum of 16-bit products is saved in the 16-bit type of the item's results, as PyTorch would
/// have it.
ElementType typeToSave(const Value *value, const Op &loop, const Op &largestWrite) {
  const ElementType stored = largestWrite.operand(0)->type.element;
  if (!ir::isLoop(loop)) return value->type.element;
  const std::vector<Op *> products = ir::collect(*loop.blocks().back(), Matmul);
  const bool narrows = value->type.element == ElementType::F32 && value->type.shape.size() > 1 &&
                       value->type.elements() == movedTile(largestWrite)->type.elements() &&
                       bitWidth(stored) == 16 && isFloat(stored) && !products.empty() &&
                       products.back()->operand(0)->type.element == stored;
  return narrows && !mustBeExact(value) ? stored : value->type.element;
}

/// To find it again, the threads of an item would have to meet. A maximum is not saved, since its
/// gradient looks for elements that equal it, bit for bit.
bool isRowSum(const Op &op) {
  return op.is(Reduce) && ir::combineOf(op) == Add &&
         op.result()->type.element == ElementType::F32 &&
         op.operand(0)->type.elements() >= kLongRow * op.result()->type.elements();
}

/// Rounding comes after a bias is added, so that it moves no sum across a kink.
Value *withAdditions(Value *sum) {
  while (sum->uses().size() == 1 && sum->uses()[0].op->is(Add) &&
         sum->uses()[0].op->parent() == sum->block())
    sum = named(sum->uses()[0].op->result(), sum->name);
  return sum;
}

/// The constant that `value` is, if `own_grad` ops are seen through.
std::optional<Bits> constantBehind(const Value *value, int depth = 0) {
  constexpr int kDeepest = 8;
  const Op *op = value->def();
  if (!op || depth > kDeepest || op->is(Const)) return op ? ir::constantBits(value) : std::nullopt;
  if (llvm::is_contained({OwnGrad, Splat, Broadcast}, op->kind))
    return constantBehind(op->operand(value->index()), depth + 1);
  if (!op->has(ir::kElementwise) || op->is(Call)) return std::nullopt;
  llvm::SmallVector<Bits, 3> operands;
  for (const Value *operand : op->operands()) {
    const std::optional<Bits> bits = constantBehind(operand, depth + 1);
    if (!bits) return std::nullopt;
    operands.push_back(*bits);
  }
  return ir::evaluate(*op, operands).bits;
}

/// Whether `data` is `value`, but for rounding.
bool isCopyOf(const Value *data, const Value *value) {
  const Op *op = data->def();
  if (data == value || !op) return data == value;
  const auto isOne = [&](size_t index) {
    return constantBehind(op->operand(index)) == fromDouble(1, data->type.element);
  };
  if (op->is(Mul) && isOne(0)) return isCopyOf(op->operand(1), value);
  const bool keeps =
      (op->is(Cast) && bitWidth(data->type.element) >= 16 && isFloat(data->type.element)) ||
      op->is(OwnGrad) || ((op->is(Mul) || op->is(Div)) && isOne(1));
  return keeps && isCopyOf(op->operand(data->index()), value);
}

/// The store that leaves the value in a result, if there is one.
const Op *storeOf(const Keepable &keepable, const ir::Kernel &kernel) {
  for (const Op &op : *keepable.value->block()) {
    const ir::Parameter *result = op.is(Store) ? kernel.parameterOf(op.operand(0)) : nullptr;
    if (result && result->direction == Direction::Result && keepable.layout.clipped &&
        !keepable.fill && result->type.element == keepable.element && !op.has(Attr::Masked) &&
        writesOf(op.operand(0)).size() == 1 && isCopyOf(movedTile(op), keepable.value))
      return &op;
  }
  return nullptr;
}

/// Reads the value back after `last`, and lets the model use that.
void readBack(const Keepable &keepable, Maths &b, Access place) {
  place.data = keepable.fill;
  Value *tile = named(b.load(place, keepable.layout.shape), keepable.value->name);
  substitute(keepable.value, b.cast(tile, keepable.value->type.element));
}

/// Inserts where the value and its fill are known.
Maths afterKeepable(const Keepable &keepable) {
  Op *fill = keepable.fill ? keepable.fill->def() : nullptr;
  return fill && ir::isLoop(*keepable.value->def()) ? Builder::after(fill)
                                                    : afterDefinition(keepable.value);
}

std::optional<Values> extentsToSave(const Keepable &keepable) {
  Op *grid = keepable.value->def()->enclosing(Grid);
  Maths host(grid);
  std::optional<Values> extents = keepable.layout.extents(host, variablesOf(*grid));
  return extents && llvm::all_of(*extents, followsFromSignature) ? extents : std::nullopt;
}

/// Whether two choices mean the same thing by it.
bool agree(const Keepable &a, const Keepable &b) {
  const Location &x = a.value->def()->location, &y = b.value->def()->location;
  const std::optional<Values> first = extentsToSave(a), second = extentsToSave(b);
  return x.file == y.file && x.offset == y.offset && a.value->index() == b.value->index() &&
         a.element == b.element && a.layout.dims == b.layout.dims && first && second &&
         llvm::equal(*first, *second, isSame);
}

} // namespace

std::vector<Keepable> findKeepables(const ir::Kernel &kernel, llvm::ArrayRef<Rescaling> rescalings,
                                    bool isOnlyChoice) {
  std::vector<Keepable> keepables;
  for (const Op &grid : kernel.body) {
    const std::vector<Op *> writes = grid.is(Grid) ? writesIn(grid.body()) : std::vector<Op *>();
    if (writes.empty()) continue;
    const auto sizeOf = [](const Op *write) { return movedTile(*write)->type.elements(); };
    const Op *largest =
        *llvm::max_element(writes, [&](Op *a, Op *b) { return sizeOf(a) < sizeOf(b); });
    const Dims dims(grid);
    const Variables variables = variablesOf(grid);
    const auto offer = [&](Value *value, const Op &loop, Value *fill) {
      if (ir::constantNumber(value) ||
          value->type.elements() > std::max(sizeOf(largest), kSmallValue))
        return;
      Keepable keepable{value, fill ? value->type.element : typeToSave(value, loop, *largest),
                        TapeLayout::of(value, variables, dims), fill};
      keepable.layout.clipped =
          llvm::all_of(llvm::zip(variables, keepable.layout.dims), [&](auto pair) {
            const auto [variable, dim] = pair;
            return variable.size() == 1 ||
                   (dim >= 0 && (isClippedAtStop(grid, variable, dims) ||
                                 (!fill && vanishesOutside(value, variable, false))));
          });
      if (keepable.layout.clipped || isOnlyChoice) keepables.push_back(std::move(keepable));
    };
    for (Op &loop : itemOf(grid)) {
      const auto *rescaling = llvm::find_if(rescalings, [&](const Rescaling &each) {
        return each.loops.references.back().loop == &loop;
      });
      if (rescaling != rescalings.end()) {
        offer(rescaling->reference, loop, rescaling->infinity);
        for (Value *sum : rescaling->sums) offer(sum, loop, nullptr);
      } else if (isRowSum(loop) && !holdsProduct(grid)) {
        // A row of padding reads 1, which is safe to divide by.
        offer(loop.result(), loop, Builder(&loop).number(Type::scalar(ElementType::F32), 1));
      } else if (ir::isLoop(loop)) {
        for (Value *result : loop.results()) offer(withAdditions(result), loop, nullptr);
      }
    }
  }
  return keepables;
}

void readKeptValues(Derivation &derivation, llvm::ArrayRef<Keepable> own,
                    const std::vector<std::vector<Keepable>> &choices) {
  ir::Kernel &kernel = *derivation.backward;
  for (auto [number, keepable] : llvm::enumerate(own)) {
    Maths b = afterKeepable(keepable);
    const Op &grid = *keepable.value->def()->enclosing(Grid);
    ValueMap map;
    if (const Op *store = storeOf(keepable, kernel)) {
      // The place may be computed later in the item than the value.
      for (Value *part : store->operands().drop_back()) recompute(b, part, *store->parentOp(), map);
      readBack(keepable, b, samePlaceIn(store->operand(0), *store, map));
      continue;
    }
    std::vector<Keepable> twins;
    for (const std::vector<Keepable> &choice : choices)
      if (choice.size() == own.size() && agree(choices[0][number], choice[number]))
        twins.push_back(choice[number]);
    if (twins.size() < choices.size()) continue;

    const std::string name = keepable.value->name.empty() ? "sum" : keepable.value->name;
    Value *saved = addTensor(kernel, freeName(kernel, {name + "_saved"}), Direction::In,
                             keepable.element, *extentsToSave(twins[0]));
    readBack(keepable, b, keepable.layout.place(b, saved, variablesOf(grid), map));
    derivation.savings.push_back(
        {saved, [twins](ir::Kernel &forward, size_t choice, Value *result) {
           const Keepable &twin = twins[choice];
           Maths writer = afterDefinition(twin.value);
           ValueMap none;
           const Variables variables = variablesOf(*twin.value->def()->enclosing(Grid));
           writer.store(twin.layout.place(writer, result, variables, none), twin.value);
           if (!isWrittenAllOver(result)) forward.parameters[positionOf(result)].initial = 0;
         }});
  }
}

} // namespace tkc::grad
