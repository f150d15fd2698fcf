#include "program/Gradients.h"

#include "interp/Host.h"
#include "program/Interpret.h"

#include "llvm/ADT/STLExtras.h"

#include <fmt/core.h>

#include <cmath>
#include <random>

namespace tkc::program {
namespace {

using ir::OpKind;

/// Relative to the elements' size. A longer step crosses more kinks, and a shorter one drowns in
/// the rounding of f32. A gradient need agree at only one.
constexpr double kSteps[] = {1.0 / 1024, 1.0 / 64, 1.0 / 16384};
constexpr double kDifferenceTolerance = 0.05;
constexpr int kDirections = 3;

bool overridesDerivative(const ir::Op *op) {
  const bool detaches = op->operands().size() == op->results().size();
  return detaches || !op->location.known() || !op->location.file->path().ends_with("prelude.tk");
}

/// Differences of rounded values would be mostly noise. A type whose bits count has to stay.
std::unique_ptr<ir::Kernel> widened(const ir::Kernel &original) {
  std::unique_ptr<ir::Kernel> kernel = original.clone();
  std::set<ElementType> narrow = {ElementType::F16, ElementType::BF16, ElementType::TF32};
  const std::vector<ir::Op *> ops = ir::collect(kernel->body);
  for (const ir::Op *op : ops)
    if (op->is(OpKind::Bitcast) || op->is(OpKind::Call))
      for (const ir::Value *value : llvm::concat<ir::Value *const>(op->operands(), op->results()))
        narrow.erase(value->type.element);

  const auto widen = [&](ir::Type &type) {
    if (narrow.contains(type.element)) type.element = ElementType::F32;
  };
  const auto widenBits = [&](Bits bits, ElementType element) {
    return narrow.contains(element) ? convert(bits, element, ElementType::F32) : bits;
  };
  for (ir::Parameter &parameter : kernel->parameters) {
    if (parameter.initial)
      parameter.initial = widenBits(*parameter.initial, parameter.type.element);
    if (parameter.type.isTensor()) widen(parameter.type);
  }
  for (ir::Op *op : ops) {
    if ((op->is(OpKind::Const) || op->is(OpKind::Temp)) && op->has(ir::Attr::Bits))
      op->set(ir::Attr::Bits, static_cast<int64_t>(widenBits(op->integer(ir::Attr::Bits),
                                                             op->result()->type.element)));
    for (ir::Value *result : op->results()) widen(result->type);
    for (const ir::Block *block : op->blocks())
      for (ir::Value *argument : block->arguments()) widen(argument->type);
  }
  return kernel;
}

std::vector<double> elementsOf(const HostTensor &tensor) {
  std::vector<double> elements;
  forEachOffset(tensor.geometry(), [&](int64_t offset) {
    elements.push_back(toDouble(tensor.getAt(offset), tensor.element()));
  });
  return elements;
}

/// Without the terms that are not finite: an output of -inf has no slope.
double dot(llvm::ArrayRef<double> a, llvm::ArrayRef<double> b) {
  double sum = 0;
  for (const auto [x, y] : llvm::zip_equal(a, b)) sum += std::isfinite(x * y) ? x * y : 0;
  return sum;
}

class Differences {
public:
  Differences(const Differentiated &call, size_t parameter, Diagnostics &diagnostics)
      : call_(call), parameter_(parameter), diagnostics_(diagnostics),
        kernel_(widened(call.kernel)), binding_(call.binding),
        point_(elementsOf(call.tensors[parameter])) {
    for (auto [declared, scalar] : llvm::zip_equal(kernel_->parameters, binding_.scalars))
      if (const ElementType element = declared.type.element;
          declared.type.isScalar() && isFloat(element) && !isStorage(element)) {
        scalar = convert(scalar, element, ElementType::F32);
        declared.type.element = ElementType::F32;
      }
  }

