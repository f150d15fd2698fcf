// Finds what a misspelt word was meant to be.
#pragma once

#include "llvm/ADT/ArrayRef.h"

#include <string>
#include <string_view>

namespace tkc::syntax {

/// "did you mean `x`?" for the nearest of `candidates`, the earliest among equals. Empty if none is
/// near.
std::string didYouMean(std::string_view word, llvm::ArrayRef<std::string_view> candidates);

} // namespace tkc::syntax
