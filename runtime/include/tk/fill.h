// The kernel that fills a tensor which is not one run of equal bytes. It needs nvcc.
#pragma once

#include "tk/geometry.h"
#include "tk/numbers.cuh"

namespace tk::detail {

/// Counts are in words, each an element or a byte of them.
struct FillJob {
  static constexpr unsigned kThreads = 256;

  Footprint footprint;
  u64 run_words, words;
  u64 pattern;
  /// For a `blocked` tensor, whose padding gets zeros; else `matrix_words` is 0.
  u64 matrix_words, blocks_across, rows, columns;

  template <class Word> static FillJob of(const Geometry &tensor, Word pattern) {
    FillJob job{Footprint(tensor), 0, 0, pattern, 0, 0, 0, 0};
    job.words = job.run_words = job.footprint.run_bytes / sizeof(Word);
    for (int axis = 0; axis < job.footprint.rank; ++axis)
      job.words *= job.footprint.axes[axis].extent;
    if (tensor.blocked && pattern != 0) {
      const int last = tensor.rank - 1;
      job.matrix_words = tensor.stored_extent(last - 1) * tensor.stored_extent(last);
      job.blocks_across = tensor.stored_extent(last) / kBlockColumns;
      job.rows = tensor.shape[last - 1];
      job.columns = tensor.shape[last];
    }
    return job;
  }
};

TK_DEVICE bool is_padding(const FillJob &job, u64 word) {
  if (job.matrix_words == 0) return false;
  const u64 block = word % job.matrix_words / 512, within = word % 512;
  const u64 row = block / job.blocks_across * kBlockRows + within % 16 / 4 * 32 + within / 16;
  const u64 column = block % job.blocks_across * kBlockColumns + within % 4;
  return row >= job.rows || column >= job.columns;
}

template <class Word> __global__ void fill(const FillJob job) {
  const u64 step = u64{gridDim.x} * FillJob::kThreads;
  for (u64 i = u64{blockIdx.x} * FillJob::kThreads + threadIdx.x; i < job.words; i += step) {
    const u64 word = i % job.run_words;
    u64 run = i / job.run_words, address = job.footprint.base;
    TK_UNROLL
    for (int axis = kMaxRank - 1; axis >= 0; --axis) {
      if (axis >= job.footprint.rank) continue;
      address += run % job.footprint.axes[axis].extent * job.footprint.axes[axis].stride;
      run /= job.footprint.axes[axis].extent;
    }
    reinterpret_cast<Word *>(address)[word] = is_padding(job, word) ? 0 : Word(job.pattern);
  }
}

} // namespace tk::detail
