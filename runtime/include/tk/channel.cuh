// A ring of slots in shared memory, from a producer to its consumers. Each slot has a `full` and an
// `empty` barrier. Every call is made by whole warps, and counts one arrival for each.
#pragma once

#include "tk/shared.cuh"
#include "tk/threads.cuh"
#include "tk/warp.cuh"

#if __CUDA_ARCH__ >= 900
#define TK_POLL "try_wait" // It sleeps while it waits.
#else
#define TK_POLL "test_wait"
#endif

namespace tk {
namespace detail {

/// Returns once the phase of this parity is complete. As a C++ loop it would make ptxas spill.
TK_DEVICE void wait(u32 barrier, u32 parity) {
  asm volatile("{.reg .pred p; AGAIN: mbarrier." TK_POLL ".parity.shared::cta.b64 p, [%0], %1;"
               "@!p bra AGAIN;}" ::"r"(barrier),
               "r"(parity)
               : "memory");
}

TK_DEVICE void arrive(u32 barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

TK_DEVICE void expect(u32 barrier, u32 bytes) {
  if (elect_one())
    asm volatile("mbarrier.expect_tx.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(bytes)
                 : "memory");
}

/// It publishes no data, and release at cluster scope would cost a third of a GEMM's speed.
TK_DEVICE void arrive_in_cluster(u32 barrier) {
  asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(barrier) : "memory");
}

/// The same place in another CTA of the cluster.
TK_DEVICE u32 in_cta(u32 rank, u32 address) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
  return address;
}

} // namespace detail

/// The slots of a ring whose users keep in step by the CTA's barrier.
template <int Stages> class Ring {
public:
  TK_DEVICE int acquire() { return advance(producer_); }
  TK_DEVICE int receive() { return advance(consumer_); }
  /// The slot that will be received next.
  TK_DEVICE int peek() const { return consumer_; }

private:
  TK_DEVICE static int advance(int &slot) {
    const int left = slot;
    slot = left + 1 < Stages ? left + 1 : 0;
    return left;
  }

  int producer_ = 0, consumer_ = 0;
};

/// With a `Cluster`, a slot is filled by every CTA of it, so each must hear of every release.
template <int Stages, int Cluster = 1> class Channel {
public:
  static constexpr int kBarrierBytes = 16 * Stages;

  TK_DEVICE explicit Channel(u32 barriers = 0) : barriers_(barriers) {}

  /// By one thread.
  TK_DEVICE void init(u32 producers, u32 consumers) const {
    TK_UNROLL
    for (int slot = 0; slot < Stages; ++slot)
      asm volatile(
          "mbarrier.init.shared::cta.b64 [%0], %1; mbarrier.init.shared::cta.b64 [%2], %3;" ::"r"(
              full(slot)),
          "r"(producers), "r"(empty(slot)), "r"(consumers)
          : "memory");
  }

  TK_DEVICE u32 full(int slot) const { return barriers_ + 8 * slot; }
  TK_DEVICE u32 empty(int slot) const { return full(Stages + slot); }

  TK_DEVICE int acquire() {
    detail::wait(empty(producer_.slot()),
                 producer_.parity() ^ 1); // Passes at once on the first lap.
    return producer_.advance();
  }

  /// The slot is not full until this thread's cp.async copies have landed.
  TK_DEVICE void expect_copies(int slot) const {
    asm volatile("cp.async.mbarrier.arrive.shared::cta.b64 [%0];" ::"r"(full(slot)) : "memory");
  }

  /// Nor until TMA has delivered these bytes.
  TK_DEVICE void expect(int slot, u32 bytes) const { detail::expect(full(slot), bytes); }

  TK_DEVICE void commit(int slot, u32 bytes = 0) const {
    __syncwarp();
    if (!elect_one()) return;
    if (bytes == 0)
      detail::arrive(full(slot));
    else
      asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(full(slot)),
                   "r"(bytes)
                   : "memory");
  }

  TK_DEVICE int receive() {
    detail::wait(full(consumer_.slot()), consumer_.parity());
    return consumer_.advance();
  }

  TK_DEVICE void release(int slot, u32 ctas = Cluster) const {
    __syncwarp();
    if constexpr (Cluster == 1) {
      if (elect_one()) detail::arrive(empty(slot));
    } else if (const u32 rank = threadIdx.x % 32; rank < ctas) {
      detail::arrive_in_cluster(detail::in_cta(rank, empty(slot)));
    }
  }

  TK_DEVICE void drain() {
    TK_ROLLED
    for (int slot = 0; slot < Stages; ++slot) acquire();
  }

  /// Passes one number through slots that are `stride` bytes apart.
  TK_DEVICE void send_number(u32 slots, u32 stride, int number) {
    const int slot = acquire();
    write<1>(Tile<int, 1>{number}, 0, slots + slot * stride, threadIdx.x % 32 == 0);
    commit(slot);
  }
  TK_DEVICE int receive_number(u32 slots, u32 stride) {
    const int slot = receive(), number = uniform(read_one<int>(slots + slot * stride));
    release(slot);
    return number;
  }

private:
  /// A slot and the parity of its lap, in one register.
  struct Cursor {
    u32 count = 0;

    TK_DEVICE int slot() const { return kWraps ? count % Stages : count >> 1; }
    TK_DEVICE u32 parity() const { return kWraps ? count / Stages & 1 : count & 1; }
    /// Gives the slot that it leaves.
    TK_DEVICE int advance() {
      const int left = slot();
      count = kWraps ? count + 1 : left + 1 < Stages ? count + 2 : parity() ^ 1;
      return left;
    }
  };
  /// A plain count will do, and rings that move together can share it.
  static constexpr bool kWraps = (Stages & (Stages - 1)) == 0;

  u32 barriers_;
  Cursor producer_, consumer_;
};

} // namespace tk
