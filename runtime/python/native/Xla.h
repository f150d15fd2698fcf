// Calls that XLA makes through its foreign function interface, from its own threads and with no
// Python in between.
#pragma once

#include "native/Object.h"

#include "calls/Callable.h"

#include <mutex>

namespace tkc::python {

/// A call of which all is known but its addresses, and which GPU runs it. Any thread may use it.
///
/// XLA's operands are the call's tensors, in order. Its results are the `inout` tensors, which
/// alias their operands, then the kernel's results, and then the workspace if there is one.
class StagedCall {
public:
  /// `callable` must last as long as the process.
  StagedCall(calls::Callable &callable, calls::CallArguments call, uint64_t seed)
      : callable_(callable), call_(std::move(call)), seed_(seed) {}

  /// From now on, it serves the custom calls whose attribute `call` is `key`. Nothing says when XLA
  /// has dropped the last of those, so it lasts until another takes its key.
  static void publish(std::shared_ptr<StagedCall> staged, llvm::StringRef key);
  static std::shared_ptr<StagedCall> find(llvm::StringRef key);

  /// Prepares the call as it was given, so that XLA will not have to wait for the compiler.
  llvm::Expected<const calls::PreparedCall &> prepare(Diagnostics &diagnostics) {
    return preparedFor(call_, diagnostics);
  }

  struct Buffer {
    uint64_t address;
    size_t bytes;
  };
  /// `ordinal` and `stream` matter only on a GPU, where the work is queued.
  llvm::Error run(llvm::ArrayRef<Buffer> operands, llvm::ArrayRef<Buffer> results, int ordinal,
                  CUstream stream, Diagnostics &diagnostics);

private:
  llvm::Expected<const calls::PreparedCall &> preparedFor(const calls::CallArguments &call,
                                                          Diagnostics &diagnostics);

  calls::Callable &callable_;
  const calls::CallArguments call_;
  const uint64_t seed_;
  std::mutex mutex_;
  llvm::StringMap<calls::PreparedCall> prepared_;
};

/// The target for a call that is prepared so, among those of `xlaTargets`.
const char *xlaTargetOf(const calls::PreparedCall &prepared, bool onGpu);

/// The name, the handler and the platform of each target, for `jax.ffi.register_ffi_target`.
Object xlaTargets();

} // namespace tkc::python
