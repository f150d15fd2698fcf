// `tkc FILE.tk`
#include "codegen/Device.h"
#include "codegen/Launcher.h"
#include "driver/Files.h"
#include "driver/Nvcc.h"
#include "driver/Nvrtc.h"
#include "driver/PtxasReport.h"
#include "driver/commands/Session.h"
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

std::string declarationOf(const check::Signature &signature, const ir::Parameter &parameter) {
  const std::string_view element = name(parameter.type.element);
  if (!parameter.type.isTensor()) return std::string(element);
  std::vector<std::string> extents = signature.findParameter(parameter.name)->extents;
  for (auto [text, extent] : llvm::zip_equal(extents, parameter.type.shape))
    if (extent != ir::Type::kDynamic) text = std::to_string(extent);
  return fmt::format("{}[{}]{}", element, fmt::join(extents, ", "),
                     parameter.blocked ? " blocked" : "");
}

/// The facts that IR text states, if it states any.
std::optional<Facts> statedFacts(const ir::Kernel &kernel) {
  Facts facts;
  for (const ir::Parameter &parameter : kernel.parameters) facts.push_back(parameter.facts);
  if (!isLowered(kernel) && facts == Facts(facts.size())) return std::nullopt;
  return facts;
}

bool reliesOnFacts(const codegen::KernelFamily::Member &member) {
  return llvm::any_of(member.kernel->parameters, [](const ir::Parameter &parameter) {
    return parameter.facts != ir::TensorFacts();
  });
}

class Compilation {
public:
  Compilation(const CompileOptions &options, FormInfo form, Session &session,
              const Selection &program, LoweringOptions lowering)
      : options_(options), form_(form), session_(session), diagnostics_(session.diagnostics),
        program_(program), lowering_(std::move(lowering)),
        output_(options.output.empty() ? "-" : options.output) {}

  llvm::Error execute() {
    if (llvm::Error error = checkOutput()) return error;
    if (llvm::Error error = readTuning(options_.source, options_.build, session_).moveInto(tuning_))
      return error;
    // Every kernel gets its turn, so that one run shows all the errors.
    llvm::Error errors = llvm::Error::success();
    for (const check::Signature &kernel : program_.kernels)
      errors = llvm::joinErrors(std::move(errors), add(kernel));
    if (errors) return errors;
    session_.flush();

    if (options_.build.listChoices) {
      for (const codegen::KernelFamily &family : families_)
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
    return files.commit();
  }

private:
  const Target &target() const { return *program_.target; }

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
    if (headerPath() == output_)
      return usageError(fmt::format("`{}` is where the header goes", output_),
                        fmt::format("end the name in {}", form_.suffix.str()));
    for (const std::string &path : {output_, headerPath()}) {
      if (path.empty()) continue;
      if (path != "-" && llvm::sys::fs::equivalent(path, options_.source.file))
        return usageError(fmt::format("the output would replace the input, `{}`", path));
      if (llvm::Error error = OutputFiles::checkWritable(path)) return error;
    }
    return llvm::Error::success();
  }

  llvm::Error add(const check::Signature &signature) {
    auto request = makeRequest(program_.defines, signature, target().arch);
    if (!request) return request.takeError();
    llvm::Expected<Choices> choices = program_.input.instantiate(signature, *request, diagnostics_);
    if (!choices) return choices.takeError();
    if (llvm::Error error = checkChoice(*choices, lowering_.choice)) return error;

    codegen::KernelFamily &family = families_.emplace_back();
    for (const ir::Parameter &parameter : choices->front()->parameters)
      family.declarations.push_back(declarationOf(signature, parameter));
    if (form_.form != Form::Ir || !lowering_.stopAfter.empty() || options_.build.listChoices) {
      if (llvm::Error error = addVariants(*choices, family)) return error;
      if (form_.form != Form::Ir && !options_.build.listChoices &&
          options_.build.variant != "general")
        addTuned(*choices, family);
      return llvm::Error::success();
    }
    for (int choice = 0; choice < std::ssize(*choices); ++choice)
      if (lowering_.choice.value_or(choice) == choice)
        keep({choice, std::move((*choices)[choice]), {}}, false, family);
    return llvm::Error::success();
  }

  llvm::Error addVariants(const Choices &choices, codegen::KernelFamily &family) {
    const std::optional<Facts> stated = statedFacts(*choices.front());
    const std::string &wanted = options_.build.variant;
    if (wanted != "general") {
      const Facts facts = stated.value_or(usualFacts(*choices.front()));
      auto variants = lowerChoices(choices, facts, lowering_, diagnostics_);
      if (!variants) return variants.takeError();
      for (Variant &variant : *variants) keep(std::move(variant), false, family);
      if (wanted == "aligned" || stated || form_.form == Form::Ir || options_.build.listChoices ||
          !llvm::all_of(family.members, reliesOnFacts))
        return llvm::Error::success();
    }
    llvm::Expected<Variant> general = lowerGeneral(choices, lowering_, diagnostics_);
    if (general) {
      keep(std::move(*general), true, family);
      return llvm::Error::success();
    }
    if (family.members.empty()) return general.takeError();
    return llvm::joinErrors(general.takeError(),
                            failure(fmt::format("`{}` fits {} only for aligned, row-major tensors",
                                                choices[0]->name, target().name),
                                    "`--variant aligned` leaves out the kernel for other tensors"));
  }

