// What the files of the `tcgen05` family share.
#pragma once

#include "sim/isa/Decoder.h"
#include "sim/machine/Cluster.h"

namespace tkc::sim {

/// Takes `.cta_group::N`, which a whole kernel must agree on, and returns N.
unsigned takeCtaGroup(Decoder &d);

/// The blocks that an instruction of this group works on, the even one first. None after a fault.
llvm::MutableArrayRef<Block> blocksOfGroup(Warp &warp, unsigned group);

/// Whether all lanes run the current instruction, and with one value of `operand`.
bool isUniform(Warp &warp, Lanes lanes, Operand operand);

void decodeTensorAllocation(Decoder &d, bool frees);
void decodeTensorTransfer(Decoder &d, bool stores);
void decodeTensorCopy(Decoder &d);
void decodeTensorMma(Decoder &d);

} // namespace tkc::sim
