#include "driver/Arguments.h"

#include "support/Elements.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/ThreadPool.h"
#include "llvm/Support/xxhash.h"

#include <fmt/core.h>

#include <cmath>
#include <numbers>

namespace tkc::driver {
namespace {

using Direction = ir::Parameter::Direction;

/// SplitMix64 and Box-Muller, since the standard library's distributions differ between builds.
class Normals {
public:
  /// From the number at `position`, which is even.
  Normals(uint64_t seed, uint64_t position) : state_(seed + position / 2 * kStep) {}

  float next() {
    if (spare_) return *std::exchange(spare_, std::nullopt);
    uint64_t bits = state_ += kStep;
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
    bits ^= bits >> 31;
    const float radius = std::sqrt(-2 * std::log(static_cast<float>((bits >> 40) + 1) * 0x1p-24F));
    const float angle = 2 * std::numbers::pi_v<float> * static_cast<float>(bits << 40) * 0x1p-64F;
    spare_ = radius * std::sin(angle);
    return radius * std::cos(angle);
  }

private:
  static constexpr uint64_t kStep = 0x9E3779B97F4A7C15;

  uint64_t state_;
  std::optional<float> spare_;
};

/// Wider integers are indices or lengths, for which a random value means nothing.
bool canBeRandom(ElementType type) { return isFloat(type) || byteWidth(type) == 1; }

/// A quantised value spans its type at four deviations.
float quantise(float normal, ElementType type) {
  if (type == ElementType::Bool) return normal > 0 ? 1 : 0;
  if (isFloat(type)) return normal;
  const auto half = static_cast<float>(1 << (bitWidth(type) - 1));
  return std::clamp(std::round(normal * half / 4), -half, half - 1) + (isSigned(type) ? 0 : half);
}

llvm::Expected<HostTensor> randomTensor(const ir::Parameter &parameter, const Shape &shape,
                                        uint64_t seed) {
  constexpr int64_t kPiece = 1 << 16;
  // Plain arrays are rounded piece by piece, while each is in the cache.
  const bool plain = !parameter.blocked && bitWidth(parameter.type.element) >= 8;
  const ElementType type = plain ? parameter.type.element : ElementType::F32;
  llvm::Expected<HostTensor> tensor = HostTensor::allocate(type, shape);
  if (!tensor) return tensor;
  const uint64_t stream = llvm::xxh3_64bits(fmt::format("{} {}", seed, parameter.name));
  const int64_t elements = tensor->geometry().elements();
  const auto fillPiece = [&](int64_t first) {
    Normals normals(stream, first);
    std::vector<float> piece(std::min(kPiece, elements - first));
    std::ranges::generate(piece, [&] { return quantise(normals.next(), parameter.type.element); });
    convertElements(reinterpret_cast<std::byte *>(piece.data()), ElementType::F32,
                    tensor->data() + first * byteWidth(type), type, std::ssize(piece));
  };
  llvm::DefaultThreadPool pool;
  for (int64_t first = kPiece; first < elements; first += kPiece) pool.async(fillPiece, first);
  fillPiece(0);
  pool.wait();
  if (plain) return tensor;
  return tensor->copy(parameter.type.element, parameter.blocked);
}

llvm::Expected<HostTensor> poisonedTensor(const ir::Parameter &parameter, const Shape &shape) {
  const ElementType type = parameter.type.element;
  llvm::Expected<HostTensor> tensor = HostTensor::allocate(type, shape, parameter.blocked);
  if (tensor)
    tensor->fill(isFloat(type)     ? fromDouble(NAN, type)
                 : isInteger(type) ? wrapTo(0xA5A5A5A5A5A5A5A5, type)
                                   : 1);
  return tensor;
}

/// A file that lacks the first axis of `shape`, that of the ranks, is given to each of them.
llvm::Expected<HostTensor> readTensor(const TensorFile &file, const ir::Parameter &parameter,
                                      const Shape &shape) {
  llvm::Expected<HostTensor> read = file.read(parameter.type.element, parameter.blocked);
  if (!read || read->shape().size() == shape.size()) return read;
  TensorGeometry repeated = read->geometry();
  repeated.shape = shape;
  repeated.strides.insert(repeated.strides.begin(), 0);
  return HostTensor(repeated, read->data()).copy(parameter.type.element, parameter.blocked);
}

llvm::Error checkNames(const check::Signature &kernel, const program::Assignments &files,
                       bool outputs) {
  std::vector<std::string> allowed;
  for (const check::Signature::Parameter &parameter : kernel.parameters)
    if (parameter.isTensor() &&
        parameter.direction != (outputs ? Direction::In : Direction::Result))
      allowed.push_back(parameter.name);
  for (const auto &[name, path] : files) {
    if (llvm::is_contained(allowed, name)) continue;
    const check::Signature::Parameter *parameter = kernel.findParameter(name);
    if (parameter && !parameter->isTensor())
      return usageError(fmt::format("`{}` is a scalar, not a tensor", name),
                        fmt::format("give it as `-D {}=VALUE`", name));
    const char *flag = outputs ? "--out" : "--in";
    return usageError(!parameter ? fmt::format("`{}` has no tensor `{}`", kernel.name, name)
                      : outputs  ? fmt::format("`{}` is only read by `{}`", name, kernel.name)
                                 : fmt::format("`{}` is a result of `{}`", name, kernel.name),
                      allowed.empty() ? ""
                                      : fmt::format("`{}` takes {}", flag, listNames(allowed)));
  }
  return llvm::Error::success();
}

} // namespace

llvm::Error checkTensorNames(const check::Signature &kernel, const program::Assignments &inputs,
                             const program::Assignments &outputs) {
  if (llvm::Error error = checkNames(kernel, inputs, false)) return error;
  return checkNames(kernel, outputs, true);
}

llvm::Expected<InputFiles> openInputs(const program::Assignments &inputs) {
  InputFiles files;
  for (const auto &[name, path] : inputs) {
    llvm::Expected<TensorFile> file = TensorFile::open(path, name);
    if (!file) return file.takeError();
    files.emplace(name, std::move(*file));
  }
  return files;
}

llvm::Error checkInputsGiven(const ir::Kernel &kernel, const InputFiles &files) {
  for (const ir::Parameter &parameter : kernel.parameters)
    if (parameter.type.isTensor() && parameter.direction != Direction::Result &&
        !canBeRandom(parameter.type.element) && !files.contains(parameter.name))
      return usageError(
          fmt::format(
              "the input `{}` holds {}, and only floats, bytes and bools are made up at random",
              parameter.name, name(parameter.type.element)),
          fmt::format("give it as `--in {0}={0}.npy`", parameter.name));
  return llvm::Error::success();
}

llvm::Expected<HostTensor> makeTensor(const ir::Parameter &parameter, const Shape &shape,
                                      const InputFiles &files, uint64_t seed) {
  const auto file = files.find(parameter.name);
  llvm::Expected<HostTensor> made = file != files.end() ? readTensor(file->second, parameter, shape)
                                    : parameter.direction == Direction::Result
                                        ? poisonedTensor(parameter, shape)
                                        : randomTensor(parameter, shape, seed);
  if (made) return made;
  return failure(fmt::format("`{}`: {}", parameter.name, llvm::toString(made.takeError())));
}

llvm::Expected<std::vector<HostTensor>> makeTensors(const ir::Kernel &kernel,
                                                    const interp::Binding &binding,
                                                    const InputFiles &files, uint64_t seed) {
  std::vector<HostTensor> tensors(kernel.parameters.size());
  for (auto [parameter, shape, tensor] :
       llvm::zip_equal(kernel.parameters, binding.shapes, tensors)) {
    if (!parameter.type.isTensor()) continue;
    if (llvm::Error error = makeTensor(parameter, shape, files, seed).moveInto(tensor))
      return error;
  }
  return tensors;
}

llvm::Expected<std::vector<HostTensor>> copyWritten(const ir::Kernel &kernel,
                                                    llvm::ArrayRef<HostTensor> tensors) {
  std::vector<HostTensor> copies = tensors.vec();
  for (auto [parameter, tensor] : llvm::zip_equal(kernel.parameters, copies))
    if (interp::isWritten(parameter))
      if (llvm::Error error = tensor.copy(tensor.element(), parameter.blocked).moveInto(tensor))
        return error;
  return copies;
}

} // namespace tkc::driver
