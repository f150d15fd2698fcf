// Runs and times the variants of one call on a card, without touching the caller's tensors.
#pragma once

#include "launch/Recorder.h"
#include "tune/Stopwatch.h"

namespace tkc::tune {

class Workbench {
public:
  /// A tensor that the kernel writes, as the bytes from its lowest address to its highest.
  struct Written {
    size_t parameter;
    uint64_t copy, original; ///< No original for a result.
    size_t bytes;
  };

  /// `tensors` has an entry for each parameter of `kernel`. None of them is ever written, and a
  /// result is not read: its address counts only for its alignment.
  static llvm::Expected<std::unique_ptr<Workbench>>
  open(const launch::Card &card, const Target &target, const ir::Kernel &kernel,
       const interp::Binding &binding, llvm::ArrayRef<interp::DeviceTensor> tensors);

  launch::Device &device() { return *device_; }
  /// The caller's inputs, and the copies.
  llvm::ArrayRef<interp::DeviceTensor> tensors() const { return tensors_; }
  llvm::ArrayRef<Written> written() const { return written_; }

  launch::BoundCall call() const { return {binding_, tensors_, *device_}; }

  /// Records the call and links it with `code`. `lowered` must outlive the recording.
  llvm::Expected<launch::Recording>
  prepare(const ir::Kernel &lowered, const toolchain::DeviceCode &code, Diagnostics &diagnostics);
  /// Runs it once and waits, starting from the original `inout` tensors and from junk elsewhere.
  llvm::Error run(const launch::Recording &recording);
  /// The microseconds of each of `count` runs, which all start from the original `inout` tensors.
  llvm::Expected<std::vector<double>> time(const launch::Recording &recording, int count);

private:
  llvm::Error restore() const;
  llvm::Error reserveWorkspace(const launch::Recording &recording);
  llvm::Error replay(const launch::Recording &recording);

  std::unique_ptr<launch::Device> device_;
  std::unique_ptr<Stopwatch> stopwatch_;
  interp::Binding binding_;
  std::vector<interp::DeviceTensor> tensors_;
  std::vector<Written> written_;
  uint64_t workspace_ = 0; ///< All recordings share it.
  size_t workspaceBytes_ = 0;
};

} // namespace tkc::tune
