// Attention backward for Hopper. bf16 [B,H,N,D], D = 64 or 128, causal or full, any N.
// It shares attention.cu's PTX wrappers, tile layout, PERSISTENT and SPIN_LIMIT.
//
// An item is 128 keys, 64 per consumer warpgroup. A block keeps their dK and dV in registers and loops over query tiles.
// Scores are computed transposed, so that P^T and dS^T come out as register A operands:
//   S^T = K Q^T    dP^T = V dO^T    P^T = exp(S^T - lse)    dS^T = P^T (dP^T - delta)
//   dV += P^T dO   dK += dS^T Q     dQ += dS K
// dQ sums over both warpgroups' keys, so dS also goes through shared memory, and over items, so it is added to a
// float buffer in global memory. The order of those additions, and so dQ's last bit, varies from run to run.
#define PRIMITIVES_ONLY
#include "attention.cu"

#ifndef DEFER_DQ  // dQ runs one trip late, so neither warpgroup waits for the other's dS
#define DEFER_DQ 1
#endif
#ifndef TURNS  // ping-pong: a warpgroup's turn covers one trip's gradients and the next trip's scores
#define TURNS (D == 128 && DEFER_DQ)
#endif
#ifndef BULK_DQ  // 1: dQ is added by bulk reduce from shared memory; 0: by vector atomics from registers
#define BULK_DQ 0
#endif
#ifndef GROUP_MB  // causal items run longest first within groups of heads whose Q, dO and dQ take this much
#define GROUP_MB 32
#endif

