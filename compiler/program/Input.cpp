#include "program/Input.h"

#include "check/FileSnapshot.h"
#include "check/Modules.h"
#include "interp/Binding.h"
#include "ir/Text.h"
#include "syntax/Limits.h"
#include "toolchain/CudaHeaders.h"
#include "toolchain/Embedded.h"
#include "toolchain/Folders.h"

#include "llvm/ADT/STLExtras.h"

#include <fmt/core.h>

namespace tkc::program {
namespace {

std::optional<std::string_view> findInStandardLibrary(std::string_view path) {
  for (const toolchain::EmbeddedFile &file : toolchain::standardLibrary())
    if (file.path == path) return file.text;
  return std::nullopt;
}

check::LoadOptions::Survey survey(const std::string &text) {
  check::LoadOptions::Survey answer;
  llvm::handleAllErrors(
      toolchain::surveyHeader(text).moveInto(answer.json),
      [&](const Failure &failed) {
        answer.problem = failed.text;
        answer.help = failed.help;
      },
      [&](const llvm::ErrorInfoBase &failed) { answer.problem = failed.message(); });
  return answer;
}

llvm::Error errorFor(check::Outcome outcome) {
  if (outcome == check::Outcome::Success) return llvm::Error::success();
  return diagnosed(outcome == check::Outcome::Usage ? ExitStatus::Usage : ExitStatus::Fault);
}

check::Signature signatureOf(const ir::Kernel &kernel) {
  check::Signature signature;
  signature.name = kernel.name;
  signature.location = kernel.location;
  signature.extents = interp::extentNames(kernel);
  for (const ir::Parameter &parameter : kernel.parameters) {
    check::Signature::Parameter &declared = signature.parameters.emplace_back();
    declared.name = parameter.name;
    declared.location = parameter.location;
    declared.direction = parameter.direction;
    declared.across = parameter.across;
    declared.element = name(parameter.type.element);
    declared.hasDefault = parameter.initial.has_value();
    for (const int64_t extent : parameter.type.shape)
      declared.extents.push_back(extent == ir::Type::kDynamic ? "?" : std::to_string(extent));
  }
  return signature;
}

/// The constants in which the choices differ. If there are none, each gets its number as one, since
/// a tuning file knows a choice by its constants.
std::vector<std::string> tellApart(llvm::ArrayRef<std::unique_ptr<ir::Kernel>> choices) {
  std::vector<std::string> names;
  for (const auto &constant : choices.front()->constants)
    if (!llvm::all_of(choices, [&](const auto &other) {
          return llvm::is_contained(other->constants, constant);
        }))
      names.push_back(constant.first);
  if (!names.empty() || choices.size() == 1) return names;
  for (const auto [number, kernel] : llvm::enumerate(choices))
    kernel->constants.emplace_back("CHOICE", std::to_string(number));
  return {"CHOICE"};
}

bool sameParameters(const ir::Kernel &one, const ir::Kernel &other) {
  return one.ranks == other.ranks &&
         llvm::equal(one.parameters, other.parameters, [](const auto &a, const auto &b) {
           return a.name == b.name && a.type == b.type && a.direction == b.direction &&
                  a.blocked == b.blocked && a.across == b.across;
         });
}

} // namespace

check::LoadOptions loadOptions(const std::vector<std::string> &includeFolders,
                               check::FileSnapshot *files) {
  return {includeFolders, findInStandardLibrary, survey, files};
}

llvm::Expected<Input> Input::load(const std::string &path,
                                  const std::vector<std::string> &includeFolders, Sources &sources,
                                  Diagnostics &diagnostics, check::FileSnapshot *files) {
  if (path == "-") {
    llvm::Expected<std::string> text = readFile("/dev/stdin", syntax::kMaxSourceBytes);
    if (!text) return text.takeError();
    return fromText("stdin.tk", std::move(*text), includeFolders, sources, diagnostics, files);
  }
  Input input;
  input.path_ = path;
  if (path.ends_with(".tkir") || path.ends_with(".ir")) {
    check::FileSnapshot disk;
    if (llvm::Error error = input.parseIr(files ? *files : disk, sources, diagnostics))
      return error;
    return input;
  }
  input.program_ =
      check::Program::load(path, loadOptions(includeFolders, files), sources, diagnostics);
  if (!input.program_) return diagnosed();
  return input;
}

llvm::Expected<Input> Input::fromText(const std::string &path, std::string text,
                                      const std::vector<std::string> &includeFolders,
                                      Sources &sources, Diagnostics &diagnostics,
                                      check::FileSnapshot *files) {
  Input input;
  input.path_ = path;
  input.program_ = check::Program::fromText(
      path, std::move(text), loadOptions(includeFolders, files), sources, diagnostics);
  if (!input.program_) return diagnosed();
  return input;
}

llvm::Error Input::parseIr(check::FileSnapshot &files, Sources &sources, Diagnostics &diagnostics) {
  llvm::Expected<const check::FileSnapshot::File &> file = files.read(path_);
  if (!file) return file.takeError();
  parsed_ = ir::parse(sources.add(path_, file->text), diagnostics);
  for (const auto &kernel : parsed_) {
    const auto &first =
        *llvm::find_if(parsed_, [&](const auto &other) { return other->name == kernel->name; });
    if (first == kernel)
      signatures_.push_back(signatureOf(*kernel));
    else if (!sameParameters(*first, *kernel))
      diagnostics
          .error(kernel->location, "invalid-ir",
                 fmt::format("the choices of `{}` differ in their parameters", kernel->name))
          .note(first->location, "the first choice is here");
  }
  return diagnostics.hasErrors() ? diagnosed() : llvm::Error::success();
}

Input Input::withKernels(Choices kernels) const {
  Input input;
  input.path_ = path_;
  input.files_ = files();
  input.headers_ = headers();
  input.parsed_ = std::move(kernels);
  for (llvm::ArrayRef rest = input.parsed_; !rest.empty();) {
    const auto choices =
        rest.take_while([&](const auto &kernel) { return kernel->name == rest.front()->name; });
    input.signatures_.push_back(signatureOf(*choices.front()));
    input.signatures_.back().tuned = tellApart(choices);
    rest = rest.drop_front(choices.size());
  }
  return input;
}

std::vector<std::string> Input::headers() const {
  std::vector<std::string> paths = headers_;
  if (program_)
    for (const check::Module &module : program_->modules().all)
      if (module.header) paths.push_back(module.file->source->path());
  return paths;
}

Location Input::firstLowered() const {
  for (const auto &kernel : parsed_)
    if (kernel->lowering.level != ir::Level::Tile) return kernel->location;
  return {};
}

llvm::Expected<llvm::ArrayRef<check::Signature>> Input::select(const std::string &name) const {
  if (name.empty()) return kernels();
  std::vector<std::string> names;
  for (const check::Signature &kernel : kernels()) {
    if (kernel.name == name) return llvm::ArrayRef(kernel);
    names.push_back(kernel.name);
  }
  return usageError(fmt::format("`{}` has no kernel `{}`", path_, name),
                    names.empty() ? "" : "it has " + listNames(names));
}

llvm::Expected<Choices> Input::instantiate(const check::Signature &kernel,
                                           const check::Request &request,
                                           Diagnostics &diagnostics) const {
  if (program_) {
    check::Instances instances = program_->instantiate(kernel, request, diagnostics);
    if (llvm::Error error = errorFor(instances.outcome)) return error;
    return std::move(instances.kernels);
  }
  Choices choices;
  for (const auto &choice : parsed_)
    if (choice->name == kernel.name) choices.push_back(choice->clone());
  return choices;
}

llvm::Error Input::check(const check::Signature *kernel, const check::Request &request,
                         Diagnostics &diagnostics) const {
  if (!program_) return llvm::Error::success(); // Loading verified it.
  return errorFor(program_->check(kernel, request, diagnostics));
}

} // namespace tkc::program
