// The native side of a `tkc.Kernel`.
#pragma once

#include "native/Arguments.h"

namespace tkc::python {

/// The interpreter lock guards it, and is let go while compiling and running.
class Kernel {
public:
  Kernel(std::shared_ptr<calls::LoadedProgram> program, const check::Signature &signature,
         const Target *target)
      : callable_(std::move(program), signature), keywords_(callable_), target_(target) {}

  /// Gives None, the one result, or a tuple of them; or `NotImplemented` if it is screened out.
  /// With a `group`, several ranks make the call together.
  Object call(PyObject *positional, PyObject *named, Screening screening,
              PyObject *group = nullptr);
  /// Gives the winner as a line of the tuning file.
  Object tune(PyObject *positional, PyObject *named, tune::TuneOptions options);

  /// The fields of `tkc.Signature`.
  Object signature() const;

  // These describe a call without making it. `tensors` has None or (element, shape) for each
  // parameter, `settings` maps names to text, and `ordinal` says where the call would run.

  /// The value of each constant and of each scalar that has a default, and a formula for each
  /// run-time extent, as pairs with their names.
  Object impliedValues(PyObject *tensors, PyObject *settings, int ordinal);
  /// For each result, its element type, whether it is blocked, and a formula for each extent.
  Object resultFormulas(PyObject *tensors, PyObject *settings, int ordinal);
  /// The derived forward and backward kernels; the kind and the forward position of each parameter
  /// of the second; and whether the program overrides derivatives.
  Object derive(PyObject *tensors, PyObject *settings, int ordinal, const grad::Request &wanted);

  // These take a call's arguments by name, with placeholders for its tensors.

  /// Checks the call. Gives each result's element type and shape, and each extent's name and value.
  Object outline(PyObject *named, int ordinal);
  /// Compiles the call for XLA, after which the kernel must last as long as the process. Calls with
  /// one `identity` must be alike. Gives XLA's target, the call's key, and the workspace's size.
  Object stage(PyObject *named, int ordinal, std::string_view identity);

private:
  /// All that a warm call needs.
  struct Entry {
    calls::PreparedCall prepared;
    std::vector<Object> allocators; ///< For each of its allocations.
  };

  bool chooseExecutor(int ordinal, calls::Executor &executor, uint64_t &seed) const;
  bool choosePlace(Arguments &arguments, calls::PreparedCall::Surroundings &surroundings) const;
  bool describe(PyObject *tensors, PyObject *settings, int ordinal,
                calls::CallArguments &call) const;
  const ir::Kernel *instantiate(PyObject *tensors, PyObject *settings, int ordinal);
  std::shared_ptr<const Entry> entryFor(const Arguments &arguments);
  void forgetEntries();
  Object results(const Arguments &arguments) const;

  calls::Callable callable_;
  Keywords keywords_;
  const Target *target_;
  llvm::StringMap<std::shared_ptr<const Entry>> entries_;
  /// The entry of the latest call, or null. Comparing a key with its key is quicker than hashing.
  const decltype(entries_)::value_type *latest_ = nullptr;
};

/// The handle that Python holds.
Object wrap(std::unique_ptr<Kernel> kernel);

/// By a name such as "sm_90a".
const Target *targetNamed(std::string_view name);

} // namespace tkc::python
