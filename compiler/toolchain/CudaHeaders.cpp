#include "toolchain/CudaHeaders.h"

#include "toolchain/Cache.h"
#include "toolchain/Embedded.h"
#include "toolchain/Folders.h"
#include "toolchain/Toolkit.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Program.h"

#include <fmt/core.h>

#include <dlfcn.h>

namespace tkc::toolchain {
namespace {

namespace fs = llvm::sys::fs;
namespace path = llvm::sys::path;

constexpr const char *kProgram = "tkc-cuh", *kStandardHeader = "tk/standard.cuh";

/// It is beside tkc. The Python module is some folders below the one that holds bin/.
llvm::Expected<std::string> findProgram() {
  std::vector<std::string> owners = {fs::getMainExecutable(nullptr, nullptr)};
  if (Dl_info library{}; dladdr(kProgram, &library) != 0 && library.dli_fname &&
                         llvm::StringRef(library.dli_fname).contains(".so"))
    owners.insert(owners.begin(), library.dli_fname);
  for (const std::string &owner : owners)
    for (const char *folder : {".", "../bin", "../../bin", "../../../../bin"})
      if (std::string program = joinPath(joinPath(path::parent_path(owner), folder), kProgram);
          fs::can_execute(program))
        return program;
  if (llvm::ErrorOr<std::string> program = llvm::sys::findProgramByName(kProgram)) return *program;
  return failure(fmt::format("the program `{}` is neither beside tkc nor on PATH", kProgram),
                 "it is built and installed with tkc; copy the two together");
}

llvm::Expected<std::vector<std::string>> findHeaders() {
  llvm::Expected<std::string> nvrtc = findNvrtc();
  if (!nvrtc) return nvrtc.takeError();
  std::vector<std::string> folders = cudaIncludeFolders(*nvrtc);
  for (const char *name : {"builtin_types.h", "crt/math_functions.h"})
    if (llvm::none_of(folders,
                      [&](const auto &folder) { return fs::exists(joinPath(folder, name)); }))
      return failure(fmt::format("the CUDA toolkit of `{}` lacks the header {}", *nvrtc, name),
                     "set TKC_CUDA_HOME to a whole toolkit, or run `pip install "
                     "nvidia-cuda-runtime nvidia-cuda-crt nvidia-cuda-cccl`");
  return folders;
}

/// Changes when the file does.
std::string stampOf(const std::string &file) {
  fs::file_status status;
  std::ignore = fs::status(file, status);
  return fmt::format("{} {} {}\n", file, status.getSize(),
                     status.getLastModificationTime().time_since_epoch().count());
}

llvm::Expected<std::string> runProgram(const std::string &program, const std::string &text,
                                       llvm::ArrayRef<std::string> includeFolders) {
  std::string answer;
  llvm::Error error = withTemporaryFolder([&](const std::string &folder) -> llvm::Error {
    const std::string input = joinPath(folder, "header.cu"), output = joinPath(folder, "answer");
    if (llvm::Error error = writeRuntimeHeaders(folder)) return error;
    if (llvm::Error error = writeFile(input, text)) return error;
    std::vector<llvm::StringRef> arguments = {program, input, folder};
    llvm::append_range(arguments, includeFolders);
    std::string problem;
    const int status =
        llvm::sys::ExecuteAndWait(program, arguments, std::nullopt,
                                  {llvm::StringRef(), output, llvm::StringRef()}, 0, 0, &problem);
    if (status == 0) return readFile(output).moveInto(answer);
    return failure(fmt::format("Clang, in `{}`, did not finish: {}", program,
                               problem.empty() ? fmt::format("exit status {}", status) : problem),
                   "a header may take it a minute and 2 GiB");
  });
  if (error) return error;
  return answer;
}

} // namespace

std::vector<std::string> cudaIncludeFolders(const std::string &nvrtc) {
  const llvm::StringRef root = path::parent_path(path::parent_path(nvrtc));
  std::vector<std::string> folders;
  // A toolkit, conda's layout, Debian's, and CUDA 12's Python packages.
  std::vector<std::string> candidates = {joinPath(root, "include")};
  for (const std::string &target : entriesStartingWith(joinPath(root, "targets"), ""))
    candidates.push_back(joinPath(target, "include"));
  for (const char *other :
       {"include", "cuda_runtime/include", "cuda_nvcc/include", "cuda_cccl/include"})
    candidates.push_back(joinPath(path::parent_path(root), other));
  for (const char *mark : {"builtin_types.h", "crt/math_functions.h", "nv/target"}) {
    const auto found = llvm::find_if(
        candidates, [&](const std::string &folder) { return fs::exists(joinPath(folder, mark)); });
    if (found == candidates.end() || llvm::is_contained(folders, *found)) continue;
    folders.push_back(*found);
    if (std::string cccl = joinPath(*found, "cccl"); fs::is_directory(cccl))
      folders.push_back(cccl);
  }
  return folders;
}

bool holdsImports(std::string_view deviceCode) {
  return llvm::StringRef(deviceCode).contains(fmt::format("#include \"{}\"\n", kStandardHeader));
}

llvm::Expected<std::string> surveyHeader(const std::string &text) {
  llvm::Expected<std::string> program = findProgram();
  if (!program) return program.takeError();
  llvm::Expected<std::vector<std::string>> folders = findHeaders();
  if (!folders) return folders.takeError();

  std::string tools = stampOf(*program);
  for (const std::string &folder : *folders) tools += stampOf(folder);
  for (const EmbeddedFile &header : runtimeHeaders())
    if (header.path == kStandardHeader) tools += header.text;
  const std::string key = Cache::key({tools, text});
  const Cache cache = Cache::fromEnvironment();
  if (auto parts = cache.find(key); parts && parts->size() == 1) return std::move(parts->front());
  llvm::Expected<std::string> answer = runProgram(*program, text, *folders);
  if (answer) cache.store(key, {*answer});
  return answer;
}

} // namespace tkc::toolchain
