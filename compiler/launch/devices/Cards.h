// The cards of this machine, and which code each should get.
#pragma once

#include "support/Diagnostics.h"
#include "targets/Target.h"
#include "toolchain/Toolkit.h"

namespace tkc::launch {

struct Card {
  int device = 0; ///< The driver's handle.
  std::string name;
  int capability = 0; ///< Ten times the compute capability.
  int smCount = 0;
  int driverVersion = 0; ///< As in 12080.
};

/// At least one, or why there is none.
llvm::Expected<std::vector<Card>> findCards();

/// What NVRTC should make of code for `target`, which the card runs.
toolchain::Destination destinationFor(const Card &card, const Target &target);

/// Says that the card gets a target which was not made for it, or none, if that is so.
void warnOfUnknownCard(const Card &card, Diagnostics &diagnostics);

/// The first card that runs code for `target`, or why there is none.
llvm::Expected<Card> findCardFor(const Target &target);

} // namespace tkc::launch
