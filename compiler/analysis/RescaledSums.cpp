#include "analysis/RescaledSums.h"

#include "analysis/Slice.h"

#include <cmath>
#include <numbers>

namespace tkc::passes {
namespace {

using enum OpKind;

/// How a value depends on the reference before an iteration's update, `m`, and after it, `new`.
/// With `e = (before * m + after * new) * scales`, and `x` free of both, it is one of these.
struct Degree {
  enum Kind : uint8_t {
    Free,    ///< x
    Shifted, ///< x + e
    Scaled,  ///< x * exp(e)
    Unknown,
  };
  Kind kind = Free;
  double before = 0, after = 0;
  Values scales;
  bool isBare = false; ///< `x` is 0 if it is added, and 1 if it multiplies.

  bool is(Kind other) const { return kind == other; }
  Degree times(double factor) const {
    return {kind, before * factor, after * factor, scales, isBare};
  }
  Degree as(Kind other) const { return {other, before, after, scales, isBare}; }
  Degree clothed() const { return {kind, before, after, scales}; }

  /// Adds the exponents.
  Degree plus(const Degree &other) const {
    if (is(Free) || other.is(Free)) return (is(Free) ? other : *this).clothed();
    if (kind != other.kind || is(Unknown) ||
        !std::is_permutation(scales.begin(), scales.end(), other.scales.begin(),
                             other.scales.end()))
      return {Unknown};
    // Constants such as log2(e) are rounded to f32.
    const auto add = [](double x, double y) {
      return std::abs(x + y) <= 1e-6 * std::abs(x) ? 0 : x + y;
    };
    const Degree sum{kind, add(before, other.before), add(after, other.after), scales,
                     isBare && other.isBare};
    return sum.before == 0 && sum.after == 0 ? Degree() : sum;
  }
  bool equals(const Degree &other) const { return plus(other.times(-1)).is(Free); }
};

/// Whether it takes the larger of itself and something, if perhaps only now and then.
bool onlyRises(Carried carried) {
  const Op *update = updatedValue(carried)->def();
  return carried.argument()->type.element == ElementType::F32 && update &&
         (update->is(Max) || update->is(Select)) &&
         llvm::is_contained(update->operands(), carried.argument());
}

class DegreeFinder {
public:
  DegreeFinder(Carried reference, bool ignoresHuge)
      : shape_(reference.argument()->type.shape), ignoresHuge_(ignoresHuge) {
    found_.references = {reference};
  }

  std::optional<RescaledSums> run() {
    for (Op *op = found_.references[0].loop; op && holds_; op = op->next()) visit(*op);
    if (!holds_ || found_.sums.empty()) return std::nullopt;
    for (auto [number, sum] : llvm::enumerate(found_.sums))
      if (sum.argument()->type.shape == shape_ && addsExponentials(updatedValue(sum)) &&
          llvm::all_of(found_.firstSums,
                       [](Carried first) { return ir::constantNumber(first.initial()) >= 0; }))
        found_.total = number;
    return std::move(found_);
  }

private:
  Degree of(const Value *value) const { return degrees_.lookup(value); }
  bool areFree(llvm::ArrayRef<Value *> values) const {
    return llvm::all_of(values, [&](const Value *value) { return of(value).is(Degree::Free); });
  }

  bool addsExponentials(const Value *value) const {
    const Op *op = value->def();
    if (!op) return true;
    if (op->is(Mul)) return !op->operand(0)->def() || !op->operand(1)->def();
    return op->is(Exp) || op->is(Exp2) ||
           (llvm::is_contained({Add, Reduce, Extract, Cast}, op->kind) &&
            llvm::all_of(op->operands(),
                         [&](const Value *each) { return addsExponentials(each); }));
  }

  void visit(Op &op) {
    if (ir::isLoop(op) && &op == found_.references.back().loop) return visitRescaling(op);
    if (op.is(If)) return visitBranch(op);
    if (ir::isLoop(op))
      for (const Block *block : op.blocks())
        for (Op &inner : *block) visit(inner);
    if (!op.has(ir::kPure)) {
      holds_ &= areFree(op.operands());
      return;
    }
    const bool detaches = op.is(OwnGrad) && op.operands().size() == 1;
    const Degree degree = areFree(inputsOf(op))      ? Degree()
                          : detaches                 ? of(op.operand(0))
                          : op.has(ir::kElementwise) ? ofArithmetic(op)
                                                     : ofShapeOp(op);
    for (const Value *result : op.results()) degrees_.try_emplace(result, degree);
    if (degree.is(Degree::Scaled) && op.is(Cast)) found_.casts.push_back(op.result());
    if (degree.is(Degree::Scaled) && degree.isBare && (op.is(Exp) || op.is(Exp2)) &&
        degree.before != 0 &&
        std::abs(degree.before + degree.after) <= 1e-6 * std::abs(degree.before))
      found_.fades.push_back(op.result());
  }

  void visitAllButYield(const Block &block) {
    for (Op &op : llvm::drop_end(block)) visit(op);
  }

