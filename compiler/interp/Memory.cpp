#include "interp/Memory.h"

#include "interp/Messages.h"
#include "support/Elements.h"
#include "support/Tf32.h"

#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/DenseSet.h"

#include <cstring>
#include <fmt/format.h>

namespace tkc::interp {
namespace {

/// Tensors may be misaligned, so each element moves as bytes.
template <class T>
void copyRun(const std::byte *source, int64_t sourceStep, std::byte *target, int64_t targetStep,
             int64_t length) {
  constexpr auto kWidth = static_cast<int64_t>(sizeof(T));
  if (sourceStep == 1 && targetStep == 1)
    std::memcpy(target, source, length * kWidth);
  else
    for (int64_t i = 0; i < length; ++i)
      std::memcpy(target + i * targetStep * kWidth, source + i * sourceStep * kWidth, kWidth);
}

std::string describeAccess(const ir::Op &op, const std::string &element) {
  if (op.is(ir::OpKind::Atomic))
    return fmt::format("applies `atomic_{}` to `{}`", op.text(ir::Attr::Combine), element);
  return fmt::format("{} `{}`", op.is(ir::OpKind::Load) ? "reads" : "writes", element);
}

/// The tail of a tile of indices reads as zeros, which all point at the first row.
void noteZeroIndices(Diagnostic &race, const ir::Op &op, llvm::ArrayRef<int64_t> element) {
  using enum ir::OpKind;
  const ir::Access access = ir::Access::of(op);
  for (auto [axis, coordinate] : llvm::zip(access.axes, element)) {
    const ir::Op *source = axis.gathers() && coordinate == 0 ? axis.index->def() : nullptr;
    while (source && (source->is(Broadcast) || source->is(Reshape) || source->is(Cast)))
      source = source->operand(0)->def();
    if (source && source->is(Load) && !ir::Access::of(*source).data)
      race.note(source->location, fmt::format("past the end of `{}`, this gives indices of 0; with "
                                              "`load(..., fill = -1)` they would point nowhere",
                                              source->operand(0)->name));
  }
}

/// Gives nothing if a signed sum overflows.
std::optional<Bits> combine(Touch touch, Bits a, Bits b, ElementType type) {
  if (isFloat(type)) {
    const double x = toDouble(a, type), y = toDouble(b, type);
    return fromDouble(touch == Touch::AtomicAdd   ? x + y
                      : touch == Touch::AtomicMin ? ir::minimum(x, y)
                                                  : ir::maximum(x, y),
                      type);
  }
  const auto x = static_cast<int64_t>(a), y = static_cast<int64_t>(b);
  if (touch != Touch::AtomicAdd)
    return (isSigned(type) ? x < y : a < b) == (touch == Touch::AtomicMin) ? a : b;
  const Bits sum = wrapTo(a + b, type);
  const bool overflows = (x < 0) == (y < 0) && (x < 0) != (static_cast<int64_t>(sum) < 0);
  return isSigned(type) && overflows ? std::nullopt : std::optional(sum);
}

} // namespace

llvm::Expected<std::unique_ptr<Memory>> Memory::create(std::string name, const HostTensor &tensor,
                                                       Start start) {
  auto memory = std::make_unique<Memory>();
  memory->name_ = std::move(name);
  memory->working_ = memory->original_ = tensor;

  const TensorGeometry &given = tensor.geometry();
  const TensorGeometry dense = TensorGeometry::dense(
      isHalfByte(given.element) ? ElementType::U8 : given.element, given.shape);
  const bool isPlain = !given.blocked && given.element == dense.element;
  if (start == Start::ReadOnly ? !isPlain : given != dense) {
    if (llvm::Error error = HostTensor::allocate(dense).moveInto(memory->working_)) return error;
    int64_t next = 0;
    forEachOffset(given,
                  [&](int64_t offset) { memory->working_.setAt(next++, tensor.getAt(offset)); });
  }
  if (start != Start::ReadOnly)
    if (llvm::Error error =
            Shadow::create(dense, start == Start::Written).moveInto(memory->shadow_))
      return error;
  return memory;
}

void Memory::beginGrid(bool willWrite) {
  if (shadow_) shadow_->beginGrid(willWrite);
}

void Memory::writeBack() const {
  if (!shadow_ || !isCopy()) return;
  int64_t next = 0;
  forEachOffset(original_.geometry(),
                [&](int64_t offset) { original_.setAt(offset, working_.getAt(next++)); });
}

std::string Memory::describeElement(int64_t offset) const {
  return name_ + formatIndex(unravel(offset, working_.shape()));
}

MaybeFault Memory::record(const Request &request) {
  const std::optional<Shadow::Conflict> conflict =
      shadow_ ? shadow_->record(request.op, request.item, request.footprint) : std::nullopt;
  if (!conflict) return std::nullopt;
  const std::string element = describeElement(conflict->offset);
  const std::string access = describeAccess(request.op, element);
  if (!conflict->earlier)
    return ElementFault{
        errorAt(request.op.location, "read-before-write",
                "this " + access + " before it is written")
            .help(fmt::format("write it first, or add `= 0` to the declaration of `{}`", name_)),
        conflict->position};

  const Event &earlier = *conflict->earlier;
  const ir::Op &other =
      earlier.alsoOp && touchOf(*earlier.op) == touchOf(request.op) ? *earlier.alsoOp : *earlier.op;
  Diagnostic race = errorAt(request.op.location, "race", "race between work items: this " + access);
  race.note(other.location,
            request.describeItem(earlier.item) + " " + describeAccess(other, element) + " here")
      .help("give each element to one work item, use the same atomic in both places, or move "
            "one access to a later `grid`");
  noteZeroIndices(race, request.op, unravel(conflict->offset, working_.shape()));
  return ElementFault{std::move(race), conflict->position};
}

MaybeFault Memory::checkRepeats(const Request &request, const void *data) const {
  const ElementType type = original_.element();
  const bool updates = request.op.has(ir::Attr::Update);
  llvm::DenseMap<int64_t, int64_t> firstPositions;
  MaybeFault fault;
  request.footprint.all([&](int64_t position, int64_t offset) {
    const int64_t first = firstPositions.try_emplace(offset, position).first->second;
    if (first == position) return true;
    const Bits earlier = readElement(data, first, type), later = readElement(data, position, type);
    if (earlier == later && !updates) return true;
    const std::string element = describeElement(offset);
    Diagnostic diagnostic = errorAt(
        request.op.location, "scatter-conflict",
        updates ? fmt::format("race in a scatter: it updates `{}` more than once", element)
                : fmt::format("race in a scatter: it writes both {} and {} to `{}`",
                              formatElement(earlier, type), formatElement(later, type), element));
    diagnostic
        .note(fmt::format("element {} of the tile goes there first",
                          formatIndex(unravel(first, request.shape))))
        .help("an atomic, such as `atomic_add`, applies every repeat");
    noteZeroIndices(diagnostic, request.op, unravel(offset, working_.shape()));
    fault = {std::move(diagnostic), position};
    return false;
  });
  return fault;
}

MaybeFault Memory::checkWholeBytes(const Request &request) const {
  llvm::DenseSet<int64_t> written;
  request.footprint.all([&](int64_t, int64_t offset) {
    written.insert(offset);
    return true;
  });
  const int64_t width = working_.shape().back();
  MaybeFault fault;
  request.footprint.all([&](int64_t position, int64_t offset) {
    // The last element of an odd row has a byte to itself.
    const int64_t column = offset % width, partner = offset - column + (column ^ 1);
    if ((column ^ 1) == width || written.contains(partner)) return true;
    fault = {errorAt(request.op.location, "half-byte-write",
                     fmt::format("this writes half a byte of {}: `{}` but not `{}`",
                                 name(original_.element()), describeElement(offset),
                                 describeElement(partner)))
                 .help("along the last axis, start at an even index and write an even number"),
             position};
    return false;
  });
  return fault;
}

MaybeFault Memory::load(const Request &request, void *result) {
  if (MaybeFault fault = record(request)) return fault;
  const Footprint &footprint = request.footprint;
  auto *tile = static_cast<std::byte *>(result);
  withStorageOf(working_.element(), [&]<class T>(T) {
    constexpr auto kWidth = static_cast<int64_t>(sizeof(T));
    for (const Run &run : footprint.runs)
      copyRun<T>(working_.data() + run.offset * kWidth, footprint.stride,
                 tile + run.position * kWidth, 1, run.length);
  });
  if (working_.element() == ElementType::Bool)
    for (std::byte &flag : llvm::MutableArrayRef(tile, product(request.shape)))
      flag = std::byte{flag != std::byte{0}};
  if (working_.element() == ElementType::TF32)
    for (uint32_t &word :
         llvm::MutableArrayRef(static_cast<uint32_t *>(result), product(request.shape)))
      word = readTf32(word);
  return std::nullopt;
}

MaybeFault Memory::store(const Request &request, const void *data) {
  const Footprint &footprint = request.footprint;
  MaybeFault fault = footprint.mayRepeat ? checkRepeats(request, data) : std::nullopt;
  if (!fault && isHalfByte(original_.element())) fault = checkWholeBytes(request);
  if (!fault) fault = record(request);
  if (fault) return fault;
  withStorageOf(working_.element(), [&]<class T>(T) {
    constexpr auto kWidth = static_cast<int64_t>(sizeof(T));
    for (const Run &run : footprint.runs)
      copyRun<T>(static_cast<const std::byte *>(data) + run.position * kWidth, 1,
                 working_.data() + run.offset * kWidth, footprint.stride, run.length);
  });
  return std::nullopt;
}

MaybeFault Memory::atomic(const Request &request, const void *data, void *old) {
  MaybeFault fault = record(request);
  if (fault) return fault;
  const Touch touch = touchOf(request.op);
  const ElementType type = working_.element();
  request.footprint.all([&](int64_t position, int64_t offset) {
    const Bits before = working_.getAt(offset), operand = readElement(data, position, type);
    if (old) writeElement(old, position, type, before);
    if (const std::optional<Bits> after = combine(touch, before, operand, type)) {
      working_.setAt(offset, *after);
      return true;
    }
    fault = {errorAt(request.op.location, "overflow",
                     fmt::format("signed overflow in `{}`: {} + {} does not fit {}",
                                 describeElement(offset), formatElement(before, type),
                                 formatElement(operand, type), name(type))),
             position};
    return false;
  });
  return fault;
}

} // namespace tkc::interp
