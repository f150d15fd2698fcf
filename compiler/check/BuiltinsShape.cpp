// The built-ins that make tiles and change their shapes.
#include "check/Builtins.h"
#include "check/Conversions.h"

#include "llvm/ADT/STLExtras.h"

namespace tkc::check {
namespace {

/// A lone value counts as a tuple of one.
std::vector<Operand> elementsOf(const Operand &operand) {
  if (!operand.tuple()) return {operand};
  std::vector<Operand> elements;
  for (const Object &element : operand.tuple()->elements)
    elements.emplace_back(element, operand.location);
  return elements;
}

std::optional<Shape> shapeArgument(const BuiltinCall &call, const Operand &operand) {
  Shape shape;
  for (const Operand &element : elementsOf(operand)) {
    if (!element.is<Integer>())
      return call.emitter.error(operand.location,
                                element.isConstant() ? "wrong-kind" : "not-constant",
                                "{} must hold integer constants, but `{}` holds {}",
                                call.role("the shape"), brief(operand), describe(element));
    const std::optional<int64_t> extent = tileExtent(call.emitter, element, "a tile's extent");
    if (!extent) return std::nullopt;
    shape.push_back(*extent);
  }
  if (!call.emitter.checkTileShape(shape, operand.location)) return std::nullopt;
  return shape;
}

/// What NumPy would put in place of the one -1 in `shape`.
std::optional<int64_t> inferredExtent(const Operand &shape, int64_t elements) {
  int missing = 0;
  for (const Operand &element : elementsOf(shape)) {
    if (!element.is<Integer>()) return std::nullopt;
    if (element.integer() == -1) {
      ++missing;
    } else if (element.integer() < 1 || elements % element.integer() != 0) {
      return std::nullopt;
    } else {
      elements /= static_cast<int64_t>(element.integer());
    }
  }
  return missing == 1 ? std::optional(elements) : std::nullopt;
}

} // namespace

Object checkFull(BuiltinCall &call) {
  const auto *type = call[0].as<TypeName>();
  if (!type)
    return wrongKind(call.emitter, call[0], call.role("the first argument"), "a tile type")
        .help("write the element type and the extents together: `{}(f32[BM, BN]{})`",
              call.builtin.name, call.arguments.size() > 1 ? ", value" : "");
  ir::Value *value = call.arguments.size() == 1
                         ? call.builder().constant(type->element, 0)
                         : convertForWrite(call.emitter, call[1], type->element, "this tile");
  return broadcastToPlace(call.emitter, value,
                          call.arguments.size() == 1 ? call.location : call[1].location,
                          type->shape, call[0].location);
}

Object checkArange(BuiltinCall &call) {
  const std::optional<int64_t> size = tileExtent(call.emitter, call[0], call.role("the size"));
  return size ? call.builder().iota({*size}, 0) : nullptr;
}

Object checkPermute(BuiltinCall &call) {
  if (!checkTile(call.emitter, call[0], call.role())) return {};
  Ints axes;
  for (const Operand &element : elementsOf(call[1])) {
    const std::optional<int> axis = call.axis(element, call[0]);
    if (!axis) return {};
    if (llvm::is_contained(axes, *axis))
      return call.emitter.error(call[1].location, "bad-axis",
                                "`permute` takes each axis once, but axis {} comes twice", *axis);
    axes.push_back(*axis);
  }
  if (axes.size() != call[0].shape().size())
    return call.emitter.error(
        call[1].location, "bad-axis",
        "`permute` takes each axis once, but is given {} for `{}`, which is {}",
        counted(axes.size(), "axis", "axes"), brief(call[0]), spellShape(call[0].shape()));
  return call.builder().permute(call[0].value(), axes);
}

Object checkReshape(BuiltinCall &call) {
  if (!call[0].isScalar() && !checkTile(call.emitter, call[0], call.role())) return {};
  const int64_t elements = product(call[0].shape());
  if (const std::optional<int64_t> inferred = inferredExtent(call[1], elements))
    return call.emitter.error(call[1].location, "bad-extent", "`reshape` takes no -1")
        .help("write {} in its place", *inferred);
  const std::optional<Shape> shape = shapeArgument(call, call[1]);
  if (!shape) return {};
  if (product(*shape) != elements)
    return call.emitter.error(call.location, "shape-mismatch",
                              "`{}` is {}, with {} elements, and cannot be reshaped to {}, with {}",
                              brief(call[0]), spellShape(call[0].shape()), elements,
                              spellShape(*shape), product(*shape));
  return call.builder().reshape(call[0].value(), *shape);
}

Object checkConcat(BuiltinCall &call) {
  const Tuple *tuple = call[0].tuple();
  if (!tuple || tuple->elements.empty())
    return wrongKind(call.emitter, call[0], call.role("the first argument"), "a tuple of tiles")
        .help("write `concat((a, b), axis)`");
  if (!call.emitter.spend(tuple->elements.size(), call.location)) return {};
  const std::vector<Operand> parts = elementsOf(call[0]);
  for (auto [index, part] : llvm::enumerate(parts))
    if (!part.isTile())
      return call.emitter.error(call[0].location, "wrong-kind",
                                "`concat` joins tiles, but part {} is {}", index, describe(part));
  const std::optional<int> axis = call.axis(call[1], parts[0]);
  if (!axis) return {};

  Shape shape(parts[0].shape());
  shape[*axis] = 0;
  ElementType type = parts[0].element();
  for (auto [index, part] : llvm::enumerate(parts)) {
    Shape across(part.shape());
    if (across.size() == shape.size()) across[*axis] = shape[*axis];
    if (across != shape)
      return call.emitter.error(
          call[0].location, "shape-mismatch",
          "the parts of `concat` may differ only along axis {}, but part 0 is {} and part {} is {}",
          *axis, spellShape(parts[0].shape()), index, spellShape(part.shape()));
    shape[*axis] += part.shape()[*axis];
    const std::optional<ElementType> mixed = mixTypes(type, part.element());
    if (!mixed)
      return call.emitter
          .error(call[0].location, "needs-cast",
                 "the parts of `concat` need a common type, but part {} is {} and those before it "
                 "are {}",
                 index, name(part.element()), name(type))
          .help("convert it with `{}(...)`", name(type));
    type = *mixed;
  }
  if (!call.emitter.checkTileShape(shape, call.location)) return {};
  ir::Values operands;
  for (const Operand &part : parts) operands.push_back(cast(call.emitter, part, type));
  if (operands.size() == 1) return operands[0];
  return call.builder()
      .create(ir::OpKind::Concat, operands, ir::Type::tile(type, shape))
      ->set(ir::Attr::Axis, *axis)
      .result();
}

Object checkBroadcastTo(BuiltinCall &call) {
  const std::optional<Shape> shape = shapeArgument(call, call[1]);
  if (!checkNumeric(call.emitter, call[0], call.role()) || !shape) return {};
  return broadcastToPlace(call.emitter, cast(call.emitter, call[0], call[0].element()),
                          call[0].location, *shape, call[1].location);
}

Object checkScaled(BuiltinCall &call) {
  const Operand &x = call[0], &scales = call[1];
  if (!checkTile(call.emitter, x, call.role("the elements")) ||
      !checkTile(call.emitter, scales, call.role("the scales")))
    return {};
  const bool divides =
      x.shape().size() == scales.shape().size() &&
      llvm::all_of_zip(x.shape(), scales.shape(),
                       [](int64_t whole, int64_t blocks) { return whole % blocks == 0; });
  if (!divides)
    return call.emitter.error(call.location, "shape-mismatch",
                              "each scale covers one block, so the scales' extents must divide the "
                              "elements', axis by axis: `{}` is {} and `{}` is {}",
                              brief(x), spellShape(x.shape()), brief(scales),
                              spellShape(scales.shape()));
  return call.builder().value(ir::OpKind::Scaled, {x.value(), scales.value()},
                              x.value()->type.withElement(ElementType::F32));
}

} // namespace tkc::check
