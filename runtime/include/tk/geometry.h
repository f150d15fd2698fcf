// Where a tensor's elements lie in memory. Generated launchers and `tkc run` both decide by this
// header, which needs no CUDA.
#pragma once

#include "tk/status.h"

#include <algorithm>
#include <cinttypes>
#include <cstdint>

namespace tk {

inline constexpr int kMaxRank = 8;
inline constexpr int64_t kMaxExtent = (int64_t{1} << 31) - (1 << 20);
/// No tensor may span more bytes, so that sums of offsets cannot overflow.
inline constexpr int64_t kMaxSpanBytes = int64_t{1} << 56;
/// A `blocked` tensor's last two axes are stored in whole blocks of this shape.
inline constexpr int64_t kBlockRows = 128, kBlockColumns = 4;

/// For `value >= 0`.
constexpr int64_t padded(int64_t value, int64_t unit) { return (value + unit - 1) / unit * unit; }

/// A tensor without its element type. Shape and strides count elements.
struct Geometry {
  const char *name = "";
  uint64_t address = 0;
  int bits = 8;
  int rank = 0;
  bool blocked = false;
  bool written = false;
  /// It is this rank's slice of a tensor that lies across ranks, so its first extent is 1. In a
  /// printed launcher, that of rank r is at `slices[r] + slice_offset`.
  bool across = false;
  const void *const *slices = nullptr;
  size_t slice_offset = 0;
  int64_t shape[kMaxRank] = {};
  /// The last two of a `blocked` tensor are its padded width and 1.
  int64_t strides[kMaxRank] = {};

  uint64_t address_on(int peer) const {
    return reinterpret_cast<uintptr_t>(slices[peer]) + slice_offset;
  }

  bool empty() const {
    for (int axis = 0; axis < rank; ++axis)
      if (shape[axis] == 0) return true;
    return false;
  }

  /// Whether it is `blocked`, and some of its blocks are not whole.
  bool has_padding() const {
    return blocked && (shape[rank - 2] % kBlockRows != 0 || shape[rank - 1] % kBlockColumns != 0);
  }

  /// The extent of `axis` with its padding.
  int64_t stored_extent(int axis) const {
    if (blocked && axis >= rank - 2)
      return padded(shape[axis], axis == rank - 1 ? kBlockColumns : kBlockRows);
    return bits < 8 && axis == rank - 1 ? padded(shape[axis], 2) : shape[axis];
  }

  /// Gives the axes from `first` on row-major strides, and returns the bytes that they cover: at
  /// most a little over `kMaxSpanBytes`. The extents must be valid.
  int64_t make_contiguous(int first = 0) {
    int64_t elements = 1;
    for (int axis = rank - 1; axis >= first; --axis) {
      strides[axis] = elements;
      if (__builtin_mul_overflow(elements, stored_extent(axis), &elements) ||
          elements > kMaxSpanBytes)
        elements = 2 * kMaxSpanBytes + 2;
    }
    return bits < 8 ? elements / 2 : elements * (bits / 8);
  }

