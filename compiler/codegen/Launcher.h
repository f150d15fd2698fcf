// Prints the host functions that call lowered kernels, from their host IR.
#pragma once

#include "codegen/Measurement.h"
#include "targets/Target.h"

namespace tkc::codegen {

/// The lowered variants of one kernel, which all have the same parameters.
struct KernelFamily {
  struct Member {
    const ir::Kernel *kernel;
    int choice;
    /// It is for tensors that lack the facts on which the others rely.
    bool general;
    /// It has hints from a tuning file, and is only for the calls that were measured.
    bool tuned = false;
  };

  /// In order of preference; at least one.
  std::vector<Member> members;
  /// Each parameter as its source declares it, such as "bf16[M, K]".
  std::vector<std::string> declarations;
  /// The fastest first.
  std::vector<Measurement> measurements;
};

/// Declares each kernel's host functions, in C++ and in C.
std::string printDeclarations(llvm::ArrayRef<KernelFamily> families, const Target &target);

/// Defines them. It follows the declarations and the device code.
std::string printLaunchers(llvm::ArrayRef<KernelFamily> families, const Target &target);

} // namespace tkc::codegen
