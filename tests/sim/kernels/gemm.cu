// A hand-written bf16 GEMM for sm_90a, with a switch for each of its tricks.
//
//   C[M,N] = A[M,K] * B[N,K]^T   row-major, f32 accumulation, any M, N % 8 == 0, K % 8 == 0
//
// A CTA is one producer thread and two consumer warpgroups around a ring of shared-memory stages,
// each holding a 64-wide k step of A and B. `full[s]` counts the TMA bytes that land in stage s;
// `empty[s]` counts the consumer warps, across the cluster, whose wgmmas have finished reading it.
#include <cuda.h>
#include <cuda_bf16.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <functional>

using bf16 = __nv_bfloat16;
using u32 = uint32_t;
using u64 = uint64_t;
#define DEVICE __device__ __forceinline__
#define UNROLL _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")
#define CHECK(call) \
  do { if (int e = int(call)) printf("line %d: error %d in %s\n", __LINE__, e, #call), exit(1); } while (0)
__host__ __device__ constexpr int cdiv(int a, int b) { return (a + b - 1) / b; }

// ---- Configuration ------------------------------------------------------------------------------

enum Switch : u32 {
  PingPong = 1 << 0,         // each consumer takes whole tiles in turn, instead of half of every tile
  StreamB = 1 << 1,          // B is read only once: load it evict-first
  MnMajorB = 1 << 2,         // B is stored [K,N]
  NoDefer = 1 << 3,          // store a tile at once, instead of under the next tile's first k steps
  NoTmaStore = 1 << 4,       // st.global straight from the accumulator layout
  NoInFlight = 1 << 5,       // wait for every wgmma group before issuing the next
  NoSetmaxnreg = 1 << 6,     // every warp keeps its 168 registers
  NoPersist = 1 << 7,        // one CTA per tile
  NoBalance = 1 << 8,        // use every SM, even when fewer need no more waves
  NoOrder = 1 << 9,          // tiles in row-major order
  NoReverse = 1 << 10,       // every tile walks K upwards
  NoPdl = 1 << 11,           // no programmatic dependent launch
  ClusterRelease = 1 << 12,  // a pitfall: free stages with .release.cluster arrivals
  Swizzle64 = 1 << 13, Swizzle32 = 1 << 14, NoSwizzle = 1 << 15,
};

// A CTA computes BM x BN tiles; a cluster is CM x CN CTAs on adjacent tiles.
template <int BM_, int BN_, int CM_, int CN_, u32 SWITCHES = 0, int MAX_STAGES = 8>
struct Config {
  static constexpr int BM = BM_, BN = BN_, BK = 64, CM = CM_, CN = CN_, CLUSTER = CM * CN;
  __host__ __device__ static constexpr bool has(u32 s) { return SWITCHES & s; }
  static constexpr int SHARERS = has(PingPong) ? 1 : 2;  // consumer warpgroups on one tile
  static constexpr int SLABS = BM / SHARERS / 64;        // 64-row accumulators per consumer
  static constexpr int CHUNKS = SLABS * BN / 64;         // 16x64 pieces of C per consumer warp
  static constexpr bool DEFER = !has(PingPong | NoDefer | NoTmaStore | NoSetmaxnreg | NoPersist);
  // What one TMA load of an operand moves: this many rows of SPAN bytes, the width of the swizzle.
  static constexpr int A_BOX_ROWS = BM / CN, B_BOX_ROWS = (has(MnMajorB) ? BK : BN) / CM;
  static constexpr int SPAN = has(NoSwizzle) ? 16 : has(Swizzle32) ? 32 : has(Swizzle64) ? 64 : 128;
  static constexpr int A_BYTES = BM * BK * 2, STAGE_BYTES = (BM + BN) * BK * 2;
  static constexpr int CHUNK_BYTES = 16 * 64 * 2, STAGING_BYTES = 8 * 2 * CHUNK_BYTES;
  static constexpr int STAGES = std::min(MAX_STAGES, (227 * 1024 - STAGING_BYTES - 256) / STAGE_BYTES);
  static constexpr int SMEM_BYTES = STAGES * STAGE_BYTES + STAGING_BYTES + 256;
};

// ---- PTX ----------------------------------------------------------------------------------------

DEVICE bool elect_one() {
  u32 elected;
  asm volatile("{.reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p;}" : "=r"(elected));
  return elected;
}
DEVICE void bar_init(u32 bar, u32 arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(bar), "r"(arrivals) : "memory");
}
DEVICE void bar_arrive(u32 bar) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(bar) : "memory");
}
template <bool CLUSTER_SCOPE> DEVICE void bar_arrive_at(u32 bar, u32 rank) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(bar) : "r"(rank));
  if (CLUSTER_SCOPE) asm volatile("mbarrier.arrive.release.cluster.shared::cluster.b64 _, [%0];" ::"r"(bar) : "memory");
  else asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(bar) : "memory");
}
DEVICE void bar_arrive_expect(u32 bar, u32 bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(bar), "r"(bytes) : "memory");
}
// Returns once the phase of this parity is complete; traps after about a second. Keep it one asm
// block: as a C++ loop around __trap(), it makes ptxas spill in the consumers.
DEVICE void bar_wait(u32 bar, u32 parity) {
  asm volatile("{.reg .pred p; .reg .u64 limit, now;\n"
               "mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @p bra DONE;\n"
               "mov.u64 limit, %%clock64; add.u64 limit, limit, 2000000000;\n"
               "SPIN: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @p bra DONE;\n"
               "mov.u64 now, %%clock64; setp.lt.u64 p, now, limit; @p bra SPIN; trap;\n"
               "DONE:}" ::"r"(bar), "r"(parity) : "memory");
}

