// What the host knows of a group of ranks. It needs no CUDA headers.
#pragma once

#include "tk/entry.h"
#include "tk/geometry.h"
#include "tk/meet.cuh"

#include <algorithm>

namespace tk {

using Group = tk_group;

/// The temps that lie across the ranks follow the `GroupState`.
inline constexpr size_t kGroupStateBytes = 4096;
static_assert(sizeof(GroupState) <= kGroupStateBytes);

/// What a value of the group's `failure` word means.
inline Status describe_failure(uint32_t failure) {
  if (failure == 0) return {};
  const uint32_t peer = failure % kPeerAbsent, kind = failure - peer;
  return Status::failure(Status::Code::GroupFailed, "the group has failed: rank %u %s", peer,
                         kind == kPeerAbsent ? "did not make the call in time"
                         : kind == kPeerDisagrees
                             ? "made another call: its kernel, constants, shapes or strides differ"
                             : "gave up waiting for the others");
}

/// Whether all the calls that have run so far succeeded. It does not wait for those that are
/// queued.
inline Status group_status(const Group &group) {
  return describe_failure(*static_cast<const volatile uint32_t *>(group.failure));
}

/// `address(r)` gives rank r's part of the group's memory.
template <class Addresses>
MeetJob describe_meeting(int rank, int ranks, const Addresses &address, uint64_t failure,
                         double timeout_seconds, uint32_t signature) {
  constexpr double kDefaultSeconds = 600, kMostSeconds = 1e9;
  const double seconds =
      timeout_seconds > 0 ? std::min(timeout_seconds, kMostSeconds) : kDefaultSeconds;
  MeetJob job{{}, failure, static_cast<u64>(seconds * 1e9), signature, rank, ranks};
  for (int peer = 0; peer < ranks; ++peer) job.states[peer] = address(peer);
  return job;
}

/// Whether a rank that has `own` for its slice can use `address` for that of `peer`.
inline Status check_slice(const char *name, uint64_t own, int peer, uint64_t address) {
  if (address == 0) return TK_INVALID("`%s` has no address on rank %d", name, peer);
  if ((address - own) % 16 != 0)
    return TK_INVALID(
        "the slices of `%s` must have the same address modulo 16, but that on rank %d "
        "differs from this rank's",
        name, peer);
  return {};
}

/// FNV-1a, over what the ranks of a call must agree on.
class Signature {
public:
  void add(uint64_t word) {
    for (int shift = 0; shift < 64; shift += 8) add_byte(static_cast<uint8_t>(word >> shift));
  }
  void add(const char *text) {
    while (*text) add_byte(static_cast<uint8_t>(*text++));
  }
  /// A rank reaches its peers' slices with its own strides.
  void add(const Geometry &tensor) {
    for (int axis = 0; axis < tensor.rank; ++axis) {
      add(static_cast<uint64_t>(tensor.shape[axis]));
      if (tensor.across && tensor.shape[axis] > 1 && !tensor.empty())
        add(static_cast<uint64_t>(tensor.strides[axis]));
    }
  }
  uint32_t value() const { return hash_; }

private:
  void add_byte(uint8_t byte) { hash_ = (hash_ ^ byte) * 16777619U; }

  uint32_t hash_ = 2166136261U;
};

} // namespace tk
