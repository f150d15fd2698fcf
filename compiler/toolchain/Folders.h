// The folders that tkc makes. support/Files.h reads and writes single files.
#pragma once

#include "support/Failure.h"
#include "support/Files.h"

namespace tkc::toolchain {

llvm::Error createFolders(const std::string &path);

/// Fails if writing the runtime's headers under `folder` would replace a file that is none of them.
llvm::Error checkHeadersReplaceable(const std::string &folder);

/// Puts the runtime's headers under `folder`, as `tk/...`.
llvm::Error writeRuntimeHeaders(const std::string &folder);

/// Calls `use` with a new folder, which is then removed.
llvm::Error withTemporaryFolder(llvm::function_ref<llvm::Error(const std::string &)> use);

} // namespace tkc::toolchain
