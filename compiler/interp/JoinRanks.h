// What a kernel that several ranks run means: one kernel for one GPU.
//
//   kernel(x: f32[4, N] across, w: f32[N])  =>  kernel(x: f32[4, N], w: f32[4, N])
//   grid n { w[n] ... }                         grid rank, n { w[rank, n] ... }
//
// Each tensor that is a rank's own gains an axis for the ranks, and so does each grid. The items of
// all ranks are then one set, and the interpreter finds races between them as between any others.
#pragma once

#include "interp/Binding.h"

namespace tkc::interp {

/// Null after an error: a tensor has no axis to spare.
std::unique_ptr<ir::Kernel> joinRanks(const ir::Kernel &kernel, Diagnostics &diagnostics);

/// For the joined kernel, from that of one rank's call.
Binding joinRanks(const ir::Kernel &kernel, Binding binding);

} // namespace tkc::interp
