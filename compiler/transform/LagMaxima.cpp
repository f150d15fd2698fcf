// Lets the running maximum of an online softmax lag, so that most iterations rescale nothing.
//
//   new = max(m, x)                  stays = x - m < slack
//   fade = exp(m - new)        =>    new = where(stays, m, max(m, x))
//                                    fade = where(stays, 1, exp(m - new))
//
// No result depends on the maximum, but by rounding. `skip-rescales` then skips `acc * fade`.
// The update and the fades are also marked for `guess-maxima`, even if the program lags by itself.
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

bool hasRangeOfF32(const Value *cast) {
  return llvm::is_contained({ElementType::F32, ElementType::TF32, ElementType::BF16},
                            cast->type.element);
}

bool hasHeadroom(const RescaledSums &loops, const Op &update, const Value *candidate) {
  const Op *reduction = candidate->definedBy(Reduce);
  return llvm::all_of(loops.casts, [&](const Value *cast) {
    return hasRangeOfF32(cast) ||
           (cast->type.element == ElementType::F16 && reduction &&
            isAtMostOne(cast->def()->operand(0), reduction->operand(0), update.result()));
  });
}

/// Whether each element is an exponential or 0.
bool areWeights(const Value *tile) {
  if (const Op *choice = tile->definedBy(Select))
    return llvm::all_of(choice->operands().drop_front(), areWeights);
  return tile->definedBy(Exp) || tile->definedBy(Exp2) || ir::constantBits(tile) == Bits{0};
}

/// To what power of two a weight may grow, if each one is checked. More would make second tries
/// rarer still, but leave the sums less of the range of f32.
std::optional<int64_t> checkedHeadroom(const RescaledSums &loops, const Op &loop) {
  constexpr int64_t kWideBits = 24, kHalfBits = 15;
  if (llvm::all_of(loops.casts, hasRangeOfF32)) return kWideBits;
  const bool fitsHalves = llvm::all_of(loops.casts, [&](const Value *cast) {
    return hasRangeOfF32(cast) || (cast->type.element == ElementType::F16 && loop.defines(cast) &&
                                   areWeights(cast->def()->operand(0)));
  });
  return fitsHalves ? std::optional(kHalfBits) : std::nullopt;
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
Value *keepWhere(Value *stays, Value *kept, Value *value) {
  const llvm::SmallVector<ir::Use> uses(value->uses());
  Builder b = afterDefinition(value);
  Value *chosen = b.elementwise(Select, {b.broadcast(stays, value->type.shape),
                                         kept ? kept : b.number(value->type, 1), value});
  chosen->name = value->name;
  for (const ir::Use use : uses) use.op->setOperand(use.index, chosen);
  return chosen;
}

/// Changes `fades` to the values that take their places.
void lag(const RescaledSums &loops, Carried reference, Values &fades) {
  Op *update = updatedValue(reference)->definedBy(Max);
  if (!update) return;
  Value *maximum = reference.argument();
  Value *candidate = update->operand(update->operand(0) == maximum);
  Value *slack = hasHeadroom(loops, *update, candidate) ? slackOf(loops, *reference.loop) : nullptr;
  if (!slack) return;

  // A NaN or an infinity fails this test, and so takes the program's own way.
  Builder b(update);
  Value *stays = b.elementwise(
      Lt, {b.elementwise(Sub, {candidate, maximum}), b.broadcast(slack, maximum->type.shape)});
  keepWhere(stays, maximum, update->result());
  // As written, a fade may miss 1 by the rounding of a fused multiply-add.
  for (Value *&fade : fades) fade = keepWhere(stays, nullptr, fade);
}

/// Whether it is `max(m, x)`, or `where(x > m + slack, x, m)`. A reference that may fall could not
/// stay where it is, since the weights might all underflow.
bool neverFalls(Carried reference) {
  const Op *update = updatedValue(reference)->def();
  if (update->is(Max)) return true;
  const Op *test = update->operand(0)->definedBy(Gt);
  if (!test || test->operand(0) != update->operand(1)) return false;
  const Op *raised = test->operand(1)->definedBy(Add);
  const bool isAbove = raised && ir::constantNumber(raised->operand(1)) >= 0;
  return (isAbove ? raised->operand(0) : test->operand(1)) == reference.argument();
}

void relax(const RescaledSums &loops, Carried reference) {
  if (reference.argument()->type.isScalar() || !containsOp(reference.body(), Matmul) ||
      !neverFalls(reference))
    return;
  Values fades(loops.fades);
  llvm::erase_if(fades, [&](const Value *fade) { return !reference.loop->defines(fade); });
  const std::optional<int64_t> headroom = checkedHeadroom(loops, *reference.loop);
  lag(loops, reference, fades);
  if (!headroom) return;
  updatedValue(reference)->def()->set(Attr::Headroom, *headroom);
  for (const Value *fade : fades) fade->def()->set(Attr::Fade, 1);
}

} // namespace

void lagMaxima(GridContext &grid) {
  for (Op *op : ir::collect(grid.body()))
    if (const auto loops = ir::isLoop(*op) ? findRescaledSums(*op, true) : std::nullopt)
      for (const Carried reference : loops->references) relax(*loops, reference);
}

} // namespace tkc::passes
