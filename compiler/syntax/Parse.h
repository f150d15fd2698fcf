// From source text to a syntax tree.
#pragma once

#include "support/Diagnostics.h"
#include "syntax/Tree.h"

#include <memory>

namespace tkc::syntax {

/// Always gives a tree. After an error it lacks the statements and declarations that were wrong.
std::unique_ptr<File> parse(const SourceFile &source, Diagnostics &diagnostics);

/// Reads all of `file.source` as one expression, in `file`'s arena. Null after an error.
const Expr *parseExpression(File &file, Diagnostics &diagnostics);

} // namespace tkc::syntax
