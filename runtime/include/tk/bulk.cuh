// TMA: boxes of a tensor, moved between global and shared memory. Every call is made by a whole
// warp, and issued by one of its lanes. Coordinates are innermost first.
#pragma once

#include "tk/threads.cuh"

namespace tk {

struct alignas(64) TensorMap {
  u64 opaque[16];
};

TK_DEVICE void prefetch(const TensorMap &map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

// An instruction of each rank. %0 to %4 are the coordinates.
#define TK_BULK(rank, coordinates, before, middle, after, ...)                                     \
  if constexpr (Rank == (rank))                                                                    \
  asm volatile(before "." #rank "d" middle "[%5, {" coordinates "}]" after ";" ::"r"(at[0]),       \
               "r"(at[1 % Rank]), "r"(at[2 % Rank]), "r"(at[3 % Rank]), "r"(at[4 % Rank]),         \
               "l"(&map), __VA_ARGS__                                                              \
               : "memory")
#define TK_BULK_ANY_RANK(...)                                                                      \
  TK_BULK(1, "%0", __VA_ARGS__);                                                                   \
  TK_BULK(2, "%0, %1", __VA_ARGS__);                                                               \
  TK_BULK(3, "%0, %1, %2", __VA_ARGS__);                                                           \
  TK_BULK(4, "%0, %1, %2, %3", __VA_ARGS__);                                                       \
  TK_BULK(5, "%0, %1, %2, %3, %4", __VA_ARGS__)
#if __CUDA_ARCH__ >= 1200
#define TK_LANDS_IN                                                                                \
  ".shared::cta" // These cards reach a cluster's memory only through a system call.
#else
#define TK_LANDS_IN ".shared::cluster"
#endif
#define TK_BULK_LOAD(qualifiers, mask, ...)                                                        \
  TK_BULK_ANY_RANK("cp.async.bulk.tensor",                                                         \
                   TK_LANDS_IN ".global.mbarrier::complete_tx::bytes" qualifiers                   \
                               ".L2::cache_hint [%6], ",                                           \
                   ", [%7]" mask ", %8", "r"(to), "r"(barrier), __VA_ARGS__)

/// The box lands at `to`, and is counted on `barrier`, in each CTA of a `Cluster`. What is read
/// only once is the first to leave L2. In a `Pair`, the barrier may be the other CTA's, and
/// the box goes to only some of the cluster, whose ranks are `Step` apart.
template <int Cluster = 1, bool Pair = false, int Step = 1, int Rank>
TK_DEVICE void tma_load(u32 to, const TensorMap &map, const int (&at)[Rank], u32 barrier,
                        bool read_once = false) {
  constexpr u64 kEvictNormal = 0x1000000000000000,
                kEvictFirst = 0x12f0000000000000; // As createpolicy gives.
  const u64 policy = read_once ? kEvictFirst : kEvictNormal;
  if (!elect_one()) return;
  if constexpr (Cluster == 1 && !Pair) {
    TK_BULK_LOAD("", "", "l"(policy));
  } else if constexpr (Cluster == 1) {
    TK_BULK_LOAD(".cta_group::2", "", "l"(policy));
  } else if constexpr (!Pair) {
    TK_BULK_LOAD(".multicast::cluster", ", %9", "l"(policy),
                 "h"(neighbours<Cluster, Pair, Step>()));
  } else {
    TK_BULK_LOAD(".multicast::cluster.cta_group::2", ", %9", "l"(policy),
                 "h"(neighbours<Cluster, Pair, Step>()));
  }
}

template <int Rank>
TK_DEVICE void tma_store(u32 from, const TensorMap &map, const int (&at)[Rank]) {
  if (!elect_one()) return;
  TK_BULK_ANY_RANK("cp.async.bulk.tensor", ".global.shared::cta.bulk_group ",
                   ", [%6]; cp.async.bulk.commit_group", "r"(from));
}

template <int Rank> TK_DEVICE void tma_add(u32 from, const TensorMap &map, const int (&at)[Rank]) {
  if (!elect_one()) return;
  TK_BULK_ANY_RANK("cp.reduce.async.bulk.tensor", ".global.shared::cta.add.bulk_group ",
                   ", [%6]; cp.async.bulk.commit_group", "r"(from));
}

#undef TK_BULK_LOAD
#undef TK_LANDS_IN
#undef TK_BULK_ANY_RANK
#undef TK_BULK

/// Until all but this warp's newest `Pending` stores have read their boxes.
template <int Pending> TK_DEVICE void tma_wait_read() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(Pending) : "memory");
}

} // namespace tk
