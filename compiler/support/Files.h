// Reading files, and writing them so that a failure loses nothing.
#pragma once

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/STLFunctionalExtras.h"
#include "llvm/Support/Error.h"

#include <vector>

namespace tkc {

/// The error for any file, as in "cannot read `x.npy`: it is truncated".
llvm::Error cannot(const std::string &verb, const std::string &path, const std::string &why);

/// Stops a little past `enoughBytes`, so that even an endless file can be refused as too large.
llvm::Expected<std::string> readFile(const std::string &path, size_t enoughBytes = SIZE_MAX);

/// Whether it is "-" for standard output, a pipe or a device.
bool isStream(const std::string &path);

/// `folder/name`
std::string joinPath(llvm::StringRef folder, llvm::StringRef name);

/// One spelling for each file, which need not exist yet.
std::string canonicalPath(const std::string &path);

/// Whether two paths lead to one file, which need not exist yet.
bool isSameFile(const std::string &one, const std::string &other);

/// For a file whose name tkc picks. Fails if there is one at `path` that holds something, unless
/// `isOwn` says by its contents that tkc wrote it.
llvm::Error checkReplaceable(const std::string &path,
                             llvm::function_ref<bool(llvm::StringRef)> isOwn);

/// Holds off other processes that would read, change and replace the same files. A file is replaced
/// by a rename, so its folder has the lock. Where the file system has no locks, this does nothing.
class UpdateLock {
public:
  explicit UpdateLock(llvm::ArrayRef<std::string> paths);
  UpdateLock(const UpdateLock &) = delete;
  UpdateLock &operator=(const UpdateLock &) = delete;
  ~UpdateLock();

private:
  std::vector<int> folders_;
};

/// From now on, a signal that ends the process also removes files that are half written. That takes
/// over the signals' handlers, so it is for tkc's own process, not for one such as Python's.
void removeUnfinishedFilesOnSignals();

/// Output files that appear together, each whole, or not at all. Each is written beside its place
/// and then renamed. A stream is written at the commit.
class OutputFiles {
public:
  using Writer = llvm::function_ref<llvm::Error(llvm::raw_ostream &)>;

  OutputFiles() = default;
  OutputFiles(const OutputFiles &) = delete;
  OutputFiles &operator=(const OutputFiles &) = delete;
  ~OutputFiles();

  /// Fails if `add` plainly would, so that a long run does not end in a typing mistake.
  static llvm::Error checkWritable(const std::string &path);

  llvm::Error add(const std::string &path, Writer write, bool executable = false);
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

} // namespace tkc
