// Hand-written attention for sm_90a, with a switch for each of its tricks.
// bf16 [B,H,N,D], D = 64 or 128, causal or full, any N. Writes O and the natural log-sum-exp.
//
// An "item" is one tile of query rows of one head. A block works through items with three roles:
//   loader     one thread: claims items, loads Q into a slot and streams K and V through two rings
//   storer     one thread: sends O, which the consumers leave in the item's Q slot, to global memory
//   consumers  2 to 4 warpgroups of 64 query rows each: S = Q K^T, softmax, O += P V
// Key tiles are visited last to first, so the tile that needs a mask also starts the running maximum.
#include <cuda.h>
#include <cuda_runtime.h>
#include <stdint.h>

// ---- Switches. Override with -DNAME=value; a value may depend on D and CAUSAL. ----
#ifndef TILE_M  // query rows per item, 64 per consumer warpgroup
#define TILE_M (D == 64 ? 192 : 128)
#endif
#ifndef TILE_N  // keys per tile
#define TILE_N 128
#endif
#ifndef STAGES  // depth of each of the K and V rings
#define STAGES 2
#endif
#ifndef Q_SLOTS  // 2: the next item's Q loads while this item runs
#define Q_SLOTS 2
#endif
#ifndef SPLIT_RINGS  // 0: a K stage is held until its V stage is free too
#define SPLIT_RINGS 1
#endif
// 0: wait after each product. 1: issue the next S together with this PV, wait for both. 2: wait for S only and start
// its softmax under PV. 3: as 2, and stop ptxas from moving the wait for PV above the exponentials.
#ifndef OVERLAP
#define OVERLAP 1
#endif
#ifndef PINGPONG  // warpgroups take turns to issue their products
#define PINGPONG 1
#endif
#ifndef RESCALE  // 0: every tile; 1: only if the maximum grew much; 2: no maximum unless the row sum says so
#define RESCALE 2
#endif
#ifndef SUM_LIMIT  // with RESCALE 2, a thread's sum over one tile that raises the maximum; -1 forces the worst case
#define SUM_LIMIT 0x1p30f
#endif
#ifndef Q_IN_REGS  // Q is wgmma's A operand from registers
#define Q_IN_REGS (D == 128 && TILE_M == 128 && TILE_N <= 128)
#endif
#ifndef P_IN_REGS  // 0: P goes through shared memory
#define P_IN_REGS 1
#endif
#ifndef FOLD_SCALE  // exp2's argument comes from one FMA
#define FOLD_SCALE 1
#endif
#ifndef DEFER_SUM  // row sums cross threads only after the loop
#define DEFER_SUM 1
#endif
#ifndef PEEL_MASK  // 0: every tile is masked
#define PEEL_MASK 1
#endif
#ifndef SKIP_TILES  // a warpgroup passes over tiles that lie wholly above its own diagonal
#define SKIP_TILES 1
#endif
#ifndef PERSISTENT  // 0: one block per item
#define PERSISTENT 1
#endif
#ifndef ORDER  // causal items. 0: head by head, top down; 1: longest first; 2: longest first in L2-sized groups
#define ORDER 2
#endif
#ifndef L2_MB  // K and V of one group of heads
#define L2_MB 16
#endif
#ifndef TMA_STORE  // 0: O goes from registers straight to global memory
#define TMA_STORE 1
#endif
#ifndef MOVE_REGS  // setmaxnreg
#define MOVE_REGS 1
#endif
#ifndef SPIN_LIMIT  // failed polls of an mbarrier before the kernel traps; 0: poll for ever
#define SPIN_LIMIT (1 << 22)
#endif

#define DEVICE __device__ __forceinline__
#define UNROLL _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")

