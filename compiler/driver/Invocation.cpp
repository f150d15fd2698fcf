#include "driver/Invocation.h"

#include "driver/Derived.h"

#include <fmt/core.h>

namespace tkc::driver {

llvm::Error Invocation::name(const Selection &program, llvm::ArrayRef<std::string> inputTexts,
                             const program::Assignments &outputs) {
  llvm::Expected<const check::Signature &> only = onlyKernel(program, "run");
  if (!only) return only.takeError();
  signature = &*only;
  namesRanks = program.ranks || llvm::any_of(signature->parameters, [](const auto &parameter) {
                 return parameter.across;
               });
  if (llvm::Error error = program::parseAssignments(inputTexts, "--in").moveInto(inputs))
    return error;
  if (llvm::Error error = program::checkDefines(program.defines, *signature, true)) return error;
  return checkTensorNames(*signature, inputs, outputs);
}

Shape Invocation::shapeForOneRank(const std::string &tensor, int ranks) const {
  const check::Signature::Parameter &parameter = *signature->findParameter(tensor);
  Shape shape = files.at(tensor).shape();
  if (namesRanks && !parameter.across && shape.size() == parameter.extents.size() + 1 &&
      shape.front() == ranks)
    shape.erase(shape.begin());
  return shape;
}

llvm::Error Invocation::instantiate(const Selection &program, bool firstChoiceOnly,
                                    Diagnostics &diagnostics) {
  if (llvm::Error error = openInputs(inputs).moveInto(files)) return error;
  if (llvm::Error error = program.requestFor(*signature).moveInto(request)) return error;
  for (const auto &[name, value] : program.defines)
    if (files.contains(name) && !request.arguments.contains(name))
      return usageError(
          fmt::format("`-D {}={}` leaves out a tensor that `--in` gives", name, value));
  for (const auto &[name, file] : files)
    request.arguments[name] = {file.element(), shapeForOneRank(name, request.ranks)};
  request.firstChoiceOnly = firstChoiceOnly;
  return program.input.instantiate(*signature, request, diagnostics).moveInto(choices);
}

llvm::Error Invocation::bind(const Selection &program, Diagnostics &diagnostics) {
  const ir::Kernel &kernel = *choices.front();
  if (llvm::Error error = checkInputsGiven(kernel, files)) return error;
  interp::Given given;
  for (const auto &[name, file] : files) given.shapes[name] = shapeForOneRank(name, kernel.ranks);
  if (llvm::Error error = program::addRunTimeValues(program.defines, kernel, given)) return error;
  Diagnostics found;
  std::optional<interp::Binding> bound = interp::bind(kernel, given, found);
  bool onlyTooLittle = true;
  for (Diagnostic diagnostic : found.all()) {
    if (diagnostic.id == "missing-extent")
      diagnostic.help(
          fmt::format("add `-D {}=VALUE`, or read a tensor that has it with `--in NAME=FILE`",
                      diagnostic.subject));
    else if (diagnostic.id == "missing-scalar")
      diagnostic.help(fmt::format("add `-D {}=VALUE`", diagnostic.subject));
    else if (diagnostic.severity == Severity::Error)
      onlyTooLittle = false;
    diagnostics.add(std::move(diagnostic));
  }
  if (!bound) return diagnosed(onlyTooLittle ? ExitStatus::Usage : ExitStatus::Fault);
  binding = std::move(*bound);
  return llvm::Error::success();
}

llvm::Error Invocation::prepare(const Selection &program, llvm::ArrayRef<std::string> inputTexts,
                                Diagnostics &diagnostics) {
  if (llvm::Error error = name(program, inputTexts, {})) return error;
  if (llvm::Error error = instantiate(program, false, diagnostics)) return error;
  return bind(program, diagnostics);
}

llvm::Expected<std::vector<interp::DeviceTensor>>
Invocation::uploadInputs(launch::Device &device, uint64_t seed,
                         std::vector<HostTensor> *integers) const {
  const ir::Kernel &kernel = *choices.front();
  std::vector<interp::DeviceTensor> tensors(kernel.parameters.size());
  if (integers) integers->resize(tensors.size());
  for (auto [index, parameter, shape] : llvm::enumerate(kernel.parameters, binding.shapes)) {
    if (!parameter.type.isTensor()) continue;
    if (parameter.direction == ir::Parameter::Direction::Result) {
      tensors[index] = {TensorGeometry::dense(parameter.type.element, shape, parameter.blocked)};
      continue;
    }
    llvm::Expected<HostTensor> input = makeTensor(parameter, shape, files, seed);
    if (!input) return input.takeError();
    if (llvm::Error error = uploadTensor(device, *input, parameter.name).moveInto(tensors[index]))
      return error;
    if (integers && !isFloat(parameter.type.element)) (*integers)[index] = *input;
  }
  return tensors;
}

std::string Invocation::describeValues(const ir::Kernel &choice) const {
  std::string values = ir::describeConstants(choice);
  if (choice.ranks > 1)
    values += fmt::format("{}ranks={}", values.empty() ? "" : " ", choice.ranks);
  for (const auto &[name, extent] : binding.extents)
    values += fmt::format("{}{}={}", values.empty() ? "" : " ", name, extent);
  return values.empty() ? "" : " with " + values;
}

llvm::Expected<interp::DeviceTensor> uploadTensor(launch::Device &device, const HostTensor &tensor,
                                                  const std::string &name) {
  const size_t bytes = tensor.geometry().bytes();
  llvm::Expected<uint64_t> address = device.allocateBytes(bytes, name);
  if (!address) return address.takeError();
  if (llvm::Error error = device.upload(*address, tensor.data(), bytes)) return error;
  return interp::DeviceTensor{tensor.geometry(), *address};
}

llvm::Expected<launch::Card> findCardToTime(const Target &target) {
  llvm::Expected<launch::Card> card = launch::findCardFor(target);
  if (card) return card;
  return llvm::handleErrors(card.takeError(), [](const Failure &failed) {
    return failure(failed.text, "timing needs a GPU that runs the code; `tkc doctor` says what is "
                                "missing, and `tkc explain` estimates without one");
  });
}

} // namespace tkc::driver
