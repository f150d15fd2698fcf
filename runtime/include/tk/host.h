// The types in the signatures of generated host functions. This needs no CUDA headers.
#pragma once

#include "tk/group.h"
#include "tk/numbers.cuh"

#include <array>
#include <optional>
#include <type_traits>

// CUDA's own types, whose pointers a view also takes.
struct CUstream_st;
struct __half;
struct __nv_bfloat16;
struct __nv_fp8_e4m3;
struct __nv_fp8_e5m2;
struct __nv_fp8_e8m0;
struct __nv_fp4x2_e2m1;

namespace tk {

/// A `cudaStream_t`.
using Stream = CUstream_st *;

namespace detail {

/// Whether memory that is declared as `Given` holds elements of type `T`.
template <class Given, class T>
inline constexpr bool holds =
    is_one_of<Given, T, void> ||
    (is_integer<Given> && is_integer<T> && is_signed<Given> == is_signed<T> &&
     is_one_of<Given, long, unsigned long> && is_one_of<T, i64, u64>);
template <> inline constexpr bool holds<float, tf32> = true;
template <> inline constexpr bool holds<__half, f16> = true;
template <> inline constexpr bool holds<__nv_bfloat16, bf16> = true;
template <> inline constexpr bool holds<__nv_fp8_e4m3, e4m3> = true;
template <> inline constexpr bool holds<__nv_fp8_e5m2, e5m2> = true;
template <> inline constexpr bool holds<__nv_fp8_e8m0, e8m0> = true;
template <> inline constexpr bool holds<__nv_fp4x2_e2m1, e2m1> = true;
template <> inline constexpr bool holds<u8, i4> = true;
template <> inline constexpr bool holds<u8, u4> = true;

template <class Given, class T>
using IfHolds = std::enable_if_t<holds<std::remove_const_t<Given>, std::remove_const_t<T>> &&
                                 (std::is_const_v<T> || !std::is_const_v<Given>)>;

} // namespace detail

/// A tensor in device memory, which it does not own. Shape and strides count elements.
///
///   tk::View<const tk::bf16, 2> a(pointer, {m, k});          // Row-major.
///   tk::View<const tk::bf16, 2> b(pointer, {n, k}, {1, n});  // Transposed.
template <class T, int Rank> struct View {
  static_assert(Rank >= 1 && Rank <= kMaxRank);
  using Extents = std::array<int64_t, Rank>;

  T *data = nullptr;
  Extents shape{};
  /// None means row-major. The last two of a `blocked` tensor are ignored.
  std::optional<Extents> strides;

  View() = default;
  template <class Given, class = detail::IfHolds<Given, T>>
  View(Given *data, const Extents &shape) : data(reinterpret_cast<T *>(data)), shape(shape) {}
  template <class Given, class = detail::IfHolds<Given, T>>
  View(Given *data, const Extents &shape, const Extents &strides) : View(data, shape) {
    this->strides = strides;
  }
  template <class Given, class = detail::IfHolds<Given, T>>
  View(const View<Given, Rank> &other) : View(other.data, other.shape) {
    strides = other.strides;
  }
};

/// A tensor that lies across the ranks: the address of each rank's slice, and the shape and strides
/// of one. The array of addresses must last until the call returns.
///
///   tk::AcrossView<const tk::bf16, 2> x(addresses, {m, k});  // For `x: bf16[ranks, M, K] across`.
template <class T, int Rank> struct AcrossView {
  static_assert(Rank >= 0 && Rank < kMaxRank);
  using Extents = std::array<int64_t, Rank>;

  const void *const *slices = nullptr;
  Extents shape{};
  std::optional<Extents> strides; ///< None means row-major.

  AcrossView() = default;
  template <class Given, class = detail::IfHolds<Given, T>>
  AcrossView(Given *const *slices, const Extents &shape, std::optional<Extents> strides = {})
      : slices(reinterpret_cast<const void *const *>(slices)), shape(shape), strides(strides) {}
};

struct Options {
  /// Aligned to 256 bytes, and not in use until the call's work is done. If null, what is needed
  /// comes from a memory pool that the launchers keep.
  void *workspace = nullptr;
  size_t workspace_bytes = 0;
  /// Use this `tune` choice, not the one with the best estimate.
  std::optional<int> choice;
  /// For a kernel that was compiled for several ranks.
  const Group *group = nullptr;
};

/// What a call with the same arguments, on the current device, would do.
struct Plan {
  Status status;
  size_t workspace_bytes = 0;
  int choice = -1;
  /// Whether the tensors' layout calls for the general kernel, which is slower.
  bool general = false;
  const char *constants = ""; ///< Of the choice: "BM=128 BN=256".
  double estimate_us = 0;     ///< 0 if there is none.
  size_t group_bytes = 0;     ///< The least `Group::memory_bytes`.
};

} // namespace tk
