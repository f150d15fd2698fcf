#include "interp/HostEvaluator.h"

#include "interp/Messages.h"
#include "ir/Access.h"
#include "support/Cancellation.h"
#include "support/Elements.h"

#include "llvm/ADT/SetVector.h"

#include <fmt/format.h>

namespace tkc::interp {
namespace {

using ir::OpKind;

/// Whether the window depends on anything but constants and the axis's own extent.
bool isCutAtRunTime(const ir::AxisIndex &axis, const ir::Value *extent) {
  if (!axis.windowed()) return false;
  llvm::SmallSetVector<ir::Value *, 16> inputs;
  inputs.insert_range(llvm::ArrayRef<ir::Value *>{axis.offset, axis.begin, axis.end});
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i] == extent || ir::constantBits(inputs[i])) continue;
    const ir::Op *op = inputs[i]->def();
    if (!op || !op->has(ir::kElementwise)) return true;
    inputs.insert_range(op->operands());
  }
  return false;
}

/// An op that cuts the axis at run time, if any.
const ir::Op *findCut(const ir::Value *tensor, int axis) {
  for (const auto [op, index] : tensor->uses()) {
    if (op->is(OpKind::TensorMap) && op->has(ir::Attr::Ragged) &&
        op->integers(ir::Attr::Axes)[op->integer(ir::Attr::Ragged)] == axis)
      return op;
    if (!op->is(OpKind::Load) && !op->is(OpKind::Store) && !op->is(OpKind::Atomic)) continue;
    const ir::Access access = ir::Access::of(*op);
    if (isCutAtRunTime(access.axes[axis], access.extent(axis))) return op;
  }
  return nullptr;
}

} // namespace

bool checkExtent(const ir::Value *tensor, int axis, int64_t extent, llvm::StringRef name,
                 Location where, Diagnostics &diagnostics) {
  if (extent >= 0 && extent <= kMaxCutExtent) return true;
  const std::string expression = describeExpression(tensor->def()->operand(axis));
  const std::string subject =
      fmt::format("axis {} of `{}`{} is {}", axis, name.str(),
                  expression.empty() ? "" : ", `" + expression + "`,", extent);
  if (extent < 0) {
    diagnostics.error(where, "negative-extent", subject + "; an extent cannot be negative");
  } else if (extent > kMaxExtent) {
    diagnostics.error(where, "extent-too-large",
                      fmt::format("{}; the limit is {} (2^31 - 2^20)", subject, kMaxExtent));
  } else if (const ir::Op *cut = findCut(tensor, axis)) {
    diagnostics
        .error(where, "extent-too-large",
               fmt::format("{}; the limit is {} (2^30) on an axis that a view cuts at run time",
                           subject, kMaxCutExtent))
        .note(cut->location, "the view is used here");
  } else {
    return true;
  }
  return false;
}

bool HostEvaluator::run(const ir::Block &block) {
  if (Cancellation::requested())
    return fail(errorAt({}, Cancellation::kId, Cancellation::kText), {});
  return llvm::all_of(block, [&](const ir::Op &op) { return op.has(ir::kTerminator) || run(op); });
}

bool HostEvaluator::run(const ir::Op &op) {
  if (!llvm::all_of(op.operands(), [&](const ir::Value *value) { return known(value); })) {
    for (const ir::Value *result : op.results()) values_.erase(result);
    return true;
  }
  if (op.has(ir::kElementwise) && op.result()->type.isScalar()) return runElementwise(op);
  switch (op.kind) {
  case OpKind::Const: return set(op.result(), static_cast<Bits>(op.integer(ir::Attr::Bits)));
  case OpKind::Place: return set(op.result(), get(op.operand(0)));
  case OpKind::Require: return check(op);
  case OpKind::For: return runFor(op);
  case OpKind::While: return runWhile(op);
  case OpKind::If: {
    const ir::Block &branch = op.body(bits(op.operand(0)) ? 0 : 1);
    if (!run(branch)) return false;
    assign(op.results(), branch.back()->operands());
    return true;
  }
  default: return runOther(op);
  }
}

bool HostEvaluator::check(const ir::Op &op) {
  return bits(op.operand(0)) || fail(describeFailure(op), op.operands());
}

