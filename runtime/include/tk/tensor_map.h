// What `cuTensorMapEncodeTiled` is told about a tensor.
#pragma once

#include "tk/geometry.h"

#include <cuda.h>

namespace tk {

inline constexpr int kMaxMapRank = 5;

/// How a kernel moves boxes of a tensor.
struct MapLayout {
  /// Only a reducing store, and a load of tf32, which rounds, look beyond its width.
  CUtensorMapDataType element;
  int rank;
  int axes[kMaxMapRank]; ///< Of the tensor, innermost first.
  int box[kMaxMapRank];  ///< In elements.
  int swizzle_bytes;
  /// The position in `axes` that the kernel cuts at run time, or -1.
  int ragged = -1;
  int steps[kMaxMapRank] = {1, 1, 1, 1, 1}; ///< How far apart the elements of a box lie.
};

/// The encoder's arguments. Two 4-bit elements count as one byte.
struct MapDescription {
  CUtensorMapDataType element = CU_TENSOR_MAP_DATA_TYPE_UINT8;
  uint32_t rank = 0;
  uint64_t address = 0;
  uint64_t extents[kMaxMapRank] = {};
  uint64_t stride_bytes[kMaxMapRank - 1] = {}; ///< Of each axis but the innermost.
  uint32_t box[kMaxMapRank] = {};
  uint32_t element_strides[kMaxMapRank] = {1, 1, 1, 1, 1};
  CUtensorMapSwizzle swizzle = CU_TENSOR_MAP_SWIZZLE_NONE;
  /// The memory behind the map. A ragged map's extents claim far more.
  int64_t footprint_bytes = 0;
};

/// The encoder refuses an extent of 0, so the map of an empty tensor shows one element of a spare
/// buffer of this size, which holds zeros.
inline constexpr int64_t kSpareBytes = 256;

/// A ragged axis has this extent, and two more axes move its end to where the kernel wants it.
inline constexpr int64_t kRaggedExtent = int64_t{1} << 30;

inline Status check_ragged_extent(const Geometry &tensor, int axis) {
  if (tensor.shape[axis] <= kRaggedExtent) return {};
  return TK_INVALID("axis %d of `%s` has extent %" PRId64
                    ", but an axis that a view cuts at run time has at most %" PRId64,
                    axis, tensor.name, tensor.shape[axis], kRaggedExtent);
}

/// Turns a map of columns and rows into one of the words of a block, blocks across, and blocks
/// down.
inline void describe_blocks(const Geometry &tensor, MapDescription &map) {
  constexpr int64_t kBlockBytes = kBlockRows * kBlockColumns;
  for (uint32_t i = map.rank++; i > 0; --i) {
    const uint32_t unit = i == 1 ? kBlockColumns : i == 2 ? kBlockRows : 1;
    map.extents[i] = (map.extents[i - 1] + unit - 1) / unit;
    map.box[i] = map.box[i - 1] / unit;
    map.stride_bytes[i - 1] = i > 2 ? map.stride_bytes[i - 2] : kBlockBytes;
  }
  map.stride_bytes[1] *= map.extents[1];
  map.element = CU_TENSOR_MAP_DATA_TYPE_UINT32;
  map.box[0] = kBlockBytes / 4;
  map.extents[0] = tensor.empty() ? 1 : map.box[0];
}

/// `tensor` is aligned, with `layout.axes[0]` as its unit axis. `spare` is used if it is empty.
inline MapDescription describe_map(const Geometry &tensor, const MapLayout &layout,
                                   uint64_t spare) {
  const bool empty = tensor.empty();
  MapDescription map;
  map.element = layout.element;
  map.rank = layout.rank;
  map.address = empty ? spare : tensor.address;
  map.footprint_bytes = empty ? kSpareBytes : Footprint(tensor).span_bytes();
  map.swizzle = layout.swizzle_bytes == 128  ? CU_TENSOR_MAP_SWIZZLE_128B
                : layout.swizzle_bytes == 64 ? CU_TENSOR_MAP_SWIZZLE_64B
                : layout.swizzle_bytes == 32 ? CU_TENSOR_MAP_SWIZZLE_32B
                                             : CU_TENSOR_MAP_SWIZZLE_NONE;

  // An axis that never steps may have any stride in the argument, but the encoder checks it.
  auto stride_bytes = [&](int axis) -> uint64_t {
    return empty || tensor.shape[axis] == 1 ? 16 : tensor.strides[axis] * tensor.bits / 8;
  };
  for (int i = 0; i < layout.rank; ++i) {
    const int packing = i == 0 && tensor.bits < 8 ? 2 : 1;
    map.extents[i] = empty ? 1 : tensor.shape[layout.axes[i]] / packing;
    map.box[i] = (layout.box[i] / packing - 1) * layout.steps[i] + 1;
    map.element_strides[i] = layout.steps[i];
    if (i > 0) map.stride_bytes[i - 1] = stride_bytes(layout.axes[i]);
  }

  if (tensor.blocked) describe_blocks(tensor, map);
  if (layout.ragged >= 0) {
    // Addresses wrap at 2^64, so 2^30 steps of the second stride go back by 2^30 of the first.
    const uint64_t forward = stride_bytes(layout.axes[layout.ragged]);
    const uint64_t backward = (0 - forward) % (uint64_t{1} << 34);
    if (!empty) map.extents[layout.ragged] = kRaggedExtent;
    for (const uint64_t stride : {forward, backward}) {
      map.extents[map.rank] = empty ? 1 : INT32_MAX;
      map.box[map.rank] = 1;
      map.stride_bytes[map.rank++ - 1] = stride;
    }
  }
  return map;
}

using MapEncoder = decltype(&cuTensorMapEncodeTiled);

/// From Blackwell on, bit 85 of a map tells the hardware that the tensor spans 128 KiB or more.
/// Drivers up to CUDA 13.3 are reported to set it for smaller ones that are not dense, which then
/// fault now and then; NVIDIA's release notes for driver 595.71.05 say to clear it. No driver can
/// know the size behind a ragged map, so its version is not asked.
inline bool must_clear_size_bit(int capability, const MapDescription &map) {
  return capability >= 100 && capability < 130 && map.footprint_bytes < 128 << 10;
}

/// For a card of ten times this compute capability.
inline CUresult encode_map(MapEncoder encoder, int capability, const MapDescription &map,
                           CUtensorMap &encoded) {
  constexpr int kSizeBit = 85;
  void *address = reinterpret_cast<void *>(map.address);
  const CUresult status =
      encoder(&encoded, map.element, map.rank, address, map.extents, map.stride_bytes, map.box,
              map.element_strides, CU_TENSOR_MAP_INTERLEAVE_NONE, map.swizzle,
              CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (status == CUDA_SUCCESS && must_clear_size_bit(capability, map))
    encoded.opaque[kSizeBit / 64] &= ~(uint64_t{1} << kSizeBit % 64);
  return status;
}

} // namespace tk
