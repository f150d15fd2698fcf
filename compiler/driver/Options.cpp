#include "driver/Options.h"

#include "ir/Kernel.h"

#include <CLI/CLI.hpp>

namespace tkc::driver {
namespace {

constexpr int kUsageStatus = 2;
constexpr int kMostSms = 1024;

constexpr const char *kSummary = R"(tkc compiles tile programs (.tk) to CUDA, and runs them.

  tkc FILE.tk [-o OUT]   Compile; CUDA C++ to standard output by default
  tkc check FILE.tk      Parse and type-check, under every tune choice
  tkc run FILE.tk        Run a kernel on a GPU, the simulator or the interpreter
  tkc grad FILE.tk       Derive a backward kernel, and print it as .tk
  tkc explain FILE.tk    Show what the compiler chose, and which fast paths it missed
  tkc bench FILE.tk      Time a kernel on a GPU, against the card's ceilings
  tkc tune FILE.tk       Measure tune choices and schedules, and save the fastest
  tkc fmt FILE.tk...     Format programs in place
  tkc lsp                Serve an editor, by the Language Server Protocol
  tkc doctor             Check the driver, the toolkit and the cards
  tkc headers [DIR]      Write the runtime headers that compiled kernels include

`tkc COMMAND --help` lists a command's options. Those for compiling follow.
)";

constexpr const char *kCompileFooter = R"(Examples:
  tkc matmul.tk -o matmul.cu --arch sm_90a      also writes matmul.h
  tkc attention.tk -D D=128 -o attention.so
  tkc run matmul.tk -D M=256 -D N=256 -D K=256 --check

Exit status: 0 success; 1 a fault in the program, its input or a check; 2 wrong usage;
70 a bug in tkc.)";

constexpr const char *kRunFooter = R"(Examples:
  tkc run matmul.tk -D M=256 -D N=256 -D K=256 --check
  tkc run matmul.tk --on ref --in a=a.npy --in b=b.npy --out c=c.npy)";

constexpr const char *kInspecting = "Looking inside";
constexpr const char *kGradients = "Gradients";

CLI::Option *addList(CLI::App &app, const char *name, std::vector<std::string> &values,
                     const char *type, const char *help) {
  return app.add_option(name, values, help)->allow_extra_args(false)->type_name(type);
}

CLI::Option *addText(CLI::App &app, const char *name, std::string &value, const char *type,
                     const char *help) {
  return app.add_option(name, value, help)->type_name(type);
}

CLI::Option *addWord(CLI::App &app, const char *name, std::string &value, const char *type,
                     const std::vector<std::string> &words, const char *help) {
  return addText(app, name, value, type, help)->check(CLI::IsMember(words).description(""));
}

/// CLI11's own conversion would wrap a negative number, and read 010 as octal.
CLI::Option *addNumber(CLI::App &app, const char *name, uint64_t least, uint64_t most,
                       const std::function<void(uint64_t)> &set, const char *help) {
  auto convert = [=](const std::string &text) {
    errno = 0;
    const uint64_t number = std::strtoull(text.c_str(), nullptr, 10);
    if (text.empty() || text.find_first_not_of("0123456789") != std::string::npos || errno != 0 ||
        number < least || number > most)
      return "`" + text + "` is not a whole number from " + std::to_string(least) + " to " +
             std::to_string(most);
    set(number);
    return std::string();
  };
  return app.add_option(name)->description(help)->type_name("N")->check(convert);
}

void declare(CLI::App &app, SourceOptions &options, const char *defineHelp) {
  addText(app, "FILE", options.file, "", "A .tk program, IR text (.tkir), or - for standard input")
      ->required();
  addText(app, "--kernel", options.kernel, "NAME", "Which of the file's kernels");
  addText(app, "--arch", options.arch, "ARCH", "Such as sm_90a. Default: the GPU's, else sm_90a");
  addList(app, "-D", options.defines, "NAME=VALUE", defineHelp);
  addList(app, "-I", options.includeFolders, "DIR", "Look for imports here too");
}

void declareRanks(CLI::App &app, SourceOptions &options) {
  addNumber(
      app, "--ranks", 1, ir::kMaxRanks, [&options](uint64_t n) { options.ranks = n; },
      "How many GPUs run the kernel together. Default: 1");
}