namespace {

struct BackParams {
  CUtensorMap q, k, v, d_o, dk, dv;
  float* stats;   // [head][query tile][2][BM]: log-sum-exp in log2 units, then delta
  float* dq_sum;  // [head][query tile][8 warps][8 column blocks][32 lanes][4]: accumulator order
  unsigned* counter;
  int n, heads, query_tiles, key_tiles, group;
  float scale, scale_log2;
};

template <int D> struct BackPlan {
  static constexpr int BM = 8192 / D, RING = 2, DS_RING = 3;  // BM: queries per trip; dQ is then 64 x 64 per warpgroup
  static constexpr int HALF_BYTES = 64 * D * 2, Q_BYTES = BM * D * 2, DS_BYTES = 128 * BM * 2, STATS_BYTES = 8 * BM;
  static constexpr int Q_AT = 4 * HALF_BYTES, DS_AT = Q_AT + 2 * RING * Q_BYTES, OUT_AT = DS_AT + DS_RING * DS_BYTES;
  static constexpr int STATS_AT = OUT_AT + 8 * 4096, BARS_AT = STATS_AT + RING * STATS_BYTES, BYTES = BARS_AT + 64 + 32 * RING;

  uint32_t base;
  DEVICE uint32_t k(int wg) const { return base + wg * HALF_BYTES; }
  DEVICE uint32_t v(int wg) const { return k(2 + wg); }  // V's two halves follow K's
  DEVICE uint32_t q(uint32_t t) const { return base + Q_AT + t % RING * 2 * Q_BYTES; }
  DEVICE uint32_t d_o(uint32_t t) const { return q(t) + Q_BYTES; }
  DEVICE uint32_t ds(uint32_t t) const { return base + DS_AT + t % DS_RING * DS_BYTES; }  // panels of [128 keys][64 queries]
  DEVICE uint32_t stats(uint32_t t) const { return base + STATS_AT + t % RING * STATS_BYTES; }
  DEVICE uint32_t out(int warp) const { return base + OUT_AT + warp * 4096; }  // each warp stages its own results
  DEVICE uint32_t item() const { return base + BARS_AT; }
  DEVICE uint32_t kv_full() const { return item() + 8; }
  DEVICE uint32_t kv_free() const { return item() + 16; }
  DEVICE uint32_t ds_full(uint32_t t) const { return item() + 24 + t % DS_RING * 8; }
  DEVICE uint32_t q_full(uint32_t t) const { return item() + 64 + t % RING * 32; }
  DEVICE uint32_t do_full(uint32_t t) const { return q_full(t) + 8; }
  DEVICE uint32_t q_free(uint32_t t) const { return q_full(t) + 16; }
  DEVICE uint32_t do_free(uint32_t t) const { return q_full(t) + 24; }
};

// d (+)= A B, 64 x 64 x 16, both operands MN-major in shared memory.
template <int ADD> DEVICE void mma_transposed(float (&d)[32], uint32_t a, uint32_t b) {
  asm volatile("{.reg .b64 a, b; mov.b64 a, {%32,%34}; mov.b64 b, {%33,%34};"
               WGMMA(64, R30 ",%30,%31") "a, b, %35, 1, 1, 1, 1;}"
               : F32(0) : "r"(a), "r"(b), "n"(DESC_HIGH), "n"(ADD));
}
template <class T> DEVICE T& shared_at(uint32_t at) { return *static_cast<T*>(__cvta_shared_to_generic(at)); }

DEVICE void await_staging() { asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory"); __syncwarp(); }

template <int D, bool CAUSAL> DEVICE void back_loader(BackPlan<D> sm, const BackParams& p) {
  using P = BackPlan<D>;
  uint32_t t = 0, index = blockIdx.x;
  auto load_queries = [&](int head, int tile) {
    const uint32_t lap = t / P::RING & 1;
    bar_wait(sm.do_free(t), lap ^ 1), bar_expect(sm.do_full(t), P::Q_BYTES);
    tma_load(sm.d_o(t), p.d_o, tile * P::BM, head, sm.do_full(t));
    bar_wait(sm.q_free(t), lap ^ 1), bar_expect(sm.q_full(t), P::Q_BYTES + P::STATS_BYTES);
    tma_load(sm.q(t), p.q, tile * P::BM, head, sm.q_full(t));
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
                 ::"r"(sm.stats(t)), "l"(p.stats + (size_t(head) * p.query_tiles + tile) * 2 * P::BM),
                   "n"(P::STATS_BYTES), "r"(sm.q_full(t)) : "memory");
    ++t;
  };
  uint32_t i = 0;
  for (; index < p.heads * p.key_tiles; ++i) {
    const uint32_t first = index / (p.group * p.key_tiles) * p.group, size = min(p.group, p.heads - first);
    const uint32_t within = index - first * p.key_tiles;
    const int head = first + within % size, key = within / size * 128;
    int tile = CAUSAL ? key / P::BM : 0;
    // K and V have one buffer each, so until it is free they are fetched only as far as L2.
    if (i > 0) UNROLL for (int half = 0; half < 4; ++half)
      asm volatile("cp.async.bulk.prefetch.tensor.4d.L2.global [%0, {0, %1, 0, %2}];"
                   ::"l"(half < 2 ? &p.k : &p.v), "r"(key + half % 2 * 64), "r"(head) : "memory");
    load_queries(head, tile++);
    bar_wait(sm.kv_free(), ~i & 1);
    shared_at<int2>(sm.item()) = {head, key};
    bar_expect(sm.kv_full(), 4 * P::HALF_BYTES);
    UNROLL for (int half = 0; half < 4; ++half)
      tma_load(sm.k(half), half < 2 ? p.k : p.v, key + half % 2 * 64, head, sm.kv_full());
    ROLLED while (tile < p.query_tiles) load_queries(head, tile++);
    index = PERSISTENT ? gridDim.x + atomicAdd(p.counter, 1) : ~0u;
  }
  bar_wait(sm.kv_free(), ~i & 1);
  shared_at<int2>(sm.item()) = {-1, 0};
  bar_arrive(sm.kv_full());
}

template <int D, bool CAUSAL> struct BackConsumer {
  using P = BackPlan<D>;
  static constexpr int BM = P::BM, NS = BM / 2;
  static_assert(DEFER_DQ || !TURNS, "a warpgroup cannot hold the turn while it waits for the other's dS");

  const P sm;
  const BackParams& p;
  const int warp, wg = warp / 4, lane = threadIdx.x % 32;  // warp: 0 to 7
  int head, key;                                           // key: this warpgroup's first
  uint32_t t = 0;                                          // trips so far
  float dk[D / 2], dv[D / 2], dq[32];

  DEVICE BackConsumer(P sm, const BackParams& p, int warp) : sm(sm), p(p), warp(warp) {}
  DEVICE void take_turn() { if (TURNS) asm volatile("bar.sync %0, 256;" ::"r"(1 + wg) : "memory"); }
  DEVICE void pass_turn() { if (TURNS) asm volatile("bar.arrive %0, 256;" ::"r"(2 - wg) : "memory"); }
  DEVICE void await_ds(uint32_t trip) { bar_wait(sm.ds_full(trip), trip / P::DS_RING & 1); }

  DEVICE static void issue_scores(float (&d)[NS], uint32_t a, uint32_t b) {
    mma_fence();
    mma<0, 0>(d, desc(a), desc(b));
    UNROLL for (int c = 1; c < D / 16; ++c) mma<0, 1>(d, desc(a) + c / 4 * 512 + c % 4 * 2, desc(b) + c / 4 * BM * 8 + c % 4 * 2);
    mma_commit();
  }
  DEVICE static void issue_gradient(float (&d)[D / 2], const uint32_t* a, uint32_t b) {
    mma_fence();
    UNROLL for (int c = 0; c < BM / 16; ++c) mma<1, 1>(d, a + 4 * c, desc(b, BM * 128) + c * 128);
    mma_commit();
  }
  DEVICE void issue_dq(uint32_t trip) {  // the warpgroups split dQ by rows if D = 64, by columns if D = 128
    const uint32_t a = desc(sm.ds(trip) + (D == 64 ? wg * 16384 : 0)), b = desc(sm.k(0) + (D == 64 ? 0 : wg * 8192));
    mma_fence();
    mma_transposed<0>(dq, a, b);
    UNROLL for (int c = 1; c < 8; ++c) mma_transposed<1>(dq, a + c * 128, b + c / 4 * (P::HALF_BYTES / 16) + c % 4 * 128);
    mma_commit();
  }

  DEVICE void add_dq(int tile) {
    float* to = p.dq_sum + (size_t(head) * p.query_tiles + tile) * 8192 + warp * 1024;
    pin(dq);
    if (BULK_DQ) await_staging();
    UNROLL for (int c = 0; c < 8; ++c) {
      const float4 four = {dq[4 * c], dq[4 * c + 1], dq[4 * c + 2], dq[4 * c + 3]};
      if (BULK_DQ) shared_at<float4>(sm.out(warp) + c * 512 + lane * 16) = four;
      else asm volatile("red.global.add.v4.f32 [%0], {%1,%2,%3,%4};"
                        ::"l"(to + c * 128 + lane * 4), "f"(four.x), "f"(four.y), "f"(four.z), "f"(four.w) : "memory");
    }
    if (!BULK_DQ) return;
    fence_async(), __syncwarp();
    asm volatile("{.reg .pred p; elect.sync _|p, ~0;"
                 "@p cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32 [%0], [%1], 4096; cp.async.bulk.commit_group;}"
                 ::"l"(to), "r"(sm.out(warp)) : "memory");
  }

  DEVICE void store_rows(const CUtensorMap& map, const float (&x)[D / 2], float scale) {  // this warp's 16 keys
    await_staging();
    UNROLL for (int c = 0; c < D / 16; ++c) {
      uint32_t pairs[4];
      UNROLL for (int e = 0; e < 4; ++e) pairs[e] = pack(x[8 * c + 2 * e] * scale, x[8 * c + 2 * e + 1] * scale);
      store_matrices(slice(sm.out(warp) - warp % 4 * 2048, c, 2048), pairs);
    }
    fence_async(), __syncwarp();
    if (elect()) tma_store(map, key + warp % 4 * 16, head, sm.out(warp));
    asm volatile("cp.async.bulk.commit_group;" ::: "memory");
  }

  // One query tile. LATE_DQ: also the dQ of the tile before it.
  template <bool LATE_DQ> DEVICE void trip(int tile) {
    float s[NS], dp[NS];
    uint32_t prob[NS / 2], ds[NS / 2];
    const uint32_t lap = t / P::RING & 1, stats = sm.stats(t) + lane % 4 * 8;
    bar_wait(sm.q_full(t), lap), issue_scores(s, sm.k(wg), sm.q(t));
    bar_wait(sm.do_full(t), lap), issue_scores(dp, sm.v(wg), sm.d_o(t));
    pass_turn();
    mma_wait<1>(), pin(s);

    if (CAUSAL ? tile * BM < key + 64 : key + 64 > p.n) {  // queries past n need no mask: their log-sum-exp is +inf
      const int row = key + warp % 4 * 16 + lane / 4, begin = row - tile * BM - lane % 4 * 2;
      UNROLL for (int e = 0; e < NS; ++e)
        if (CAUSAL ? e / 4 * 8 + e % 2 - e / 2 % 2 * 8 < begin : row + e / 2 % 2 * 8 >= p.n) s[e] = -INFINITY;
    }
    UNROLL for (int c = 0; c < BM / 8; ++c) {
      const float2 lse = shared_at<float2>(stats + c * 32);
      UNROLL for (int e = 4 * c; e < 4 * c + 4; ++e) s[e] = ex2(fmaf(s[e], p.scale_log2, e % 2 ? -lse.y : -lse.x));
    }
    if (LATE_DQ) await_ds(t - 1);  // also proves that the other warpgroup has left the dS buffer written below
    mma_wait<0>(), pin(dp);
    UNROLL for (int c = 0; c < BM / 8; ++c) {
      const float2 delta = shared_at<float2>(stats + BM * 4 + c * 32);
      UNROLL for (int e = 4 * c; e < 4 * c + 4; e += 2) {
        prob[e / 2] = pack(s[e], s[e + 1]);
        ds[e / 2] = pack(s[e] * (dp[e] - delta.x), s[e + 1] * (dp[e + 1] - delta.y));
      }
    }
    UNROLL for (int c = 0; c < BM / 16; ++c) store_matrices(slice(sm.ds(t) + wg * 8192, c, 16384), ds + 4 * c);
    fence_async(), __syncwarp(), bar_arrive_per_warp(sm.ds_full(t));

    pin(dk), pin(dv), take_turn();
    if (LATE_DQ) issue_dq(t - 1);
    issue_gradient(dv, prob, sm.d_o(t));
    if (!DEFER_DQ) await_ds(t), issue_dq(t);
    issue_gradient(dk, ds, sm.q(t));
    if (LATE_DQ) mma_wait<2>(), add_dq(tile - 1);
    mma_wait<1>(), bar_arrive_per_warp(sm.do_free(t));
    if (!DEFER_DQ) add_dq(tile);
    mma_wait<0>(), pin(dk), pin(dv), bar_arrive_per_warp(sm.q_free(t));
    ++t;
  }

  DEVICE void run() {
    if (wg == 1) pass_turn();
    for (uint32_t i = 0;; ++i) {
      bar_wait(sm.kv_full(), i & 1);
      const int2 item = shared_at<int2>(sm.item());
      head = __shfl_sync(~0u, item.x, 0), key = __shfl_sync(~0u, item.y, 0);
      if (head < 0) break;
      int tile = CAUSAL ? uint32_t(key) / BM : 0;
      key += 64 * wg;
      UNROLL for (int e = 0; e < D / 2; ++e) dk[e] = dv[e] = 0;
      take_turn();
      if (DEFER_DQ) trip<false>(tile++);
      ROLLED while (tile < p.query_tiles) trip<DEFER_DQ>(tile++);
      pass_turn();
      if (DEFER_DQ) await_ds(t - 1), issue_dq(t - 1);
      store_rows(p.dv, dv, 1);
      mma_wait<0>(), bar_arrive_per_warp(sm.kv_free());
      if (DEFER_DQ) add_dq(tile - 1);
      store_rows(p.dk, dk, p.scale);
    }
    await_staging();
  }
};

template <int D, bool CAUSAL> __global__ __launch_bounds__(384, 1) void backward(const __grid_constant__ BackParams p) {
  using P = BackPlan<D>;
  extern __shared__ __align__(1024) char shared[];
  const P sm{uint32_t(__cvta_generic_to_shared(shared))};
  const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0);
  if (threadIdx.x == 0) {
    bar_init(sm.kv_full(), 1), bar_init(sm.kv_free(), 8);
    for (int t = 0; t < P::DS_RING; ++t) bar_init(sm.ds_full(t), 8);
    for (int t = 0; t < P::RING; ++t)
      bar_init(sm.q_full(t), 1), bar_init(sm.do_full(t), 1), bar_init(sm.q_free(t), 8), bar_init(sm.do_free(t), 8);
    fence_async();
  }
  __syncthreads();
  if (warp < 4) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 24;");
    if (warp == 0 && elect()) back_loader<D, CAUSAL>(sm, p);
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 240;");
    BackConsumer<D, CAUSAL>(sm, p, warp - 4).run();
  }
}

