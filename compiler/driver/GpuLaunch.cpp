#include "driver/GpuLaunch.h"

#include "tk/shared_memory.h"

#include <fmt/core.h>

namespace tkc::driver {
namespace {

constexpr uint32_t kLargestPortableCluster = 8;

llvm::Error checkLaunch(const cuda::Driver &driver, int status, const Device::Launch &launch) {
  if (status == 0) return llvm::Error::success();
  return driver.check(status,
                      fmt::format("cannot launch {} CTAs of {} threads and {} bytes of "
                                  "shared memory, in clusters of {}",
                                  launch.ctas, launch.threads, launch.sharedBytes, launch.cluster));
}

} // namespace

llvm::Expected<cuda::Handle> loadModule(const cuda::Driver &driver, const DeviceCode &code) {
  cuda::Handle module = nullptr;
  const int status =
      driver.loadModule(&module, (code.cubin.empty() ? code.ptx : code.cubin).c_str());
  if (status == 0) return module;
  int version = 0;
  driver.version(&version);
  return driver.check(status, "the driver refuses the compiled kernel",
                      fmt::format("it runs code from CUDA {} and earlier; update it, or set "
                                  "TKC_CUDA_HOME to such a toolkit",
                                  version / 1000));
}

llvm::Expected<cuda::Handle> findFunction(const cuda::Driver &driver, cuda::Handle module,
                                          const Device::Launch &launch) {
  cuda::Handle function = nullptr;
  int status = driver.function(&function, module, launch.symbol.c_str());
  const tk::FunctionAttribute shared = tk::shared_memory_attribute(launch.sharedBytes);
  if (status == 0) status = driver.setFunctionAttribute(function, shared.id, shared.value);
  if (status == 0 && launch.cluster > kLargestPortableCluster)
    status = driver.setFunctionAttribute(function, cuda::kNonPortableClusterAllowed, 1);
  if (llvm::Error error = checkLaunch(driver, status, launch)) return error;
  return function;
}

llvm::Error launchFunction(const cuda::Driver &driver, cuda::Handle function,
                           const Device::Launch &launch, void **parameters, cuda::Handle stream) {
  llvm::SmallVector<cuda::LaunchAttribute, 2> attributes;
  if (launch.cluster > 1) attributes.push_back({cuda::kClusterDimension, {launch.cluster, 1, 1}});
  if (launch.early) attributes.push_back({cuda::kProgrammaticSerialization, {1}});
  const cuda::LaunchConfig config{.grid = {launch.ctas, 1, 1},
                                  .block = {launch.threads, 1, 1},
                                  .sharedBytes = launch.sharedBytes,
                                  .stream = stream,
                                  .attributes = attributes.data(),
                                  .attributeCount = static_cast<uint32_t>(attributes.size())};
  return checkLaunch(driver, driver.launch(&config, function, parameters, nullptr), launch);
}

} // namespace tkc::driver
