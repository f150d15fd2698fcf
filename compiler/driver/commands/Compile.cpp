// `tkc FILE.tk`
#include "codegen/Device.h"
#include "codegen/Names.h"
#include "driver/Files.h"
#include "driver/Nvcc.h"
#include "driver/Nvrtc.h"
#include "driver/PtxasReport.h"
#include "driver/commands/Build.h"
#include "ir/Text.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Process.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace tkc::driver {
namespace {

enum class Form : uint8_t { Cuda, Ptx, Cubin, Object, Shared, Ir };

struct FormInfo {
  Form form;
  llvm::StringLiteral name, suffix;
  bool binary, hasLauncher;
};
constexpr FormInfo kForms[] = {
    {Form::Cuda, "cuda", ".cu", false, true},      {Form::Ptx, "ptx", ".ptx", false, false},
    {Form::Cubin, "cubin", ".cubin", true, false}, {Form::Object, "object", ".o", true, true},
    {Form::Shared, "shared", ".so", true, true},   {Form::Ir, "ir", ".tkir", false, false},
};

llvm::Expected<FormInfo> chooseForm(const CompileOptions &options) {
  std::string name = options.emit;
  if (!options.stopAfter.empty()) {
    if (!name.empty() && name != "ir")
      return usageError(fmt::format("`--stop-after` gives IR, so it cannot `--emit {}`", name));
    name = "ir";
  }
  const llvm::StringRef suffix = llvm::sys::path::extension(options.output);
  if (name.empty() && suffix.empty()) name = "cuda";
  for (const FormInfo &form : kForms)
    if (name.empty() ? form.suffix == suffix : form.name == name) return form;
  return usageError(fmt::format("cannot tell from `{}` what to emit", options.output),
                    "end it in .cu, .ptx, .cubin, .o, .so or .tkir, or add `--emit`");
}

/// From the latest to the earliest, each once.
llvm::Expected<std::vector<const Target *>> chooseTargets(const CompileOptions &options,
                                                          FormInfo form) {
  std::vector<const Target *> targets;
  for (const llvm::StringRef name : llvm::split(options.source.arch, ',')) {
    if (name.trim().empty() && !options.source.arch.empty()) continue;
    llvm::Expected<const Target *> target = chooseTarget(name.trim().str());
    if (!target) return target.takeError();
    if (!llvm::is_contained(targets, *target)) targets.push_back(*target);
  }
  if (targets.empty()) return usageError("`--arch` names no target");
  if (targets.size() > 1 && (!form.hasLauncher || options.build.listChoices))
    return usageError("only `--emit cuda`, `object` and `shared` take several targets",
                      "run tkc once for each");
  std::ranges::sort(targets, std::greater(), &Target::capability);
  return targets;
}

llvm::Error checkScope(const std::string &scope) {
  if (scope.empty()) return llvm::Error::success();
  for (const llvm::StringRef name : llvm::split(scope, "::"))
    if (codegen::globalIdentifier(name) != name)
      return usageError(fmt::format("`{}` is not a name that is safe for a C++ namespace", scope),
                        "use lower-case words that C++ and CUDA do not, as in `model::d128`");
  return llvm::Error::success();
}

bool sameInterface(const ir::Parameter &a, const ir::Parameter &b) {
  return a.type.element == b.type.element && a.type.shape == b.type.shape && a.initial == b.initial;
}

bool reachedLimit(const Diagnostic &diagnostic) {
  return diagnostic.id == "program-too-large" || diagnostic.id == "too-many-choices";
}

/// As Make and Ninja read it.
std::string depfileName(llvm::StringRef path) {
  llvm::SmallString<128> absolute(path);
  std::ignore = llvm::sys::fs::make_absolute(absolute);
  std::string escaped;
  for (const char c : absolute) {
    if (c == ' ' || c == '#' || c == '$') escaped += c == '$' ? '$' : '\\';
    escaped += c;
  }
  return escaped;
}

class Compilation {
public:
  Compilation(const CompileOptions &options, FormInfo form, Session &session,
              const Selection &program, std::vector<const Target *> targets)
      : options_(options), form_(form), session_(session), diagnostics_(session.diagnostics),
        program_(program), targets_(std::move(targets)),
        output_(options.output.empty() ? "-" : options.output) {}

