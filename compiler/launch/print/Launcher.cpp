#include "launch/print/Launcher.h"

#include "codegen/Spelling.h"
#include "ir/Constants.h"
#include "launch/print/HostCode.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSet.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace tkc::launch {
namespace {

using Direction = ir::Parameter::Direction;
using Strings = std::vector<std::string>;

/// What the launcher's own code calls things, which no parameter or value may hide.
constexpr std::string_view kOwnNames[] = {
    "arguments",   "call",       "count",     "dispatch", "launch",  "options", "Steps",
    "CUtensorMap", "plan",       "report",    "status",   "stream",  "unpack",  "variants",
    "tk_argument", "tk_options", "tk_report", "size_t",   "int64_t", "uint64_t"};

Strings operator+(Strings front, const Strings &back) {
  llvm::append_range(front, back);
  return front;
}

/// The words of some code, outside its strings and line comments.
llvm::StringSet<> identifiersIn(llvm::StringRef code) {
  llvm::StringSet<> words;
  while (!code.empty()) {
    const llvm::StringRef word =
        code.take_while([](char c) { return llvm::isAlnum(c) || c == '_'; });
    words.insert(word);
    code = code.drop_front(word.size());
    if (code.consume_front("\""))
      while (!code.empty() && code.front() != '"') code = code.substr(code.front() == '\\' ? 2 : 1);
    code = code.substr(code.starts_with("//") ? code.find('\n') : 1);
  }
  return words;
}

/// The global names of one kernel.
struct Symbols {
  std::string run, plan, entry, detail;
};

std::vector<Symbols> nameKernels(const Library &library) {
  const std::vector<KernelFamily> &families = library.targets.front().families;
  codegen::Names names;
  for (const std::string_view name : {"tk_argument", "tk_options", "tk_report", "tk_kind"})
    names.reserve(name);
  for (const TargetKernels &built : library.targets)
    for (const KernelFamily &family : built.families)
      for (const KernelFamily::Member &member : family.members)
        for (const ir::Op *grid : ir::collect(member.kernel->body, ir::OpKind::Grid))
          names.reserve(grid->text(ir::Attr::Symbol));
  const std::string prefix = llvm::join(llvm::split(library.scope, "::"), "_");
  std::vector<Symbols> symbols(families.size());
  // The kernels' own names have first pick.
  for (auto [family, own] : llvm::zip_equal(families, symbols))
    own.run = names.fresh(codegen::globalIdentifier(family.members.front().kernel->name));
  for (auto [family, own] : llvm::zip_equal(families, symbols)) {
    const std::string &name = family.members.front().kernel->name;
    own.plan = names.fresh(name + "_plan");
    own.entry = names.fresh(fmt::format("tk_{}{}{}", prefix, prefix.empty() ? "" : "_", name));
    own.detail = names.fresh(name + "_host");
  }
  return symbols;
}

class LauncherPrinter {
public:
  /// For the kernel at `index` of each target's families.
  LauncherPrinter(const Library &library, size_t index, const Symbols &symbols)
      : library_(library), index_(index),
        kernel_(*familyOf(library.targets.front()).members.front().kernel), symbols_(symbols) {
    for (const std::string_view name : kOwnNames) scope_.names.reserve(name);
    for (const TargetKernels &built : library.targets)
      for (const KernelFamily::Member &member : familyOf(built).members)
        scope_.names.reserve(functionName(familyOf(built), member));
    for (const ir::Parameter &parameter : kernel_.parameters)
      scope_.identifiers.push_back(scope_.names.fresh(parameter.name));
    scope_.declarations = familyOf(library.targets.front()).declarations;
  }

  std::string declarations() const {
    std::string text = "/// " + codegen::commentText(kernel_.name) + '\n';
    for (const auto [parameter, declared] :
         llvm::zip_equal(kernel_.parameters, scope_.declarations))
      text += fmt::format("///   {}{}: {}{}\n",
                          parameter.direction == Direction::Result  ? "-> "
                          : parameter.direction == Direction::InOut ? "inout "
                                                                    : "",
                          codegen::commentText(parameter.name), codegen::commentText(declared),
                          parameter.initial ? fmt::format(" = {}", toDouble(*parameter.initial,
                                                                            parameter.type.element))
                                            : "");
    text += "[[nodiscard]] TK_EXPORT\n";
    text += printList(fmt::format("tk::Status {}(", symbols_.run),
                      publicParameters() +
                          Strings{"tk::Stream stream = nullptr", "const tk::Options &options = {}"},
                      ");");
    text += "/// Its workspace size and `tune` choice for these arguments. Nothing is launched.\n"
            "[[nodiscard]] TK_EXPORT\n";
    return text + printList(fmt::format("tk::Plan {}(", symbols_.plan),
                            publicParameters() + Strings{"const tk::Options &options = {}"}, ");");
  }

