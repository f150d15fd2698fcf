// Registers and launches kernels.
#include "sim/shim/Card.h"

#include <algorithm>
#include <cstring>
#include <fmt/format.h>

using namespace tkc::sim;
using namespace tkc::sim::shim;

namespace {

/// The `<<<...>>>` of the calls that are being made.
thread_local std::vector<cudaLaunchConfig_t> configurations;

Launch describeLaunch(const Function &function, const cudaLaunchConfig_t &config) {
  auto convert = [](auto dims) { return Dim3{dims.x, dims.y, dims.z}; };
  Launch launch{.symbol = function.symbol,
                .grid = convert(config.gridDim),
                .block = convert(config.blockDim),
                .dynamicSharedBytes =
                    uint32_t(std::min<size_t>(config.dynamicSmemBytes, INT32_MAX))};
  for (unsigned i = 0; i < config.numAttrs; ++i) {
    const cudaLaunchAttribute &attribute = config.attrs[i];
    if (attribute.id == cudaLaunchAttributeClusterDimension)
      launch.cluster = convert(attribute.val.clusterDim);
    if (attribute.id == cudaLaunchAttributePreferredClusterDimension)
      launch.preferredCluster = convert(attribute.val.preferredClusterDim);
    if (attribute.id == cudaLaunchAttributeProgrammaticStreamSerialization)
      launch.overlapsPrevious = attribute.val.programmaticStreamSerializationAllowed != 0;
  }
  return launch;
}

SharedMode sharedModeOf(const Function &function, const cudaLaunchConfig_t &config) {
  for (unsigned i = 0; i < config.numAttrs; ++i) {
    int value = 0;
    std::memcpy(&value, &config.attrs[i].val, sizeof(value));
    if (int(config.attrs[i].id) == launchSharedModeAttribute && value) return SharedMode(value);
  }
  return function.sharedMode;
}

/// Calls `use(function, module)` if both exist.
template <typename Use> cudaError_t withFunction(const void *key, Use use) {
  const auto card = Card::get();
  if (const cudaError_t error = card->state()) return error;
  Function *function = card->findFunction(key);
  if (!function) return card->record(cudaErrorInvalidDeviceFunction);
  const Module *module = card->moduleOf(*function->library);
  return module ? use(*function, *module) : cudaErrorNoKernelImageForDevice;
}

Function &addFunction(Library *library, const char *symbol) {
  const auto card = Card::get();
  Function &function = card->functions.emplace_back(library, symbol);
  card->functionsByKey[&function] = &function;
  return function;
}

} // namespace

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t *config, const void *func, void **args) {
  return withFunction(func, [&](const Function &function, const Module &module) {
    const auto card = Card::get();
    Launch launch = describeLaunch(function, *config);
    auto refuse = [&](const char *what, const char *attribute, cudaError_t error) {
      return card->report(Fault{"bad-launch", fmt::format("`{}` needs `{}` for {}", launch.symbol,
                                                          attribute, what)},
                          error);
    };
    const SharedMode mode = sharedModeOf(function, *config);
    launch.allowsOversizedShared = mode >= SharedMode::AllowOversized;
    if (mode == SharedMode::Portable && launch.dynamicSharedBytes > 48 << 10)
      return refuse("so much shared memory", "cudaSharedMemoryModeAllowNonPortable",
                    cudaErrorInvalidValue);
    if (mode == SharedMode::Default &&
        int64_t{launch.dynamicSharedBytes} > function.maxDynamicSharedBytes)
      return refuse("so much shared memory", "cudaFuncAttributeMaxDynamicSharedMemorySize",
                    cudaErrorInvalidValue);
    if (launch.preferredCluster.value_or(launch.cluster).count() > 8 &&
        !function.allowsLargeClusters)
      return refuse("so large a cluster", "cudaFuncAttributeNonPortableClusterSizeAllowed",
                    cudaErrorInvalidClusterSize);
    for (const size_t bytes :
         module.parameterSizes(launch.symbol).value_or(std::vector<size_t>{})) {
      const auto *argument = static_cast<const uint8_t *>(args[launch.parameters.size()]);
      launch.parameters.emplace_back(argument, argument + bytes);
    }
    const Status fault = card->device->launch(module, launch);
    return fault ? card->reportKernelFault(*fault) : cudaSuccess;
  });
}

cudaError_t cudaLaunchKernel(const void *func, dim3 gridDim, dim3 blockDim, void **args,
                             size_t sharedMem, cudaStream_t stream) {
  const cudaLaunchConfig_t config{gridDim, blockDim, sharedMem, stream};
  return cudaLaunchKernelExC(&config, func, args);
}

cudaError_t cudaGetFuncBySymbol(cudaFunction_t *functionPtr, const void *symbolPtr) {
  return withFunction(symbolPtr, [&](Function &function, const Module &) {
    *functionPtr = reinterpret_cast<cudaFunction_t>(&function);
    return cudaSuccess;
  });
}

