// How long a condition on a loop's counter holds.
#pragma once

#include "analysis/GridContext.h"

namespace tkc::passes {

/// An argument of a loop that starts at `initial`, and changes by `step` in each iteration.
struct Counter {
  Value *argument, *initial;
  int64_t step;
};

/// The parts of a condition that `and` joins.
Values conjunctsOf(Value *condition);

/// If `comparison` holds up to some iteration and then fails, how many iterations that is, computed
/// before `loop`. Else null.
Value *iterationsUntilFalse(Op &loop, const Counter &counter, Value *comparison);

/// The same for a `for`'s own iteration number. It is at least 0, and of the trip count's type.
Value *iterationsUntilFalse(Op &loop, Value *comparison);

/// How many of a `for`'s first iterations are sure to meet `condition`, computed before the loop.
/// Null unless each part of the condition is invariant, or compares affine forms of the iteration.
Value *iterationsWhile(Op &loop, Value *condition);

/// Makes the body of a `for` see its iterations numbered from `first`, which must not overflow.
void countFrom(Op &loop, Value *first);

/// The `if` that holds all of an iteration's effects and products; or null.
Op *soleBranchOf(const Op &loop);

/// Whether `loop` runs the iterations that another has left. Those are taken to be few.
bool isRemainder(const Op &loop);

} // namespace tkc::passes
