// `break` and `continue`, as conditions. The IR has no jumps: what follows a possible jump goes
// under an `if`, and a loop that may be left early is a `while` that carries `running`.
#pragma once

#include "check/Emitter.h"
#include "check/Regions.h"

namespace tkc::check {

/// Whether the statements so far have jumped. Each is a constant or a scalar bool.
struct Flow {
  Object goesOn = true;  ///< No `break` or `continue` has ended this iteration.
  Object running = true; ///< No `break` has ended the loop.
};

/// The flow after a finished `if`, from that at the end of each block. Erases the `if` if it did
/// nothing but jump.
Flow joinFlows(Emitter &emitter, ir::Op &branch, const Flow &ifTrue, const Flow &ifFalse);

/// Takes a flag that nothing has used out of the results of the `if`s that made it.
void discard(const Object &flag);

/// Turns a finished `for`, which carries `running`, into a `while` on `iteration < count and
/// running`.
void stopForEarly(ir::Op &loop, const Variable &running);

/// Makes a finished `while`, which carries `running`, test its own condition only if that holds.
void stopWhileEarly(Emitter &emitter, ir::Op &loop, const Variable &running);

} // namespace tkc::check
