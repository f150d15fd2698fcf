// Runs and times the variants of one call on a card, without touching the caller's tensors.
#pragma once

#include "driver/tune/Stopwatch.h"
#include "support/Diagnostics.h"

namespace tkc::driver {

/// The fills and launches of one call, with its temps and tensor maps made already.
struct Recording {
  struct Step {
    /// Null for a fill, whose arguments are the tensor and the bits.
    const ir::Op *grid;
    int64_t ctas;
    std::vector<interp::HostValue> arguments;
  };

  Device::ModuleId module = 0;
  std::vector<Step> steps;
};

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
  open(const Card &card, const Target &target, const ir::Kernel &kernel,
       const interp::Binding &binding, llvm::ArrayRef<interp::DeviceTensor> tensors);

  Device &device() { return *device_; }
  /// The caller's inputs, and the copies.
  llvm::ArrayRef<interp::DeviceTensor> tensors() const { return tensors_; }
  llvm::ArrayRef<Written> written() const { return written_; }

  /// `lowered` must outlive the recording.
  llvm::Expected<Recording> record(const ir::Kernel &lowered, const DeviceCode &code,
                                   Diagnostics &diagnostics);
  /// Runs it once and waits, starting from the original `inout` tensors and from junk elsewhere.
  llvm::Error run(const Recording &recording);
  /// The microseconds of each of `count` runs, which all start from the original `inout` tensors.
  llvm::Expected<std::vector<double>> time(const Recording &recording, int count);

private:
  class Recorder;
  struct Buffer {
    uint64_t address = 0;
    size_t bytes = 0;
  };

  llvm::Error restore() const;
  llvm::Error replay(const Recording &recording);

  std::unique_ptr<Device> device_;
  std::unique_ptr<Stopwatch> stopwatch_;
  interp::Binding binding_;
  std::vector<interp::DeviceTensor> tensors_;
  std::vector<Written> written_;
  std::vector<Buffer> temps_; ///< All recordings share them.
};

} // namespace tkc::driver
