// Tile IR as .tk source, for a person to read, keep and edit.
//
//   %0 = trip_count %c0, %M, %c128
//   parallel %0 (%m_tile) {
//     %m = mul %m_tile, %c128            grid m in tiles(M, 128) {
//     %1 = load %a, %m             =>      c[m] = 2.0 * a[m]
//     %2 = splat %c2.0                   }
//     %3 = mul %2, %1
//     store %c, %m, %3
#pragma once

#include "ir/Kernel.h"

namespace tkc::unparse {

/// One formatted file that means what the kernels do, with their constants written out. They are
/// at the tile level, and hold no `own_grad`. `imports` are the CUDA headers that they call.
std::string unparse(llvm::ArrayRef<const ir::Kernel *> kernels,
                    llvm::ArrayRef<std::string> imports = {});

} // namespace tkc::unparse
