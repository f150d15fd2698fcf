#include "driver/Gpu.h"

#include "driver/GpuLaunch.h"

#include "llvm/ADT/ScopeExit.h"

#include "tk/shared_memory.h"

#include <fmt/core.h>

#include <cstring>
#include <map>
#include <mutex>

namespace tkc::driver {
namespace {

/// As floats of any width, these bytes are NaN.
constexpr uint8_t kJunk = 0xFF;

class Gpu final : public Device {
public:
  Gpu(const cuda::Driver &driver, Card card, const Target &target, cuda::Handle stream)
      : driver_(driver), card_(std::move(card)), target_(target), stream_(stream) {}

  ~Gpu() override {
    for (const uint64_t buffer : buffers_) driver_.free(buffer);
    for (cuda::Handle module : modules_) driver_.unloadModule(module);
    driver_.releaseContext(card_.device);
  }

  std::string description() const override {
    return fmt::format("gpu ({}, {})", card_.name, target_.name);
  }
  Destination destination() const override { return destinationFor(card_, target_); }
  bool wantsLineInfo() const override { return false; }
  int smCount() override { return card_.smCount; }

  llvm::Expected<int> residentClusters(int size, int ctasPerSm) override {
    const std::scoped_lock lock(clustersMutex_);
    int &count = clusters_[{size, ctasPerSm}];
    if (count > 0) return count;
    cuda::Handle context = nullptr;
    const char *what = "cannot ask how many clusters fit";
    int status = driver_.retainContext(&context, card_.device);
    if (status == 0) status = driver_.pushContext(context);
    if (llvm::Error error = driver_.check(status, what)) return error;
    const llvm::scope_exit restore([&] {
      driver_.popContext(&context);
      driver_.releaseContext(card_.device);
    });
    auto code = compileWithNvrtc(
        {"probe.cu", "extern \"C\" __global__ void tk_probe() {}\n", destination()});
    if (!code) return code.takeError();
    llvm::Expected<cuda::Handle> module = loadModule(driver_, *code);
    if (!module) return module.takeError();
    modules_.push_back(*module);
    int bytesPerSm = 0;
    status = driver_.deviceAttribute(&bytesPerSm, cuda::kSharedBytesPerSm, card_.device);
    const Launch launch{.symbol = "tk_probe",
                        .sharedBytes = uint32_t(tk::bytes_of_one_share(bytesPerSm, ctasPerSm)),
                        .cluster = uint32_t(size)};
    llvm::Expected<cuda::Handle> probe = findFunction(driver_, *module, launch);
    if (!probe) return probe.takeError();
    cuda::LaunchAttribute cluster{cuda::kClusterDimension, {launch.cluster, 1, 1}};
    const cuda::LaunchConfig config{
        {launch.cluster, 1, 1}, {32, 1, 1}, launch.sharedBytes, nullptr, &cluster, 1};
    if (status == 0) status = driver_.residentClusters(&count, *probe, &config);
    if (llvm::Error error = driver_.check(status, what)) return error;
    return count = std::max(count, 1);
  }

  llvm::Expected<ModuleId> load(const DeviceCode &code) override {
    llvm::Expected<cuda::Handle> module = loadModule(driver_, code);
    if (!module) return module.takeError();
    modules_.push_back(*module);
    return modules_.size() - 1;
  }

  llvm::Expected<uint64_t> allocateBytes(size_t bytes, const std::string &name) override {
    uint64_t address = 0;
    const int status = driver_.allocate(&address, std::max<size_t>(bytes, 1));
    size_t free = 0, total = 0;
    if (status == cuda::kOutOfMemory && driver_.memoryInfo(&free, &total) == 0)
      return failure(fmt::format("`{}` needs {} MiB, but the GPU has {} MiB free of {}", name,
                                 (bytes >> 20) + 1, free >> 20, total >> 20));
    if (llvm::Error error = driver_.check(status, fmt::format("cannot allocate `{}`", name)))
      return error;
    buffers_.push_back(address);
    if (llvm::Error error = setBytes(address, kJunk, bytes)) return error;
    return address;
  }

  llvm::Error upload(uint64_t to, const void *from, size_t bytes) override {
    if (llvm::Error error = synchronize(); error || bytes == 0) return error;
    const char *what = "cannot copy to the GPU";
    if (llvm::Error error = driver_.check(driver_.upload(to, from, bytes), what)) return error;
    // The copy may still be on its way, in the default stream.
    return driver_.check(driver_.synchronize(nullptr), what);
  }

  llvm::Error download(void *to, uint64_t from, size_t bytes) override {
    if (llvm::Error error = synchronize(); error || bytes == 0) return error;
    return driver_.check(driver_.download(to, from, bytes), "cannot copy from the GPU");
  }

