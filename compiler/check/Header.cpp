// cuh/Survey.h describes the JSON that this reads.
#include "check/Header.h"

#include "support/Wording.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/JSON.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace tkc::check {
namespace {

namespace json = llvm::json;
using Range = HeaderText::Range;

std::vector<const json::Object *> objectsAt(const json::Object &object, llvm::StringRef key) {
  std::vector<const json::Object *> objects;
  if (const json::Array *array = object.getArray(key))
    for (const json::Value &value : *array)
      if (const json::Object *element = value.getAsObject()) objects.push_back(element);
  return objects;
}

std::string textAt(const json::Object &object, llvm::StringRef key) {
  return object.getString(key).value_or("").str();
}

Range rangeOf(const json::Object &object) {
  const auto begin = static_cast<size_t>(object.getInteger("offset").value_or(0));
  return {begin, begin + object.getInteger("length").value_or(0)};
}

Location placeOf(const json::Object &object, const HeaderText &joined) {
  const Range range = rangeOf(object);
  return object.get("offset") ? joined.locate(range.begin, range.end - range.begin) : Location();
}

Overload::Scalar scalarOf(const json::Object &object) {
  return {parseElementType(textAt(object, "element")).value_or(ElementType::F32),
          textAt(object, "spelling")};
}

void report(const json::Object &error, const HeaderText &joined, Location importedAt,
            Diagnostics &diagnostics) {
  // An error within the toolkit's headers stands at the user's line that led to it.
  Location where = placeOf(error, joined);
  std::vector<Diagnostic::Note> notes;
  for (const json::Object *note : objectsAt(error, "notes"))
    notes.push_back({placeOf(*note, joined), textAt(*note, "text")});
  if (!where.known()) where = notes.empty() ? importedAt : notes.back().location;
  const std::string text = textAt(error, "text");
  Diagnostic &diagnostic = diagnostics.error(where, "header-error", text);
  diagnostic.notes = std::move(notes);
  if (llvm::StringRef(text).contains("file not found"))
    diagnostic.help(fmt::format("name its folder with {}; or if only host code needs it, put it "
                                "under `#ifndef __CUDACC_RTC__`",
                                optionNames().includeFolder));
}

void declare(const json::Object &entry, const HeaderText &joined, Header &header) {
  const std::string name = textAt(entry, "name");
  ImportedFunction &function = header.functions[name];
  function.header = &header;
  function.name = name;
  const Location where = placeOf(entry, joined);
  const json::Object *result = entry.getObject("result");
  if (!result) {
    function.problems.push_back({where, fmt::format("this `{}` cannot be imported: it {}", name,
                                                    textAt(entry, "problem"))});
    return;
  }
  Overload overload{where, textAt(entry, "instance"), scalarOf(*result)};
  for (const json::Object *parameter : objectsAt(entry, "parameters"))
    overload.parameters.push_back({scalarOf(*parameter), textAt(*parameter, "name"),
                                   parameter->getBoolean("optional").value_or(false)});
  function.overloads.push_back(std::move(overload));
}

/// Unnamed, so that two objects with the same header link. Inline, so that `::name` still works.
std::string opening(const std::string &scope) {
  return fmt::format("namespace {{ inline namespace {} {{\n", scope);
}
constexpr std::string_view kClosing = "} }\n";

std::string printCode(const HeaderText &joined, const json::Object &survey,
                      const std::string &scope) {
  // An overload in the namespace would hide the toolkit's function of that name.
  const auto reopen = [&](Range include) {
    std::set<std::string> lines;
    for (const json::Object *extended : objectsAt(survey, "extended"))
      if (const size_t at = rangeOf(*extended).begin; at >= include.begin && at <= include.end)
        lines.insert(fmt::format("using ::{};\n", textAt(*extended, "name")));
    return opening(scope) + llvm::join(lines, "");
  };
  std::vector<std::pair<Range, std::string>> edits;
  const llvm::StringRef text = joined.text;
  for (const Range include : joined.toolkitIncludes)
    edits.emplace_back(include,
                       fmt::format("{}{}\n{}", kClosing,
                                   text.slice(include.begin, include.end).str(), reopen(include)));
  for (const json::Object *host : objectsAt(survey, "hostCode")) {
    // Its directives stay, since they may pair with others outside it.
    std::string kept;
    bool continues = false;
    const Range range = rangeOf(*host);
    for (const llvm::StringRef line : llvm::split(text.slice(range.begin, range.end), '\n')) {
      const bool isDirective =
          continues || (line.ltrim().starts_with("#") && !line.contains("pragma"));
      if (isDirective) kept += "\n" + line.str() + (line.rtrim().ends_with("\\") ? "" : "\n");
      continues = isDirective && line.rtrim().ends_with("\\");
    }
    edits.emplace_back(range, kept);
  }
  std::ranges::sort(edits, {}, [](const auto &edit) { return edit.first.begin; });

  std::string code = "#include \"tk/standard.cuh\"\n";
  code += "#pragma nv_diagnostic push\n#pragma nv_diag_suppress 177 // Declared, and not used.\n";
  code += reopen({});
  size_t done = 0;
  for (const auto &[range, replacement] : edits) {
    if (range.begin < done) continue;
    code += text.slice(done, range.begin).str() + replacement;
    done = range.end;
  }
  code += fmt::format("{}{}#pragma nv_diagnostic pop\n", text.substr(done).str(), kClosing);
  std::set<std::string> macros = joined.macros;
  for (const json::Object *macro : objectsAt(survey, "toolkitMacros"))
    macros.erase(textAt(*macro, "name"));
  for (const std::string &macro : macros) code += fmt::format("#undef {}\n", macro);

  std::string tidy; // With plain line ends, and no runs of empty lines.
  for (const auto [index, c] : llvm::enumerate(code)) {
    if (c == '\r' && code[index + 1] == '\n') continue;
    const bool endsLine = c == '\r' || c == '\n';
    if (!endsLine || !tidy.ends_with("\n\n")) tidy += endsLine ? '\n' : c;
  }
  return tidy;
}

/// `value`, from one of tkc's types to the header's or back.
std::string convert(const std::string &value, ElementType element, const std::string &type) {
  const bool isStruct = isFloat(element) && element != ElementType::F32;
  return fmt::format("{}<{}>({})", isStruct ? "tk::same_bits" : "static_cast", type, value);
}

std::string ownType(ElementType element) {
  return element == ElementType::Bool ? "bool" : fmt::format("tk::{}", name(element));
}

} // namespace

