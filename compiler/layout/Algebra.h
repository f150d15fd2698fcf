// What each change of shape does to a register layout. Where a result is optional, none means that
// the change would move data between threads.
#pragma once

#include "layout/Layout.h"

namespace tkc {

/// What is left after reducing `dim`: its register digits go, and its others become copies. This is
/// also what a broadcast along `dim` needs of its operand.
Layout reduced(const Layout &layout, int dim);

/// After reducing `dim` within each thread, and within each warp if `acrossLanes`. The threads or
/// warps that hold different parts are then numbered along `dim`.
Layout partlyReduced(const Layout &layout, int dim, bool acrossLanes);

/// Dim d of the result is dim `axes[d]`.
Layout permuted(const Layout &layout, llvm::ArrayRef<int64_t> axes);

/// Keeps the registers in their order.
std::optional<Layout> reshaped(const Layout &layout, const Shape &from, const Shape &to);

/// Element c of the result is element `starts + c * steps`, in the same thread.
std::optional<Layout> sliced(const Layout &layout, llvm::ArrayRef<int64_t> starts,
                             llvm::ArrayRef<int64_t> steps, const Shape &shape);

/// With more registers, so as to cover `extent` along `dim`.
Layout grown(const Layout &layout, int dim, int64_t extent);

/// Each element becomes `length` neighbours along `dim`, in the same thread. Their registers come
/// last.
Layout inRuns(const Layout &layout, int dim, int64_t length);
/// As `grown`, for a dim of extent 1, but threads that hold copies share it out first.
Layout dealtOut(const Layout &layout, int dim, int64_t extent);

/// Each element is held by one thread only: copies become padding.
Layout exclusive(const Layout &layout);

/// Every thread holds the whole tile.
Layout replicated(const Shape &shape, int64_t warps);

/// Suits memory in which `inner` is contiguous: each thread holds runs of up to `run` elements,
/// neighbouring lanes hold neighbouring runs, and warps take different rows if there are enough.
/// With `sharesRows`, they take different parts of a row if it is long enough.
Layout coalesced(const Shape &shape, int inner, int64_t run, int64_t warps,
                 bool sharesRows = false);

/// Suits a scan or a reduction along `dim`, of a tile that moves as in `coalesced`. Warps take
/// different lines if there are enough. The digits of `dim` are at most a run of registers, lanes,
/// more registers and warps, in that order.
Layout forLines(const Shape &shape, int dim, int inner, int64_t run, int64_t warps);

/// The same elements in each thread, with its neighbours along `dim` in neighbouring registers.
Layout withRunFirst(const Layout &layout, int dim);

/// Whether different lanes, or different warps, hold different places along `dim`.
bool crossesLanes(const Layout &layout, int dim);
bool crossesWarps(const Layout &layout, int dim);

/// Which of the parts that `partlyReduced` leaves across lanes holds the line at `offset`.
int64_t partHolding(const Layout &layout, int dim, int64_t offset);

/// Whether every thread holds the same elements under both, in whichever registers.
bool sameThreads(const Layout &a, const Layout &b);

/// The largest power of two n for which each n registers in a row, from a multiple of n, hold
/// neighbours along `dim`, from a multiple of n.
int64_t registerRun(const Layout &layout, int dim);

/// How many neighbours along `dim` a warp holds in one such run of each lane.
int64_t warpRun(const Layout &layout, int dim);

/// The register whose digits add `coordinate`, if there is one.
std::optional<int64_t> registerAt(const Layout &layout, llvm::ArrayRef<int64_t> coordinate);

} // namespace tkc
