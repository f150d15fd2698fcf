// The quirks of ptxas that generated code has to work round, with the versions that show them.
// That code may be assembled by any toolkit, so each stays until no supported version has it.
#pragma once

namespace tkc::ptxas {

/// 13.0 may give two wgmmas that never run at once the same registers for their left operands, even
/// if a later iteration still needs one. That gives wrong results.
constexpr bool kSharesHeldOperands = true;

/// If a carried accumulator is also read by other work, 13.0 takes its first value to be in flight,
/// and waits for all wgmmas in every iteration (its notice C7517).
constexpr bool kSerialisesReadAccumulators = true;

/// 13.0 may start a wgmma into new registers before the work on the last one's result, though both
/// results then do not fit.
constexpr bool kOverlapsFreshSums = true;

} // namespace tkc::ptxas
