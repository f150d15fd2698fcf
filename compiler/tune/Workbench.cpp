#include "tune/Workbench.h"

#include "interp/Overlap.h"

#include "llvm/ADT/STLExtras.h"

#include "tk/overlap.h"

namespace tkc::tune {
namespace {

constexpr uint64_t kAlignment = 256;
/// As floats of most types, these bytes are NaN.
constexpr uint8_t kJunk = 0xFF;

} // namespace

llvm::Expected<std::unique_ptr<Workbench>>
Workbench::open(const launch::Card &card, const Target &target, const ir::Kernel &kernel,
                const interp::Binding &binding, llvm::ArrayRef<interp::DeviceTensor> tensors) {
  auto bench = std::make_unique<Workbench>();
  bench->binding_ = binding;
  bench->tensors_ = tensors.vec();
  if (llvm::Error error = launch::Gpu::open(card, target).moveInto(bench->device_)) return error;
  if (llvm::Error error = Stopwatch::open(card, *bench->device_).moveInto(bench->stopwatch_))
    return error;
  for (auto [index, parameter, tensor] : llvm::enumerate(kernel.parameters, bench->tensors_)) {
    if (!interp::isWritten(parameter) || tensor.geometry.elements() == 0) continue;
    const tk::Footprint footprint(runtimeGeometry(tensor));
    const auto bytes = static_cast<size_t>(footprint.span_bytes());
    llvm::Expected<uint64_t> buffer =
        bench->device_->allocateBytes(bytes + kAlignment, "a copy of " + parameter.name);
    if (!buffer) return buffer.takeError();
    const uint64_t copy = *buffer + footprint.base % kAlignment;
    const bool isResult = parameter.direction == ir::Parameter::Direction::Result;
    bench->written_.push_back({index, copy, isResult ? 0 : footprint.base, bytes});
    tensor.address = copy + (tensor.address - footprint.base);
  }
  if (llvm::Error error = bench->restore()) return error;
  return bench;
}

llvm::Expected<launch::Recording> Workbench::prepare(const ir::Kernel &lowered,
                                                     const toolchain::DeviceCode &code,
                                                     Diagnostics &diagnostics) {
  std::optional<launch::Recording> recording =
      launch::record(launch::LaunchList(lowered), call(), diagnostics);
  if (!recording) return diagnosed();
  if (llvm::Error error =
          recording->link(*device_, std::make_shared<launch::Module>(launch::Module{code})))
    return error;
  return std::move(*recording);
}

llvm::Error Workbench::reserveWorkspace(const launch::Recording &recording) {
  if (recording.workspaceBytes <= workspaceBytes_) return llvm::Error::success();
  if (llvm::Error error =
          device_->allocateBytes(recording.workspaceBytes, "the workspace").moveInto(workspace_))
    return error;
  workspaceBytes_ = recording.workspaceBytes;
  return llvm::Error::success();
}

llvm::Error Workbench::restore() const {
  for (const Written &tensor : written_)
    if (tensor.original)
      if (llvm::Error error = stopwatch_->copy(tensor.copy, tensor.original, tensor.bytes))
        return error;
  return llvm::Error::success();
}

llvm::Error Workbench::replay(const launch::Recording &recording) {
  launch::Buffers buffers = launch::addressesOf(tensors_);
  recording.placeTemps(buffers, workspace_);
  return recording.replay(*device_, buffers);
}

llvm::Error Workbench::run(const launch::Recording &recording) {
  if (llvm::Error error = reserveWorkspace(recording)) return error;
  // What an earlier variant left behind must not stand in for what this one fails to write.
  if (llvm::Error error = stopwatch_->fill(workspace_, kJunk, workspaceBytes_)) return error;
  for (const Written &tensor : written_)
    if (llvm::Error error = stopwatch_->fill(tensor.copy, kJunk, tensor.bytes)) return error;
  if (llvm::Error error = restore()) return error;
  if (llvm::Error error = replay(recording)) return error;
  return device_->synchronize();
}

llvm::Expected<std::vector<double>> Workbench::time(const launch::Recording &recording, int count) {
  if (llvm::Error error = reserveWorkspace(recording)) return error;
  return stopwatch_->time([&] { return restore(); }, [&] { return replay(recording); }, count);
}

} // namespace tkc::tune
