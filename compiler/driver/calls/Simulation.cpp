#include "driver/calls/Simulation.h"

#include "driver/Arguments.h"

#include "llvm/ADT/STLExtras.h"

#include <cstring>

namespace tkc::driver {
namespace {

class SimulatedQueue final : public Queue {
public:
  SimulatedQueue(Device &device, Device::ModuleId module) : device_(device), module_(module) {}

  llvm::Error fill(const Fill &fill, uint64_t address) override {
    std::vector<uint8_t> run(fill.words * fill.wordBytes);
    for (size_t i = 0; i < run.size(); ++i) run[i] = fill.word >> 8 * (i % fill.wordBytes);
    for (int64_t row = 0; row < fill.rows; ++row)
      if (llvm::Error error =
              device_.upload(address + row * fill.pitchBytes, run.data(), run.size()))
        return error;
    return llvm::Error::success();
  }

  llvm::Error encode(const tk::MapDescription &map, tk::EncodedMap &encoded) override {
    llvm::Expected<interp::TensorMap> made = device_.encode(map);
    if (!made) return made.takeError();
    std::memcpy(encoded.bytes, made->bytes.data(), sizeof encoded.bytes);
    return llvm::Error::success();
  }

  llvm::Error start(const Start &start, void **parameters) override {
    Device::Launch launch = start.launch;
    launch.module = module_;
    for (auto [index, bytes] : llvm::enumerate(launch.parameters))
      std::memcpy(bytes.data(), parameters[index], bytes.size());
    return device_.start(launch);
  }

private:
  Device &device_;
  Device::ModuleId module_;
};

/// The copy of all the bytes from a tensor's first to its last. Each tensor has its own, which is
/// sound because none that is written shares an element with another.
struct Mirror {
  uint64_t host = 0, device = 0;
  int64_t bytes = 0;
  bool dense = true;
};

llvm::Expected<Mirror> copyIn(const interp::DeviceTensor &tensor, const std::string &name,
                              Device &device) {
  Mirror mirror{tensor.address};
  if (tensor.geometry.elements() > 0) {
    const tk::Footprint footprint(runtimeGeometry(tensor));
    mirror = {footprint.base, 0, footprint.span_bytes(), footprint.dense()};
  }
  const uint64_t misalignment = mirror.host % 16;
  if (llvm::Error error =
          device.allocateBytes(misalignment + mirror.bytes, name).moveInto(mirror.device))
    return error;
  mirror.device += misalignment;
  if (llvm::Error error =
          device.upload(mirror.device, reinterpret_cast<void *>(mirror.host), mirror.bytes))
    return error;
  return mirror;
}

llvm::Error copyOut(const interp::DeviceTensor &tensor, const Mirror &mirror, Device &device) {
  if (mirror.dense)
    return device.download(reinterpret_cast<void *>(mirror.host), mirror.device, mirror.bytes);
  // The gaps may belong to another result.
  std::vector<std::byte> span(mirror.bytes);
  if (llvm::Error error = device.download(span.data(), mirror.device, span.size())) return error;
  HostTensor(tensor.geometry, reinterpret_cast<void *>(tensor.address))
      .assign({tensor.geometry, span.data() + (tensor.address - mirror.host)});
  return llvm::Error::success();
}

} // namespace

llvm::Error simulate(const Plan &plan, const ir::Kernel &kernel,
                     llvm::ArrayRef<interp::DeviceTensor> tensors, Device &simulator) {
  std::vector<Mirror> mirrors(tensors.size());
  std::vector<uint64_t> buffers(tensors.size());
  for (auto [parameter, tensor, mirror, buffer] :
       llvm::zip_equal(kernel.parameters, tensors, mirrors, buffers)) {
    if (!parameter.type.isTensor()) continue;
    if (llvm::Error error = copyIn(tensor, parameter.name, simulator).moveInto(mirror))
      return error;
    buffer = mirror.device + (tensor.address - mirror.host);
  }
  if (llvm::Error error = simulator.allocateBytes(plan.workspaceBytes, "the workspace")
                              .moveInto(buffers.emplace_back()))
    return error;

  Device::ModuleId module = 0;
  if (plan.compiled)
    if (llvm::Error error = simulator.load(plan.compiled->code).moveInto(module)) return error;
  SimulatedQueue queue(simulator, module);
  if (llvm::Error error = plan.replay(buffers, queue)) return error;

  for (auto [parameter, tensor, mirror] : llvm::zip_equal(kernel.parameters, tensors, mirrors))
    if (isWritten(parameter))
      if (llvm::Error error = copyOut(tensor, mirror, simulator)) return error;
  return llvm::Error::success();
}

} // namespace tkc::driver
