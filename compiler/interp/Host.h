// The one evaluator of a kernel's host body, before or after lowering. What it asks of a GPU, the
// simulator or the interpreter goes through `Device`.
#pragma once

#include "interp/Binding.h"
#include "support/HostTensor.h"

#include <array>

namespace tkc::interp {

/// A tensor in a device's memory.
struct DeviceTensor {
  TensorGeometry geometry;
  uint64_t address = 0;
};

/// A TMA descriptor.
struct TensorMap {
  std::array<std::byte, 128> bytes{};
};

using HostValue = std::variant<Bits, DeviceTensor, TensorMap>;

/// An error from any of these is reported at the place of the op that asked.
class Device {
public:
  virtual ~Device() = default;

  virtual int smCount() = 0;
  /// The value of a `resident_clusters` op. By default, any SMs can form a cluster.
  virtual llvm::Expected<int> residentClusters(int size, int ctasPerSm);
  /// The address of `geometry.bytes()` bytes, perhaps none, aligned to 256. They must last until
  /// the kernel ends.
  virtual llvm::Expected<uint64_t> allocate(const ir::Op &temp, const TensorGeometry &geometry) = 0;
  /// Sets each logical element of a result or a `temp`, which has at least one. The padding of a
  /// blocked result is for whoever allocates it to clear.
  virtual llvm::Error fill(const DeviceTensor &tensor, Bits bits) = 0;
  /// The attributes of `op` describe the map. The tensor may have no elements.
  virtual llvm::Expected<TensorMap> makeTensorMap(const ir::Op &op, const DeviceTensor &tensor) = 0;
  /// `arguments` holds the value of each of `ir::deviceArguments(grid)`. `ctas` is the operand of a
  /// lowered grid, at least 1; for another it is 0.
  virtual llvm::Error launch(const ir::Op &grid, int64_t ctas,
                             llvm::ArrayRef<HostValue> arguments) = 0;
  /// One line of a `print`, without its end. By default it goes to standard output.
  virtual void print(std::string_view line);
};

/// Lets a device fail with a place and notes of its own.
class DiagnosticError : public llvm::ErrorInfo<DiagnosticError> {
public:
  static char ID; // NOLINT(readability-identifier-naming): LLVM fixes the name.
  explicit DiagnosticError(Diagnostic diagnostic) : diagnostic(std::move(diagnostic)) {}
  void log(llvm::raw_ostream &out) const override { out << diagnostic.text; }
  std::error_code convertToErrorCode() const override { return llvm::inconvertibleErrorCode(); }

  Diagnostic diagnostic;
};

/// Runs the host body with no device, and gives the sum of its `estimate` ops in microseconds.
/// Gives nothing if a `require` fails or the arithmetic faults.
std::optional<double> dryRun(const ir::Kernel &kernel, const Binding &binding, int smCount,
                             Diagnostics &diagnostics);

// `tensors` has an entry for each of the kernel's parameters; those of scalars are ignored.

/// Whether the tensors fit `binding`, and no written one overlaps itself or another.
bool checkTensors(const ir::Kernel &kernel, const Binding &binding,
                  llvm::ArrayRef<DeviceTensor> tensors, Diagnostics &diagnostics);

/// Nothing reaches the device unless the tensors pass that check and a dry run succeeds. Returns
/// whether all went well.
bool runHost(const ir::Kernel &kernel, const Binding &binding, llvm::ArrayRef<DeviceTensor> tensors,
             Device &device, Diagnostics &diagnostics);

} // namespace tkc::interp
