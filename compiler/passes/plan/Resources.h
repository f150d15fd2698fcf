// How an SM's registers are shared out, and whether a schedule can run at all.
#pragma once

#include "passes/plan/Trial.h"

namespace tkc::passes {

constexpr int64_t kRegisterUnit = 8, kWarpgroup = 4, kLeastLoaderRegisters = 24,
                  kRoomyLoaderRegisters = 40;

/// What an SM is taken to hold of a grid without products.
constexpr int64_t kResidentWarps = 32;

/// What each thread has before any registers move.
int64_t registersAtLaunch(const Target &target, const Schedule &schedule);

/// With a loader, registers move between whole warpgroups, and it keeps at least `loaderRegisters`.
void budgetRegisters(const Target &target, Schedule &schedule, int64_t loaderRegisters);

/// Whether any CTA of this many warps can be launched, and this many of them can be resident.
bool launches(const Target &target, const Schedule &schedule);

/// Spilling is allowed, but not of what an instruction needs at once, nor beyond all reason.
void checkRegisters(const GridContext &grid, const Trial &trial);

/// What the trial has too little of; empty if it can run.
std::string shortage(const GridContext &grid, const Trial &trial);

/// On the host: how many clusters of `size` CTAs run at once, if an SM holds `ctas` CTAs.
Value *residentClusters(Builder &host, int64_t size, int64_t ctas);

} // namespace tkc::passes
