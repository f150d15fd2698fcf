#include "calls/PreparedCall.h"

#include "calls/Simulation.h"
#include "interp/Messages.h"
#include "interp/Overlap.h"
#include "launch/devices/SimulatedGpu.h"
#include "program/Interpret.h"

#include "llvm/ADT/STLExtras.h"

#include <fmt/core.h>

namespace tkc::calls {
namespace {

/// Frameworks have no `tf32`, and hold 4-bit elements in bytes.
bool canHold(ElementType stored, ElementType element) {
  return stored == element || (stored == ElementType::F32 && element == ElementType::TF32) ||
         (stored == ElementType::U8 && isHalfByte(element));
}

Shape storedShape(const TensorGeometry &geometry) {
  const tk::Geometry runtime = interp::runtimeGeometry({geometry});
  Shape shape;
  for (int axis = 0; axis < runtime.rank; ++axis) shape.push_back(runtime.stored_extent(axis));
  if (isHalfByte(geometry.element)) shape.back() /= 2;
  return shape;
}

bool isContiguous(const StoredTensor &tensor) {
  int64_t step = 1;
  for (const auto [extent, stride] : llvm::reverse(llvm::zip(tensor.shape, tensor.strides))) {
    if (extent > 1 && stride != step) return product(tensor.shape) == 0;
    step *= extent;
  }
  return true;
}

/// A stride along the last axis of pairs becomes one that `check_addressable` refuses.
Ints logicalStrides(const StoredTensor &tensor, ElementType element) {
  Ints strides = tensor.strides;
  if (!isHalfByte(element)) return strides;
  for (int64_t &stride : strides) stride *= 2;
  if (tensor.strides.back() == 1 || tensor.shape.back() == 1) strides.back() = 1;
  return strides;
}

} // namespace

Shape logicalShape(const StoredTensor &tensor, ElementType element) {
  Shape shape = tensor.shape;
  if (isHalfByte(element) && !shape.empty()) shape.back() *= 2;
  return shape;
}

llvm::Expected<PreparedCall> PreparedCall::bind(const check::Signature &signature,
                                                const ir::Kernel &kernel, const CallArguments &call,
                                                interp::Given given, Diagnostics &diagnostics) {
  PreparedCall prepared(kernel, call.executor);
  for (const ir::Parameter &parameter : kernel.parameters) {
    const size_t source = signature.findParameter(parameter.name) - signature.parameters.data();
    prepared.sources_.push_back(source);
    const StoredTensor *tensor = call.tensor(source);
    if (!tensor) continue;
    if (!canHold(tensor->element, parameter.type.element))
      diagnostics.error(parameter.location, "wrong-tensor",
                        fmt::format("`{}` must hold {}, but the tensor given holds {}",
                                    parameter.name, name(parameter.type.element),
                                    name(tensor->element)));
    // The padding hides the extents of a blocked tensor.
    if (!parameter.blocked)
      given.shapes[parameter.name] = logicalShape(*tensor, parameter.type.element);
    // The caller gives one slice.
    if (parameter.across && !tensor->shape.empty() && tensor->shape.front() == 1)
      given.shapes[parameter.name].front() = kernel.ranks;
  }
  if (diagnostics.hasErrors()) return diagnosed(ExitStatus::Usage);
  std::optional<interp::Binding> binding = interp::bind(kernel, given, diagnostics);
  if (!binding) return diagnosed(ExitStatus::Usage);
  prepared.binding_ = std::move(*binding);
  prepared.binding_.rank = call.executor.rank;
  prepared.reachesPeers_ = kernel.reachesPeers();
  if (prepared.reachesPeers_ && call.executor.kind != Executor::Kind::Gpu)
    return usageError(fmt::format(
        "`{}` reaches other ranks' memory, so its tensors must be on a GPU", kernel.name));

  prepared.geometries_.resize(kernel.parameters.size());
  for (const auto [index, parameter] : llvm::enumerate(kernel.parameters))
    if (parameter.type.isTensor() &&
        !prepared.addTensor(index, call.tensor(prepared.sources_[index]), diagnostics))
      return diagnosed(ExitStatus::Usage);
  return prepared;
}

bool PreparedCall::addTensor(size_t index, const StoredTensor *given, Diagnostics &diagnostics) {
  const ir::Parameter &parameter = kernel_->parameters[index];
  const ElementType element = parameter.type.element;
  TensorGeometry &geometry = geometries_[index];
  geometry = TensorGeometry::dense(element, interp::ownShape(parameter, binding_.shapes[index]),
                                   parameter.blocked);
  auto refuse = [&](std::string text) {
    diagnostics.error(parameter.location, "wrong-tensor", std::move(text));
    return false;
  };
  if (!given) {
    if (geometry.bytes() > int64_t{1} << 46)
      return refuse(fmt::format("`{}` would have shape {}, which no device has room for",
                                parameter.name, interp::formatIndex(geometry.shape)));
    allocations_.push_back({index, element, storedShape(geometry)});
    return true;
  }

  if (given->readOnly && interp::isWritten(parameter))
    return refuse(
        fmt::format("`{}` is written, but the tensor given is read-only", parameter.name));
  if (!parameter.blocked) {
    geometry.strides = logicalStrides(*given, element);
  } else if (const Shape stored = storedShape(geometry);
             product(given->shape) != product(stored) || !isContiguous(*given)) {
    return refuse(fmt::format(
        "`{}` is blocked and has shape {}, so it must be contiguous and hold "
        "{} with its padding, but the tensor given has shape {} and strides {}",
        parameter.name, interp::formatIndex(geometry.shape), interp::formatIndex(stored),
        interp::formatIndex(given->shape), interp::formatIndex(given->strides)));
  }
  tk::Geometry runtime = interp::runtimeGeometry({geometry, given->address});
  runtime.name = parameter.name.c_str();
  if (const tk::Status status = check_addressable(runtime); !status)
    return refuse(status.message());
  if (runtime.empty()) return true;
  const tk::Footprint footprint(runtime);
  const auto begin = static_cast<int64_t>(footprint.base - given->address);
  spans_.push_back({index, begin, begin + footprint.span_bytes(), interp::isWritten(parameter)});
  return true;
}

void PreparedCall::adopt(launch::Recording recording, launch::Gpu *gpu) {
  recording_ = std::move(recording);
  gpu_ = gpu;
  if (const auto bytes = static_cast<int64_t>(workspaceBytes()); bytes > 0)
    allocations_.push_back({sources_.size(), ElementType::U8, {bytes}});
}

size_t PreparedCall::Allocation::bytes() const {
  return TensorGeometry::dense(isHalfByte(element) ? ElementType::U8 : element, shape).bytes();
}

bool PreparedCall::suitsGraph() const {
  return !recording_.commands.empty() &&
         llvm::none_of(recording_.commands, [](const auto &command) {
           return std::holds_alternative<launch::Recording::Print>(command);
         });
}

llvm::SmallVector<uint64_t, 16> PreparedCall::buffersOf(const CallArguments &call) const {
  llvm::SmallVector<uint64_t, 16> buffers(sources_.size() + 1);
  for (const auto [index, source] : llvm::enumerate(sources_))
    if (const StoredTensor *tensor = call.tensor(source)) buffers[index] = tensor->address;
  return buffers;
}

std::vector<interp::DeviceTensor> PreparedCall::tensorsAt(llvm::ArrayRef<uint64_t> buffers) const {
  std::vector<interp::DeviceTensor> tensors;
  tensors.reserve(geometries_.size());
  for (const auto [geometry, address] : llvm::zip_first(geometries_, buffers))
    tensors.push_back({geometry, address});
  return tensors;
}

bool PreparedCall::mayOverlap(llvm::ArrayRef<uint64_t> buffers) const {
  for (const Span &one : spans_) {
    if (!one.written) continue;
    for (const Span &other : spans_)
      if (&one != &other && buffers[one.buffer] + one.begin < buffers[other.buffer] + other.end &&
          buffers[other.buffer] + other.begin < buffers[one.buffer] + one.end)
        return true;
  }
  return false;
}

llvm::ArrayRef<PreparedCall::Allocation> PreparedCall::settle(Surroundings &surroundings) const {
  surroundings.pool = gpu_ ? gpu_->poolFor(recording_, surroundings.stream) : nullptr;
  return allocations().drop_back(surroundings.pool ? 1 : 0);
}

llvm::Error PreparedCall::run(llvm::ArrayRef<uint64_t> buffers, Surroundings surroundings,
                              Diagnostics &diagnostics) const {
  if (mayOverlap(buffers) &&
      !interp::checkTensors(*kernel_, binding_, tensorsAt(buffers), diagnostics))
    return diagnosed(ExitStatus::Usage);
  if (gpu_) return queue(buffers, surroundings);

  const Target &target = targetOffGpu(executor_);
  if (executor_.kind == Executor::Kind::Simulator)
    return simulate(recording_, *kernel_, tensorsAt(buffers),
                    *launch::openSimulator(target, surroundings.seed, std::nullopt));
  std::vector<HostTensor> tensors;
  for (const interp::DeviceTensor &tensor : tensorsAt(buffers))
    tensors.emplace_back(tensor.geometry, reinterpret_cast<void *>(tensor.address));
  return program::interpret(*kernel_, binding_, tensors, diagnostics,
                            {.smCount = target.typicalSms})
             ? llvm::Error::success()
             : diagnosed();
}

} // namespace tkc::calls
