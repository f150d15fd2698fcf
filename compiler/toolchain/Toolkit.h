// Finds NVIDIA's compilers.
#pragma once

#include "support/Failure.h"

namespace tkc::toolchain {

// TKC_CUDA_HOME, if set, is the only place looked at. Otherwise these are, in order: CUDA_HOME,
// CUDA_PATH, the toolkit of the nvcc on PATH, /usr/local/cuda, and NVIDIA's Python packages in the
// active environment or in a .venv above this program. A toolkit before 12.8 comes last.
// The first that is new enough for the architecture, and whose code the driver loads, is taken.

/// What device code is compiled for.
struct Destination {
  /// "sm_90a" gives PTX and a cubin; "compute_90a" only PTX.
  std::string architecture;
  /// The CUDA version of the driver that will load it, as in 12080; 0 if none will.
  int driverVersion = 0;

  bool wantsCubin() const { return architecture.starts_with("sm_"); }
};

/// Adds a folder of Python packages to those places, for when tkc runs inside Python. Not for use
/// while another thread compiles.
void addPackageFolder(std::string folder);

/// The path of the NVRTC library. Last, it asks the dynamic loader.
llvm::Expected<std::string> findNvrtc(const Destination &destination = {});

llvm::Expected<std::string> findNvcc(llvm::StringRef architecture = "");

/// The entries of `folder` whose names start with `prefix`, as paths, with the highest version
/// first.
std::vector<std::string> entriesStartingWith(const std::string &folder, llvm::StringRef prefix);

} // namespace tkc::toolchain
