// Builds the ops that put a tile in shared memory and read it back, and others that keep a layout.
#pragma once

#include "analysis/GridContext.h"

namespace tkc::passes {

Value *allocShared(Builder &builder, ElementType element, const SharedLayout &layout,
                   const std::string &name);

/// With no `starts` or `steps`, they are all 0 or all 1.
void writeShared(Builder &builder, Value *shared, Value *tile, llvm::ArrayRef<int64_t> starts = {},
                 llvm::ArrayRef<int64_t> steps = {});
Value *readShared(Builder &builder, Value *shared, const Type &type,
                  llvm::ArrayRef<int64_t> starts = {}, llvm::ArrayRef<int64_t> steps = {});

/// A new buffer that holds `tile`.
Value *stage(Builder &builder, Value *tile, const SharedLayout &layout);

/// The address `index * strideBytes` past `shared`, as a `type`.
Value *slot(Builder &builder, Value *shared, Value *index, int64_t strideBytes, const Type &type);
Value *subview(Builder &builder, Value *shared, int64_t offsetBytes, const Type &type);

/// Each element's coordinate along `axis`, with the shape and the layout of `like`.
Value *coordinates(Builder &builder, const Type &like, int axis);

/// A slice of a tile that has a layout, from which `sliced` must be able to give one.
Value *sliceInRegisters(Builder &builder, Value *tile, const Ints &starts, const Shape &shape,
                        const Ints &steps);

/// Row-major, with no swizzle.
SharedLayout denseLayout(ElementType element, const Shape &shape);

} // namespace tkc::passes
