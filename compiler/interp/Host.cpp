#include "interp/Host.h"

#include "interp/HostEvaluator.h"
#include "interp/Messages.h"
#include "interp/Overlap.h"

#include <fmt/format.h>

namespace tkc::interp {
namespace {

using ir::Attr;
using ir::OpKind;

/// With no device, this is a dry run, in which tensors have no value.
class HostRun : public CallEvaluator {
public:
  HostRun(const ir::Kernel &kernel, const Binding &binding, llvm::ArrayRef<DeviceTensor> tensors,
          Device *device, int smCount, Diagnostics &diagnostics)
      : CallEvaluator(binding, smCount, diagnostics), kernel_(kernel), tensors_(tensors),
        device_(device) {}

private:
  bool runWork(const ir::Op &op) override {
    if (op.is(OpKind::Grid) && op.operands().empty()) return !device_ || launch(op);
    switch (op.kind) {
    case OpKind::Parameter: return !device_ || takeTensor(op);
    case OpKind::Temp: return makeTemp(op);
    case OpKind::Assert: return !device_ || check(op);
    case OpKind::Print:
      if (device_) device_->print(printedLine(op));
      return true;
    case OpKind::Grid:
    case OpKind::Estimate:
    case OpKind::ResidentClusters:
    case OpKind::TensorMap:
      diagnostics_.error(op.location, "lowered-ir",
                         "the interpreter cannot run a kernel that is lowered");
      return false;
    default:
      diagnostics_.error(op.location, "tile-on-host", "the host cannot compute with tiles")
          .help("move this into a `grid`");
      return false;
    }
  }

  llvm::Error fill(const DeviceTensor &tensor, Bits bits) {
    return tensor.geometry.elements() > 0 ? device_->fill(tensor, bits) : llvm::Error::success();
  }

  bool takeTensor(const ir::Op &op) {
    const int64_t index = op.integer(Attr::Parameter);
    const ir::Parameter &parameter = kernel_.parameters[index];
    return set(op.result(), tensors_[index]) &&
           (!parameter.initial ||
            report(fill(tensors_[index], *parameter.initial), parameter.location,
                   "cannot fill `" + parameter.name + "`: "));
  }

  bool makeTemp(const ir::Op &op) {
    const ir::Value *temp = op.result();
    const std::optional<Shape> shape = shapeOfTemp(op);
    if (!shape || !device_) return shape.has_value();
    DeviceTensor tensor = {TensorGeometry::dense(temp->type.element, *shape)};
    llvm::Error error = device_->allocate(op, tensor.geometry).moveInto(tensor.address);
    if (!error && op.has(Attr::Bits)) error = fill(tensor, op.integer(Attr::Bits));
    return report(std::move(error), op.location, "cannot make `" + temp->name + "`: ") &&
           set(temp, tensor);
  }

  bool launch(const ir::Op &grid) {
    llvm::SmallVector<HostValue, 8> arguments;
    for (const ir::Value *value : ir::deviceArguments(grid)) arguments.push_back(get(value));
    return report(device_->launch(grid, arguments), grid.location);
  }

  const ir::Kernel &kernel_;
  llvm::ArrayRef<DeviceTensor> tensors_;
  Device *device_;
};

} // namespace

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

char DiagnosticError::ID = 0;

void Device::print(std::string_view line) { (llvm::outs() << line << '\n').flush(); }

bool dryRun(const ir::Kernel &kernel, const Binding &binding, int smCount,
            Diagnostics &diagnostics) {
  return HostRun(kernel, binding, {}, nullptr, smCount, diagnostics).run(kernel.body);
}

bool checkTensors(const ir::Kernel &kernel, const Binding &binding,
                  llvm::ArrayRef<DeviceTensor> tensors, Diagnostics &diagnostics) {
  if (tensors.size() != kernel.parameters.size())
    internalError("a kernel needs one tensor, perhaps an empty one, for each parameter");
  for (auto [i, parameter] : llvm::enumerate(kernel.parameters)) {
    if (!parameter.type.isTensor()) continue;
    if (!checkTensor(parameter, ownShape(parameter, binding.shapes[i]), tensors[i].geometry,
                     diagnostics))
      return false;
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
  return checkTensors(kernel, binding, tensors, diagnostics) &&
         dryRun(kernel, binding, smCount, diagnostics) &&
         HostRun(kernel, binding, tensors, &device, smCount, diagnostics).run(kernel.body);
}

} // namespace tkc::interp