/// `help` says what `--grad` does. Without it, the command has no such flag, and always derives.
void declare(CLI::App &app, GradientOptions &options, const char *help) {
  options.wanted = help == nullptr;
  CLI::Option *flag =
      help ? app.add_flag("--grad", options.wanted, help)->group(kGradients) : nullptr;
  for (CLI::Option *option :
       {addList(app, "--wrt", options.inputs, "X,W",
                "The tensors whose gradients are wanted. Default: all")
            ->delimiter(','),
        addList(app, "--of", options.outputs, "Y,Z",
                "The results whose gradients are given. Default: all")
            ->delimiter(','),
        app.add_flag("--deterministic", options.deterministic, "Sum gradients in a fixed order")})
    if (flag) option->needs(flag)->group(kGradients);
}

void declareTuning(CLI::App &app, BuildOptions &options) {
  CLI::Option *tuning = addText(app, "--tuning", options.tuning, "FILE",
                                "What `tkc tune` saved. Default: NAME.tuning.jsonl for NAME.tk");
  app.add_flag("--no-tuning", options.noTuning, "Go by the cost model alone")->excludes(tuning);
}

void declare(CLI::App &app, BuildOptions &options) {
  app.add_flag("--debug", options.debug, "Keep `print` and `assert` in compiled code");
  app.add_flag("--line-info", options.lineInfo, "Let profilers and sanitizers name .tk lines");
  declareTuning(app, options);
  addNumber(
      app, "--choice", 0, INT32_MAX, [&options](uint64_t n) { options.choice = n; },
      "Use only this tune choice, counting from 0")
      ->group(kInspecting);
  app.add_flag("--list-choices", options.listChoices, "Print the tune choices that fit, and stop")
      ->group(kInspecting);
  addWord(app, "--variant", options.variant, "KIND", {"aligned", "general"},
          "aligned, or general: for any strides and alignment")
      ->group(kInspecting);
  app.add_flag("--remarks", options.remarks, "Say what the compiler chose, and why")
      ->group(kInspecting);
  app.add_flag("--ptxas-report", options.ptxasReport, "Print registers and spills, as ptxas does")
      ->group(kInspecting);
  addList(app, "--print-after", options.printAfter, "PASS",
          "Print the IR to standard error after this pass, or `all`")
      ->group(kInspecting);
}

constexpr const char *kConstantHelp = "A <> constant, a tune choice, or TENSOR=true if optional";

void declare(CLI::App &app, CompileOptions &options) {
  app.name("tkc")->description(kSummary)->footer(kCompileFooter);
  app.set_version_flag("--version", "tkc " TKC_VERSION, "Print the version");
  addText(app, "-o", options.output, "OUT", "Write here. A .cu, .o or .so gets a .h beside it");
  addWord(app, "--emit", options.emit, "FORM",
          {"cuda", "ptx", "cubin", "object", "shared", "ir", "tk"},
          "cuda, ptx, cubin, object, shared, ir or tk. Default: by OUT's suffix");
  declare(app, options.source, kConstantHelp);
  declareRanks(app, options.source);
  app.get_option("--arch")->description("Such as sm_90a, or sm_80,sm_90a to pick at run time.\n"
                                        "Default: the GPU's, else sm_90a");
  addText(app, "--namespace", options.scope, "NAME",
          "Put the host functions in this C++ namespace");
  addText(app, "--depfile", options.depfile, "FILE",
          "List the files that were read, for Make or Ninja");
  addList(app, "--nvcc-option", options.nvccOptions, "FLAG",
          "Pass this to nvcc, for an object or a shared library");
  declare(app, options.build);
  addText(app, "--stop-after", options.stopAfter, "PASS", "Emit the IR after this pass")
      ->group(kInspecting);
  declare(app, options.source.gradients, "Compile the derived forward and backward kernels");
  options.source.gradients.withForward = true;
}

void declare(CLI::App &app, GradOptions &options) {
  app.name("tkc grad")
      ->description("Derives a backward kernel, and a forward one that saves what it needs.")
      ->footer("Example:\n  tkc grad linear.tk -D F=bf16 --wrt x,w -o linear_grad.tk");
  addText(app, "-o", options.output, "OUT", "Write here. Default: standard output");
  declare(app, options.source, kConstantHelp);
  declare(app, options.source.gradients, nullptr);
  options.source.gradients.withForward = true;
  options.emit = "tk";
}

void declare(CLI::App &app, CheckOptions &options) {
  app.name("tkc check")->description("Parses and type-checks a program, under every tune choice.");
  declare(app, options.source, kConstantHelp);
  declareRanks(app, options.source);
}

