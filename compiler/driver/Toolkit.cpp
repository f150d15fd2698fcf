#include "driver/Toolkit.h"

#include "driver/Files.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Program.h"

#include <dlfcn.h>
#include <link.h>

namespace tkc::driver {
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

void addPythonPackages(const std::string &prefix, std::vector<std::string> &roots) {
  if (prefix.empty()) return;
  for (const std::string &python : entriesStartingWith(joinPath(prefix, "lib"), "python3"))
    for (const char *packages : {"site-packages/nvidia", "dist-packages/nvidia"})
      // CUDA 13 shares the folder cu13; CUDA 12 has one for each package.
      for (const char *name : {"cu1", "cuda_nvrtc"})
        llvm::append_range(roots, entriesStartingWith(joinPath(python, packages), name));
}

/// With the fullest version in its name first.
std::vector<std::string> nvrtcFilesIn(const std::string &root) {
  std::vector<std::string> files;
  for (const char *folder : {"lib64", "lib"})
    llvm::append_range(files, entriesStartingWith(joinPath(root, folder), "libnvrtc.so"));
  llvm::erase_if(files, [](const std::string &file) { return !fs::is_regular_file(file); });
  return files;
}

/// Whether NVRTC's file name shows a version before 12.8. A wheel's has only the major version.
bool isOld(const std::string &root) {
  const std::vector<std::string> files = nvrtcFilesIn(root);
  if (files.empty()) return false;
  const llvm::StringRef version = path::filename(files.front()).split(".so.").second;
  return !version.empty() && version != "12" && version.compare_numeric("12.8") < 0;
}

std::vector<std::string> candidateRoots() {
  if (std::string only = variable("TKC_CUDA_HOME"); !only.empty()) return {only};
  std::vector<std::string> roots = {variable("CUDA_HOME"), variable("CUDA_PATH"),
                                    prefixOf("nvcc", true), "/usr/local/cuda"};
  for (const std::string &prefix : {variable("VIRTUAL_ENV"), variable("CONDA_PREFIX")})
    addPythonPackages(prefix, roots);
  const std::string self = fs::getMainExecutable(nullptr, nullptr);
  llvm::StringRef folder = path::parent_path(self);
  for (int up = 0; up < 2 && !folder.empty(); ++up) {
    folder = path::parent_path(folder);
    addPythonPackages(folder.str(), roots);
    addPythonPackages(joinPath(folder, ".venv"), roots);
  }
  addPythonPackages(prefixOf("python3", false), roots);

  std::vector<std::string> recent, old;
  for (const std::string &root : roots)
    if (!root.empty()) (isOld(root) ? old : recent).push_back(root);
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

llvm::Expected<std::string> findNvrtc() {
  for (const std::string &root : candidateRoots())
    if (const std::vector<std::string> files = nvrtcFilesIn(root); !files.empty())
      return files.front();

  if (variable("TKC_CUDA_HOME").empty()) {
    for (const char *name : {"libnvrtc.so.13", "libnvrtc.so.12", "libnvrtc.so"}) {
      link_map *loaded = nullptr;
      void *handle = dlopen(name, RTLD_LAZY | RTLD_LOCAL);
      if (handle && dlinfo(handle, RTLD_DI_LINKMAP, static_cast<void *>(&loaded)) == 0)
        return loaded->l_name;
    }
  }
  return missing("NVRTC (libnvrtc.so)", "nvidia-cuda-nvrtc");
}

llvm::Expected<std::string> findNvcc() {
  for (const std::string &root : candidateRoots())
    if (std::string nvcc = joinPath(root, "bin/nvcc"); fs::can_execute(nvcc)) return nvcc;
  return missing("nvcc", "'cuda-toolkit[nvcc,cccl]'");
}

} // namespace tkc::driver
