// Prints the host functions that call lowered kernels, from their launch lists.
#pragma once

#include "launch/print/Measurement.h"
#include "targets/Target.h"

namespace tkc::launch {

/// The lowered variants of one kernel, which all have the same parameters.
struct KernelFamily {
  struct Member {
    const ir::Kernel *kernel;
    int choice;
    /// It is for tensors that lack the facts on which the others rely.
    bool general;
    /// It has hints from a tuning file, and is only for the calls that were measured.
    bool tuned = false;
    /// It is only for calls with a transposed operand.
    bool transposed = false;
  };

  /// In order of preference; at least one.
  std::vector<Member> members;
  /// Each parameter as its source declares it, such as "bf16[M, K]".
  std::vector<std::string> declarations;
  /// The fastest first.
  std::vector<Measurement> measurements;
};

/// What a file holds for one target.
struct TargetKernels {
  const Target *target;
  std::vector<KernelFamily> families;
};

/// The kernels of one file, under one set of constants.
struct Library {
  /// From the latest target to the earliest. Each has the same kernels, with the same parameters.
  llvm::ArrayRef<TargetKernels> targets;
  /// The C++ namespace of the host functions, such as "model::d128", or empty.
  std::string scope;

  /// "sm_90a and sm_80"
  std::string targetNames() const;
};

/// Declares each kernel's host functions, in C++ and in C.
std::string printDeclarations(const Library &library);

/// Defines them. It follows tk/call.h, the declarations and the device code.
std::string printLaunchers(const Library &library);

} // namespace tkc::launch
