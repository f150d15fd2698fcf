#include "launch/devices/CudaDriver.h"

#include "support/Wording.h"
#include "toolchain/SharedLibrary.h"

#include <fmt/core.h>

namespace tkc::launch {
namespace {

constexpr const char *kLibrary = "libcuda.so.1";

struct Loaded {
  CudaDriver driver{};
  std::string problem;            ///< With the library.
  CUresult status = CUDA_SUCCESS; ///< Of starting it.

  Loaded() {
    toolchain::SharedLibrary library(kLibrary);
#define TK_CUDA(member, symbol) library.bind(driver.member, #symbol);
#include "launch/devices/CudaDriver.def"
#undef TK_CUDA
    problem = library.problem();
    library.bind(driver.contextResource, "cuCtxGetDevResource");
    if (problem.empty()) status = driver.init(0);
  }
};

const Loaded &loadOnce() {
  static const Loaded loaded;
  return loaded;
}

} // namespace

llvm::Expected<const CudaDriver &> CudaDriver::get() {
  if (const CudaDriver *driver = getIfUsable()) return *driver;
  const Loaded &loaded = loadOnce();
  const std::string orSimulate =
      fmt::format(", or use {}, which needs no GPU", optionNames().simulator);
  if (!loaded.problem.empty())
    return failure("cannot load the NVIDIA driver: " + loaded.problem,
                   "install driver 525 or later" + orSimulate);
  if (loaded.status == CUDA_ERROR_NO_DEVICE)
    return failure("the NVIDIA driver finds no GPU", "check CUDA_VISIBLE_DEVICES" + orSimulate);
  return loaded.driver.check(loaded.status, "the NVIDIA driver does not start",
                             "see what nvidia-smi says" + orSimulate);
}

const CudaDriver *CudaDriver::getIfUsable() {
  const Loaded &loaded = loadOnce();
  return loaded.problem.empty() && loaded.status == CUDA_SUCCESS ? &loaded.driver : nullptr;
}

bool CudaDriver::isInstalled() { return toolchain::SharedLibrary(kLibrary).problem().empty(); }

llvm::Error CudaDriver::check(CUresult status, const llvm::Twine &what,
                              const llvm::Twine &help) const {
  if (status == CUDA_SUCCESS) return llvm::Error::success();
  const char *name = nullptr, *text = nullptr;
  if (errorName(status, &name) != CUDA_SUCCESS || errorText(status, &text) != CUDA_SUCCESS)
    return failure(fmt::format("{}: CUDA error {}", what.str(), static_cast<int>(status)),
                   help.str());
  return failure(fmt::format("{}: {} ({})", what.str(), text, name), help.str());
}

} // namespace tkc::launch
