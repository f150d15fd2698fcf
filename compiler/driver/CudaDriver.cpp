#include "driver/CudaDriver.h"

#include "driver/SharedLibrary.h"

#include <fmt/core.h>

namespace tkc::driver::cuda {
namespace {

static_assert(sizeof(LaunchAttribute) == 72 && sizeof(LaunchConfig) == 56);

struct Loaded {
  Driver driver{};
  std::string problem; ///< With the library.
  int status = 0;      ///< Of starting it.
};

Loaded load() {
  Loaded loaded;
  Driver &driver = loaded.driver;
  SharedLibrary library("libcuda.so.1");
  library.bind(driver.init, "cuInit");
  library.bind(driver.version, "cuDriverGetVersion");
  library.bind(driver.errorName, "cuGetErrorName");
  library.bind(driver.errorText, "cuGetErrorString");
  library.bind(driver.deviceCount, "cuDeviceGetCount");
  library.bind(driver.device, "cuDeviceGet");
  library.bind(driver.deviceName, "cuDeviceGetName");
  library.bind(driver.deviceAttribute, "cuDeviceGetAttribute");
  library.bind(driver.retainContext, "cuDevicePrimaryCtxRetain");
  library.bind(driver.releaseContext, "cuDevicePrimaryCtxRelease_v2");
  library.bind(driver.setContext, "cuCtxSetCurrent");
  library.bind(driver.currentContext, "cuCtxGetCurrent");
  library.bind(driver.pushContext, "cuCtxPushCurrent_v2");
  library.bind(driver.popContext, "cuCtxPopCurrent_v2");
  library.bind(driver.allocate, "cuMemAlloc_v2");
  library.bind(driver.free, "cuMemFree_v2");
  library.bind(driver.memoryInfo, "cuMemGetInfo_v2");
  library.bind(driver.upload, "cuMemcpyHtoD_v2");
  library.bind(driver.download, "cuMemcpyDtoH_v2");
  library.bind(driver.setBytes, "cuMemsetD8Async");
  library.bind(driver.setRows8, "cuMemsetD2D8Async");
  library.bind(driver.setRows16, "cuMemsetD2D16Async");
  library.bind(driver.setRows32, "cuMemsetD2D32Async");
  library.bind(driver.loadModule, "cuModuleLoadData");
  library.bind(driver.unloadModule, "cuModuleUnload");
  library.bind(driver.function, "cuModuleGetFunction");
  library.bind(driver.setFunctionAttribute, "cuFuncSetAttribute");
  library.bind(driver.launch, "cuLaunchKernelEx");
  library.bind(driver.residentClusters, "cuOccupancyMaxActiveClusters");
  library.bind(driver.synchronize, "cuStreamSynchronize");
  library.bind(driver.encodeTensorMap, "cuTensorMapEncodeTiled");
  loaded.problem = library.problem();
  if (loaded.problem.empty()) loaded.status = driver.init(0);
  return loaded;
}

} // namespace

llvm::Expected<const Driver &> Driver::get() {
  static const Loaded loaded = load();
  const std::string orSimulate = ", or use `--on sim`, which needs no GPU";
  if (!loaded.problem.empty())
    return failure("cannot load the NVIDIA driver: " + loaded.problem,
                   "install driver 525 or later" + orSimulate);
  if (loaded.status == kNoDevice)
    return failure("the NVIDIA driver finds no GPU", "check CUDA_VISIBLE_DEVICES" + orSimulate);
  if (llvm::Error error = loaded.driver.check(loaded.status, "the NVIDIA driver does not start",
                                              "see what nvidia-smi says" + orSimulate))
    return error;
  return loaded.driver;
}

llvm::Error Driver::check(int status, const std::string &what, std::string help) const {
  if (status == 0) return llvm::Error::success();
  const char *name = nullptr, *text = nullptr;
  if (errorName(status, &name) != 0 || errorText(status, &text) != 0)
    return failure(fmt::format("{}: CUDA error {}", what, status), std::move(help));
  return failure(fmt::format("{}: {} ({})", what, text, name), std::move(help));
}

} // namespace tkc::driver::cuda
