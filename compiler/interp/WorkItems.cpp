#include "interp/WorkItems.h"

#include "interp/Messages.h"
#include "interp/Program.h"
#include "interp/TileOps.h"
#include "support/Cancellation.h"
#include "support/Elements.h"

#include <cstring>
#include <fmt/format.h>
#include <fmt/ranges.h>

namespace tkc::interp {
namespace {

using ir::Attr;
using ir::OpKind;

/// Shared among the values that are the same elements.
using Tile = std::shared_ptr<void>;

/// Reuses the memory of dead tiles. It must outlive them.
class TilePool {
public:
  Tile take(size_t bytes) {
    std::vector<Block> &spare = spare_[bytes];
    if (spare.empty()) spare.emplace_back(new std::byte[bytes]);
    std::byte *elements = spare.back().release();
    spare.pop_back();
    return {elements, [this, bytes](std::byte *dead) { spare_[bytes].emplace_back(dead); }};
  }

private:
  using Block = std::unique_ptr<std::byte[]>;
  llvm::DenseMap<size_t, std::vector<Block>> spare_;
};

struct Slot {
  Bits scalar = 0;
  Tile tile;
  Memory *tensor = nullptr;

  /// On a little-endian CPU, a scalar is also an array of one element.
  void *elements() { return tile ? tile.get() : &scalar; }
};

/// Each step returns false after a fault.
class Executor {
public:
  Executor(const ir::Op &grid, llvm::ArrayRef<GridArgument> arguments, Device &device,
           const DeviceCall &call)
      : program_(grid), device_(device), call_(call), slots_(program_.slotCount()) {
    const ir::Values passed = ir::deviceArguments(grid);
    for (const ir::Value *value : program_.captured()) {
      Slot &slot = slots_[program_.slotOf(value)];
      const size_t position = llvm::find(passed, value) - passed.begin();
      if (value->definedBy(OpKind::Const))
        slot.scalar = *ir::constantBits(value);
      else if (value->type.isTensor())
        slot.tensor = std::get<Memory *>(arguments[position]);
      else
        slot.scalar = std::get<Bits>(arguments[position]);
    }
  }

  std::optional<Diagnostic> run() {
    run(program_.body());
    return std::move(fault_);
  }

private:
  // ---- Slots. ----

  Slot &in(const Step &step, size_t index = 0) { return slots_[step.operands[index]]; }
  Slot &out(const Step &step, size_t index = 0) { return slots_[step.results[index]]; }
  Slot &slotOf(const ir::Value *value) { return slots_[program_.slotOf(value)]; }

  llvm::SmallVector<const void *, 4> operandArrays(const Step &step) {
    llvm::SmallVector<const void *, 4> arrays;
    for (unsigned slot : step.operands) arrays.push_back(slots_[slot].elements());
    return arrays;
  }

  /// The memory for a result.
  void *allocate(const Step &step, size_t index = 0) {
    const ir::Type &type = step.op->result(index)->type;
    if (type.isTile())
      out(step, index).tile = pool_.take(type.elements() * byteWidth(type.element));
    return out(step, index).elements();
  }

  void release(const Step &step) {
    for (unsigned slot : step.dying) slots_[slot].tile.reset();
  }

  using Carried = llvm::SmallVector<Slot, 4>;

  Carried read(llvm::ArrayRef<unsigned> slots) {
    Carried values;
    for (unsigned slot : slots) values.push_back(slots_[slot]);
    return values;
  }

  void write(llvm::ArrayRef<unsigned> slots, Carried values) {
    for (auto [slot, value] : llvm::zip(slots, values)) slots_[slot] = std::move(value);
  }

  // ---- Control. ----

  /// Up to the terminator.
  bool run(const Body &body) {
    if (++bodiesRun_ % kBodiesPerCheck == 0 && Cancellation::requested())
      return fail(errorAt({}, Cancellation::kId, Cancellation::kText));
    for (const Step &step : llvm::ArrayRef(body.steps).drop_back()) {
      if (!execute(step)) return false;
      release(step);
    }
    return true;
  }

