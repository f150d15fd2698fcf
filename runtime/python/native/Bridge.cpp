#include "native/Bridge.h"

#include "interp/Host.h"

namespace tkc::python {
namespace {

/// The fields of `tkc.Diagnostic`.
Object fieldsOf(const Diagnostic &diagnostic) {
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
      [&](const Failure &failure) {
        if (failure.status == ExitStatus::Usage) stage = Stage::Arguments;
        if (failure.status == ExitStatus::Bug) stage = Stage::Internal;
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
  return report(diagnosed(), diagnostics, Stage::Arguments);
}

} // namespace tkc::python
