// How an SM's registers are shared out, and whether a schedule can run at all.
#pragma once

#include "analysis/Occupancy.h"
#include "schedule/Trial.h"

namespace tkc::passes {

/// What a loader keeps if it only issues TMA, and if it has more to work out.
constexpr int64_t kLeastLoaderRegisters = 24, kRoomyLoaderRegisters = 40;

/// With a loader, registers move between whole warpgroups, and it keeps at least `loaderRegisters`.
void budgetRegisters(const Target &target, Schedule &schedule, int64_t loaderRegisters);

/// Whether any CTA of this many warps can be launched, and this many of them can be resident.
bool launches(const Target &target, const Schedule &schedule);

/// Spilling is allowed, but not of what an instruction needs at once, nor beyond all reason.
void checkRegisters(const GridContext &grid, const Trial &trial);

/// What the trial has too little of; empty if it can run.
std::string shortage(const GridContext &grid, const Trial &trial);

} // namespace tkc::passes
