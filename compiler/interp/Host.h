// Runs the host body of a kernel that is not lowered. What it asks of the interpreter goes through
// `Device`. A lowered kernel has a launch list instead.
#pragma once

#include "interp/Binding.h"
#include "support/HostTensor.h"

#include <variant>

namespace tkc::interp {

/// A tensor in a device's memory.
struct DeviceTensor {
  TensorGeometry geometry;
  uint64_t address = 0;
};

using HostValue = std::variant<Bits, DeviceTensor>;

inline bool isWritten(const ir::Parameter &parameter) {
  return parameter.direction != ir::Parameter::Direction::In;
}

/// Of what one rank holds of a parameter of this shape.
inline Shape ownShape(const ir::Parameter &parameter, Shape shape) {
  if (parameter.across) shape.front() = 1;
  return shape;
}

/// An error from any of these is reported at the place of the op that asked.
class Device {
public:
  virtual ~Device() = default;

  virtual int smCount() = 0;
  /// The address of `geometry.bytes()` bytes, perhaps none, aligned to 256. They must last until
  /// the kernel ends.
  virtual llvm::Expected<uint64_t> allocate(const ir::Op &temp, const TensorGeometry &geometry) = 0;
  /// Sets each logical element of a result or a `temp`, which has at least one. The padding of a
  /// blocked result is for whoever allocates it to clear.
  virtual llvm::Error fill(const DeviceTensor &tensor, Bits bits) = 0;
  /// `arguments` holds the value of each of `ir::deviceArguments(grid)`.
  virtual llvm::Error launch(const ir::Op &grid, llvm::ArrayRef<HostValue> arguments) = 0;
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

/// Runs the host body with no device. False if a `require` fails or the arithmetic faults.
bool dryRun(const ir::Kernel &kernel, const Binding &binding, int smCount,
            Diagnostics &diagnostics);

/// Whether a tensor has this type and shape, and does not overlap itself if it is written.
bool checkTensor(const ir::Parameter &parameter, const Shape &shape, const TensorGeometry &geometry,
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
