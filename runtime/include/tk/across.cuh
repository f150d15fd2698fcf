// Tensors that lie across several GPUs, and the counts by which one grid follows another.
#pragma once

#include "tk/bulk.cuh"
#include "tk/global.cuh"

namespace tk {

/// `data` is this rank's slice. All slices have the same strides, and the same address modulo 16.
template <class T, int Rank, int Ranks> struct Across : Tensor<T, Rank> {
  u64 slices[Ranks];

  /// What an index along the first axis adds to the offset.
  TK_DEVICE u64 slice(u64 rank) const {
    const i64 bytes = i64(slices[rank < Ranks ? u32(rank) : 0] - u64(this->data));
    return bit_width<T> == 4 ? u64(bytes) * 2 : u64(bytes / i64(sizeof(T)));
  }
};

/// One for each rank's slice, in which the first axis has extent 1.
template <int Ranks> struct TensorMaps {
  TensorMap maps[Ranks];

  TK_DEVICE const TensorMap &of(int rank) const { return maps[inside(rank, Ranks) ? rank : 0]; }
  TK_DEVICE int coordinate(int rank) const { return inside(rank, Ranks) ? 0 : 1; }
};

TK_DEVICE bool has_failed(const Tensor<int, 1> &flag) { return load_one(flag, 0, true) != 0; }

/// By one thread, after a barrier among those that wrote.
TK_DEVICE void count_item(const Tensor<int, 1> &counters, int position) {
  asm volatile("red.release.gpu.global.add.u32 [%0], 1;" ::"l"(counters.address(position))
               : "memory");
}

/// By a whole warp. The grid that counts is running or has ended, so the wait needs no time limit.
template <bool ForTma>
TK_DEVICE void await_counts(const Tensor<int, 1> &counters, int first, int end, int count) {
  TK_ROLLED
  for (int position = first; position < end; ++position) {
    int seen;
    do {
      asm volatile("ld.acquire.gpu.global.u32 %0, [%1];"
                   : "=r"(seen)
                   : "l"(counters.address(position))
                   : "memory");
    } while (__any_sync(~0U, seen < count));
  }
  if constexpr (ForTma) asm volatile("fence.proxy.async.global;" ::: "memory");
}

} // namespace tk
