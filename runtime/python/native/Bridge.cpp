#include "native/Bridge.h"

#include "interp/Host.h"

namespace tkc::python {
namespace {

/// Advice speaks of the command line, where Python has keywords.
std::string inPythonTerms(std::string text) {
  constexpr std::pair<std::string_view, std::string_view> kTerms[] = {
      {"`-D ", "`"},
      {" -D ", ", "},
      {"`-D`", "a keyword"},
      {"`--on sim`", "CPU tensors under `tkc.simulate()`"},
      {"`--on ref`", "CPU tensors"},
      {"`-I`", "`include=`"}};
  for (const auto &[term, replacement] : kTerms)
    for (size_t at = text.find(term); at != std::string::npos; at = text.find(term, at))
      text.replace(at, term.size(), replacement);
  return text;
}

/// The fields of `tkc.Diagnostic`.
Object fieldsOf(Diagnostic diagnostic) {
  diagnostic.text = inPythonTerms(std::move(diagnostic.text));
  diagnostic.fix = inPythonTerms(std::move(diagnostic.fix));
  const Location &where = diagnostic.location;
  return makeTuple(diagnostic.severity == Severity::Error ? "error" : "warning", diagnostic.id,
                   diagnostic.text, where.known() ? toPython(where.file->path()) : Object::none(),
                   where.line(), where.known() ? where.file->columnOf(where.offset) : 0,
                   render(diagnostic));
}

} // namespace

PyObject *bridge() {
  // The interpreter lock guards it. A static's own lock could deadlock, since importing lets go.
  static PyObject *module = nullptr;
  if (!module) module = PyImport_ImportModule("tkc._bridge");
  return module;
}

bool report(llvm::Error outcome, const Diagnostics &diagnostics, Stage stage) {
  if (PyErr_Occurred()) {
    llvm::consumeError(std::move(outcome));
    return false;
  }
  const bool failed = static_cast<bool>(outcome);
  std::vector<Diagnostic> shown;
  for (const Diagnostic &diagnostic : diagnostics.all())
    if (diagnostic.severity == (failed ? Severity::Error : Severity::Warning))
      shown.push_back(diagnostic);
  if (!failed && shown.empty()) return true;
  if (!failed) return static_cast<bool>(callMethod(bridge(), "warn", tupleOf(shown, fieldsOf)));

  llvm::handleAllErrors(
      std::move(outcome),
      [&](const driver::Failure &failure) {
        if (failure.status == driver::ExitStatus::Usage) stage = Stage::Arguments;
        if (failure.status == driver::ExitStatus::Bug) stage = Stage::Internal;
        if (!failure.text.empty()) shown.push_back({.text = failure.text, .fix = failure.help});
      },
      [&](const interp::DiagnosticError &error) { shown.push_back(error.diagnostic); },
      [&](const llvm::ErrorInfoBase &error) { shown.push_back({.text = error.message()}); });
  constexpr const char *kStages[] = {"arguments", "compiling", "running", "internal"};
  callMethod(bridge(), "fail", kStages[static_cast<int>(stage)], tupleOf(shown, fieldsOf));
  return false;
}

bool refuse(Location where, std::string text, std::string help) {
  Diagnostics diagnostics;
  diagnostics.error(where, "", std::move(text)).help(std::move(help));
  return report(driver::diagnosed(), diagnostics, Stage::Arguments);
}

} // namespace tkc::python