// Before: delta = rowsum(dO * O), the log-sum-exp in log2 units, dq_sum = 0. One block per query tile.
template <int D> __global__ __launch_bounds__(256)
void prepare(const uint4* o, const uint4* d_o, const float* lse, float* stats, float4* dq_sum, unsigned* counter,
             int n, int query_tiles) {
  constexpr int BM = BackPlan<D>::BM, LANES = D / 8;
  const int head = blockIdx.x / query_tiles, first = blockIdx.x % query_tiles * BM;
  if (blockIdx.x == 0 && threadIdx.x == 0) *counter = 0;
  uint4 a[4] = {}, b[4] = {};
  UNROLL for (int i = 0; i < 4; ++i) {
    const size_t at = (size_t(head) * n + first) * LANES + i * 256 + threadIdx.x;
    if (first + (i * 256 + threadIdx.x) / LANES < n) a[i] = o[at], b[i] = d_o[at];
  }
  UNROLL for (int i = 0; i < 8; ++i) dq_sum[blockIdx.x * size_t(2048) + i * 256 + threadIdx.x] = {};
  UNROLL for (int i = 0; i < 4; ++i) {
    auto dot = [](uint32_t x, uint32_t y) {
      return __uint_as_float(x << 16) * __uint_as_float(y << 16) +
             __uint_as_float(x & 0xffff0000) * __uint_as_float(y & 0xffff0000);
    };
    float sum = dot(a[i].x, b[i].x) + dot(a[i].y, b[i].y) + dot(a[i].z, b[i].z) + dot(a[i].w, b[i].w);
    UNROLL for (int step = 1; step < LANES; step *= 2) sum += __shfl_xor_sync(~0u, sum, step);
    const int row = (i * 256 + threadIdx.x) / LANES;
    if (threadIdx.x % LANES == 0) {
      stats[blockIdx.x * size_t(2 * BM) + row] = first + row < n ? lse[size_t(head) * n + first + row] * 1.44269504f : INFINITY;
      stats[blockIdx.x * size_t(2 * BM) + BM + row] = sum;
    }
  }
}

