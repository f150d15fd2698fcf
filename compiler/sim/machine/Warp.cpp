// Runs a warp's lanes. Lanes that branch apart become separate paths, which merge when they reach
// the same instruction; a blocked path lets the others run, as on the card.
#include "sim/machine/Cluster.h"

#include <fmt/format.h>

namespace tkc::sim {

Warp::Warp(Block &block, unsigned index)
    : block(block), cluster(block.cluster), grid(cluster.grid), index(index), kernel(grid.kernel),
      constants(kernel.constants.data()), registers(kernel.rows),
      local(size_t{kernel.localBytes} * warpSize, 0xff),
      agent(previousKernel + 1 +
            2 * (block.rank * ((grid.launch.block.count() + warpSize - 1) / warpSize) + index)) {
  std::memset(registers.data(), 0xff, registers.size() * sizeof(Row));
}

uint64_t Warp::presetValue(const Preset &preset, unsigned lane) const {
  auto axis = [&](Dim3 dims) { return std::array{dims.x, dims.y, dims.z}[preset.argument]; };
  const Lanes self = Lanes{1} << lane;
  switch (preset.kind) {
  case Preset::Thread: return axis(unflatten(index * warpSize + lane, grid.launch.block));
  case Preset::BlockExtent: return axis(grid.launch.block);
  case Preset::BlockIndex: return axis(block.index);
  case Preset::GridExtent: return axis(grid.launch.grid);
  case Preset::ClusterIndex: return axis(cluster.index);
  case Preset::ClusterCount: return axis(cluster.count);
  case Preset::IndexInCluster: return axis(unflatten(block.rank, cluster.extent));
  case Preset::ClusterExtent: return axis(cluster.extent);
  case Preset::Rank: return block.rank;
  case Preset::ClusterSize: return cluster.blocks.size();
  case Preset::Lane: return lane;
  case Preset::WarpIndex: return index;
  case Preset::Sm: return (cluster.firstSm + block.rank) % grid.options.smCount;
  case Preset::SmCount: return grid.options.smCount;
  case Preset::LanesEqual: return self;
  case Preset::LanesBelow: return self - 1;
  case Preset::LanesUpTo: return self | (self - 1);
  case Preset::LanesAbove: return ~(self | (self - 1));
  case Preset::LanesFrom: return ~(self - 1);
  case Preset::DynamicBytes: return grid.launch.dynamicSharedBytes;
  case Preset::StaticShared: return block.rank << rankShift | preset.argument;
  case Preset::DynamicShared: return block.rank << rankShift | kernel.dynamicSharedBase;
  case Preset::GlobalVariable: return (*grid.operation.variables)[preset.argument];
  }
  return 0;
}

void Warp::start() {
  const uint64_t threads = grid.launch.block.count() - uint64_t{index} * warpSize;
  live = threads >= warpSize ? allLanes : (Lanes{1} << threads) - 1;
  paths.assign({Path{0, live}});
  for (const Preset &preset : kernel.presets)
    for (unsigned lane = 0; lane < warpSize; ++lane)
      set(preset.target, lane, presetValue(preset, lane));
  clock.clear();
  time = 0;
  tick();
  copies.reset();
  bulkStores.reset();
  tensor = {};
  if (kernel.usesAsyncMma && grid.options.checkRaces) mmas.reset(kernel.rows);
  mmasIssued = clusterArrivals = clusterWaits = polls = 0;
  hasFenced = waitsGiveUp = false;
  flags = FlagState();
  registersPerThread = grid.launchRegisters;
}

Lanes Warp::lanesWhere(Operand predicate) const {
  static constexpr Row bits = [] {
    Row made{};
    for (unsigned lane = 0; lane < warpSize; ++lane) made.lanes[lane] = 1U << lane;
    return made;
  }();
  const Row &values = *static_cast<const Row *>(row(predicate));
  Lanes lanes = 0;
  for (unsigned lane = 0; lane < warpSize; ++lane) lanes |= values.lanes[lane] & bits.lanes[lane];
  return lanes;
}

void Warp::notePoll() {
  ++polls;
  ++grid.polls;
  ++grid.idlePolls;
}

void Warp::addPath(Path path) {
  if (!path.lanes) return;
  for (Path &other : paths) {
    if (other.pc != path.pc) continue;
    other = {path.pc, path.lanes | other.lanes};
    return;
  }
  paths.push_back(path);
}

/// Whether all of the instruction's members are here. If not, `obstacle` says which are missing.
bool Warp::gather(const Instruction &instruction, Lanes lanes) {
  Lanes members = get<uint32_t>(*instruction.members, 0);
  if (!instruction.members->constant) {
    members = 0;
    for (const unsigned lane : EachLane{lanes})
      members |= get<uint32_t>(*instruction.members, lane);
  }
  Lanes missing = members & live & ~lanes;
  if (missing && instruction.kind == Instruction::WarpSync) {
    // Lanes may meet at different `bar.warp.sync` instructions.
    auto meets = [&](const Path &path) {
      return path.obstacle.kind == Obstacle::OtherLanes && !(path.lanes & ~members) &&
             kernel.code[path.pc].kind == Instruction::WarpSync;
    };
    for (const Path &path : paths)
      if (meets(path)) missing &= ~path.lanes;
    if (!missing)
      for (const Path &path : std::exchange(paths, {}))
        addPath(meets(path) ? Path{path.pc + 1, path.lanes} : path);
  }
  if (missing)
    obstacle = {Obstacle::OtherLanes, missing};
  else
    tick();
  return !missing;
}

void Warp::branch(const Instruction &instruction, Lanes lanes) {
  for (const unsigned lane : EachLane{lanes}) {
    const auto choice = get<uint32_t>(instruction.sources[0], lane);
    if (choice < instruction.targets.size())
      addPath({instruction.targets[choice], Lanes{1} << lane});
    else
      fail("out-of-bounds", fmt::format("{} branches past the end of a table", name()));
  }
}

/// Runs until the path divides, blocks, ends, or may have caught up with another.
void Warp::runPath(Path path, uint64_t stop) {
  constexpr uint32_t pollsBeforeYield = 32;
  const Instruction *code = kernel.code.data();
  uint32_t rival = UINT32_MAX;
  for (const Path &other : paths)
    if (other.ready) rival = std::min(rival, code[other.pc].rank);

  pc = path.pc;
  do {
    const Instruction &instruction = code[pc];
    Lanes lanes = path.lanes;
    if (instruction.guard)
      lanes &= lanesWhere(*instruction.guard) ^ (instruction.guardNegated ? allLanes : 0);
    Step step = Step::Next;
    if (lanes) {
      if (instruction.members && !gather(instruction, lanes))
        step = Step::Blocked;
      else if (instruction.nearMma && !mmas.check(*this, instruction))
        step = Step::Fault;
      else
        step = instruction.action(*this, instruction, lanes);
      grid.runs[pc] += step != Step::Blocked;
    }
    executed += step != Step::Blocked;
    if (step == Step::Next) {
      ++pc;
      continue;
    }
    if (step == Step::Jump && lanes == path.lanes && polls < pollsBeforeYield) {
      pc = instruction.targets[0];
      continue;
    }
    addPath({pc + 1, path.lanes & ~lanes});
    if (step == Step::Jump) {
      // Lanes that spin on memory may be waiting for other lanes of this warp.
      const bool spins =
          polls >= pollsBeforeYield && code[instruction.targets[0]].rank <= instruction.rank;
      if (spins) polls = 0;
      addPath({instruction.targets[0], lanes, !spins});
    } else if (step == Step::Switch) {
      branch(instruction, lanes);
    } else if (step == Step::Blocked) {
      addPath({pc, lanes, false, obstacle});
    } else if (step == Step::Exit) {
      live &= ~lanes;
      for (Path &other : paths) other.ready = true;
      if (!live) block.retire(*this);
    }
    return;
  } while (executed < stop && code[pc].rank < rival);
  addPath({pc, path.lanes});
}

uint64_t Warp::run(uint64_t budget) {
  const uint64_t start = executed;
  for (Path &path : paths) path.ready = true;
  while (executed < start + budget && !grid.fault) {
    Path *next = nullptr;
    for (Path &path : paths)
      if (path.ready && (!next || kernel.code[path.pc].rank < kernel.code[next->pc].rank))
        next = &path;
    if (!next) break;
    const Path path = *next;
    paths.erase(next);
    runPath(path, start + budget);
  }
  waitsGiveUp = false;
  return executed - start;
}

Step Warp::fail(std::string name, std::string message) {
  if (!grid.fault) grid.fault = Fault{std::move(name), std::move(message), kernel.placeOf(pc)};
  return Step::Fault;
}

void Warp::note(uint32_t at, std::string message) {
  if (grid.fault) grid.fault->notes.push_back({std::move(message), kernel.placeOf(at)});
}

std::string Warp::name() const { return grid.operation.actor(block.index, index); }

const Knowledge &Warp::knownFromStream() const {
  return clock.covers(previousKernelEnd) ? grid.stream.afterWait : grid.stream.atStart;
}

std::string Warp::describe(const Block &owner, uint32_t address) const {
  // Buffers that are live at different times may share bytes, so name them all.
  std::string text;
  auto addNames = [&](const std::vector<ptx::NamedRange> &ranges, uint64_t offset) {
    for (const ptx::NamedRange &range : ranges)
      if (range.contains(offset))
        text += fmt::format("{}`{}` + {}", text.empty() ? "" : " or ", range.name,
                            offset - range.first);
  };
  const int64_t dynamicOffset = int64_t{address} - kernel.dynamicSharedBase;
  addNames(kernel.staticShared, address);
  addNames(kernel.function->buffers, dynamicOffset);
  if (text.empty()) text = fmt::format("offset {} of dynamic shared memory", dynamicOffset);
  return &owner == &block ? text
                          : fmt::format("{} in {}", text, grid.operation.blockName(owner.index));
}

} // namespace tkc::sim
