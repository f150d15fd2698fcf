// The ops of TileOps.h that work along one axis.
#include "interp/Messages.h"
#include "interp/TileOps.h"
#include "support/Elements.h"

#include "llvm/ADT/DenseMap.h"

#include <fmt/format.h>

#include <cmath>
#include <numeric>

namespace tkc::interp {
namespace {

using ir::Attr;
using ir::OpKind;

__extension__ using Wide = __int128;

/// An op's first operand as lines along its axis, numbered as the elements of a reduction are.
struct Lines {
  int64_t count, length, stride;

  explicit Lines(const ir::Op &op) {
    const llvm::ArrayRef<int64_t> shape = op.operand(0)->type.shape;
    const int64_t axis = op.integer(Attr::Axis);
    length = shape[axis];
    stride = product(shape.drop_front(axis + 1));
    count = product(shape) / length;
  }
  int64_t start(int64_t line) const { return line / stride * length * stride + line % stride; }
};

template <class Combine>
void foldFloats(const Lines &lines, const float *operand, float *result, Combine combine) {
  for (int64_t line = 0; line < lines.count; ++line) {
    const float *first = operand + lines.start(line);
    double total = *first;
    for (int64_t i = 1; i < lines.length; ++i) total = combine(total, first[i * lines.stride]);
    result[line] = static_cast<float>(total);
  }
}

Wide readInteger(const void *array, int64_t position, ElementType type) {
  const Bits bits = readElement(array, position, type);
  return isSigned(type) ? Wide{static_cast<int64_t>(bits)} : Wide{bits};
}

Wide combineIntegers(OpKind kind, Wide a, Wide b) {
  switch (kind) {
  case OpKind::Add: return a + b;
  case OpKind::Min: return std::min(a, b);
  case OpKind::Max: return std::max(a, b);
  case OpKind::And: return a & b;
  default: return a | b;
  }
}

/// Runs a scan's block on all lines at once: each of its scalars is an array, an element a line.
class Scanner {
public:
  Scanner(const ir::Op &op, llvm::function_ref<Bits(const ir::Value *)> outerScalar,
          const DeviceCall &call)
      : op_(op), call_(call), lines_(op) {
    for (const ir::Value *value : op.body().arguments()) makeArray(value, 0);
    for (const ir::Value *value : ir::capturedValues(op)) makeArray(value, outerScalar(value));
    for (const ir::Op &inner : op.body())
      for (const ir::Value *value : inner.results()) makeArray(value, inner.integer(Attr::Bits));
    for (int64_t line = 0; line < lines_.count; ++line) starts_.push_back(lines_.start(line));
  }

  MaybeFault run(llvm::ArrayRef<const void *> operands, llvm::ArrayRef<void *> results) {
    const size_t count = operands.size();
    const ir::Block &body = op_.body();
    const bool reverse = op_.integer(Attr::Reverse) != 0;
    const int64_t step = reverse ? -lines_.stride : lines_.stride;
    int64_t offset = reverse ? (lines_.length - 1) * lines_.stride : 0;
    for (int64_t i = 0; i < lines_.length; ++i, offset += step) {
      for (size_t k = 0; k < count; ++k) {
        if (i > 0) gather(results[k], offset - step, body.argument(k));
        gather(operands[k], offset, body.argument(count + k));
      }
      if (MaybeFault fault = i > 0 ? runBlock() : std::nullopt) {
        if (fault->position >= 0) fault->position = starts_[fault->position] + offset;
        return fault;
      }
      for (size_t k = 0; k < count; ++k)
        scatter(i > 0 ? body.back()->operand(k) : body.argument(count + k), results[k], offset);
    }
    return std::nullopt;
  }

private:
  void makeArray(const ir::Value *value, Bits bits) {
    arrays_[value].resize(lines_.count * byteWidth(value->type.element));
    fillElements(array(value), value->type.element, bits, lines_.count);
  }
  void *array(const ir::Value *value) { return arrays_[value].data(); }

  void gather(const void *tile, int64_t offset, const ir::Value *value) {
    withStorageOf(value->type.element, [&]<class T>(T) {
      T *next = static_cast<T *>(array(value));
      for (int64_t start : starts_) *next++ = static_cast<const T *>(tile)[start + offset];
    });
  }

  void scatter(const ir::Value *value, void *tile, int64_t offset) {
    withStorageOf(value->type.element, [&]<class T>(T) {
      const T *next = static_cast<const T *>(array(value));
      for (int64_t start : starts_) static_cast<T *>(tile)[start + offset] = *next++;
    });
  }

  MaybeFault runBlock() {
    for (const ir::Op &inner : op_.body()) {
      if (!inner.has(ir::kElementwise)) continue;
      llvm::SmallVector<const void *, 3> operands;
      for (const ir::Value *value : inner.operands()) operands.push_back(array(value));
      if (MaybeFault fault =
              applyElementwise(inner, operands, array(inner.result()), lines_.count, call_))
        return fault;
    }
    return std::nullopt;
  }

