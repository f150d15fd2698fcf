// Explains text that is not what it looks like: other encodings, and look-alike characters.
#pragma once

#include "support/Diagnostics.h"

namespace tkc::syntax {

/// Whether `source` is UTF-8 text within the size limit. If not, says what it seems to be.
bool checkEncoding(const SourceFile &source, Diagnostics &diagnostics);

/// The error for one character that starts no token.
Diagnostic explainStrayCharacter(Location where);

} // namespace tkc::syntax
