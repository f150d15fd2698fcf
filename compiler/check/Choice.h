// `a if c else b`, `and` and `or`, where the condition is known only at run time.
#pragma once

#include "check/Emitter.h"

namespace tkc::check {

/// Ends an `if` op whose two blocks computed `ifTrue` and `ifFalse`, and gives the one that it
/// picks, typed as by `where`. Where computing both is cheap and harmless, the op becomes selects.
Object finishChoice(Emitter &emitter, ir::Op &branch, const Operand &ifTrue,
                    const Operand &ifFalse);

} // namespace tkc::check
