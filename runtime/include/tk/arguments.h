// From the arguments of a host function, in C++ or in C, to checked tensors and scalars.
#pragma once

#include "tk/entry.h"
#include "tk/host.h"
#include "tk/overlap.h"

#include <cstring>
#include <initializer_list>

namespace tk {

enum class Storage : uint8_t { Strided, Blocked };

template <class T, int Rank>
Geometry geometry(const char *name, const View<T, Rank> &view, Storage storage = Storage::Strided) {
  Geometry tensor;
  tensor.name = name;
  tensor.address = reinterpret_cast<uintptr_t>(view.data);
  tensor.bits = bit_width<std::remove_const_t<T>>;
  tensor.rank = Rank;
  tensor.blocked = storage == Storage::Blocked;
  tensor.written = !std::is_const_v<T>;
  std::copy(view.shape.begin(), view.shape.end(), tensor.shape);
  if (view.strides) std::copy(view.strides->begin(), view.strides->end(), tensor.strides);
  if ((!view.strides || tensor.blocked) && check_extents(tensor))
    tensor.make_contiguous(view.strides ? Rank - 2 : 0);
  return tensor;
}

/// The slice of `rank`.
template <class T, int Rank>
Geometry geometry(const char *name, const AcrossView<T, Rank> &view, int rank) {
  View<T, Rank + 1> own;
  void *slice = view.slices ? const_cast<void *>(view.slices[rank]) : nullptr;
  own.data = static_cast<T *>(slice);
  own.shape[0] = 1;
  std::copy(view.shape.begin(), view.shape.end(), own.shape.begin() + 1);
  if (view.strides)
    std::copy(view.strides->begin(), view.strides->end(), own.strides.emplace().begin() + 1);
  Geometry tensor = geometry(name, own);
  tensor.across = true;
  tensor.slices = view.slices;
  return tensor;
}

inline Status check_addressable(std::initializer_list<const Geometry *> tensors) {
  for (const Geometry *tensor : tensors) TK_TRY(check_addressable(*tensor));
  return {};
}

inline Status check_disjoint(std::initializer_list<const Geometry *> tensors) {
  return check_disjoint(tensors.begin(), tensors.size());
}

/// `declared` is the tensor's type, and perhaps where its extent comes from.
inline Status expect_extent(const Geometry &tensor, int axis, int extent, const char *declared) {
  if (tensor.shape[axis] == extent) return {};
  return TK_INVALID("axis %d of `%s` has extent %" PRId64 ", but must have %d: it is %s", axis,
                    tensor.name, tensor.shape[axis], extent, declared);
}

inline Status expect_at_least(const Geometry &tensor, int axis, int extent, const char *declared) {
  if (tensor.shape[axis] >= extent) return {};
  return TK_INVALID("axis %d of `%s` has extent %" PRId64 ", but must have at least %d: it is %s",
                    axis, tensor.name, tensor.shape[axis], extent, declared);
}

/// Reads the argument array of a C entry point in order, and keeps the first fault.
class Unpacker {
public:
  Unpacker(const tk_argument *arguments, int count, int expected, const char *names)
      : next_(arguments) {
    if (count != expected || (count > 0 && !arguments))
      status_ = TK_INVALID("it takes %d arguments (%s), but got %d", expected, names,
                           arguments ? count : 0);
  }

  const Status &status() const { return status_; }

  template <class T, int Rank> View<T, Rank> tensor(const char *name, const char *type) {
    View<T, Rank> view;
    view.data = static_cast<T *>(read<Rank>(view, name, type));
    return view;
  }
  template <class T, int Rank> AcrossView<T, Rank> across(const char *name, const char *type) {
    AcrossView<T, Rank> view;
    view.slices = static_cast<const void *const *>(read<Rank>(view, name, type));
    return view;
  }

  template <class T>
  T scalar(const char *name, const char *type, std::optional<T> fallback = std::nullopt) {
    if (!status_) return T{};
    const tk_argument &given = *next_++;
    if (given.kind == TK_DEFAULT && fallback) return *fallback;
    if constexpr (std::is_integral_v<T>) {
      const auto value = static_cast<T>(given.integer);
      if (given.kind != TK_INTEGER)
        status_ = TK_INVALID("`%s` must be an integer, of type %s", name, type);
      else if (static_cast<int64_t>(value) != given.integer)
        status_ =
            TK_INVALID("`%s` is %" PRId64 ", which %s cannot hold", name, given.integer, type);
      return value;
    } else {
      if (given.kind == TK_INTEGER) return cast<T>(static_cast<i64>(given.integer));
      if (given.kind != TK_REAL)
        status_ = TK_INVALID("`%s` must be a number, of type %s", name, type);
      return cast<T>(static_cast<float>(given.real));
    }
  }

private:
  /// Sets the shape and the strides, and gives the argument's `data`.
  template <int Rank, class AnyView> void *read(AnyView &view, const char *name, const char *type) {
    if (!status_) return nullptr;
    const tk_argument &given = *next_++;
    if (given.kind != TK_TENSOR || !given.type || (given.rank > 0 && !given.shape)) {
      status_ = TK_INVALID("`%s` must be a tensor, with a type and a shape", name);
    } else if (std::strcmp(given.type, type) != 0 &&
               (std::strcmp(given.type, "f32") != 0 || std::strcmp(type, "tf32") != 0)) {
      status_ = TK_INVALID("`%s` holds %s, but must hold %s", name, given.type, type);
    } else if (given.rank != Rank) {
      status_ = TK_INVALID("`%s` has rank %d, but must have %d", name, given.rank, Rank);
    } else {
      std::copy_n(given.shape, Rank, view.shape.begin());
      if (given.strides) std::copy_n(given.strides, Rank, view.strides.emplace().begin());
    }
    return given.data;
  }

  const tk_argument *next_;
  Status status_;
};

} // namespace tk
