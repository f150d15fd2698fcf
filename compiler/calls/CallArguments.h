// One call of a kernel from a running program, as its caller states it.
#pragma once

#include "check/Check.h"
#include "interp/Host.h"
#include "launch/devices/StreamContext.h"
#include "targets/Target.h"

namespace tkc::calls {

/// What runs a call.
struct Executor {
  enum class Kind : uint8_t { Interpreter, Simulator, Gpu };

  Kind kind = Kind::Interpreter;
  int ordinal = 0; ///< Of the GPU.
  /// Null for the one that suits the GPU, or else the default.
  const Target *target = nullptr;
  /// That of the stream on which a GPU's work is queued.
  launch::StreamContext context;
  /// The caller's place among those that make the call together.
  int rank = 0, ranks = 1;
};

inline const Target &targetOffGpu(const Executor &executor) {
  return executor.target ? *executor.target : *findTarget("sm_90a");
}

/// A tensor as frameworks hold it, in whole bytes: an element of `e2m1` stands for a pair, and
/// `blocked` scales come with their padding.
struct StoredTensor {
  ElementType element = ElementType::U8;
  Shape shape;
  Ints strides;
  uint64_t address = 0;
  bool readOnly = false;
};

/// Nothing, a number or a tensor.
using CallArgument = std::variant<std::monostate, int64_t, uint64_t, double, StoredTensor>;

struct CallArguments {
  Executor executor;
  /// For each of the signature's parameters. A result may be given, to be written in place.
  llvm::SmallVector<CallArgument, 12> arguments;
  /// The constants, `tune` choices and extents that are given: each one's position in
  /// `Callable::settings()`, and its value as `-D` spells it. Sorted.
  llvm::SmallVector<std::pair<int, std::string>, 4> settings;

  const StoredTensor *tensor(size_t index) const {
    return std::get_if<StoredTensor>(&arguments[index]);
  }
};

/// Words that are compared as bytes.
class CallKey {
public:
  /// All that a call's preparation depends on: everything but the high bits of its addresses.
  explicit CallKey(const CallArguments &call) : CallKey(call.executor) {
    for (const auto &[position, value] : call.settings) add(position, value);
    add(-1);
    for (const CallArgument &argument : call.arguments) {
      add(argument.index());
      std::visit([&](const auto &value) { describe(value); }, argument);
    }
  }
  explicit CallKey(const Executor &executor)
      : words_{int64_t(executor.kind) | executor.rank << 8 | executor.ranks << 16, executor.ordinal,
               std::bit_cast<int64_t>(executor.target),
               std::bit_cast<int64_t>(executor.context.id)} {}

  void add(int64_t word) { words_.push_back(word); }
  void add(int position, llvm::StringRef text) {
    words_.append({position, std::ssize(text)});
    words_.append(text.begin(), text.end());
  }
  llvm::StringRef bytes() const {
    return {reinterpret_cast<const char *>(words_.data()), words_.size() * sizeof(int64_t)};
  }

private:
  void describe(std::monostate) {}
  void describe(auto number) { add(std::bit_cast<int64_t>(number)); }
  void describe(const StoredTensor &tensor) {
    add(std::ssize(tensor.shape) << 16 | int64_t(tensor.element) << 8 | tensor.readOnly << 5 |
        (tensor.address == 0) << 4 | int64_t(tensor.address % 16));
    // For so few words, a loop is quicker than `append`, which calls `memcpy`.
    for (const int64_t extent : tensor.shape) add(extent);
    for (const int64_t stride : tensor.strides) add(stride);
  }

  llvm::SmallVector<int64_t, 160> words_;
};

} // namespace tkc::calls
