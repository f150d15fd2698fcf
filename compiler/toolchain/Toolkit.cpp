#include "toolchain/Toolkit.h"

#include "targets/Target.h"
#include "toolchain/Folders.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Program.h"
#include "llvm/Support/VersionTuple.h"

#include <fmt/core.h>

#include <dlfcn.h>
#include <link.h>

namespace tkc::toolchain {
namespace {

namespace fs = llvm::sys::fs;
namespace path = llvm::sys::path;

std::string variable(const char *name) { return llvm::StringRef(std::getenv(name)).str(); }

/// The folder above the `bin` that holds a program on PATH.
std::string prefixOf(llvm::StringRef program, bool followLinks) {
  const auto found = llvm::sys::findProgramByName(program);
  if (!found) return "";
  llvm::SmallString<128> real(*found);
  if (followLinks && fs::real_path(*found, real)) return "";
  return path::parent_path(path::parent_path(real)).str();
}

std::vector<std::string> packageFolders;

void addNvidiaPackages(const std::string &folder, std::vector<std::string> &roots) {
  // CUDA 13 shares the folder cu13; CUDA 12 has one for each package.
  for (const char *name : {"cu1", "cuda_nvrtc"})
    llvm::append_range(roots, entriesStartingWith(folder, name));
}

void addPythonPackages(const std::string &prefix, std::vector<std::string> &roots) {
  if (prefix.empty()) return;
  for (const std::string &python : entriesStartingWith(joinPath(prefix, "lib"), "python3"))
    for (const char *packages : {"site-packages/nvidia", "dist-packages/nvidia"})
      addNvidiaPackages(joinPath(python, packages), roots);
}

/// With the fullest version in its name first.
std::vector<std::string> nvrtcFilesIn(const std::string &root) {
  std::vector<std::string> files;
  for (const char *folder : {"lib64", "lib"})
    llvm::append_range(files, entriesStartingWith(joinPath(root, folder), "libnvrtc.so"));
  llvm::erase_if(files, [](const std::string &file) { return !fs::is_regular_file(file); });
  return files;
}

/// Major and minor, as in 13.4.
using Version = llvm::VersionTuple;

/// Empty if nothing in `root` tells. It loads no library, so that a hit in the cache stays cheap.
Version versionOf(const std::string &root) {
  // In a wheel, NVRTC's own name has only the major version.
  for (const char *folder : {"lib64", "lib"})
    for (const char *library : {"libnvrtc-builtins.so.", "libnvrtc.so."})
      for (const std::string &file : entriesStartingWith(joinPath(root, folder), library)) {
        Version version;
        if (!version.tryParse(path::filename(file).split(".so.").second) && version.getMinor())
          return Version(version.getMajor(), *version.getMinor());
      }
  const auto header = llvm::MemoryBuffer::getFile(joinPath(root, "include/cuda_runtime_api.h"));
  if (!header) return {};
  llvm::StringRef text = (*header)->getBuffer().split("#define CUDART_VERSION").second.ltrim();
  unsigned number = 0;
  return text.consumeInteger(10, number) ? Version() : Version(number / 1000, number % 1000 / 10);
}

bool isBefore(const std::string &root, Version least) {
  const Version version = versionOf(root);
  return !version.empty() && version < least;
}

std::vector<std::string> candidateRoots() {
  if (std::string only = variable("TKC_CUDA_HOME"); !only.empty()) return {only};
  std::vector<std::string> roots = {variable("CUDA_HOME"), variable("CUDA_PATH"),
                                    prefixOf("nvcc", true), "/usr/local/cuda"};
  for (const std::string &folder : packageFolders)
    addNvidiaPackages(joinPath(folder, "nvidia"), roots);
  for (const std::string &prefix : {variable("VIRTUAL_ENV"), variable("CONDA_PREFIX")})
    addPythonPackages(prefix, roots);
  const std::string self = fs::getMainExecutable(nullptr, nullptr);
  llvm::StringRef folder = path::parent_path(self);
  // What ./dev installs for the targets that the machine's toolkit lacks.
  std::vector<std::string> installed;
  for (int up = 0; up < 2 && !folder.empty(); ++up) {
    folder = path::parent_path(folder);
    addPythonPackages(folder.str(), roots);
    addPythonPackages(joinPath(folder, ".venv"), roots);
    llvm::append_range(installed,
                       entriesStartingWith(joinPath(folder, ".venv/recent-cuda/nvidia"), "cu1"));
  }
  for (const std::string &packages :
       packageFolders) // The Python module's own program lies elsewhere.
    llvm::append_range(
        installed, entriesStartingWith(joinPath(packages, "../../../recent-cuda/nvidia"), "cu1"));
  addPythonPackages(prefixOf("python3", false), roots);
  llvm::append_range(roots, installed);

  std::vector<std::string> recent, old;
  for (const std::string &root : roots)
    if (!root.empty()) (isBefore(root, Version(12, 8)) ? old : recent).push_back(root);
  llvm::append_range(recent, old);
  return recent;
}

llvm::Error missing(const std::string &what, const std::string &packages) {
  if (const std::string only = variable("TKC_CUDA_HOME"); !only.empty())
    return failure("TKC_CUDA_HOME is `" + only + "`, which has no " + what,
                   "set it to a CUDA toolkit, such as /usr/local/cuda, or unset it");
  return failure("cannot find " + what + ", which is part of the CUDA toolkit",
                 "set CUDA_HOME to a toolkit, or run `pip install " + packages +
                     "` in the active Python environment; `tkc check`, `tkc run --on ref` and "
                     "`--emit cuda` need none");
}

/// Passes over the toolkits that are too old for a target or too new for the driver, and remembers
/// the nearest of each kind.
class Search {
public:
  explicit Search(const Destination &destination)
      : target_(
            findTarget("sm_" + llvm::StringRef(destination.architecture).split('_').second.str())),
        wantsCubin_(destination.wantsCubin()) {
    if (target_) least_ = Version(target_->leastToolkit / 10, target_->leastToolkit % 10);
    if (const int number = destination.driverVersion)
      driver_ = Version(number / 1000, number % 1000 / 10);
  }

