// Calls on placeholders, which JAX traces and XLA runs later.
#include "native/Bridge.h"
#include "native/Kernel.h"
#include "native/Unlocked.h"
#include "native/Xla.h"

#include <fmt/core.h>

namespace tkc::python {
namespace {

using calls::PreparedCall;

/// A call that is prepared for the interpreter is checked in full, and nothing is compiled. It
/// keeps its target, on which the shapes may depend.
llvm::Expected<PreparedCall> checkOnly(calls::Callable &callable, calls::CallArguments &call,
                                       Diagnostics &diagnostics) {
  calls::Executor &executor = call.executor;
  if (executor.kind == calls::Executor::Kind::Gpu) {
    llvm::Expected<launch::Gpu &> gpu = launch::Gpu::shared(executor.ordinal, executor.target, {});
    if (!gpu) return gpu.takeError();
    executor.target = &gpu->target();
  }
  executor.kind = calls::Executor::Kind::Interpreter;
  return callable.prepare(call, diagnostics);
}

} // namespace

Object Kernel::outline(PyObject *named, int ordinal) {
  Arguments arguments(callable_, keywords_, Screening::None);
  uint64_t seed = 0;
  if (!arguments.read(Object(PyTuple_New(0)).get(), named) ||
      !chooseExecutor(ordinal, arguments.call.executor, seed))
    return {};
  Diagnostics diagnostics;
  llvm::Expected<PreparedCall> prepared =
      withoutInterpreterLock([&] { return checkOnly(callable_, arguments.call, diagnostics); });
  if (!report(prepared.takeError(), diagnostics, Stage::Compiling)) return {};
  return makeTuple(tupleOf(prepared->allocations(),
                           [](const PreparedCall::Allocation &result) {
                             return makeTuple(name(result.element), tupleOf(result.shape));
                           }),
                   tupleOf(prepared->binding().extents, [](const auto &extent) {
                     return makeTuple(extent.first, extent.second);
                   }));
}

Object Kernel::stage(PyObject *named, int ordinal, std::string_view identity) {
  Arguments arguments(callable_, keywords_, Screening::None);
  uint64_t seed = 0;
  if (!arguments.read(Object(PyTuple_New(0)).get(), named) ||
      !chooseExecutor(ordinal, arguments.call.executor, seed))
    return {};
  const auto staged = std::make_shared<StagedCall>(callable_, std::move(arguments.call), seed);
  Diagnostics diagnostics;
  llvm::Expected<const PreparedCall &> prepared =
      withoutInterpreterLock([&] { return staged->prepare(diagnostics); });
  if (!report(prepared.takeError(), diagnostics, Stage::Compiling)) return {};

  // Tuning may change both, and what XLA has compiled before must keep what it was given.
  const char *target = xlaTargetOf(*prepared, ordinal != kHost);
  const size_t workspaceBytes = prepared->workspaceBytes();
  const std::string key = fmt::format("{}.{}.{}", identity, target, workspaceBytes);
  StagedCall::publish(staged, key);
  return makeTuple(target, key, workspaceBytes);
}

} // namespace tkc::python
