// LLVM's JSON parser, made safe for any text.
#pragma once

#include "llvm/Support/JSON.h"

namespace tkc {

llvm::Expected<llvm::json::Value> parseJson(llvm::StringRef text);

} // namespace tkc
