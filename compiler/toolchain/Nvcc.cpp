#include "toolchain/Nvcc.h"

#include "toolchain/Folders.h"
#include "toolchain/Toolkit.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Program.h"

#include <fmt/core.h>

namespace tkc::toolchain {
namespace {

std::vector<std::string> commandFor(const std::string &nvcc, const HostSource &source,
                                    llvm::ArrayRef<const Target *> targets,
                                    const std::string &folder) {
  std::vector<std::string> command = {nvcc,
                                      "-std=c++17",
                                      "-O2",
                                      "-Xptxas=-v",
                                      "-Xcompiler=-fPIC,-fvisibility=hidden",
                                      "-I" + folder,
                                      source.shared ? "-shared" : "-c"};
  for (const Target *target : targets) command.push_back(gencodeFlag(*target));
  if (source.lineInfo) command.emplace_back("-lineinfo");
  // NVIDIA's Python packages have lib where nvcc expects lib64.
  const llvm::StringRef root = llvm::sys::path::parent_path(llvm::sys::path::parent_path(nvcc));
  if (source.shared) command.push_back("-L" + joinPath(root, "lib"));
  llvm::append_range(command, source.extraFlags);
  return command;
}

} // namespace

std::string gencodeFlag(const Target &target) {
  return fmt::format("-gencode=arch=compute_{0},code=[sm_{0},compute_{0}]",
                     target.name.substr(target.name.find('_') + 1));
}

llvm::Expected<HostCode> compileWithNvcc(const HostSource &source,
                                         llvm::ArrayRef<const Target *> targets) {
  const Target *neediest = *std::ranges::max_element(targets, {}, &Target::leastToolkit);
  llvm::Expected<std::string> nvcc = findNvcc(neediest->name);
  if (!nvcc) return nvcc.takeError();

  HostCode code;
  llvm::Error error = withTemporaryFolder([&](const std::string &folder) -> llvm::Error {
    const std::string input = joinPath(folder, source.name), log = joinPath(folder, "nvcc.log");
    const std::string output = joinPath(folder, source.shared ? "output.so" : "output.o");
    if (llvm::Error error = writeRuntimeHeaders(folder)) return error;
    if (llvm::Error error = writeFile(input, source.text)) return error;

    std::vector<std::string> command = commandFor(*nvcc, source, targets, folder);
    command.insert(command.end(), {input, "-o", output});
    const std::vector<llvm::StringRef> arguments(command.begin(), command.end());
    std::string problem;
    const int status = llvm::sys::ExecuteAndWait(*nvcc, arguments, std::nullopt,
                                                 {llvm::StringRef(), log, log}, 0, 0, &problem);
    if (status < 0) return failure(fmt::format("`{}` did not finish: {}", *nvcc, problem));
    if (llvm::Error error = readFile(log).moveInto(code.log)) return error;
    if (status != 0)
      return failure(
          fmt::format("`{}` failed:\n{}", *nvcc, llvm::StringRef(code.log).rtrim().str()),
          "nvcc needs a host compiler that it supports; name one with "
          "`--nvcc-option=-ccbin=PATH`");
    return readFile(output).moveInto(code.binary);
  });
  if (error) return error;
  return code;
}

} // namespace tkc::toolchain
