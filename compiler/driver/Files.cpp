#include "driver/Files.h"

#include "driver/Embedded.h"

#include "llvm/ADT/SmallString.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Signals.h"

namespace tkc::driver {
namespace {

namespace fs = llvm::sys::fs;

bool ownsSignals = false;

llvm::Error cannotWrite(const std::string &path, const std::string &why) {
  return failure("cannot write `" + path + "`: " + why);
}

std::error_code writeAll(llvm::raw_fd_ostream &out, llvm::StringRef contents) {
  out << contents;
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

llvm::Expected<std::string> readFile(const std::string &path) {
  auto buffer = llvm::MemoryBuffer::getFile(path, false, false);
  if (!buffer) return failure("cannot read `" + path + "`: " + buffer.getError().message());
  return (*buffer)->getBuffer().str();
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
  if (fs::is_directory(path)) return cannotWrite(path, "it is a folder");
  std::string folder = llvm::sys::path::parent_path(followLinks(path)).str();
  if (folder.empty()) folder = ".";
  if (!fs::is_directory(folder)) return cannotWrite(path, "there is no folder `" + folder + "`");
  if (const std::error_code error =
          fs::access(fs::exists(path) ? path : folder, fs::AccessMode::Write))
    return cannotWrite(path, error.message());
  return llvm::Error::success();
}

llvm::Error OutputFiles::add(const std::string &path, llvm::StringRef contents, bool executable) {
  if (isStream(path)) {
    pending_.push_back({path, "", contents.str()});
    return llvm::Error::success();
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
  if (error) return cannotWrite(path, error.message());
  if (ownsSignals) llvm::sys::RemoveFileOnSignal(staged);
  pending_.push_back({target, std::string(staged), ""});

  if (const auto existing = fs::getPermissions(target); existing && !executable)
    std::ignore = fs::setPermissions(descriptor, *existing);
  llvm::raw_fd_ostream out(descriptor, true);
  error = writeAll(out, contents);
  return error ? cannotWrite(path, error.message()) : llvm::Error::success();
}

llvm::Error OutputFiles::commit() {
  // Streams go first: they can still fail, as a rename within a folder hardly can.
  for (const Pending &file : pending_) {
    if (!file.staged.empty()) continue;
    llvm::outs().flush();
    std::error_code error;
    llvm::raw_fd_ostream out(file.path, error);
    if (!error) error = writeAll(out, file.contents);
    if (error)
      return cannotWrite(file.path == "-" ? "standard output" : file.path, error.message());
  }
  for (Pending &file : pending_) {
    if (file.staged.empty()) continue;
    if (const std::error_code error = fs::rename(file.staged, file.path))
      return cannotWrite(file.path, error.message());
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

llvm::Error createFolders(const std::string &path) {
  if (const std::error_code error = fs::create_directories(path))
    return failure("cannot create the folder `" + path + "`: " + error.message());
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

} // namespace tkc::driver
