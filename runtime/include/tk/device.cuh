// Everything that generated device code uses. It includes no CUDA header.
#pragma once

#include "tk/across.cuh"
#include "tk/atomic.cuh"
#include "tk/bulk.cuh"
#include "tk/channel.cuh"
#include "tk/cluster.cuh"
#include "tk/global.cuh"
#include "tk/maths.cuh"
#include "tk/mma.cuh"
#include "tk/pairs.cuh"
#include "tk/shared.cuh"
#include "tk/sort.cuh"
#include "tk/threads.cuh"
#include "tk/tile.cuh"
#include "tk/warp.cuh"

// nvcc also parses kernels for the host.
#if !defined(__CUDA_ARCH__) || (__CUDA_ARCH__ >= 1000 && __CUDA_ARCH__ < 1200)
#include "tk/launch_control.cuh"
#include "tk/packed_f32.cuh"
#include "tk/tensor_memory.cuh"
#endif