// With MULTICAST the box lands at `dst`, and is counted on `bar`, in every CTA of `mask`.
template <bool MULTICAST, bool EVICT_FIRST = false>
DEVICE void tma_load(u32 dst, const CUtensorMap& map, int col, int row, u32 bar, uint16_t mask) {
  u64 policy = 0;
  if (EVICT_FIRST) asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
#define LOAD(OPTIONS, OPERANDS)                                                                      \
  asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes" OPTIONS \
               " [%0], [%1, {%2, %3}], [%4]" OPERANDS ";"                                            \
               ::"r"(dst), "l"(&map), "r"(col), "r"(row), "r"(bar), "h"(mask), "l"(policy) : "memory")
  if (MULTICAST && EVICT_FIRST) LOAD(".multicast::cluster.L2::cache_hint", ", %5, %6");
  else if (MULTICAST) LOAD(".multicast::cluster", ", %5");
  else if (EVICT_FIRST) LOAD(".L2::cache_hint", ", %6");
  else LOAD("", "");
}
DEVICE void tma_store(const CUtensorMap& map, int col, int row, u32 src) {
  asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];\n"
               "cp.async.bulk.commit_group;" ::"l"(&map), "r"(col), "r"(row), "r"(src) : "memory");
}
template <int PENDING> DEVICE void tma_store_wait_read() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(PENDING) : "memory");
}

// wgmma descriptor of k16 slice `j` of a ROWS x 64 operand tile whose first row is at `addr`.
// K-major, a box is ROWS rows of SPAN bytes of k; MN-major, it is 64 k-rows of SPAN bytes of m or n.
template <int SPAN, int ROWS, bool MN_MAJOR = false> DEVICE u64 descriptor(u32 addr, int j) {
  static_assert(!MN_MAJOR || SPAN > 16, "without a swizzle, MN-major swaps LBO and SBO");
  constexpr u64 mode = SPAN == 128 ? 1 : SPAN == 64 ? 2 : SPAN == 32 ? 3 : 0;
  constexpr u32 sbo = 8 * SPAN, lbo = MN_MAJOR ? 64 * SPAN : SPAN == 16 ? ROWS * 16 : 0;
  const u32 slice = MN_MAJOR ? j * 16 * SPAN : j * 32 / SPAN * ROWS * SPAN + j * 32 % SPAN;
  return mode << 62 | u64(sbo >> 4) << 32 | ((addr >> 4) + (slice >> 4) + (lbo >> 4 << 16));
}
template <int PENDING> DEVICE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}
// Operand lists: "%0,%1,..." and "+f"(d[0]), "+f"(d[1]), ...
#define TEN(t) "%" #t "0,%" #t "1,%" #t "2,%" #t "3,%" #t "4,%" #t "5,%" #t "6,%" #t "7,%" #t "8,%" #t "9,"
#define UPTO30 TEN() TEN(1) TEN(2)
#define UPTO60 UPTO30 TEN(3) TEN(4) TEN(5)
#define UPTO90 UPTO60 TEN(6) TEN(7) TEN(8)
#define D4(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3])
#define D32(i) D4(i), D4(i + 4), D4(i + 8), D4(i + 12), D4(i + 16), D4(i + 20), D4(i + 24), D4(i + 28)
// d = a * b + (accumulate ? d : 0), one overload for each N.
#define WGMMA(N, REGS, A, B, FLAG, TRANS, ...)                                                 \
  template <int TRANS_B> DEVICE void wgmma(float (&d)[N / 2], u64 a, u64 b, u32 accumulate) {  \
    asm volatile("{.reg .pred p; setp.ne.u32 p, %" #FLAG ", 0;\n"                              \
                 "wgmma.mma_async.sync.aligned.m64n" #N "k16.f32.bf16.bf16 {" REGS "}, %" #A   \
                 ", %" #B ", p, 1, 1, 0, %" #TRANS ";}"                                        \
                 : __VA_ARGS__ : "l"(a), "l"(b), "r"(accumulate), "n"(TRANS_B));               \
  }