  llvm::Error execute() {
    if (llvm::Error error = checkOutput()) return error;
    if (llvm::Error error = readTuning(options_.source, options_.build, session_).moveInto(tuning_))
      return error;
    if (llvm::Error error = lower()) return error;
    session_.flush();

    if (options_.build.listChoices) {
      for (const codegen::KernelFamily &family : built_.front().families)
        for (const auto &member : family.members) printChoice(member.choice, *member.kernel);
      return llvm::Error::success();
    }
    llvm::Expected<std::string> contents = emit();
    if (!contents) return contents.takeError();
    OutputFiles files;
    if (llvm::Error error = files.add(output_, *contents, form_.form == Form::Shared)) return error;
    if (const std::string path = headerPath(); !path.empty())
      if (llvm::Error error = files.add(path, banner() + "#pragma once\n\n" + declarations()))
        return error;
    if (!options_.depfile.empty())
      if (llvm::Error error = files.add(options_.depfile, dependencies())) return error;
    return files.commit();
  }

private:
  llvm::Error lower() {
    for (const Target *target : targets_) {
      auto lowering = loweringOptions(options_.build, *target, options_.stopAfter);
      if (!lowering) return lowering.takeError();
      Build &build = builds_.emplace_back(program_, options_.build, form_.form == Form::Ir,
                                          std::move(*lowering), tuning_, diagnostics_);
      // Every kernel gets its turn, so that one run shows all the errors, until one takes too long.
      llvm::Error errors = llvm::Error::success();
      for (const check::Signature &kernel : program_.kernels) {
        errors = llvm::joinErrors(std::move(errors), build.add(kernel));
        if (diagnostics_.hasErrors() && reachedLimit(diagnostics_.all().back())) break;
      }
      if (errors) return errors;
      if (targets_.size() > 1) build.suffixSymbols();
      built_.push_back(build.kernels());
      llvm::append_range(kernels_, build.variants());
      if (llvm::Error error = checkInterface(built_.back())) return error;
    }
    return llvm::Error::success();
  }

  llvm::Error checkInterface(const codegen::TargetKernels &other) const {
    for (const auto [first, later] : llvm::zip_equal(built_.front().families, other.families)) {
      const ir::Kernel &kernel = *first.members.front().kernel;
      if (!llvm::equal(kernel.parameters, later.members.front().kernel->parameters, sameInterface))
        return failure(fmt::format("the parameters of `{}` differ between {} and {}, so one host "
                                   "function cannot call both",
                                   kernel.name, targets_.front()->name, other.target->name),
                       "compile for each target apart, with a `--namespace` for each");
    }
    return llvm::Error::success();
  }

  std::string dependencies() const {
    std::vector<std::string> paths;
    for (const SourceFile *file : program_.input.files()) paths.push_back(file->path());
    if (paths.empty() && options_.source.file != "-") paths.push_back(options_.source.file);
    if (const std::string tuning = tuningPath(options_.source, options_.build.tuning);
        !options_.build.noTuning && llvm::sys::fs::exists(tuning))
      paths.push_back(tuning);
    std::string text = depfileName(output_) + ":";
    for (const std::string &path : paths) text += " \\\n  " + depfileName(path);
    return text + "\n";
  }

  /// Empty if no header is written.
  std::string headerPath() const {
    if (!form_.hasLauncher || isStream(output_)) return "";
    llvm::SmallString<128> path(output_);
    llvm::sys::path::replace_extension(path, ".h");
    return std::string(path);
  }

  llvm::Error checkOutput() const {
    if (options_.build.listChoices) return llvm::Error::success();
    if (form_.binary && output_ == "-" && llvm::sys::Process::StandardOutIsDisplayed())
      return usageError(fmt::format("`--emit {}` is not text for a terminal", form_.name.str()),
                        fmt::format("add `-o {}{}`", stem(), form_.suffix.str()));
    if (!options_.depfile.empty() && (output_ == "-" || options_.depfile == output_))
      return usageError("`--depfile` needs an output file of another name", "add `-o OUT`");
    if (headerPath() == output_)
      return usageError(fmt::format("`{}` is where the header goes", output_),
                        fmt::format("end the name in {}", form_.suffix.str()));
    for (const std::string &path : {output_, headerPath(), options_.depfile}) {
      if (path.empty()) continue;
      const auto isThere = [&](const SourceFile *file) {
        return llvm::sys::fs::equivalent(path, file->path());
      };
      if (path != "-" && (llvm::sys::fs::equivalent(path, options_.source.file) ||
                          llvm::any_of(program_.input.files(), isThere)))
        return usageError(fmt::format("the output would replace the input, `{}`", path));
      if (llvm::Error error = OutputFiles::checkWritable(path)) return error;
    }
    return llvm::Error::success();
  }

  /// The input's name, fit for a comment or for one of nvcc's command lines.
  std::string stem() const {
    std::string text = llvm::sys::path::stem(program_.input.path()).str();
    for (char &c : text)
      if (!llvm::isAlnum(c) && c != '-') c = '_';
    return text;
  }

  std::string banner() const {
    return fmt::format("// Generated by tkc {} from {}.tk for {}. Do not edit.\n"
                       "// `tkc headers` prints the folder that holds tk/.\n",
                       TKC_VERSION, stem(), library().targetNames());
  }

