#include "sim/machine/Streams.h"

#include <cstring>
#include <fmt/format.h>

namespace tkc::sim {

Streams::Streams(const std::vector<std::deque<Operation>> &operations, const Options &options,
                 GlobalMemory &memory, GlobalHistory &history, Counts &counts)
    : options(options), memory(memory), history(history), counts(counts),
      randomState(options.seed) {
  for (const std::deque<Operation> &queue : operations) streams.push_back({queue});
}

/// A launch ends only after the ones before it. The end also orders the async proxy.
void Streams::endOldest(Stream &stream) {
  const Grid &grid = *stream.running.front().grid;
  grid.addTo(counts);
  stream.known.join(grid.stream.learned);
  stream.known.join(Knowledge::ofStream(grid.operation.gpu, grid.operation.number));
  stream.running.pop_front();
  ++ended;
  if (stream.running.empty()) return;
  auto &next = stream.running.front().grid->stream;
  next.previousHasEnded = true;
  next.afterWait = stream.known;
}

Status Streams::startNext(Stream &stream) {
  const Operation &operation = stream.operations[stream.started++];
  if (!operation.kernel) {
    if (options.checkRaces)
      if (Status race = history.overwrite(operation, stream.known, memory, operation.address,
                                          operation.bytes))
        return race;
    if (operation.byte)
      std::memset(memory.find(operation.address, operation.bytes), *operation.byte,
                  operation.bytes);
    stream.known.join(Knowledge::ofStream(operation.gpu, operation.number));
    return std::nullopt;
  }
  auto grid = std::make_unique<Grid>(operation, options, memory, history);
  grid->stream.previousHasEnded = stream.running.empty();
  grid->stream.afterWait = stream.known;
  // What it may rely on does not depend on how far the others happen to have come.
  grid->stream.atStart = stream.overlaps(operation) ? stream.knownToNext : stream.known;
  if (Status refusal = grid->start()) return refusal;
  std::vector<uint64_t> waitingSince(grid->resident.size());
  stream.running.push_back({std::move(grid), std::move(waitingSince)});
  return std::nullopt;
}

/// Ends and starts all that can.
Status Streams::advance(Stream &stream) {
  while (true) {
    bool mayOverlap = false;
    if (!stream.running.empty()) {
      const Grid &last = *stream.running.back().grid;
      mayOverlap = last.stream.blocksAllowingNext == last.launch.grid.count();
      stream.knownToNext =
          last.stream.allowedNextBeforeWait ? last.stream.atStart : last.stream.afterWait;
    }
    if (!stream.running.empty() && stream.running.front().grid->finished()) {
      endOldest(stream);
    } else if (stream.started < stream.operations.size() &&
               (stream.running.empty() ||
                (mayOverlap && stream.overlaps(stream.operations[stream.started])))) {
      if (Status fault = startNext(stream)) return fault;
    } else {
      return std::nullopt;
    }
  }
}

/// By GPU, and on each the newest launch first.
std::vector<Streams::Turn> Streams::possibleTurns(bool waitingToo) {
  std::vector<Turn> turns;
  for (Stream &stream : streams)
    for (Running &launch : llvm::reverse(stream.running))
      for (size_t cluster = 0; cluster < launch.waitingSince.size(); ++cluster)
        if (!launch.grid->resident[cluster].finished() &&
            (waitingToo || launch.waitingSince[cluster] != changes()))
          turns.push_back({&launch, cluster});
  return turns;
}

Status Streams::take(Turn turn) {
  Grid &grid = *turn.launch->grid;
  const uint64_t before = changes();
  const bool worked = grid.takeTurn(grid.resident[turn.cluster]);
  turn.launch->waitingSince[turn.cluster] = worked ? 0 : before;
  if (worked) idleSweeps = 0;
  return grid.fault;
}

Fault Streams::explain() {
  constexpr size_t mostNotes = 16;
  Fault fault{"deadlock", "the queued work can never finish: every warp is waiting"};
  for (const auto [gpu, stream] : llvm::enumerate(streams))
    if (stream.running.empty())
      fault.notes.push_back({fmt::format("GPU {} has no more work", gpu)});
  for (const auto [launch, cluster] : possibleTurns(true)) {
    const Fault own = explainDeadlock(launch->grid->resident[cluster]);
    if (!fault.place.ptxLine) fault.place = own.place;
    llvm::append_range(fault.notes, own.notes);
  }
  fault.notes.resize(std::min(fault.notes.size(), mostNotes));
  return fault;
}

Status Streams::run() {
  // Enough for a short time-out to pass, which counts instructions.
  constexpr unsigned mostIdleSweeps = 512;
  while (true) {
    for (Stream &stream : streams)
      if (Status fault = advance(stream)) return fault;
    std::vector<Turn> turns = possibleTurns(false);
    if (turns.empty()) {
      turns = possibleTurns(true);
      if (turns.empty()) return std::nullopt;
      if (++idleSweeps > mostIdleSweeps) return explain();
    } else if (options.seed % 3 == 2) {
      turns = {turns[nextRandom(randomState, turns.size())]};
    } else {
      // The first or the last GPU runs as far ahead of the others as it can.
      const auto gpuOf = [](Turn turn) { return turn.launch->grid->operation.gpu; };
      const uint32_t gpu = gpuOf(options.seed % 3 == 0 ? turns.front() : turns.back());
      turns = {*std::ranges::find(turns, gpu, gpuOf)};
    }
    for (const Turn turn : turns)
      if (Status fault = take(turn)) return fault;
  }
}

} // namespace tkc::sim
