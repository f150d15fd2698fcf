// The Language Server Protocol, on standard input and output.
#pragma once

#include "lsp/Document.h"

namespace tkc::lsp {

/// Returns when the editor leaves.
llvm::Error serve(DocumentOptions options);

} // namespace tkc::lsp