  /// Replaces `carried` with what `body` yields.
  bool runAndYield(const Body &body, Carried &carried) {
    if (!run(body)) return false;
    carried = read(body.steps.back().operands);
    release(body.steps.back());
    return true;
  }

  bool runFor(const Step &step) {
    const Body &body = step.bodies[0];
    Carried carried = read(llvm::ArrayRef(step.operands).drop_front());
    loops_.push_back(&step);
    for (int64_t iteration = 0, iterations = static_cast<int64_t>(in(step).scalar);
         iteration < iterations; ++iteration) {
      slots_[body.arguments[0]].scalar = iteration;
      write(llvm::ArrayRef(body.arguments).drop_front(), std::move(carried));
      if (!runAndYield(body, carried)) return false;
    }
    loops_.pop_back();
    write(step.results, std::move(carried));
    return true;
  }

  bool runWhile(const Step &step) {
    const Body &test = step.bodies[0], &body = step.bodies[1];
    Carried carried = read(step.operands), condition;
    while (true) {
      write(test.arguments, carried);
      if (!runAndYield(test, condition)) return false;
      if (!condition[0].scalar) break;
      write(body.arguments, std::move(carried));
      loops_.push_back(&step);
      if (!runAndYield(body, carried)) return false;
      loops_.pop_back();
    }
    write(step.results, std::move(carried));
    return true;
  }

  bool runIf(const Step &step) {
    Carried values;
    if (!runAndYield(step.bodies[in(step).scalar ? 0 : 1], values)) return false;
    write(step.results, std::move(values));
    return true;
  }

  bool runParallel(const Step &step) {
    const auto count = static_cast<int64_t>(in(step).scalar);
    const bool reverse = step.op->integer(Attr::Reverse) != 0;
    const int64_t outer = item_;
    for (int64_t i = 0; i < count; ++i) {
      slots_[step.bodies[0].arguments[0]].scalar = reverse ? count - 1 - i : i;
      item_ = std::ssize(items_);
      items_.push_back({&step, outer});
      accessed_ = false;
      if (!run(step.bodies[0])) return false;
      items_[item_].ended = variableOf(step);
      // Only a race can ask about an item that has ended.
      if (!accessed_ && item_ + 1 == std::ssize(items_)) items_.pop_back();
    }
    item_ = outer;
    return true;
  }

  // ---- Ops. ----

  bool execute(const Step &step) {
    const ir::Op &op = *step.op;
    switch (op.kind) {
    case OpKind::For: return runFor(step);
    case OpKind::While: return runWhile(step);
    case OpKind::If: return runIf(step);
    case OpKind::Parallel: return runParallel(step);
    case OpKind::Load:
    case OpKind::Store:
    case OpKind::Atomic: return runAccess(step);
    case OpKind::Assert: return in(step).scalar || fail(describeFailure(op), op.operands());
    case OpKind::Scan: return runScan(step);
    case OpKind::Reduce: return check(step, reduce(op, in(step).elements(), allocate(step)));
    case OpKind::Matmul:
      return check(step, matmul(op, in(step, 0).elements(), in(step, 1).elements(), allocate(step),
                                scratch_));
    default: return op.has(ir::kElementwise) ? runElementwise(step) : runFaultless(step);
    }
  }

