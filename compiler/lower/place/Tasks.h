// An item may be cut into tasks: groups of warps that each run a part of it, and pass tiles on
// through channels. A recurrence's state can then be updated beside the work that only reads it.
//
// Tiles pass only from higher-numbered tasks to lower ones, so the tasks cannot wait for each other
// in a circle. Until roles are split, each is a `task` op in the item.
#pragma once

#include "analysis/GridContext.h"

namespace tkc::passes {

/// The task that the schedule gives each MMA, and some accesses.
using GivenTasks = llvm::DenseMap<const Op *, int64_t>;

/// What keeps the item from being cut into that many tasks.
Obstacle whyNoTasks(const GridContext &grid, GivenTasks given, int64_t tasks);

/// The role that reads an MMA's result, and computes its operands.
inline Role ownerOfMma(const Schedule &schedule, const Op &mma) {
  return schedule.tasks > 1 ? ir::taskRole(schedule.mma(mma).task) : Role::Math;
}

/// Turns each buffer that one task fills for others into a channel. Gives those that are filled
/// with no loop or branch between as one list.
std::vector<std::vector<Op *>> linkTasks(const GridContext &grid);

/// From task 0; none if the item is not cut.
inline std::vector<Op *> tasksIn(const Block &block) { return ir::collect(block, OpKind::Task); }

/// The registers that the tiles of the most crowded task take, as if it had an even share.
int64_t taskPressure(const GridContext &grid);

} // namespace tkc::passes