void declare(CLI::App &app, RunOptions &options) {
  app.name("tkc run")->description("Runs one kernel, and says where it ran.")->footer(kRunFooter);
  addWord(app, "--on", options.on, "WHERE", {"gpu", "sim", "ref"},
          "gpu, sim (the simulator) or ref (the interpreter).\n"
          "Default: gpu if one runs --arch, else sim");
  addList(app, "--in", options.inputs, "NAME=FILE",
          "Read a tensor from .npy or .safetensors. Default: random normals");
  addList(app, "--out", options.outputs, "NAME=FILE", "Write a result or an inout tensor");
  app.add_flag("--check", options.check, "Compare the results with the interpreter's");
  addNumber(
      app, "--seed", 0, UINT64_MAX, [&options](uint64_t n) { options.seed = n; },
      "Draws the random inputs and the simulator's timing");
  addNumber(
      app, "--sms", 1, kMostSms, [&options](uint64_t n) { options.sms = n; },
      "How many SMs the simulator or the interpreter has");
  declare(app, options.source, "A <> constant, a tune choice, an extent or a scalar");
  declareRanks(app, options.source);
  declare(app, options.build);
  addText(app, "--dump", options.dumpFolder, "DIR", "Save the CUDA and PTX that run")
      ->group(kInspecting);
  declare(app, options.source.gradients,
          "Run the derived kernels; --check also takes finite differences");
}

void declare(CLI::App &app, ExplainOptions &options) {
  app.name("tkc explain")
      ->description(
          "Shows what each line became, each choice as a hint, and each missed fast path.")
      ->footer(
          "Example:\n  tkc explain matmul.tk -D M=4096 -D N=4096 -D K=4096 --html matmul.html");
  app.add_flag("--json", options.json, "Print JSON");
  addText(app, "--html", options.page, "FILE", "Write a page with pictures, and the CUDA");
  declare(app, options.source, "A <> constant, a tune choice, an extent or a scalar");
  declareRanks(app, options.source);
  addNumber(
      app, "--choice", 0, INT32_MAX, [&options](uint64_t n) { options.build.choice = n; },
      "Show this tune choice. Default: the pick for the extents, else the first");
  addWord(app, "--variant", options.build.variant, "KIND", {"aligned", "general"},
          "aligned, or general: for any strides and alignment");
  app.add_flag("--ptxas-report", options.build.ptxasReport,
               "Run ptxas, for the real registers and spills");
  declareTuning(app, options.build);
  declare(app, options.source.gradients, "Explain the derived backward kernel");
}

/// What `bench` and `tune` share.
template <typename Options> void declareTimed(CLI::App &app, Options &options) {
  declare(app, options.source, "A <> constant, a tune choice, an extent or a scalar");
  addList(app, "--in", options.inputs, "NAME=FILE",
          "Read a tensor from .npy or .safetensors. Default: random normals");
  addNumber(
      app, "--seed", 0, UINT64_MAX, [&options](uint64_t n) { options.seed = n; },
      "Draws the random inputs");
  app.add_flag("--json", options.json, "Print JSON, one object on a line");
  declare(app, options.source.gradients, "Time the derived backward kernel");
}

void declare(CLI::App &app, BenchOptions &options) {
  app.name("tkc bench")
      ->description("Times one kernel on a GPU, with L2 flushed before each launch.")
      ->footer("Example:\n  tkc bench matmul.tk -D M=4096 -D N=4096 -D K=4096");
  declareTimed(app, options);
  addNumber(
      app, "--launches", 1, 1'000'000, [&options](uint64_t n) { options.launches = n; },
      "How many to time. Default: 10 to 200, by their length");
  addNumber(
      app, "--flops", 0, UINT64_MAX, [&options](uint64_t n) { options.flops = n; },
      "The operations of one call, in place of tkc's count");
  addNumber(
      app, "--bytes", 0, UINT64_MAX, [&options](uint64_t n) { options.bytes = n; },
      "The bytes that one call must move, likewise");
  declare(app, options.build);
}

void declare(CLI::App &app, TuneCommandOptions &options) {
  app.name("tkc tune")
      ->description("Measures a kernel's tune choices and schedules, and saves the fastest.")
      ->footer("Examples:\n  tkc tune matmul.tk -D M=4096 -D N=4096 -D K=4096\n"
               "  tkc tune matmul.tk -D N=4096 -D K=4096 --case M=128 --case M=2048");
  declareTimed(app, options);
  addList(app, "--case", options.cases, "A=1,B=2",
          "Tune with these too, as if from -D. May be repeated");
  addText(app, "--tuning", options.tuning, "FILE",
          "Where to save. Default: NAME.tuning.jsonl for NAME.tk");
  app.add_flag("--dry-run", options.dryRun, "Measure, but neither read nor write the file");
  addWord(app, "--search", options.search, "WHAT", {"choices", "schedules"},
          "choices, or by default their schedules too");
  addNumber(
      app, "-j,--jobs", 1, 1024, [&options](uint64_t n) { options.jobs = n; },
      "How many compilations run at once. Default: one for each core");
  addNumber(
      app, "--seconds", 1, 1'000'000, [&options](uint64_t n) { options.seconds = n; },
      "Compile no more schedules for a case after this long");
}

