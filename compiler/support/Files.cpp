#include "support/Files.h"

#include "llvm/ADT/ScopeExit.h"
#include "llvm/ADT/SmallString.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Signals.h"

#include <fcntl.h>
#include <set>
#include <sys/file.h>
#include <unistd.h>

namespace tkc {
namespace {

namespace fs = llvm::sys::fs;

bool ownsSignals = false;

std::error_code finish(llvm::raw_fd_ostream &out) {
  out.flush();
  const std::error_code error = out.error();
  out.clear_error();
  return error;
}

/// Writing to a symbolic link replaces its target.
std::string followLinks(const std::string &path) {
  llvm::SmallString<128> real;
  return fs::is_symlink_file(path) && !fs::real_path(path, real) ? std::string(real) : path;
}

} // namespace

llvm::Error cannot(const std::string &verb, const std::string &path, const std::string &why) {
  return llvm::createStringError("cannot " + verb + " `" + path + "`: " + why);
}

llvm::Expected<std::string> readFile(const std::string &path, size_t enoughBytes) {
  llvm::Expected<fs::file_t> file = fs::openNativeFileForRead(path);
  if (!file) return cannot("read", path, toString(file.takeError()));
  const llvm::scope_exit close([&] { std::ignore = fs::closeFile(*file); });
  std::vector<char> chunk(size_t{1} << 16);
  std::string text;
  // The margin keeps a file too large when its byte-order mark is dropped.
  while (text.size() < chunk.size() || text.size() - chunk.size() <= enoughBytes) {
    llvm::Expected<size_t> count = fs::readNativeFile(*file, chunk);
    if (!count) return cannot("read", path, toString(count.takeError()));
    if (*count == 0) break;
    text.append(chunk.data(), *count);
  }
  return text;
}

bool isStream(const std::string &path) {
  bool other = false;
  return path == "-" || (!fs::is_other(path, other) && other);
}

std::string joinPath(llvm::StringRef folder, llvm::StringRef name) {
  llvm::SmallString<128> path(folder);
  llvm::sys::path::append(path, name);
  return std::string(path);
}

std::string canonicalPath(const std::string &path) {
  llvm::SmallString<256> resolved;
  if (!fs::real_path(path, resolved)) return resolved.str().str();
  const llvm::StringRef folder = llvm::sys::path::parent_path(path);
  if (fs::real_path(folder.empty() ? "." : folder, resolved)) return path;
  return joinPath(resolved, llvm::sys::path::filename(path));
}

bool isSameFile(const std::string &one, const std::string &other) {
  return !one.empty() && !other.empty() && !isStream(one) &&
         (fs::equivalent(one, other) || canonicalPath(one) == canonicalPath(other));
}

llvm::Error checkReplaceable(const std::string &path,
                             llvm::function_ref<bool(llvm::StringRef)> isOwn) {
  if (!fs::is_regular_file(path)) return llvm::Error::success();
  llvm::Expected<std::string> contents = readFile(path);
  if (!contents) return contents.takeError();
  if (contents->empty() || isOwn(*contents)) return llvm::Error::success();
  return cannot("write", path,
                "a file of that name holds something else; move it away, or write elsewhere");
}

UpdateLock::UpdateLock(llvm::ArrayRef<std::string> paths) {
  std::set<std::string> folders; // In order, so that two processes cannot wait for each other.
  for (const std::string &path : paths)
    folders.insert(llvm::sys::path::parent_path(canonicalPath(path)).str());
  for (const std::string &folder : folders)
    if (const int descriptor = open(folder.c_str(), O_RDONLY | O_CLOEXEC); descriptor >= 0)
      flock(folders_.emplace_back(descriptor), LOCK_EX);
}

UpdateLock::~UpdateLock() {
  for (const int descriptor : folders_) close(descriptor);
}

void removeUnfinishedFilesOnSignals() { ownsSignals = true; }

OutputFiles::~OutputFiles() {
  for (const Pending &file : pending_) {
    if (file.staged.empty()) continue;
    std::ignore = fs::remove(file.staged);
    llvm::sys::DontRemoveFileOnSignal(file.staged);
  }
}

llvm::Error OutputFiles::checkWritable(const std::string &path) {
  if (isStream(path)) return llvm::Error::success();
  if (path.empty()) return cannot("write", path, "the path is empty");
  if (fs::is_directory(path) || path.back() == '/') return cannot("write", path, "it is a folder");
  std::string folder = llvm::sys::path::parent_path(followLinks(path)).str();
  if (folder.empty()) folder = ".";
  if (!fs::is_directory(folder))
    return cannot("write", path, "there is no folder `" + folder + "`");
  if (fs::exists(path) && !fs::can_write(path)) return cannot("write", path, "it is read-only");
  if (!fs::can_write(folder))
    return cannot("write", path, "the folder `" + folder + "` is read-only");
  return llvm::Error::success();
}

llvm::Error OutputFiles::add(const std::string &path, Writer write, bool executable) {
  if (isStream(path)) {
    llvm::raw_string_ostream out(pending_.emplace_back(Pending{path}).contents);
    return write(out);
  }
  if (llvm::Error error = checkWritable(path)) return error;
  const std::string target = followLinks(path);
  int descriptor = -1;
  llvm::SmallString<128> staged;
  const unsigned mode = fs::all_read | fs::all_write | (executable ? fs::all_exe : fs::no_perms);
  // A `%` stands for a random digit, in the folder's name too, so the model cannot hold the path.
  std::error_code error;
  do {
    fs::createUniquePath(".tkc-%%%%%%%%", staged, false);
    staged = joinPath(llvm::sys::path::parent_path(target), staged);
    error = fs::openFileForWrite(staged, descriptor, fs::CD_CreateNew, fs::OF_None, mode);
  } while (error == std::errc::file_exists);
  if (error) return cannot("write", path, error.message());
  if (ownsSignals) llvm::sys::RemoveFileOnSignal(staged);
  pending_.push_back({target, std::string(staged)});

  if (const auto existing = fs::getPermissions(target); existing && !executable)
    std::ignore = fs::setPermissions(descriptor, *existing);
  llvm::raw_fd_ostream out(descriptor, true);
  llvm::Error written = write(out);
  written = llvm::joinErrors(std::move(written), llvm::errorCodeToError(finish(out)));
  return written ? cannot("write", path, toString(std::move(written))) : llvm::Error::success();
}

llvm::Error OutputFiles::add(const std::string &path, llvm::StringRef contents, bool executable) {
  const auto write = [&](llvm::raw_ostream &out) -> llvm::Error {
    out << contents;
    return llvm::Error::success();
  };
  return add(path, Writer(write), executable);
}

llvm::Error OutputFiles::commit() {
  // Streams go first: they can still fail, as a rename within a folder hardly can.
  for (const Pending &file : pending_) {
    if (!file.staged.empty()) continue;
    llvm::outs().flush();
    std::error_code error;
    llvm::raw_fd_ostream out(file.path, error);
    if (!error) {
      out << file.contents;
      error = finish(out);
    }
    if (error)
      return cannot("write", file.path == "-" ? "standard output" : file.path, error.message());
  }
  for (Pending &file : pending_) {
    if (file.staged.empty()) continue;
    if (const std::error_code error = fs::rename(file.staged, file.path))
      return cannot("write", file.path, error.message());
    llvm::sys::DontRemoveFileOnSignal(std::exchange(file.staged, ""));
  }
  pending_.clear();
  return llvm::Error::success();
}

llvm::Error writeFile(const std::string &path, llvm::StringRef contents) {
  OutputFiles files;
  if (llvm::Error error = files.add(path, contents)) return error;
  return files.commit();
}

} // namespace tkc
