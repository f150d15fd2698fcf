// Copies a tensor of any strides into rows that TMA can load.
#pragma once

#include "tk/numbers.cuh"

namespace tk {

/// What the repack kernel takes. Each CTA copies one tile of a matrix, whose columns are the copy's
/// contiguous axis. Strides are in bytes.
struct RepackJob {
  static constexpr unsigned kThreads = 256, kEach = 16, kTile = kThreads * kEach;
  static constexpr int kMaxAxes = 8;
  /// A transposed tile is square, and its rows are padded so that a column is in different banks.
  static constexpr unsigned kSide = 64, kSharedBytes = kSide * (kSide + 1) * sizeof(u32);

  u64 from, to;
  int element_bytes, axes;
  /// A tile is 2 to this power columns wide.
  int width_bits;
  /// The source is dense down the columns, so tiles pass through shared memory.
  int transposes;
  /// Along the columns, the rows, and then the axes that number the matrices.
  u32 extents[2], tiles[kMaxAxes];
  i64 from_strides[kMaxAxes], to_strides[kMaxAxes];
};

#ifdef __CUDACC__

namespace detail {

/// Visits a thread's elements of a tile. Lanes lie along one of its axes, and a thread steps along
/// the other, so that only the first address takes a multiplication.
template <class T, class Visit>
TK_DEVICE void walk_tile(u64 address, int along_bits, const i64 (&strides)[2], const u32 (&left)[2],
                         Visit visit) {
  const u32 along = threadIdx.x & ((1U << along_bits) - 1), across = threadIdx.x >> along_bits;
  const u32 step = RepackJob::kThreads >> along_bits;
  const int rows = along < left[0] ? int(left[1] - across) : 0;
  address += along * strides[0] + across * strides[1];
  TK_UNROLL
  for (u32 i = 0; i < RepackJob::kEach; ++i, address += step * strides[1])
    if (int(i * step) < rows) visit(i, *reinterpret_cast<T *>(address));
}

/// `left` is how many columns and rows the matrix has from the tile's corner on.
template <class T>
TK_DEVICE void repack_tile(const RepackJob &job, u64 from, u64 to, const u32 (&left)[2],
                           T *square) {
  T held[RepackJob::kEach] = {};
  const auto load = [&](u32 i, const T &element) { held[i] = element; };
  if (job.transposes) {
    walk_tile<T>(from, job.width_bits, {job.from_strides[1], job.from_strides[0]},
                 {left[1], left[0]}, load);
    constexpr u32 kSide = RepackJob::kSide, kStep = RepackJob::kThreads / kSide;
    const u32 along = threadIdx.x % kSide, across = threadIdx.x / kSide;
    TK_UNROLL
    for (u32 i = 0; i < RepackJob::kEach; ++i)
      square[(across + i * kStep) * (kSide + 1) + along] = held[i];
    __syncthreads();
    TK_UNROLL
    for (u32 i = 0; i < RepackJob::kEach; ++i)
      held[i] = square[along * (kSide + 1) + across + i * kStep];
  } else {
    walk_tile<T>(from, job.width_bits, {job.from_strides[0], job.from_strides[1]}, left, load);
  }
  walk_tile<T>(to, job.width_bits, {sizeof(T), job.to_strides[1]}, left,
               [&](u32 i, T &element) { element = held[i]; });
}

} // namespace detail

TK_DEVICE void repack(const RepackJob &job) {
  extern __shared__ u32 square[];
  const u32 sides[] = {1U << job.width_bits, RepackJob::kTile >> job.width_bits};
  u64 from = job.from, to = job.to;
  u32 tile = blockIdx.x, left[2] = {};
  TK_UNROLL
  for (int axis = 0; axis < RepackJob::kMaxAxes; ++axis) {
    if (axis >= job.axes) continue;
    const u32 start = tile % job.tiles[axis] * (axis < 2 ? sides[axis] : 1);
    tile /= job.tiles[axis];
    from += start * job.from_strides[axis];
    to += start * job.to_strides[axis];
    if (axis < 2) left[axis] = job.extents[axis] - start;
  }
  if (job.element_bytes == 1)
    detail::repack_tile(job, from, to, left, reinterpret_cast<u8 *>(square));
  if (job.element_bytes == 2)
    detail::repack_tile(job, from, to, left, reinterpret_cast<u16 *>(square));
  if (job.element_bytes == 4) detail::repack_tile(job, from, to, left, square);
}

#endif

} // namespace tk