  /// An entry that asks for no more than a choice that is there already adds no device code.
  void addTuned(const Choices &choices, codegen::KernelFamily &family) {
    TunedVariants &variants = tuned_.emplace_back(tuning_, choices, lowering_);
    const Facts usual = usualFacts(*choices.front());
    const llvm::ArrayRef<Tuned> all = variants.all(diagnostics_);
    for (const Tuned &tuned : all) {
      const auto plain = llvm::find_if(family.members, [&](const auto &member) {
        return member.choice == tuned.choice && !member.general && !member.tuned;
      });
      size_t member = plain - family.members.begin();
      if (plain == family.members.end() || tuned.facts != usual || !tuned.entry.hints.empty()) {
        const Variant *variant = variants.lower(tuned, diagnostics_);
        if (!variant) continue;
        const ir::Kernel *kernel = variant->kernel.get();
        member = std::ranges::find(family.members, kernel, &codegen::KernelFamily::Member::kernel) -
                 family.members.begin();
        if (member == family.members.size()) {
          append(diagnostics_, variant->diagnostics);
          family.members.push_back({kernel, tuned.choice, false, true});
          kernels_.push_back(kernel);
        }
      }
      family.measurements.push_back(
          {member, tuned.entry.measured.card, tuned.entry.measured.sms, tuned.sizes, tuned.facts});
    }
  }

  void keep(Variant variant, bool general, codegen::KernelFamily &family) {
    // Hints are for the fast kernels. That the one behind them follows fewer is no news.
    const bool behindOthers = general && !family.members.empty();
    for (const Diagnostic &diagnostic : variant.diagnostics.all())
      if (!behindOthers ||
          (diagnostic.id != "hint-not-followed" && diagnostic.id != "stages-do-not-fit"))
        diagnostics_.add(diagnostic);
    family.members.push_back({variant.kernel.get(), variant.choice, general});
    kernels_.push_back(variant.kernel.get());
    owned_.push_back(std::move(variant.kernel));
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
                       TKC_VERSION, stem(), target().name);
  }

  std::string declarations() const { return codegen::printDeclarations(families_, target()); }

  std::string deviceCode() const {
    return codegen::printDevice(kernels_, target(), {.lineDirectives = options_.build.lineInfo});
  }

  /// The .cu file stands alone, so that it can be moved or renamed without its header.
  std::string cuda() const {
    std::string text = banner() + "\n" + deviceCode();
    if (options_.build.lineInfo) // The launchers are this file's own lines again.
      text += fmt::format("#line {} \"{}.cu\"\n", llvm::count(text, '\n') + 2, stem());
    return fmt::format("{}\n{}\n{}", text, declarations(),
                       codegen::printLaunchers(families_, target()));
  }

  void readReport(const std::string &log) const {
    if (options_.build.ptxasReport) llvm::errs() << llvm::StringRef(log).rtrim() << '\n';
    warnOfSlowCode(log, kernels_, diagnostics_);
  }

  llvm::Expected<DeviceCode> compileDevice(bool assemble) const {
    const std::string_view number = target().name.substr(target().name.find('_'));
    llvm::Expected<DeviceCode> code = compileWithNvrtc(
        {stem() + ".cu", deviceCode(), fmt::format("{}{}", assemble ? "sm" : "compute", number),
         options_.build.lineInfo});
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
        if (llvm::Error error = compileDevice(true).takeError()) return error;
      return cuda();
    case Form::Ptx:
    case Form::Cubin: {
      auto code = compileDevice(form_.form == Form::Cubin || options_.build.ptxasReport);
      if (!code) return code.takeError();
      return form_.form == Form::Ptx ? code->ptx : code->cubin;
    }
    case Form::Object:
    case Form::Shared: break;
    }
    llvm::Expected<HostCode> code =
        compileWithNvcc({stem() + ".cu", cuda(), form_.form == Form::Shared,
                         options_.build.lineInfo, options_.nvccOptions},
                        target());
    if (!code) return code.takeError();
    readReport(code->log);
    return std::move(code->binary);
  }

  const CompileOptions &options_;
  FormInfo form_;
  Session &session_;
  Diagnostics &diagnostics_;
  const Selection &program_;
  LoweringOptions lowering_;
  std::string output_;
  std::vector<codegen::KernelFamily> families_;
  std::vector<const ir::Kernel *> kernels_;
  std::vector<std::unique_ptr<ir::Kernel>> owned_;
  std::vector<TuningEntry> tuning_;
  std::deque<TunedVariants> tuned_;
};

} // namespace

llvm::Error execute(const CompileOptions &options, Session &session) {
  session.showsRemarks = options.build.remarks;
  llvm::Expected<FormInfo> form = chooseForm(options);
  if (!form) return form.takeError();
  llvm::Expected<Selection> program = openProgram(options.source, session);
  if (!program) return program.takeError();
  auto lowering = loweringOptions(options.build, *program->target, options.stopAfter);
  if (!lowering) return lowering.takeError();
  if (program->kernels.empty())
    return failure(fmt::format("`{}` has no kernel to compile", program->input.path()),
                   "`tkc check` checks a file of functions");
  if (llvm::Error error = checkDefines(program->defines, program->kernels, false)) return error;
  return Compilation(options, *form, session, *program, std::move(*lowering)).execute();
}

} // namespace tkc::driver
