#include "sim/machine/Transfers.h"

#include "sim/machine/Cluster.h"

#include <cstring>

namespace tkc::sim {

uint8_t *Transfer::stage(uint8_t *to, uint32_t bytes) {
  if (!pieces.empty() && pieces.back().first + pieces.back().second == to)
    pieces.back().second += bytes;
  else
    pieces.emplace_back(to, bytes);
  data.resize(data.size() + bytes);
  return data.data() + data.size() - bytes;
}

void Transfer::land() {
  const uint8_t *from = data.data();
  for (const auto &[to, bytes] : pieces) {
    if (reduction)
      reduction->applyToRange(to, from, bytes);
    else
      std::memcpy(to, from, bytes);
    from += bytes;
  }
  *this = {};
}

void CopyQueue::push(Transfer transfer, AccessId access, Lanes lanes, Warp &warp) {
  // A program may never wait for a store to land, or may watch its copies by mbarrier alone.
  constexpr size_t mostUnlanded = 64, mostPending = 2048;
  while (entries.size() > (entries.empty() || entries[0].pending ? mostPending : mostUnlanded)) {
    entries[0].transfer.land();
    if (entries[0].access) warp.cluster.log[entries[0].access].pending = 0;
    entries.pop_front();
  }
  if (warp.grid.completesAtOnce()) transfer.land();
  entries.push_back({std::move(transfer), access, lanes, lanes, warp.pc, ++total, committed});
}

Epoch CopyQueue::nextLanding(Warp &warp) {
  if (!landings) landings = warp.cluster.newAgent();
  return {landings, total + 1};
}

void CopyQueue::commit(Lanes lanes) {
  for (unsigned lane = 0; lane < warpSize; ++lane) committed[lane] += hasLane(lanes, lane);
}

void CopyQueue::wait(Warp &warp, Lanes lanes, uint32_t newest, bool readOnly) {
  for (Entry &entry : entries) {
    Lanes retired = 0;
    for (const unsigned lane : EachLane{lanes & entry.issuers})
      retired |= Lanes{committed[lane] - entry.group[lane] > newest} << lane;
    if (retired && !readOnly) {
      entry.transfer.land();
      entry.issuers &= ~retired;
      if (landings) warp.clock.learn({landings, entry.number});
    }
    if (!(entry.pending & retired)) continue;
    entry.pending &= ~retired;
    if (!entry.access) continue;
    Access &access = warp.cluster.log[entry.access];
    access.pending = entry.pending;
    access.done = warp.now();
    if (!entry.pending) entry.access = 0;
  }
  while (!entries.empty() && !entries[0].issuers) entries.pop_front();
}

void CopyQueue::landFirst(int32_t count) {
  for (Entry &entry : entries)
    if (entry.number > landed && entry.number <= count) entry.transfer.land();
  landed = std::max(landed, count);
}

void CopyQueue::reset() {
  entries.clear();
  committed = {};
  total = landed = 0;
  landings = 0;
}

std::optional<uint32_t> CopyQueue::unretired() const {
  for (const Entry &entry : entries)
    if (entry.pending) return entry.pc;
  return std::nullopt;
}

} // namespace tkc::sim
