// Gathers of runs of rows, such as the pages of a cache. Each run is an ordinary access by spans.
#pragma once

#include "analysis/GridContext.h"

namespace tkc::passes {

/// Whether `load` gives a tile [runs, rows, columns] whose every run is a box of the tensor, at a
/// place that a single thread can work out.
bool gathersRuns(const Op &load);

/// The access of shape [1, rows, columns] that gives one run of such a load. `run` is an i32.
Access accessOfRun(Builder &builder, const Op &load, Value *run);

} // namespace tkc::passes
