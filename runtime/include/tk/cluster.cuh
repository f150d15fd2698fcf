// For an item that is spread over a cluster, in which each CTA keeps a copy of shared memory.
#pragma once

#include "tk/packet.cuh"

namespace tk {

/// Orders every access of the cluster's threads, to shared memory and to tensors.
TK_DEVICE void cluster_barrier() {
  asm volatile("barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;" ::: "memory");
}

/// The same place in the shared memory of another CTA.
TK_DEVICE u32 in_cta(u32 at, int rank) {
  u32 mapped;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(mapped) : "r"(at), "r"(rank));
  return mapped;
}

template <int Count, int Ctas, class T, int N>
TK_DEVICE void write_to_all(const Tile<T, N> &from, int i, u32 at, bool on = true) {
  TK_UNROLL
  for (int rank = 0; rank < Ctas; ++rank)
    store_cluster<Count * sizeof(T)>(in_cta(at, rank), take<Count>(from, i), on);
}

/// The same for 32-bit elements, whose bytes are counted on each CTA's `barrier` as they land.
template <int Count, int Ctas, class T, int N>
TK_DEVICE void send_to_all(const Tile<T, N> &from, int i, u32 barrier, u32 at, bool on = true) {
  if (!on) return;
  TK_UNROLL
  for (int rank = 0; rank < Ctas; ++rank) {
    TK_UNROLL
    for (int e = 0; e < Count; ++e)
      asm volatile(
          "st.async.shared::cluster.mbarrier::complete_tx::bytes.b32 [%0], %1, [%2];" ::"r"(
              in_cta(at, rank) + 4 * e),
          "r"(to_bits(from[i + e])), "r"(in_cta(barrier, rank))
          : "memory");
  }
}

} // namespace tk