  std::string entryDeclaration() const {
    return fmt::format("/* Takes {}. Returns 0 on success. */\n{}", parameterNames(),
                       entrySignature("TK_EXPORT ", ");"));
  }

  std::string definitions() const {
    std::string text = fmt::format("namespace {{\nnamespace {} {{\n\n", symbols_.detail);
    const bool several = library_.targets.size() > 1;
    for (const TargetKernels &built : library_.targets) {
      if (several) text += fmt::format("namespace {} {{\n\n", built.target->name);
      const KernelFamily &family = familyOf(built);
      for (const KernelFamily::Member &member : family.members)
        text += variantFunction(family, member);
      text += dispatchFunction(family, *built.target);
      if (several) text += fmt::format("}} // namespace {}\n\n", built.target->name);
    }
    if (several) text += targetFunction();
    text += callFunction();
    text += fmt::format("}} // namespace {}\n}} // namespace\n\n", symbols_.detail);
    return text + publicFunctions() + entryFunction();
  }

private:
  const KernelFamily &familyOf(const TargetKernels &built) const { return built.families[index_]; }

  std::string qualified(const std::string &name) const {
    return library_.scope.empty() ? name : library_.scope + "::" + name;
  }

  static std::string functionName(const KernelFamily &family, const KernelFamily::Member &member) {
    if (member.tuned || member.transposed)
      return fmt::format("launch_{}_{}", member.tuned ? "tuned" : "transposed",
                         &member - family.members.data());
    return fmt::format("launch_{}{}", member.general ? "general_" : "", member.choice);
  }

  /// One string for each parameter, but for the empty ones.
  Strings
  each(llvm::function_ref<std::string(const ir::Parameter &, const std::string &)> make) const {
    Strings made;
    for (const auto [parameter, identifier] :
         llvm::zip_equal(kernel_.parameters, scope_.identifiers))
      if (std::string text = make(parameter, identifier); !text.empty())
        made.push_back(std::move(text));
    return made;
  }

  std::string parameterNames() const {
    return fmt::format("{}", fmt::join(scope_.identifiers, ", "));
  }

  static std::string viewArguments(const ir::Parameter &parameter) {
    return fmt::format("{}{}, {}", parameter.direction == Direction::In ? "const " : "",
                       codegen::spellType(parameter.type.element),
                       parameter.type.rank() - parameter.across);
  }

  static std::string initialOf(const ir::Parameter &parameter) {
    return codegen::spellConstant(parameter.type.element, *parameter.initial).text;
  }

  Strings publicParameters() const {
    return each([](const ir::Parameter &parameter, const std::string &identifier) {
      if (parameter.type.isTensor())
        return fmt::format("const tk::{}View<{}> &{}", parameter.across ? "Across" : "",
                           viewArguments(parameter), identifier);
      const std::string type = codegen::spellType(parameter.type.element);
      return parameter.initial ? fmt::format("std::optional<{}> {}", type, identifier)
                               : fmt::format("{} {}", type, identifier);
    });
  }

  /// With `named` false, only their types.
  Strings innerParameters(bool named = true) const {
    return each([&](const ir::Parameter &parameter, const std::string &identifier) {
      const std::string type =
          parameter.type.isTensor() ? "tk::TensorRef" : codegen::spellType(parameter.type.element);
      return named ? type + " " + identifier : type;
    });
  }