  const ir::Op &op_;
  const DeviceCall &call_;
  Lines lines_;
  std::vector<int64_t> starts_;
  llvm::DenseMap<const ir::Value *, std::vector<std::byte>> arrays_;
};

} // namespace

MaybeFault reduce(const ir::Op &op, const void *operand, void *result) {
  const Lines lines(op);
  const OpKind kind = *ir::parseOpKind(op.text(Attr::Combine));
  const ElementType type = op.result()->type.element;
  if (type == ElementType::F32) {
    const auto fold = [&](auto combine) {
      foldFloats(lines, static_cast<const float *>(operand), static_cast<float *>(result), combine);
    };
    if (kind == OpKind::Add)
      fold([](double a, double b) { return a + b; });
    else if (kind == OpKind::Min)
      fold([](double a, double b) { return ir::minimum(a, b); });
    else
      fold([](double a, double b) { return ir::maximum(a, b); });
    return std::nullopt;
  }
  for (int64_t line = 0; line < lines.count; ++line) {
    const int64_t start = lines.start(line);
    Wide total = readInteger(operand, start, type);
    for (int64_t i = 1; i < lines.length; ++i)
      total = combineIntegers(kind, total, readInteger(operand, start + i * lines.stride, type));
    writeElement(result, line, type, static_cast<Bits>(total));
    if (isSigned(type) && readInteger(result, line, type) != total && !op.has(Attr::Wrap))
      return ElementFault{
          errorAt(op.location, "overflow",
                  fmt::format("signed overflow: this sum is {}, which does not fit {}", total,
                              name(type))),
          line};
  }
  return std::nullopt;
}

void argmax(const ir::Op &op, const void *operand, void *result) {
  const Lines lines(op);
  const ElementType type = op.operand(0)->type.element;
  const auto *floats = static_cast<const float *>(operand);
  const auto beats = [&](int64_t a, int64_t b) {
    if (type != ElementType::F32)
      return readInteger(operand, a, type) > readInteger(operand, b, type);
    return floats[a] > floats[b] || (std::isnan(floats[a]) && !std::isnan(floats[b]));
  };
  for (int64_t line = 0; line < lines.count; ++line) {
    const int64_t start = lines.start(line);
    int32_t best = 0;
    for (int32_t i = 1; i < lines.length; ++i)
      if (beats(start + i * lines.stride, start + best * lines.stride)) best = i;
    static_cast<int32_t *>(result)[line] = best;
  }
}

void sort(const ir::Op &op, const void *operand, void *result) {
  const Lines lines(op);
  const ElementType type = op.operand(0)->type.element;
  const bool givesValues = op.is(OpKind::Sort);
  const auto isBelow = [&](int64_t a, int64_t b) {
    if (!isFloat(type)) return readInteger(operand, a, type) < readInteger(operand, b, type);
    const double x = toDouble(readElement(operand, a, type), type),
                 y = toDouble(readElement(operand, b, type), type);
    if (std::isnan(x) || std::isnan(y)) return !std::isnan(x);
    return x < y || (givesValues && x == y && std::signbit(x) && !std::signbit(y));
  };
  const bool reverse = op.integer(Attr::Reverse) != 0;
  std::vector<int64_t> order(lines.length);
  for (int64_t line = 0; line < lines.count; ++line) {
    const auto at = [&](int64_t index) { return lines.start(line) + index * lines.stride; };
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, [&](int64_t a, int64_t b) {
      return reverse ? isBelow(at(b), at(a)) : isBelow(at(a), at(b));
    });
    for (int64_t i = 0; i < lines.length; ++i)
      writeElement(result, at(i), op.result()->type.element,
                   givesValues ? readElement(operand, at(order[i]), type) : order[i]);
  }
}

void gather(const ir::Op &op, const void *operand, const void *indices, void *result) {
  const Lines from(op);
  Lines to = from;
  to.length = op.result()->type.shape[op.integer(Attr::Axis)];
  const ElementType type = op.result()->type.element;
  for (int64_t line = 0; line < from.count; ++line)
    for (int64_t i = 0; i < to.length; ++i) {
      const int64_t position = to.start(line) + i * to.stride;
      const int64_t index = static_cast<const int32_t *>(indices)[position];
      const bool inside = index >= 0 && index < from.length;
      writeElement(result, position, type,
                   inside ? readElement(operand, from.start(line) + index * from.stride, type) : 0);
    }
}

MaybeFault scan(const ir::Op &op, llvm::ArrayRef<const void *> operands,
                llvm::ArrayRef<void *> results,
                llvm::function_ref<Bits(const ir::Value *)> outerScalar, const DeviceCall &call) {
  return Scanner(op, outerScalar, call).run(operands, results);
}

} // namespace tkc::interp
