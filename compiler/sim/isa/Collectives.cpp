// Instructions by which the lanes of a warp exchange values.
#include "sim/isa/Decoder.h"
#include "sim/machine/Cluster.h"

#include <fmt/format.h>

namespace tkc::sim {
namespace {

/// Takes the member mask, which comes last. `compute(warp, lane, members)` gives each lane's value
/// and predicate; none is stored until all are known.
template <typename Compute>
void defineCollective(Decoder &d, std::pair<Operand, Operand> dests, Compute compute) {
  if (!d.take("sync")) return;
  const Operand mask = d.source(b32);
  d.gather(mask);
  d.define([=](Warp &warp, const Instruction &, Lanes lanes) {
    uint32_t values[warpSize], flags[warpSize];
    for (const unsigned lane : EachLane{lanes}) {
      const Lanes members = warp.get<uint32_t>(mask, lane) & warp.live;
      if (!hasLane(members, lane))
        return warp.fail("bad-operand", fmt::format("lane {} of {} is not in its own member mask",
                                                    lane, warp.name()));
      const std::pair<uint32_t, bool> result = compute(warp, lane, members);
      values[lane] = result.first;
      flags[lane] = result.second ? allLanes : 0;
    }
    warp.set(dests.first, lanes, values);
    warp.set(dests.second, lanes, flags);
    return Step::Next;
  });
}

void decodeShuffle(Decoder &d) {
  enum Mode : uint8_t { Up, Down, Butterfly, Index };
  const auto mode = d.choose({"up", "down", "bfly", "idx"});
  if (!mode || !d.take("b32")) return;
  const auto dests = d.destPair(b32);
  const Operand value = d.source(b32), selector = d.source(b32), limits = d.source(b32);
  defineCollective(d, dests, [=](const Warp &warp, unsigned lane, Lanes) {
    const int self = int(lane), by = int(warp.get<uint32_t>(selector, lane) % warpSize);
    const auto packed = warp.get<uint32_t>(limits, lane);
    const int segment = int(packed >> 8 & 31), first = self & segment;
    const int bound = first | (int(packed & 31) & ~segment);
    const int other = std::array{self - by, self + by, self ^ by, first | (by & ~segment)}[*mode];
    const bool inRange = *mode == Up ? other >= bound : other <= bound;
    return std::pair{warp.get<uint32_t>(value, inRange ? other : self), inRange};
  });
}

void decodeVote(Decoder &d) {
  const auto mode = d.choose({"all", "any", "uni", "ballot"});
  if (!mode) return;
  d.type();
  const auto dests = d.destPair(b32);
  const Operand vote = d.source(pred);
  defineCollective(d, dests, [=](const Warp &warp, unsigned, Lanes members) {
    const Lanes yes = warp.lanesWhere(vote) & members;
    const std::array<bool, 3> answers{yes == members, yes != 0, yes == members || yes == 0};
    return std::pair{*mode == answers.size() ? yes : answers[*mode] ? allLanes : 0, false};
  });
}

void decodeReduce(Decoder &d) {
  const auto op = d.choose({"add", "min", "max", "and", "or", "xor"});
  const Type type = d.type();
  if (!op || !type.isInteger()) return;
  const auto dests = d.destPair(b32);
  const Operand value = d.source(b32);
  const Reduction reduction{Reduction::Op(*op), type};
  defineCollective(d, dests, [=](const Warp &warp, unsigned, Lanes members) {
    uint64_t total = warp.get(value, firstLane(members));
    for (const unsigned lane : EachLane{members & (members - 1)})
      total = reduction.apply(total, warp.get(value, lane));
    return std::pair{uint32_t(total), false};
  });
}

void decodeMatch(Decoder &d) {
  const bool needsAll = d.choose({"any", "all"}) == 1U;
  const auto dests = d.destPair(b32);
  const Operand value = d.source(d.type());
  defineCollective(d, dests, [=](const Warp &warp, unsigned lane, Lanes members) {
    Lanes same = 0;
    for (const unsigned other : EachLane{members})
      same |= Lanes{warp.get(value, other) == warp.get(value, lane)} << other;
    return std::pair{needsAll && same != members ? 0 : same, same == members};
  });
}

void decodeElect(Decoder &d) {
  d.needs(90);
  defineCollective(d, d.destPair(b32), [](const Warp &, unsigned lane, Lanes members) {
    return std::pair{firstLane(members), lane == firstLane(members)};
  });
}

void decodeActiveMask(Decoder &d) {
  const Operand dest = d.dest(d.type());
  d.define([=](Warp &warp, const Instruction &, Lanes lanes) {
    for (const unsigned lane : EachLane{lanes}) warp.set(dest, lane, lanes);
    return Step::Next;
  });
}

} // namespace

void addCollectives(InstructionSet &set) {
  set["shfl"] = decodeShuffle;
  set["vote"] = decodeVote;
  set["redux"] = decodeReduce;
  set["match"] = decodeMatch;
  set["elect"] = decodeElect;
  set["activemask"] = decodeActiveMask;
}

} // namespace tkc::sim
