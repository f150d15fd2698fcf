// The one simulated card of a process, and the kernels that have been registered with it.
#pragma once

#include "sim/Simulator.h"

#include <cuda_runtime_api.h>

#include <list>
#include <map>
#include <mutex>

namespace tkc::sim::shim {

/// A fat binary, which is parsed when one of its kernels is first used.
struct Library {
  const void *image = nullptr;
  std::optional<Result<Module>> module;
};

/// `CUsharedMemoryMode` and the attributes that go with it, which headers before CUDA 13.4 lack.
enum class SharedMode : uint8_t { Default, Portable, NonPortable, AllowOversized, PreferOversized };
constexpr int runtimeSharedModeAttribute = 16, driverSharedModeAttribute = 17;
constexpr int launchSharedModeAttribute = 18, oversizedSharedBytesAttribute = 150;

struct Function {
  Library *library = nullptr;
  std::string symbol;
  int maxDynamicSharedBytes = 48 << 10;
  bool allowsLargeClusters = false;
  SharedMode sharedMode = SharedMode::Default;
};

/// Every call runs to its end before it returns, so streams and events have nothing to do.
class Card {
public:
  /// The card, locked for as long as this lives.
  class Handle {
  public:
    Card *operator->() const { return &card; }

  private:
    friend Card;
    explicit Handle(Card &card) : card(card), lock(card.mutex) {}

    Card &card;
    std::unique_lock<std::recursive_mutex> lock;
  };

  static Handle get();

  void reset(Options options);
  /// The error of the kernel that faulted, which every call gives until the card is reset.
  cudaError_t state() const { return stickyError; }
  /// Keeps `error` for `cudaGetLastError`, and returns it.
  cudaError_t record(cudaError_t error);
  cudaError_t takeLastError(bool clear);
  /// Prints the fault, if there is one, and returns `error`.
  cudaError_t report(const Status &fault, cudaError_t error);
  /// As `report`, for a fault that ends a kernel.
  cudaError_t reportKernelFault(const Fault &fault);

  /// Null if the PTX is missing or wrong, which is reported.
  const Module *moduleOf(Library &library);
  /// By its host stub or its `cudaKernel_t`.
  Function *findFunction(const void *key);
  uint32_t sharedBytesPerBlock() const { return limitsOf(architecture).sharedBytes; }
  /// Any of the runtime's function attributes. It records no error.
  cudaError_t setAttribute(Function &function, int attribute, int value) const;
  /// Nothing if this card lacks the attribute.
  std::optional<int> attribute(int which) const;

  unsigned architecture = 90;
  std::unique_ptr<Device> device;
  /// For each host address that `cudaMallocHost` gave, where kernels reach it.
  std::map<const void *, Address> pinned;
  std::list<Library> libraries;
  std::list<Function> functions;
  std::map<const void *, Function *> functionsByKey;
  /// The library and name of each `__device__` variable, by its host address.
  std::map<const void *, std::pair<Library *, std::string>> variables;
  std::string lastFault;

private:
  Card();

  std::recursive_mutex mutex;
  cudaError_t stickyError = cudaSuccess;
};

inline Address addressOf(const void *pointer) { return reinterpret_cast<Address>(pointer); }
// NOLINTNEXTLINE(performance-no-int-to-ptr): the runtime's device addresses are pointers.
inline void *pointerTo(Address address) { return reinterpret_cast<void *>(address); }

} // namespace tkc::sim::shim