std::string ImportedFunction::describe(const Overload &overload) const {
  std::vector<std::string> parameters;
  for (const Overload::Parameter &parameter : overload.parameters)
    parameters.push_back(fmt::format("{}{}{}{}", parameter.name, parameter.name.empty() ? "" : ": ",
                                     tkc::name(parameter.element),
                                     parameter.optional ? " = ..." : ""));
  return fmt::format("{}({}) -> {}", name, fmt::join(parameters, ", "),
                     tkc::name(overload.result.element));
}

std::string ImportedFunction::define(const Overload &overload, size_t count,
                                     ir::Kernel &kernel) const {
  std::string adapter = "tk_" + name;
  std::vector<std::string> parameters, arguments;
  for (const auto [index, parameter] :
       llvm::enumerate(llvm::ArrayRef(overload.parameters).take_front(count))) {
    const std::string value = fmt::format("tk_{}", index);
    adapter += fmt::format("_{}", tkc::name(parameter.element));
    parameters.push_back(fmt::format("{} {}", ownType(parameter.element), value));
    arguments.push_back(convert(value, parameter.element, parameter.spelling));
  }
  // Keywords and constants can lead the same types to different overloads.
  if (overloads.size() > 1) adapter += fmt::format("_{}", &overload - overloads.data());
  const std::string result = ownType(overload.result.element);
  const std::string call =
      fmt::format("{}{}({})", name, overload.instance, fmt::join(arguments, ", "));
  const std::string code =
      fmt::format("{}[[maybe_unused]] TK_DEVICE {} {}({}) {{\n  return {};\n}}\n{}",
                  opening(header->scope), result, adapter, fmt::join(parameters, ", "),
                  convert(call, overload.result.element, result), kClosing);
  for (const std::string *piece : {&header->code, &code})
    if (!llvm::is_contained(kernel.definitions, *piece)) kernel.definitions.push_back(*piece);
  return header->scope + "::" + adapter;
}

std::unique_ptr<Header> Header::read(const SourceFile &file, std::string scope, Location importedAt,
                                     const LoadOptions &options, FileReader readFile,
                                     Diagnostics &diagnostics) {
  const std::optional<HeaderText> joined =
      joinIncludes(file, options.includeFolders, readFile, diagnostics, *options.files);
  if (!joined) return nullptr;
  const LoadOptions::Survey answer =
      options.surveyHeader ? options.surveyHeader(joined->text)
                           : LoadOptions::Survey{.problem = "nothing here can read CUDA C++"};
  const std::optional<json::Value> parsed = llvm::expectedToOptional(json::parse(answer.json));
  const json::Object *survey = parsed ? parsed->getAsObject() : nullptr;
  if (!survey) {
    diagnostics
        .error(importedAt, "unsupported-import",
               "cannot import this header: " +
                   (answer.problem.empty() ? "its reader gave no answer" : answer.problem))
        .help(answer.help);
    return nullptr;
  }
  const std::vector<const json::Object *> errors = objectsAt(*survey, "errors");
  for (const json::Object *error : errors) report(*error, *joined, importedAt, diagnostics);
  if (!errors.empty()) return nullptr;

  auto header = std::make_unique<Header>();
  header->code = printCode(*joined, *survey, scope);
  header->scope = std::move(scope);
  for (const json::Object *entry : objectsAt(*survey, "functions"))
    declare(*entry, *joined, *header);
  return header;
}

} // namespace tkc::check
