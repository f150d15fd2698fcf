// Runs tile IR as the checker makes it, one work item after another. This defines the meaning of a
// program, and finds its faults.
#pragma once

#include "interp/Binding.h"
#include "interp/Elementwise.h"
#include "support/HostTensor.h"

namespace tkc::interp {

struct InterpreterOptions {
  int smCount = 132;
  /// Where `print` writes; standard output if null.
  llvm::raw_ostream *output = nullptr;
  /// Without it, a `call` is a fault. program/Interpret.h supplies one.
  DeviceCall call;
};

/// `tensors` has an entry for each of the kernel's parameters, of the shape that `binding` gives
/// it; those of scalars are ignored. Results and `inout` tensors change in place. Stops at the
/// first fault, and returns whether there was none.
bool interpret(const ir::Kernel &kernel, const Binding &binding, llvm::ArrayRef<HostTensor> tensors,
               Diagnostics &diagnostics, const InterpreterOptions &options = {});

} // namespace tkc::interp