  /// A variant's launch list. It runs twice in a call: once to plan, and once to queue the work.
  std::string variantFunction(const KernelFamily &family,
                              const KernelFamily::Member &member) const {
    const std::string constants = codegen::commentText(ir::describeConstants(*member.kernel));
    std::string comment = member.general
                              ? "// For any strides and alignment"
                              : fmt::format("// Choice {}{}", member.choice,
                                            member.tuned        ? ", as tuned"
                                            : member.transposed ? ", for transposed operands"
                                                                : "");
    comment += constants.empty() ? ".\n" : ": " + constants + '\n';
    const std::string body = printHostCode(*member.kernel, HostJob::RunSteps, scope_);

    // A parameter that the body does not use has no name, so that no compiler warns of it.
    const llvm::StringSet<> used = identifiersIn(body);
    Strings parameters = Strings{"Steps &launch"} + innerParameters();
    for (std::string &parameter : parameters) {
      const size_t name = parameter.find_last_of(" &") + 1;
      if (!used.contains(parameter.substr(name)))
        parameter = llvm::StringRef(parameter).take_front(name).rtrim().str();
    }
    return comment + "template <class Steps>\n" +
           printList(fmt::format("tk::Status {}(", functionName(family, member)), parameters,
                     ") {") +
           body + "  return {};\n}\n\n";
  }

  /// A device that suits none of the targets is told of them all.
  std::string architecture(const Target &target) const {
    const bool last = &target == library_.targets.back().target;
    return fmt::format("{{{}, {}, /*specific=*/{}}}",
                       codegen::quoted(last ? library_.targetNames() : target.name),
                       target.capability, target.isSpecific());
  }

  /// The driver loads the code of the latest target that the device runs, and so does this.
  std::string targetFunction() const {
    std::string text = printList("tk::Status dispatch(",
                                 Strings{"tk::Dispatcher &call"} + innerParameters(), ") {");
    for (const TargetKernels &built : library_.targets) {
      const bool last = &built == &library_.targets.back();
      if (!last) text += fmt::format("  if (call.runs({}))\n", architecture(*built.target));
      text +=
          printList(fmt::format("{}return {}::dispatch(", last ? "  " : "    ", built.target->name),
                    Strings{"call"} + scope_.identifiers, ");");
    }
    return text + "}\n\n";
  }

  std::string dispatchFunction(const KernelFamily &family, const Target &target) const {
    const Strings tensors = each([](const ir::Parameter &parameter, const std::string &identifier) {
      return parameter.type.isTensor() ? "&" + identifier : "";
    });
    std::string text = printList("tk::Status dispatch(",
                                 Strings{"tk::Dispatcher &call"} + innerParameters(), ") {");
    if (!tensors.empty()) text += printList("  TK_TRY(tk::check_addressable({", tensors, "}));");
    text += printHostCode(*family.members.front().kernel, HostJob::CompareShapes, scope_);
    if (!tensors.empty()) text += printList("  TK_TRY(tk::check_disjoint({", tensors, "}));");
    if (family.members.front().kernel->reachesPeers())
      text +=
          fmt::format("  TK_TRY(call.check_peers({}));\n",
                      fmt::join(each([](const ir::Parameter &parameter, const std::string &name) {
                                  return parameter.across ? name : "";
                                }),
                                ", "));
    text +=
        printList("  static constexpr tk::Variant<", innerParameters(false), "> variants[] = {");
    for (const KernelFamily::Member &member : family.members)
      text += printList("      {",
                        Strings{std::to_string(member.choice),
                                fmt::format("/*general=*/{}", member.general),
                                codegen::quoted(ir::describeConstants(*member.kernel)),
                                functionName(family, member) + "<tk::Planner>",
                                functionName(family, member) + "<tk::Launcher>"} +
                            Strings(member.tuned, "/*tuned=*/true"),
                        "},");
    return text + "  };\n" + printMeasurements(family.measurements, kernel_, scope_.identifiers) +
           printList("  return call.dispatch(",
                     Strings{architecture(target), "variants"} + scope_.identifiers, ");") +
           "}\n\n";
  }

  /// From the public types to the inner ones.
  std::string callFunction() const {
    const Strings arguments = each([](const ir::Parameter &parameter,
                                      const std::string &identifier) {
      if (parameter.type.isTensor())
        return fmt::format("tk::geometry({}, {}{})", codegen::quoted(parameter.name), identifier,
                           parameter.blocked  ? ", tk::Storage::Blocked"
                           : parameter.across ? ", call.rank()"
                                              : "");
      return parameter.initial ? fmt::format("{}.value_or({})", identifier, initialOf(parameter))
                               : identifier;
    });
    const std::string joining =
        kernel_.ranks == 1 ? ""
                           : fmt::format("  if (const tk::Status status = call.join({}); !status)\n"
                                         "    return call.finish(status, {});\n",
                                         kernel_.ranks, codegen::quoted(kernel_.name));
    return printList("tk::Plan run(", Strings{"tk::Dispatcher call"} + publicParameters(), ") {") +
           joining +
           printList("  const tk::Status status = dispatch(", Strings{"call"} + arguments, ");") +
           fmt::format("  return call.finish(status, {});\n}}\n\n", codegen::quoted(kernel_.name));
  }