void declare(CLI::App &app, FormatOptions &options) {
  app.name("tkc fmt")->description("Mends spaces and indentation in place. Line breaks stay.");
  app.add_option("FILE", options.files, "Programs, folders of them, or - for standard input")
      ->type_name("")
      ->required();
  app.add_flag("--check", options.check, "Change nothing, and fail if a file is not formatted");
}

void declare(CLI::App &app, LspOptions &options) {
  app.name("tkc lsp")->description("A language server, on standard input and output.");
  addText(app, "--arch", options.arch, "ARCH", "Such as sm_90a. Default: the GPU's, else sm_90a");
  addList(app, "-D", options.defines, "NAME=VALUE", "A <> constant, for the kernels that have it");
  addList(app, "-I", options.includeFolders, "DIR", "Look for imports here too");
  app.add_flag("--stdio")->description("Ignored; some editors pass it");
}

void declare(CLI::App &app, DoctorOptions &options) {
  app.name("tkc doctor")
      ->description("Checks the driver, the toolkit and the cards, and runs a small kernel.");
  addText(app, "--arch", options.arch, "ARCH", "Check for this target. Default: each card's own");
}

void declare(CLI::App &app, HeadersOptions &options) {
  app.name("tkc headers")
      ->description("Writes the runtime's headers as DIR/tk/*, and prints DIR.")
      ->footer("Example:\n  nvcc -arch=sm_90a -I\"$(tkc headers)\" main.cu matmul.cu");
  addText(app, "DIR", options.folder, "", "Default: a folder in the cache");
}

template <typename Options> Command parse(std::vector<std::string> arguments) {
  Options options;
  CLI::App app;
  app.set_help_flag("-h,--help", "Print this help");
  app.get_formatter()->column_width(26);
  declare(app, options);
  std::reverse(arguments.begin(), arguments.end());
  try {
    app.parse(arguments);
  } catch (const CLI::Success &answer) {
    return Answered{app.exit(answer)};
  } catch (const CLI::Error &error) {
    std::cerr << "error: " << error.what() << "\nhelp: see `" << app.get_name() << " --help`\n";
    return Answered{kUsageStatus};
  }
  return options;
}

/// Whether a first argument that is not a command was meant as one.
bool looksLikeCommand(const std::string &word) {
  return word.find_first_of("-./") == std::string::npos && !CLI::ExistingPath(word).empty();
}

} // namespace

Command parseCommandLine(std::vector<std::string> arguments) {
  if (arguments.empty()) {
    std::cerr << "error: no file or command\nhelp: see `tkc --help`\n";
    return Answered{kUsageStatus};
  }
  const std::string first = arguments.front();
  std::vector<std::string> rest(arguments.begin() + 1, arguments.end());
  if (first == "check") return parse<CheckOptions>(std::move(rest));
  if (first == "run") return parse<RunOptions>(std::move(rest));
  if (first == "grad") return parse<GradOptions>(std::move(rest));
  if (first == "explain") return parse<ExplainOptions>(std::move(rest));
  if (first == "bench") return parse<BenchOptions>(std::move(rest));
  if (first == "tune") return parse<TuneCommandOptions>(std::move(rest));
  if (first == "fmt") return parse<FormatOptions>(std::move(rest));
  if (first == "lsp") return parse<LspOptions>(std::move(rest));
  if (first == "doctor") return parse<DoctorOptions>(std::move(rest));
  if (first == "headers") return parse<HeadersOptions>(std::move(rest));
  if (first == "help") {
    rest.emplace_back("--help");
    return parseCommandLine(std::move(rest));
  }
  if (looksLikeCommand(first)) {
    std::cerr << "error: `" << first << "` is neither a command nor a file\n"
              << "help: `tkc --help` lists the commands; `tkc FILE.tk` compiles\n";
    return Answered{kUsageStatus};
  }
  return parse<CompileOptions>(std::move(arguments));
}

} // namespace tkc::driver
