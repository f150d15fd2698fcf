#include "interp/Host.h"

#include "interp/HostEvaluator.h"
#include "interp/Messages.h"
#include "interp/Overlap.h"
#include "support/Elements.h"

#include <fmt/format.h>

namespace tkc::interp {
namespace {

using ir::Attr;
using ir::OpKind;

bool report(llvm::Error error, Location where, const std::string &context,
            Diagnostics &diagnostics) {
  if (!error) return true;
  llvm::handleAllErrors(
      std::move(error), [&](DiagnosticError &own) { diagnostics.add(std::move(own.diagnostic)); },
      [&](const llvm::ErrorInfoBase &other) {
        diagnostics.error(where, "device-failed", context + other.message());
      });
  return false;
}

int clustersOfAnySms(int smCount, int size, int ctasPerSm) {
  return std::max(smCount * ctasPerSm / std::max(size, 1), 1);
}

/// With no device, this is a dry run, in which tensors and their maps have no value.
class Runner : public HostEvaluator {
public:
  Runner(const Binding &binding, llvm::ArrayRef<DeviceTensor> tensors, Device *device, int smCount,
         Diagnostics &diagnostics)
      : HostEvaluator(diagnostics), binding_(binding), tensors_(tensors), device_(device),
        smCount_(smCount) {}

  double microseconds() const { return microseconds_; }

private:
  bool runOther(const ir::Op &op) override {
    const int64_t index = op.integer(Attr::Parameter);
    switch (op.kind) {
    case OpKind::Extent:
      return set(op.result(), static_cast<Bits>(binding_.shapes[index][op.integer(Attr::Axis)] -
                                                op.integer(Attr::Offset)));
    case OpKind::Parameter:
      if (op.result()->type.isScalar()) return set(op.result(), binding_.scalars[index]);
      return !device_ || set(op.result(), tensors_[index]);
    case OpKind::SmCount: return set(op.result(), static_cast<Bits>(smCount_));
    case OpKind::ResidentClusters: return countClusters(op);
    case OpKind::Estimate:
      microseconds_ += toDouble(bits(op.operand(0)), op.operand(0)->type.element);
      return true;
    case OpKind::Temp: return makeTemp(op);
    case OpKind::TensorMap: return makeTensorMap(op);
    case OpKind::Grid: return !device_ || launch(op);
    case OpKind::Assert: return !device_ || check(op);
    case OpKind::Print:
      if (device_)
        device_->print(formatPrint(op, [&](size_t i) {
          return formatElement(bits(op.operand(i)), op.operand(i)->type.element);
        }));
      return true;
    default:
      diagnostics_.error(op.location, "tile-on-host", "the host cannot compute with tiles")
          .help("move this into a `grid`");
      return false;
    }
  }

  bool countClusters(const ir::Op &op) {
    const auto size = static_cast<int>(integer(op.operand(0)));
    const auto ctasPerSm = static_cast<int>(integer(op.operand(1)));
    int clusters = clustersOfAnySms(smCount_, size, ctasPerSm);
    return (!device_ || report(device_->residentClusters(size, ctasPerSm).moveInto(clusters),
                               op.location, "", diagnostics_)) &&
           set(op.result(), static_cast<Bits>(clusters));
  }

  bool makeTemp(const ir::Op &op) {
    const ir::Value *temp = op.result();
    Shape shape;
    for (int axis = 0; axis < temp->type.rank(); ++axis)
      if (!checkExtent(temp, axis, shape.emplace_back(integer(op.operand(axis))), temp->name,
                       op.location, diagnostics_))
        return false;
    if (!device_) return true;

    DeviceTensor tensor = {TensorGeometry::dense(temp->type.element, shape)};
    llvm::Error error = device_->allocate(op, tensor.geometry).moveInto(tensor.address);
    if (!error && op.has(Attr::Bits) && tensor.geometry.elements() > 0)
      error = device_->fill(tensor, op.integer(Attr::Bits));
    return report(std::move(error), op.location,
                  "cannot make `" + temp->name + "`: ", diagnostics_) &&
           set(temp, tensor);
  }

  bool makeTensorMap(const ir::Op &op) {
    const ir::Value *tensor = op.operand(0);
    TensorMap map;
    return report(device_->makeTensorMap(op, std::get<DeviceTensor>(get(tensor))).moveInto(map),
                  op.location,
                  "cannot make a tensor map for `" + tensor->name + "`: ", diagnostics_) &&
           set(op.result(), map);
  }

