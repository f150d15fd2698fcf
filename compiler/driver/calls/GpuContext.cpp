#include "driver/calls/GpuContext.h"

#include "driver/GpuLaunch.h"

#include "llvm/ADT/ScopeExit.h"

#include <fmt/core.h>

#include <map>
#include <mutex>

namespace tkc::driver {
namespace {

class GpuQueue final : public Queue {
public:
  GpuQueue(const cuda::Driver &driver, int capability, void *stream)
      : driver_(driver), capability_(capability), stream_(static_cast<cuda::Handle>(stream)) {}

  llvm::Error fill(const Fill &fill, uint64_t address) override {
    const auto &[start, word, wordBytes, words, rows, pitch] = fill;
    const int status =
        wordBytes == 4   ? driver_.setRows32(address, pitch, word, words, rows, stream_)
        : wordBytes == 2 ? driver_.setRows16(address, pitch, word, words, rows, stream_)
        : rows > 1       ? driver_.setRows8(address, pitch, word, words, rows, stream_)
                         : driver_.setBytes(address, word, words, stream_);
    return status == 0 ? llvm::Error::success() : driver_.check(status, "cannot fill GPU memory");
  }

  llvm::Error encode(const tk::MapDescription &map, tk::EncodedMap &encoded) override {
    const int status = encode_map(driver_.encodeTensorMap, capability_, map, encoded);
    return status == 0 ? llvm::Error::success()
                       : driver_.check(status, "the driver refuses a tensor map");
  }

  llvm::Error start(const Start &start, void **parameters) override {
    return launchFunction(driver_, static_cast<cuda::Handle>(start.function), start.launch,
                          parameters, stream_);
  }

private:
  const cuda::Driver &driver_;
  int capability_;
  cuda::Handle stream_;
};

/// The thread gets its own context back, even if `work` has set another.
llvm::Error within(const cuda::Driver &driver, cuda::Handle context,
                   llvm::function_ref<llvm::Error()> work) {
  if (llvm::Error error = driver.check(driver.pushContext(context), "cannot use the GPU"))
    return error;
  const llvm::scope_exit pop([&] { driver.popContext(&context); });
  return work();
}

/// The default stream stands for that of whatever context is current, which may be another card's.
bool isOnCard(const cuda::Driver &driver, StreamContext context, const Card &card) {
  std::optional<int> device;
  llvm::consumeError(within(driver, context.handle, [&] {
    device = StreamContext::currentDevice();
    return llvm::Error::success();
  }));
  return device == card.device;
}

} // namespace

llvm::Expected<GpuContext &> GpuContext::open(int ordinal, const Target *target,
                                              StreamContext wanted) {
  static std::mutex mutex;
  // Never destroyed: at exit, the driver may have shut down already.
  static auto &contexts = *new std::map<std::tuple<int, const Target *, uint64_t>, GpuContext *>;
  const std::scoped_lock lock(mutex);
  GpuContext *&asked = contexts[{ordinal, target, wanted.id}];
  if (asked) return *asked;

  llvm::Expected<std::vector<Card>> cards = findCards();
  if (!cards) return cards.takeError();
  if (ordinal < 0 || ordinal >= std::ssize(*cards))
    return failure(fmt::format("there is no GPU {}; the driver has {}", ordinal, cards->size()));
  Card &card = (*cards)[ordinal];
  if (!target) target = targetForCapability(card.capability);
  if (!target || !target->runsOn(card.capability))
    return failure(fmt::format("the {} (sm_{}) does not run code for {}", card.name,
                               card.capability, target ? target->name : "any target of tkc"));

  const cuda::Driver &driver = llvm::cantFail(cuda::Driver::get());
  cuda::Handle handle = nullptr;
  if (llvm::Error error =
          driver.check(driver.retainContext(&handle, card.device), "cannot use the " + card.name))
    return error;
  StreamContext::notePrimary(handle, ordinal);
  if (wanted.id != 0 && wanted.handle != handle && isOnCard(driver, wanted, card))
    card.smCount = wanted.smCount().value_or(card.smCount);
  else
    wanted = {handle, 0};
  GpuContext *&found = contexts[{ordinal, target, wanted.id}];
  if (!found) {
    GpuContext context(driver, wanted, card, *target);
    if (llvm::Error error = within(driver, wanted.handle,
                                   [&] { return openGpu(card, *target).moveInto(context.model_); }))
      return error;
    found = new GpuContext(std::move(context));
  }
  return *(asked = found);
}

llvm::Error GpuContext::whileCurrent(llvm::function_ref<llvm::Error()> work) const {
  cuda::Handle current = nullptr;
  if (driver_.currentContext(&current) == 0 && current == context_) return work();
  return within(driver_, context_, work);
}

llvm::Error GpuContext::link(Plan &plan) const {
  if (!plan.compiled) return llvm::Error::success();
  CompiledCode &compiled = *plan.compiled;
  return whileCurrent([&]() -> llvm::Error {
    if (!compiled.module)
      if (llvm::Error error = loadModule(driver_, compiled.code).moveInto(compiled.module))
        return error;
    for (std::variant<Fill, Start> &step : plan.steps) {
      auto *start = std::get_if<Start>(&step);
      if (!start) continue;
      void *&function = compiled.functions[start->launch.symbol];
      if (!function)
        if (llvm::Error error =
                findFunction(driver_, static_cast<cuda::Handle>(compiled.module), start->launch)
                    .moveInto(function))
          return error;
      start->function = function;
    }
    return llvm::Error::success();
  });
}

ZeroPool *GpuContext::poolFor(const Plan &plan, void *stream) const {
  ZeroPool *pool = nullptr;
  if (plan.workspaceBytes > 0 && plan.workspaceBytes <= ZeroPool::kLargestPiece)
    llvm::consumeError(whileCurrent([&] {
      pool = ZeroPool::of(driver_, context_, static_cast<cuda::Handle>(stream));
      return llvm::Error::success();
    }));
  return pool;
}

llvm::Error GpuContext::run(const Plan &plan, llvm::MutableArrayRef<uint64_t> buffers, void *stream,
                            ZeroPool *pool) const {
  GpuQueue queue(driver_, card_.capability, stream);
  return whileCurrent([&] {
    if (!pool) return plan.replay(buffers, queue);
    return pool->lend(plan.workspaceBytes, static_cast<cuda::Handle>(stream), [&](uint64_t zeros) {
      buffers.back() = zeros;
      return plan.replay(buffers, queue, /*zeroed=*/true);
    });
  });
}

} // namespace tkc::driver
