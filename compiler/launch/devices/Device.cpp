#include "launch/devices/Device.h"

#include <fmt/core.h>

namespace tkc::launch {
namespace {

std::string sourceOfOwnKernel(const std::string &symbol) {
  if (symbol == Device::kProbeKernel)
    return fmt::format("extern \"C\" __global__ void {}() {{}}\n", symbol);
  return fmt::format(
      "#include \"tk/fill.cuh\"\n"
      "extern \"C\" __global__ void {}(const tk::FillJob job) {{ tk::fill(job); }}\n",
      symbol);
}

} // namespace

llvm::Expected<int> Capacity::residentClusters(int size, int ctasPerSm) {
  return std::max(smCount_ * ctasPerSm / size, 1);
}

llvm::Error Device::link(Function &function, const std::shared_ptr<Module> &module) {
  const std::scoped_lock lock(linking_);
  function.module = function.grid ? module : ownModules_.lookup(function.symbol);
  if (!function.module) {
    llvm::Expected<toolchain::DeviceCode> code = toolchain::compileWithNvrtc(
        {function.symbol + ".cu", sourceOfOwnKernel(function.symbol), destination()});
    if (!code) return code.takeError();
    function.module = ownModules_[function.symbol] =
        std::make_shared<Module>(Module{std::move(*code)});
  }
  return load(function);
}

} // namespace tkc::launch
