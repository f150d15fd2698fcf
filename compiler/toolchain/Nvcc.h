// Compiles a generated .cu file, launcher and all, with nvcc.
#pragma once

#include "support/Failure.h"
#include "targets/Target.h"

namespace tkc::toolchain {

struct HostSource {
  std::string name; ///< A file name that ends in .cu.
  std::string text;
  /// A shared library, with the CUDA runtime in it; else an object file.
  bool shared = false;
  bool lineInfo = false;
  std::vector<std::string> extraFlags;
};

struct HostCode {
  std::string binary;
  std::string log; ///< It holds the report of ptxas.
};

/// nvcc's flag that compiles for `target`. The PTX is kept for later cards, and for the simulator.
std::string gencodeFlag(const Target &target);

llvm::Expected<HostCode> compileWithNvcc(const HostSource &source,
                                         llvm::ArrayRef<const Target *> targets);

} // namespace tkc::toolchain
