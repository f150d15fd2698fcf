// The tensors of one `tkc run`: from files, at random, or still to be written.
#pragma once

#include "interp/Host.h"
#include "program/Defines.h"
#include "support/TensorFile.h"

namespace tkc::driver {

/// By parameter name.
using InputFiles = std::map<std::string, TensorFile, std::less<>>;

/// Refuses an `--in` or `--out` that names no tensor of that kind.
llvm::Error checkTensorNames(const check::Signature &kernel, const program::Assignments &inputs,
                             const program::Assignments &outputs);

llvm::Expected<InputFiles> openInputs(const program::Assignments &inputs);

/// Refuses to make up an input that is not a float: it may hold indices or counts.
llvm::Error checkInputsGiven(const ir::Kernel &kernel, const InputFiles &files);

/// One of `makeTensors`.
llvm::Expected<HostTensor> makeTensor(const ir::Parameter &parameter, const Shape &shape,
                                      const InputFiles &files, uint64_t seed);

/// An entry for each parameter. An input without a file holds normals that depend on `seed` and
/// its name. A result holds NaNs, or a pattern, so that an element that is never written shows.
llvm::Expected<std::vector<HostTensor>> makeTensors(const ir::Kernel &kernel,
                                                    const interp::Binding &binding,
                                                    const InputFiles &files, uint64_t seed);

/// The same with new copies of those that the kernel writes.
llvm::Expected<std::vector<HostTensor>> copyWritten(const ir::Kernel &kernel,
                                                    llvm::ArrayRef<HostTensor> tensors);

} // namespace tkc::driver