cudaError_t cudaFuncSetAttribute(const void *func, cudaFuncAttribute attr, int value) {
  return withFunction(func, [&](Function &function, const Module &) {
    const auto card = Card::get();
    return card->record(card->setAttribute(function, attr, value));
  });
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int *numBlocks, const void *func,
                                                          int blockSize, size_t dynamicSMemSize) {
  return withFunction(func, [&](const Function &function, const Module &module) {
    auto blocks = module.blocksPerSm(function.symbol, blockSize, dynamicSMemSize);
    if (!blocks) return Card::get()->reportKernelFault(blocks.fault());
    *numBlocks = int(*blocks);
    return cudaSuccess;
  });
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *numBlocks, const void *func,
                                                                   int blockSize,
                                                                   size_t dynamicSMemSize,
                                                                   unsigned) {
  return cudaOccupancyMaxActiveBlocksPerMultiprocessor(numBlocks, func, blockSize, dynamicSMemSize);
}

cudaError_t cudaOccupancyMaxActiveClusters(int *numClusters, const void *func,
                                           const cudaLaunchConfig_t *launchConfig) {
  const Launch launch = describeLaunch({}, *launchConfig);
  int blocks = 0;
  if (const cudaError_t error = cudaOccupancyMaxActiveBlocksPerMultiprocessor(
          &blocks, func, int(launch.block.count()), launch.dynamicSharedBytes))
    return error;
  // A cluster runs even on a simulated card that has fewer SMs than it has blocks.
  const uint64_t room = uint64_t{Card::get()->device->options().smCount} * blocks;
  *numClusters =
      int(std::max<uint64_t>(room / std::max<uint64_t>(launch.cluster.count(), 1), room > 0));
  return cudaSuccess;
}

cudaError_t cudaLibraryLoadData(cudaLibrary_t *library, const void *code, cudaJitOption *, void **,
                                unsigned, cudaLibraryOption *, void **, unsigned) {
  const auto card = Card::get();
  Library &loaded = card->libraries.emplace_back(code);
  *library = reinterpret_cast<cudaLibrary_t>(&loaded);
  return card->moduleOf(loaded) ? cudaSuccess : cudaErrorInvalidPtx;
}

cudaError_t cudaLibraryGetKernel(cudaKernel_t *pKernel, cudaLibrary_t library, const char *name) {
  const auto card = Card::get();
  auto *loaded = reinterpret_cast<Library *>(library);
  const Module *module = card->moduleOf(*loaded);
  if (!module || !module->parameterSizes(name)) return card->record(cudaErrorSymbolNotFound);
  *pKernel = reinterpret_cast<cudaKernel_t>(&addFunction(loaded, name));
  return cudaSuccess;
}

cudaError_t cudaLibraryUnload(cudaLibrary_t library) {
  const auto card = Card::get();
  const auto *loaded = reinterpret_cast<const Library *>(library);
  std::erase_if(card->functionsByKey,
                [&](const auto &entry) { return entry.second->library == loaded; });
  std::erase_if(card->variables, [&](const auto &entry) { return entry.second.first == loaded; });
  card->functions.remove_if([&](const Function &function) { return function.library == loaded; });
  card->libraries.remove_if([&](const Library &other) { return &other == loaded; });
  return cudaSuccess;
}

// What the host code that nvcc generates calls. The toolkit's crt/host_runtime.h declares them.
// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming,misc-use-internal-linkage)
extern "C" {

void **__cudaRegisterFatBinary(void *image) {
  return reinterpret_cast<void **>(&Card::get()->libraries.emplace_back(image));
}

void __cudaRegisterFatBinaryEnd(void **) {}
char __cudaInitModule(void **) { return 1; }

void __cudaUnregisterFatBinary(void **library) {
  cudaLibraryUnload(reinterpret_cast<cudaLibrary_t>(library));
}

void __cudaRegisterFunction(void **library, const char *stub, char *, const char *symbol, int,
                            uint3 *, uint3 *, dim3 *, dim3 *, int *) {
  Card::get()->functionsByKey[stub] = &addFunction(reinterpret_cast<Library *>(library), symbol);
}

void __cudaRegisterVar(void **library, const char *host, char *, const char *symbol, int, size_t,
                       int, int) {
  Card::get()->variables[host] = {reinterpret_cast<Library *>(library), symbol};
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t sharedBytes,
                                     cudaStream_t stream) {
  configurations.push_back({grid, block, sharedBytes, stream});
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *sharedBytes, void *stream) {
  if (configurations.empty()) return Card::get()->record(cudaErrorInvalidConfiguration);
  const cudaLaunchConfig_t config = configurations.back();
  configurations.pop_back();
  *grid = config.gridDim;
  *block = config.blockDim;
  *sharedBytes = config.dynamicSmemBytes;
  *static_cast<cudaStream_t *>(stream) = config.stream;
  return cudaSuccess;
}

cudaError_t __cudaGetKernel(cudaKernel_t *kernel, const void *stub) {
  *kernel = reinterpret_cast<cudaKernel_t>(Card::get()->findFunction(stub));
  return *kernel ? cudaSuccess : cudaErrorInvalidDeviceFunction;
}

cudaError_t __cudaLaunchKernel(cudaKernel_t kernel, dim3 grid, dim3 block, void **args,
                               size_t sharedBytes, cudaStream_t stream) {
  return cudaLaunchKernel(kernel, grid, block, args, sharedBytes, stream);
}

} // extern "C"
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming,misc-use-internal-linkage)
