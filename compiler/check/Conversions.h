// The rules for what an operand may be, and for how its type and shape adapt.
//
// Each function reports why it fails, unless an operand is already invalid.
#pragma once

#include "check/Emitter.h"

namespace tkc::check {

// ---- Kinds. `role` begins the message: "an axis must be ...". ----

/// An error for an operand of the wrong kind, with the usual way to get the right one.
Failure wrongKind(Emitter &emitter, const Operand &operand, std::string_view role,
                  std::string_view wanted);
/// A number, a scalar or a tile.
bool checkNumeric(Emitter &emitter, const Operand &operand, std::string_view role);
/// The same, and not of a storage type.
bool checkComputable(Emitter &emitter, const Operand &operand, std::string_view role);
bool checkTile(Emitter &emitter, const Operand &operand, std::string_view role);
bool checkIntegerScalar(Emitter &emitter, const Operand &operand, std::string_view role);
bool checkConstant(Emitter &emitter, const Operand &operand, std::string_view role);
/// A constant or scalar bool.
bool checkCondition(Emitter &emitter, const Operand &operand, std::string_view role);
/// A bool constant, scalar or tile.
bool checkMask(Emitter &emitter, const Operand &operand, std::string_view role);

/// An integer constant that fits in i64.
std::optional<int64_t> constantInteger(Emitter &emitter, const Operand &operand,
                                       std::string_view role);
/// A constant from 1 up to the most that a tile holds.
std::optional<int64_t> tileExtent(Emitter &emitter, const Operand &operand, std::string_view role);
std::optional<ElementType> elementType(Emitter &emitter, const Operand &operand,
                                       std::string_view role);

// ---- Types ----

/// A number as an element of `type`, by the rules for a cast.
std::optional<Bits> encode(Emitter &emitter, const Operand &number, ElementType type);
/// A numeric operand as a value of `type`, by the rules for a cast.
ir::Value *cast(Emitter &emitter, const Operand &operand, ElementType type);
/// Whether a value becomes a `to` by itself, where that is what is wanted.
bool widens(ElementType from, ElementType to);
/// The type of two mixed run-time values, if they mix.
std::optional<ElementType> mixTypes(ElementType x, ElementType y);
/// The type of mixed operands, to which constants adapt. It is bool only if both are.
std::optional<ElementType> commonType(Emitter &emitter, const Operand &a, const Operand &b,
                                      Location where);
/// The type that ops on `type` are done in: f32 for narrower floats, and i32 for bool.
ElementType workingType(ElementType type);

/// Whether a write to a tensor of `type` converts `operand`.
bool checkWritable(Emitter &emitter, const Operand &operand, ElementType type,
                   std::string_view target);
ir::Value *convertForWrite(Emitter &emitter, const Operand &operand, ElementType type,
                           std::string_view target);
/// Assignment to a `var` only widens.
ir::Value *convertForVariable(Emitter &emitter, const Operand &operand, ElementType type,
                              std::string_view target);

// ---- Shapes ----

/// The shape that numeric operands broadcast to.
std::optional<Shape> commonShape(Emitter &emitter, llvm::ArrayRef<Operand> operands,
                                 Location where);
/// `value` came from the text at `from`, and goes to the place written at `to`.
ir::Value *broadcastToPlace(Emitter &emitter, ir::Value *value, Location from, const Shape &shape,
                            Location to);

} // namespace tkc::check
