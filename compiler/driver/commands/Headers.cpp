// `tkc headers`
#include "driver/Cache.h"
#include "driver/Embedded.h"
#include "driver/Files.h"
#include "driver/commands/Session.h"

namespace tkc::driver {

llvm::Error execute(const HeadersOptions &options, Session & /*session*/) {
  std::string folder = options.folder;
  if (folder.empty()) {
    const Cache cache = Cache::fromEnvironment();
    if (cache.folder().empty())
      return usageError("there is no cache folder to hold the headers",
                        "name a folder: `tkc headers DIR`");
    // Each version of the headers has its own folder, so that two tkcs do not disturb each other.
    std::vector<llvm::StringRef> texts;
    for (const EmbeddedFile &header : runtimeHeaders()) texts.emplace_back(header.text);
    folder = joinPath(cache.folder(), "include-" + Cache::key(texts).substr(0, 12));
  } else if (llvm::Error error = checkHeadersReplaceable(folder)) {
    return error;
  }
  if (llvm::Error error = writeRuntimeHeaders(folder)) return error;
  llvm::outs() << folder << '\n';
  return llvm::Error::success();
}

} // namespace tkc::driver
