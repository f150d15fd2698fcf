// What each step of a kernel's launch list does. A printed launcher calls these functions, and so
// does tkc when it records a call for the command line or Python, so all three follow one rule.
#pragma once

#include "tk/fill.cuh"
#include "tk/group.h"
#include "tk/repack.cuh"
#include "tk/tensor_map.h"

#include <algorithm>
#include <array>
#include <functional>
#include <initializer_list>
#include <numeric>
#include <utility>

namespace tk {

/// How a device function is launched.
struct LaunchShape {
  unsigned threads, shared_bytes, cluster;
  bool early; ///< It may start before the kernel ahead of it ends.
  /// If not 0, a cluster that finds no room may run as several of this size.
  unsigned least_cluster = 0;
};

inline constexpr size_t kWorkspaceAlignment = 256;
inline constexpr LaunchShape kFillShape = {FillJob::kThreads, 0, 1, false};
inline constexpr LaunchShape kRepackShape = {RepackJob::kThreads, RepackJob::kSharedBytes, 1,
                                             false};

inline LaunchShape meet_shape(int ranks, bool early) {
  return {static_cast<unsigned>(padded(ranks, 32)), 0, 1, early};
}

/// To learn how many clusters fit, the driver is asked about an empty kernel with just so much
/// shared memory that `ctas` CTAs share an SM. So the answer is known before any variant is
/// compiled.
inline LaunchShape probe_shape(int shared_bytes_per_sm, int cluster, int ctas) {
  constexpr int kReservedPerCta = 1024, kAllocationUnit = 128;
  const int bytes =
      (shared_bytes_per_sm / ctas - kReservedPerCta) / kAllocationUnit * kAllocationUnit;
  return {32, static_cast<unsigned>(bytes), static_cast<unsigned>(cluster), false};
}

/// A `temp` that has no place yet.
inline Geometry shaped(const char *name, int bits, std::initializer_list<int64_t> shape) {
  Geometry tensor;
  tensor.name = name;
  tensor.bits = bits;
  tensor.rank = static_cast<int>(shape.size());
  std::copy(shape.begin(), shape.end(), tensor.shape);
  return tensor;
}

/// For a tensor that has elements. The words are as wide as the tensor's alignment allows, so a job
/// also serves at any address with the same remainder by 16.
inline FillJob describe_fill(const Geometry &tensor, u64 bits) {
  static_assert(FillJob::kMaxAxes == kMaxRank && kBlockRows == 128 && kBlockColumns == 4);
  const Footprint footprint(tensor);
  FillJob job{};
  job.address = footprint.base;
  job.pattern = bits & ~u64{0} >> (64 - tensor.bits);
  for (int width = tensor.bits; width < 64; width *= 2) job.pattern |= job.pattern << width;

  u64 alignment = 16 | footprint.base | footprint.run_bytes, runs = 1;
  job.axes = footprint.rank;
  for (int axis = 0; axis < job.axes; ++axis) {
    alignment |= job.stride_bytes[axis] = footprint.axes[axis].stride;
    runs *= job.extents[axis] = footprint.axes[axis].extent;
  }
  job.word_bytes = static_cast<int>(alignment & (0 - alignment));
  if (tensor.has_padding() && job.pattern != 0) {
    const int last = tensor.rank - 1;
    job.word_bytes = std::max(tensor.bits / 8, 1);
    job.matrix_words = tensor.stored_extent(last - 1) * tensor.stored_extent(last);
    job.blocks_across = tensor.stored_extent(last) / kBlockColumns;
    job.rows = tensor.shape[last - 1];
    job.columns = tensor.shape[last];
  }
  job.run_words = footprint.run_bytes / job.word_bytes;
  job.words = job.run_words * runs;
  return job;
}

/// Enough to keep every SM busy. Each thread loops over what is left.
inline unsigned fill_ctas(const FillJob &job, int sm_count) {
  const u64 needed = (job.words + FillJob::kThreads - 1) / FillJob::kThreads;
  return static_cast<unsigned>(std::min(needed, u64{8} * sm_count));
}

/// For tensors that have elements. `unit` is the contiguous axis of `to`.
inline RepackJob describe_repack(const Geometry &from, const Geometry &to, int unit) {
  static_assert(RepackJob::kMaxAxes == kMaxRank);
  // The rows of a tile are along the axis in which the source is next most dense.
  const auto sparseness = [&](int axis) {
    const int64_t stride = std::abs(from.strides[axis]);
    return from.shape[axis] == 1 || stride == 0 ? INT64_MAX : stride;
  };
  int axes[kMaxRank] = {unit};
  for (int axis = 0, next = 1; axis < from.rank; ++axis)
    if (axis != unit) axes[next++] = axis;
  std::iter_swap(axes + 1, std::min_element(axes + 1, axes + from.rank, [&](int a, int b) {
                   return sparseness(a) < sparseness(b);
                 }));

  RepackJob job{};
  job.from = from.address;
  job.to = to.address;
  job.element_bytes = from.bits / 8;
  job.axes = from.rank;
  job.transposes = sparseness(axes[1]) < std::abs(from.strides[unit]);
  const int64_t widest =
      job.transposes ? RepackJob::kSide : std::min<int64_t>(from.shape[unit], RepackJob::kThreads);
  while (1 << job.width_bits < widest) ++job.width_bits;
  for (int i = 0; i < job.axes; ++i) {
    const auto extent = static_cast<u32>(from.shape[axes[i]]);
    const u32 side = i == 0 ? 1 << job.width_bits : i == 1 ? RepackJob::kTile >> job.width_bits : 1;
    if (i < 2) job.extents[i] = extent;
    job.tiles[i] = (extent + side - 1) / side;
    job.from_strides[i] = from.strides[axes[i]] * job.element_bytes;
    job.to_strides[i] = to.strides[axes[i]] * job.element_bytes;
  }
  return job;
}

inline int64_t repack_ctas(const RepackJob &job) {
  return std::accumulate(job.tiles, job.tiles + job.axes, int64_t{1}, std::multiplies<>());
}

/// The steps of one call. `Queue` is where they lead, and has:
///
///   static constexpr bool kQueues;  False if it only plans, and then it needs only the next two.
///   void add_time(float microseconds);
///   uint64_t place(const char *name, size_t offset, size_t bytes);  The address of a temp.
///   void place_across(Geometry &tensor, size_t offset, size_t bytes);  In the group's memory.
///   Status queue_meeting(uint32_t signature, bool early);
///   Status queue_memset(uint64_t address, uint8_t byte, size_t bytes);
///   Status queue_fill(const FillJob &job);
///   Status queue_repack(const RepackJob &job);
///   Status encode(Map &map, const MapDescription &description, const char *name);
///   Status queue_launch(Function &function, unsigned ctas, bool early, const Arguments &...);
template <class Queue> class Steps : public Queue {
public:
  using Queue::Queue;

  size_t workspace_bytes() const { return workspace_bytes_; }

  /// Of each rank's part of the group's memory.
  size_t group_bytes() const { return group_bytes_; }

  /// Makes `tensor` row-major, or pitched along an axis, in the next free part of the workspace. No
  /// two temps share a place.
  Status temp(Geometry &tensor, int pitched_axis = -1) {
    TK_TRY(check_extents(tensor));
    const int64_t bytes =
        pitched_axis < 0 ? tensor.make_contiguous() : tensor.make_pitched(pitched_axis);
    if (bytes > kMaxWorkspaceBytes - static_cast<int64_t>(workspace_bytes_))
      return TK_INVALID("the temp `%s` is larger than any device's memory", tensor.name);
    tensor.address = this->place(tensor.name, workspace_bytes_, bytes);
    tensor.written = true;
    workspace_bytes_ += padded(bytes, kWorkspaceAlignment);
    return {};
  }

  /// Unless `tensor` is pitched along `unit` already, it becomes a copy that is.
  Status repack(Geometry &tensor, int unit) {
    if (is_pitched(tensor, unit)) return {};
    constexpr float kLaunchMicroseconds = 2, kBytesPerMicrosecond = 1.5e6; // Read and written.
    const Geometry given = tensor;
    const size_t before = workspace_bytes_;
    TK_TRY(temp(tensor, unit));
    this->add_time(kLaunchMicroseconds +
                   static_cast<float>(workspace_bytes_ - before) / kBytesPerMicrosecond);
    const RepackJob job = describe_repack(given, tensor, unit);
    if (repack_ctas(job) > kMaxExtent)
      return TK_INVALID("`%s` has too many matrices to be copied into aligned rows", tensor.name);
    if constexpr (Queue::kQueues) {
      must_wait_ = true;
      TK_TRY(this->queue_repack(job));
    }
    return {};
  }

  /// The same in the group's memory, for a temp that lies across the ranks. It becomes one slice.
  Status temp_across(Geometry &tensor) {
    tensor.shape[0] = 1;
    tensor.across = tensor.written = true;
    TK_TRY(check_extents(tensor));
    const int64_t bytes = tensor.make_contiguous();
    if (bytes > kMaxWorkspaceBytes - static_cast<int64_t>(group_bytes_))
      return TK_INVALID("the temp `%s` is larger than any device's memory", tensor.name);
    this->place_across(tensor, group_bytes_, bytes);
    group_bytes_ += padded(bytes, kWorkspaceAlignment);
    temps_across_.add(tensor);
    return {};
  }

  /// The word by which a grid learns that a meeting has failed.
  Geometry group_failed() {
    Geometry word = shaped("the group's state", 32, {1});
    this->place_across(word, offsetof(GroupState, failure), word.make_contiguous());
    return word;
  }

  /// A barrier among the ranks, which fails unless all give the same text and shapes.
  template <class Tensors = std::initializer_list<Geometry>>
  Status meet(const char *text, [[maybe_unused]] bool early, const Tensors &tensors) {
    Signature signature = temps_across_;
    signature.add(text);
    for (const Geometry &tensor : tensors) signature.add(tensor);
    if constexpr (Queue::kQueues)
      TK_TRY(this->queue_meeting(signature.value(), !std::exchange(must_wait_, false) && early));
    return {};
  }

  /// Sets every element, and zeroes the padding of a `blocked` tensor.
  Status fill([[maybe_unused]] const Geometry &tensor, [[maybe_unused]] u64 bits) {
    if constexpr (Queue::kQueues) {
      if (tensor.empty()) return {};
      const FillJob job = describe_fill(tensor, bits);
      const auto byte = static_cast<uint8_t>(job.pattern);
      if (job.axes == 0 && job.matrix_words == 0 && job.pattern == byte * 0x0101010101010101U)
        return set_bytes(job.address, byte, job.words * job.word_bytes);
      must_wait_ = true;
      TK_TRY(this->queue_fill(job));
    }
    return {};
  }

  /// For a `blocked` result that has no fill. The kernel writes only its elements.
  Status clear_padding(const Geometry &tensor) {
    return tensor.has_padding() ? fill(tensor, 0) : Status();
  }

  template <class Map>
  Status map([[maybe_unused]] Map &map, const Geometry &tensor, const MapLayout &layout) {
    if (layout.ragged >= 0) TK_TRY(check_ragged_extent(tensor, layout.axes[layout.ragged]));
    if (tensor.empty() && spare_.rank == 0) {
      spare_ = shaped("an empty tensor", 8, {kSpareBytes});
      TK_TRY(temp(spare_));
      if constexpr (Queue::kQueues) TK_TRY(set_bytes(spare_.address, 0, kSpareBytes));
    }
    if constexpr (Queue::kQueues)
      TK_TRY(this->encode(map, describe_map(tensor, layout, spare_.address), tensor.name));
    return {};
  }

  /// One for each rank's slice.
  template <class Map, size_t Ranks>
  Status map_each(std::array<Map, Ranks> &maps, Geometry tensor, const MapLayout &layout) {
    for (size_t peer = 0; peer < Ranks; ++peer) {
      if (Queue::kQueues && !tensor.empty()) tensor.address = tensor.address_on(int(peer));
      TK_TRY(map(maps[peer], tensor, layout));
    }
    return {};
  }

  template <class Function, class... Arguments>
  Status run([[maybe_unused]] Function &function, [[maybe_unused]] int64_t ctas,
             [[maybe_unused]] const Arguments &...arguments) {
    if constexpr (Queue::kQueues) {
      const bool early = function.shape.early && !must_wait_;
      must_wait_ = ctas <= 0;
      if (ctas <= 0) return {};
      TK_TRY(this->queue_launch(function, static_cast<unsigned>(ctas), early, arguments...));
    }
    return {};
  }

private:
  static constexpr int64_t kMaxWorkspaceBytes = int64_t{1} << 46;

  Status set_bytes(uint64_t address, uint8_t byte, size_t bytes) {
    must_wait_ = true;
    return this->queue_memset(address, byte, bytes);
  }

  size_t workspace_bytes_ = 0, group_bytes_ = kGroupStateBytes;
  Signature temps_across_;
  Geometry spare_; ///< What the maps of empty tensors point at.
  /// A launch can overlap only the grid that it was compiled to follow: not a fill or a repack,
  /// and not whatever lies before a grid that had no work.
  bool must_wait_ = false;
};

} // namespace tk
