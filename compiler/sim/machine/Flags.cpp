#include "sim/machine/Flags.h"

#include "sim/machine/Cluster.h"

namespace tkc::sim {
namespace {

ScopedKnowledge allKnownTo(const Warp &warp) {
  Knowledge known = Knowledge::of(warp.cluster.id, warp.clock);
  known.join(warp.knownFromStream());
  return {known, known};
}

void learn(Warp &warp, const ScopedKnowledge &known, Scope scope) {
  if (scope >= Scope::Gpu) warp.clock.outside.join(known.gpu);
  if (scope == Scope::System) warp.clock.outside.join(known.system);
}

} // namespace

void Flags::observe(Warp &warp, Address address, Scope scope, bool acquires) {
  const auto found = flags.find(address);
  if (found == flags.end()) return;
  const Flag &flag = found->second;
  const ScopedKnowledge left{flag.byGpu.lookup(warp.cluster.id.gpu), flag.system};
  if (!acquires) return warp.flags.observed.join(left, scope);
  const uint64_t version = 2 * flag.version + (scope == Scope::System);
  if (std::exchange(warp.flags.acquired[address], version) != version) learn(warp, left, scope);
}

void Flags::write(Warp &warp, Address address, Scope scope, bool releases, bool updates) {
  if (!updates) {
    flags.erase(address);
    ++signals;
  }
  if (scope < Scope::Gpu || (!releases && warp.flags.fenced.gpu.empty())) return;
  const ScopedKnowledge known = releases ? allKnownTo(warp) : warp.flags.fenced;
  Flag &flag = flags[address];
  flag.byGpu[warp.cluster.id.gpu].join(known.gpu);
  if (scope == Scope::System) flag.system.join(known.system);
  flag.version = ++signals;
}

void Flags::fence(Warp &warp, Scope scope, bool acquires, bool releases) {
  if (scope < Scope::Gpu) return;
  if (acquires) learn(warp, warp.flags.observed, scope);
  if (releases) warp.flags.fenced.join(allKnownTo(warp), scope);
}

} // namespace tkc::sim
