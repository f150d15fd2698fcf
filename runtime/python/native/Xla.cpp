#include "native/Xla.h"

#include "native/Bridge.h"

#include "llvm/ADT/STLExtras.h"

#include <fmt/core.h>
#include <xla/ffi/api/ffi.h>

namespace tkc::python {
namespace {

namespace ffi = xla::ffi;
using calls::PreparedCall;

struct Published {
  std::mutex mutex;
  llvm::StringMap<std::shared_ptr<StagedCall>> calls;
};

/// Never destroyed: at exit, XLA's threads may still be running.
Published &published() {
  static auto &all = *new Published;
  return all;
}

StagedCall::Buffer bufferOf(const ffi::AnyBuffer &buffer) {
  return {reinterpret_cast<uintptr_t>(buffer.untyped_data()), buffer.size_bytes()};
}

llvm::Error runPublished(std::string_view key, ffi::RemainingArgs operands,
                         ffi::RemainingRets results, int ordinal, CUstream stream,
                         Diagnostics &diagnostics) {
  const std::shared_ptr<StagedCall> staged = StagedCall::find(key);
  if (!staged)
    return failure(fmt::format("this process has not compiled the call `{}`", key),
                   "an exported function does not hold its kernels; lower the original here first");
  llvm::SmallVector<StagedCall::Buffer, 16> given, made;
  for (size_t i = 0; i < operands.size(); ++i)
    given.push_back(bufferOf(*operands.get<ffi::AnyBuffer>(i)));
  for (size_t i = 0; i < results.size(); ++i)
    made.push_back(bufferOf(**results.get<ffi::AnyBuffer>(i)));
  return staged->run(given, made, ordinal, stream, diagnostics);
}

/// Every outcome has to become an `ffi::Error`, since XLA lets no exception through.
ffi::Error runOnDevice(std::string_view key, ffi::RemainingArgs operands,
                       ffi::RemainingRets results, int32_t ordinal, CUstream stream) {
  try {
    Diagnostics diagnostics;
    llvm::Error outcome = runPublished(key, operands, results, ordinal, stream, diagnostics);
    if (!outcome) return ffi::Error::Success();
    std::string text;
    Stage stage = Stage::Running;
    for (const Diagnostic &error : errorsOf(std::move(outcome), diagnostics, stage))
      text += render(error);
    return {stage == Stage::Internal ? ffi::ErrorCode::kInternal : ffi::ErrorCode::kInvalidArgument,
            std::move(text)};
  } catch (const std::exception &error) {
    return ffi::Error::Internal(std::string("internal error in tkc: ") + error.what());
  }
}

ffi::Error runOnHost(std::string_view key, ffi::RemainingArgs operands,
                     ffi::RemainingRets results) {
  return runOnDevice(key, operands, results, 0, nullptr);
}

auto bindHost() {
  return ffi::Ffi::Bind().Attr<std::string_view>("call").RemainingArgs().RemainingRets();
}

auto bindGpu() { return bindHost().Ctx<ffi::DeviceOrdinal>().Ctx<ffi::PlatformStream<CUstream>>(); }

XLA_FFI_DEFINE_HANDLER(kHostHandler, runOnHost, bindHost());
XLA_FFI_DEFINE_HANDLER(kGpuHandler, runOnDevice, bindGpu());
XLA_FFI_DEFINE_HANDLER(kGraphHandler, runOnDevice, bindGpu(), {ffi::Traits::kCmdBufferCompatible});

struct XlaTarget {
  const char *name;
  XLA_FFI_Handler *handler;
  const char *platform;
};

constexpr XlaTarget kOnHost{"tkc_cpu", kHostHandler, "cpu"};
constexpr XlaTarget kOnGpu{"tkc_gpu", kGpuHandler, "CUDA"};
/// XLA may capture this one into a CUDA graph.
constexpr XlaTarget kInGraph{"tkc_gpu_graph", kGraphHandler, "CUDA"};

} // namespace

void StagedCall::publish(std::shared_ptr<StagedCall> staged, llvm::StringRef key) {
  const std::scoped_lock lock(published().mutex);
  published().calls[key] = std::move(staged);
}

std::shared_ptr<StagedCall> StagedCall::find(llvm::StringRef key) {
  const std::scoped_lock lock(published().mutex);
  return published().calls.lookup(key);
}

llvm::Expected<const PreparedCall &> StagedCall::preparedFor(const calls::CallArguments &call,
                                                             Diagnostics &diagnostics) {
  const calls::CallKey key(call);
  const std::scoped_lock lock(mutex_);
  if (const auto known = prepared_.find(key.bytes()); known != prepared_.end())
    return known->second;
  llvm::Expected<PreparedCall> prepared = callable_.prepare(call, diagnostics);
  if (!prepared) return prepared.takeError();
  return prepared_.try_emplace(key.bytes(), std::move(*prepared)).first->second;
}

llvm::Error StagedCall::run(llvm::ArrayRef<Buffer> operands, llvm::ArrayRef<Buffer> results,
                            int ordinal, CUstream stream, Diagnostics &diagnostics) {
  const check::Signature &signature = callable_.signature();
  calls::CallArguments call = call_;
  for (auto [parameter, argument] : llvm::zip_equal(signature.parameters, call.arguments)) {
    auto *tensor = std::get_if<calls::StoredTensor>(&argument);
    if (!tensor) continue;
    tensor->address = operands.consume_front().address;
    if (parameter.direction == ir::Parameter::Direction::InOut) results.consume_front();
  }
  if (call.executor.kind == calls::Executor::Kind::Gpu) {
    call.executor.ordinal = ordinal;
    call.executor.context = launch::StreamContext::of(stream, ordinal);
  }
  llvm::Expected<const PreparedCall &> prepared = preparedFor(call, diagnostics);
  if (!prepared) return prepared.takeError();

  llvm::SmallVector<uint64_t, 16> buffers = prepared->buffersOf(call);
  for (const PreparedCall::Allocation &allocation : prepared->allocations()) {
    const Buffer made = results.empty() ? Buffer{} : results.consume_front();
    const bool isWorkspace = allocation.buffer == prepared->sources().size();
    if (isWorkspace ? made.bytes < allocation.bytes() : made.bytes != allocation.bytes())
      return failure(fmt::format("`{}` was traced for one kind of device, but on this one its "
                                 "results or its workspace have another size",
                                 signature.name),
                     "show the process only one kind, with JAX_PLATFORMS or CUDA_VISIBLE_DEVICES");
    buffers[allocation.buffer] = made.address;
  }
  return prepared->run(buffers, {.stream = stream, .seed = seed_}, diagnostics);
}

const char *xlaTargetOf(const PreparedCall &prepared, bool onGpu) {
  return (!onGpu ? kOnHost : prepared.suitsGraph() ? kInGraph : kOnGpu).name;
}

Object xlaTargets() {
  return tupleOf(std::array{kOnHost, kOnGpu, kInGraph}, [](const XlaTarget &target) {
    Object handler(PyCapsule_New(reinterpret_cast<void *>(target.handler), nullptr, nullptr));
    return makeTuple(target.name, std::move(handler), target.platform);
  });
}

} // namespace tkc::python
