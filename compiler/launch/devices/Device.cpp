#include "launch/devices/Device.h"

#include <fmt/core.h>

namespace tkc::launch {
namespace {

std::string sourceOfOwnKernel(const std::string &symbol) {
  if (symbol == Device::kProbeKernel)
    return fmt::format("extern \"C\" __global__ void {}() {{}}\n", symbol);
  if (symbol == Device::kMeetKernel)
    return fmt::format("#include \"tk/meet.cuh\"\n"
                       "extern \"C\" __global__ void {}(const __grid_constant__ tk::MeetJob job) "
                       "{{ tk::meet(job); }}\n",
                       symbol);
  const bool fills = symbol == Device::kFillKernel;
  return fmt::format("#include \"tk/{0}.cuh\"\n"
                     "extern \"C\" __global__ void {1}(const tk::{2} job) {{ tk::{0}(job); }}\n",
                     fills ? "fill" : "repack", symbol, fills ? "FillJob" : "RepackJob");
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
