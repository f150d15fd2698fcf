// The driver's steps from a cubin to a launch, in the calling thread's current context.
#pragma once

#include "driver/CudaDriver.h"
#include "driver/Device.h"

namespace tkc::driver {

llvm::Expected<cuda::Handle> loadModule(const cuda::Driver &driver, const DeviceCode &code);

/// The function of `launch`, allowed the shared memory and the cluster that it asks for.
llvm::Expected<cuda::Handle> findFunction(const cuda::Driver &driver, cuda::Handle module,
                                          const Device::Launch &launch);

/// `parameters` takes the place of those of `launch`.
llvm::Error launchFunction(const cuda::Driver &driver, cuda::Handle function,
                           const Device::Launch &launch, void **parameters, cuda::Handle stream);

} // namespace tkc::driver
