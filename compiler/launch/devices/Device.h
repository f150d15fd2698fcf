// Something that runs compiled kernels: a card, or the simulator.
#pragma once

#include "ir/IR.h"
#include "targets/Target.h"
#include "toolchain/Nvrtc.h"

#include "llvm/ADT/StringMap.h"

#include "tk/steps.h"

#include <mutex>

namespace tkc::launch {

/// What a launch list may ask of a card. By itself it is one that is only known by its SMs.
class Capacity {
public:
  explicit Capacity(int smCount) : smCount_(smCount) {}
  virtual ~Capacity() = default;

  int smCount() const { return smCount_; }
  /// How many clusters of `size` CTAs run at once, if an SM holds `ctasPerSm`; at least 1. Any
  /// thread may ask. By default, any SMs can form a cluster.
  virtual llvm::Expected<int> residentClusters(int size, int ctasPerSm);

private:
  int smCount_;
};

/// Compiled code, which one device loads when it is first asked for a function of it.
struct Module {
  toolchain::DeviceCode code;
  CUmodule loaded = nullptr;
  llvm::StringMap<CUfunction> functions;
};

struct Function {
  std::string symbol;
  tk::LaunchShape shape;
  /// Where a fault in it is reported. Null for tkc's own kernels.
  const ir::Op *grid = nullptr;
  // `Device::link` sets these.
  std::shared_ptr<Module> module;
  CUfunction handle = nullptr;
};

/// Its memory and the code that it loads last as long as it does.
class Device : public Capacity {
public:
  using Capacity::Capacity;

  /// Such as "gpu (NVIDIA H100, sm_90a)".
  virtual std::string description() const = 0;
  /// What NVRTC should compile for.
  virtual toolchain::Destination destination() const = 0;
  /// Whether its messages need to know the source line of each instruction.
  virtual bool wantsLineInfo() const = 0;

  /// Readies `function` for launches. A grid's is in `module`, and the others are tkc's own.
  llvm::Error link(Function &function, const std::shared_ptr<Module> &module);

  /// Aligned to 256 bytes, and filled with junk.
  virtual llvm::Expected<uint64_t> allocateBytes(size_t bytes, const std::string &name) = 0;
  // Copies wait for the default stream, and are complete on return.
  virtual llvm::Error upload(uint64_t to, const void *from, size_t bytes) = 0;
  virtual llvm::Error download(void *to, uint64_t from, size_t bytes) = 0;
  /// Waits for the default stream, and reports a fault in its work.
  virtual llvm::Error synchronize() = 0;
  /// Tells a device that looks for races that the kernel ahead of a call may write this buffer.
  virtual void expectWriteAhead(uint64_t) {}

  // A recording is replayed through these three.

  virtual llvm::Error setBytes(uint64_t address, uint8_t byte, size_t bytes, CUstream stream) = 0;
  virtual llvm::Error encode(const tk::MapDescription &map, CUtensorMap &encoded) = 0;
  /// `arguments` points at the bytes of each of the function's parameters.
  virtual llvm::Error launch(const Function &function, unsigned ctas, bool early,
                             llvm::MutableArrayRef<void *> arguments, CUstream stream) = 0;

  // Ranks run on streams of their own, on one device or on one each.

  /// `synchronize` waits for it too. In the simulator, each is a GPU.
  virtual llvm::Expected<CUstream> newStream() = 0;
  /// Lets the calling thread use this device's memory and streams.
  virtual llvm::Error makeCurrent() { return llvm::Error::success(); }
  /// Lets its kernels use the memory of another device of its kind. This one must be current.
  virtual llvm::Error reach(Device &) { return llvm::Error::success(); }
  /// Says that a caller might write these bytes here. Only the simulator checks that it could.
  virtual llvm::Error noteWrite(uint64_t, size_t, CUstream) { return llvm::Error::success(); }

  static constexpr const char *kFillKernel = "tk_fill", *kRepackKernel = "tk_repack",
                              *kMeetKernel = "tk_meet", *kProbeKernel = "tk_probe";

protected:
  /// Sets `function.handle` from `function.module`. No other thread is linking.
  virtual llvm::Error load(Function &function) = 0;

private:
  std::mutex linking_;
  /// tkc's own kernels, by symbol. Each is compiled when it is first needed.
  llvm::StringMap<std::shared_ptr<Module>> ownModules_;
};

} // namespace tkc::launch
