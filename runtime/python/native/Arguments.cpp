#include "native/Arguments.h"

#include "native/Bridge.h"

#include "syntax/Suggest.h"

#include "llvm/ADT/STLExtras.h"

#include <fmt/core.h>

namespace tkc::python {
namespace {

using Parameter = check::Signature::Parameter;

bool isResult(const Parameter &parameter) {
  return parameter.direction == ir::Parameter::Direction::Result;
}

std::string describeDevice(int ordinal) {
  return ordinal == kHost ? "the CPU" : fmt::format("cuda:{}", ordinal);
}

bool refuseValue(PyObject *value, const Parameter &parameter, std::string_view wanted) {
  PyErr_Clear();
  const Object name(
      PyObject_GetAttrString(reinterpret_cast<PyObject *>(Py_TYPE(value)), "__name__"));
  const std::optional<std::string_view> text = textOf(name.get());
  return text && refuse(parameter.location, fmt::format("`{}` must be {}, but it has type `{}`",
                                                        parameter.name, wanted, *text));
}

} // namespace

Keywords::Keywords(const calls::Callable &callable) {
  auto add = [&](const std::string &name, Meaning meaning) {
    if (meanings_.try_emplace(name, meaning).second) names_.push_back(name);
  };
  for (const auto [position, parameter] : llvm::enumerate(callable.signature().parameters))
    add(parameter.name, {Meaning::Kind::Parameter, static_cast<int>(position)});
  for (const auto [position, name] : llvm::enumerate(callable.settings()))
    add(name, {Meaning::Kind::Setting, static_cast<int>(position)});
  add("device", {Meaning::Kind::Device});
}

const Keywords::Meaning *Keywords::find(std::string_view name) const {
  const auto found = meanings_.find(name);
  return found == meanings_.end() ? nullptr : &found->second;
}

std::string Keywords::suggest(std::string_view name) const {
  const std::vector<std::string_view> names(names_.begin(), names_.end());
  const std::string close = syntax::didYouMean(name, names);
  return close.empty() ? "it takes " + listNames(names_) : close;
}

bool Arguments::read(PyObject *positional, PyObject *named) {
  values.resize(signature_.parameters.size());
  call.arguments.resize(values.size());
  if (!placePositional(positional)) return false;
  PyObject *name = nullptr, *value = nullptr;
  for (Py_ssize_t position = 0; named && PyDict_Next(named, &position, &name, &value);)
    if (!placeNamed(name, value)) return false;
  llvm::sort(call.settings);

  for (const auto [index, parameter] : llvm::enumerate(signature_.parameters)) {
    if (values[index] == Py_None) values[index] = nullptr;
    if (!values[index]) {
      if (parameter.optional || parameter.hasDefault || isResult(parameter)) continue;
      return refuse(parameter.location,
                    fmt::format("`{}` needs a value for `{}`", signature_.name, parameter.name));
    }
    if (!(parameter.isTensor() ? readTensor(values[index], parameter,
                                            call.arguments[index].emplace<calls::StoredTensor>())
                               : readScalar(index)))
      return false;
  }
  if (library && !device_) return true;

  // An empty tensor stands for `device`, or for the default one.
  const Object standIn = callMethod(bridge(), "tensor_on", device_ ? device_ : Py_None);
  static const Parameter kDevice{.name = "device"};
  calls::StoredTensor ignored;
  return standIn && readTensor(standIn.get(), kDevice, ignored);
}

bool Arguments::placePositional(PyObject *positional) {
  const size_t count = PyTuple_Size(positional);
  if (count > 0 && (count > values.size() || isResult(signature_.parameters[count - 1])))
    return refuse(signature_.location,
                  fmt::format("`{}` takes {} by position, but was given {}", signature_.name,
                              llvm::count_if(signature_.parameters, std::not_fn(isResult)), count),
                  "constants, and tensors for the results, go by keyword");
  for (size_t i = 0; i < count; ++i) values[i] = PyTuple_GetItem(positional, i);
  return true;
}

bool Arguments::placeNamed(PyObject *name, PyObject *value) {
  const std::optional<std::string_view> text = textOf(name);
  if (!text) return false;
  const Keywords::Meaning *meaning = keywords_.find(*text);
  if (!meaning)
    return refuse(signature_.location, fmt::format("`{}` has no `{}`", signature_.name, *text),
                  keywords_.suggest(*text));
  switch (meaning->kind) {
  case Keywords::Meaning::Kind::Setting: return addSetting(meaning->position, value);
  case Keywords::Meaning::Kind::Device: device_ = value == Py_None ? nullptr : value; return true;
  case Keywords::Meaning::Kind::Parameter: break;
  }
  return !std::exchange(values[meaning->position], value) ||
         refuse(signature_.parameters[meaning->position].location,
                fmt::format("`{}` is given both by position and by keyword", *text));
}

bool Arguments::addSetting(int position, PyObject *value) {
  if (PyBool_Check(value)) {
    call.settings.emplace_back(position, value == Py_True ? "True" : "False");
    return true;
  }
  const Object spelled = PyUnicode_Check(value)     ? Object::borrow(value)
                         : PyLong_CheckExact(value) ? Object(PyObject_Str(value))
                                                    : callMethod(bridge(), "spell", value);
  const std::optional<std::string_view> text = textOf(spelled.get());
  if (text) call.settings.emplace_back(position, *text);
  return text.has_value();
}

bool Arguments::noteWrites() const {
  return written_.empty() || tracker_->noteWrites(tupleOf(written_).get());
}

bool Arguments::passes(PyObject *value, const Library &owner) {
  if (screening_ == Screening::None || !owner.tracksTensors()) return true;
  if (!marks_) marks_ = owner.marks(screening_);
  return marks_ && owner.isPlain(value, marks_);
}

bool Arguments::readScalar(size_t index) {
  PyObject *value = values[index];
  if (!PyFloat_CheckExact(value) && !PyLong_Check(value)) {
    const Library *own = Library::of(value); // A tensor of one element may need a gradient.
    if (own ? !passes(value, *own) : PyErr_Occurred() != nullptr) return false;
  }
  calls::CallArgument &argument = call.arguments[index];
  if (const Object integer(PyIndex_Check(value) ? PyNumber_Index(value) : nullptr); integer) {
    int overflow = 0;
    argument = static_cast<int64_t>(PyLong_AsLongLongAndOverflow(integer.get(), &overflow));
    if (overflow != 0) argument = static_cast<uint64_t>(PyLong_AsUnsignedLongLong(integer.get()));
    if (!PyErr_Occurred()) return true;
  }
  // A larger integer may still suit a float, and a tensor of one float has no index.
  PyErr_Clear();
  argument = PyFloat_AsDouble(value);
  return !PyErr_Occurred() || refuseValue(value, signature_.parameters[index], "a number");
}

bool Arguments::readTensor(PyObject *value, const Parameter &parameter,
                           calls::StoredTensor &tensor) {
  const Library *own = Library::of(value);
  if (!own) return !PyErr_Occurred() && refuseValue(value, parameter, "a tensor");
  if (!passes(value, *own) || (screening_ == Screening::All && own->stagesCalls())) return false;
  if (!library) library = own;
  borrowed |= own != library || !own->hasStreams();
  int place = kHost;
  if (!library->read(value, *own, parameter, tensor, place, keepAlive_.emplace_back()))
    return false;
  if (own->tracksTensors()) {
    // PyTorch keeps no memory for a tensor that it knows to be all zeros, and its table of
    // functions cannot describe one that a transform has wrapped. Both are cheaper to notice here
    // than to ask about.
    const bool isIndirect = (tensor.address == 0 && product(tensor.shape) > 0) ||
                            (keepAlive_.back() && own->hasExchange());
    if (isIndirect && screening_ != Screening::None) return false;
    tracker_ = own;
    if (parameter.direction != ir::Parameter::Direction::In) written_.push_back(value);
  }
  if (!firstTensor_) {
    firstTensor_ = &parameter.name;
    ordinal = place;
  }
  return place == ordinal ||
         refuse(parameter.location,
                fmt::format("`{}` is on {}, but `{}` is on {}", parameter.name,
                            describeDevice(place), *firstTensor_, describeDevice(ordinal)));
}

} // namespace tkc::python
