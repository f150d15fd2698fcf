// Plain CUDA C++. linear.tk imports it, and applies `mish` to a whole tile.
#pragma once

__device__ inline float softplus(float x) { return x > 20 ? x : log1pf(expf(x)); }

__device__ inline float mish(float x) { return x * tanhf(softplus(x)); }