void HostEvaluator::assign(llvm::ArrayRef<ir::Value *> targets,
                           llvm::ArrayRef<ir::Value *> sources) {
  // A loop may swap its values, so all are read before any is written.
  llvm::SmallVector<std::optional<HostValue>, 2> contents;
  for (const ir::Value *source : sources)
    contents.push_back(known(source) ? std::optional(get(source)) : std::nullopt);
  for (auto [target, value] : llvm::zip(targets, contents))
    if (value)
      set(target, std::move(*value));
    else
      values_.erase(target);
}

bool HostEvaluator::fail(Diagnostic diagnostic, llvm::ArrayRef<ir::Value *> causes) {
  noteInputs(diagnostic, causes, [&](const ir::Value *value) {
    return known(value) ? std::optional(bits(value)) : std::nullopt;
  });
  diagnostics_.add(std::move(diagnostic));
  return false;
}

bool HostEvaluator::runElementwise(const ir::Op &op) {
  llvm::SmallVector<Bits, 3> operands;
  for (const ir::Value *operand : op.operands()) operands.push_back(bits(operand));
  const ir::Evaluated result = ir::evaluate(op, operands);
  if (result.fault == ir::Fault::None) return set(op.result(), result.bits);
  return fail(describeFault(op, result.fault, operands), op.operands());
}

bool HostEvaluator::runFor(const ir::Op &op) {
  const ir::Block &body = op.body();
  const llvm::ArrayRef<ir::Value *> carried = body.arguments().drop_front();
  assign(carried, op.operands().drop_front());
  for (int64_t iteration = 0, iterations = integer(op.operand(0)); iteration < iterations;
       ++iteration) {
    set(body.argument(0), static_cast<Bits>(iteration));
    if (!run(body)) return false;
    assign(carried, body.back()->operands());
  }
  assign(op.results(), carried);
  return true;
}

bool HostEvaluator::runWhile(const ir::Op &op) {
  const ir::Block &test = op.body(0), &body = op.body(1);
  const ir::Value *condition = test.back()->operand(0);
  for (assign(test.arguments(), op.operands());;
       assign(test.arguments(), body.back()->operands())) {
    if (!run(test)) return false;
    if (!known(condition)) return true;
    if (!bits(condition)) break;
    assign(body.arguments(), test.arguments());
    if (!run(body)) return false;
  }
  assign(op.results(), test.arguments());
  return true;
}

bool CallEvaluator::runOther(const ir::Op &op) {
  const int64_t index = op.integer(ir::Attr::Parameter);
  if (op.is(OpKind::Extent))
    return set(op.result(), static_cast<Bits>(binding_.shapes[index][op.integer(ir::Attr::Axis)] -
                                              op.integer(ir::Attr::Offset)));
  if (op.is(OpKind::Parameter) && op.result()->type.isScalar())
    return set(op.result(), binding_.scalars[index]);
  if (op.is(OpKind::SmCount)) return set(op.result(), static_cast<Bits>(smCount_));
  if (op.is(OpKind::Rank)) return set(op.result(), static_cast<Bits>(binding_.rank));
  return runWork(op);
}

std::optional<Shape> CallEvaluator::shapeOfTemp(const ir::Op &temp) {
  const ir::Value *tensor = temp.result();
  Shape shape;
  for (int axis = 0; axis < tensor->type.rank(); ++axis)
    if (!checkExtent(tensor, axis, shape.emplace_back(integer(temp.operand(axis))), tensor->name,
                     temp.location, diagnostics_))
      return std::nullopt;
  return shape;
}

std::string CallEvaluator::printedLine(const ir::Op &print) const {
  return formatPrint(print, [&](size_t i) {
    return formatElement(bits(print.operand(i)), print.operand(i)->type.element);
  });
}

bool CallEvaluator::report(llvm::Error error, Location where, const std::string &context) {
  if (!error) return true;
  llvm::handleAllErrors(
      std::move(error), [&](DiagnosticError &own) { diagnostics_.add(std::move(own.diagnostic)); },
      [&](const llvm::ErrorInfoBase &other) {
        diagnostics_.error(where, "device-failed", context + other.message());
      });
  return false;
}

} // namespace tkc::interp
