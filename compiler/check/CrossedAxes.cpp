#include "check/CrossedAxes.h"

namespace tkc::check {
namespace {

using enum ir::OpKind;

/// Where the rows and the columns of a matrix start in the tensor that it was read from.
struct Starts {
  const ir::Value *rows = nullptr, *columns = nullptr;
};

std::optional<Starts> startsOf(const ir::Access &access, llvm::ArrayRef<int64_t> shape) {
  if (shape.size() != 2 || access.axisOf(0) < 0 || access.axisOf(1) < 0) return std::nullopt;
  return Starts{access.axes[access.axisOf(0)].index, access.axes[access.axisOf(1)].index};
}

/// Looks through casts, transposes and scalings.
std::optional<Starts> startsOf(const ir::Value *tile) {
  constexpr int kDeepest = 8;
  bool transposed = false;
  for (int depth = 0; tile && tile->type.rank() == 2 && tile->def() && depth < kDeepest; ++depth) {
    const ir::Op &op = *tile->def();
    if (op.is(Load)) {
      std::optional<Starts> starts = startsOf(ir::Access::of(op), tile->type.shape);
      if (starts && transposed) std::swap(starts->rows, starts->columns);
      return starts;
    }
    if (op.is(Permute))
      transposed ^= op.integers(ir::Attr::Axes).front() == 1;
    else if (!op.is(Cast) && !op.is(ir::OpKind::Place) &&
             !(op.is(Mul) && op.operand(1)->definedBy(Splat)))
      break;
    tile = op.operand(0);
  }
  return std::nullopt;
}

/// The loop or grid variable whose span starts there: `start + iteration * step`. Null for any
/// other.
const ir::Value *counterOf(const ir::Value *start) {
  if (const ir::Op *sum = start->definedBy(Add)) start = sum->operand(1);
  const ir::Op *advance = start->definedBy(Mul);
  return advance && !advance->operand(0)->def() ? advance->operand(0) : nullptr;
}

bool areTwoVariables(const Starts &starts) {
  const ir::Value *rows = counterOf(starts.rows), *columns = counterOf(starts.columns);
  return rows && columns && rows != columns;
}

void warn(Emitter &emitter, Location where, std::string text, const Operand &culprit) {
  const std::string base = asBase(culprit.location);
  emitter.add({Severity::Warning, where, "crossed-axes", std::move(text)})
      .helpText(base.ends_with(".T") ? "did you mean it without the `.T`?"
                                     : fmt::format("did you mean `{}.T`?", base));
}

} // namespace

void warnOfCrossedProduct(Emitter &emitter, Location where, const Operand &a, const Operand &b) {
  const std::optional<Starts> left = startsOf(a.value()), right = startsOf(b.value());
  if (!left || !right || b.shape()[0] != b.shape()[1]) return;
  // Both have the same columns, and each has rows of its own.
  const bool sameColumns =
      left->columns == right->columns ||
      (ir::constantInt(left->columns) == 0 && ir::constantInt(right->columns) == 0);
  if (sameColumns && areTwoVariables({left->rows, right->rows}) &&
      counterOf(right->rows) != counterOf(right->columns))
    warn(emitter, where,
         fmt::format("this sums the columns of `{0}` against the rows of `{1}`, but it is the "
                     "columns of `{1}` that have the same indices",
                     brief(a), brief(b)),
         b);
}

void warnOfCrossedWrite(Emitter &emitter, const check::Place &place, const Operand &value) {
  const std::optional<Starts> to = startsOf(place.access, place.shape),
                              from = startsOf(value.value());
  if (to && from && to->rows == from->columns && to->columns == from->rows && areTwoVariables(*to))
    warn(emitter, value.location,
         fmt::format("the rows of `{}` have the indices of the columns of `{}`", brief(value),
                     brief(place.location)),
         value);
}

} // namespace tkc::check
