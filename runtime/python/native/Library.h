// An array library, such as PyTorch: how its tensors are read, and where its work is queued.
#pragma once

#include "native/DLPack.h"
#include "native/Object.h"

#include "driver/calls/Call.h"

namespace tkc::python {

/// The ordinal that stands for the CPU.
constexpr int kHost = -1;

/// The native side of a `tkc._libraries.Library`. It lasts as long as the process.
class Library {
public:
  /// Null, and with no exception set, if `value` is no tensor.
  static const Library *of(PyObject *value);

  /// Reads a tensor of any library, for use on this one's current stream. The address is good while
  /// `value` and `keepAlive` last. Messages speak of `parameter`.
  bool read(PyObject *value, const check::Signature::Parameter &parameter,
            driver::StoredTensor &tensor, int &ordinal, Object &keepAlive) const;
  bool currentStream(int ordinal, void *&stream) const;
  /// A function of no arguments that makes such a tensor.
  Object allocator(ElementType element, llvm::ArrayRef<int64_t> shape, int ordinal) const;
  /// False for the one that stands for all libraries whose streams tkc does not know.
  bool hasStreams() const { return hasStreams_; }
  /// Waits for the current stream.
  bool synchronize(int ordinal) const;

private:
  bool hasStreams_ = true;
  PyObject *object_ = nullptr;
  const dlpack::Exchange *exchange_ = nullptr;
};

/// Reads a tuple of integers.
bool readIntegers(PyObject *tuple, Ints &integers);

} // namespace tkc::python
