#include "sim/machine/GlobalHistory.h"

#include "sim/machine/Cluster.h"

#include <fmt/format.h>

namespace tkc::sim {

ClusterId GlobalHistory::Event::clusterId() const {
  return {operation->gpu, operation->number, cluster};
}

/// Two strong accesses do if the scope of each includes the other's thread.
bool GlobalHistory::Event::commutesWith(const Event &other) const {
  if (reads() && other.reads()) return true;
  const bool sameCluster = operation == other.operation && cluster == other.cluster;
  // Two TMA stores of one cluster may well hold the same values.
  if (sameCluster && kind >= Kind::TmaStore && other.kind >= Kind::TmaStore) return true;
  return std::min(scope, other.scope) >= (sameCluster                              ? Scope::Block
                                          : operation->gpu == other.operation->gpu ? Scope::Gpu
                                                                                   : Scope::System);
}

std::string GlobalHistory::Event::noun() const {
  return std::array{"read", "TMA load", "write", "atomic", "TMA store", "TMA store"}[size_t(kind)];
}

std::string GlobalHistory::Event::actor() const { return operation->actor(block, warp); }

Place GlobalHistory::Event::place() const {
  return operation->kernel ? operation->kernel->placeOf(pc) : Place();
}

void GlobalHistory::reset(bool withReads) {
  recordsReads = withReads;
  pages.clear();
  touched.clear();
  events.assign(1, {});
  nodes.assign(1, {});
  flags.clear();
}

uint32_t *GlobalHistory::cellAt(Address address, bool make) {
  auto page = pages.find(address / pageBytes);
  if (page == pages.end()) {
    if (!make) return nullptr;
    page = pages.try_emplace(address / pageBytes, std::make_unique<Page>()).first;
    const uint64_t slot = GlobalMemory::slotOf(address);
    touched.resize(std::max<size_t>(touched.size(), slot + 1));
    touched[slot] = true;
  }
  return &(*page->second)[address % pageBytes];
}

std::optional<GlobalHistory::Conflict>
GlobalHistory::findConflict(const Event &event, uint32_t list, Judge judge) const {
  while (list) {
    const Node &node = nodes[list];
    const Event &earlier = events[node.event];
    list = node.older;
    if (!event.commutesWith(earlier)) {
      if (const Verdict verdict = judge(earlier); verdict != Verdict::Ordered)
        return Conflict{verdict, node.event};
    } else if (earlier.reads() || event.scope >= earlier.scope) {
      list = node.beyondRun;
    }
  }
  return std::nullopt;
}

/// The list after the newest event. An ordinary write follows all of it, and so stands for it.
uint32_t GlobalHistory::extend(uint32_t list) {
  const Event &event = events.back();
  Node added{uint32_t(events.size() - 1)};
  if (nodes[list].event == added.event) return list;
  if (event.reads() || event.scope != Scope::None) {
    const Event &last = events[nodes[list].event];
    const bool sameRun = list && last.reads() == event.reads() && last.scope == event.scope &&
                         event.commutesWith(last);
    added.older = list;
    added.beyondRun = sameRun ? nodes[list].beyondRun : list;
  }
  if (nodes.back().event != added.event || nodes.back().older != added.older)
    nodes.push_back(added);
  return nodes.size() - 1;
}

std::optional<GlobalHistory::Conflict> GlobalHistory::apply(const Event &event, Address address,
                                                            uint64_t bytes, Judge judge) {
  // A spin would fill the history with its reads.
  const bool records = !event.reads() || (recordsReads && event.scope == Scope::None);
  if (events.back() != event) events.push_back(event);
  const auto number = uint32_t(events.size() - 1);
  for (const Address end = address + bytes; address < end;) {
    const Address stop = std::min(end, llvm::alignTo(address + 1, pageBytes));
    for (uint32_t *cell = cellAt(address, records); cell && address < stop;) {
      const uint32_t before = *cell;
      if (nodes[before].visitor != number) {
        if (std::optional<Conflict> conflict = findConflict(event, before, judge)) {
          conflict->address = address;
          return conflict;
        }
        const uint32_t successor = records ? extend(before) : before;
        nodes[before].visitor = number;
        nodes[before].successor = successor;
      }
      for (const uint32_t after = nodes[before].successor; address < stop && *cell == before;
           ++address)
        *cell++ = after;
    }
    address = stop;
  }
  return std::nullopt;
}

Fault GlobalHistory::describe(const Event &event, const Conflict &conflict,
                              const GlobalMemory &memory) const {
  const Event &earlier = events[conflict.event];
  const ClusterId one = earlier.clusterId(), other = event.clusterId();
  const std::string scope = one.gpu == other.gpu ? "`.gpu`" : "`.sys`";
  const char *name = "global-race";
  std::string cure = one == other ? "a barrier" : "a release and an acquire at " + scope + " scope";
  if (conflict.verdict == Verdict::Unfenced) {
    name = "missing-fence";
    cure = "a `fence.proxy.async` that covers global memory";
  } else if (earlier.kind >= Kind::TmaStore && one == other) {
    name = "missing-wait";
    cure = "a `cp.async.bulk.wait_group` without `.read`, and then a barrier if the warps differ,";
  } else if (event.scope != Scope::None && earlier.scope != Scope::None) {
    cure = "unless both have " + scope + " scope, a release and an acquire";
  }
  return {name,
          fmt::format("this {} by {} races with an earlier {}, at {}", event.noun(), event.actor(),
                      earlier.noun(), memory.describe(conflict.address)),
          event.place(),
          {{fmt::format("the {} by {}; {} must come between the two", earlier.noun(),
                        earlier.actor(), cure),
            earlier.place()}}};
}

bool GlobalHistory::access(Warp &warp, Address address, uint32_t bytes, Kind kind, Scope scope,
                           std::optional<Epoch> end) {
  Grid &grid = warp.grid;
  if (!grid.options.checkRaces) return true;
  const Event event{&grid.operation,
                    warp.cluster.id.number,
                    warp.block.index,
                    warp.index,
                    warp.pc,
                    end.value_or(warp.now()),
                    kind,
                    scope};
  const auto knows = [&](const Event &earlier, bool fenced) {
    const ClusterId cluster = earlier.clusterId();
    if (cluster == warp.cluster.id)
      return warp.clock.covers(earlier.end, fenced ? Clock::GlobalProxyFenced : Clock::Happened);
    return warp.knownFromStream().covers(cluster, earlier.end, false) ||
           warp.clock.outside.covers(cluster, earlier.end, fenced);
  };
  const std::optional<Conflict> conflict = apply(event, address, bytes, [&](const Event &earlier) {
    if (!knows(earlier, false)) return Verdict::Unordered;
    const bool crossesProxies = kind == Kind::TmaLoad && !earlier.byTma();
    return !crossesProxies || knows(earlier, true) ? Verdict::Ordered : Verdict::Unfenced;
  });
  if (conflict && !grid.fault) grid.fault = describe(event, *conflict, grid.memory);
  return !conflict;
}

bool GlobalHistory::store(Warp &warp, Address address, uint32_t bytes, Scope scope, bool changes) {
  if (changes || scope != Scope::None) return access(warp, address, bytes, Kind::Store, scope);
  // After two equal stores a read may follow either, so it is held to neither. A store is aligned,
  // and so lies in one page.
  if (uint32_t *cell = cellAt(address, false)) std::fill_n(cell, bytes, 0);
  return true;
}

Status GlobalHistory::overwrite(const Operation &operation, const Knowledge &known,
                                const GlobalMemory &memory, Address address, uint64_t bytes) {
  const Event event{&operation};
  const std::optional<Conflict> conflict = apply(event, address, bytes, [&](const Event &earlier) {
    return known.covers(earlier.clusterId(), earlier.end, false) ? Verdict::Ordered
                                                                 : Verdict::Unordered;
  });
  return conflict ? Status(describe(event, *conflict, memory)) : std::nullopt;
}

} // namespace tkc::sim
