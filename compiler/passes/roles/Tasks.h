// An item may be cut into tasks: groups of warps that each run a part of it, and pass tiles on
// through channels. A recurrence's state can then be updated beside the work that only reads it.
//
// Tiles pass only from higher-numbered tasks to lower ones, so the tasks cannot wait for each other
// in a circle. Until roles are split, each task is an `if` in the item, marked with its {warps}.
#pragma once

#include "passes/GridContext.h"

namespace tkc::passes {

/// Into how many tasks the hints, or else the dataflow, would cut the item; 1 for none.
struct TaskCut {
  int64_t tasks = 1;
  const ir::Hint *hint = nullptr; ///< One that asks for it.
  const char *obstacle = nullptr; ///< Why the hints cannot be followed.
};
TaskCut proposeTasks(const GridContext &grid);

/// The task of each product in source order, where the item is cut.
Ints productTasks(const GridContext &grid);

/// The task that makes a load's tile for the others, if there is one.
std::optional<int64_t> loadTask(const GridContext &grid, const Op &load);

/// The `if` of each task, from task 0; none if the item is not cut.
std::vector<Op *> taskBranches(const Block &block);
/// The one that holds `op`, or null.
Op *enclosingTask(const Op &op);

/// The registers that the tiles of the most crowded task take, as if it had an even share.
int64_t taskPressure(const GridContext &grid);

/// Reduces a role that holds the whole program to one task.
void keepTask(Op &role, int64_t task);

} // namespace tkc::passes
