#include "factor.h"

// It is not inline, and two objects hold it.
__device__ int scale(int x) { return x * kFactor; }
