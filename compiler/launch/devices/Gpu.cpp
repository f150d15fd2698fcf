#include "launch/devices/Gpu.h"

#include "support/Wording.h"

#include "llvm/ADT/ScopeExit.h"

#include "tk/shared_memory.h"

#include <fmt/core.h>

namespace tkc::launch {
namespace {

/// As floats of any width, these bytes are NaN.
constexpr uint8_t kJunk = 0xFF;

/// How many encoded tensor maps each thread keeps, at a third of a KiB each. It is a prime, so
/// that aligned addresses spread over all the places.
constexpr size_t kRecentMaps = 251;

auto fieldsOf(const tk::MapDescription &map) {
  const auto &[element, rank, address, extents, strides, box, steps, swizzle, footprint] = map;
  return std::tuple(address, element, rank, llvm::ArrayRef(extents), llvm::ArrayRef(strides),
                    llvm::ArrayRef(box), llvm::ArrayRef(steps), swizzle, footprint);
}

/// One launch, as the driver wants it.
struct Configuration {
  CUlaunchAttribute attributes[3] = {};
  CUlaunchConfig config;

  Configuration(const tk::LaunchShape &shape, unsigned ctas, bool early, CUstream stream)
      : config{ctas, 1, 1, shape.threads, 1, 1, shape.shared_bytes, stream, attributes, 0} {
    if (shape.cluster > 1) {
      attributes[config.numAttrs].id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
      attributes[config.numAttrs++].value.clusterDim = {
          shape.least_cluster > 0 ? shape.least_cluster : shape.cluster, 1, 1};
    }
    if (shape.least_cluster > 0) {
      attributes[config.numAttrs].id = CU_LAUNCH_ATTRIBUTE_PREFERRED_CLUSTER_DIMENSION;
      attributes[config.numAttrs++].value.preferredClusterDim = {shape.cluster, 1, 1};
    }
    if (early) {
      attributes[config.numAttrs].id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
      attributes[config.numAttrs++].value.programmaticStreamSerializationAllowed = 1;
    }
  }
  Configuration(const Configuration &) = delete;
  Configuration &operator=(const Configuration &) = delete;
};

llvm::Error checkLaunch(const CudaDriver &driver, CUresult status, const tk::LaunchShape &shape) {
  if (status == CUDA_SUCCESS) return llvm::Error::success();
  return driver.check(status, fmt::format("cannot launch CTAs of {} threads and {} bytes of shared "
                                          "memory, in clusters of {}",
                                          shape.threads, shape.shared_bytes, shape.cluster));
}

/// The thread gets its own context back, even if `work` has set another.
llvm::Error within(const CudaDriver &driver, CUcontext context,
                   llvm::function_ref<llvm::Error()> work) {
  if (llvm::Error error = driver.check(driver.pushContext(context), "cannot use the GPU"))
    return error;
  const llvm::scope_exit pop([&] { driver.popContext(&context); });
  return work();
}

/// The default stream stands for that of whatever context is current, which may be another card's.
bool isOnCard(const CudaDriver &driver, CUcontext context, const Card &card) {
  CUdevice device = -1;
  llvm::consumeError(
      within(driver, context, [&] { return driver.check(driver.contextDevice(&device), ""); }));
  return device == card.device;
}

/// A green context has only some of the card's SMs.
int smCountOf(const CudaDriver &driver, CUcontext context, const Card &card) {
  CUdevResource resource{};
  const bool known =
      driver.contextResource &&
      driver.contextResource(context, &resource, CU_DEV_RESOURCE_TYPE_SM) == CUDA_SUCCESS;
  return known ? static_cast<int>(resource.sm.smCount) : card.smCount;
}

} // namespace

llvm::Expected<std::unique_ptr<Gpu>> Gpu::open(const Card &card, const Target &target) {
  llvm::Expected<const CudaDriver &> driver = CudaDriver::get();
  if (!driver) return driver.takeError();
  const std::string what = "cannot use the " + card.name;
  CUcontext context = nullptr;
  if (llvm::Error error = driver->check(driver->retainContext(&context, card.device), what))
    return error;
  std::unique_ptr<Gpu> gpu(new Gpu(*driver, {context, 0}, card, target));
  if (llvm::Error error = driver->check(driver->setContext(context), what)) return error;
  return gpu;
}

llvm::Expected<Gpu &> Gpu::shared(int ordinal, const Target *target, StreamContext wanted) {
  static std::mutex mutex;
  // Never destroyed: at exit, the driver may have shut down already.
  static auto &gpus = *new std::map<std::tuple<int, const Target *, uint64_t>, Gpu *>;
  const std::scoped_lock lock(mutex);
  Gpu *&asked = gpus[{ordinal, target, wanted.id}];
  if (asked) return *asked;

  llvm::Expected<std::vector<Card>> cards = findCards();
  if (!cards) return cards.takeError();
  if (ordinal < 0 || ordinal >= std::ssize(*cards))
    return failure(fmt::format("there is no GPU {}; the driver has {}", ordinal, cards->size()));
  Card &card = (*cards)[ordinal];
  if (!target) target = targetForCapability(card.capability);
  if (!target || !target->runsOn(card.capability))
    return failure(fmt::format("the {} (sm_{}) does not run code for {}", card.name,
                               card.capability, target ? target->name : "any target of tkc"));

  const CudaDriver &driver = llvm::cantFail(CudaDriver::get());
  CUcontext primary = nullptr;
  if (llvm::Error error =
          driver.check(driver.retainContext(&primary, card.device), "cannot use the " + card.name))
    return error;
  StreamContext::notePrimary(primary, ordinal);
  if (wanted.id != 0 && wanted.handle != primary && isOnCard(driver, wanted.handle, card))
    card.smCount = smCountOf(driver, wanted.handle, card);
  else
    wanted = {primary, 0};
  Gpu *&found = gpus[{ordinal, target, wanted.id}];
  if (!found) found = new Gpu(driver, wanted, card, *target);
  return *(asked = found);
}

Gpu::~Gpu() {
  for (CUstream stream : streams_) driver_.destroyStream(stream);
  for (const CUdeviceptr buffer : buffers_) driver_.free(buffer);
  for (CUmodule module : modules_) driver_.unloadModule(module);
  driver_.releaseContext(card_.device);
}

std::string Gpu::description() const {
  return fmt::format("gpu ({}, {})", card_.name, target_.name);
}

llvm::Error Gpu::whileCurrent(llvm::function_ref<llvm::Error()> work) const {
  CUcontext current = nullptr;
  if (driver_.currentContext(&current) == CUDA_SUCCESS && current == context_.handle) return work();
  return within(driver_, context_.handle, work);
}

// ---- Code. ----

llvm::Error Gpu::load(Function &function) {
  Module &module = *function.module;
  CUfunction &found = module.functions[function.symbol];
  return whileCurrent([&]() -> llvm::Error {
    if (!module.loaded) {
      const std::string &image = module.code.cubin.empty() ? module.code.ptx : module.code.cubin;
      if (llvm::Error error = driver_.check(
              driver_.loadModule(&module.loaded, image.c_str()),
              "the driver refuses the compiled kernel",
              fmt::format("it runs code from CUDA {} and earlier; update it, or set TKC_CUDA_HOME "
                          "to such a toolkit",
                          card_.driverVersion / 1000)))
        return error;
      modules_.push_back(module.loaded);
    }
    CUresult status = CUDA_SUCCESS;
    if (!found) status = driver_.function(&found, module.loaded, function.symbol.c_str());
    const auto [attribute, value] = tk::shared_memory_attribute(function.shape.shared_bytes);
    if (status == CUDA_SUCCESS) status = driver_.setFunctionAttribute(found, attribute, value);
    if (status == CUDA_SUCCESS && function.shape.cluster > tk::kLargestPortableCluster)
      status = driver_.setFunctionAttribute(found,
                                            CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1);
    function.handle = found;
    return checkLaunch(driver_, status, function.shape);
  });
}

llvm::Expected<int> Gpu::residentClusters(int size, int ctasPerSm) {
  const std::scoped_lock lock(askingAboutClusters_);
  int &count = clusters_[{size, ctasPerSm}];
  if (count > 0) return count;
  const char *what = "cannot ask how many clusters fit";
  int bytesPerSm = 0;
  if (llvm::Error error = driver_.check(
          driver_.deviceAttribute(
              &bytesPerSm, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR, card_.device),
          what))
    return error;
  Function probe{kProbeKernel, tk::probe_shape(bytesPerSm, size, ctasPerSm)};
  if (llvm::Error error = link(probe, nullptr)) return error;
  const Configuration launch(probe.shape, probe.shape.cluster, false, nullptr);
  if (llvm::Error error = whileCurrent([&] {
        return driver_.check(driver_.residentClusters(&count, probe.handle, &launch.config), what);
      }))
    return error;
  return count = std::max(count, 1);
}

// ---- Memory. ----

llvm::Expected<uint64_t> Gpu::allocateBytes(size_t bytes, const std::string &name) {
  CUdeviceptr address = 0;
  const CUresult status = driver_.allocate(&address, std::max<size_t>(bytes, 1));
  size_t free = 0, total = 0;
  if (status == CUDA_ERROR_OUT_OF_MEMORY && driver_.memoryInfo(&free, &total) == CUDA_SUCCESS)
    return failure(fmt::format("`{}` needs {} MiB, but the GPU has {} MiB free of {}", name,
                               (bytes >> 20) + 1, free >> 20, total >> 20));
  if (llvm::Error error = driver_.check(status, fmt::format("cannot allocate `{}`", name)))
    return error;
  buffers_.push_back(address);
  if (llvm::Error error = setBytes(address, kJunk, bytes, nullptr)) return error;
  return address;
}

llvm::Error Gpu::upload(uint64_t to, const void *from, size_t bytes) {
  if (llvm::Error error = synchronize(); error || bytes == 0) return error;
  const char *what = "cannot copy to the GPU";
  if (llvm::Error error = driver_.check(driver_.upload(to, from, bytes), what)) return error;
  // The copy may still be on its way.
  return driver_.check(driver_.synchronize(nullptr), what);
}

llvm::Error Gpu::download(void *to, uint64_t from, size_t bytes) {
  if (llvm::Error error = synchronize(); error || bytes == 0) return error;
  return driver_.check(driver_.download(to, from, bytes), "cannot copy from the GPU");
}

llvm::Error Gpu::synchronize() {
  CUresult status = driver_.synchronize(nullptr);
  for (CUstream stream : streams_)
    if (status == CUDA_SUCCESS) status = driver_.synchronize(stream);
  std::fflush(stdout); // The driver has now written what kernels printed.
  return driver_.check(status, "the kernel stopped on the GPU",
                       fmt::format("{} finds faults in the program, and {} in the compiled code, "
                                   "each with its place",
                                   optionNames().interpreter, optionNames().simulator));
}

// ---- Ranks. ----

llvm::Expected<CUstream> Gpu::newStream() {
  CUstream stream = nullptr;
  if (llvm::Error error =
          driver_.check(driver_.createStream(&stream, CU_STREAM_DEFAULT), "cannot make a stream"))
    return error;
  return streams_.emplace_back(stream);
}

llvm::Error Gpu::makeCurrent() {
  return driver_.check(driver_.setContext(context_.handle), "cannot use the " + card_.name);
}

llvm::Error Gpu::reach(Device &peer) {
  const Gpu &other = static_cast<Gpu &>(peer);
  return driver_.check(
      driver_.reachPeer(other.context_.handle, 0),
      fmt::format("GPU {} cannot reach the memory of GPU {}", card_.device, other.card_.device),
      "set CUDA_VISIBLE_DEVICES to GPUs that are joined, or to one, which the ranks then share");
}

// ---- Replaying. ----

llvm::Error Gpu::setBytes(uint64_t address, uint8_t byte, size_t bytes, CUstream stream) {
  if (bytes == 0) return llvm::Error::success();
  return driver_.check(driver_.setBytes(address, byte, bytes, stream), "cannot fill GPU memory");
}

llvm::Error Gpu::encode(const tk::MapDescription &map, CUtensorMap &encoded) {
  // A map follows from its description alone, and a program's loop meets the same tensors again.
  struct Known {
    int capability = 0;
    tk::MapDescription map;
    CUtensorMap encoded;
  };
  thread_local std::vector<Known> recent(kRecentMaps);
  // A tensor may have several maps, whose boxes differ.
  Known &known = recent[(map.address / 16 + map.box[1]) % kRecentMaps];
  if (known.capability == card_.capability && fieldsOf(known.map) == fieldsOf(map)) {
    encoded = known.encoded;
    return llvm::Error::success();
  }
  const CUresult status = encode_map(driver_.encodeTensorMap, card_.capability, map, encoded);
  if (status == CUDA_SUCCESS) known = {card_.capability, map, encoded};
  return driver_.check(status, "the driver refuses a tensor map");
}

llvm::Error Gpu::launch(const Function &function, unsigned ctas, bool early,
                        llvm::MutableArrayRef<void *> arguments, CUstream stream) {
  const Configuration launch(function.shape, ctas, early, stream);
  return checkLaunch(driver_,
                     driver_.launch(&launch.config, function.handle, arguments.data(), nullptr),
                     function.shape);
}

ZeroPool *Gpu::poolFor(const Recording &recording, CUstream stream) const {
  ZeroPool *pool = nullptr;
  if (recording.workspaceBytes > 0 && recording.workspaceBytes <= ZeroPool::kLargestPiece)
    llvm::consumeError(whileCurrent([&] {
      pool = ZeroPool::of(driver_, context_.handle, stream);
      return llvm::Error::success();
    }));
  return pool;
}

llvm::Error Gpu::run(const Recording &recording, llvm::ArrayRef<uint64_t> buffers, CUstream stream,
                     ZeroPool *pool, Peers *peers) {
  const auto replayWith = [&](uint64_t workspace) {
    Buffers all(buffers.drop_back());
    recording.placeTemps(all, workspace);
    if (peers) recording.placeAcross(all, *peers);
    return recording.replay(*this, all, stream, /*zeroed=*/pool != nullptr, peers);
  };
  return whileCurrent([&] {
    return pool ? pool->lend(recording.workspaceBytes, stream, replayWith)
                : replayWith(buffers.back());
  });
}

} // namespace tkc::launch
