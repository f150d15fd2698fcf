// Allocation and copies. Device pointers mean nothing to the host, as with a real card.
#include "sim/shim/Card.h"
#include "sim/shim/tksim.h"

#include <cstring>

using namespace tkc::sim;
using namespace tkc::sim::shim;

void *tksimAllocate(uint64_t bytes, const char *name) {
  return pointerTo(Card::get()->device->allocate(bytes, name));
}

cudaError_t cudaMalloc(void **devPtr, size_t size) {
  *devPtr = size ? tksimAllocate(size, "") : nullptr;
  return Card::get()->record(*devPtr || !size ? cudaSuccess : cudaErrorMemoryAllocation);
}

cudaError_t cudaFree(void *devPtr) {
  const auto card = Card::get();
  return card->report(devPtr ? card->device->free(addressOf(devPtr)) : std::nullopt,
                      cudaErrorInvalidValue);
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes *attributes, const void *ptr) {
  const auto card = Card::get();
  *attributes = {};
  if (card->device->hostPointer(addressOf(ptr), 0)) {
    attributes->type = cudaMemoryTypeDevice;
    attributes->devicePointer = const_cast<void *>(ptr);
  } else if (const auto found = card->pinned.find(ptr); found != card->pinned.end()) {
    attributes->type = cudaMemoryTypeHost;
    attributes->devicePointer = pointerTo(found->second);
  }
  return card->state();
}

cudaError_t cudaMallocHost(void **ptr, size_t size) {
  const auto card = Card::get();
  const Address address = card->device->allocate(size, "pinned memory");
  *ptr = address ? card->device->hostPointer(address, size) : nullptr;
  if (*ptr) card->pinned[*ptr] = address;
  return card->record(address ? cudaSuccess : cudaErrorMemoryAllocation);
}

cudaError_t cudaFreeHost(void *ptr) {
  const auto card = Card::get();
  const auto entry = card->pinned.extract(ptr);
  return entry ? card->report(card->device->free(entry.mapped()), cudaErrorInvalidValue)
               : cudaSuccess;
}

cudaError_t cudaMemset(void *devPtr, int value, size_t count) {
  const auto card = Card::get();
  return card->report(card->device->fill(addressOf(devPtr), uint8_t(value), count),
                      cudaErrorInvalidValue);
}

cudaError_t cudaMemcpy(void *dst, const void *src, size_t count, cudaMemcpyKind kind) {
  const auto card = Card::get();
  Device &device = *card->device;
  auto isOnDevice = [&](const void *pointer, cudaMemcpyKind oneWay) {
    return kind == oneWay || kind == cudaMemcpyDeviceToDevice ||
           (kind == cudaMemcpyDefault && device.hostPointer(addressOf(pointer), 0));
  };
  std::vector<uint8_t> staged;
  if (isOnDevice(src, cudaMemcpyDeviceToHost)) {
    staged.resize(count);
    if (const Status fault = device.copyOut(staged.data(), addressOf(src), count))
      return card->report(fault, cudaErrorInvalidValue);
    src = staged.data();
  }
  if (isOnDevice(dst, cudaMemcpyHostToDevice))
    return card->report(device.copyIn(addressOf(dst), src, count), cudaErrorInvalidValue);
  if (count) std::memmove(dst, src, count);
  return card->state();
}

cudaError_t cudaGetSymbolAddress(void **devPtr, const void *symbol) {
  const auto card = Card::get();
  const auto found = card->variables.find(symbol);
  if (found == card->variables.end()) return card->record(cudaErrorInvalidSymbol);
  const Module *module = card->moduleOf(*found->second.first);
  if (!module) return cudaErrorNoKernelImageForDevice;
  auto address = card->device->variable(*module, found->second.second);
  if (!address) return card->report(address.fault(), cudaErrorInvalidSymbol);
  *devPtr = pointerTo(*address);
  return card->state();
}

cudaError_t cudaMemcpyToSymbol(const void *symbol, const void *src, size_t count, size_t offset,
                               cudaMemcpyKind kind) {
  void *start = nullptr;
  if (const cudaError_t error = cudaGetSymbolAddress(&start, symbol)) return error;
  return cudaMemcpy(pointerTo(addressOf(start) + offset), src, count, kind);
}

cudaError_t cudaMemcpyFromSymbol(void *dst, const void *symbol, size_t count, size_t offset,
                                 cudaMemcpyKind kind) {
  void *start = nullptr;
  if (const cudaError_t error = cudaGetSymbolAddress(&start, symbol)) return error;
  return cudaMemcpy(dst, pointerTo(addressOf(start) + offset), count, kind);
}

cudaError_t cudaMallocAsync(void **devPtr, size_t size, cudaStream_t) {
  return cudaMalloc(devPtr, size);
}
cudaError_t cudaMallocFromPoolAsync(void **ptr, size_t size, cudaMemPool_t, cudaStream_t) {
  return cudaMalloc(ptr, size);
}
// Memory is not pooled, so that a use after `cudaFreeAsync` is always a fault.
cudaError_t cudaMemPoolCreate(cudaMemPool_t *memPool, const cudaMemPoolProps *) {
  static char pool;
  *memPool = reinterpret_cast<cudaMemPool_t>(&pool);
  return cudaSuccess;
}
cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t, cudaMemPoolAttr, void *) { return cudaSuccess; }
cudaError_t cudaMemPoolDestroy(cudaMemPool_t) { return cudaSuccess; }
cudaError_t cudaFreeAsync(void *devPtr, cudaStream_t) { return cudaFree(devPtr); }

cudaError_t cudaMemsetAsync(void *devPtr, int value, size_t count, cudaStream_t) {
  return cudaMemset(devPtr, value, count);
}

cudaError_t cudaMemcpyAsync(void *dst, const void *src, size_t count, cudaMemcpyKind kind,
                            cudaStream_t) {
  return cudaMemcpy(dst, src, count, kind);
}