  void visitBranch(Op &branch) {
    holds_ &= areFree(branch.operands());
    for (const Block *side : branch.blocks()) visitAllButYield(*side);
    for (const Value *result : branch.results())
      degrees_.try_emplace(result, either(branch.body(0).back()->operand(result->index()),
                                          branch.body(1).back()->operand(result->index())));
  }

  /// The first visit of the body finds the rate, and the second checks the sums against it.
  void visitRescaling(Op &loop) {
    const Carried reference = found_.references.back();
    const auto visitBody = [&](llvm::ArrayRef<Carried> sums, const Degree &fade) {
      for (const Op *op : ir::collect(reference.body()))
        for (const Value *result : op->results()) degrees_.erase(result);
      degrees_[reference.argument()] = {Degree::Shifted, 1, 0, {}, true};
      degrees_[updatedValue(reference)] = {Degree::Shifted, 0, 1, {}, true};
      for (const Carried sum : sums)
        degrees_[sum.argument()] = {Degree::Scaled, -fade.before, 0, fade.scales};
      const Block &update = updateOf(loop);
      for (Op &op : reference.body()) {
        if (&op != update.parent()) {
          if (!op.has(ir::kTerminator)) visit(op);
          continue;
        }
        holds_ &= areFree(op.operands());
        visitAllButYield(update);
      }
    };
    const size_t earlierFades = found_.fades.size();
    visitBody({}, {});
    if (found_.fades.size() == earlierFades) return void(holds_ = false);
    const Degree fade = of(found_.fades.front()),
                 sumDegree{Degree::Scaled, 0, fade.after, fade.scales};
    found_.rate = fade.before;
    found_.scales = fade.scales;
    found_.sums = Carried::all(loop);
    llvm::erase_if(found_.sums, [&](Carried carried) {
      return carried.index == reference.index || of(updatedValue(carried)).is(Degree::Free);
    });
    found_.fades.resize(earlierFades);
    visitBody(found_.sums, fade);

    const bool isFirst = found_.references.size() == 1;
    if (isFirst) found_.firstSums = found_.sums;
    for (const Carried carried : Carried::all(loop)) {
      if (carried.index == reference.index) continue;
      const bool isSum =
          llvm::any_of(found_.sums, [&](Carried sum) { return sum.index == carried.index; });
      degrees_[carried.result()] = isSum ? sumDegree : Degree();
      holds_ &= of(updatedValue(carried)).equals(of(carried.result())) &&
                of(carried.initial()).equals(isFirst ? Degree() : of(carried.result()));
    }
    degrees_[reference.result()] = of(updatedValue(reference));
    if (loop.is(While)) {
      for (const Value *argument : loop.body(0).arguments())
        holds_ &= argument->unused() || of(loop.result(argument->index())).is(Degree::Free);
    }
    followInto(loop);
  }

  /// Notes the next loop, if the results of `loop` do nothing but start it.
  void followInto(Op &loop) {
    const llvm::ArrayRef<ir::Use> uses = found_.references.back().result()->uses();
    Op *next = uses.size() == 1 ? uses[0].op : nullptr;
    if (!next || !ir::isLoop(*next) || next->parent() != loop.parent()) return;
    const Carried reference{next, uses[0].index - size_t{next->is(For)}};
    holds_ &= onlyRises(reference) && llvm::all_of(found_.sums, [&](Carried sum) {
                return sum.result()->uses().size() == 1 && sum.result()->uses()[0].op == next;
              });
    found_.references.push_back(reference);
  }

  /// Of a choice between two values. Zero has every scale, an infinity every shift, and NaN both.
  Degree either(const Value *a, const Value *b) const {
    for (auto [fixed, other] : {std::pair(a, b), {b, a}})
      if (const std::optional<double> number = ir::constantNumber(fixed))
        if (std::isnan(*number) ||
            (of(other).is(Degree::Scaled) ? *number == 0 : std::isinf(*number)))
          return of(other).clothed();
    return of(a).equals(of(b)) ? of(a).clothed() : Degree{Degree::Unknown};
  }

  bool asksIfHuge(const Op &test) const {
    constexpr double kHuge = 0x1p27;
    const Op *size = test.is(Gt) ? test.operand(0)->definedBy(Abs) : nullptr;
    return size && of(size->operand(0)).is(Degree::Shifted) && of(size->operand(0)).isBare &&
           ir::constantNumber(test.operand(1)) >= kHuge;
  }

  /// Whether `test` holds, if it compares a shifted value with an infinity. A reference that is not
  /// finite has met no term, so it may be taken to be finite.
  std::optional<bool> outcomeOf(const Value *test) const {
    const Op *op = test->def();
    if (op && (op->is(Broadcast) || op->is(Splat))) return outcomeOf(op->operand(0));
    if (ignoresHuge_ && op && asksIfHuge(*op)) return false;
    if (!op || op->kind < Lt || op->kind > Ne || !of(op->operand(0)).is(Degree::Shifted) ||
        ir::constantNumber(op->operand(1)) != -INFINITY)
      return std::nullopt;
    return op->is(Ne) || op->is(Gt) || op->is(Ge);
  }

