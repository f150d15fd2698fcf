// Cluster launch control. A grid has a cluster for each item, and one that is running cancels one
// that has not started, to take its item. The answers arrive in a ring, in every CTA of the
// cluster.
#pragma once

#include "tk/channel.cuh"

namespace tk {

/// By one warp of each CTA. The first CTA asks for all.
template <int Stages, int Cluster>
TK_DEVICE void try_cancel(Channel<Stages, Cluster> &answers, u32 slots, u32 stride) {
  constexpr u32 kAnswerBytes = 16;
  const int slot = answers.acquire();
  answers.commit(slot, kAnswerBytes);
  if (blockIdx.x % Cluster != 0 || !elect_one()) return;
#define TK_TRY_CANCEL(multicast)                                                                   \
  asm volatile("clusterlaunchcontrol.try_cancel.async.shared::cta.mbarrier::complete_tx::"         \
               "bytes" multicast ".b128 [%0], [%1];" ::"r"(slots + slot * stride),                 \
               "r"(answers.full(slot))                                                             \
               : "memory")
  if constexpr (Cluster == 1)
    TK_TRY_CANCEL("");
  else
    TK_TRY_CANCEL(".multicast::cluster::all");
#undef TK_TRY_CANCEL
}

/// The index of the cancelled cluster's first CTA; -1 if there was none, and then none may be asked
/// for again.
template <int Stages, int Cluster>
TK_DEVICE int cancelled_cta(Channel<Stages, Cluster> &answers, u32 slots, u32 stride) {
  const int slot = answers.receive();
  int first = -1;
  asm volatile("{.reg .b64 low, high; .reg .b128 answer; .reg .pred p;"
               "ld.shared.v2.b64 {low, high}, [%1]; mov.b128 answer, {low, high};"
               "clusterlaunchcontrol.query_cancel.is_canceled.pred.b128 p, answer;"
               "@p clusterlaunchcontrol.query_cancel.get_first_ctaid::x.b32.b128 %0, answer;}"
               : "+r"(first)
               : "r"(slots + slot * stride)
               : "memory");
  fence_async(); // The next answer comes through the async proxy.
  answers.release(slot);
  return uniform(first);
}

} // namespace tk
