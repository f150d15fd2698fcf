// The card's state, its attributes, and the runtime's errors.
#include "sim/shim/Card.h"

#include "sim/shim/FatBinary.h"
#include "sim/shim/tksim.h"

#include "llvm/ADT/StringRef.h"

#include <cstdio>
#include <cstdlib>
#include <fmt/format.h>
#include <unistd.h>

namespace tkc::sim::shim {
namespace {

thread_local cudaError_t lastError = cudaSuccess;

uint32_t setting(const char *name, uint32_t fallback) {
  const char *text = std::getenv(name);
  uint32_t value = fallback;
  if (text && llvm::StringRef(text).getAsInteger(10, value))
    std::fprintf(stderr, "tksim: warning: %s=%s is not a number; using %u\n", name, text, fallback);
  return value;
}

void showProgress(const Progress &progress) {
  const std::string line = fmt::format("tksim: {} of {} blocks, {} instructions\x1b[K\r",
                                       progress.blocksDone, progress.blocks, progress.instructions);
  std::fputs(line.c_str(), stderr);
}

struct ErrorText {
  cudaError_t error;
  const char *name, *description;
};

const ErrorText &textOf(cudaError_t error) {
#define TK_ERROR(name, description)                                                                \
  {                                                                                                \
    name, #name, description                                                                       \
  }
  static constexpr ErrorText texts[] = {
      TK_ERROR(cudaErrorUnknown, "unknown error"),
      TK_ERROR(cudaSuccess, "no error"),
      TK_ERROR(cudaErrorInvalidValue, "invalid argument"),
      TK_ERROR(cudaErrorMemoryAllocation, "out of memory"),
      TK_ERROR(cudaErrorInvalidConfiguration, "invalid configuration argument"),
      TK_ERROR(cudaErrorInvalidSymbol, "invalid device symbol"),
      TK_ERROR(cudaErrorInvalidDeviceFunction, "invalid device function"),
      TK_ERROR(cudaErrorInvalidDevice, "invalid device ordinal"),
      TK_ERROR(cudaErrorNoKernelImageForDevice, "no kernel image is available for the device"),
      TK_ERROR(cudaErrorInvalidPtx, "the PTX is not valid"),
      TK_ERROR(cudaErrorSymbolNotFound, "named symbol not found"),
      TK_ERROR(cudaErrorIllegalAddress, "an illegal memory access was encountered"),
      TK_ERROR(cudaErrorMisalignedAddress, "misaligned address"),
      TK_ERROR(cudaErrorLaunchFailure, "unspecified launch failure"),
      TK_ERROR(cudaErrorInvalidClusterSize, "invalid cluster size")};
#undef TK_ERROR
  for (const ErrorText &text : texts)
    if (text.error == error) return text;
  return texts[0];
}

} // namespace

Card::Card() {
  reset({.seed = setting("TKSIM_SEED", 0),
         .smCount = setting("TKSIM_SMS", Options{}.smCount),
         .checkRaces = setting("TKSIM_CHECK_RACES", 1) != 0});
}

Card::Handle Card::get() {
  // Never destroyed, since programs call the runtime from their own static destructors.
  static Card *const card = new Card;
  return Handle(*card);
}

void Card::reset(Options options) {
  pinned.clear();
  architecture = setting("TKSIM_ARCH", 90);
  options.checkTensorFences = setting("TKSIM_CHECK_TENSOR_FENCES", 1) != 0;
  if (options.smCount == 0) options.smCount = limitsOf(architecture).smCount;
  if (isatty(STDERR_FILENO)) options.onProgress = showProgress;
  device = std::make_unique<Device>(std::move(options));
  stickyError = lastError = cudaSuccess;
  lastFault.clear();
}

cudaError_t Card::record(cudaError_t error) {
  if (error != cudaSuccess) lastError = error;
  return error == cudaSuccess ? stickyError : error;
}

cudaError_t Card::takeLastError(bool clear) {
  const cudaError_t error = stickyError == cudaSuccess ? lastError : stickyError;
  if (clear) lastError = cudaSuccess;
  return error;
}

cudaError_t Card::report(const Status &fault, cudaError_t error) {
  if (!fault) return stickyError;
  lastFault = fault->render();
  std::fputs(lastFault.c_str(), stderr);
  return record(error);
}

cudaError_t Card::reportKernelFault(const Fault &fault) {
  if (fault.name == "bad-launch") return report(fault, cudaErrorInvalidConfiguration);
  if (fault.name == "bad-ptx" || fault.name == "unknown-instruction")
    return report(fault, cudaErrorInvalidPtx);
  stickyError = fault.name == "out-of-bounds" ? cudaErrorIllegalAddress
                : fault.name == "misaligned"  ? cudaErrorMisalignedAddress
                                              : cudaErrorLaunchFailure;
  return report(fault, stickyError);
}

const Module *Card::moduleOf(Library &library) {
  if (!library.module) {
    auto ptx = extractPtx(library.image, architecture);
    library.module = ptx ? Module::parse(*ptx) : ptx.fault();
  }
  if (*library.module) return &**library.module;
  report(library.module->fault(), cudaErrorNoKernelImageForDevice);
  return nullptr;
}

std::optional<int> Card::attribute(int which) const {
  const Limits limits = limitsOf(architecture);
  const std::map<int, uint32_t> attributes = {
      {cudaDevAttrComputeCapabilityMajor, architecture / 10},
      {cudaDevAttrComputeCapabilityMinor, architecture % 10},
      {cudaDevAttrMultiProcessorCount, device->options().smCount},
      {cudaDevAttrWarpSize, 32},
      {cudaDevAttrMaxThreadsPerBlock, 1024},
      {cudaDevAttrMaxThreadsPerMultiProcessor, limits.threadsPerSm},
      {cudaDevAttrMaxRegistersPerBlock, 65536},
      {cudaDevAttrMaxRegistersPerMultiprocessor, 65536},
      {cudaDevAttrMaxSharedMemoryPerBlock, 48 << 10},
      {cudaDevAttrMaxSharedMemoryPerBlockOptin, sharedBytesPerBlock()},
      {cudaDevAttrMaxSharedMemoryPerMultiprocessor, sharedBytesPerBlock() + 1024},
      {cudaDevAttrL2CacheSize, limits.l2Bytes},
      {cudaDevAttrClusterLaunch, architecture >= 90},
      {cudaDevAttrMemoryPoolsSupported, 1}};
  if (which == oversizedSharedBytesAttribute && limits.oversizedSharedBytes > limits.sharedBytes)
    return limits.oversizedSharedBytes;
  const auto found = attributes.find(which);
  return found == attributes.end() ? std::nullopt : std::optional<int>(found->second);
}

cudaError_t Card::setAttribute(Function &function, int attribute, int value) const {
  if (attribute == cudaFuncAttributeNonPortableClusterSizeAllowed) {
    function.allowsLargeClusters = value != 0;
  } else if (attribute == cudaFuncAttributeMaxDynamicSharedMemorySize) {
    if (uint32_t(value) > sharedBytesPerBlock()) return cudaErrorInvalidValue;
    function.maxDynamicSharedBytes = value;
  } else if (attribute == runtimeSharedModeAttribute) {
    if (uint32_t(value) > uint32_t(SharedMode::PreferOversized)) return cudaErrorInvalidValue;
    function.sharedMode = SharedMode(value);
  }
  return cudaSuccess;
}

Function *Card::findFunction(const void *key) {
  const auto found = functionsByKey.find(key);
  return found == functionsByKey.end() ? nullptr : found->second;
}

} // namespace tkc::sim::shim

