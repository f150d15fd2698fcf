#include "launch/devices/Cards.h"

#include "launch/devices/CudaDriver.h"
#include "support/Wording.h"

#include <fmt/core.h>

#include <array>

namespace tkc::launch {

llvm::Expected<std::vector<Card>> findCards() {
  llvm::Expected<const CudaDriver &> driver = CudaDriver::get();
  if (!driver) return driver.takeError();
  int count = 0;
  CUresult status = driver->deviceCount(&count);
  if (status == CUDA_SUCCESS && count == 0) status = CUDA_ERROR_NO_DEVICE;
  std::vector<Card> cards(count);
  for (int ordinal = 0; ordinal < count && status == CUDA_SUCCESS; ++ordinal) {
    Card &card = cards[ordinal];
    std::array<char, 256> name{};
    int major = 0, minor = 0;
    status = driver->device(&card.device, ordinal);
    if (status == CUDA_SUCCESS)
      status = driver->deviceName(name.data(), name.size() - 1, card.device);
    if (status == CUDA_SUCCESS)
      status = driver->deviceAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                                       card.device);
    if (status == CUDA_SUCCESS)
      status = driver->deviceAttribute(&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
                                       card.device);
    if (status == CUDA_SUCCESS)
      status = driver->deviceAttribute(&card.smCount, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT,
                                       card.device);
    if (status == CUDA_SUCCESS) status = driver->version(&card.driverVersion);
    card.name = name.data();
    card.capability = major * 10 + minor;
  }
  if (llvm::Error error = driver->check(status, "cannot list the GPUs")) return error;
  return cards;
}

toolchain::Destination destinationFor(const Card &card, const Target &target) {
  if (target.isSpecific()) return {std::string(target.name), card.driverVersion};
  // NVRTC may not know a card that tkc does not, but the driver does, and assembles PTX for it.
  return {isKnownCard(card.capability) ? fmt::format("sm_{}", card.capability)
                                       : fmt::format("compute_{}", target.capability),
          card.driverVersion};
}

void warnOfUnknownCard(const Card &card, Diagnostics &diagnostics) {
  if (isKnownCard(card.capability)) return;
  const Target *target = targetForCapability(card.capability);
  diagnostics
      .warning({}, "unknown-card",
               fmt::format("tkc has no target for the {} (sm_{}){}", card.name, card.capability,
                           target ? fmt::format(", so it uses {}, whose code is right on it but "
                                                "may be several times too slow",
                                                target->name)
                                  : ""))
      .help(target ? "update tkc" : "tkc needs sm_80 or later");
}

llvm::Expected<Card> findCardFor(const Target &target) {
  llvm::Expected<std::vector<Card>> cards = findCards();
  if (!cards) return cards.takeError();
  for (const Card &card : *cards)
    if (target.runsOn(card.capability)) return card;
  const Card &card = cards->front();
  const Target *suited = targetForCapability(card.capability);
  return failure(
      fmt::format("the {} (sm_{}) does not run code for {}", card.name, card.capability,
                  target.name),
      suited ? fmt::format("use `{}{}`, or {}", optionNames().arch, suited->name,
                           optionNames().simulator)
             : fmt::format("tkc has no target for this card; use {}", optionNames().simulator));
}

} // namespace tkc::launch
