// `tkc headers`
#include "driver/Session.h"
#include "toolchain/Cache.h"
#include "toolchain/Embedded.h"
#include "toolchain/Folders.h"

namespace tkc::driver {

llvm::Error execute(const HeadersOptions &options, Session & /*session*/) {
  std::string folder = options.folder;
  if (folder.empty()) {
    const toolchain::Cache cache = toolchain::Cache::fromEnvironment();
    if (cache.folder().empty())
      return usageError("there is no cache folder to hold the headers",
                        "name a folder: `tkc headers DIR`");
    // Each version of the headers has its own folder, so that two tkcs do not disturb each other.
    std::vector<llvm::StringRef> texts;
    for (const toolchain::EmbeddedFile &header : toolchain::runtimeHeaders())
      texts.emplace_back(header.text);
    folder = joinPath(cache.folder(), "include-" + toolchain::Cache::key(texts).substr(0, 12));
  } else if (llvm::Error error = toolchain::checkHeadersReplaceable(folder)) {
    return error;
  }
  if (llvm::Error error = toolchain::writeRuntimeHeaders(folder)) return error;
  llvm::outs() << folder << '\n';
  return llvm::Error::success();
}

} // namespace tkc::driver