  llvm::Error synchronize() override {
    const int status = driver_.synchronize(stream_);
    std::fflush(stdout); // The driver has now written what kernels printed.
    return driver_.check(status, "the kernel stopped on the GPU",
                         "`--on ref` finds faults in the program, and `--on sim` in the compiled "
                         "code, each with its place");
  }

private:
  llvm::Error setBytes(uint64_t address, uint8_t byte, size_t bytes) override {
    return driver_.check(bytes == 0 ? 0 : driver_.setBytes(address, byte, bytes, stream_),
                         "cannot fill GPU memory");
  }

  llvm::Expected<interp::TensorMap> encode(const tk::MapDescription &map) override {
    tk::EncodedMap encoded{};
    if (llvm::Error error =
            driver_.check(encode_map(driver_.encodeTensorMap, card_.capability, map, encoded),
                          "the driver refuses a tensor map"))
      return error;
    interp::TensorMap result;
    std::memcpy(result.bytes.data(), encoded.bytes, sizeof encoded.bytes);
    return result;
  }

  llvm::Error start(Launch &launch) override {
    llvm::Expected<cuda::Handle> function = findFunction(driver_, modules_[launch.module], launch);
    if (!function) return function.takeError();
    llvm::SmallVector<void *> parameters;
    for (std::vector<uint8_t> &bytes : launch.parameters) parameters.push_back(bytes.data());
    return launchFunction(driver_, *function, launch, parameters.data(), stream_);
  }

  const cuda::Driver &driver_;
  Card card_;
  const Target &target_;
  cuda::Handle stream_;
  std::vector<uint64_t> buffers_;
  std::vector<cuda::Handle> modules_;
  std::mutex clustersMutex_;
  std::map<std::pair<int, int>, int> clusters_;
};

} // namespace

llvm::Expected<std::vector<Card>> findCards() {
  llvm::Expected<const cuda::Driver &> driver = cuda::Driver::get();
  if (!driver) return driver.takeError();
  int count = 0;
  int status = driver->deviceCount(&count);
  if (status == 0 && count == 0) status = cuda::kNoDevice;
  std::vector<Card> cards(count);
  for (int ordinal = 0; ordinal < count && status == 0; ++ordinal) {
    Card &card = cards[ordinal];
    std::array<char, 256> name{};
    int major = 0, minor = 0;
    status = driver->device(&card.device, ordinal);
    if (status == 0) status = driver->deviceName(name.data(), name.size() - 1, card.device);
    if (status == 0) status = driver->deviceAttribute(&major, cuda::kCapabilityMajor, card.device);
    if (status == 0) status = driver->deviceAttribute(&minor, cuda::kCapabilityMinor, card.device);
    if (status == 0) status = driver->deviceAttribute(&card.smCount, cuda::kSmCount, card.device);
    if (status == 0) status = driver->version(&card.driverVersion);
    card.name = name.data();
    card.capability = major * 10 + minor;
  }
  if (llvm::Error error = driver->check(status, "cannot list the GPUs")) return error;
  return cards;
}

Destination destinationFor(const Card &card, const Target &target) {
  if (target.isSpecific()) return {std::string(target.name), card.driverVersion};
  // NVRTC may not know a card that tkc does not, but the driver does, and assembles PTX for it.
  return {isKnownCard(card.capability) ? fmt::format("sm_{}", card.capability)
                                       : fmt::format("compute_{}", target.capability),
          card.driverVersion};
}

void warnOfUnknownCard(const Card &card, Diagnostics &diagnostics) {
  if (isKnownCard(card.capability)) return;
  const Target *target = targetForCapability(card.capability);
  diagnostics
      .warning({}, "unknown-card",
               fmt::format("tkc has no target for the {} (sm_{}){}", card.name, card.capability,
                           target ? fmt::format(", so it uses {}, whose code is right on it but "
                                                "may be several times too slow",
                                                target->name)
                                  : ""))
      .help(target ? "update tkc" : "tkc needs sm_80 or later");
}

llvm::Expected<Card> findCardFor(const Target &target) {
  llvm::Expected<std::vector<Card>> cards = findCards();
  if (!cards) return cards.takeError();
  for (const Card &card : *cards)
    if (target.runsOn(card.capability)) return card;
  const Card &card = cards->front();
  const Target *suited = targetForCapability(card.capability);
  return failure(fmt::format("the {} (sm_{}) does not run code for {}", card.name, card.capability,
                             target.name),
                 suited ? fmt::format("use `--arch {}`, or `--on sim`", suited->name)
                        : "tkc has no target for this card; use `--on sim`");
}

llvm::Expected<std::unique_ptr<Device>> openGpu(const Card &card, const Target &target,
                                                void *stream) {
  llvm::Expected<const cuda::Driver &> driver = cuda::Driver::get();
  if (!driver) return driver.takeError();
  const std::string what = "cannot use the " + card.name;
  cuda::Handle context = nullptr;
  if (llvm::Error error = driver->check(driver->retainContext(&context, card.device), what))
    return error;
  auto gpu = std::make_unique<Gpu>(*driver, card, target, static_cast<cuda::Handle>(stream));
  if (llvm::Error error = driver->check(driver->setContext(context), what)) return error;
  return gpu;
}

} // namespace tkc::driver
