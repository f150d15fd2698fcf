// Objects and source text as they read in messages.
#pragma once

#include "check/Object.h"

namespace tkc::check {

/// The source text at `location`, on one line and without comments.
std::string sourceText(Location location);
/// The same, shortened if it is long.
std::string brief(Location location);
inline std::string brief(const Operand &operand) { return brief(operand.location); }
/// The same, in parentheses unless an index or a method can follow it as it is.
std::string asBase(Location location);

/// A constant as the source and `-D` spell it.
std::string spell(const Object &constant);
/// `[128, 64]`
std::string spellShape(llvm::ArrayRef<int64_t> shape);
/// `f32` or `f32[128, 64]`
std::string spellType(ElementType element, llvm::ArrayRef<int64_t> shape);
/// `bf16[M, 64]`
std::string spellType(const Tensor &tensor);

/// "a tile of type f32[128, 64]"
std::string describe(const Object &object);
/// "`acc` is a tile of type f32[128, 64]"
std::string whatIs(const Operand &operand);
/// "1 axis", "2 axes"
std::string counted(size_t count, std::string_view one, std::string_view several);

} // namespace tkc::check
