// Compiles device code in this process, through the disk cache.
#pragma once

#include "toolchain/Toolkit.h"

namespace tkc::toolchain {

struct DeviceSource {
  std::string name; ///< What messages and line information call it.
  std::string text; ///< It may include the runtime's headers; an import, the toolkit's.
  Destination destination;
  bool lineInfo = false;
  /// If not empty, it stands for `text` in the cache.
  std::string key;
};

struct DeviceCode {
  std::string ptx, cubin;
  /// With a cubin, it holds the report of ptxas.
  std::string log;
};

/// Such as "13.0". It loads the library at this path.
llvm::Expected<std::string> versionOfNvrtc(const std::string &library);

llvm::Expected<DeviceCode> compileWithNvrtc(const DeviceSource &source);

} // namespace tkc::toolchain