  /// The same with `unit` as the contiguous axis, and rows that TMA can load. Long ones start on
  /// cache lines. The elements are whole bytes.
  int64_t make_pitched(int unit) {
    const int64_t line = 128 * 8 / bits;
    Geometry rows = *this;
    std::rotate(rows.shape + unit, rows.shape + unit + 1, rows.shape + rank);
    rows.shape[rank - 1] = padded(shape[unit], shape[unit] < 8 * line ? line / 8 : line);
    const int64_t bytes = rows.make_contiguous();
    std::rotate_copy(rows.strides + unit, rows.strides + rank - 1, rows.strides + rank,
                     strides + unit);
    std::copy_n(rows.strides, unit, strides);
    return bytes;
  }
};

inline Status check_extents(const Geometry &tensor) {
  for (int axis = 0; axis < tensor.rank; ++axis)
    if (tensor.shape[axis] < 0 || tensor.shape[axis] > kMaxExtent)
      return TK_INVALID("axis %d of `%s` has extent %" PRId64
                        ", but an extent is from 0 to %" PRId64,
                        axis, tensor.name, tensor.shape[axis], kMaxExtent);
  return {};
}

/// Whether any kernel can address the tensor. What follows in this header assumes so.
inline Status check_addressable(const Geometry &tensor) {
  TK_TRY(check_extents(tensor));
  if (tensor.empty()) return {};
  if (tensor.address == 0) return TK_INVALID("`%s` has elements, but a null pointer", tensor.name);
  if (tensor.bits > 8 && tensor.address % (tensor.bits / 8) != 0)
    return TK_INVALID("`%s` does not start at a multiple of its %d-byte elements", tensor.name,
                      tensor.bits / 8);
  double span_bits = 0;
  for (int axis = 0; axis < tensor.rank; ++axis) {
    if (tensor.shape[axis] == 1) continue;
    const int64_t stride = tensor.strides[axis];
    span_bits += __builtin_fabs(static_cast<double>(stride)) *
                 static_cast<double>(tensor.shape[axis] * tensor.bits);
    if (tensor.bits < 8 && (axis == tensor.rank - 1 ? stride != 1 : stride % 2 != 0))
      return TK_INVALID("`%s` holds two elements a byte, so its last stride must be 1 and the "
                        "others even, but axis %d has stride %" PRId64,
                        tensor.name, axis, stride);
  }
  if (span_bits > 8.0 * kMaxSpanBytes)
    return TK_INVALID("the strides of `%s` reach beyond any memory", tensor.name);
  return {};
}

/// Whether `axis` steps by one element, or never steps.
inline bool is_unit_axis(const Geometry &tensor, int axis) {
  return tensor.strides[axis] == 1 || tensor.shape[axis] == 1 || tensor.empty();
}

/// The axis to specialise a kernel for, or -1: the last that really steps by one element.
inline int unit_axis(const Geometry &tensor) {
  const int last = tensor.rank - 1;
  if (tensor.empty() || tensor.blocked || tensor.bits < 8) return last;
  if (tensor.strides[last] == 1) return last;
  for (int axis = last; axis >= 0; --axis)
    if (tensor.strides[axis] == 1 && tensor.shape[axis] > 1) return axis;
  return tensor.shape[last] == 1 ? last : -1;
}

/// Whether `unit` is a unit axis, and the base and the other strides are multiples of 16 bytes that
/// a tensor map can hold.
inline bool is_pitched(const Geometry &tensor, int unit) {
  if (unit < 0 || !is_unit_axis(tensor, unit)) return false;
  const int64_t per_16_bytes = 128 / tensor.bits;
  if (tensor.empty()) return true;
  for (int axis = 0; axis < tensor.rank; ++axis) {
    if (axis == unit || tensor.shape[axis] == 1 || (tensor.blocked && axis == unit - 1)) continue;
    const int64_t stride = tensor.strides[axis];
    if (stride < 0 || stride % per_16_bytes != 0 || stride / per_16_bytes >= int64_t{1} << 36)
      return false;
  }
  return tensor.address % 16 == 0;
}

/// Whether the length of `unit` is such a multiple too.
inline bool is_aligned(const Geometry &tensor, int unit) {
  return is_pitched(tensor, unit) &&
         (tensor.blocked || tensor.shape[unit] % (128 / tensor.bits) == 0);
}

/// Whether a kernel that relies on this unit axis, and perhaps on alignment, can take the tensor.
inline bool suits_layout(const Geometry &tensor, int unit, bool aligned) {
  return aligned ? is_aligned(tensor, unit) : is_unit_axis(tensor, unit);
}

/// Whether `unit` is the axis to specialise for, and `aligned` says whether it is aligned.
inline bool has_layout(const Geometry &tensor, int unit, bool aligned) {
  return unit_axis(tensor) == unit && is_aligned(tensor, unit) == aligned;
}

/// The bytes of a tensor that has elements, as runs at `base + sum(index * stride)`. Strides are
/// in bytes, not negative, and falling; axes that never step are left out.
struct Footprint {
  struct Axis {
    int64_t stride, extent;
  };
  uint64_t base = 0;
  int64_t run_bytes = 1;
  int rank = 0;
  Axis axes[kMaxRank] = {};

  explicit Footprint(const Geometry &tensor) : base(tensor.address) {
    int outer = tensor.rank;
    if (tensor.blocked || tensor.bits < 8) {
      outer -= tensor.blocked ? 2 : 1;
      run_bytes = Geometry(tensor).make_contiguous(outer);
    } else {
      run_bytes = tensor.bits / 8;
    }
    for (int axis = 0; axis < outer; ++axis) {
      if (tensor.shape[axis] == 1) continue;
      Axis added{tensor.strides[axis] * tensor.bits / 8, tensor.shape[axis]};
      if (added.stride < 0) {
        base += added.stride * (added.extent - 1);
        added.stride = -added.stride;
      }
      int at = rank++;
      for (; at > 0 && axes[at - 1].stride < added.stride; --at) axes[at] = axes[at - 1];
      axes[at] = added;
    }
    while (rank > 0 && axes[rank - 1].stride == run_bytes) run_bytes *= axes[--rank].extent;
  }

  /// Whether it is one run.
  bool dense() const { return rank == 0; }

  int64_t span_bytes() const {
    int64_t bytes = run_bytes;
    for (int axis = 0; axis < rank; ++axis) bytes += axes[axis].stride * (axes[axis].extent - 1);
    return bytes;
  }
};

} // namespace tk
