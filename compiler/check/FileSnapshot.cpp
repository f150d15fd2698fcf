#include "check/FileSnapshot.h"

#include "support/Files.h"

#include "llvm/ADT/SmallString.h"
#include "llvm/Support/FileSystem.h"

namespace tkc::check {

bool FileSnapshot::has(const std::string &path) const {
  return sealed_ ? files_.contains(path) : llvm::sys::fs::is_regular_file(path);
}

llvm::Expected<const FileSnapshot::File &> FileSnapshot::read(const std::string &path,
                                                              size_t enoughBytes) {
  if (const auto known = files_.find(path); known != files_.end()) return known->second;
  if (sealed_) return cannot("read", path, "it was not there when the program was first loaded");
  File file;
  if (llvm::Error error = readFile(path, enoughBytes).moveInto(file.text)) return error;
  llvm::SmallString<128> real;
  file.realPath = llvm::sys::fs::real_path(path, real) ? path : std::string(real);
  return files_[path] = std::move(file);
}

} // namespace tkc::check