  codegen::Library library() const { return {built_, options_.scope}; }
  std::string declarations() const { return codegen::printDeclarations(library()); }

  /// With a launcher, the device functions are the file's own.
  std::string deviceCode(const Build &build, bool withLauncher) const {
    return codegen::printDevice(build.variants(), build.target(),
                                {.lineDirectives = options_.build.lineInfo,
                                 .internal = withLauncher,
                                 .oneOfSeveral = withLauncher && targets_.size() > 1});
  }

  /// Code for any other architecture would hold only traps.
  std::string checkOfTargets() const {
    std::string test = "#if defined(__CUDA_ARCH__)", flags;
    for (const Target *target : targets_) {
      test += fmt::format(" && __CUDA_ARCH__ != {}0", target->capability);
      flags += " " + gencodeFlag(*target);
    }
    return fmt::format("{}\n#error \"Compile this file with{}\"\n#endif\n", test, flags);
  }

  /// The .cu file stands alone, so that it can be moved or renamed without its header.
  std::string cuda() const {
    std::string text = banner() + "\n#include \"tk/call.h\"\n";
    if (targets_.size() > 1)
      text += "\n" + checkOfTargets() + codegen::printImports(kernels_) + "\n";
    for (const Build &build : builds_) text += deviceCode(build, true) + "\n";
    if (options_.build.lineInfo) // The launchers are this file's own lines again.
      text += fmt::format("#line {} \"{}.cu\"\n", llvm::count(text, '\n') + 2, stem());
    return text + declarations() + "\n" + codegen::printLaunchers(library());
  }

  void readReport(const std::string &log) const {
    if (options_.build.ptxasReport) llvm::errs() << llvm::StringRef(log).rtrim() << '\n';
    warnOfSlowCode(log, kernels_, diagnostics_);
  }

  llvm::Expected<DeviceCode> compileDevice(const Build &build, bool assemble) const {
    const std::string_view number = build.target().name.substr(build.target().name.find('_'));
    llvm::Expected<DeviceCode> code = compileWithNvrtc(
        {stem() + ".cu", deviceCode(build, false),
         fmt::format("{}{}", assemble ? "sm" : "compute", number), options_.build.lineInfo});
    if (code && assemble) readReport(code->log);
    return code;
  }

  llvm::Expected<std::string> emit() const {
    switch (form_.form) {
    case Form::Ir: {
      std::string text;
      for (const ir::Kernel *kernel : kernels_)
        text += (text.empty() ? "" : "\n") + ir::print(*kernel);
      return text;
    }
    case Form::Cuda:
      if (options_.build.ptxasReport)
        for (const Build &build : builds_)
          if (llvm::Error error = compileDevice(build, true).takeError()) return error;
      return cuda();
    case Form::Ptx:
    case Form::Cubin: {
      auto code =
          compileDevice(builds_.front(), form_.form == Form::Cubin || options_.build.ptxasReport);
      if (!code) return code.takeError();
      return form_.form == Form::Ptx ? code->ptx : code->cubin;
    }
    case Form::Object:
    case Form::Shared: break;
    }
    llvm::Expected<HostCode> code =
        compileWithNvcc({stem() + ".cu", cuda(), form_.form == Form::Shared,
                         options_.build.lineInfo, options_.nvccOptions},
                        targets_);
    if (!code) return code.takeError();
    readReport(code->log);
    return std::move(code->binary);
  }

  const CompileOptions &options_;
  FormInfo form_;
  Session &session_;
  Diagnostics &diagnostics_;
  const Selection &program_;
  std::vector<const Target *> targets_;
  std::string output_;
  std::vector<TuningEntry> tuning_;
  std::deque<Build> builds_;
  // These two gather what `builds_` hold.
  std::vector<codegen::TargetKernels> built_;
  std::vector<const ir::Kernel *> kernels_;
};

} // namespace

llvm::Error execute(const CompileOptions &options, Session &session) {
  session.showsRemarks = options.build.remarks;
  llvm::Expected<FormInfo> form = chooseForm(options);
  if (!form) return form.takeError();
  if (llvm::Error error = checkScope(options.scope)) return error;
  llvm::Expected<std::vector<const Target *>> targets = chooseTargets(options, *form);
  if (!targets) return targets.takeError();
  SourceOptions source = options.source;
  source.arch = targets->front()->name;
  llvm::Expected<Selection> program = openProgram(source, session);
  if (!program) return program.takeError();
  if (program->kernels.empty())
    return failure(fmt::format("`{}` has no kernel to compile", program->input.path()),
                   "`tkc check` checks a file of functions");
  if (llvm::Error error = checkDefines(program->defines, program->kernels, false)) return error;
  return Compilation(options, *form, session, *program, std::move(*targets)).execute();
}

} // namespace tkc::driver