namespace {

// ---- PTX. Shared memory is addressed by 32-bit offsets throughout. ----
DEVICE void bar_init(uint32_t bar, int count) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(bar), "r"(count) : "memory");
}
DEVICE void bar_arrive(uint32_t bar) { asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(bar) : "memory"); }
DEVICE void bar_arrive_per_warp(uint32_t bar) {
  asm volatile("{.reg .pred p; elect.sync _|p, ~0; @p mbarrier.arrive.shared::cta.b64 _, [%0];}" ::"r"(bar) : "memory");
}
DEVICE void bar_expect(uint32_t bar, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(bar), "r"(bytes) : "memory");
}
// The bounded spin must be one asm block: as a C++ loop around __trap() it makes ptxas spill and serialise wgmma.
DEVICE void bar_wait(uint32_t bar, uint32_t parity) {
#define POLL "mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1;"
#if SPIN_LIMIT
  asm volatile("{.reg .pred p; .reg .u32 n;" POLL "@p bra DONE; mov.u32 n, 0;"
               "AGAIN:" POLL "@p bra DONE; add.u32 n, n, 1; setp.lt.u32 p, n, %2; @p bra AGAIN; trap; DONE:}"
               ::"r"(bar), "r"(parity), "n"(SPIN_LIMIT) : "memory");
#else
  asm volatile("{.reg .pred p; AGAIN:" POLL "@!p bra AGAIN;}" ::"r"(bar), "r"(parity) : "memory");
#endif
}
DEVICE bool elect() {
  uint32_t chosen;
  asm volatile("{.reg .pred p; elect.sync _|p, ~0; selp.u32 %0, 1, 0, p;}" : "=r"(chosen));
  return chosen;
}
DEVICE void tma_load(uint32_t to, const CUtensorMap& map, int row, int head, uint32_t bar) {
  asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
               " [%0], [%1, {0, %2, 0, %3}], [%4];" ::"r"(to), "l"(&map), "r"(row), "r"(head), "r"(bar) : "memory");
}
DEVICE void tma_store(const CUtensorMap& map, int row, int head, uint32_t from) {
  asm volatile("cp.async.bulk.tensor.4d.global.shared::cta.bulk_group [%0, {0, %1, 0, %2}], [%3];"
               ::"l"(&map), "r"(row), "r"(head), "r"(from) : "memory");
}
DEVICE void fence_async() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }
DEVICE void load_matrices(uint32_t* r, uint32_t at) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]) : "r"(at) : "memory");
}
DEVICE void store_matrices(uint32_t at, const uint32_t* r) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1,%2,%3,%4};"
               ::"r"(at), "r"(r[0]), "r"(r[1]), "r"(r[2]), "r"(r[3]) : "memory");
}
DEVICE float ex2(float x) { asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x)); return x; }
DEVICE uint32_t pack(float low, float high) {
  uint32_t both;
  asm volatile("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(high), "f"(low));
  return both;
}
DEVICE float quad_sum(float x) { x += __shfl_xor_sync(~0u, x, 1); return x + __shfl_xor_sync(~0u, x, 2); }
DEVICE float quad_max(float x) { x = fmaxf(x, __shfl_xor_sync(~0u, x, 1)); return fmaxf(x, __shfl_xor_sync(~0u, x, 2)); }

DEVICE void mma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void mma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int PENDING> DEVICE void mma_wait() { asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory"); }
// Emits nothing; keeps the front end from moving uses of an accumulator across a wait or a fence.
template <int N> DEVICE void pin(float (&x)[N]) {
  UNROLL for (int i = 0; i < N; ++i) asm volatile("" : "+f"(x[i])::"memory");
}

// Tiles are panels of [rows][64 columns] in the 128-byte swizzle. A descriptor's high word is then constant
// (8-row groups 1024 bytes apart); its low word holds the address and, for an MN-major operand, the panel stride.
constexpr uint32_t DESC_HIGH = 1u << 30 | 1024 >> 4;
DEVICE uint32_t desc(uint32_t at, uint32_t panel_bytes = 16) { return ((at & 0x3ffff) >> 4) + (panel_bytes >> 4 << 16); }

// This lane's ldmatrix or stmatrix address for 16-column slice c of a warpgroup's 64 rows.
DEVICE uint32_t slice(uint32_t tile, int c, uint32_t panel_bytes = 8192) {
  const uint32_t lane = threadIdx.x % 32, row = threadIdx.x / 32 % 4 * 16 + lane % 16;
  return tile + c / 4 * panel_bytes + ((row * 128 + (lane / 16 ^ lane % 8) * 16) ^ c % 4 * 32);
}

// mma<MN_MAJOR_B, ADD>(d, a, b): d (+)= A B, 64 x N x 16, with A a descriptor or four registers.
// The numbers after REGS are the asm operand positions of what follows the accumulators.
#define F4(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3])
#define F8(i) F4(i), F4(i + 4)
#define F32(i) F8(i), F8(i + 8), F8(i + 16), F8(i + 24)
#define TEN(t) ",%" #t "0,%" #t "1,%" #t "2,%" #t "3,%" #t "4,%" #t "5,%" #t "6,%" #t "7,%" #t "8,%" #t "9"
#define R30 "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9" TEN(1) TEN(2)
#define R80 R30 TEN(3) TEN(4) TEN(5) TEN(6) TEN(7)
#define WGMMA(N, REGS) "wgmma.mma_async.sync.aligned.m64n" #N "k16.f32.bf16.bf16 {" REGS "}, "
#define DEFINE_MMA(N, REGS, B, HIGH, TRANS, ADD, A0, A1, A2, A3, ...)                                                 \
  template <int T, int S> DEVICE void mma(float (&d)[N / 2], uint32_t a, uint32_t b) {                                \
    asm volatile("{.reg .b64 a, b; mov.b64 a, {%" #A0 ",%" #HIGH "}; mov.b64 b, {%" #B ",%" #HIGH "};"                \
                 WGMMA(N, REGS) "a, b, %" #ADD ", 1, 1, 0, %" #TRANS ";}"                                             \
                 : __VA_ARGS__ : "r"(b), "n"(DESC_HIGH), "n"(T), "n"(S), "r"(a));                                     \
  }                                                                                                                   \
  template <int T, int S> DEVICE void mma(float (&d)[N / 2], const uint32_t* a, uint32_t b) {                         \
    asm volatile("{.reg .b64 b; mov.b64 b, {%" #B ",%" #HIGH "};"                                                     \
                 WGMMA(N, REGS) "{%" #A0 ",%" #A1 ",%" #A2 ",%" #A3 "}, b, %" #ADD ", 1, 1, %" #TRANS ";}"            \
                 : __VA_ARGS__ : "r"(b), "n"(DESC_HIGH), "n"(T), "n"(S), "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3])); \
  }
DEFINE_MMA(64, R30 ",%30,%31", 32, 33, 34, 35, 36, 37, 38, 39, F32(0))
DEFINE_MMA(96, R30 TEN(3) ",%40,%41,%42,%43,%44,%45,%46,%47", 48, 49, 50, 51, 52, 53, 54, 55, F32(0), F8(32), F8(40))
DEFINE_MMA(128, R30 TEN(3) TEN(4) TEN(5) ",%60,%61,%62,%63", 64, 65, 66, 67, 68, 69, 70, 71, F32(0), F32(32))
DEFINE_MMA(160, R80, 80, 81, 82, 83, 84, 85, 86, 87, F32(0), F32(32), F8(64), F8(72))
DEFINE_MMA(176, R80 ",%80,%81,%82,%83,%84,%85,%86,%87", 88, 89, 90, 91, 92, 93, 94, 95, F32(0), F32(32), F8(64), F8(72), F8(80))
DEFINE_MMA(192, R80 TEN(8) ",%90,%91,%92,%93,%94,%95", 96, 97, 98, 99, 100, 101, 102, 103, F32(0), F32(32), F32(64))

// Views [heads][n][d] as [heads][d/64][n][64], so one copy fills every panel of a tile. Rows past n read as zero.
bool tensor_map(CUtensorMap* map, const void* data, int heads, int n, int d, int rows) {
  static const auto encode = [] {
    void* entry = nullptr;
    cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &entry, 12000, cudaEnableDefault, nullptr);
    return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(entry);
  }();
  const cuuint64_t sizes[] = {64, cuuint64_t(n), cuuint64_t(d / 64), cuuint64_t(heads)};
  const cuuint64_t strides[] = {2ull * d, 128, 2ull * d * n};
  const cuuint32_t box[] = {64, cuuint32_t(rows), cuuint32_t(d / 64), 1}, steps[] = {1, 1, 1, 1};
  return encode && encode(map, CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, 4, const_cast<void*>(data), sizes, strides, box, steps,
                          CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                          CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE) == CUDA_SUCCESS;
}

int grid_size(int items) {
  int device = 0, sms = 0;
  cudaGetDevice(&device);
  cudaDeviceGetAttribute(&sms, cudaDevAttrMultiProcessorCount, device);
  return PERSISTENT ? min(items, sms) : items;
}

// Splits the heads into the fewest equal groups that each keep within a share of L2.
int heads_per_group(int heads, size_t head_bytes, size_t megabytes) {
  const int fit = max(1, int((megabytes << 20) / head_bytes)), groups = (heads + fit - 1) / fit;
  return (heads + groups - 1) / groups;
}

}  // namespace

#ifndef PRIMITIVES_ONLY  // attention_backward.cu shares everything above
namespace {

// ---- The plan: sizes, the shared-memory map and the order of items. ----
struct Params {
  CUtensorMap q, k, v, o;
  uint32_t* o_pairs;
  float* lse;
  unsigned* counter;  // zero between launches
  int n, heads, row_tiles, group;
  float scale_log2;
};
struct Item { int head, row; };  // head < 0: no more work

template <int D, bool CAUSAL> struct Plan {
  static constexpr int BM = TILE_M, BN = TILE_N, WGS = BM / 64, RING = STAGES, SLOTS = Q_SLOTS;
  static constexpr int THREADS = 128 * (WGS + 1);
  static constexpr int WG_Q_BYTES = 64 * D * 2, KV_BYTES = BN * D * 2, WG_P_BYTES = P_IN_REGS ? 0 : (BN + 63) / 64 * 8192;
  static constexpr int K_AT = SLOTS * WGS * WG_Q_BYTES, V_AT = K_AT + RING * KV_BYTES, P_AT = V_AT + RING * KV_BYTES;
  static constexpr int BARS_AT = P_AT + WGS * WG_P_BYTES, BYTES = BARS_AT + 32 * (RING + SLOTS);
  static constexpr int PRODUCER_REGS = WGS == 3 ? 32 : 24, CONSUMER_REGS = WGS == 2 ? 240 : WGS == 3 ? 160 : 112;
  static_assert(BYTES <= 227 * 1024, "the tiles exceed shared memory");

  // Buffers and barriers are named by a running count: i for items, t for key tiles.
  uint32_t base;
  DEVICE uint32_t q(uint32_t i, int wg) const { return base + (i % SLOTS * WGS + wg) * WG_Q_BYTES; }
  DEVICE uint32_t k(uint32_t t) const { return base + K_AT + t % RING * KV_BYTES; }
  DEVICE uint32_t v(uint32_t t) const { return base + V_AT + t % RING * KV_BYTES; }
  DEVICE uint32_t k_full(uint32_t t) const { return base + BARS_AT + t % RING * 32; }
  DEVICE uint32_t v_full(uint32_t t) const { return k_full(t) + 8; }
  DEVICE uint32_t k_free(uint32_t t) const { return k_full(t) + 16; }
  DEVICE uint32_t v_free(uint32_t t) const { return k_full(t) + 24; }
  DEVICE uint32_t q_full(uint32_t i) const { return base + BARS_AT + (RING + i % SLOTS) * 32; }
  DEVICE uint32_t q_free(uint32_t i) const { return q_full(i) + 8; }
  DEVICE uint32_t o_full(uint32_t i) const { return q_full(i) + 16; }
  DEVICE Item& item(uint32_t i) const { return *static_cast<Item*>(__cvta_shared_to_generic(q_full(i) + 24)); }
  DEVICE static uint32_t tile_lap(uint32_t t) { return t / RING & 1; }
  DEVICE static uint32_t item_lap(uint32_t i) { return i / SLOTS & 1; }
  DEVICE static int idle_warpgroups(Item item) { return max(0, -item.row) / 64; }
  DEVICE static int last_tile(int row_end, int n) { return uint32_t((CAUSAL ? min(row_end, n) : n) - 1) / BN; }

  // Row tiles are cut from the bottom, so the short one, with rows below zero, is also the cheapest causal one.
  DEVICE static Item decode(uint32_t index, const Params& p) {
    if (index >= p.heads * p.row_tiles) return {-1, 0};
    uint32_t first = index / (p.group * p.row_tiles) * p.group, size = min(p.group, p.heads - first);
    uint32_t within = index - first * p.row_tiles, from_bottom = within / size;
    if (ORDER == 0) from_bottom = p.row_tiles - 1 - from_bottom;
    return {int(first + within % size), (p.n + 63) / 64 * 64 - BM * int(from_bottom + 1)};
  }
};

// ---- Producers. ----
template <int D, bool CAUSAL> DEVICE void loader(Plan<D, CAUSAL> sm, const Params& p) {
  using P = Plan<D, CAUSAL>;
  auto fill = [&](uint32_t to, const CUtensorMap& map, Item from, uint32_t full, uint32_t free, uint32_t lap) {
    bar_wait(free, lap ^ 1), bar_expect(full, P::KV_BYTES), tma_load(to, map, from.row, from.head, full);
  };
  uint32_t t = 0, index = blockIdx.x;
  Item owed = {-1, 0};  // V runs one tile behind K, which is the order the consumers want them in
  auto load_owed_v = [&] {
    if (owed.head >= 0) fill(sm.v(t - 1), p.v, owed, sm.v_full(t - 1), sm.v_free(t - 1), P::tile_lap(t - 1));
    owed.head = -1;
  };
  for (uint32_t i = 0;; ++i) {
    const Item item = P::decode(index, p);
    if (P::SLOTS == 1) load_owed_v();
    bar_wait(sm.q_free(i), P::item_lap(i) ^ 1);
    sm.item(i) = item;
    if (item.head < 0) { bar_arrive(sm.q_full(i)); break; }
    const int idle = P::idle_warpgroups(item);
    bar_expect(sm.q_full(i), (P::WGS - idle) * P::WG_Q_BYTES);
    ROLLED for (int wg = idle; wg < P::WGS; ++wg) tma_load(sm.q(i, wg), p.q, item.row + 64 * wg, item.head, sm.q_full(i));
    ROLLED for (int j = P::last_tile(item.row + P::BM, p.n); j >= 0; --j) {
      // Claim late, for balance. There is one claim per item in all, so the counter wraps back to zero.
      if (j == 0) index = PERSISTENT ? gridDim.x + atomicInc(p.counter, p.heads * p.row_tiles - 1) : ~0u;
      fill(sm.k(t), p.k, {item.head, j * P::BN}, sm.k_full(t), sm.k_free(t), P::tile_lap(t));
      load_owed_v();
      owed = {item.head, j * P::BN}, ++t;
    }
  }
  load_owed_v();
}

template <int D, bool CAUSAL> DEVICE void storer(Plan<D, CAUSAL> sm, const Params& p) {
  using P = Plan<D, CAUSAL>;
  for (uint32_t i = 0;; ++i) {
    bar_wait(sm.q_full(i), P::item_lap(i));
    const Item item = sm.item(i);
    if (item.head < 0) return;
    bar_wait(sm.o_full(i), P::item_lap(i));
    ROLLED for (int wg = P::idle_warpgroups(item); wg < P::WGS; ++wg)
      tma_store(p.o, item.row + 64 * wg, item.head, sm.q(i, wg));
    asm volatile("cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;" ::: "memory");
    bar_arrive(sm.q_free(i));
  }
}

// ---- Consumers. ----
// Accumulator element e of a thread is in its warp's row lane/4 + 8*(e/2%2), column 8*(e/4) + 2*(lane%4) + e%2.
template <int D, bool CAUSAL> struct Consumer {
  using P = Plan<D, CAUSAL>;
  static constexpr int BN = P::BN, NS = BN / 2;
  static constexpr float SLACK = 8;    // with RESCALE 1, log2 of how far P may exceed 1
  struct Stats { float m[2], l[2]; };  // per row: reference maximum in log2 units; this thread's part of the sum

  const P sm;
  const Params& p;
  const int wg, lane = threadIdx.x % 32, warp_row = threadIdx.x / 32 % 4 * 16;
  uint32_t t = 0, i = 0;  // key tiles and items so far
  float o[D / 2];
  uint32_t prob[NS / 2], q[D / 4];
  Stats stats;

  DEVICE Consumer(P sm, const Params& p, int wg) : sm(sm), p(p), wg(wg) {}
  DEVICE void take_turn() { if (PINGPONG) asm volatile("bar.sync %0, 256;" ::"r"(1 + wg) : "memory"); }
  DEVICE void pass_turn() { if (PINGPONG) asm volatile("bar.arrive %0, 256;" ::"r"(wg + 1 == P::WGS ? 1 : 2 + wg) : "memory"); }
  DEVICE void await_k(uint32_t tile) { bar_wait(sm.k_full(tile), P::tile_lap(tile)); }
  DEVICE void await_v(uint32_t tile) { bar_wait(sm.v_full(tile), P::tile_lap(tile)); }
  DEVICE void free_k(uint32_t tile) { if (SPLIT_RINGS) bar_arrive_per_warp(sm.k_free(tile)); }
  DEVICE void free_v(uint32_t tile) {
    if (!SPLIT_RINGS) bar_arrive_per_warp(sm.k_free(tile));
    bar_arrive_per_warp(sm.v_free(tile));
  }
  DEVICE void free_slot() { bar_arrive_per_warp(TMA_STORE ? sm.o_full(i) : sm.q_free(i)); }
  DEVICE uint32_t p_tile() const { return sm.base + P::P_AT + wg * P::WG_P_BYTES; }

  // Descriptors count 16-byte units: 16 columns on is +2 within a panel, 16 rows on is +128.
  DEVICE void issue_qk(float (&s)[NS]) {
    const uint32_t a = desc(sm.q(i, wg)), b = desc(sm.k(t));
    mma_fence();
    UNROLL for (int c = 0; c < D / 16; ++c) {
      const uint32_t ac = a + c / 4 * 512 + c % 4 * 2, bc = b + c / 4 * BN * 8 + c % 4 * 2;
      if (Q_IN_REGS) c ? mma<0, 1>(s, q + 4 * c, bc) : mma<0, 0>(s, q, bc);
      else c ? mma<0, 1>(s, ac, bc) : mma<0, 0>(s, ac, bc);
    }
    mma_commit();
  }

  DEVICE void issue_pv() {
    const uint32_t b = desc(sm.v(t - 1), BN * 128);
    await_v(t - 1);
    mma_fence();
    UNROLL for (int c = 0; c < BN / 16; ++c) {
      if (P_IN_REGS) mma<1, 1>(o, prob + 4 * c, b + c * 128);
      else mma<1, 1>(o, desc(p_tile()) + c / 4 * 512 + c % 4 * 2, b + c * 128);
    }
    mma_commit();
  }

  DEVICE void retire_pv() { mma_wait<0>(), pin(o), free_v(t - 1); }

  DEVICE void mask(float (&s)[NS], int row, int key) {
    if (PEEL_MASK && !CAUSAL && key + BN <= p.n) return;
    const int end = (CAUSAL ? row + warp_row + lane / 4 + 1 : p.n) - key - lane % 4 * 2;
    UNROLL for (int e = 0; e < NS; ++e)
      if (e / 4 * 8 + e % 2 - (CAUSAL ? e / 2 % 2 * 8 : 0) >= end) s[e] = -INFINITY;
  }

  // Raises the reference maximum to cover s, and says so. If LAZY, only when some row of the warp outgrew the slack.
  template <bool LAZY> DEVICE bool raise(const float (&s)[NS], float (&shrink)[2]) {
    float part[4] = {s[0], s[1], s[2], s[3]};
    UNROLL for (int e = 4; e < NS; ++e) part[e % 4] = fmaxf(part[e % 4], s[e]);
    const float top[2] = {fmaxf(part[0], part[1]) * p.scale_log2, fmaxf(part[2], part[3]) * p.scale_log2};
    if (LAZY && !__any_sync(~0u, fmaxf(top[0] - stats.m[0], top[1] - stats.m[1]) > SLACK)) return false;
    UNROLL for (int r = 0; r < 2; ++r) {
      const float m = fmaxf(stats.m[r], quad_max(top[r]));
      shrink[r] = ex2(stats.m[r] - m);
      stats.m[r] = m, stats.l[r] *= shrink[r];
    }
    return true;
  }

  DEVICE void exponentiate(const float (&s)[NS], float (&w)[NS], float (&sum)[2]) {
    float part[4];
    UNROLL for (int e = 0; e < NS; ++e) {
      const float m = stats.m[e / 2 % 2];
      w[e] = ex2(FOLD_SCALE ? fmaf(s[e], p.scale_log2, -m) : __fmul_rn(s[e], p.scale_log2) - m);
      part[e % 4] = e < 4 ? w[e] : part[e % 4] + w[e];
    }
    sum[0] = part[0] + part[1], sum[1] = part[2] + part[3];
  }

  // Two neighbouring 8-column accumulator blocks are exactly one 16-column A fragment: no data crosses lanes.
  template <int N> DEVICE static void narrow(const float (&x)[2 * N], uint32_t (&pairs)[N]) {
    UNROLL for (int e = 0; e < N; ++e) pairs[e] = pack(x[2 * e], x[2 * e + 1]);
  }

  DEVICE void finish(Item item) {
    const int row = item.row + 64 * wg + warp_row + lane / 4;
    const size_t at = size_t(item.head) * p.n + row;
    float inverse[2];
    UNROLL for (int r = 0; r < 2; ++r) {
      const float l = DEFER_SUM ? quad_sum(stats.l[r]) : stats.l[r];
      inverse[r] = __fdividef(1, l);
      if (lane % 4 == 0 && row + 8 * r < p.n) p.lse[at + 8 * r] = (stats.m[r] + __log2f(l)) * 0.69314718f;
    }
    UNROLL for (int c = 0; c < D / 16; ++c) {
      uint32_t pairs[4];
      UNROLL for (int e = 0; e < 4; ++e) {
        pairs[e] = pack(o[8 * c + 2 * e] * inverse[e % 2], o[8 * c + 2 * e + 1] * inverse[e % 2]);
        if (!TMA_STORE && row + e % 2 * 8 < p.n)
          p.o_pairs[(at + e % 2 * 8) * (D / 2) + 8 * c + e / 2 * 4 + lane % 4] = pairs[e];
      }
      if (TMA_STORE) store_matrices(slice(sm.q(i, wg), c), pairs);
    }
    if (TMA_STORE) fence_async(), __syncwarp(), free_slot();
  }

  // One trip of the skewed loop: S and softmax for key tile j and, unless it is the FIRST, PV for the tile before it.
  template <bool FIRST, bool MASKED> DEVICE void step(int row, int j) {
    constexpr bool GUESS = RESCALE == 2 && !FIRST, UNDER_PV = !FIRST && OVERLAP >= 2;
    float s[NS], w[NS], shrink[2], sum[2];
    uint32_t next_prob[NS / 2];

    await_k(t);
    if (!FIRST) pin(o);
    take_turn();
    if (!FIRST && OVERLAP == 0) issue_pv(), retire_pv();
    issue_qk(s);
    if (!FIRST && OVERLAP > 0) issue_pv();
    pass_turn();
    mma_wait<!FIRST && OVERLAP != 0>(), pin(s), free_k(t);
    if (!FIRST && OVERLAP == 1) retire_pv();

    if (MASKED) mask(s, row, j * BN);
    if (FIRST) stats = {{-1e30f, -1e30f}, {0, 0}};  // finite, so a wholly masked row needs no special case
    bool raised = !GUESS && raise<RESCALE == 1 && !FIRST>(s, shrink);
    exponentiate(s, w, sum);
    if (GUESS) {  // the old maximum was a guess; s is still intact if it proves too low
      narrow(w, next_prob);
      if (__builtin_expect(__any_sync(~0u, fmaxf(sum[0], sum[1]) > SUM_LIMIT), 0)) {
        raised = raise<false>(s, shrink);
        exponentiate(s, w, sum);
        narrow(w, next_prob);
      }
    }
    UNROLL for (int r = 0; r < 2; ++r) stats.l[r] += DEFER_SUM ? sum[r] : quad_sum(sum[r]);

    if (UNDER_PV) {
      if (!GUESS) pin(w);
      if (OVERLAP == 3)  // never traps, but starts a basic block, which the wait cannot leave
        asm volatile("{.reg .pred p; setp.lt.s32 p, %0, 0; @p trap;}" ::"r"(p.heads) : "memory");
      retire_pv();
    }
    // Under PV a plain copy would be coalesced into the registers that PV is reading (C7513); n >> 31 is zero.
    if (GUESS) UNROLL for (int e = 0; e < NS / 2; ++e) prob[e] = UNDER_PV ? next_prob[e] ^ p.n >> 31 : next_prob[e];
    else narrow(w, prob);
    if (!P_IN_REGS) {
      UNROLL for (int c = 0; c < BN / 16; ++c) store_matrices(slice(p_tile(), c), prob + 4 * c);
      fence_async(), __syncwarp();
    }
    if (FIRST) UNROLL for (float& x : o) x = 0;
    else if (raised) UNROLL for (int e = 0; e < D / 2; ++e) o[e] *= shrink[e / 2 % 2];
    ++t;
  }

  DEVICE void run() {
    constexpr bool MORE_MASKS = !PEEL_MASK || (CAUSAL && (BN % 64 || !SKIP_TILES));
    if (wg == P::WGS - 1) pass_turn();
    for (;; ++i) {
      bar_wait(sm.q_full(i), P::item_lap(i));
      const Item item = {__shfl_sync(~0u, sm.item(i).head, 0), __shfl_sync(~0u, sm.item(i).row, 0)};
      if (item.head < 0) return;
      const int row = item.row + 64 * wg, last = P::last_tile(item.row + P::BM, p.n);
      int j = row < 0 ? -1 : SKIP_TILES ? P::last_tile(row + 64, p.n) : last;
      // Every warpgroup takes one turn and frees one stage per key tile, whether it uses the tile or not.
      ROLLED for (int skip = last - j; skip > 0; --skip, ++t)
        take_turn(), pass_turn(), await_k(t), free_k(t), await_v(t), free_v(t);
      if (j < 0) { free_slot(); continue; }

      if (Q_IN_REGS) UNROLL for (int c = 0; c < D / 16; ++c) load_matrices(q + 4 * c, slice(sm.q(i, wg), c));
      step<true, true>(row, j--);
      if (MORE_MASKS) ROLLED for (; j >= 0 && (!PEEL_MASK || (j + 1) * BN > row); --j) step<false, true>(row, j);
      if (PEEL_MASK) ROLLED for (; j >= 0; --j) step<false, false>(row, j);
      if (!TMA_STORE) free_slot();
      pin(o), issue_pv(), retire_pv();
      finish(item);
    }
  }
};

template <int D, bool CAUSAL>
__global__ __launch_bounds__(Plan<D, CAUSAL>::THREADS, 1) void attention(const __grid_constant__ Params p) {
  using P = Plan<D, CAUSAL>;
  extern __shared__ __align__(1024) char shared[];
  const P sm{uint32_t(__cvta_generic_to_shared(shared))};
  const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0);  // the shuffle tells ptxas that it is uniform
  if (threadIdx.x == 0) {
    constexpr int WARPS = 4 * P::WGS;
    for (int t = 0; t < P::RING; ++t)
      bar_init(sm.k_full(t), 1), bar_init(sm.v_full(t), 1), bar_init(sm.k_free(t), WARPS), bar_init(sm.v_free(t), WARPS);
    for (int i = 0; i < P::SLOTS; ++i)
      bar_init(sm.q_full(i), 1), bar_init(sm.o_full(i), WARPS), bar_init(sm.q_free(i), TMA_STORE ? 1 : WARPS);
    fence_async();
  }
  __syncthreads();
  if (warp < 4) {
    if (MOVE_REGS) asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(P::PRODUCER_REGS));
    if (warp == 0 && elect()) loader(sm, p);
    if (TMA_STORE && warp == 1 && elect()) storer(sm, p);
  } else {
    if (MOVE_REGS) asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(P::CONSUMER_REGS));
    Consumer<D, CAUSAL>(sm, p, warp / 4 - 1).run();
  }
}