  bool launch(const ir::Op &grid) {
    const bool lowered = !grid.operands().empty();
    const int64_t ctas = lowered ? integer(grid.operand(0)) : 0;
    if (lowered && ctas <= 0) return true;
    llvm::SmallVector<HostValue, 8> arguments;
    for (const ir::Value *value : ir::deviceArguments(grid)) arguments.push_back(get(value));
    return report(device_->launch(grid, ctas, arguments), grid.location, "", diagnostics_);
  }

  const Binding &binding_;
  llvm::ArrayRef<DeviceTensor> tensors_;
  Device *device_;
  int smCount_;
  double microseconds_ = 0;
};

bool isWritten(const ir::Parameter &parameter) {
  return parameter.direction != ir::Parameter::Direction::In;
}

bool checkTensor(const ir::Parameter &parameter, const Shape &shape, const TensorGeometry &geometry,
                 Diagnostics &diagnostics) {
  if (geometry.element != parameter.type.element || geometry.shape != shape) {
    diagnostics.error(parameter.location, "wrong-tensor",
                      fmt::format("`{}` must be {}{}, but the tensor given is {}{}", parameter.name,
                                  name(parameter.type.element), formatIndex(shape),
                                  name(geometry.element), formatIndex(geometry.shape)));
    return false;
  }
  if (!isWritten(parameter) || !overlapsItself(geometry)) return true;
  diagnostics.error(parameter.location, "tensor-overlap",
                    fmt::format("`{}` is written, but it overlaps itself: its shape is {} and its "
                                "strides are {}",
                                parameter.name, formatIndex(shape), formatIndex(geometry.strides)));
  return false;
}

} // namespace

char DiagnosticError::ID = 0;

llvm::Expected<int> Device::residentClusters(int size, int ctasPerSm) {
  return clustersOfAnySms(smCount(), size, ctasPerSm);
}

void Device::print(std::string_view line) { (llvm::outs() << line << '\n').flush(); }

std::optional<double> dryRun(const ir::Kernel &kernel, const Binding &binding, int smCount,
                             Diagnostics &diagnostics) {
  Runner runner(binding, {}, nullptr, smCount, diagnostics);
  return runner.run(kernel.body) ? std::optional(runner.microseconds()) : std::nullopt;
}

bool checkTensors(const ir::Kernel &kernel, const Binding &binding,
                  llvm::ArrayRef<DeviceTensor> tensors, Diagnostics &diagnostics) {
  if (tensors.size() != kernel.parameters.size())
    internalError("a kernel needs one tensor, perhaps an empty one, for each parameter");
  for (auto [i, parameter] : llvm::enumerate(kernel.parameters)) {
    if (!parameter.type.isTensor()) continue;
    if (!checkTensor(parameter, binding.shapes[i], tensors[i].geometry, diagnostics)) return false;
    for (size_t j = 0; j < i; ++j) {
      const ir::Parameter *written = &parameter, *other = &kernel.parameters[j];
      if (!other->type.isTensor()) continue;
      if (!isWritten(*written)) std::swap(written, other);
      if (!isWritten(*written) || !overlap(tensors[i], tensors[j])) continue;
      diagnostics.error(written->location, "tensor-overlap",
                        fmt::format("`{}` is written, but it overlaps `{}` in memory",
                                    written->name, other->name));
      return false;
    }
  }
  return true;
}

bool runHost(const ir::Kernel &kernel, const Binding &binding, llvm::ArrayRef<DeviceTensor> tensors,
             Device &device, Diagnostics &diagnostics) {
  const int smCount = device.smCount();
  if (!checkTensors(kernel, binding, tensors, diagnostics) ||
      !dryRun(kernel, binding, smCount, diagnostics))
    return false;
  for (auto [parameter, tensor] : llvm::zip(kernel.parameters, tensors))
    if (parameter.direction == ir::Parameter::Direction::Result && parameter.initial &&
        tensor.geometry.elements() > 0 &&
        !report(device.fill(tensor, *parameter.initial), parameter.location,
                "cannot fill `" + parameter.name + "`: ", diagnostics))
      return false;
  return Runner(binding, tensors, &device, smCount, diagnostics).run(kernel.body);
}

} // namespace tkc::interp
