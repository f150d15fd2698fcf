#include "toolchain/Folders.h"

#include "toolchain/Embedded.h"

#include "llvm/ADT/SmallString.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"

namespace tkc::toolchain {

namespace fs = llvm::sys::fs;

llvm::Error createFolders(const std::string &path) {
  if (const std::error_code error = fs::create_directories(path))
    return failure("cannot create the folder `" + path + "`: " + error.message());
  return llvm::Error::success();
}

llvm::Error checkHeadersReplaceable(const std::string &folder) {
  // Every version of the runtime has this header, with this type.
  const auto entry = llvm::MemoryBuffer::getFile(joinPath(folder, "tk/entry.h"), false, false);
  const bool holdsRuntime = entry && (*entry)->getBuffer().contains("struct tk_argument");
  for (const EmbeddedFile &header : runtimeHeaders()) {
    const auto isOwn = [&](llvm::StringRef text) {
      const bool ofRuntime = text.contains("namespace tk") || text.contains("#include \"tk/") ||
                             text.contains("struct tk_argument");
      return text.split('\n').first == llvm::StringRef(header.text).split('\n').first ||
             (holdsRuntime && ofRuntime);
    };
    if (llvm::Error error = checkReplaceable(joinPath(folder, header.path), isOwn)) return error;
  }
  return llvm::Error::success();
}

llvm::Error writeRuntimeHeaders(const std::string &folder) {
  OutputFiles files;
  for (const EmbeddedFile &header : runtimeHeaders()) {
    const std::string path = joinPath(folder, header.path);
    if (llvm::Error error = createFolders(llvm::sys::path::parent_path(path).str())) return error;
    // An unchanged header keeps its time, so that a build system does not start over.
    const auto existing = llvm::MemoryBuffer::getFile(path, false, false);
    if (existing && (*existing)->getBuffer() == llvm::StringRef(header.text)) continue;
    if (llvm::Error error = files.add(path, header.text)) return error;
  }
  return files.commit();
}

llvm::Error withTemporaryFolder(llvm::function_ref<llvm::Error(const std::string &)> use) {
  llvm::SmallString<128> folder;
  if (const std::error_code error = fs::createUniqueDirectory("tkc", folder))
    return failure("cannot create a temporary folder: " + error.message(),
                   "set TMPDIR to a folder that you can write");
  llvm::Error result = use(std::string(folder));
  std::ignore = fs::remove_directories(folder);
  return result;
}

} // namespace tkc::toolchain
