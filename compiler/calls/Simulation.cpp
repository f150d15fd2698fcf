#include "calls/Simulation.h"

#include "interp/Overlap.h"

#include "llvm/ADT/STLExtras.h"

namespace tkc::calls {
namespace {

/// The copy of all the bytes from a tensor's first to its last. Each tensor has its own, which is
/// sound because none that is written shares an element with another.
struct Mirror {
  uint64_t host = 0, device = 0;
  int64_t bytes = 0;
  bool dense = true;
};

llvm::Expected<Mirror> copyIn(const interp::DeviceTensor &tensor, const std::string &name,
                              launch::Device &device) {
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

llvm::Error copyOut(const interp::DeviceTensor &tensor, const Mirror &mirror,
                    launch::Device &device) {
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

llvm::Error simulate(const launch::Recording &recording, const ir::Kernel &kernel,
                     llvm::ArrayRef<interp::DeviceTensor> tensors, launch::Device &simulator) {
  std::vector<Mirror> mirrors(tensors.size());
  launch::Buffers buffers(tensors.size());
  for (auto [parameter, tensor, mirror, buffer] :
       llvm::zip_equal(kernel.parameters, tensors, mirrors, buffers)) {
    if (!parameter.type.isTensor()) continue;
    if (llvm::Error error = copyIn(tensor, parameter.name, simulator).moveInto(mirror))
      return error;
    buffer = mirror.device + (tensor.address - mirror.host);
  }
  if (llvm::Error error = recording.runWithNewTemps(simulator, buffers)) return error;

  for (auto [parameter, tensor, mirror] : llvm::zip_equal(kernel.parameters, tensors, mirrors))
    if (interp::isWritten(parameter))
      if (llvm::Error error = copyOut(tensor, mirror, simulator)) return error;
  return llvm::Error::success();
}

} // namespace tkc::calls
