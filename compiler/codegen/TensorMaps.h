// A `tensor_map` op in the terms of the host runtime.
#pragma once

#include "ir/IR.h"

#include "tk/tensor_map.h"

namespace tkc::codegen {

tk::MapLayout mapLayout(const ir::Op &map);

/// The same as a C++ initialiser.
std::string spellMapLayout(const ir::Op &map);

} // namespace tkc::codegen
