// What the Tensor Memory Accelerator can copy, on every GPU that has one. The limits are those of
// cuTensorMapEncodeTiled.
#pragma once

#include <cstdint>

namespace tkc::tma {

constexpr int64_t kMaxRank = 5;
/// In elements, along each axis.
constexpr int64_t kMaxBoxSide = 256;
/// How far apart the rows of a box may lie.
constexpr int64_t kMaxStep = 8;
/// Of a tensor's address and strides, and of the start and length of a box's rows.
constexpr int64_t kAlignmentBits = 128;

/// A window whose end is known only on the device is clipped by an axis of this extent. That takes
/// this many more axes, which bring the address back by wrapping round in 64 bits.
constexpr int64_t kRaggedExtent = 1 << 30, kRaggedAxes = 2;

} // namespace tkc::tma