  std::string publicFunctions() const {
    const std::string run = fmt::format("  return {}::run(", symbols_.detail);
    return printList(fmt::format("tk::Status {}(", qualified(symbols_.run)),
                     publicParameters() +
                         Strings{"tk::Stream stream", "const tk::Options &options"},
                     ") {") +
           printList(run, Strings{"tk::Dispatcher(stream, options)"} + scope_.identifiers,
                     ").status;") +
           "}\n\n" +
           printList(fmt::format("tk::Plan {}(", qualified(symbols_.plan)),
                     publicParameters() + Strings{"const tk::Options &options"}, ") {") +
           printList(run, Strings{"tk::Dispatcher(options)"} + scope_.identifiers, ");") + "}\n\n";
  }

  std::string entrySignature(std::string_view prefix, std::string_view tail) const {
    return printList(fmt::format("{}int {}(", prefix, symbols_.entry),
                     {"const tk_argument *arguments", "int count", "const tk_options *options",
                      "tk_report *report"},
                     tail);
  }

  std::string entryFunction() const {
    std::string text = entrySignature("", ") {");
    text += printList("  tk::Unpacker unpack(",
                      {"arguments", "count", std::to_string(kernel_.parameters.size()),
                       codegen::quoted(parameterNames())},
                      ");");
    for (const auto [parameter, identifier] :
         llvm::zip_equal(kernel_.parameters, scope_.identifiers)) {
      Strings arguments = {codegen::quoted(parameter.name),
                           codegen::quoted(name(parameter.type.element))};
      const bool tensor = parameter.type.isTensor();
      if (!tensor && parameter.initial) arguments.push_back(initialOf(parameter));
      text += printList(fmt::format("  const auto {} = unpack.{}<{}>(", identifier,
                                    parameter.across ? "across"
                                    : tensor         ? "tensor"
                                                     : "scalar",
                                    tensor ? viewArguments(parameter)
                                           : codegen::spellType(parameter.type.element)),
                        arguments, ");");
    }
    text += fmt::format(
        "  if (!unpack.status()) return tk::report_plan({{unpack.status().within({})}}, "
        "report);\n",
        codegen::quoted(kernel_.name));
    return text +
           printList(fmt::format("  return tk::report_plan({}::run(", symbols_.detail),
                     Strings{"tk::Dispatcher(options)"} + scope_.identifiers, "), report);") +
           "}\n";
  }

  const Library &library_;
  size_t index_;
  const ir::Kernel &kernel_;
  const Symbols &symbols_;
  HostScope scope_;
};

/// What `print` gives for each kernel, with empty lines between.
std::string printEach(const Library &library, std::string (LauncherPrinter::*print)() const) {
  const std::vector<Symbols> symbols = nameKernels(library);
  Strings parts;
  for (const auto [index, own] : llvm::enumerate(symbols))
    parts.push_back((LauncherPrinter(library, index, own).*print)());
  return fmt::format("{}", fmt::join(parts, "\n"));
}

} // namespace

std::string Library::targetNames() const {
  std::string names;
  for (const TargetKernels &built : targets)
    names += fmt::format("{}{}",
                         names.empty()               ? ""
                         : &built == &targets.back() ? " and "
                                                     : ", ",
                         built.target->name);
  return names;
}

std::string printDeclarations(const Library &library) {
  std::string functions = printEach(library, &LauncherPrinter::declarations);
  if (!library.scope.empty())
    functions =
        fmt::format("namespace {0} {{\n\n{1}\n}} // namespace {0}\n", library.scope, functions);
  return fmt::format(R"(#include "tk/entry.h"

#ifdef __cplusplus
#include "tk/host.h"

{}
extern "C" {{
#endif

{}
#ifdef __cplusplus
}}
#endif
)",
                     functions, printEach(library, &LauncherPrinter::entryDeclaration));
}

std::string printLaunchers(const Library &library) {
  return printEach(library, &LauncherPrinter::definitions);
}

} // namespace tkc::launch
