// Tensor memory, and what surrounds the tcgen05 products that use it. Each kernel's file defines
// the shapes that it uses. `Ctas` is 2 where a pair of CTAs shares its products, else 1.
#pragma once

#include "tk/channel.cuh"

namespace tk {
namespace detail {

/// These order tcgen05 work with the barrier that hands tensor memory to another thread.
TK_DEVICE void fence_before() { asm volatile("tcgen05.fence::before_thread_sync;" ::: "memory"); }
TK_DEVICE void fence_after() { asm volatile("tcgen05.fence::after_thread_sync;" ::: "memory"); }

} // namespace detail

/// By the whole CTA, with a word of shared memory at `note`. Gives the first column's address.
template <int Columns, int Ctas, bool Exclusive> TK_DEVICE u32 take_columns(u32 note, int warp) {
  if (warp == 0) {
    if constexpr (Exclusive)
      asm volatile(
          "tcgen05.alloc.exclusive.cta_group::%1.sync.aligned.shared::cta.b32 [%0], %2;" ::"r"(
              note),
          "n"(Ctas), "n"(Columns)
          : "memory");
    else
      asm volatile("tcgen05.alloc.cta_group::%1.sync.aligned.shared::cta.b32 [%0], %2;" ::"r"(note),
                   "n"(Ctas), "n"(Columns)
                   : "memory");
    asm volatile("tcgen05.relinquish_alloc_permit.cta_group::%0.sync.aligned;" ::"n"(Ctas)
                 : "memory");
  }
  detail::fence_before();
  __syncthreads();
  detail::fence_after();
  return uniform(read_one<u32>(note));
}

/// By the `Threads` that compute, once they have received every product. They meet at `Barrier`.
template <int Columns, int Ctas, bool Exclusive, int Threads, int Barrier = 1>
TK_DEVICE void free_columns(u32 first, int warp) {
  detail::fence_before();
  if constexpr (Ctas > 1)
    asm volatile("barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;" ::: "memory");
  else
    barrier<Threads, Barrier>();
  detail::fence_after();
  if (warp != 0) return;
  if constexpr (Exclusive)
    asm volatile("tcgen05.dealloc.exclusive.cta_group::%1.sync.aligned.b32 %0, %2;" ::"r"(first),
                 "n"(Ctas), "n"(Columns)
                 : "memory");
  else
    asm volatile("tcgen05.dealloc.cta_group::%1.sync.aligned.b32 %0, %2;" ::"r"(first), "n"(Ctas),
                 "n"(Columns)
                 : "memory");
}

/// A warp reaches only its own quarter of the lanes, and must name it.
TK_DEVICE u32 warp_lanes(u32 column, int warp) { return column + (warp % 4 * 32 << 16); }

TK_DEVICE void tmem_wait_reads() { asm volatile("tcgen05.wait::ld.sync.aligned;" ::: "memory"); }
TK_DEVICE void tmem_wait_writes() { asm volatile("tcgen05.wait::st.sync.aligned;" ::: "memory"); }

/// Where two slots overlap, a thread reads the `edge` of its `Words` early: the last ones of slot
/// 0, or the first of slot 1. Copies the `Chunk` from word `i` if it lies there, and says whether
/// it does.
template <int Words, int Chunk, class T, int Edge>
TK_DEVICE bool take_from_edge(T *to, const Tile<T, Edge> &edge, int i, int slot) {
  // Each side has constant indices, or the tile would leave its registers.
  const auto take = [&](int first) {
    TK_UNROLL
    for (int word = 0; word < Chunk; ++word) to[word] = edge[first + word];
    return true;
  };
  if (i < Edge && slot == 1) return take(i);
  return i >= Words - Edge && slot == 0 && take(i - (Words - Edge));
}

/// An operand in shared memory, in panels `Span` bytes wide, swizzled unless that is 16. They are
/// `PanelBytes` apart if K runs down them (PTX ISA, "Shared memory descriptor").
template <int Span, int PanelBytes = 16> class TensorDescriptor {
public:
  /// The mask drops the CTA's rank in its cluster, and keeps the bit that oversized memory needs.
  TK_DEVICE explicit TensorDescriptor(u32 address) : bits_(kFields | (address >> 4 & 0x7fff)) {}

  TK_DEVICE u64 at(u32 offset) const { return bits_ + (offset >> 4); }

private:
  static constexpr u64 kMode = Span == 128 ? 2 : Span == 64 ? 4 : Span == 32 ? 6 : 0;
  static constexpr u64 kFields =
      kMode << 61 | u64(1) << 46 | u64(8 * Span >> 4) << 32 | PanelBytes >> 4 << 16;

  u64 bits_;
};

/// One block of 128 rows by 4 scales, to four columns in every quarter of the lanes.
template <int Ctas> TK_DEVICE void copy_scales(u32 columns, u64 from) {
  asm volatile("tcgen05.cp.cta_group::%2.32x128b.warpx4 [%0], %1;" ::"r"(columns), "l"(from),
               "n"(Ctas)
               : "memory");
}

/// A channel with the issuer of products at one end. In a pair only the first CTA has an issuer,
/// so its barriers stand for both. A `Cluster` of several pairs may have been launched as just one.
template <int Stages, int Cluster = 1, int Ctas = 1>
class ProductChannel : public Channel<Stages, Cluster> {
  using Base = Channel<Stages, Cluster>;

public:
  using Base::Base;

