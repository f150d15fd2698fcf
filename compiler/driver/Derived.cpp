#include "driver/Derived.h"

#include "llvm/ADT/STLExtras.h"

#include <fmt/core.h>

namespace tkc::driver {
namespace {

using Direction = ir::Parameter::Direction;

llvm::Error checkGradientNames(llvm::ArrayRef<std::string> names, std::string_view flag,
                               const check::Signature &kernel, Direction excluded) {
  std::vector<std::string> allowed;
  for (const check::Signature::Parameter &parameter : kernel.parameters)
    if (parameter.isTensor() && parameter.direction != excluded) allowed.push_back(parameter.name);
  for (const std::string &name : names)
    if (const check::Signature::Parameter *parameter = kernel.findParameter(name);
        !parameter || parameter->direction == excluded)
      return usageError(fmt::format("`{}` {} no tensor `{}`", kernel.name,
                                    excluded == Direction::In ? "writes" : "takes", name),
                        allowed.empty() ? ""
                                        : fmt::format("`{}` takes {}", flag, listNames(allowed)));
  return llvm::Error::success();
}

} // namespace

llvm::Expected<const check::Signature &> onlyKernel(const Selection &program,
                                                    std::string_view verb) {
  if (program.kernels.size() == 1) return program.kernels.front();
  const std::string &path = program.input.path();
  if (program.kernels.empty()) return failure(fmt::format("`{}` has no kernel to {}", path, verb));
  std::vector<std::string> names;
  for (const check::Signature &kernel : program.kernels) names.push_back(kernel.name);
  return usageError(fmt::format("`{}` has several kernels: {}", path, listNames(names)),
                    fmt::format("choose one, as in `--kernel {}`", names.front()));
}

llvm::Expected<grad::Request> gradientsWanted(const GradientOptions &options,
                                              const check::Signature &kernel) {
  if (llvm::Error error = checkGradientNames(options.inputs, "--wrt", kernel, Direction::Result))
    return error;
  if (llvm::Error error = checkGradientNames(options.outputs, "--of", kernel, Direction::In))
    return error;
  return grad::Request{options.inputs, options.outputs, options.deterministic};
}

llvm::Error selectDerived(Selection &program, const GradientOptions &options,
                          Diagnostics &diagnostics) {
  llvm::Expected<const check::Signature &> kernel = onlyKernel(program, "differentiate");
  if (!kernel) return kernel.takeError();
  if (llvm::Error error = program::checkDefines(program.defines, *kernel, true)) return error;
  llvm::Expected<check::Request> request = program.requestFor(*kernel);
  if (!request) return request.takeError();
  llvm::Expected<grad::Request> wanted = gradientsWanted(options, *kernel);
  if (!wanted) return wanted.takeError();
  llvm::Expected<program::Derivation> derived =
      program::derive(program.input, *kernel, *request, *wanted, diagnostics);
  if (!derived) return derived.takeError();

  program::Choices kernels;
  if (options.withForward) kernels = std::move(derived->forward);
  llvm::move(derived->backward, std::back_inserter(kernels));
  program.input = program.input.withKernels(std::move(kernels));
  program.kernels = program.input.kernels();
  // The constants have done their work.
  llvm::erase_if(program.defines, [&](const auto &define) {
    return llvm::none_of(program.kernels, [&](const check::Signature &each) {
      const check::Signature::Parameter *parameter = each.findParameter(define.first);
      return parameter ? !parameter->isTensor() : llvm::is_contained(each.extents, define.first);
    });
  });
  return llvm::Error::success();
}

} // namespace tkc::driver
