// What surrounds the matrix instructions. Each kernel's file defines the shapes that it uses.
#pragma once

#include "tk/threads.cuh"
#include "tk/tile.cuh"

/// Eight accumulator registers as operands of an asm statement.
#define TK_EIGHT(constraint, d, i)                                                                 \
  constraint(d[i]), constraint(d[i + 1]), constraint(d[i + 2]), constraint(d[i + 3]),              \
      constraint(d[i + 4]), constraint(d[i + 5]), constraint(d[i + 6]), constraint(d[i + 7])
/// Four words as inputs.
#define TK_FOUR(a, i) "r"((a)[i]), "r"((a)[i + 1]), "r"((a)[i + 2]), "r"((a)[i + 3])

namespace tk {

/// A wgmma operand in shared memory, in swizzled panels `Span` bytes wide. `PanelBytes` apart if K
/// runs down them, else 0 (PTX ISA, "Matrix Descriptor Format").
template <int Span, int PanelBytes = 0> class Descriptor {
public:
  /// The mask drops the CTA's rank in its cluster from the address.
  TK_DEVICE explicit Descriptor(u32 address)
      : low_(((address & 0x3ffff) >> 4) + (PanelBytes >> 4 << 16)) {
    // Otherwise NVVM hoists every step's descriptor out of a loop, and ptxas spills them.
    asm volatile("" : "+r"(low_));
  }

  TK_DEVICE u64 at(u32 offset) const {
    constexpr u64 kMode = Span == 128 ? 1 : Span == 64 ? 2 : 3;
    return kMode << 62 | u64(8 * Span >> 4) << 32 | (low_ + (offset >> 4));
  }

private:
  u32 low_;
};

TK_DEVICE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
TK_DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int Pending> TK_DEVICE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

namespace detail {
TK_DEVICE void pin(f32 &x) { asm volatile("" : "+f"(x)::"memory"); }
TK_DEVICE void pin(i32 &x) { asm volatile("" : "+r"(x)::"memory"); }
TK_DEVICE void pin(u32 &x) { asm volatile("" : "+r"(x)::"memory"); }
TK_DEVICE void pin(tf32 &x) { pin(x.bits); }
} // namespace detail

/// Emits nothing, but keeps work on the tile from moving across a fence or a wait.
/// NVVM does not always unroll a range-based loop, which would leave the tile in local memory.
template <class T, int N> TK_DEVICE void pin(Tile<T, N> &tile) {
  if constexpr (is_packed<T>) {
    TK_UNROLL
    for (int i = 0; i * tile.kPerWord < N; ++i) detail::pin(tile.words[i]);
  } else {
    TK_UNROLL
    for (int i = 0; i < N; ++i) detail::pin(tile.values[i]);
  }
}

/// Changes nothing, but not even ptxas can tell.
template <class T, int N> TK_DEVICE void touch(Tile<T, N> &tile) {
  const u32 zero = threadIdx.z;
  TK_UNROLL
  for (int i = 0; i < N; ++i)
    if constexpr (!is_packed<T>)
      tile.values[i] = from_bits<T>(to_bits(tile.values[i]) ^ zero);
    else if (i % tile.kPerWord == 0)
      tile.words[i / tile.kPerWord] ^= zero;
  pin(tile);
}

/// Keeps both compilers from leaving the narrow elements loaded so far in a register each.
template <class T, int N> TK_DEVICE void pack_now(Tile<T, N> &tile, bool now) {
  if (now) pin(tile);
  settle(now);
}

} // namespace tk
