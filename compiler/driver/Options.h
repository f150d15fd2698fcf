// What the command line can say. docs/command-line.md describes each option.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace tkc::driver {

/// Whether a command is about derived kernels, and which gradients they give.
struct GradientOptions {
  bool wanted = false, deterministic = false;
  std::vector<std::string> inputs, outputs;
  /// The command takes the forward kernel too, and not only the backward one.
  bool withForward = false;
};

/// Which program, with which constants.
struct SourceOptions {
  std::string file, kernel, arch;
  std::vector<std::string> defines, includeFolders;
  std::optional<int> ranks;
  GradientOptions gradients;
};

/// How it is compiled, and what is shown on the way.
struct BuildOptions {
  bool debug = false, lineInfo = false;
  std::optional<int> choice;
  std::string variant; ///< "aligned", "general" or empty.
  bool listChoices = false, remarks = false, ptxasReport = false;
  std::vector<std::string> printAfter;
  std::string tuning; ///< Empty for the file beside the program.
  bool noTuning = false;
};

struct CompileOptions {
  SourceOptions source;
  BuildOptions build;
  std::string output, emit, stopAfter, scope, depfile;
  std::vector<std::string> nvccOptions;
};

/// It compiles the derived kernels to .tk.
struct GradOptions : CompileOptions {};

struct CheckOptions {
  SourceOptions source;
};

struct RunOptions {
  SourceOptions source;
  BuildOptions build;
  std::string on, dumpFolder;
  std::vector<std::string> inputs, outputs;
  bool check = false;
  uint64_t seed = 0;
  std::optional<int> sms;
};

struct ExplainOptions {
  SourceOptions source;
  BuildOptions build; ///< Only those that select a variant, and `ptxasReport`.
  std::string page;
  bool json = false;
};

struct BenchOptions {
  SourceOptions source;
  BuildOptions build;
  std::vector<std::string> inputs;
  uint64_t seed = 0;
  std::optional<int> launches;
  std::optional<double> flops, bytes;
  bool json = false;
};

struct TuneCommandOptions {
  SourceOptions source;
  std::vector<std::string> inputs, cases;
  std::string tuning, search;
  uint64_t seed = 0;
  unsigned jobs = 0, seconds = 0;
  bool json = false, dryRun = false;
};

struct FormatOptions {
  std::vector<std::string> files;
  bool check = false;
};

struct LspOptions {
  std::vector<std::string> includeFolders, defines;
  std::string arch;
};

struct DoctorOptions {
  std::string arch;
};

struct HeadersOptions {
  std::string folder; ///< Empty for one in the cache.
};

/// The command line was answered already: with help, the version, or an error.
struct Answered {
  int status;
};

using Command = std::variant<Answered, CompileOptions, GradOptions, CheckOptions, RunOptions,
                             ExplainOptions, BenchOptions, TuneCommandOptions, FormatOptions,
                             LspOptions, DoctorOptions, HeadersOptions>;

Command parseCommandLine(std::vector<std::string> arguments);

} // namespace tkc::driver
