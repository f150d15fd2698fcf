// Compiles device code in this process, through the disk cache.
#pragma once

#include "driver/Toolkit.h"

namespace tkc::driver {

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

llvm::Expected<DeviceCode> compileWithNvrtc(const DeviceSource &source);

} // namespace tkc::driver
