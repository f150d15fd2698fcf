// Carries out a launch list for one call, and notes what a device would be asked to do.
#pragma once

#include "interp/Host.h"
#include "launch/LaunchList.h"
#include "launch/Recording.h"

namespace tkc::launch {

/// All that a launch list depends on.
struct BoundCall {
  const interp::Binding &binding;
  /// An entry for each parameter. Their addresses count only modulo 16, so whether they overlap one
  /// another is for the caller to check.
  llvm::ArrayRef<interp::DeviceTensor> tensors;
  Capacity &card;
};

/// Nothing if the kernel refuses the call, as by a `require`. It needs no compiled code, so it also
/// serves to compare variants. The kernel must outlive the result.
std::optional<Recording> record(const LaunchList &list, const BoundCall &call,
                                Diagnostics &diagnostics);

Buffers addressesOf(llvm::ArrayRef<interp::DeviceTensor> tensors);

} // namespace tkc::launch
