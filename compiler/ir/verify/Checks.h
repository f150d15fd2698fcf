// The parts of the verifier. Each relies on those above it having passed.
#pragma once

#include "ir/Verifier.h"

namespace tkc::ir {

inline bool isLowered(OpKind kind) { return kind > OpKind::Parallel; }

/// `problem` goes on from the op's name.
Violation violationAt(const Op &op, std::string_view problem);

// These give what is wrong with one op, or nothing.

/// Whether the op, its attributes and its types belong at this level.
std::string brokenLevelRule(const Op &op, Level level, bool inGrid);
/// Of its attributes and hints.
std::string numberOutOfRange(const Op &op);
/// The types of its operands and results, and the values of its attributes.
std::string brokenRule(const Op &op, const Kernel &kernel);
std::string brokenLoweredRule(const Op &op);

/// A planned kernel has a schedule for each grid, which fits that grid.
std::optional<Violation> checkSchedules(const Kernel &kernel);
/// On every path, each slot is used only while it is held, and is given up once.
std::optional<Violation> checkSlots(const Op &grid);
/// Whatever the grid waits for has started before it.
std::optional<Violation> checkAwaitedCounts(const Op &grid);
/// Roles match the ends of channels, counts match the participants, and buffers fit.
std::optional<Violation> checkRoles(const Op &grid);
/// Plays the roles against each other: none waits for ever, and no two accesses race.
std::optional<Violation> checkProtocol(const Kernel &kernel, const Op &grid);

} // namespace tkc::ir
