// Decides how each gradient reaches its tensor.
//
//   No element is added to twice         dx[m] = g                 and no fill, if that reaches all
//   Otherwise, for f32                   atomic_add(dx[m], g)      into a tensor of zeros
//   Otherwise                            the same into an f32 temp, which the last write rounds
#include "analysis/Effects.h"
#include "grad/Ownership.h"
#include "grad/Passes.h"
#include "grad/Signature.h"

namespace tkc::grad {
namespace {

/// On a temp, the name of a type.
constexpr Attr kNarrowType = Attr::Symbol;

bool isAddedTo(const Value *tensor) {
  return llvm::any_of(tensor->uses(), [](ir::Use use) { return use.op->is(Atomic); });
}

void turnIntoStore(Op &addition) {
  Maths(&addition).store(Access::of(addition), addition.operands().back());
  addition.erase();
}

/// Turns additions into stores where no element is added to before. Returns whether the tensor
/// still has to start at zero.
bool storeFirstValues(const Value *tensor) {
  std::vector<Op *> writes = writesOf(tensor);
  const auto touchesAlone = [&](Op *write) {
    const Op *grid = write->enclosing(Grid);
    return isBlindAddition(*write) && isExclusive(*write) &&
           llvm::all_of(tensor->uses(), [&](ir::Use use) {
             return use.op == write || !grid->contains(use.op) || areApart(*write, *use.op);
           });
  };
  const auto isApartFromAll = [&](Op *write) {
    return llvm::all_of(writes,
                        [&](Op *other) { return other == write || areApart(*write, *other); });
  };
  if (writes.empty()) return true;
  if (!llvm::all_of(writes, touchesAlone) || !llvm::all_of(writes, isApartFromAll)) {
    if (tensor->type.element != kGradientType || !touchesAlone(writes[0]) ||
        !coverTensor(writes[0]))
      return true;
    writes.resize(1);
  }
  const bool covers = coverTensor(writes);
  for (Op *write : writes) turnIntoStore(*write);
  return !covers;
}

/// A read before the first write would see the fill.
bool isWrittenBeforeRead(const Value *tensor) {
  for (const Op *op : ir::collect(*tensor->block()))
    if (ir::isAccess(*op) && op->operand(0) == tensor) return isWrite(*op);
  return false;
}

void narrow(Value *temp, ElementType element) {
  temp->type.element = element;
  for (const ir::Use use : llvm::to_vector(temp->uses())) {
    Maths b(use.op);
    const Access place = Access::of(*use.op);
    if (use.op->is(Load)) {
      use.op->replaceWith(
          b.f32(named(b.load(place, ir::accessShape(*use.op)), use.op->result()->name)));
      continue;
    }
    b.store(place, place.data);
    use.op->erase();
  }
}

void settleTemp(Value *temp) {
  Op &op = *temp->def();
  if (op.integer(Attr::Bits, 1) == 0 && isWrittenBeforeRead(temp) && !storeFirstValues(temp))
    op.unset(Attr::Bits);
  const std::optional<ElementType> narrower = parseElementType(op.text(kNarrowType));
  op.unset(kNarrowType);
  if (narrower && !isAddedTo(temp)) narrow(temp, *narrower);
}

/// Lets the last addition write the result, if it reaches each element once and has its grid's
/// `sums` to itself.
bool finishInLastAddition(Value *sums, Value *result) {
  Op &last = *writesOf(sums).back();
  const auto isElsewhere = [&](ir::Use use) {
    return use.op == &last || !last.enclosing(Grid)->contains(use.op);
  };
  if (!last.is(Atomic) || loopForShares(*last.enclosing(Grid)) || !isExclusive(last) ||
      !coverTensor(&last) || !llvm::all_of(sums->uses(), isElsewhere))
    return false;
  Maths b(&last);
  b.store(samePlaceIn(result, last),
          b.add(b.load(samePlaceIn(sums, last), ir::accessShape(last)), last.operands().back()));
  last.erase();
  return true;
}

/// If all the additions end in one factor that the host knows, takes it off them, and gives it.
Value *takeCommonFactor(Maths &host, llvm::ArrayRef<Op *> additions) {
  Value *common = nullptr;
  for (const Op *addition : additions) {
    const Op *product = addition->operands().back()->definedBy(Mul);
    Value *factor = product ? scalarOf(product->operand(1)) : nullptr;
    if (!factor || (common && !isSame(common, factor))) return nullptr;
    common = factor;
  }
  Value *known = onHost(host, common);
  for (Op *addition : known ? additions : llvm::ArrayRef<Op *>())
    addition->setOperand(addition->operands().size() - 1,
                         addition->operands().back()->def()->operand(0));
  return known;
}

void settleResult(ir::Kernel &kernel, size_t position) {
  Value *result = parameterValue(kernel, position);
  const bool needsZeros = storeFirstValues(result);
  if (result->type.element == kGradientType || !isAddedTo(result)) {
    if (needsZeros) kernel.parameters[position].initial = 0;
    return;
  }
  Maths before(writesOf(result).front()->enclosing(Grid)), last(kernel.body, kernel.location);
  Value *sums = before.temp(result->name + "_sum", kGradientType, extentsOf(result), 0);
  result->replaceUsesWith(sums);
  const bool isFinished = finishInLastAddition(sums, result);
  Value *factor = isFinished ? nullptr : takeCommonFactor(last, writesOf(sums));
  settleTemp(sums);
  if (isFinished) return;
  forEachTile(last, result, [&](Maths &b, const Access &place, const Shape &shape) {
    Value *tile = b.load(movedTo(sums, place), shape);
    b.store(place, factor ? b.mul(tile, factor) : tile);
  });
}

} // namespace

void mayNarrow(Value *temp, ElementType element) {
  temp->def()->set(kNarrowType, std::string(name(element)));
}

void settleGradients(ir::Kernel &kernel) {
  for (const Op *temp : ir::collect(kernel.body, Temp)) settleTemp(temp->result());
  for (auto [position, parameter] : llvm::enumerate(kernel.parameters))
    if (parameter.direction == Direction::Result) settleResult(kernel, position);
}

} // namespace tkc::grad
