#include "driver/tune/Workbench.h"

#include "driver/Arguments.h"

#include "llvm/ADT/STLExtras.h"

#include "tk/overlap.h"

namespace tkc::driver {
namespace {

constexpr uint64_t kAlignment = 256;
/// As floats of most types, these bytes are NaN.
constexpr uint8_t kJunk = 0xFF;

} // namespace

class Workbench::Recorder final : public interp::Device {
public:
  Recorder(Workbench &bench, Recording &recording) : bench_(bench), recording_(recording) {}

  int smCount() override { return bench_.device_->smCount(); }
  llvm::Expected<int> residentClusters(int size, int ctasPerSm) override {
    return bench_.device_->residentClusters(size, ctasPerSm);
  }

  llvm::Expected<uint64_t> allocate(const ir::Op &temp, const TensorGeometry &geometry) override {
    const auto bytes = static_cast<size_t>(geometry.bytes());
    for (const Buffer &buffer : bench_.temps_)
      if (buffer.bytes >= bytes && !llvm::is_contained(taken_, buffer.address))
        return taken_.emplace_back(buffer.address);
    llvm::Expected<uint64_t> address = bench_.device_->allocateBytes(bytes, temp.result()->name);
    if (address) bench_.temps_.push_back({taken_.emplace_back(*address), bytes});
    return address;
  }

  llvm::Error fill(const interp::DeviceTensor &tensor, Bits bits) override {
    recording_.steps.push_back({nullptr, 0, {tensor, bits}});
    return llvm::Error::success();
  }

  llvm::Expected<interp::TensorMap> makeTensorMap(const ir::Op &op,
                                                  const interp::DeviceTensor &tensor) override {
    return bench_.device_->makeTensorMap(op, tensor);
  }

  llvm::Error launch(const ir::Op &grid, int64_t ctas,
                     llvm::ArrayRef<interp::HostValue> arguments) override {
    recording_.steps.push_back({&grid, ctas, arguments.vec()});
    return llvm::Error::success();
  }

private:
  Workbench &bench_;
  Recording &recording_;
  std::vector<uint64_t> taken_;
};

llvm::Expected<std::unique_ptr<Workbench>>
Workbench::open(const Card &card, const Target &target, const ir::Kernel &kernel,
                const interp::Binding &binding, llvm::ArrayRef<interp::DeviceTensor> tensors) {
  auto bench = std::make_unique<Workbench>();
  bench->binding_ = binding;
  bench->tensors_ = tensors.vec();
  if (llvm::Error error = openGpu(card, target).moveInto(bench->device_)) return error;
  if (llvm::Error error = Stopwatch::open(card, *bench->device_).moveInto(bench->stopwatch_))
    return error;
  for (auto [index, parameter, tensor] : llvm::enumerate(kernel.parameters, bench->tensors_)) {
    if (!isWritten(parameter) || tensor.geometry.elements() == 0) continue;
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

llvm::Expected<Recording> Workbench::record(const ir::Kernel &lowered, const DeviceCode &code,
                                            Diagnostics &diagnostics) {
  Recording recording;
  if (llvm::Error error = device_->load(code).moveInto(recording.module)) return error;
  Recorder recorder(*this, recording);
  if (!interp::runHost(lowered, binding_, tensors_, recorder, diagnostics)) return diagnosed();
  return recording;
}

llvm::Error Workbench::restore() const {
  for (const Written &tensor : written_)
    if (tensor.original)
      if (llvm::Error error = stopwatch_->copy(tensor.copy, tensor.original, tensor.bytes))
        return error;
  return llvm::Error::success();
}

llvm::Error Workbench::replay(const Recording &recording) {
  device_->use(recording.module);
  for (const Recording::Step &step : recording.steps)
    if (llvm::Error error = step.grid
                                ? device_->launch(*step.grid, step.ctas, step.arguments)
                                : device_->fill(std::get<interp::DeviceTensor>(step.arguments[0]),
                                                std::get<Bits>(step.arguments[1])))
      return error;
  return llvm::Error::success();
}

llvm::Error Workbench::run(const Recording &recording) {
  // What an earlier variant left behind must not stand in for what this one fails to write.
  for (const Buffer &temp : temps_)
    if (llvm::Error error = stopwatch_->fill(temp.address, kJunk, temp.bytes)) return error;
  for (const Written &tensor : written_)
    if (llvm::Error error = stopwatch_->fill(tensor.copy, kJunk, tensor.bytes)) return error;
  if (llvm::Error error = restore()) return error;
  if (llvm::Error error = replay(recording)) return error;
  return device_->synchronize();
}

llvm::Expected<std::vector<double>> Workbench::time(const Recording &recording, int count) {
  return stopwatch_->time([&] { return restore(); }, [&] { return replay(recording); }, count);
}

} // namespace tkc::driver