// After: dQ = scale * dq_sum, from accumulator order to rows. A thread takes what one quad held of one column block.
template <int D> __global__ __launch_bounds__(512)
void convert(const float4* dq_sum, uint4* dq, float scale, int n, int query_tiles) {
  const int warp = threadIdx.x / 64, quad = threadIdx.x / 8 % 8, c = threadIdx.x % 8, tile = gridDim.x - 1 - blockIdx.x;
  const int row = tile % query_tiles * BackPlan<D>::BM + (D == 64 ? warp : warp % 4) * 16 + quad;
  uint32_t upper[4], lower[4];
  UNROLL for (int e = 0; e < 4; ++e) {
    const float4 x = dq_sum[tile * size_t(2048) + warp * 256 + c * 32 + quad * 4 + e];
    upper[e] = pack(x.x * scale, x.y * scale), lower[e] = pack(x.z * scale, x.w * scale);
  }
  uint4* to = dq + (size_t(tile / query_tiles) * n + row) * (D / 8) + (D == 64 ? 0 : warp / 4 * 8) + c;
  if (row < n) to[0] = {upper[0], upper[1], upper[2], upper[3]};
  if (row + 8 < n) to[D] = {lower[0], lower[1], lower[2], lower[3]};
}

struct Tensors { const void *q, *k, *v, *o, *d_o; const float* lse; void *dq, *dk, *dv; float* work; };

