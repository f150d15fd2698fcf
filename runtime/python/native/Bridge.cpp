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

std::vector<Diagnostic> withSeverity(Severity severity, const Diagnostics &diagnostics) {
  std::vector<Diagnostic> found;
  for (const Diagnostic &diagnostic : diagnostics.all())
    if (diagnostic.severity == severity) found.push_back(diagnostic);
  return found;
}

} // namespace

PyObject *bridge() {
  // The interpreter lock guards it. A static's own lock could deadlock, since importing lets go.
  static PyObject *module = nullptr;
  if (!module) module = PyImport_ImportModule("tkc._bridge");
  return module;
}

std::vector<Diagnostic> errorsOf(llvm::Error outcome, const Diagnostics &diagnostics,
                                 Stage &stage) {
  std::vector<Diagnostic> errors = withSeverity(Severity::Error, diagnostics);
  llvm::handleAllErrors(
      std::move(outcome),
      [&](const Failure &failure) {
        if (failure.status == ExitStatus::Usage) stage = Stage::Arguments;
        if (failure.status == ExitStatus::Bug) stage = Stage::Internal;
        if (!failure.text.empty()) errors.push_back({.text = failure.text, .fix = failure.help});
      },
      [&](const interp::DiagnosticError &error) { errors.push_back(error.diagnostic); },
      [&](const llvm::ErrorInfoBase &error) { errors.push_back({.text = error.message()}); });
  return errors;
}

bool report(llvm::Error outcome, const Diagnostics &diagnostics, Stage stage) {
  if (PyErr_Occurred()) {
    llvm::consumeError(std::move(outcome));
    return false;
  }
  if (!outcome) {
    const std::vector<Diagnostic> warnings = withSeverity(Severity::Warning, diagnostics);
    return warnings.empty() || callMethod(bridge(), "warn", tupleOf(warnings, fieldsOf));
  }
  const std::vector<Diagnostic> errors = errorsOf(std::move(outcome), diagnostics, stage);
  constexpr const char *kStages[] = {"arguments", "compiling", "running", "internal"};
  callMethod(bridge(), "fail", kStages[static_cast<int>(stage)], tupleOf(errors, fieldsOf));
  return false;
}

bool refuse(Location where, std::string text, std::string help) {
  Diagnostics diagnostics;
  diagnostics.error(where, "", std::move(text)).help(std::move(help));
  return report(diagnosed(), diagnostics, Stage::Arguments);
}

} // namespace tkc::python
