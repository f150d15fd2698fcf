// The types of IR values.
#pragma once

#include "layout/Layout.h"
#include "layout/SharedLayout.h"
#include "support/ElementType.h"

#include <memory>

namespace tkc::ir {

struct Type {
  enum class Kind : uint8_t {
    Scalar,    ///< `f32`. In a grid, all threads hold the same value.
    Tile,      ///< `f32[128, 64]`, with a layout once that is inferred.
    Tensor,    ///< `tensor<f32[?, 64]>`. The op that defines it has its extents as operands.
    Shared,    ///< `shared<bf16[128, 64]>`: the address of a tile in shared memory.
    Tmem,      ///< `tmem<f32[128, 64]>`: the address of a tile in tensor memory.
    TensorMap, ///< `tensor_map`
    Channel,   ///< `channel`
    EmptySlot, ///< `empty_slot`: the right to fill one slot of a channel.
    FullSlot,  ///< `full_slot`: the right to read one.
  };
  static constexpr int64_t kDynamic = -1;

  Kind kind = Kind::Scalar;
  ElementType element = ElementType::I32;
  Shape shape;
  std::shared_ptr<const Layout> layout;
  std::shared_ptr<const SharedLayout> sharedLayout;

  static Type scalar(ElementType element) { return {Kind::Scalar, element}; }
  /// An empty shape gives a scalar.
  static Type tile(ElementType element, Shape shape) {
    return {shape.empty() ? Kind::Scalar : Kind::Tile, element, std::move(shape)};
  }
  static Type tensor(ElementType element, Shape shape) {
    return {Kind::Tensor, element, std::move(shape)};
  }
  static Type shared(ElementType element, const SharedLayout &layout) {
    return {Kind::Shared, element, layout.shape, nullptr, std::make_shared<SharedLayout>(layout)};
  }

  bool isScalar() const { return kind == Kind::Scalar; }
  bool isTile() const { return kind == Kind::Tile; }
  bool isTensor() const { return kind == Kind::Tensor; }
  bool isShared() const { return kind == Kind::Shared; }
  bool isTmem() const { return kind == Kind::Tmem; }
  bool isSlot() const { return kind == Kind::EmptySlot || kind == Kind::FullSlot; }
  int rank() const { return static_cast<int>(shape.size()); }
  /// Of a scalar or tile.
  int64_t elements() const { return product(shape); }

  Type withElement(ElementType other) const {
    Type type = *this;
    type.element = other;
    return type;
  }
  Type withLayout(const Layout &other) const {
    Type type = *this;
    type.layout = std::make_shared<Layout>(other);
    return type;
  }

  bool operator==(const Type &other) const;
  std::string str() const;
};

} // namespace tkc::ir
