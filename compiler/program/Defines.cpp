#include "program/Defines.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"

#include <fmt/core.h>

#include <cerrno>
#include <cmath>

namespace tkc::program {
namespace {

std::optional<Bits> parseBool(llvm::StringRef text) {
  if (text.equals_insensitive("true") || text == "1") return 1;
  if (text.equals_insensitive("false") || text == "0") return 0;
  return std::nullopt;
}

std::optional<Bits> parseInteger(llvm::StringRef text, ElementType type) {
  const bool negative = text.consume_front("-");
  if (!negative) text.consume_front("+");
  const unsigned radix = text.consume_front_insensitive("0x")   ? 16
                         : text.consume_front_insensitive("0b") ? 2
                         : text.consume_front_insensitive("0o") ? 8
                                                                : 10;
  uint64_t magnitude = 0;
  if (text.getAsInteger(radix, magnitude)) return std::nullopt;
  const uint64_t largest = ~uint64_t{0} >> (64 - bitWidth(type) + isSigned(type));
  const uint64_t limit = !negative ? largest : isSigned(type) ? largest + 1 : 0;
  if (magnitude > limit) return std::nullopt;
  return wrapTo(negative ? 0 - magnitude : magnitude, type);
}

std::optional<Bits> parseFloat(llvm::StringRef text, ElementType type) {
  double value = 0;
  errno = 0;
  if (text.empty() || !llvm::to_float(text, value)) return std::nullopt;
  const bool finite = std::isfinite(value) || errno == ERANGE;
  const Bits bits = fromDouble(value, type);
  if (finite && std::isinf(toDouble(bits, type))) return std::nullopt;
  return bits;
}

void addOnce(std::vector<std::string> &names, const std::string &name) {
  if (!llvm::is_contained(names, name)) names.push_back(name);
}

} // namespace

llvm::Expected<Assignments> parseAssignments(llvm::ArrayRef<std::string> texts,
                                             std::string_view flag) {
  Assignments assignments;
  for (const std::string &text : texts) {
    const auto [name, value] = llvm::StringRef(text).split('=');
    if (name.empty() || value.empty())
      return usageError(fmt::format("`{} {}` is not of the form NAME={}", flag, text,
                                    flag == "-D" ? "VALUE" : "FILE"));
    const std::pair assignment(name.str(), value.str());
    if (llvm::is_contained(assignments, assignment)) continue;
    if (llvm::is_contained(llvm::make_first_range(assignments), assignment.first))
      return usageError(fmt::format("`{}` gives `{}` two values", flag, assignment.first));
    assignments.push_back(assignment);
  }
  return assignments;
}

llvm::Error checkDefines(const Assignments &defines, llvm::ArrayRef<check::Signature> kernels,
                         bool running) {
  if (defines.empty()) return llvm::Error::success();
  std::vector<std::string> known, runTime, tensors;
  for (const check::Signature &kernel : kernels) {
    for (const auto &constant : kernel.constants) addOnce(known, constant.name);
    for (const std::string &name : kernel.tuned) addOnce(known, name);
    for (const std::string &name : kernel.extents) addOnce(running ? known : runTime, name);
    for (const auto &parameter : kernel.parameters) {
      if (parameter.isTensor())
        addOnce(parameter.optional ? known : tensors, parameter.name);
      else
        addOnce(running ? known : runTime, parameter.name);
    }
  }
  for (const auto &[name, value] : defines) {
    if (llvm::is_contained(known, name)) continue;
    if (llvm::is_contained(runTime, name))
      return usageError(fmt::format("`{}` is a run-time value, so only `tkc run` takes it", name),
                        "to fix it at compile time, list it in the kernel's `<>`");
    if (llvm::is_contained(tensors, name))
      return usageError(fmt::format("`{}` is a tensor, which `-D` cannot set", name),
                        fmt::format("`tkc run` takes `--in {}=FILE`", name));
    const std::string owner =
        kernels.size() == 1 ? fmt::format("`{}` has no", kernels[0].name) : "no kernel has a";
    return usageError(
        fmt::format("{} {} `{}`", owner, running ? "constant, extent or scalar" : "constant", name),
        known.empty() ? "" : "`-D` can set " + listNames(known));
  }
  return llvm::Error::success();
}

llvm::Expected<check::Request> makeRequest(const Assignments &defines,
                                           const check::Signature &kernel, int arch) {
  check::Request request;
  request.arch = arch;
  for (const auto &[name, value] : defines) {
    const check::Signature::Parameter *parameter = kernel.findParameter(name);
    if (kernel.hasConstant(name)) {
      request.defines[name] = value;
    } else if (parameter && parameter->optional) {
      const std::optional<Bits> given = value == "None" ? 0 : parseBool(value);
      if (!given)
        return usageError(fmt::format("`{}` is an optional tensor, so `-D` says whether it is "
                                      "given: true or false, not `{}`",
                                      name, value));
      if (*given) request.arguments[name] = {};
    }
  }
  return request;
}

llvm::Error addRunTimeValues(const Assignments &defines, const ir::Kernel &kernel,
                             interp::Given &given) {
  const std::vector<std::string> extents = interp::extentNames(kernel);
  for (const auto &[defined, value] : defines) {
    if (llvm::is_contained(extents, defined)) {
      const std::optional<Bits> extent = parseInteger(value, ElementType::U32);
      if (!extent || *extent > interp::kMaxExtent)
        return usageError(fmt::format("the extent `{}` is a whole number from 0 to {}, not `{}`",
                                      defined, interp::kMaxExtent, value));
      given.extents[defined] = static_cast<int64_t>(*extent);
    }
    for (const ir::Parameter &parameter : kernel.parameters) {
      if (parameter.name != defined || !parameter.type.isScalar()) continue;
      const std::optional<Bits> bits = parseScalar(value, parameter.type.element);
      if (!bits)
        return usageError(fmt::format("`{}` has type {}, which cannot hold `{}`", defined,
                                      name(parameter.type.element), value));
      given.scalars[defined] = *bits;
    }
  }
  return llvm::Error::success();
}

std::optional<Bits> parseScalar(llvm::StringRef text, ElementType type) {
  if (type == ElementType::Bool) return parseBool(text);
  return isInteger(type) ? parseInteger(text, type) : parseFloat(text, type);
}

} // namespace tkc::program
