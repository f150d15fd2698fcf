// The interpreter, with the simulator to run the functions that a kernel imports from CUDA headers.
#pragma once

#include "interp/Interpreter.h"

namespace tkc::program {

/// As `interp::interpret`. Only a kernel that reaches a `call` needs the toolkit.
bool interpret(const ir::Kernel &kernel, const interp::Binding &binding,
               llvm::ArrayRef<HostTensor> tensors, Diagnostics &diagnostics,
               interp::InterpreterOptions options = {});

} // namespace tkc::program
