// Reads the arguments of a Python call.
#pragma once

#include "native/Library.h"

#include "calls/Callable.h"

namespace tkc::python {

/// What each keyword of a kernel means.
class Keywords {
public:
  struct Meaning {
    enum class Kind : uint8_t { Parameter, Setting, Device } kind;
    int position = 0;
  };

  explicit Keywords(const calls::Callable &callable);
  const Meaning *find(std::string_view name) const;
  /// Those close to `name`, or else all, for a message.
  std::string suggest(std::string_view name) const;

private:
  llvm::StringMap<Meaning> meanings_;
  std::vector<std::string> names_;
};

class Arguments {
public:
  Arguments(const calls::Callable &callable, const Keywords &keywords, Screening screening)
      : signature_(callable.signature()), keywords_(keywords), screening_(screening) {}

  /// From a tuple and a dictionary or null, which must outlive this. It leaves the executor as it
  /// is. False with no exception set means that the call is screened out.
  bool read(PyObject *positional, PyObject *named);
  /// Tells the library of the given tensors that the kernel will write, so that autograd knows.
  bool noteWrites() const;

  calls::CallArguments call;
  /// For each of the signature's parameters; null if it was not given.
  llvm::SmallVector<PyObject *, 16> values;
  /// That of the first tensor, whose stream and allocator the call uses.
  const Library *library = nullptr;
  /// Where the tensors are.
  int ordinal = kHost;
  /// Whether some tensor's library knows nothing of that stream, and might reuse the memory early.
  bool borrowed = false;

private:
  bool placePositional(PyObject *positional);
  bool placeNamed(PyObject *name, PyObject *value);
  bool addSetting(int position, PyObject *value);
  bool passes(PyObject *value, const Library &owner);
  bool readScalar(size_t index);
  bool readTensor(PyObject *value, const check::Signature::Parameter &parameter,
                  calls::StoredTensor &tensor);

  const check::Signature &signature_;
  const Keywords &keywords_;
  Screening screening_;
  PyObject *marks_ = nullptr;
  /// The library that tracks some of the tensors, and those of them that are written.
  const Library *tracker_ = nullptr;
  llvm::SmallVector<PyObject *, 4> written_;
  PyObject *device_ = nullptr;
  const std::string *firstTensor_ = nullptr;
  llvm::SmallVector<Object, 16> keepAlive_;
};

} // namespace tkc::python
