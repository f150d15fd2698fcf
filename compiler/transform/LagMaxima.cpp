// Lets the running maximum of an online softmax lag, so that most iterations rescale nothing.
//
//   new = max(m, x)                  stays = x - m < slack
//   fade = exp(m - new)        =>    new = where(stays, m, max(m, x))
//                                    fade = where(stays, 1, exp(m - new))
//
// No result depends on the maximum, but by rounding. `skip-rescales` then skips `acc * fade`.
//
// Needs: matmuls that are not yet mmas. Ensures: nothing more.
#include "analysis/RescaledSums.h"
#include "analysis/Slice.h"
#include "transform/Transforms.h"

#include <numbers>

namespace tkc::passes {
namespace {

using enum OpKind;

/// An exponential may grow to 2 to this power, where it was at most 1.
constexpr double kHeadroomBits = 8;

/// Whether `weights` is the exponential of a difference, with nothing added or multiplied that
/// could fill the range of a narrow type.
bool isAtMostOne(Value *weights, const Value *scores, const Value *maximum) {
  const Op *power = weights->def();
  if (!power || !(power->is(Exp) || power->is(Exp2))) return false;
  const std::optional<BackwardSlice> exponent = backwardSlice(
      power->operands(),
      [&](const Value *value) {
        return value != scores && value != maximum && !value->type.isScalar();
      },
      [](const Op &op) {
        return llvm::is_contained({Sub, Mul, Splat, Broadcast, Select, Eq, Ne, Gt}, op.kind);
      });
  return exponent && exponent->arguments.empty() &&
         llvm::count_if(exponent->ops, [](const Op *op) { return op->is(Sub); }) == 1;
}

bool hasHeadroom(const RescaledSums &loops, const Op &update, const Value *candidate) {
  const Op *reduction = candidate->definedBy(Reduce);
  return llvm::all_of(loops.casts, [&](const Value *cast) {
    const ElementType element = cast->type.element;
    if (element == ElementType::F16)
      return reduction &&
             isAtMostOne(cast->def()->operand(0), reduction->operand(0), update.result());
    return llvm::is_contained({ElementType::F32, ElementType::TF32, ElementType::BF16}, element);
  });
}

/// How far a candidate may exceed the maximum. Null if the loop itself makes a factor of the rate.
Value *slackOf(const RescaledSums &loops, Op &loop) {
  Builder b(&loop);
  const Type scalar = Type::scalar(ElementType::F32);
  Value *slack = b.number(scalar, kHeadroomBits * std::numbers::ln2 / std::abs(loops.rate));
  for (Value *scale : loops.scales) {
    const std::optional<BackwardSlice> slice = invariantSlice(loop, scale, isScalarWork);
    if (!slice) return nullptr;
    ir::ValueMap map;
    slice->cloneFor(b, map);
    slack = b.elementwise(Div, {slack, b.elementwise(Abs, {ir::lookup(map, scale)})});
  }
  return slack;
}

/// Makes the later users of `value` take `kept` where `stays`.
void keepWhere(Value *stays, Value *kept, Value *value) {
  const llvm::SmallVector<ir::Use> uses(value->uses());
  Builder b = afterDefinition(value);
  Value *chosen = b.elementwise(Select, {b.broadcast(stays, value->type.shape),
                                         kept ? kept : b.number(value->type, 1), value});
  chosen->name = value->name;
  for (const ir::Use use : uses) use.op->setOperand(use.index, chosen);
}

void lag(const RescaledSums &loops, Carried reference) {
  Op *update = updatedValue(reference)->definedBy(Max);
  if (!update || !containsOp(reference.body(), Matmul)) return;
  Value *maximum = reference.argument();
  Value *candidate = update->operand(update->operand(0) == maximum);
  if (maximum->type.isScalar() || !hasHeadroom(loops, *update, candidate)) return;
  Value *slack = slackOf(loops, *reference.loop);
  if (!slack) return;

  // A NaN or an infinity fails this test, and so takes the program's own way.
  Builder b(update);
  Value *stays = b.elementwise(
      Lt, {b.elementwise(Sub, {candidate, maximum}), b.broadcast(slack, maximum->type.shape)});
  keepWhere(stays, maximum, update->result());
  // As written, a fade may miss 1 by the rounding of a fused multiply-add.
  for (Value *fade : loops.fades)
    if (reference.loop->defines(fade)) keepWhere(stays, nullptr, fade);
}

} // namespace

void lagMaxima(GridContext &grid) {
  for (Op *op : ir::collect(grid.body()))
    if (const auto loops = ir::isLoop(*op) ? findRescaledSums(*op) : std::nullopt)
      for (const Carried reference : loops->references) lag(*loops, reference);
}

} // namespace tkc::passes
