#pragma once

// Generated code has variables of these names, so they must not outlive the header.
#define lane 0.5f
#define N 3

// These are the toolkit's, and must outlive it.
#ifndef __CUDACC__
#define __device__
#endif

constexpr float kSlope = 0.125f;
