#include "native/Library.h"

#include "native/Bridge.h"

#include "llvm/ADT/DenseMap.h"

#include <fmt/core.h>

namespace tkc::python {
namespace {

using Parameter = check::Signature::Parameter;

std::optional<ElementType> elementOf(DLDataType type) {
  using enum ElementType;
  static constexpr std::pair<DLDataType, ElementType> kTypes[] = {{{kDLBfloat, 16, 1}, BF16},
                                                                  {{kDLFloat, 32, 1}, F32},
                                                                  {{kDLFloat, 16, 1}, F16},
                                                                  {{kDLInt, 8, 1}, I8},
                                                                  {{kDLInt, 16, 1}, I16},
                                                                  {{kDLInt, 32, 1}, I32},
                                                                  {{kDLInt, 64, 1}, I64},
                                                                  {{kDLUInt, 8, 1}, U8},
                                                                  {{kDLUInt, 16, 1}, U16},
                                                                  {{kDLUInt, 32, 1}, U32},
                                                                  {{kDLUInt, 64, 1}, U64},
                                                                  {{kDLBool, 8, 1}, Bool},
                                                                  {{kDLFloat8_e4m3fn, 8, 1}, E4M3},
                                                                  {{kDLFloat8_e5m2, 8, 1}, E5M2},
                                                                  {{kDLFloat8_e8m0fnu, 8, 1}, E8M0},
                                                                  {{kDLFloat4_e2m1fn, 4, 2}, E2M1}};
  for (const auto &[known, element] : kTypes)
    if (known.code == type.code && known.bits == type.bits && known.lanes == type.lanes)
      return element;
  return std::nullopt;
}

bool refuseElements(PyObject *value, const Parameter &parameter) {
  const Object name = callMethod(bridge(), "type_name", value);
  const std::optional<std::string_view> text = textOf(name.get());
  return text && refuse(parameter.location,
                        fmt::format("the tensor given for `{}` holds {}, which no kernel takes",
                                    parameter.name, *text),
                        text->ends_with("float64") ? "there is no f64; convert it to float32" : "");
}

bool readDLPack(const DLTensor &from, PyObject *value, const Parameter &parameter,
                calls::StoredTensor &tensor, int &ordinal) {
  const bool onGpu =
      from.device.device_type == kDLCUDA || from.device.device_type == kDLCUDAManaged;
  if (!onGpu && from.device.device_type != kDLCPU && from.device.device_type != kDLCUDAHost)
    return refuse(parameter.location,
                  fmt::format("`{}` is neither on the CPU nor on a CUDA device", parameter.name));
  ordinal = onGpu ? from.device.device_id : kHost;
  const std::optional<ElementType> element = elementOf(from.dtype);
  if (!element) return refuseElements(value, parameter);
  tensor.element = *element;
  tensor.address = reinterpret_cast<uintptr_t>(from.data) + from.byte_offset;
  tensor.shape.assign(from.shape, from.shape + from.ndim);
  if (from.strides)
    tensor.strides.assign(from.strides, from.strides + from.ndim);
  else
    tensor.strides = TensorGeometry::dense(ElementType::U8, tensor.shape).strides;
  // CuPy divides a negative stride in bytes as if it were unsigned. This undoes that, and changes
  // no other stride that a real tensor has.
  const int shift = llvm::Log2_32(from.dtype.bits * from.dtype.lanes / 8);
  for (int64_t &stride : tensor.strides) stride = stride << shift >> shift;
  return true;
}

/// A `tkc._libraries.HostArray`.
bool readHostArray(PyObject *fields, PyObject *value, const Parameter &parameter,
                   calls::StoredTensor &tensor) {
  unsigned long long address = 0;
  const char *elementName = nullptr;
  PyObject *shape = nullptr, *strides = nullptr;
  int readOnly = 0;
  if (!PyArg_ParseTuple(fields, "KsOOp", &address, &elementName, &shape, &strides, &readOnly))
    return false;
  const std::optional<ElementType> element = parseElementType(elementName);
  if (!element) return refuseElements(value, parameter);
  tensor = {.element = *element, .address = address, .readOnly = readOnly != 0};
  return readIntegers(shape, tensor.shape) && readIntegers(strides, tensor.strides);
}

/// `mark` is a function, or an attribute's descriptor, which spares the search for its name.
Object askOf(PyObject *value, PyObject *mark) {
  static const auto get =
      reinterpret_cast<descrgetfunc>(PyType_GetSlot(&PyGetSetDescr_Type, Py_tp_descr_get));
  return Object(Py_IS_TYPE(mark, &PyGetSetDescr_Type)
                    ? get(mark, value, nullptr)
                    : PyObject_CallFunctionObjArgs(mark, value, nullptr));
}

} // namespace

bool areIdle(PyObject *probes) {
  for (Py_ssize_t i = 0, count = PyTuple_Size(probes); i < count; ++i) {
    PyObject *probe = PyTuple_GetItem(probes, i);
    const Object answer(PyObject_CallNoArgs(PyTuple_GetItem(probe, 0)));
    if (answer.get() != PyTuple_GetItem(probe, 1)) return false;
  }
  return true;
}

bool readIntegers(PyObject *tuple, Ints &integers) {
  for (Py_ssize_t i = 0, count = PyTuple_Size(tuple); i < count; ++i)
    integers.push_back(PyLong_AsLongLong(PyTuple_GetItem(tuple, i)));
  return !PyErr_Occurred();
}

const Library *Library::of(PyObject *value) {
  // Both hold a reference to each key for good, so that no address is used again.
  static llvm::SmallDenseMap<PyTypeObject *, const Library *, 16> byType;
  static std::map<PyObject *, Library> byObject;
  if (const Library *known = byType.lookup(Py_TYPE(value))) return known;

  Object object = callMethod(bridge(), "library_of", value);
  if (!object || object.get() == Py_None) return nullptr;
  const Object capsule(PyObject_GetAttrString(object.get(), "exchange"));
  const Object hasStreams(capsule ? PyObject_GetAttrString(object.get(), "has_streams") : nullptr);
  if (!hasStreams) return nullptr;
  Library &library = byObject[object.get()];
  library.hasStreams_ = hasStreams.get() == Py_True;
  library.stagesCalls_ = PyObject_HasAttrString(object.get(), "stages_calls") != 0;
  if (!library.object_ && PyObject_HasAttrString(object.get(), "note_writes")) {
    PyObject *types = PyObject_GetAttrString(object.get(), "plain_types");
    if (!types) return nullptr;
    for (Py_ssize_t i = 0, count = PyTuple_Size(types); i < count; ++i)
      library.plainTypes_.push_back(PyTuple_GetItem(types, i));
    for (const auto &[field, name] : {std::pair(&library.lazyMarks_, "lazy_marks"),
                                      {&library.recordingMarks_, "recording_marks"},
                                      {&library.probes_, "probes"},
                                      {&library.isWatched_, "is_watched"},
                                      {&library.isRecording_, "is_recording"},
                                      {&library.noteWrites_, "note_writes"}})
      if (*field = PyObject_GetAttrString(object.get(), name); !*field) return nullptr;
  }
  library.object_ = object.release();
  if (PyCapsule_IsValid(capsule.get(), "dlpack_exchange_api")) {
    const auto *exchange = static_cast<const DLPackExchangeAPI *>(
        PyCapsule_GetPointer(capsule.get(), "dlpack_exchange_api"));
    if (exchange->header.version.major == DLPACK_MAJOR_VERSION &&
        exchange->dltensor_from_py_object_no_sync)
      library.exchange_ = exchange;
  }
  Py_IncRef(reinterpret_cast<PyObject *>(Py_TYPE(value)));
  return byType[Py_TYPE(value)] = &library;
}

bool Library::read(PyObject *value, const Library &owner, const Parameter &parameter,
                   calls::StoredTensor &tensor, int &ordinal, Object &keepAlive) const {
  if (exchange_ && &owner == this) {
    DLTensor described;
    if (exchange_->dltensor_from_py_object_no_sync(value, &described) == 0)
      return readDLPack(described, value, parameter, tensor, ordinal);
    PyErr_Clear(); // The long way fails too, with a better message.
  }

  keepAlive = callMethod(object_, "export", value, parameter.name);
  PyObject *exported = keepAlive.get();
  if (!exported) return false;
  if (PyTuple_Check(exported)) {
    ordinal = kHost;
    return readHostArray(exported, value, parameter, tensor);
  }
  // The capsule is left unconsumed, so it releases the tensor when it goes.
  if (!PyCapsule_IsValid(exported, "dltensor_versioned")) {
    const auto *plain = static_cast<DLManagedTensor *>(PyCapsule_GetPointer(exported, "dltensor"));
    return plain && readDLPack(plain->dl_tensor, value, parameter, tensor, ordinal);
  }
  const auto *versioned =
      static_cast<DLManagedTensorVersioned *>(PyCapsule_GetPointer(exported, "dltensor_versioned"));
  if (versioned->version.major != DLPACK_MAJOR_VERSION)
    return refuse(parameter.location,
                  fmt::format("`{}` speaks DLPack {}, but tkc speaks DLPack {}", parameter.name,
                              versioned->version.major, DLPACK_MAJOR_VERSION));
  tensor.readOnly = (versioned->flags & DLPACK_FLAG_BITMASK_READ_ONLY) != 0;
  return readDLPack(versioned->dl_tensor, value, parameter, tensor, ordinal);
}

PyObject *Library::marks(Screening screening) const {
  if (screening != Screening::All) return lazyMarks_;
  if (!areIdle(probes_) &&
      (PyErr_Occurred() || Object(PyObject_CallNoArgs(isWatched_)).get() != Py_False))
    return nullptr;
  const Object records(PyObject_CallNoArgs(isRecording_));
  return !records ? nullptr : records.get() == Py_True ? recordingMarks_ : lazyMarks_;
}

bool Library::isPlain(PyObject *value, PyObject *marks) const {
  auto *type = reinterpret_cast<PyObject *>(Py_TYPE(value));
  if (!llvm::is_contained(plainTypes_, type)) return false;
  for (Py_ssize_t i = 0, count = PyTuple_Size(marks); i < count; ++i) {
    if (askOf(value, PyTuple_GetItem(marks, i)).get() != Py_False) return false;
  }
  return true;
}

bool Library::noteWrites(PyObject *tensors) const {
  return tensors && Object(PyObject_CallFunctionObjArgs(noteWrites_, tensors, nullptr));
}

bool Library::currentStream(int ordinal, void *&stream) const {
  if (exchange_) return exchange_->current_work_stream(kDLCUDA, ordinal, &stream) == 0;
  const Object handle = callMethod(object_, "stream", ordinal);
  stream = handle ? PyLong_AsVoidPtr(handle.get()) : nullptr;
  return !PyErr_Occurred();
}

bool Library::synchronize(int ordinal) const {
  return static_cast<bool>(callMethod(object_, "synchronize", ordinal));
}

Object Library::allocator(ElementType element, llvm::ArrayRef<int64_t> shape, int ordinal) const {
  return callMethod(object_, "allocator", name(element), tupleOf(shape), ordinal);
}

} // namespace tkc::python
