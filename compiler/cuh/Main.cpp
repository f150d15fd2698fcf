// tkc-cuh FILE FOLDER...: prints the survey of a header as JSON. Only tkc runs it.
#include "cuh/Survey.h"

#include "llvm/Support/MemoryBuffer.h"

#include <sys/resource.h>

int main(int count, char **arguments) {
  // A header can ask for endless work. A timeout in tkc would take the signals of Python's process.
  constexpr rlimit kSeconds = {60, 60}, kBytes = {rlim_t{2} << 30, rlim_t{2} << 30};
  setrlimit(RLIMIT_CPU, &kSeconds);
  setrlimit(RLIMIT_DATA, &kBytes);

  if (count < 2 || arguments[1][0] == '-') {
    llvm::errs() << "tkc runs this program to read the CUDA headers that a .tk file imports.\n";
    return 2;
  }
  const auto file = llvm::MemoryBuffer::getFile(arguments[1]);
  if (!file) {
    llvm::errs() << "cannot read " << arguments[1] << ": " << file.getError().message() << '\n';
    return 1;
  }
  const std::vector<std::string> folders(arguments + 2, arguments + count);
  llvm::outs() << llvm::json::Value(tkc::cuh::survey((*file)->getBuffer(), folders)) << '\n';
  return 0;
}
