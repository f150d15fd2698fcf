// Python objects, through the stable ABI: one build serves every Python from 3.10 on.
//
// Throughout this folder, a null object or `false` means that a Python exception is set.
#pragma once

#define PY_SSIZE_T_CLEAN
#define Py_LIMITED_API 0x030A0000
#include <Python.h>

#include <optional>
#include <string_view>
#include <utility>

namespace tkc::python {

/// Owns a reference.
class Object {
public:
  Object() = default;
  explicit Object(PyObject *owned) : object_(owned) {}
  static Object borrow(PyObject *object) { return Object(Py_XNewRef(object)); }
  static Object none() { return borrow(Py_None); }

  Object(Object &&other) noexcept : object_(other.release()) {}
  Object &operator=(Object &&other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }
  ~Object() { Py_XDECREF(object_); }

  explicit operator bool() const { return object_ != nullptr; }
  PyObject *get() const { return object_; }
  PyObject *release() { return std::exchange(object_, nullptr); }

private:
  PyObject *object_ = nullptr;
};

inline Object toPython(Object object) { return object; }
inline Object toPython(PyObject *object) { return Object::borrow(object); }
inline Object toPython(bool value) { return Object(PyBool_FromLong(value)); }
inline Object toPython(std::integral auto value) { return Object(PyLong_FromLongLong(value)); }
inline Object toPython(std::string_view text) {
  // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): the size goes with it.
  return Object(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "replace"));
}
inline Object toPython(const char *text) { return toPython(std::string_view(text)); }

/// The tuple of `convert(element)` for each element.
Object tupleOf(auto &&range, auto convert) {
  Object tuple(PyTuple_New(std::ssize(range)));
  Py_ssize_t position = 0;
  for (auto &&element : range) {
    Object item = tuple ? toPython(convert(element)) : Object();
    if (!item) return {};
    PyTuple_SetItem(tuple.get(), position++, item.release());
  }
  return tuple;
}

Object tupleOf(auto &&range) {
  return tupleOf(range, [](const auto &element) { return toPython(element); });
}

Object makeTuple(auto &&...values) {
  Object items[] = {toPython(std::forward<decltype(values)>(values))...};
  return tupleOf(items, [](Object &item) { return std::move(item); });
}

Object callMethod(PyObject *self, const char *name, auto &&...values) {
  Object arguments(nullptr);
  if constexpr (sizeof...(values) > 0)
    if (arguments = makeTuple(std::forward<decltype(values)>(values)...); !arguments) return {};
  const Object method(self ? PyObject_GetAttrString(self, name) : nullptr);
  return Object(method ? PyObject_CallObject(method.get(), arguments.get()) : nullptr);
}

/// It lasts as long as the string.
inline std::optional<std::string_view> textOf(PyObject *string) {
  Py_ssize_t size = 0;
  const char *text = string ? PyUnicode_AsUTF8AndSize(string, &size) : nullptr;
  return text ? std::optional(std::string_view(text, size)) : std::nullopt;
}

} // namespace tkc::python
