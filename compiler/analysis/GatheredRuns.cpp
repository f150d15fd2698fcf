#include "analysis/GatheredRuns.h"

#include "analysis/Affine.h"
#include "analysis/Effects.h"

#include "llvm/ADT/SmallVectorExtras.h"

namespace tkc::passes {
namespace {

using enum OpKind;

constexpr int kRowDim = 1, kColumnDim = 2;

/// The dim of `op`'s operand that becomes `dim` of its result; -1 if there is none, or it is
/// broadcast.
int sourceDim(const Op &op, const Value *operand, int dim) {
  if (!operand->type.isTile()) return -1;
  if (op.is(Reshape))
    return static_cast<int>(matchingDims(op.result()->type.shape, operand->type.shape)[dim]);
  return operand->type.shape[dim] > 1 ? dim : -1;
}

bool onlyRearranges(const Op &op) {
  return op.is(Splat) || op.is(Broadcast) || op.is(Convert) || addsUnitDims(op);
}

/// How much an index tile rises along its dims. It answers only for tiles that `Elements` can
/// compute.
class Slopes {
public:
  /// With a `dim` of -1 it is 0, if there is an answer.
  std::optional<int64_t> of(const Value *tile, int dim) {
    constexpr size_t kMostSteps = 1000; // It recurses.
    if (!tile->type.isTile()) return 0;
    const auto [entry, isNew] = known_.try_emplace({tile, dim});
    if (!isNew || !tile->def() || known_.size() > kMostSteps) return entry->second;
    const std::optional<int64_t> slope = compute(*tile->def(), dim);
    return known_[{tile, dim}] = slope;
  }

private:
  std::optional<int64_t> compute(const Op &op, int dim) {
    const auto along = [&](const Value *operand) {
      return of(operand, dim < 0 ? -1 : sourceDim(op, operand, dim));
    };
    if (op.is(Iota)) return op.integer(Attr::Axis) == dim;
    if (onlyRearranges(op)) return along(op.operand(0));
    if ((op.is(Add) || op.is(Sub)) && op.result()->type.element == ElementType::I32) {
      const std::optional<int64_t> x = along(op.operand(0)), y = along(op.operand(1));
      if (!x || !y || std::abs(*x) + std::abs(*y) > INT32_MAX) return std::nullopt;
      return op.is(Add) ? *x + *y : *x - *y;
    }
    const bool looksUp =
        op.is(Load) && isReadOnly(op) && (dim < 0 || Access::of(op).axisOf(dim) < 0);
    if ((looksUp || op.has(ir::kElementwise)) &&
        llvm::all_of(op.operands(), [&](const Value *operand) { return along(operand) == 0; }))
      return 0;
    return std::nullopt;
  }

  llvm::DenseMap<std::pair<const Value *, int>, std::optional<int64_t>> known_;
};

/// Computes, as scalars, the elements of index tiles at which a run starts.
class Elements {
public:
  Elements(Builder &builder, Value *run) : b_(builder), run_(run) {}

  /// The coordinate is the run's number along `dim`, and 0 along the others.
  Value *of(Value *tile, int dim) {
    if (!tile->type.isTile()) return tile;
    if (Value *scalar = known_.lookup({tile, dim})) return scalar;
    Value *scalar = compute(*tile->def(), dim);
    return known_[{tile, dim}] = scalar;
  }

private:
  Value *compute(const Op &op, int dim) {
    const auto at = [&](Value *operand) {
      return of(operand, dim < 0 ? -1 : sourceDim(op, operand, dim));
    };
    if (op.is(Iota)) return op.integer(Attr::Axis) == dim ? run_ : b_.i32(0);
    if (onlyRearranges(op)) return at(op.operand(0));
    const Type scalar = Type::scalar(op.result()->type.element);
    Op *copy = b_.create(op.kind, llvm::map_to_vector(op.operands(), at), scalar);
    copy->attrs = op.attrs;
    if (!op.is(Load)) return copy->result();
    Access access = Access::of(*copy);
    Builder before(copy);
    for (ir::AxisIndex &axis : access.axes)
      if (std::exchange(axis.dim, -1) == dim && dim >= 0)
        axis.index = before.wrapping(Add, {axis.index, run_});
    copy->attrs.clear();
    access.applyTo(*copy);
    return copy->set(Attr::ReadOnly, 1).result();
  }

  Builder &b_;
  Value *run_;
  llvm::DenseMap<std::pair<const Value *, int>, Value *> known_;
};

} // namespace

bool gathersRuns(const Op &load) {
  const Access access = Access::of(load);
  if (!load.is(Load) || !access.gathers() || ir::accessShape(load).size() != 3 ||
      access.axisOf(0) >= 0 || access.axisOf(kColumnDim) < 0)
    return false;
  Slopes slopes;
  int64_t rowAxes = access.axisOf(kRowDim) >= 0;
  for (const ir::AxisIndex &axis : access.axes) {
    if (axis.windowed() && (axis.gathers() || axis.dim >= 0)) return false;
    const int64_t slope = slopes.of(axis.index, kRowDim).value_or(-1);
    if (slope < 0 || slope > 1 || slopes.of(axis.index, kColumnDim) != 0) return false;
    rowAxes += slope;
  }
  return rowAxes == 1;
}

Access accessOfRun(Builder &builder, const Op &load, Value *run) {
  Access access = Access::of(load);
  Elements elements(builder, run);
  for (ir::AxisIndex &axis : access.axes) {
    if (Slopes().of(axis.index, kRowDim) == 1) axis.dim = kRowDim;
    axis.index = elements.of(axis.index, 0);
  }
  return access;
}

} // namespace tkc::passes