template <int D, bool CAUSAL> int launch_backward(Tensors x, int heads, int n, float scale, cudaStream_t stream) {
  using P = BackPlan<D>;
  BackParams p;
  if (!tensor_map(&p.q, x.q, heads, n, D, P::BM) || !tensor_map(&p.d_o, x.d_o, heads, n, D, P::BM) ||
      !tensor_map(&p.k, x.k, heads, n, D, 64) || !tensor_map(&p.v, x.v, heads, n, D, 64) ||
      !tensor_map(&p.dk, x.dk, heads, n, D, 16) || !tensor_map(&p.dv, x.dv, heads, n, D, 16))
    return cudaErrorInvalidValue;
  p.n = n, p.heads = heads, p.query_tiles = (n + P::BM - 1) / P::BM, p.key_tiles = (n + 127) / 128;
  p.scale = scale, p.scale_log2 = scale * 1.44269504f;
  p.group = CAUSAL ? heads_per_group(heads, size_t(n) * D * 8, GROUP_MB) : 1;
  const int tiles = heads * p.query_tiles;
  p.dq_sum = x.work, p.stats = x.work + tiles * size_t(8192);
  p.counter = reinterpret_cast<unsigned*>(p.stats + tiles * size_t(2 * P::BM));
  float4* const dq_sum = reinterpret_cast<float4*>(p.dq_sum);
  cudaFuncSetAttribute(backward<D, CAUSAL>, cudaFuncAttributeMaxDynamicSharedMemorySize, P::BYTES);
  prepare<D><<<tiles, 256, 0, stream>>>(static_cast<const uint4*>(x.o), static_cast<const uint4*>(x.d_o), x.lse,
                                        p.stats, dq_sum, p.counter, n, p.query_tiles);
  backward<D, CAUSAL><<<grid_size(heads * p.key_tiles), 384, P::BYTES, stream>>>(p);
  convert<D><<<tiles, 512, 0, stream>>>(dq_sum, static_cast<uint4*>(x.dq), scale, n, p.query_tiles);
  return cudaGetLastError();
}

}  // namespace

// Tensors as in attention_forward, whose o and lse these are. work: heads * roundup(n, 128) * (d + 2) + 1 floats.
extern "C" int attention_backward(const void* q, const void* k, const void* v, const void* o, const void* d_o, const float* lse,
                                  void* dq, void* dk, void* dv, float* work, int heads, int n, int d, int causal, float scale,
                                  cudaStream_t stream) {
  if (heads <= 0 || n <= 0 || !(scale > 0)) return cudaErrorInvalidValue;
  const Tensors x{q, k, v, o, d_o, lse, dq, dk, dv, work};
#if ONLY_D != 128
  if (d == 64) return (causal ? launch_backward<64, true> : launch_backward<64, false>)(x, heads, n, scale, stream);
#endif
#if ONLY_D != 64
  if (d == 128) return (causal ? launch_backward<128, true> : launch_backward<128, false>)(x, heads, n, scale, stream);
#endif
  return cudaErrorInvalidValue;
}
