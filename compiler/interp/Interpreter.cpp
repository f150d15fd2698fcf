#include "interp/Interpreter.h"

#include "interp/Messages.h"
#include "interp/WorkItems.h"

#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/Sequence.h"

#include <cmath>
#include <fmt/format.h>

namespace tkc::interp {
namespace {

using Direction = ir::Parameter::Direction;

DeviceTensor onDevice(const HostTensor &tensor) {
  return {tensor.geometry(), reinterpret_cast<uintptr_t>(tensor.data())};
}

HostTensor onHost(const DeviceTensor &tensor) {
  return {tensor.geometry, reinterpret_cast<void *>(tensor.address)};
}

Memory::Start startOf(const ir::Parameter &parameter) {
  if (parameter.direction == Direction::In) return Memory::Start::ReadOnly;
  return parameter.direction == Direction::InOut || parameter.initial ? Memory::Start::Written
                                                                      : Memory::Start::Unwritten;
}

/// The device whose memory is the host's.
class Interpreter : public Device {
public:
  Interpreter(const ir::Kernel &kernel, const InterpreterOptions &options)
      : kernel_(kernel), options_(options) {}

  int smCount() override { return options_.smCount; }

  llvm::Expected<uint64_t> allocate(const ir::Op &, const TensorGeometry &geometry) override {
    if (llvm::Error error = HostTensor::allocate(geometry).moveInto(temps_.emplace_back()))
      return error;
    return onDevice(temps_.back()).address;
  }

  llvm::Error fill(const DeviceTensor &tensor, Bits bits) override {
    onHost(tensor).fill(bits);
    return llvm::Error::success();
  }

  llvm::Error launch(const ir::Op &grid, llvm::ArrayRef<HostValue> values) override {
    std::vector<GridArgument> arguments;
    for (auto [value, contents] : llvm::zip(ir::deviceArguments(grid), values)) {
      if (!value->type.isTensor()) {
        arguments.emplace_back(std::get<Bits>(contents));
        continue;
      }
      llvm::Expected<Memory *> memory = memoryOf(value, std::get<DeviceTensor>(contents));
      if (!memory) return memory.takeError();
      (*memory)->beginGrid(llvm::any_of(value->uses(), [&](ir::Use use) {
        return use.op->has(ir::kWrites) && grid.contains(use.op);
      }));
      arguments.emplace_back(*memory);
    }
    if (std::optional<Diagnostic> fault = runWorkItems(grid, arguments, *this, options_.call))
      return llvm::make_error<DiagnosticError>(std::move(*fault));
    return llvm::Error::success();
  }

  void print(std::string_view line) override {
    if (options_.output)
      *options_.output << line << '\n';
    else
      Device::print(line);
  }

  /// Hands the results over, and reports those that were left unwritten.
  bool finish(llvm::ArrayRef<HostTensor> tensors, Diagnostics &diagnostics) {
    bool complete = true;
    for (auto [parameter, tensor] : llvm::zip(kernel_.parameters, tensors)) {
      if (parameter.direction == Direction::In) continue;
      const Memory *memory = memories_.lookup(&parameter).get();
      if (memory) memory->writeBack();
      if (startOf(parameter) == Memory::Start::Written || tensor.geometry().elements() == 0)
        continue;
      if (const std::optional<Diagnostic> fault = checkWritten(parameter, tensor.shape(), memory)) {
        diagnostics.add(*fault);
        complete = false;
      }
    }
    return complete;
  }

private:
  static std::optional<Diagnostic> checkWritten(const ir::Parameter &result, const Shape &shape,
                                                const Memory *memory) {
    const int64_t total = product(shape), missing = memory ? memory->shadow().unwritten() : total;
    if (missing == 0) return std::nullopt;
    std::string text = "the result `" + result.name + "` is never written";
    if (missing < total) {
      const std::string first = memory->describeElement(memory->shadow().firstUnwritten());
      text = missing == 1
                 ? fmt::format("`{}` is never written", first)
                 : fmt::format("{} of the {} elements of the result `{}` are never written; "
                               "the first is `{}`",
                               missing, total, result.name, first);
    }
    return errorAt(result.location, "result-unwritten", text)
        .note(fmt::format("`{}` has shape {}", result.name, formatIndex(shape)))
        .help("write every element, or add `= 0` to this declaration to fill it first");
  }

