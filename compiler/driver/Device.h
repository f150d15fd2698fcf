// Something that runs compiled kernels: a card, or the simulator.
#pragma once

#include "driver/Nvrtc.h"
#include "interp/Host.h"
#include "interp/Overlap.h"
#include "targets/Target.h"

#include "tk/tensor_map.h"

namespace tkc::driver {

/// Turns what the host IR asks for into the few operations that both kinds of device have. Its
/// memory and modules last as long as it does.
class Device : public interp::Device {
public:
  using ModuleId = size_t;

  /// Such as "gpu (NVIDIA H100, sm_90a)".
  virtual std::string description() const = 0;
  /// What NVRTC should compile for.
  virtual Destination destination() const = 0;
  /// Whether its messages need to know the source line of each instruction.
  virtual bool wantsLineInfo() const = 0;

  virtual llvm::Expected<ModuleId> load(const DeviceCode &code) = 0;
  /// Later launches find their functions in this module.
  void use(ModuleId module) { module_ = module; }

  /// Aligned to 256 bytes, and filled with junk.
  virtual llvm::Expected<uint64_t> allocateBytes(size_t bytes, const std::string &name) = 0;
  // Copies wait for earlier work, and are complete on return.
  virtual llvm::Error upload(uint64_t to, const void *from, size_t bytes) = 0;
  virtual llvm::Error download(void *to, uint64_t from, size_t bytes) = 0;
  /// Waits for all work, and reports a fault in it.
  virtual llvm::Error synchronize() = 0;

  llvm::Expected<uint64_t> allocate(const ir::Op &temp, const TensorGeometry &geometry) override;
  llvm::Error fill(const interp::DeviceTensor &tensor, Bits bits) override;
  llvm::Expected<interp::TensorMap> makeTensorMap(const ir::Op &op,
                                                  const interp::DeviceTensor &tensor) override;
  llvm::Error launch(const ir::Op &grid, int64_t ctas,
                     llvm::ArrayRef<interp::HostValue> arguments) override;

  // What those four come down to.

  struct Launch {
    const ir::Op *grid;
    ModuleId module;
    std::string symbol;
    uint32_t ctas, threads, sharedBytes, cluster;
    bool early;
    std::vector<std::vector<uint8_t>> parameters;
  };

  virtual llvm::Error setBytes(uint64_t address, uint8_t byte, size_t bytes) = 0;
  virtual llvm::Expected<interp::TensorMap> encode(const tk::MapDescription &map) = 0;
  virtual llvm::Error start(Launch &launch) = 0;

protected:
  /// `tk::kSpareBytes` of zeros, at which the map of an empty tensor points.
  virtual llvm::Expected<uint64_t> spareBuffer();

private:
  ModuleId module_ = 0;
  uint64_t spare_ = 0;
  bool afterFill_ = false;
};

} // namespace tkc::driver