  bool runFaultless(const Step &step) {
    const ir::Op &op = *step.op;
    switch (op.kind) {
    case OpKind::Const: out(step).scalar = op.integer(Attr::Bits); break;
    case OpKind::SmCount: out(step).scalar = device_.smCount(); break;
    case OpKind::Reshape:
    case OpKind::Place: out(step) = in(step); break;
    case OpKind::Extract:
      out(step).scalar = readElement(in(step).elements(), 0, op.result()->type.element);
      break;
    case OpKind::Splat: fillResult(step, in(step).scalar); break;
    case OpKind::Iota: iota(op, allocate(step)); break;
    case OpKind::Broadcast:
    case OpKind::Permute:
    case OpKind::Slice: rearrange(op, in(step).elements(), allocate(step)); break;
    case OpKind::Insert: runInsert(step); break;
    case OpKind::Concat: concat(op, operandArrays(step), allocate(step)); break;
    case OpKind::Repack: repack(op, in(step).elements(), allocate(step)); break;
    case OpKind::Gather:
      gather(op, in(step, 0).elements(), in(step, 1).elements(), allocate(step));
      break;
    case OpKind::Sort:
    case OpKind::Argsort: sort(op, in(step).elements(), allocate(step)); break;
    case OpKind::Argmax: argmax(op, in(step).elements(), allocate(step)); break;
    case OpKind::Scaled:
      scaled(op, in(step, 0).elements(), in(step, 1).elements(), allocate(step));
      break;
    case OpKind::Print:
      device_.print(formatPrint(
          op, [&](size_t i) { return formatTile(op.operand(i)->type, in(step, i).elements()); }));
      break;
    default:
      return fail(errorAt(op.location, "lowered-ir",
                          fmt::format("the interpreter cannot run `{}`, which only passes make",
                                      ir::info(op.kind).spelling)));
    }
    return true;
  }

  void *fillResult(const Step &step, Bits bits) {
    const ir::Type &type = step.op->result()->type;
    void *elements = allocate(step);
    if (type.isTile())
      fillElements(elements, type.element, bits, type.elements());
    else
      out(step).scalar = bits;
    return elements;
  }

  bool runElementwise(const Step &step) {
    const ir::Op &op = *step.op;
    const ir::Type &type = op.result()->type;
    if (type.isTile())
      return check(
          step, applyElementwise(op, operandArrays(step), allocate(step), type.elements(), call_));
    if (op.is(OpKind::Call)) {
      MaybeFault fault = applyElementwise(op, operandArrays(step), allocate(step), 1, call_);
      out(step).scalar = readElement(out(step).elements(), 0, type.element);
      return check(step, std::move(fault));
    }
    llvm::SmallVector<Bits, 3> operands;
    for (unsigned slot : step.operands) operands.push_back(slots_[slot].scalar);
    const ir::Evaluated result = ir::evaluate(op, operands);
    out(step).scalar = result.bits;
    return result.fault == ir::Fault::None ||
           fail(describeFault(op, result.fault, operands), op.operands());
  }

  void runInsert(const Step &step) {
    const Slot &whole = in(step, 0);
    const ir::Type &type = step.op->result()->type;
    const bool isLastUse = whole.tile.use_count() == 1 && step.operands[0] != step.operands[1] &&
                           llvm::is_contained(step.dying, step.operands[0]);
    if (isLastUse)
      out(step) = whole;
    else
      std::memcpy(allocate(step), whole.tile.get(), type.elements() * byteWidth(type.element));
    insertPart(*step.op, in(step, 1).elements(), out(step).elements());
  }

  bool runScan(const Step &step) {
    llvm::SmallVector<void *, 4> results;
    for (size_t i = 0; i < step.results.size(); ++i) results.push_back(allocate(step, i));
    return check(step, scan(
                           *step.op, operandArrays(step), results,
                           [&](const ir::Value *value) { return slotOf(value).scalar; }, call_));
  }

  bool runAccess(const Step &step) {
    const ir::Op &op = *step.op;
    const ir::Access &access = step.access;
    const bool loads = op.is(OpKind::Load);
    const ir::Type &type = (loads ? op.result() : access.data)->type;
    Memory &memory = *in(step).tensor;
    findFootprint(
        access, type.shape, memory.geometry(),
        [&](const ir::Value *value) { return slotOf(value).elements(); }, footprint_);
    accessed_ |= !footprint_.runs.empty();

    const auto describe = [&](int64_t item) {
      const std::string text = describeItem(item);
      return text.empty() ? "another work item" : text;
    };
    const Request request = {op, type.shape, footprint_, item_, describe};
    Slot &data = slots_[step.operands.back()];
    void *result =
        step.results.empty() ? nullptr : fillResult(step, loads && access.data ? data.scalar : 0);
    MaybeFault fault = loads                  ? memory.load(request, result)
                       : op.is(OpKind::Store) ? memory.store(request, data.elements())
                                              : memory.atomic(request, data.elements(), result);
    if (result && type.isScalar()) out(step).scalar = readElement(result, 0, type.element);
    return check(type, std::move(fault));
  }

