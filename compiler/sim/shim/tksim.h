// What libtksim offers besides the CUDA runtime's functions.
#pragma once

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/// Replaces the card by a fresh one, as `cudaDeviceReset` does. Kernels stay loaded. Both read
/// TKSIM_ARCH and TKSIM_CHECK_TENSOR_FENCES again.
void tksimReset(uint64_t seed, uint32_t smCount, int checkRaces);

/// The text of the latest fault since the last reset, or "". Valid until the next call.
const char *tksimLastFault(void);

/// Since the last reset: how often a warp ran an opcode that starts with `prefix`, and the bytes
/// that TMA took from global memory.
uint64_t tksimInstructionCount(const char *prefix);
uint64_t tksimBytesLoaded(void);

/// `cudaMalloc`, with a name for faults to call the buffer by. Null if there is no room.
void *tksimAllocate(uint64_t bytes, const char *name);

#ifdef __cplusplus
}
#endif
