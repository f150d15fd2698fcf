// Barriers, fences and the other instructions that coordinate a CTA's threads.
#pragma once

#include "tk/numbers.cuh"

#define TK_RARELY(condition) __builtin_expect((condition), 0)

namespace tk {

/// True in one lane of a converged warp, always the same one.
TK_DEVICE bool elect_one() {
#if __CUDA_ARCH__ >= 900
  u32 elected;
  asm volatile("{.reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p;}" : "=r"(elected));
  return elected;
#else
  return threadIdx.x % 32 == 0;
#endif
}

TK_DEVICE u32 rank_in_cluster() {
  u32 rank;
  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
  return rank;
}

TK_DEVICE u32 ctas_in_cluster() {
  u32 ctas;
  asm("mov.u32 %0, %%cluster_nctarank;" : "=r"(ctas));
  return ctas;
}

/// A mask of `Count` CTAs: the whole cluster or, if it has `More`, this one and those `Step` apart.
template <int Count, bool More, int Step = 1> TK_DEVICE u16 neighbours() {
  constexpr u32 kFirst = ((1 << Count * Step) - 1) / ((1 << Step) - 1);
  if constexpr (!More || Count == 1) return kFirst;
  const u32 rank = rank_in_cluster();
  return kFirst << (rank - rank / Step % Count * Step);
}

/// Among the `Threads` of a role. Roles that run at the same time use different numbers.
template <int Threads, int Number = 1> TK_DEVICE void barrier() {
  if constexpr (Threads == 32)
    __syncwarp();
  else
    asm volatile("bar.sync %0, %1;" ::"n"(Number), "n"(Threads) : "memory");
}

/// ptxas moves nothing across this event, which only a profiler counts. In a long run of reads, it
/// would otherwise start them all first, and run out of registers.
TK_DEVICE void settle(bool now = true) {
  if (now) asm volatile("pmevent 15;" ::: "memory");
}

/// Orders this thread's accesses to shared memory with those of TMA and wgmma.
TK_DEVICE void fence_async() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

/// Each warpgroup waits on a barrier of its own, at which the one before it arrives.
TK_DEVICE void take_turn(int group) {
  asm volatile("bar.sync %0, 256;" ::"r"(2 + group) : "memory");
}
template <int Groups> TK_DEVICE void pass_turn(int group) {
  asm volatile("bar.arrive %0, 256;" ::"r"(group + 1 == Groups ? 2 : 3 + group) : "memory");
}

template <int Registers> TK_DEVICE void give_up_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Registers));
}
template <int Registers> TK_DEVICE void take_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Registers));
}

/// Lets every thread, in every CTA of the cluster, use the barriers that one thread has set up.
template <int Cluster> TK_DEVICE void publish_barriers() {
#if __CUDA_ARCH__ >= 900
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
#endif
  __syncthreads();
  if constexpr (Cluster > 1)
    asm volatile("barrier.cluster.arrive.relaxed.aligned; barrier.cluster.wait.aligned;" ::
                     : "memory");
}

/// Must precede any access that the previous kernel could race with. The next may then start.
TK_DEVICE void await_previous_kernel() {
  asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory");
}

} // namespace tk