WGMMA(64, UPTO30 "%30,%31", 32, 33, 34, 35, D32(0))
WGMMA(128, UPTO60 "%60,%61,%62,%63", 64, 65, 66, 67, D32(0), D32(32))
WGMMA(192, UPTO90 "%90,%91,%92,%93,%94,%95", 96, 97, 98, 99, D32(0), D32(32), D32(64))
WGMMA(256, UPTO90 TEN(9) TEN(10) TEN(11) "%120,%121,%122,%123,%124,%125,%126,%127", 128, 129, 130, 131,
      D32(0), D32(32), D32(64), D32(96))

DEVICE u32 pack_bf16(float low, float high) {  // volatile, so that it stays behind wgmma_wait
  u32 pair;
  asm volatile("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(low), "f"(high));
  return pair;
}

// ---- Kernel -------------------------------------------------------------------------------------

template <int STAGES> struct Cursor {  // a position in the ring
  u32 stage = 0, parity = 0;
  DEVICE void next() { if (++stage == STAGES) stage = 0, parity ^= 1; }
  DEVICE void skip(u32 n) { parity ^= (stage + n) / STAGES & 1, stage = (stage + n) % STAGES; }
};

// Cluster tiles are numbered down the columns of a band of rows, and every other band runs right
// to left, so the tiles in work at one time form a near-square that shares its inputs in L2.
DEVICE int2 tile_at(int tile, int rows, int cols, int band_rows) {
  const int band = tile / (band_rows * cols), rest = tile % (band_rows * cols);
  const int height = min(band_rows, rows - band * band_rows), col = rest / height;
  return {band & 1 ? cols - 1 - col : col, band * band_rows + rest % height};
}

template <class T>
__global__ void __launch_bounds__(384, 1)
gemm(const __grid_constant__ CUtensorMap map_a, const __grid_constant__ CUtensorMap map_b,
     const __grid_constant__ CUtensorMap map_c, bf16* c, int M, int N, int K) {
  constexpr int BM = T::BM, BN = T::BN, BK = T::BK, CM = T::CM, CN = T::CN, STAGES = T::STAGES, SPAN = T::SPAN;
  extern __shared__ __align__(1024) uint8_t smem[];
  const u32 ring = __cvta_generic_to_shared(smem), staging = ring + STAGES * T::STAGE_BYTES;
  const u32 full = staging + T::STAGING_BYTES, empty = full + 8 * STAGES, turn = empty + 8 * STAGES;

  // The shuffle tells ptxas that `warp` is uniform, so addresses stay in uniform registers.
  const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0), lane = threadIdx.x % 32;
  const int cm = blockIdx.x % CM, cn = blockIdx.x / CM % CN;  // rank in the cluster = cm + CM * cn
  const int rows = cdiv(M, BM * CM), cols = cdiv(N, BN * CN), tiles = rows * cols, steps = cdiv(K, BK);
  const int first = blockIdx.x / T::CLUSTER, stride = gridDim.x / T::CLUSTER;
  auto origin = [&](int tile) {  // x: first column of C, y: first row
    const int2 t = T::has(NoOrder) ? int2{tile % cols, tile / cols} : tile_at(tile, rows, cols, 2048 / (BM * CM));
    return int2{(t.x * CN + cn) * BN, (t.y * CM + cm) * BM};
  };

  if (warp == 1 && elect_one())
    for (const CUtensorMap* map : {&map_a, &map_b, &map_c}) asm volatile("prefetch.tensormap [%0];" ::"l"(map));
  if (warp == 0 && elect_one()) {
    UNROLL for (int s = 0; s < STAGES; ++s)
      bar_init(full + 8 * s, 1), bar_init(empty + 8 * s, 4 * T::SHARERS * T::CLUSTER);
    if (T::has(PingPong)) bar_init(turn, 4), bar_init(turn + 8, 4);
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  }
  __syncthreads();
  if (T::CLUSTER > 1)  // the peers' barriers must exist before anything is sent to them
    asm volatile("barrier.cluster.arrive.relaxed.aligned; barrier.cluster.wait.aligned;" ::: "memory");

  Cursor<STAGES> at;
  if (warp < 4) {  // Producer: one thread, running ahead of the consumers across tile boundaries.
    if (!T::has(NoSetmaxnreg)) asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
    if (warp == 0 && elect_one()) {
      // CTAs in a cluster row share A and those in a column share B: each fetches a slice for all.
      constexpr int A_ROWS = T::A_BOX_ROWS, B_ROWS = T::B_BOX_ROWS, WIDTH = SPAN / 2;
      const uint16_t mask_a = ((1 << T::CLUSTER) - 1) / ((1 << CM) - 1) << cm, mask_b = ((1 << CM) - 1) << CM * cn;
      // Every global access of the CTA follows from these loads, so only this thread has to wait.
      if (!T::has(NoPdl)) asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory");
      // Every other tile walks K downwards, so it starts on the inputs that are freshest in L2.
      for (int tile = first, down = 0; tile < tiles; tile += stride, down ^= !T::has(NoReverse)) {
        const int2 o = origin(tile);
        ROLLED for (int k = 0; k < steps; ++k, at.next()) {
          const u32 a = ring + at.stage * T::STAGE_BYTES, b = a + T::A_BYTES, bar = full + 8 * at.stage;
          const int k0 = (down ? steps - 1 - k : k) * BK;
          bar_wait(empty + 8 * at.stage, at.parity ^ 1);  // passes at once on the first lap
          bar_arrive_expect(bar, T::STAGE_BYTES);         // the peers' slices and zero fill included
          UNROLL for (int box = 0; box < BK / WIDTH; ++box)  // one box, unless the swizzle is narrow
            tma_load<(CN > 1)>(a + (box * CN + cn) * A_ROWS * SPAN, map_a, k0 + box * WIDTH,
                               o.y + cn * A_ROWS, bar, mask_a);
          const int2 from = T::has(MnMajorB) ? int2{o.x, k0} : int2{k0, o.x};
          UNROLL for (int box = 0; box < BN * BK / (CM * B_ROWS * WIDTH); ++box)
            tma_load<(CM > 1), T::has(StreamB)>(b + (box * CM + cm) * B_ROWS * SPAN, map_b, from.x + box * WIDTH,
                                                from.y + cm * B_ROWS, bar, mask_b);
        }
      }
      if (T::CLUSTER > 1)  // the CTA must outlive the last arrival that a peer sends it
        for (int s = 0; s < STAGES; ++s, at.next()) bar_wait(empty + 8 * at.stage, at.parity ^ 1);
    }
  } else {  // Two consumer warpgroups.
    if (!T::has(NoSetmaxnreg)) asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
    const int group = warp / 4 - 1, group_row = T::has(PingPong) ? 0 : group * BM / 2;
    float acc[T::SLABS][BN / 2];
    u32 packed[T::CHUNKS][16];  // the finished tile as bf16 pairs
    int stored = T::CHUNKS;     // how many chunks of it have left
    int2 out = {};              // where this warp's part of it goes
    u32 buffer = (warp - 4) * 2 * T::CHUNK_BYTES;  // offset into the staging area

    auto release = [&](u32 stage) {  // one arrival per warp at every CTA of the cluster
      if (T::CLUSTER == 1 && lane == 0) bar_arrive(empty + 8 * stage);
      if (T::CLUSTER > 1 && lane < T::CLUSTER) bar_arrive_at<T::has(ClusterRelease)>(empty + 8 * stage, lane);
    };
    auto pack = [&](int chunk) {
      const float* d = &acc[chunk / (BN / 64)][chunk % (BN / 64) * 32];
      UNROLL for (int i = 0; i < 16; ++i) packed[chunk][i] = pack_bf16(d[2 * i], d[2 * i + 1]);
    };
    // Each warp stages and stores its own 16 rows through two buffers: no barrier between warps.
    auto store = [&](int chunk) {
      const u32* r = packed[chunk];
      const int row = out.y + chunk / (BN / 64) * 64, col = out.x + chunk % (BN / 64) * 64;
      if constexpr (T::has(NoTmaStore)) {
        UNROLL for (int i = 0; i < 16; ++i) {
          const int y = row + lane / 4 + i % 2 * 8, x = col + i / 2 * 8 + lane % 4 * 2;
          if (y < M && x < N) *reinterpret_cast<u32*>(c + size_t(y) * N + x) = r[i];
        }
      } else {
        tma_store_wait_read<1>();  // the store before last has let go of this buffer
        __syncwarp();
        UNROLL for (int i = 0; i < 4; ++i)
          asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};"
                       ::"r"(staging + buffer + lane % 16 * 128 + ((2 * i + lane / 16) ^ lane % 8) * 16),
                       "r"(r[4 * i]), "r"(r[4 * i + 1]), "r"(r[4 * i + 2]), "r"(r[4 * i + 3]) : "memory");
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
        __syncwarp();
        if (elect_one()) tma_store(map_c, col, row, staging + buffer);
        buffer ^= T::CHUNK_BYTES;
      }
    };
    auto store_next = [&] {  // a chain of branches, since registers cannot be indexed at run time
      UNROLL for (int chunk = 0; chunk < T::CHUNKS; ++chunk) if (chunk == stored) store(chunk);
      ++stored;
    };

    // Ping-pong: `turn` lets one main loop run at a time, and each consumer skips the other's stages.
    u32 turn_parity = group ^ 1;
    if (T::has(PingPong) && group) at.skip(steps);
    for (int tile = first + (T::has(PingPong) ? group * stride : 0); tile < tiles; tile += stride * 2 / T::SHARERS) {
      const int2 o = origin(tile);
      if (T::has(PingPong)) bar_wait(turn + 8 * group, turn_parity), turn_parity ^= 1;
      u32 previous = 0;
      ROLLED for (int k = 0; k < steps; ++k, previous = at.stage, at.next()) {
        // The mask drops the CTA's cluster rank from the address, which would spill into LBO.
        const u32 a = (ring & 0x3ffff) + at.stage * T::STAGE_BYTES, b = a + T::A_BYTES;
        bar_wait(full + 8 * at.stage, at.parity);
        asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
        UNROLL for (int j = 0; j < 4; ++j)
          UNROLL for (int s = 0; s < T::SLABS; ++s)
            wgmma<T::has(MnMajorB)>(acc[s], descriptor<SPAN, BM>(a + (group_row + 64 * s) * SPAN, j),
                                    descriptor<SPAN, BN, T::has(MnMajorB)>(b, j), j || k);
        asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
        if (T::has(NoInFlight)) wgmma_wait<0>(), release(at.stage);
        else if (wgmma_wait<1>(); k > 0) release(previous);  // this step runs on; the last is done
        if (T::DEFER && stored < T::CHUNKS) store_next();
      }
      if (T::has(PingPong)) {
        if (lane == 0) bar_arrive(turn + 8 * (group ^ 1));
        at.skip(steps);
      }
      wgmma_wait<0>();
      if (!T::has(NoInFlight)) release(previous);

      ROLLED while (T::DEFER && stored < T::CHUNKS) store_next();  // only when K is very short
      out = {o.x, o.y + group_row + warp % 4 * 16};
      UNROLL for (int chunk = 0; chunk < T::CHUNKS; ++chunk)
        if (pack(chunk); !T::DEFER) store(chunk);
      if (T::DEFER) stored = 0;
    }
    ROLLED while (T::DEFER && stored < T::CHUNKS) store_next();
    tma_store_wait_read<0>();  // shared memory must outlive the stores that read it
  }
}

