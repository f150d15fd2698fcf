// Reading files, and writing them so that a failure loses nothing.
#pragma once

#include "driver/Failure.h"

#include "llvm/ADT/STLFunctionalExtras.h"

#include <vector>

namespace tkc::driver {

llvm::Expected<std::string> readFile(const std::string &path);

/// Whether it is "-" for standard output, a pipe or a device.
bool isStream(const std::string &path);

/// `folder/name`
std::string joinPath(llvm::StringRef folder, llvm::StringRef name);

/// From now on, a signal that ends the process also removes files that are half written. That takes
/// over the signals' handlers, so it is for tkc's own process, not for one such as Python's.
void removeUnfinishedFilesOnSignals();

/// Output files that appear together, each whole, or not at all. Each is written beside its place
/// and then renamed. A stream is written at the commit.
class OutputFiles {
public:
  OutputFiles() = default;
  OutputFiles(const OutputFiles &) = delete;
  OutputFiles &operator=(const OutputFiles &) = delete;
  ~OutputFiles();

  /// Fails if `add` plainly would, so that a long run does not end in a typing mistake.
  static llvm::Error checkWritable(const std::string &path);

  llvm::Error add(const std::string &path, llvm::StringRef contents, bool executable = false);
  llvm::Error commit();

private:
  struct Pending {
    std::string path;
    std::string staged;   ///< Empty for a stream.
    std::string contents; ///< Only for a stream.
  };
  std::vector<Pending> pending_;
};

/// One file, whole or not at all.
llvm::Error writeFile(const std::string &path, llvm::StringRef contents);

llvm::Error createFolders(const std::string &path);

/// Puts the runtime's headers under `folder`, as `tk/...`.
llvm::Error writeRuntimeHeaders(const std::string &folder);

/// Calls `use` with a new folder, which is then removed.
llvm::Error withTemporaryFolder(llvm::function_ref<llvm::Error(const std::string &)> use);

} // namespace tkc::driver
