#include "sim/machine/GlobalWrites.h"

#include "sim/machine/Cluster.h"

#include <fmt/format.h>

namespace tkc::sim {

void GlobalWrites::reset() {
  pages.clear();
  writes.assign(1, {});
}

bool GlobalWrites::follows(Warp &warp, const Write &earlier, Kind kind, Address address) const {
  const char *name = "global-race", *cure = "a barrier";
  if (earlier.byTma) {
    // Two TMA stores may well be reductions, or hold the same values.
    if (kind == Kind::TmaStore || warp.clock.covers(earlier.end)) return true;
    name = "missing-wait";
    cure = "a `cp.async.bulk.wait_group` without `.read`, and then a barrier if the warps differ,";
  } else if (warp.clock.covers(earlier.end)) {
    if (kind != Kind::TmaLoad || warp.clock.covers(earlier.end, Clock::GlobalProxyFenced))
      return true;
    name = "missing-fence";
    cure = "a `fence.proxy.async` that covers global memory";
  }
  const char *what = earlier.byTma ? "TMA store" : "write";
  warp.fail(name, fmt::format("this {} by {} races with an earlier {}, at {}",
                              std::array{"read", "TMA load", "write", "TMA store"}[size_t(kind)],
                              warp.name(), what, warp.grid.memory.describe(address)));
  warp.note(earlier.pc, fmt::format("the {} by {}; {} must come between the two", what,
                                    earlier.warp->name(), cure));
  return false;
}

bool GlobalWrites::check(Warp &warp, Address address, uint32_t bytes, Kind kind) {
  uint32_t cleared = 0;
  for (const Address end = address + bytes; address < end;) {
    const Address stop = std::min(end, llvm::alignTo(address + 1, pageBytes));
    if (const auto page = pages.find(address / pageBytes); page != pages.end()) {
      for (; address < stop; ++address) {
        const uint32_t id = (*page->second)[address % pageBytes];
        if (id && id != std::exchange(cleared, id) && !follows(warp, writes[id], kind, address))
          return false;
      }
    }
    address = stop;
  }
  return true;
}

void GlobalWrites::record(Address address, uint32_t bytes, const Write &write) {
  if (write.warp && writes.back() != write) writes.push_back(write);
  const uint32_t id = write.warp ? writes.size() - 1 : 0;
  for (const Address end = address + bytes; address < end;) {
    const Address stop = std::min(end, llvm::alignTo(address + 1, pageBytes));
    std::unique_ptr<Page> &page = pages[address / pageBytes];
    if (!page) page = std::make_unique<Page>();
    std::fill_n(&(*page)[address % pageBytes], stop - address, id);
    address = stop;
  }
}

bool GlobalWrites::store(Warp &warp, Address address, uint32_t bytes, bool changes) {
  if (!warp.grid.options.checkRaces) return true;
  if (changes && !check(warp, address, bytes, Kind::Store)) return false;
  // After two equal stores a read may follow either, so it is held to neither.
  record(address, bytes, changes ? Write{&warp, warp.pc, warp.now()} : Write{});
  return true;
}

bool GlobalWrites::storeByTma(Warp &warp, Address address, uint32_t bytes, Epoch end) {
  if (!warp.grid.options.checkRaces) return true;
  if (!check(warp, address, bytes, Kind::TmaStore)) return false;
  record(address, bytes, {&warp, warp.pc, end, true});
  return true;
}

} // namespace tkc::sim
