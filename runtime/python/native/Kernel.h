// The native side of a `tkc.Kernel`.
#pragma once

#include "native/Arguments.h"

namespace tkc::python {

/// The interpreter lock guards it, and is let go while compiling and running.
class Kernel {
public:
  Kernel(std::shared_ptr<driver::LoadedProgram> program, const check::Signature &signature,
         const Target *target)
      : callable_(std::move(program), signature), keywords_(callable_), target_(target) {}

  /// Gives None, the one result, or a tuple of them.
  Object call(PyObject *positional, PyObject *named);
  /// Gives the winner as a line of the tuning file.
  Object tune(PyObject *positional, PyObject *named, driver::TuneOptions options);

  /// The fields of `tkc.Signature`.
  Object signature() const;
  /// For each result, its element type, whether it is blocked, and a formula for each extent.
  /// `tensors` has None or (element, shape) for each parameter, and `settings` maps names to text.
  Object resultFormulas(PyObject *tensors, PyObject *settings);

private:
  /// All that a warm call needs.
  struct Entry {
    driver::PreparedCall prepared;
    std::vector<Object> allocators; ///< For each of its allocations.
  };

  bool chooseExecutor(Arguments &arguments, driver::PreparedCall::Surroundings &surroundings) const;
  std::shared_ptr<const Entry> entryFor(const Arguments &arguments);
  Object results(const Arguments &arguments) const;

  driver::Callable callable_;
  Keywords keywords_;
  const Target *target_;
  llvm::StringMap<std::shared_ptr<const Entry>> entries_;
};

/// By a name such as "sm_90a".
const Target *targetNamed(std::string_view name);

} // namespace tkc::python
