// Fills a tensor that is not one run of equal bytes, which is all that a memset can do.
#pragma once

#include "tk/numbers.cuh"

namespace tk {

/// What the fill kernel takes. It writes words of 1 to 16 bytes, in runs of `run_words` that start
/// at `address + sum(index * stride)`.
struct FillJob {
  static constexpr unsigned kThreads = 256;
  static constexpr int kMaxAxes = 8;

  u64 address;
  u64 pattern; ///< The element's bits, repeated.
  u64 run_words, words;
  int word_bytes, axes;
  u64 stride_bytes[kMaxAxes], extents[kMaxAxes];
  /// For a `blocked` tensor, whose padding gets zeros; else `matrix_words` is 0.
  u64 matrix_words, blocks_across, rows, columns;
};

#ifdef __CUDACC__

/// A block has 128 rows of 4 columns, stored as 32 lines that each hold four rows, 32 apart.
TK_DEVICE bool is_padding(const FillJob &job, u64 word) {
  if (job.matrix_words == 0) return false;
  const u64 block = word % job.matrix_words / 512, within = word % 512;
  const u64 row = block / job.blocks_across * 128 + within % 16 / 4 * 32 + within / 16;
  const u64 column = block % job.blocks_across * 4 + within % 4;
  return row >= job.rows || column >= job.columns;
}

TK_DEVICE void fill(const FillJob &job) {
  struct alignas(16) Pair {
    u64 low, high;
  };
  const u64 step = u64{gridDim.x} * FillJob::kThreads;
  TK_ROLLED
  for (u64 i = u64{blockIdx.x} * FillJob::kThreads + threadIdx.x; i < job.words; i += step) {
    u64 word = i, address = job.address;
    if (job.axes > 0) {
      u64 run = i / job.run_words;
      word = i % job.run_words;
      TK_UNROLL
      for (int axis = FillJob::kMaxAxes - 1; axis >= 0; --axis) {
        if (axis >= job.axes) continue;
        address += run % job.extents[axis] * job.stride_bytes[axis];
        run /= job.extents[axis];
      }
    }
    const u64 bits = is_padding(job, word) ? 0 : job.pattern;
    if (job.word_bytes == 16) reinterpret_cast<Pair *>(address)[word] = {bits, bits};
    if (job.word_bytes == 8) reinterpret_cast<u64 *>(address)[word] = bits;
    if (job.word_bytes == 4) reinterpret_cast<u32 *>(address)[word] = static_cast<u32>(bits);
    if (job.word_bytes == 2) reinterpret_cast<u16 *>(address)[word] = static_cast<u16>(bits);
    if (job.word_bytes == 1) reinterpret_cast<u8 *>(address)[word] = static_cast<u8>(bits);
  }
}

#endif

} // namespace tk
