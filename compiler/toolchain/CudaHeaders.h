// What `import "file.cuh"` needs of this machine: the toolkit's headers, and tkc-cuh.
#pragma once

#include "support/Failure.h"

#include <vector>

namespace tkc::toolchain {

/// The include folders that go with the NVRTC library at `nvrtc`. It may have none.
std::vector<std::string> cudaIncludeFolders(const std::string &nvrtc);

/// Whether generated device code holds an imported header.
bool holdsImports(std::string_view deviceCode);

/// What tkc-cuh says of a header's text, as JSON. It goes through the disk cache.
llvm::Expected<std::string> surveyHeader(const std::string &text);

} // namespace tkc::toolchain