  /// The `consumers` are those of a whole cluster.
  TK_DEVICE void init(u32 producers, u32 consumers) const {
    Base::init(producers, consumers * sharers() / Cluster);
  }

  TK_DEVICE void expect(int slot, u32 bytes) const {
    if (leads()) Base::expect(slot, Ctas * bytes);
  }
  TK_DEVICE void commit(int slot, u32 bytes = 0) const {
    if (leads()) Base::commit(slot, Ctas * bytes);
  }
  TK_DEVICE void release(int slot) const { Base::release(slot, sharers()); }

  /// The barrier on which both CTAs' loads are counted.
  TK_DEVICE u32 full_of_pair(int slot) const { return of_pair(Base::full(slot)); }

  /// By the math warps of both CTAs, for an operand that each has written to its own memory.
  TK_DEVICE void commit_to_pair(int slot) const {
    detail::fence_before();
    __syncwarp();
    if (elect_one())
      asm volatile(
          "mbarrier.arrive.release.cluster.shared::cluster.b64 _, [%0];" ::"r"(full_of_pair(slot))
          : "memory");
  }

  TK_DEVICE void commit_after_products(int slot) const { after_products<false>(Base::full(slot)); }
  TK_DEVICE void release_after_products(int slot) const {
    after_products<false>(Base::empty(slot));
  }
  TK_DEVICE void release_after_left_reads(int slot) const {
    after_products<true>(Base::empty(slot));
  }

protected:
  TK_DEVICE static u32 of_pair(u32 barrier) {
    return detail::in_cta(rank_in_cluster() & ~1U, barrier);
  }

private:
  static constexpr bool kSeveralPairs = Ctas == 2 && Cluster > 2;

  TK_DEVICE static bool leads() { return Ctas == 1 || blockIdx.x % Ctas == 0; }
  /// How many CTAs fill each other's slots, and their mask.
  TK_DEVICE static u32 sharers() { return kSeveralPairs ? ctas_in_cluster() : Cluster; }
  TK_DEVICE static u16 sharer_mask() {
    return kSeveralPairs ? (1 << sharers()) - 1 : neighbours<Cluster, Ctas == Cluster>();
  }

#define TK_ARRIVE(restriction)                                                                     \
  if constexpr (Cluster == 1)                                                                      \
    asm volatile("tcgen05.commit.cta_group::1.mbarrier::arrive::one" restriction                   \
                 ".shared::cluster.b64 [%0];" ::"r"(barrier)                                       \
                 : "memory");                                                                      \
  else                                                                                             \
    asm volatile("tcgen05.commit.cta_group::%2.mbarrier::arrive::one" restriction                  \
                 ".shared::cluster.multicast::cluster.b64 [%0], %1;" ::"r"(barrier),               \
                 "h"(sharer_mask()), "n"(Ctas)                                                     \
                 : "memory")

  /// A commit follows only its own thread's products, so the same lane is elected for both.
  template <bool LeftOnly> TK_DEVICE static void after_products(u32 barrier) {
    if (!elect_one()) return;
    if constexpr (LeftOnly) {
      TK_ARRIVE(".sync_restrict::shared::read::mma::a");
    } else {
      TK_ARRIVE("");
    }
  }

#undef TK_ARRIVE
};

/// One whose slots lie in tensor memory.
template <int Stages, int Cluster = 1, int Ctas = 1>
class TmemChannel : public ProductChannel<Stages, Cluster, Ctas> {
  using Base = ProductChannel<Stages, Cluster, Ctas>;

public:
  using Base::Base;

  TK_DEVICE int acquire() { return fenced(Base::acquire()); }
  TK_DEVICE int receive() { return fenced(Base::receive()); }

  TK_DEVICE void commit(int slot) const {
    detail::fence_before();
    Base::commit(slot);
  }

  TK_DEVICE void release(int slot) const {
    detail::fence_before();
    if constexpr (Ctas == 1) {
      Base::release(slot);
    } else {
      __syncwarp();
      if (elect_one()) detail::arrive_in_cluster(Base::of_pair(Base::empty(slot)));
    }
  }

private:
  TK_DEVICE static int fenced(int slot) {
    detail::fence_after();
    return slot;
  }
};

/// A channel for each group of math warps. To those warps it is their own; the issuer names one.
template <class Channel, int Groups> struct ForEachGroup : Channel {
  Channel group[Groups];

  TK_DEVICE ForEachGroup(u32 barriers, int own) : Channel(barriers + own * Channel::kBarrierBytes) {
    TK_UNROLL
    for (int g = 0; g < Groups; ++g) group[g] = Channel(barriers + g * Channel::kBarrierBytes);
  }

  TK_DEVICE void init(u32 producers, u32 consumers) const {
    TK_UNROLL
    for (int g = 0; g < Groups; ++g) group[g].init(producers, consumers);
  }
};

} // namespace tk