using namespace tkc::sim;
using namespace tkc::sim::shim;

void tksimReset(uint64_t seed, uint32_t smCount, int checkRaces) {
  Card::get()->reset({.seed = seed, .smCount = smCount, .checkRaces = checkRaces != 0});
}

const char *tksimLastFault() { return Card::get()->lastFault.c_str(); }

uint64_t tksimInstructionCount(const char *prefix) {
  uint64_t total = 0;
  const auto card = Card::get();
  for (const auto &[opcode, count] : card->device->counts().instructions)
    if (opcode.starts_with(prefix)) total += count;
  return total;
}

uint64_t tksimBytesLoaded() { return Card::get()->device->counts().bytesLoaded; }

cudaError_t cudaGetLastError() { return Card::get()->takeLastError(true); }
cudaError_t cudaPeekAtLastError() { return Card::get()->takeLastError(false); }
const char *cudaGetErrorName(cudaError_t error) { return textOf(error).name; }
const char *cudaGetErrorString(cudaError_t error) { return textOf(error).description; }

cudaError_t cudaDeviceReset() {
  const auto card = Card::get();
  card->reset(card->device->options());
  return cudaSuccess;
}

cudaError_t cudaDeviceSynchronize() { return Card::get()->state(); }

cudaError_t cudaGetDeviceCount(int *count) {
  *count = 1;
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int *device) {
  *device = 0;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  return Card::get()->record(device == 0 ? cudaSuccess : cudaErrorInvalidDevice);
}

cudaError_t cudaRuntimeGetVersion(int *runtimeVersion) {
  *runtimeVersion = CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaDriverGetVersion(int *driverVersion) {
  return cudaRuntimeGetVersion(driverVersion);
}

cudaError_t cudaDeviceGetAttribute(int *value, cudaDeviceAttr attr, int device) {
  const auto card = Card::get();
  if (device != 0) return card->record(cudaErrorInvalidDevice);
  const auto found = card->attribute(attr);
  if (!found)
    return card->report(
        Fault{"unsupported", fmt::format("libtksim has no device attribute {}", int(attr))},
        cudaErrorInvalidValue);
  *value = *found;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp *prop, int device) {
  const auto card = Card::get();
  *prop = {.name = "tkc simulator", .sharedMemPerBlock = 48 << 10};
  prop->sharedMemPerBlockOptin = card->sharedBytesPerBlock();
  for (const auto &[field, attribute] :
       {std::pair{&prop->major, cudaDevAttrComputeCapabilityMajor},
        {&prop->minor, cudaDevAttrComputeCapabilityMinor},
        {&prop->multiProcessorCount, cudaDevAttrMultiProcessorCount},
        {&prop->warpSize, cudaDevAttrWarpSize},
        {&prop->maxThreadsPerBlock, cudaDevAttrMaxThreadsPerBlock},
        {&prop->l2CacheSize, cudaDevAttrL2CacheSize}})
    if (const cudaError_t error = cudaDeviceGetAttribute(field, attribute, device)) return error;
  return cudaSuccess;
}
