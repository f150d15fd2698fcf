// A bf16 GEMM in the style of sm_80: cp.async fills a ring, and ldmatrix feeds mma.sync.
// It has gemm.cu's interface. Variant 0 orders the ring by groups and __syncthreads, and variant 1
// by mbarriers.
#include <cstdint>

namespace {

constexpr int TILE = 64, STAGES = 3, THREADS = 128, OPERAND_BYTES = TILE * TILE * 2;

__device__ uint32_t chunk_at(uint32_t tile, int row, int chunk) {
  return tile + row * 128 + (chunk ^ row % 8) * 16;
}

// Rows and columns outside the matrix are filled with zeros.
__device__ void load_tile(uint32_t tile, const uint16_t *matrix, int rows, int K, int row, int k) {
  for (int i = threadIdx.x; i < TILE * 8; i += THREADS) {
    const int y = row + i / 8, x = k + i % 8 * 8;
    const bool inside = y < rows && x < K;
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(chunk_at(tile, i / 8, i % 8)),
                 "l"(inside ? matrix + size_t(y) * K + x : matrix), "r"(inside ? 16 : 0)
                 : "memory");
  }
}

__device__ void load_fragments(uint32_t (&r)[4], uint32_t address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
               : "r"(address)
               : "memory");
}

__device__ void mma(float (&d)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
      "{%8, %9}, {%0, %1, %2, %3};"
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

__device__ void await_phase(uint32_t barrier, int parity) {
  asm volatile("{.reg .pred p; SPIN: mbarrier.test_wait.parity.shared.b64 p, [%0], %1;"
               "@!p bra SPIN;}" ::"r"(barrier),
               "r"(parity)
               : "memory");
}

template <bool MBARRIERS>
__global__ void gemm(const uint16_t *a, const uint16_t *b, uint16_t *c, int M, int N, int K) {
  extern __shared__ __align__(128) uint8_t ring[];
  __shared__ uint64_t barriers[2 * STAGES];
  const uint32_t base = __cvta_generic_to_shared(ring);
  const uint32_t full = __cvta_generic_to_shared(barriers), empty = full + 8 * STAGES;
  const int row = blockIdx.y * TILE, column = blockIdx.x * TILE, steps = (K + TILE - 1) / TILE;
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;

  auto fetch = [&](int step) {
    const int stage = step % STAGES;
    if (step < steps) {
      if (MBARRIERS) await_phase(empty + 8 * stage, ~(step / STAGES) & 1);
      load_tile(base + 2 * stage * OPERAND_BYTES, a, M, K, row, step * TILE);
      load_tile(base + (2 * stage + 1) * OPERAND_BYTES, b, N, K, column, step * TILE);
      if (MBARRIERS)
        asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(full + 8 * stage)
                     : "memory");
    }
    if (!MBARRIERS) asm volatile("cp.async.commit_group;" ::: "memory");
  };

  if (MBARRIERS) {
    if (threadIdx.x < 2 * STAGES)
      asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(full + 8 * threadIdx.x), "n"(THREADS)
                   : "memory");
    __syncthreads();
  }
  float sums[8][4] = {};
#pragma unroll 1
  for (int step = 1 - STAGES; step < steps; ++step) {
    const int stage = (step + STAGES) % STAGES;
    if (!MBARRIERS) {
      asm volatile("cp.async.wait_group %0;" ::"n"(STAGES - 2) : "memory");
      __syncthreads();
    }
    fetch(step + STAGES - 1);
    if (step < 0) continue;
    if (MBARRIERS) await_phase(full + 8 * stage, step / STAGES & 1);
    const uint32_t tile_a = base + 2 * stage * OPERAND_BYTES, tile_b = tile_a + OPERAND_BYTES;
    for (int slice = 0; slice < 4; ++slice) {
      uint32_t left[4], right[4];
      load_fragments(left, chunk_at(tile_a, 16 * warp + lane % 16, 2 * slice + lane / 16));
      for (int n = 0; n < 4; ++n) {
        load_fragments(right,
                       chunk_at(tile_b, 16 * n + lane % 8 + lane / 16 * 8, 2 * slice + lane / 8 % 2));
        mma(sums[2 * n], left, right[0], right[1]);
        mma(sums[2 * n + 1], left, right[2], right[3]);
      }
    }
    if (MBARRIERS)
      asm volatile("{.reg .b64 state; mbarrier.arrive.shared.b64 state, [%0];}" ::"r"(empty + 8 * stage)
                   : "memory");
  }
  for (int i = 0; i < 16; ++i) {
    const int y = row + 16 * warp + lane / 4 + i % 2 * 8, x = column + i / 2 * 8 + lane % 4 * 2;
    const float *pair = &sums[i / 2][i % 2 * 2];
    uint32_t packed;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(packed) : "f"(pair[1]), "f"(pair[0]));
    if (y < M && x < N) *reinterpret_cast<uint32_t *>(c + size_t(y) * N + x) = packed;
  }
}

} // namespace

extern "C" int run_gemm(int variant, int M, int N, int K, const uint16_t *a, const uint16_t *b,
                        const uint16_t *, uint16_t *c) {
  const auto kernel = variant ? gemm<true> : gemm<false>;
  constexpr int BYTES = 2 * STAGES * OPERAND_BYTES;
  cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, BYTES);
  kernel<<<dim3((N + TILE - 1) / TILE, (M + TILE - 1) / TILE), THREADS, BYTES>>>(a, b, c, M, N, K);
  return cudaGetLastError();
}
