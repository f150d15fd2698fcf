// The barrier among the ranks of a group, which is a kernel of its own.
//
// Each rank sends every peer the number of the meeting and a hash of its call, and waits for
// theirs. The count lives on the device and is never reset, so a CUDA graph can replay the call.
#pragma once

#include "tk/numbers.cuh"

namespace tk {

inline constexpr int kMaxRanks = 128;

/// Opens each rank's part of the group's memory, and is all zeros at first.
struct GroupState {
  /// From each peer. A peer can be one meeting ahead, so odd and even ones have a row each.
  u64 inbox[2][kMaxRanks];
  u32 meetings;
  u32 failure;
};

/// A failure is one of these, plus the rank of the peer.
enum GroupFailure : u32 { kPeerAbsent = 1 << 8, kPeerDisagrees = 2 << 8, kPeerGaveUp = 3 << 8 };

/// What the kernel takes. It has a thread for each rank.
struct MeetJob {
  u64 states[kMaxRanks];
  u64 failure; ///< A word of the host's, which gets a copy of `GroupState::failure`.
  u64 timeout_ns;
  u32 signature;
  int rank, ranks;
};

#ifdef __CUDACC__

namespace detail {

/// In place of a message, once its sender has failed.
inline constexpr u64 kGaveUp = ~u64{0};

TK_DEVICE u64 nanoseconds() {
  u64 time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}

TK_DEVICE void send(u64 *to, u64 message) {
  asm volatile("st.release.sys.global.u64 [%0], %1;" ::"l"(to), "l"(message) : "memory");
}

/// Gives 0, or how the peer has failed.
TK_DEVICE u32 receive(const u64 *from, u64 expected, u64 timeout_ns) {
  for (const u64 start = nanoseconds();;) {
    u64 message;
    asm volatile("ld.acquire.sys.global.u64 %0, [%1];" : "=l"(message) : "l"(from) : "memory");
    if (message == kGaveUp) return kPeerGaveUp;
    if (message >> 32 == expected >> 32) return message == expected ? 0 : kPeerDisagrees;
    if (nanoseconds() - start > timeout_ns) return kPeerAbsent;
  }
}

} // namespace detail

TK_DEVICE void meet(const MeetJob &job) {
  // The next kernel is not let in early. Its waiting CTAs would take the SMs of a peer that shares
  // this GPU.
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
  GroupState &own = *reinterpret_cast<GroupState *>(job.states[job.rank]);
  if (own.failure != 0) return;
  const u32 number = own.meetings + 1;
  const int peer = int(threadIdx.x);
  GroupState *const other = reinterpret_cast<GroupState *>(job.states[peer]);
  u32 failure = 0;
  if (peer < job.ranks) {
    const u64 message = u64{number} << 32 | job.signature >> 1;
    detail::send(&other->inbox[number % 2][job.rank], message);
    failure = detail::receive(&own.inbox[number % 2][peer], message, job.timeout_ns);
  }
  // A peer that comes late must not go on, to memory that this rank may have given away by then.
  const bool gives_up = __syncthreads_or(failure == kPeerAbsent || failure == kPeerGaveUp);
  if (gives_up && peer < job.ranks)
    for (auto &row : other->inbox) detail::send(&row[job.rank], detail::kGaveUp);
  if (failure != 0) {
    *static_cast<volatile u32 *>(&own.failure) = failure + peer;
    *reinterpret_cast<volatile u32 *>(job.failure) = failure + peer;
  }
  if (peer == 0) own.meetings = number;
}

#endif

} // namespace tk
