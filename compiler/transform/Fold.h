// Local rewrites, each of one op and what feeds it.
#pragma once

#include "ir/IR.h"

namespace tkc::passes {

/// A simpler value that equals `op`'s result, made just before it if need be; or null. Tiles that
/// already have layouts are left alone.
ir::Value *fold(ir::Op &op);

} // namespace tkc::passes
