// The hints of `with`, checked against ir/Hints.def.
#pragma once

#include "check/Emitter.h"

namespace tkc::check {

enum class HintPlace : uint8_t { Grid, Loop, Statement };
HintPlace placeOf(ir::HintKind kind);

/// `name = value`, after the `with` of `statement`.
std::optional<ir::Hint> checkHint(Emitter &emitter, const syntax::Stmt &statement,
                                  std::string_view name, Location nameLocation,
                                  const Operand &value);

} // namespace tkc::check
