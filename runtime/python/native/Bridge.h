// The way back into the package's Python half, `tkc._bridge`, which makes exceptions and warnings.
#pragma once

#include "native/Object.h"

#include "support/Diagnostics.h"
#include "support/Failure.h"

namespace tkc::python {

/// The module; borrowed.
PyObject *bridge();

/// What was going on, by which the bridge picks an exception's class.
enum class Stage : uint8_t { Arguments, Compiling, Running, Internal };

/// The errors among the diagnostics, and then those of `outcome`, which may change the stage. It
/// needs no interpreter lock.
std::vector<Diagnostic> errorsOf(llvm::Error outcome, const Diagnostics &diagnostics, Stage &stage);

/// Raises what `outcome` and the diagnostics say, or issues their warnings. An exception that is
/// set already, such as `KeyboardInterrupt`, stands.
bool report(llvm::Error outcome, const Diagnostics &diagnostics, Stage stage);

/// Raises an `ArgumentError`.
bool refuse(Location where, std::string text, std::string help = {});

} // namespace tkc::python
