// Runs the queued work of several GPUs together. Each GPU has one stream, in which a launch may
// overlap the ones before it as programmatic dependent launch allows.
#pragma once

#include "sim/machine/Cluster.h"

namespace tkc::sim {

class Streams {
public:
  /// `operations` has a list for each GPU.
  Streams(const std::vector<std::deque<Operation>> &operations, const Options &options,
          GlobalMemory &memory, GlobalHistory &history, Counts &counts);
  /// To the end, or to the first fault.
  Status run();

private:
  struct Running {
    std::unique_ptr<Grid> grid;
    /// For each resident cluster, the value of `changes()` when it last could only wait.
    std::vector<uint64_t> waitingSince;
  };
  struct Stream {
    const std::deque<Operation> &operations;
    size_t started = 0;
    /// Oldest first.
    std::deque<Running> running;
    /// What the operations that have ended pass on.
    Knowledge known;
    /// What is sure to have ended once the newest launch allows the next.
    Knowledge knownToNext;

    /// Only a launch can be overlapped.
    bool overlaps(const Operation &operation) const {
      return operation.startsEarly && operation.number > 1 &&
             operations[operation.number - 2].kernel;
    }
  };
  struct Turn {
    Running *launch;
    size_t cluster;
  };

  Status advance(Stream &stream);
  Status startNext(Stream &stream);
  void endOldest(Stream &stream);
  std::vector<Turn> possibleTurns(bool waitingToo);
  Status take(Turn turn);
  Fault explain();
  /// Grows whenever a cluster that waits may be able to go on.
  uint64_t changes() const { return 1 + ended + history.flags.signals; }

  const Options &options;
  GlobalMemory &memory;
  GlobalHistory &history;
  Counts &counts;
  std::deque<Stream> streams;
  uint64_t ended = 0, randomState;
  unsigned idleSweeps = 0;
};

} // namespace tkc::sim
