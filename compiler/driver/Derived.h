// `--grad` and `tkc grad`: the kernels that are derived from the selected one.
#pragma once

#include "driver/Session.h"
#include "program/Gradients.h"

namespace tkc::driver {

/// The kernel that `program` selects, which must be one.
llvm::Expected<const check::Signature &> onlyKernel(const Selection &program,
                                                    std::string_view verb);

/// Refuses a name that is no tensor of the right kind.
llvm::Expected<grad::Request> gradientsWanted(const GradientOptions &options,
                                              const check::Signature &kernel);

/// Puts the derived kernels in place of the selected one, or only the backward one.
llvm::Error selectDerived(Selection &program, const GradientOptions &options,
                          Diagnostics &diagnostics);

} // namespace tkc::driver
