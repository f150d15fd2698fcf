// The part of libcuda that tkc uses, declared here so that building needs no CUDA headers.
#pragma once

#include "driver/Failure.h"

#include "tk/tensor_map.h"

namespace tkc::driver::cuda {

using Handle = struct Opaque *;

// The values of cuda.h.
constexpr int kOutOfMemory = 2, kNoDevice = 100;
constexpr int kSmCount = 16, kCapabilityMajor = 75, kCapabilityMinor = 76, kSharedBytesPerSm = 81;
constexpr int kNonPortableClusterAllowed = 14;
constexpr int kClusterDimension = 4, kProgrammaticSerialization = 6;

struct LaunchAttribute {
  int id;
  alignas(8) uint32_t value[16];
};

struct LaunchConfig {
  uint32_t grid[3], block[3];
  uint32_t sharedBytes;
  Handle stream;
  LaunchAttribute *attributes;
  uint32_t attributeCount;
};

struct Driver {
  int (*init)(unsigned);
  int (*version)(int *);
  int (*errorName)(int, const char **);
  int (*errorText)(int, const char **);
  int (*deviceCount)(int *);
  int (*device)(int *, int);
  int (*deviceName)(char *, int, int);
  int (*deviceAttribute)(int *, int, int);
  int (*retainContext)(Handle *, int);
  int (*releaseContext)(int);
  int (*setContext)(Handle);
  int (*currentContext)(Handle *);
  int (*pushContext)(Handle);
  int (*popContext)(Handle *);
  int (*allocate)(uint64_t *, size_t);
  int (*free)(uint64_t);
  int (*memoryInfo)(size_t *, size_t *);
  int (*upload)(uint64_t, const void *, size_t);
  int (*download)(void *, uint64_t, size_t);
  int (*setBytes)(uint64_t, uint8_t, size_t, Handle);
  // (address, pitch, word, words, rows, stream)
  int (*setRows8)(uint64_t, size_t, uint8_t, size_t, size_t, Handle);
  int (*setRows16)(uint64_t, size_t, uint16_t, size_t, size_t, Handle);
  int (*setRows32)(uint64_t, size_t, uint32_t, size_t, size_t, Handle);
  int (*loadModule)(Handle *, const void *);
  int (*unloadModule)(Handle);
  int (*function)(Handle *, Handle, const char *);
  int (*setFunctionAttribute)(Handle, int, int);
  int (*launch)(const LaunchConfig *, Handle, void **, void **);
  int (*residentClusters)(int *, Handle, const LaunchConfig *);
  int (*synchronize)(Handle);
  tk::MapEncoder encodeTensorMap;

  /// Loaded and started once. Fails if there is no driver, or it has no card.
  static llvm::Expected<const Driver &> get();

  /// Success for 0; else "`what`: the driver's words".
  llvm::Error check(int status, const std::string &what, std::string help = {}) const;
};

} // namespace tkc::driver::cuda
