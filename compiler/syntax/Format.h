// `tkc fmt`: the usual spaces and indentation, on the author's own lines.
//
//   kernel f(x:f32[N])->(y:f32[N]){        kernel f(x: f32[N]) -> (y: f32[N]) {
//   grid n in tiles(N,64){ # Why.     =>     grid n in tiles(N, 64) {  # Why.
//       y[ n ]=-x[n]*2                         y[n] = -x[n] * 2
#pragma once

#include "support/Diagnostics.h"

#include <optional>

namespace tkc::syntax {

/// The same tokens and comments. Nothing, with diagnostics, if the syntax has an error.
std::optional<std::string> format(const SourceFile &source, Diagnostics &diagnostics);

} // namespace tkc::syntax
