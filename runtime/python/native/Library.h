// An array library, such as PyTorch: how its tensors are read, and where its work is queued.
#pragma once

#include "native/Object.h"

#include "calls/CallArguments.h"

#include <dlpack/dlpack.h>

namespace tkc::python {

/// The ordinal that stands for the CPU.
constexpr int kHost = -1;

/// Which calls are left to Python, because a launch would miss something about their tensors.
enum class Screening : uint8_t {
  None,
  /// Those with a tensor whose memory does not hold its values, such as a lazily negated one.
  Values,
  /// Also those that the tensors' library has to see, for a gradient or a trace, or runs itself.
  All
};

/// The native side of a `tkc._libraries.Library`. It lasts as long as the process.
class Library {
public:
  /// Null, and with no exception set, if `value` is no tensor.
  static const Library *of(PyObject *value);

  /// Reads a tensor of `owner`, for use on this library's current stream. The address is good while
  /// `value` and `keepAlive` last. Messages speak of `parameter`.
  bool read(PyObject *value, const Library &owner, const check::Signature::Parameter &parameter,
            calls::StoredTensor &tensor, int &ordinal, Object &keepAlive) const;
  /// A tuple of functions and attributes, which say of a tensor that it is to be screened out; or
  /// null if all are, and after an exception. It lasts as long as the library.
  PyObject *marks(Screening screening) const;
  /// Whether the library has anything to screen for, and wants to hear of writes.
  bool tracksTensors() const { return noteWrites_ != nullptr; }
  /// False too after an exception.
  bool isPlain(PyObject *value, PyObject *marks) const;
  /// Tells the library that a tuple of its tensors is about to change.
  bool noteWrites(PyObject *tensors) const;
  bool currentStream(int ordinal, void *&stream) const;
  /// A function of no arguments that makes such a tensor.
  Object allocator(ElementType element, llvm::ArrayRef<int64_t> shape, int ordinal) const;
  /// False for the one that stands for all libraries whose streams tkc does not know.
  bool hasStreams() const { return hasStreams_; }
  /// Whether the library wants to run every call itself, as JAX does.
  bool stagesCalls() const { return stagesCalls_; }
  /// Whether it can describe its tensors through DLPack's table of C functions.
  bool hasExchange() const { return exchange_ != nullptr; }
  /// Waits for the current stream.
  bool synchronize(int ordinal) const;

private:
  bool hasStreams_ = true, stagesCalls_ = false;
  PyObject *object_ = nullptr;
  // Its attributes of these names. Null if it does not track its tensors.
  PyObject *probes_ = nullptr, *isWatched_ = nullptr, *isRecording_ = nullptr;
  PyObject *lazyMarks_ = nullptr, *recordingMarks_ = nullptr, *noteWrites_ = nullptr;
  llvm::SmallVector<PyObject *, 2> plainTypes_;
  const DLPackExchangeAPI *exchange_ = nullptr;
};

/// For a tuple of pairs: whether each function gives the very object that is paired with it.
bool areIdle(PyObject *probes);

/// Reads a tuple of integers.
bool readIntegers(PyObject *tuple, Ints &integers);

} // namespace tkc::python
