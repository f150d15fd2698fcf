// For an item that a cluster runs. Either its tiles are spread, and each CTA keeps a copy of shared
// memory, or each CTA has a share of its sum.
#pragma once

#include "tk/channel.cuh"
#include "tk/maths.cuh"
#include "tk/packet.cuh"

namespace tk {

/// Orders every access of the cluster's threads, to shared memory and to tensors.
TK_DEVICE void cluster_barrier() {
  asm volatile("barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;" ::: "memory");
}

template <int Count, int Ctas, class T, int N>
TK_DEVICE void write_to_all(const Tile<T, N> &from, int i, u32 at, bool on = true) {
  TK_UNROLL
  for (int rank = 0; rank < Ctas; ++rank)
    store_cluster<Count * sizeof(T)>(detail::in_cta(rank, at), take<Count>(from, i), on);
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
              detail::in_cta(rank, at) + 4 * e),
          "r"(to_bits(from[i + e])), "r"(detail::in_cta(rank, barrier))
          : "memory");
  }
}

namespace detail {

/// The bytes of a warp's share, which has `N` registers in each lane and moves as whole vectors.
template <int N> constexpr u32 kShareBytes = (N + 3) / 4 * 512;

template <int Shares, int Owners, int N>
TK_DEVICE u32 place_of_share(u32 slot, int warp, int share, int i) {
  return slot + (warp / Owners * Shares + share) * kShareBytes<N> + i * 128 + threadIdx.x % 32 * 16;
}

} // namespace detail

/// Warp `w` of each CTA sends its share to CTA `w % Owners`, where that warp will wait for all.
template <int Shares, int Owners, class T, int N>
TK_DEVICE void send_share(const Tile<T, N> &own, u32 slot, int warp, u32 barrier) {
  const int share = blockIdx.x % Shares, owner = warp % Owners;
  if (share == owner) detail::expect(barrier, Shares * detail::kShareBytes<N>);
  const u32 at =
      detail::in_cta(owner, detail::place_of_share<Shares, Owners, N>(slot, warp, share, 0));
  const auto word = [&](int i) { return to_bits(own[i < N ? i : 0]); };
  TK_UNROLL
  for (int i = 0; i < N; i += 4)
    asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 "
                 "[%0], {%1, %2, %3, %4}, [%5];" ::"r"(at + i * 128),
                 "r"(word(i)), "r"(word(i + 1)), "r"(word(i + 2)), "r"(word(i + 3)),
                 "r"(detail::in_cta(owner, barrier))
                 : "memory");
}

/// Zeros, in a warp that another CTA owns.
template <int Shares, int Owners, class T, int N>
TK_DEVICE Tile<T, N> sum_shares(u32 slot, int warp) {
  Tile<T, N> sum{};
  if (blockIdx.x % Shares != warp % Owners) return sum;
  TK_UNROLL
  for (int share = 0; share < Shares; ++share) {
    Tile<T, (N + 3) / 4 * 4> part{};
    TK_UNROLL
    for (int i = 0; i < N; i += 4)
      read<4>(part, i, detail::place_of_share<Shares, Owners, N>(slot, warp, share, i));
    sum = tile<T, N>([&](int i) { return share == 0 ? part[i] : add(sum[i], part[i]); });
  }
  return sum;
}

} // namespace tk
