// What `import "file.cuh"` needs of this machine: the toolkit's headers, and tkc-cuh.
#pragma once

#include "check/Check.h"

namespace tkc::driver {

/// The include folders that go with the NVRTC library at `nvrtc`. It may have none.
std::vector<std::string> cudaIncludeFolders(const std::string &nvrtc);

/// Whether generated device code holds an imported header.
bool holdsImports(std::string_view deviceCode);

/// For `check::LoadOptions`. Runs tkc-cuh, through the disk cache.
check::LoadOptions::Survey surveyHeader(const std::string &text);

} // namespace tkc::driver