  // ---- Faults. ----

  Bits variableOf(const Step &step) { return step.variable ? slotOf(step.variable).scalar : 0; }

  /// As `i = 3`, or `m = 128:256` for a span.
  static std::string describeVariable(const Step &step, Bits bits) {
    std::string text =
        step.variable->name + " = " + formatElement(bits, step.variable->type.element);
    if (!step.op->has(Attr::Span)) return text;
    return fmt::format("{}:{}", text, static_cast<int64_t>(bits + step.op->integer(Attr::Span)));
  }

  /// Empty if no variable has a name.
  std::string describeItem(int64_t item) {
    std::vector<std::string> variables;
    for (; item != kNoItem; item = items_[item].outer) {
      const Step &step = *items_[item].parallel;
      if (step.variable)
        variables.push_back(describeVariable(step, items_[item].ended.value_or(variableOf(step))));
    }
    if (variables.empty()) return "";
    return fmt::format("the work item {}", fmt::join(llvm::reverse(variables), ", "));
  }

  std::string describeMoment(const std::string &element) {
    std::vector<std::string> parts;
    if (const std::string item = describeItem(item_); !item.empty()) parts.push_back("in " + item);
    for (const Step *loop : loops_)
      if (loop->variable)
        parts.push_back("in the iteration " + describeVariable(*loop, variableOf(*loop)));
    if (!element.empty()) parts.push_back("at element " + element + " of the tile");
    return fmt::format("{}", fmt::join(parts, ", "));
  }

  bool check(const Step &step, MaybeFault fault) {
    return check(step.op->result()->type, std::move(fault));
  }

  bool check(const ir::Type &type, MaybeFault fault) {
    if (!fault) return true;
    return fail(std::move(fault->diagnostic), {},
                type.isTile() && fault->position >= 0
                    ? formatIndex(unravel(fault->position, type.shape))
                    : "");
  }

  bool fail(Diagnostic diagnostic, llvm::ArrayRef<ir::Value *> causes = {},
            const std::string &element = "") {
    if (std::string moment = describeMoment(element); !moment.empty())
      diagnostic.notes.insert(diagnostic.notes.begin(), {{}, std::move(moment)});
    noteInputs(diagnostic, causes, [&](const ir::Value *value) -> std::optional<Bits> {
      if (!program_.has(value)) return std::nullopt;
      return slotOf(value).scalar;
    });
    fault_ = std::move(diagnostic);
    return false;
  }

  /// One iteration of a `parallel`; with those round it, a work item.
  struct Item {
    const Step *parallel;
    int64_t outer;
    std::optional<Bits> ended; ///< Its variable, once that has left its slot.
  };
  static constexpr int64_t kNoItem = -1;
  /// Reading the clock costs as much as a short body.
  static constexpr uint64_t kBodiesPerCheck = 16;

  Program program_;
  Device &device_;
  const DeviceCall &call_;
  TilePool pool_;
  std::vector<Slot> slots_;
  Footprint footprint_;
  ProductScratch scratch_;
  std::vector<Item> items_;
  std::vector<const Step *> loops_; ///< Those that are running.
  int64_t item_ = kNoItem;
  uint64_t bodiesRun_ = 0;
  bool accessed_ = false; ///< Whether this item has touched any element.
  std::optional<Diagnostic> fault_;
};

} // namespace

std::optional<Diagnostic> runWorkItems(const ir::Op &grid, llvm::ArrayRef<GridArgument> arguments,
                                       Device &device, const DeviceCall &call) {
  return Executor(grid, arguments, device, call).run();
}

} // namespace tkc::interp