// ---- Launch -------------------------------------------------------------------------------------

struct Problem { int M, N, K; bf16 *a, *b, *b_kn, *c; };  // b_kn: the same B, stored [K,N]
using Launch = std::function<void()>;

CUtensorMap tensor_map(bf16* base, int rows, int cols, int box_rows, int span) {
  static const auto encode = [] {  // found through the runtime, so libcuda is not linked
    void* entry = nullptr;
    CHECK(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &entry, 12000, cudaEnableDefault));
    return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(entry);
  }();
  const cuuint64_t size[] = {u64(cols), u64(rows)}, pitch[] = {u64(cols) * 2};
  const cuuint32_t box[] = {u32(span / 2), u32(box_rows)}, step[] = {1, 1};
  const auto swizzle = span == 128 ? CU_TENSOR_MAP_SWIZZLE_128B : span == 64 ? CU_TENSOR_MAP_SWIZZLE_64B
                     : span == 32  ? CU_TENSOR_MAP_SWIZZLE_32B : CU_TENSOR_MAP_SWIZZLE_NONE;
  CUtensorMap map;
  CHECK(encode(&map, CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, 2, base, size, pitch, box, step, CU_TENSOR_MAP_INTERLEAVE_NONE,
               swizzle, CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
  return map;
}

template <class T> Launch prepare(const Problem& p) {
  const CUtensorMap a = tensor_map(p.a, p.M, p.K, T::A_BOX_ROWS, T::SPAN);
  const CUtensorMap b = T::has(MnMajorB) ? tensor_map(p.b_kn, p.K, p.N, T::B_BOX_ROWS, T::SPAN)
                                         : tensor_map(p.b, p.N, p.K, T::B_BOX_ROWS, T::SPAN);
  const CUtensorMap c = tensor_map(p.c, p.M, p.N, 16, 128);
  static cudaLaunchAttribute attributes[] = {{cudaLaunchAttributeProgrammaticStreamSerialization},
                                             {cudaLaunchAttributeClusterDimension}};
  attributes[0].val.programmaticStreamSerializationAllowed = !T::has(NoPdl);
  attributes[1].val.clusterDim = {T::CLUSTER, 1, 1};
  cudaLaunchConfig_t config = {dim3(T::CLUSTER), dim3(384), T::SMEM_BYTES, nullptr, attributes, 2};
  CHECK(cudaFuncSetAttribute(gemm<T>, cudaFuncAttributeMaxDynamicSharedMemorySize, T::SMEM_BYTES));
  int resident;
  CHECK(cudaOccupancyMaxActiveClusters(&resident, gemm<T>, &config));
  // Launch the fewest clusters that need no extra wave.
  const int tiles = cdiv(p.M, T::BM * T::CM) * cdiv(p.N, T::BN * T::CN), waves = cdiv(tiles, resident);
  const int clusters = T::has(NoPersist) ? tiles : T::has(NoBalance) ? std::min(tiles, resident) : cdiv(tiles, waves);
  config.gridDim = clusters * T::CLUSTER;
  if (T::CLUSTER == 1) config.numAttrs = 1;
  return [=] { cudaLaunchKernelEx(&config, gemm<T>, a, b, c, p.c, p.M, p.N, p.K); };
}

// `variant` picks one of the configurations below. Returns a cudaError_t.
extern "C" int run_gemm(int variant, int M, int N, int K, bf16* a, bf16* b, bf16* b_kn, bf16* c) {
  constexpr Launch (*variants[])(const Problem&) = {
      prepare<Config<128, 256, 2, 1>>,
      prepare<Config<128, 128, 1, 2, PingPong | StreamB, 3>>,
      prepare<Config<128, 64, 1, 1, MnMajorB | NoDefer, 2>>,
      prepare<Config<128, 64, 2, 1, MnMajorB | Swizzle64 | ClusterRelease | NoInFlight>>,
      prepare<Config<64, 64, 2, 2, PingPong | Swizzle32 | NoTmaStore>>,
      prepare<Config<128, 64, 1, 1, NoSwizzle | NoPersist | NoSetmaxnreg | NoPdl>>};
  variants[variant]({M, N, K, a, b, b_kn, c})();
  return cudaGetLastError();
}