  /// Made when a grid first uses the tensor, which is after any fill.
  llvm::Expected<Memory *> memoryOf(const ir::Value *value, const DeviceTensor &tensor) {
    const ir::Parameter *parameter = kernel_.parameterOf(value);
    std::shared_ptr<Memory> &memory = memories_[parameter ? Owner(parameter) : Owner(value)];
    if (memory) return memory.get();
    const std::string &name = parameter ? parameter->name : value->name;
    const Memory::Start start = parameter                           ? startOf(*parameter)
                                : value->def()->has(ir::Attr::Bits) ? Memory::Start::Written
                                                                    : Memory::Start::Unwritten;
    if (llvm::Error error = Memory::create(name, onHost(tensor), start).moveInto(memory))
      return llvm::createStringError(
          fmt::format("cannot keep track of `{}`: {}", name, toString(std::move(error))));
    return memory.get();
  }

  /// A parameter, or the value of a `temp`.
  using Owner = const void *;

  const ir::Kernel &kernel_;
  const InterpreterOptions &options_;
  std::vector<HostTensor> temps_;
  llvm::DenseMap<Owner, std::shared_ptr<Memory>> memories_;
};

/// Memory::writeBack touches only logical elements, so the padding is cleared here.
void clearPadding(const HostTensor &result) {
  const TensorGeometry &geometry = result.geometry();
  if (geometry == TensorGeometry::dense(geometry.element, geometry.shape, /*blocked=*/true))
    std::fill_n(result.data(), geometry.bytes(), std::byte{0});
}

/// Blackwell multiplies the padding of blocked scales by zeros, which only a NaN survives.
std::optional<Diagnostic> checkPadding(const ir::Parameter &input, const HostTensor &tensor) {
  const TensorGeometry &geometry = tensor.geometry();
  if (!isFloat(geometry.element) || geometry.elements() == 0 ||
      geometry != TensorGeometry::dense(geometry.element, geometry.shape, /*blocked=*/true))
    return std::nullopt;
  const auto isNan = [&](int64_t offset) {
    return std::isnan(toDouble(tensor.getAt(offset), geometry.element));
  };
  int64_t count =
      llvm::count_if(llvm::seq(geometry.bytes() * 8 / bitWidth(geometry.element)), isNan);
  forEachOffset(geometry, [&](int64_t offset) { count -= isNan(offset); });
  if (count == 0) return std::nullopt;
  return errorAt(
             input.location, "bad-padding",
             fmt::format("the padding of `{}` holds NaN, which a block-scaled product would spread",
                         input.name))
      .help("fill the whole buffer with zeros before writing the scales");
}

} // namespace

bool interpret(const ir::Kernel &kernel, const Binding &binding, llvm::ArrayRef<HostTensor> tensors,
               Diagnostics &diagnostics, const InterpreterOptions &options) {
  for (auto [parameter, tensor] : llvm::zip(kernel.parameters, tensors)) {
    if (parameter.direction == Direction::Result) {
      clearPadding(tensor);
    } else if (const std::optional<Diagnostic> fault = checkPadding(parameter, tensor)) {
      diagnostics.add(*fault);
      return false;
    }
  }
  Interpreter interpreter(kernel, options);
  return runHost(kernel, binding, llvm::to_vector<4>(llvm::map_range(tensors, onDevice)),
                 interpreter, diagnostics) &&
         interpreter.finish(tensors, diagnostics);
}

} // namespace tkc::interp
