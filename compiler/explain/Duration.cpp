// How long a grid takes: as long as its SMs need for their items, or the card's memory for the
// bytes.
#include "explain/Survey.h"
#include "transform/CutSums.h"

#include "llvm/ADT/MapVector.h"

#include <cmath>

namespace tkc::explain {
namespace {

using enum OpKind;

/// From one kernel's end to the first work of the next.
constexpr double kLaunchMicroseconds = 3;

/// What the sample gives, or else a guess.
double countOf(const Survey &survey, const Op &loop) {
  const std::optional<int64_t> count =
      loop.is(While) || ir::isUnbounded(loop) ? std::nullopt : survey.typical(loop.operand(0));
  return count ? static_cast<double>(std::max<int64_t>(*count, 0)) : passes::kTypicalIterations;
}

/// Nothing if an extent is not known.
std::optional<double> bytesOf(const Survey &survey, const Value *tensor) {
  double bytes = bitWidth(tensor->type.element) / 8.0;
  for (const Value *extent : tensor->def()->operands()) {
    const std::optional<int64_t> count = survey.typical(extent);
    if (!count) return std::nullopt;
    bytes *= static_cast<double>(*count);
  }
  return bytes;
}

double microsecondsToMove(const Target &target, double bytes) {
  return bytes / (target.rates.memoryBytes * target.typicalSms * target.rates.cyclesPerMicrosecond);
}

/// The call's tensors are dense, so they suit unless their rows are odd or another axis is wanted.
bool isCopied(const Survey &survey, const ir::Parameter &parameter, const Value *tensor) {
  const int64_t row = survey.typical(tensor->def()->operands().back()).value_or(0);
  return parameter.repacked && (parameter.facts.unitAxis != tensor->type.rank() - 1 ||
                                row * bitWidth(tensor->type.element) % 128 != 0);
}

/// The fill or the repack that comes before the first grid to use `tensor`.
void addPreparation(Survey &survey, const Op &access) {
  const Value *tensor = access.operand(0);
  for (const Op *op = survey.grid.op->previous(); op; op = op->previous())
    if (op->is(Grid) && llvm::is_contained(ir::capturedValues(*op), tensor)) return;
  const ir::Parameter *parameter = survey.grid.kernel->parameterOf(tensor);
  const bool copied = parameter && isCopied(survey, *parameter, tensor),
             filled = parameter ? parameter->initial.has_value() : tensor->def()->has(Attr::Bits);
  if (!copied && !filled) return;
  const double bytes = bytesOf(survey, tensor).value_or(0);
  survey.preparingMicroseconds +=
      kLaunchMicroseconds + microsecondsToMove(*survey.grid.target, copied ? 2 * bytes : bytes);
  if (!copied) return;
  if (parameter->facts.unitAxis != tensor->type.rank() - 1)
    survey
        .find(
            access.location, "repacked",
            fmt::format("`{}` is first copied to the workspace with axis {} contiguous, since TMA "
                        "and cp.async cannot load its tiles along the last axis",
                        tensor->name, parameter->facts.unitAxis))
        .help("pass a tensor that is stored so, as one with its channels last is");
  else
    survey
        .find(access.location, "repacked",
              fmt::format("`{}` is first copied to the workspace, since TMA and cp.async need its "
                          "rows to be contiguous, and to start on multiples of 16 bytes",
                          tensor->name))
        .help("pass a view of a tensor whose rows are padded so");
}

} // namespace

void surveyTraffic(Survey &survey) {
  llvm::MapVector<std::pair<const Value *, unsigned>, double> moved; // By tensor and direction.
  llvm::SmallPtrSet<const Value *, 8> prepared;
  ir::walk(survey.grid.body(), [&](const Op &op) {
    if (!ir::isAccess(op)) return;
    const Value *tensor = op.operand(0);
    double bytes =
        static_cast<double>(product(ir::accessShape(op)) * bitWidth(tensor->type.element)) / 8;
    for (const Op *outer = op.parentOp(); outer != survey.grid.op; outer = outer->parentOp())
      if (ir::isLoop(*outer) || outer->is(Parallel)) bytes *= countOf(survey, *outer);
    moved[{tensor, op.is(Load)}] += bytes;
    if (prepared.insert(tensor).second) addPreparation(survey, op);
  });
  // L2 is taken to keep whatever is wanted again.
  for (const auto &[key, bytes] : moved)
    survey.memoryBytes += std::min(bytes, bytesOf(survey, key.first).value_or(bytes));
  for (const Op *variable : survey.grid.variables()) survey.items *= countOf(survey, *variable);
}

void estimateDuration(Survey &survey) {
  if (!survey.call) return;
  const Target &target = *survey.grid.target;
  const passes::Schedule &schedule = survey.grid.schedule;
  double cycles = 0;
  for (const Cost &cost : survey.report.costs) cycles += cost.cycles * cost.runs;
  // With products, the cycles are for all the CTAs of an SM together.
  const double together = schedule.multiplies() ? static_cast<double>(schedule.ctas) : 1;
  const double ctas = survey.items * static_cast<double>(passes::sharesOf(survey.grid)),
               waves = ctas / (together * target.typicalSms);
  const double working = (schedule.dynamic ? std::max(waves, 1.0) : std::ceil(waves)) * cycles /
                         target.rates.cyclesPerMicrosecond;
  // The two overlap, but not perfectly.
  const double moving = microsecondsToMove(target, survey.memoryBytes);
  survey.report.microseconds = survey.preparingMicroseconds + kLaunchMicroseconds +
                               std::cbrt(std::pow(working, 3) + std::pow(moving, 3));
}

} // namespace tkc::explain
