// What the commands share: the sources, the messages, and the options that name a program.
#pragma once

#include "driver/Options.h"
#include "program/Defines.h"
#include "tune/Tuned.h"

#include "llvm/ADT/StringSet.h"

namespace tkc::driver {

class Session {
public:
  Sources sources;
  Diagnostics diagnostics;
  bool showsRemarks = false;
  /// Where the input is a kernel in lowered IR. If a pass or a printer then stops at something that
  /// it relies on, the input is at fault, so `internalError` throws.
  Location loweredInput;

  /// Prints the diagnostics that are new. One that several variants share appears once.
  void flush();
  /// Prints all that is left to say, and gives the exit status.
  int finish(llvm::Error outcome);

private:
  size_t printed_ = 0;
  llvm::StringSet<> seen_;
};

/// A loaded program, and what the options select from it.
struct Selection {
  program::Input input;
  llvm::ArrayRef<check::Signature> kernels;
  program::Assignments defines;
  const Target *target;
  std::optional<int> ranks;

  llvm::Expected<check::Request> requestFor(const check::Signature &kernel) const;
};

/// By `--arch`; without one, that of the GPU present, else the default.
llvm::Expected<const Target *> chooseTarget(const std::string &arch, Diagnostics &diagnostics);

llvm::Expected<Selection> openProgram(const SourceOptions &options, Session &session);

llvm::Expected<program::LoweringOptions> loweringOptions(const BuildOptions &options,
                                                         const Target &target,
                                                         const std::string &stopAfter = {});

/// The file that `--tuning` names, or the one beside the program. Empty for standard input.
std::string tuningPath(const SourceOptions &source, const std::string &named);

/// The entries of that file.
llvm::Expected<std::vector<tune::TuningEntry>>
readTuning(const SourceOptions &source, const BuildOptions &build, Session &session);

/// Refuses an output that is the program, one of its imports or its tuning file.
llvm::Error checkNotAnInput(const std::string &output, const Selection &program,
                            const SourceOptions &source, const BuildOptions &build);

/// One line of `--list-choices`.
void printChoice(int choice, const ir::Kernel &kernel);

// Each command has a file of its own.
llvm::Error execute(const CompileOptions &options, Session &session);
llvm::Error execute(const CheckOptions &options, Session &session);
llvm::Error execute(const RunOptions &options, Session &session);
llvm::Error execute(const ExplainOptions &options, Session &session);
llvm::Error execute(const BenchOptions &options, Session &session);
llvm::Error execute(const TuneCommandOptions &options, Session &session);
llvm::Error execute(const FormatOptions &options, Session &session);
llvm::Error execute(const LspOptions &options, Session &session);
llvm::Error execute(const DoctorOptions &options, Session &session);
llvm::Error execute(const HeadersOptions &options, Session &session);

} // namespace tkc::driver