// ---- Host. ----
template <int D, bool CAUSAL> int launch(const void* q, const void* k, const void* v, Params p, cudaStream_t stream) {
  using P = Plan<D, CAUSAL>;
  if (!tensor_map(&p.q, q, p.heads, p.n, D, 64) || !tensor_map(&p.o, p.o_pairs, p.heads, p.n, D, 64) ||
      !tensor_map(&p.k, k, p.heads, p.n, D, P::BN) || !tensor_map(&p.v, v, p.heads, p.n, D, P::BN))
    return cudaErrorInvalidValue;
  p.row_tiles = (p.n + P::BM - 1) / P::BM;
  p.group = !CAUSAL || ORDER == 0 ? 1 : ORDER == 1 ? p.heads : heads_per_group(p.heads, size_t(p.n) * D * 4, L2_MB);
  cudaFuncSetAttribute(attention<D, CAUSAL>, cudaFuncAttributeMaxDynamicSharedMemorySize, P::BYTES);
  attention<D, CAUSAL><<<grid_size(p.heads * p.row_tiles), P::THREADS, P::BYTES, stream>>>(p);
  return cudaGetLastError();
}

}  // namespace

// q, k, v, o: contiguous bf16 [heads = B*H][n][d]. lse: float [heads][n]. scale > 0. counter: one word of device
// memory, zeroed once, not shared by concurrent launches. Returns a cudaError_t. -DONLY_D=64 or 128 builds half.
extern "C" int attention_forward(const void* q, const void* k, const void* v, void* o, float* lse, unsigned* counter,
                                 int heads, int n, int d, int causal, float scale, cudaStream_t stream) {
  if (heads <= 0 || n <= 0 || !(scale > 0)) return cudaErrorInvalidValue;
  const Params p{{}, {}, {}, {}, static_cast<uint32_t*>(o), lse, counter, n, heads, 0, 0, scale * 1.44269504f};
#if ONLY_D != 128
  if (d == 64) return causal ? launch<64, true>(q, k, v, p, stream) : launch<64, false>(q, k, v, p, stream);
#endif
#if ONLY_D != 64
  if (d == 128) return causal ? launch<128, true>(q, k, v, p, stream) : launch<128, false>(q, k, v, p, stream);
#endif
  return cudaErrorInvalidValue;
}
#endif  // PRIMITIVES_ONLY
