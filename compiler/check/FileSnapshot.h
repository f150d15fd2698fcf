// The files that loading a program reads, kept so that it can be loaded again without them.
#pragma once

#include "llvm/Support/Error.h"

#include <map>
#include <string>

namespace tkc::check {

class FileSnapshot {
public:
  struct File {
    std::string realPath; ///< The same by whatever path the file is reached.
    std::string text;
  };
  /// By the paths that were asked for.
  using Files = std::map<std::string, File>;

  /// Reads the disk, and remembers what it read.
  FileSnapshot() = default;
  /// Has these files, and never looks at the disk.
  explicit FileSnapshot(Files files) : files_(std::move(files)), sealed_(true) {}

  bool has(const std::string &path) const;
  llvm::Expected<const File &> read(const std::string &path, size_t enoughBytes = SIZE_MAX);
  const Files &files() const { return files_; }

private:
  Files files_;
  bool sealed_ = false;
};

} // namespace tkc::check