  /// Any driver of a major version loads that version's cubins, but not PTX from a later toolkit.
  bool driverLoads(Version toolkit) const {
    return driver_.empty() ||
           (wantsCubin_ ? toolkit.getMajor() <= driver_.getMajor() : toolkit <= driver_);
  }

  bool accepts(const std::string &root) {
    if (!driverLoads(versionOf(root))) {
      if (tooNew_.empty() || versionOf(root) < versionOf(tooNew_)) tooNew_ = root;
      return false;
    }
    if (!isBefore(root, least_)) return true;
    if (tooOld_.empty() || versionOf(tooOld_) < versionOf(root)) tooOld_ = root;
    return false;
  }

  llvm::Error fail(const std::string &what, const std::string &package) const {
    const std::string least = least_.getAsString();
    const bool pinned = !variable("TKC_CUDA_HOME").empty();
    if (!driverLoads(least_))
      return failure(fmt::format("{} needs CUDA {} or later, but the driver is for CUDA {}",
                                 target_->name, least, driver_.getAsString()),
                     "update the driver");
    // NVIDIA's packages for CUDA 12 have names of their own.
    const std::string install =
        fmt::format("'{}{}{}'", package, driver_.getMajor() == 12 ? "-cu12" : "",
                    least_ > Version(12, 0) ? ">=" + least : "");
    if (!tooNew_.empty())
      return failure(
          fmt::format("the driver is for CUDA {}, so it cannot load code from CUDA {}, in `{}`",
                      driver_.getAsString(), versionOf(tooNew_).getAsString(), tooNew_),
          pinned ? fmt::format("update the driver, or set TKC_CUDA_HOME to a CUDA {} toolkit",
                               driver_.getMajor())
                 : fmt::format("update the driver, or run `pip install {}` in the active Python "
                               "environment",
                               install));
    if (tooOld_.empty()) return missing(what, install);
    return failure(fmt::format("{} needs CUDA {} or later, but {} is CUDA {}, in `{}`",
                               target_->name, least,
                               pinned ? "TKC_CUDA_HOME" : "the newest " + what + " here",
                               versionOf(tooOld_).getAsString(), tooOld_),
                   pinned ? "set it to a newer toolkit, or unset it"
                          : fmt::format("set CUDA_HOME to a newer toolkit, or run `pip install {}` "
                                        "in the active Python environment",
                                        install));
  }

private:
  const Target *target_;
  bool wantsCubin_;
  Version least_, driver_;
  std::string tooOld_, tooNew_;
};

} // namespace

std::vector<std::string> entriesStartingWith(const std::string &folder, llvm::StringRef prefix) {
  std::vector<std::string> paths;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error))
    if (path::filename(entry->path()).starts_with(prefix)) paths.push_back(entry->path());
  llvm::sort(paths, [](llvm::StringRef a, llvm::StringRef b) { return a.compare_numeric(b) > 0; });
  return paths;
}

void addPackageFolder(std::string folder) { packageFolders.push_back(std::move(folder)); }

llvm::Expected<std::string> findNvrtc(const Destination &destination) {
  Search search(destination);
  for (const std::string &root : candidateRoots())
    if (const std::vector<std::string> files = nvrtcFilesIn(root);
        !files.empty() && search.accepts(root))
      return files.front();

  if (variable("TKC_CUDA_HOME").empty()) {
    for (const unsigned major : {13, 12}) {
      if (!search.driverLoads(Version(major))) continue;
      link_map *loaded = nullptr;
      void *handle = dlopen(fmt::format("libnvrtc.so.{}", major).c_str(), RTLD_LAZY | RTLD_LOCAL);
      if (handle && dlinfo(handle, RTLD_DI_LINKMAP, static_cast<void *>(&loaded)) == 0 &&
          search.accepts(path::parent_path(path::parent_path(loaded->l_name)).str()))
        return loaded->l_name;
    }
  }
  return search.fail("NVRTC (libnvrtc.so)", "nvidia-cuda-nvrtc");
}

llvm::Expected<std::string> findNvcc(llvm::StringRef architecture) {
  Search search({architecture.str()});
  for (const std::string &root : candidateRoots())
    if (std::string nvcc = joinPath(root, "bin/nvcc");
        fs::can_execute(nvcc) && search.accepts(root))
      return nvcc;
  return search.fail("nvcc", "cuda-toolkit[nvcc,cccl]");
}

} // namespace tkc::toolchain
