// The part of DLPack 1.3 that is used: how array libraries describe their tensors.
#pragma once

#include <cstdint>

namespace tkc::python::dlpack {

constexpr uint32_t kMajorVersion = 1;
constexpr int32_t kCpu = 1, kCuda = 2, kCudaHost = 3, kCudaManaged = 13;
constexpr uint8_t kInt = 0, kUnsigned = 1, kFloat = 2, kBfloat = 4, kBool = 6, kE4M3 = 10,
                  kE5M2 = 12, kE8M0 = 14, kE2M1 = 17;
constexpr uint64_t kReadOnly = 1;

struct DataType {
  uint8_t code, bits;
  uint16_t lanes;

  bool operator==(const DataType &) const = default;
};

/// A capsule named "dltensor" starts with one.
struct Tensor {
  void *data;
  int32_t deviceType, deviceId;
  int32_t rank;
  DataType type;
  int64_t *shape;
  int64_t *strides; ///< Null for a contiguous one.
  uint64_t byteOffset;
};

/// In a capsule named "dltensor_versioned".
struct VersionedTensor {
  uint32_t major, minor;
  void *manager, *deleter;
  uint64_t flags;
  Tensor tensor;
};

/// In a capsule named "dlpack_exchange_api": a library's way to answer without running Python.
struct Exchange {
  uint32_t major, minor;
  void *previous, *allocate, *exportOwned, *importOwned;
  int (*describe)(void *object, Tensor *tensor); ///< May be null.
  int (*currentStream)(int32_t deviceType, int32_t deviceId, void **stream);
};

} // namespace tkc::python::dlpack
