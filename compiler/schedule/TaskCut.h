// How the hints, or else the dataflow, would cut an item into tasks.
#pragma once

#include "lower/place/Tasks.h"

namespace tkc::passes {

struct TaskCut {
  int64_t tasks = 1;
  GivenTasks given;
  const ir::Hint *hint = nullptr; ///< One that asks for it.
  const char *obstacle = nullptr; ///< Why it cannot be done.

  void applyTo(Schedule &schedule) const;
};

TaskCut proposeTasks(const GridContext &grid);

} // namespace tkc::passes
