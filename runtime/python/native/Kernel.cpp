#include "native/Kernel.h"

#include "native/Bridge.h"
#include "native/Peers.h"
#include "native/Unlocked.h"

#include "llvm/ADT/STLExtras.h"

#include <fmt/core.h>

namespace tkc::python {
namespace {

using calls::PreparedCall;

/// Shapes or scalars that keep changing would otherwise fill the memory. Starting over costs each
/// call that is still in use some tens of microseconds; nothing is compiled again.
constexpr size_t kMostEntries = 1024;

/// Makes one buffer, and finds its address.
bool allocate(const Arguments &arguments, PyObject *allocator, Object &made, uint64_t &address) {
  static const check::Signature::Parameter kResult{.name = "a result"};
  made = Object(PyObject_CallNoArgs(allocator));
  calls::StoredTensor tensor;
  int ordinal = kHost;
  Object keepAlive;
  const Library *owner = made ? Library::of(made.get()) : nullptr;
  if (!owner) return !PyErr_Occurred() && refuse({}, "the tensors' library allocated no tensor");
  if (!arguments.library->read(made.get(), *owner, kResult, tensor, ordinal, keepAlive))
    return false;
  address = tensor.address;
  // As under a mode of PyTorch's that fakes its tensors.
  if (ordinal != arguments.ordinal ||
      (product(tensor.shape) > 0 && (address == 0 || address % 16 != 0)))
    return refuse({}, "the tensors' library did not allocate aligned memory on their device");
  return true;
}

bool run(const PreparedCall &prepared, llvm::ArrayRef<uint64_t> buffers,
         PreparedCall::Surroundings surroundings) {
  if (prepared.onlyQueues(buffers)) {
    // A launch waits if the driver's queue is full, so other threads must be able to run.
    llvm::Error outcome = [&] {
      const Unlocked unlocked(Unlocked::Holds::Nothing);
      return prepared.queue(buffers, surroundings);
    }();
    return !outcome || report(std::move(outcome), {}, Stage::Running);
  }
  Diagnostics diagnostics;
  llvm::Error outcome = withoutInterpreterLock(
      [&] { return prepared.run(buffers, surroundings, diagnostics); }, Unlocked::Holds::Nothing);
  return report(std::move(outcome), diagnostics, Stage::Running);
}

} // namespace

const Target *targetNamed(std::string_view name) {
  if (const Target *target = findTarget(name)) return target;
  std::vector<std::string> names;
  for (const Target &target : allTargets()) names.emplace_back(target.name);
  refuse({}, fmt::format("tkc has no target `{}`", name), "`arch` takes " + listNames(names));
  return nullptr;
}

bool Kernel::chooseExecutor(int ordinal, calls::Executor &executor, uint64_t &seed) const {
  using Kind = calls::Executor::Kind;
  executor.target = target_;
  if (ordinal != kHost) {
    executor.kind = Kind::Gpu;
    executor.ordinal = ordinal;
    return true;
  }
  const Object simulation = callMethod(bridge(), "simulation");
  if (!simulation || simulation.get() == Py_None) return static_cast<bool>(simulation);
  const char *arch = nullptr;
  unsigned long long given = 0;
  if (!PyArg_ParseTuple(simulation.get(), "zK", &arch, &given)) return false;
  executor.kind = Kind::Simulator;
  seed = given;
  if (arch) executor.target = targetNamed(arch);
  return !arch || executor.target;
}

bool Kernel::choosePlace(Arguments &arguments, PreparedCall::Surroundings &surroundings) const {
  calls::Executor &executor = arguments.call.executor;
  if (!chooseExecutor(arguments.ordinal, executor, surroundings.seed)) return false;
  if (arguments.ordinal == kHost) return true;
  void *stream = nullptr;
  if (!arguments.library->currentStream(arguments.ordinal, stream)) return false;
  surroundings.stream = static_cast<CUstream>(stream);
  executor.context = launch::StreamContext::of(surroundings.stream, arguments.ordinal);
  return true;
}

std::shared_ptr<const Kernel::Entry> Kernel::entryFor(const Arguments &arguments) {
  calls::CallKey key(arguments.call);
  key.add(std::bit_cast<int64_t>(arguments.library));
  if (latest_ && latest_->getKey() == key.bytes()) return latest_->second;
  if (const auto known = entries_.find(key.bytes()); known != entries_.end()) {
    latest_ = &*known;
    return known->second;
  }

  Diagnostics diagnostics;
  llvm::Expected<PreparedCall> prepared =
      withoutInterpreterLock([&] { return callable_.prepare(arguments.call, diagnostics); });
  if (!report(prepared.takeError(), diagnostics, Stage::Compiling)) return nullptr;
  auto entry = std::make_shared<Entry>(Entry{std::move(*prepared)});
  for (const PreparedCall::Allocation &allocation : entry->prepared.allocations())
    if (!entry->allocators.emplace_back(
            arguments.library->allocator(allocation.element, allocation.shape, arguments.ordinal)))
      return nullptr;
  if (entries_.size() >= kMostEntries) forgetEntries();
  return entries_[key.bytes()] = std::move(entry);
}

void Kernel::forgetEntries() {
  latest_ = nullptr;
  entries_.clear();
}

Object Kernel::call(PyObject *positional, PyObject *named, Screening screening, PyObject *group) {
  Arguments arguments(callable_, keywords_, screening);
  PreparedCall::Surroundings surroundings;
  if (!arguments.read(positional, named))
    return PyErr_Occurred() ? Object() : Object::borrow(Py_NotImplemented);
  if (!choosePlace(arguments, surroundings)) return {};
  if (group && !readRank(group, arguments.call.executor)) return {};
  const std::shared_ptr<const Entry> entry = entryFor(arguments);
  if (!entry || !arguments.noteWrites()) return {};

  // The workspace goes back to its allocator while the kernel is still queued. As for any temporary
  // of that library, the next owner's work comes later in the same stream.
  const PreparedCall &prepared = entry->prepared;
  llvm::SmallVector<uint64_t, 16> buffers = prepared.buffersOf(arguments.call);
  llvm::SmallVector<Object, 8> made;
  for (const auto [allocation, allocator] :
       llvm::zip(prepared.settle(surroundings), entry->allocators)) {
    if (!allocate(arguments, allocator.get(), made.emplace_back(), buffers[allocation.buffer]))
      return {};
    if (allocation.buffer < prepared.sources().size())
      arguments.values[prepared.sources()[allocation.buffer]] = made.back().get();
  }

  std::optional<launch::Peers> peers;
  if (prepared.reachesPeers()) {
    surroundings.peers = &peers.emplace();
    if (!findPeers(group, arguments, prepared, buffers, *peers)) return {};
  }
  if (!run(prepared, buffers, surroundings)) return {};
  if (arguments.borrowed && arguments.ordinal != kHost &&
      !arguments.library->synchronize(arguments.ordinal))
    return {};
  return results(arguments);
}

Object Kernel::tune(PyObject *positional, PyObject *named, tune::TuneOptions options) {
  Arguments arguments(callable_, keywords_, Screening::None);
  PreparedCall::Surroundings surroundings;
  if (!arguments.read(positional, named) || !choosePlace(arguments, surroundings)) return {};
  // It measures on the whole card, in the primary context, whose work waits for no other's.
  if (std::exchange(arguments.call.executor.context, {}).handle)
    withoutInterpreterLock([&] {
      // Tuning meets any fault again, and reports it.
      if (const launch::CudaDriver *cuda = launch::CudaDriver::getIfUsable())
        cuda->synchronize(surroundings.stream);
    });
  options.onProgress = [](const tune::TuneProgress &) { return !Cancellation::requested(); };
  Diagnostics diagnostics;
  llvm::Expected<tune::TuneReport> outcome = withoutInterpreterLock(
      [&] { return callable_.tune(arguments.call, std::move(options), diagnostics); });
  forgetEntries();
  if (!report(outcome.takeError(), diagnostics, Stage::Compiling)) return {};
  return toPython(outcome->entry->json());
}

Object Kernel::results(const Arguments &arguments) const {
  const size_t count = llvm::count_if(callable_.signature().parameters, [](const auto &parameter) {
    return parameter.direction == ir::Parameter::Direction::Result;
  });
  const llvm::ArrayRef<PyObject *> values = llvm::ArrayRef(arguments.values).take_back(count);
  return count == 0 ? Object::none() : count == 1 ? Object::borrow(values[0]) : tupleOf(values);
}

} // namespace tkc::python