  llvm::Expected<double> slopeAlong(llvm::ArrayRef<double> direction, double relativeStep) const {
    const double size = std::sqrt(dot(point_, point_) / static_cast<double>(point_.size()));
    const double step = relativeStep * (size > 0 ? size : 1);
    llvm::Expected<double> ahead = weightedOutputs(direction, step);
    if (!ahead) return ahead;
    llvm::Expected<double> behind = weightedOutputs(direction, -step);
    return behind ? llvm::Expected<double>((*ahead - *behind) / (2 * step)) : behind.takeError();
  }

private:
  llvm::Expected<double> weightedOutputs(llvm::ArrayRef<double> direction, double step) const {
    std::vector<HostTensor> tensors = call_.tensors.vec();
    for (auto [declared, tensor] : llvm::zip_equal(kernel_->parameters, tensors))
      if (declared.type.isTensor())
        if (llvm::Error error =
                tensor.copy(declared.type.element, declared.blocked).moveInto(tensor))
          return error;
    const HostTensor &moved = tensors[parameter_];
    size_t at = 0;
    forEachOffset(moved.geometry(), [&](int64_t offset) {
      moved.setAt(offset, fromDouble(point_[at] + (step * direction[at]), moved.element()));
      ++at;
    });
    if (!program::interpret(*kernel_, binding_, tensors, diagnostics_,
                            {call_.smCount, &llvm::nulls()}))
      return diagnosed();
    double sum = 0;
    for (const auto [output, weights] : llvm::zip(tensors, call_.outputGradients))
      if (weights.data()) sum += dot(elementsOf(output), elementsOf(weights));
    return sum;
  }

  const Differentiated &call_;
  size_t parameter_;
  Diagnostics &diagnostics_;
  std::unique_ptr<ir::Kernel> kernel_;
  interp::Binding binding_;
  std::vector<double> point_;
};

} // namespace

llvm::Expected<Derivation> derive(const Input &input, const check::Signature &kernel,
                                  check::Request request, const grad::Request &wanted,
                                  Diagnostics &diagnostics) {
  request.gradients = true;
  llvm::Expected<Choices> choices = input.instantiate(kernel, request, diagnostics);
  if (!choices) return choices.takeError();
  if (choices->front()->lowering.level != ir::Level::Tile)
    return usageError("IR that is lowered already has no gradient");
  std::optional<grad::Derived> derived = grad::derive(*choices, wanted, diagnostics);
  if (!derived) return diagnosed();
  return Derivation{
      std::move(*derived),
      llvm::any_of(ir::collect(choices->front()->body, OpKind::OwnGrad), overridesDerivative)};
}

llvm::Expected<Comparison> compareWithDifferences(const Differentiated &call, size_t parameter,
                                                  const HostTensor &gradient,
                                                  Diagnostics &diagnostics) {
  const std::vector<double> claimed = elementsOf(gradient);
  if (claimed.empty()) return Comparison{true, "it has no elements"};
  if (!llvm::all_of(claimed, [](double element) { return std::isfinite(element); }))
    return Comparison{false, "it is not finite"};
  const Differences differences(call, parameter, diagnostics);
  double least = INFINITY;
  for (const double step : kSteps) {
    // Along random signs, a slope is about as large as the gradient's norm.
    std::mt19937_64 random(parameter);
    double errors = 0, slopes = 0;
    for (int trial = 0; trial < kDirections; ++trial) {
      std::vector<double> direction(claimed.size());
      for (double &sign : direction) sign = random() % 2 ? 1 : -1;
      llvm::Expected<double> slope = differences.slopeAlong(direction, step);
      if (!slope) return slope.takeError();
      errors += std::pow(*slope - dot(claimed, direction), 2);
      slopes += std::max(*slope * *slope, dot(claimed, claimed));
    }
    least = std::min(least, errors > 0 ? std::sqrt(errors / slopes) : 0);
    if (least <= kDifferenceTolerance) break;
  }
  return Comparison{least <= kDifferenceTolerance, fmt::format("relative error {:.2g}", least)};
}

} // namespace tkc::program