  /// `degree`, for its value times `factor`, a scalar that is the same in every iteration.
  Degree stretched(Degree degree, Value *factor) const {
    const Op *op = factor->def();
    if (const std::optional<double> number = ir::constantNumber(factor))
      return degree.times(*number);
    if (op && op->is(Splat)) return stretched(degree, op->operand(0));
    if (op && op->is(Mul)) return stretched(stretched(degree, op->operand(0)), op->operand(1));
    const auto isArithmetic = [](const Op &each) { return each.has(ir::kPure) || each.is(Load); };
    if (!factor->type.isScalar() || !of(factor).is(Degree::Free) ||
        !invariantSlice(*found_.references.back().loop, factor, isArithmetic))
      return {Degree::Unknown};
    degree.scales.push_back(factor);
    return degree;
  }

  Degree ofArithmetic(const Op &op) {
    using std::numbers::ln2;
    Value *first = op.operand(0), *last = op.operands().back();
    const Degree a = of(first), b = of(last), unknown{Degree::Unknown};
    const bool scales = a.is(Degree::Scaled) || b.is(Degree::Scaled);
    const bool shifts = a.is(Degree::Shifted) || b.is(Degree::Shifted);
    if (op.kind >= Lt && op.kind <= Ne && a.is(Degree::Scaled) && ir::constantNumber(last) == 0) {
      found_.emptinessTests.push_back(op.result());
      return {};
    }
    switch (op.kind) {
    case Add:
    case Sub: return scales ? either(first, last) : a.plus(op.is(Sub) ? b.times(-1) : b);
    case Neg: return scales ? a.clothed() : a.times(-1);
    case Mul:
      if (!shifts) return a.plus(b);
      return a.is(Degree::Shifted) ? stretched(a, last) : stretched(b, first);
    case Div:
      if (!shifts) return a.plus(b.times(-1));
      return ir::constantNumber(last).value_or(0) != 0 ? a.times(1 / *ir::constantNumber(last))
                                                       : unknown;
    case Exp:
    case Exp2: return shifts ? a.as(Degree::Scaled).times(op.is(Exp) ? 1 : ln2) : unknown;
    case Log:
    case Log2: return scales ? a.as(Degree::Shifted).times(op.is(Log) ? 1 : 1 / ln2) : unknown;
    case Cast: return scales && isFloat(op.result()->type.element) ? a.clothed() : unknown;
    case Select:
      if (const std::optional<bool> holds = outcomeOf(first)) return of(op.operand(*holds ? 1 : 2));
      return a.is(Degree::Free) ? either(op.operand(1), last) : unknown;
    default: return {Degree::Unknown};
    }
  }

  /// Each element has a reference of its own, so only elements that share one may meet.
  Degree ofShapeOp(const Op &op) const {
    const Degree a = of(op.operand(0));
    const bool isSingle = product(shape_) == 1;
    const auto sharesAlong = [&](int64_t dim) { return isSingle || shape_[dim] == 1; };
    if (op.is(Broadcast) || op.is(Place) ||
        (isSingle && llvm::is_contained({Splat, Extract, Reshape, Permute}, op.kind)))
      return of(op.operand(0));
    if (op.is(Reduce) && a.is(Degree::Scaled) && sharesAlong(op.integer(Attr::Axis)))
      return a.clothed();
    if (op.is(Matmul)) {
      const Degree b = of(op.operand(1));
      const int last = op.result()->type.rank() - 1;
      if ((a.is(Degree::Scaled) && b.is(Degree::Free) && sharesAlong(last)) ||
          (b.is(Degree::Scaled) && a.is(Degree::Free) && sharesAlong(last - 1)))
        return a.plus(b);
    }
    return {Degree::Unknown};
  }

  Shape shape_;
  bool ignoresHuge_;
  RescaledSums found_;
  llvm::DenseMap<const Value *, Degree> degrees_;
  bool holds_ = true;
};

} // namespace

Block &updateOf(Op &loop) {
  Block &body = *loop.blocks().back();
  const Op &yield = *body.back();
  const Op *branch = yield.operands().empty() ? nullptr : yield.operand(0)->definedBy(If);
  for (size_t idle = 0; branch && idle < 2; ++idle)
    if (llvm::all_of(Carried::all(loop), [&](Carried carried) {
          return carried.next()->def() == branch &&
                 branch->body(idle).back()->operand(carried.next()->index()) == carried.argument();
        }))
      return branch->body(1 - idle);
  return body;
}

Value *updatedValue(Carried carried) {
  const Block &update = updateOf(*carried.loop);
  return &update == &carried.body() ? carried.next()
                                    : update.back()->operand(carried.next()->index());
}

std::optional<RescaledSums> findRescaledSums(Op &loop, bool ignoresHuge) {
  for (const Carried carried : Carried::all(loop))
    if (onlyRises(carried))
      if (std::optional<RescaledSums> found = DegreeFinder(carried, ignoresHuge).run())
        return found;
  return std::nullopt;
}

} // namespace tkc::passes
