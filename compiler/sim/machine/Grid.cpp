// Checks a launch, and feeds its clusters to the few that the card holds at a time.
#include "sim/machine/Cluster.h"
#include "support/Cancellation.h"

#include "llvm/ADT/Sequence.h"

#include <chrono>
#include <fmt/format.h>

namespace tkc::sim {
namespace {

constexpr uint64_t registersPerSm = 65536;

std::string show(Dim3 dims) { return fmt::format("({}, {}, {})", dims.x, dims.y, dims.z); }

} // namespace

Limits limitsOf(unsigned architecture) {
  auto card = [](uint32_t sms, uint32_t threads, uint32_t sharedKib, uint32_t l2Mib) {
    return Limits{sms, threads, sharedKib << 10, sharedKib << 10, l2Mib << 20};
  };
  if (architecture < 86) return card(108, 2048, 163, 40);
  if (architecture < 89) return card(82, 1536, 99, 6);
  if (architecture < 90) return card(128, 1536, 99, 72);
  if (architecture < 100) return card(132, 2048, 227, 50);
  if (architecture == 121) return card(48, 1536, 99, 24);
  if (architecture == 110) return {20, 1536, 227 << 10, 227 << 10, 32 << 20, 512};
  if (architecture >= 120) return card(170, 1536, 99, 96);
  // Rubin's L2 size is not published.
  if (architecture == 107) return {224, 1024, 227 << 10, 327 << 10, 126 << 20, 576};
  return {148, 2048, 227 << 10, 227 << 10, 126 << 20, 512};
}

uint32_t blocksPerSm(const Kernel &kernel, uint64_t threads, uint64_t dynamicSharedBytes) {
  // Only ptxas knows the registers, so assume no more blocks than the kernel asks for, or two.
  const uint64_t asked = kernel.function->minBlocksPerSm;
  const Limits limits = limitsOf(kernel.module->architecture);
  const uint64_t bytes = kernel.dynamicSharedBase + dynamicSharedBytes - sharedBase;
  const uint64_t room =
      bytes > limits.sharedBytes ? limits.oversizedSharedBytes : limits.sharedBytes;
  return std::min({asked ? asked : 2, limits.threadsPerSm / std::max<uint64_t>(threads, 1),
                   (room + sharedBase) / (bytes + sharedBase)});
}

Grid::Grid(const Operation &operation, const Options &options, GlobalMemory &memory,
           GlobalHistory &history)
    : operation(operation), kernel(*operation.kernel), launch(operation.launch), options(options),
      memory(memory), history(history), limits(limitsOf(kernel.module->architecture)),
      clusterExtent(launch.cluster == Dim3{} ? kernel.function->requiredCluster.value_or(Dim3{})
                                             : launch.cluster),
      runs(kernel.code.size()), randomState(options.seed + operation.gpu) {}

uint64_t Grid::random(uint64_t bound) { return nextRandom(randomState, bound); }

uint64_t nextRandom(uint64_t &state, uint64_t bound) {
  uint64_t bits = state += 0x9e3779b97f4a7c15;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  return (bits ^ bits >> 31) % bound;
}

Status Grid::checkLaunch() const {
  const ptx::Function &function = *kernel.function;
  auto refuse = [&](const std::string &problem) {
    return Fault{"bad-launch", fmt::format("cannot launch `{}`: {}", launch.symbol, problem)};
  };
  auto within = [](Dim3 dims, Dim3 limit) {
    return dims.x - 1 < limit.x && dims.y - 1 < limit.y && dims.z - 1 < limit.z;
  };
  if (!within(launch.grid, {INT32_MAX, 65535, 65535}))
    return refuse("a card has no grid of " + show(launch.grid));
  if (!within(launch.block, {1024, 1024, 64}) || launch.block.count() > 1024)
    return refuse("a card has no block of " + show(launch.block));
  if (function.maxThreads && launch.block.count() > function.maxThreads->count())
    return refuse(fmt::format("it allows {} threads in a block, not {}",
                              function.maxThreads->count(), launch.block.count()));
  if (function.requiredThreads && launch.block != *function.requiredThreads)
    return refuse("it needs a block of " + show(*function.requiredThreads));
  if (function.requiredCluster && clusterExtent != *function.requiredCluster)
    return refuse("it needs a cluster of " + show(*function.requiredCluster));
  if (!within(clusterExtent, {16, 16, 16}) ||
      clusterExtent.count() > (kernel.module->architecture >= 90 ? 16 : 1))
    return refuse("this architecture has no cluster of " + show(clusterExtent));
  if (launch.grid.x % clusterExtent.x || launch.grid.y % clusterExtent.y ||
      launch.grid.z % clusterExtent.z)
    return refuse(fmt::format("the grid {} is not a multiple of the cluster {}", show(launch.grid),
                              show(clusterExtent)));
  if (const std::optional<Dim3> preferred = launch.preferredCluster;
      preferred &&
      (kernel.module->architecture < 100 || clusterExtent.count() == 1 || preferred->x == 0 ||
       *preferred != Dim3{preferred->x, clusterExtent.y, clusterExtent.z} ||
       preferred->count() > 16 || preferred->x % clusterExtent.x || launch.grid.x % preferred->x))
    return refuse(fmt::format("a cluster of {} cannot stand for those of {} in the grid {}",
                              show(*preferred), show(clusterExtent), show(launch.grid)));
  const uint64_t sharedBytes =
      uint64_t{kernel.dynamicSharedBase} + launch.dynamicSharedBytes - sharedBase;
  const uint32_t most =
      launch.allowsOversizedShared ? limits.oversizedSharedBytes : limits.sharedBytes;
  if (sharedBytes > most)
    return refuse(fmt::format("it needs {} bytes of shared memory, and a block may have {}{}",
                              sharedBytes, most,
                              sharedBytes <= limits.oversizedSharedBytes
                                  ? " unless the launch allows oversized shared memory"
                                  : ""));
  if (launch.parameters.size() != function.parameters.size())
    return refuse(fmt::format("it has {} parameters, but {} were given", function.parameters.size(),
                              launch.parameters.size()));
  for (size_t i = 0; i < launch.parameters.size(); ++i)
    if (launch.parameters[i].size() != function.parameters[i].bytes)
      return refuse(fmt::format("parameter {} has {} bytes, but {} were given", i,
                                function.parameters[i].bytes, launch.parameters[i].size()));
  return std::nullopt;
}

Status Grid::start() {
  if (Status refusal = checkLaunch()) return refusal;
  parameters.resize(kernel.parameterBytes);
  for (size_t i = 0; i < launch.parameters.size(); ++i)
    llvm::copy(launch.parameters[i], parameters.begin() + kernel.parameterOffsets[i]);
  clusterCount = {launch.grid.x / clusterExtent.x, launch.grid.y / clusterExtent.y,
                  launch.grid.z / clusterExtent.z};

  // ptxas gives a kernel with `setmaxnreg` all the registers that its bounds allow.
  const ptx::Function &function = *kernel.function;
  const uint64_t threads =
      std::max(function.maxThreads.value_or(Dim3{}).count(), launch.block.count());
  launchRegisters = std::min<uint64_t>(function.maxRegisters ? function.maxRegisters : 256,
                                       registersPerSm / llvm::alignTo(threads, 4 * warpSize) /
                                           std::max(function.minBlocksPerSm, 1U)) /
                    8 * 8;

  makeResident(uint64_t{options.smCount} *
               blocksPerSm(kernel, launch.block.count(), launch.dynamicSharedBytes));
  return std::nullopt;
}

/// Which SMs can form a preferred cluster differs from card to card. Here every other place has
/// room for one, and the seed says which.
void Grid::makeResident(uint64_t room) {
  const Dim3 preferred = launch.preferredCluster.value_or(clusterExtent);
  uint64_t taken = 0;
  for (uint64_t place = options.seed;
       clustersStarted < clusterCount.count() || !leftOver.empty();) {
    const bool whole = leftOver.empty() && place++ % 2 == 0 && taken + preferred.count() <= room;
    const Dim3 extent = whole ? preferred : clusterExtent;
    if (taken > 0 && taken + extent.count() > room) return;
    startNext(resident.emplace_back(*this, taken, extent));
    taken += extent.count();
  }
}

void Grid::startNext(Cluster &cluster) {
  const uint64_t group = regularIn(launch.preferredCluster.value_or(clusterExtent));
  const bool whole = regularIn(cluster.extent) == group;
  if (whole || leftOver.empty()) {
    if (clustersStarted == clusterCount.count()) return;
    const uint64_t first = std::exchange(clustersStarted, clustersStarted + group);
    if (whole) return cluster.start(first);
    llvm::append_range(leftOver, llvm::seq(first, clustersStarted));
  }
  cluster.start(leftOver.front());
  leftOver.pop_front();
}

bool Grid::takeTurn(Cluster &cluster) {
  const bool worked = cluster.run();
  if (fault) return worked;
  if (Cancellation::requested()) {
    fault = Fault{Cancellation::kId, Cancellation::kText};
  } else if (cluster.finished()) {
    clustersDone += regularIn(cluster.extent);
    startNext(cluster);
  } else if (options.instructionLimit && instructions > options.instructionLimit) {
    fault = explainDeadlock(cluster);
    fault->name = "instruction-limit";
    fault->message =
        fmt::format("`{}` was stopped after {} instructions", launch.symbol, instructions);
  }
  return worked;
}

std::optional<Dim3> Grid::cancelCluster() {
  if (launch.preferredCluster) {
    fault = Fault{"unsupported",
                  "what a cancelled cluster stands for is not known where clusters differ in size"};
    return std::nullopt;
  }
  // The card may also refuse while clusters are left, as for a kernel of a higher priority.
  if (clustersStarted == clusterCount.count() || (timing() == Timing::Random && random(8) == 0))
    return std::nullopt;
  ++clustersDone;
  stream.blocksAllowingNext += clusterExtent.count();
  const Dim3 index = unflatten(clustersStarted++, clusterCount);
  return Dim3{index.x * clusterExtent.x, index.y * clusterExtent.y, index.z * clusterExtent.z};
}

Status Grid::run() {
  if (Status refusal = start()) return refusal;
  constexpr uint64_t mostIdlePolls = 1 << 21;
  constexpr std::chrono::milliseconds progressInterval(250);
  auto lastProgress = std::chrono::steady_clock::now();
  for (size_t turn = 0; !finished(); ++turn) {
    Cluster &cluster = resident[options.seed ? random(resident.size()) : turn % resident.size()];
    if (cluster.finished()) continue;
    takeTurn(cluster);
    if (fault) return fault;
    if (idlePolls > mostIdlePolls) return explainDeadlock(cluster);
    if (options.onProgress && std::chrono::steady_clock::now() > lastProgress + progressInterval) {
      options.onProgress({clustersDone * clusterExtent.count(), launch.grid.count(), instructions});
      lastProgress = std::chrono::steady_clock::now();
    }
  }
  return std::nullopt;
}

void Grid::addTo(Counts &counts) const {
  counts.bytesLoaded += bytesLoaded;
  for (const auto &[instruction, times] : llvm::zip(kernel.code, runs))
    if (times) counts.instructions[instruction.statement->opcode.str()] += times;
}

} // namespace tkc::sim
