// The types and attributes of each op of LoweredOps.def.
#include "ir/Channel.h"
#include "ir/Mma.h"
#include "ir/verify/Checks.h"
#include "ir/verify/Rules.h"
#include "layout/SortNetwork.h"

#include "llvm/ADT/STLExtras.h"

namespace tkc::ir {
namespace {

class LoweredRules : public Rules {
public:
  explicit LoweredRules(const Op &op) : Rules(op) {}

  std::string broken() {
    check();
    return std::move(problem_);
  }

private:
  using Kind = Type::Kind;

  size_t count() const { return op_.operands().size(); }
  bool counts(size_t least, size_t most) {
    return need(least <= count() && count() <= most, "has too few or too many operands");
  }
  bool takes(size_t index, Kind kind, std::string_view problem) {
    return need(in(index).kind == kind, problem);
  }
  bool takesChannel(size_t index = 0) {
    return need(op_.operand(index)->definedBy(OpKind::Channel), "takes a channel");
  }
  bool positive(Attr attr) {
    return has(attr) && need(op_.integer(attr) > 0, "has a count below 1");
  }
  bool natural(Attr attr) {
    return has(attr) && need(op_.integer(attr) >= 0, "has a negative count");
  }
  bool namesCounter() {
    return need(in().isTensor() && in().element == kI32 && in().rank() == 1, "takes counters") &&
           is("a position", in(1), kI32);
  }
  bool hasTiling() {
    constexpr size_t kFields = 8;
    const llvm::ArrayRef<int64_t> tiling = op_.integers(Attr::Tiling);
    return need(tiling.size() == kFields, "needs eight numbers as its {tiling}");
  }

  bool check() {
    using enum OpKind;
    switch (op_.kind) {
    case TensorMap: return tensorMap();
    case Estimate: return is("a time", in(), kF32);
    case Undefined: return need(isData(out()), "gives a scalar or a tile");
    case Fma:
      return need(out().isTile() && isFloat(out().element) &&
                      llvm::all_equal({out(), in(0), in(1), in(2)}),
                  "takes and gives tiles of one float type");
    case Bitonic: return bitonic();
    case Convert: return need(in().isTile(), "takes a tile") && gives(in().element, in().shape);
    case Shuffle: return shuffle();
    case SumShares:
      return need(
          out().isTile() && bitWidth(out().element) == 32 && positive(Attr::Shares) &&
              (op_.has(Attr::Owners) ? in().isShared() && positive(Attr::Owners) : in() == out()),
          "takes a tile of words or, with {owners}, a slot; and has {shares}");
    case SendShare:
      return need(in(0).isShared() && channelOf(op_.operand(0)) && in(1).isTile() &&
                      positive(Attr::Shares) && positive(Attr::Owners),
                  "takes a slot and a tile, and has {shares} and {owners}");
    case AnyInWarp:
      return need(in().isTile() && in().element == ElementType::Bool &&
                      out() == Type::scalar(kBool),
                  "takes a tile of bools, and gives one");
    case Piece:
      return need(in().isTile() && out().isTile() && in().element == out().element &&
                      std::ssize(op_.integers(Attr::Starts)) == in().rank(),
                  "takes a tile, and gives the part of it at {starts}");
    case Touch: return takes(0, Kind::Tile, "takes a tile");
    case Prefetch:
      return accessOperands(true) && indexes(Shape(op_.integers(Attr::Box))) &&
             positive(Attr::Threads);
    case Alloc:
      return counts(0, 1) && (count() == 0 || takesChannel()) &&
             need(out().isShared(), "gives shared memory");
    case Slot: return address() && slotIndex();
    case Subview: return address() && staysInPart();
    case Read: return moves(out()) && reaches(0, false);
    case Lookup:
      return need(in().isShared() && !in().sharedLayout->swizzled() && !channelOf(op_.operand(0)),
                  "reads a dense buffer that is no channel's") &&
             need(out().isTile() && out().element == in().element &&
                      in(1) == out().withElement(kI32),
                  "takes i32 positions, and gives a tile of its buffer's type in their layout");
    case Write: return moves(in(1)) && reaches(0, true);
    case Accumulate: return accumulate();
    case Copy: return copy();
    case CopyWait:
    case TmaWait: return natural(Attr::Pending);
    case TmaLoad:
    case TmaStore: return tma();
    case Mma:
      return counts(2, 5) && matrixOperands() && mmaResult() &&
             need(!op_.has(Attr::Interleaved) || in(MmaOp::kLeft).isTile(),
                  "interleaves only rows that lie in registers");
    case Await:
      return natural(Attr::Pending) && counts(op_.results().size(), SIZE_MAX) &&
             match("results", op_.results(), op_.operands().take_front(op_.results().size()));
    case Tmem:
      return counts(0, 2) && need(out().isTmem(), "gives tensor memory") &&
             (count() == 0 || (takesChannel() && namesSlot(count() == 2 && in(1).isSlot()))) &&
             (!op_.has(Attr::Part) || part());
    case TmemRead:
      return counts(1, 2) && (op_.has(Attr::Overlap) ? edge() : inColumns(out())) &&
             reaches(0, false) && (count() == 1 || takesEdge());
    case TmemWrite: return counts(2, 3) && inColumns(in(1));
    case Issue:
      return need(count() == 4 || count() == 7, "takes 4 operands, or 7 with scales") &&
             matrixOperands() && hasTiling() && takes(2, Kind::Tmem, "adds into tensor memory") &&
             need(!in(MmaOp::kLeft).isTile() && in(MmaOp::kRight).isShared(),
                  "takes no operand from registers") &&
             fitsColumns(MmaOp::kAccumulator) && namesGroup(channelOf(op_.operand(2))) &&
             (!in(MmaOp::kLeft).isTmem() || namesGroup(channelOf(op_.operand(MmaOp::kLeft)))) &&
             fillsPart(MmaOp::kLeft, depthOf(MmaOp::kLeft)) &&
             is("a flag", in(MmaOp::kFilled), kBool);
    case Channel: return channel();
    case Acquire: return takesSlot(Kind::EmptySlot);
    case Receive:
    case Peek: return takesSlot(Kind::FullSlot);
    case Commit: return givesSlotUp(Kind::EmptySlot);
    case Release: return givesSlotUp(Kind::FullSlot);
    case NoSlot: return need(out().isSlot(), "gives a slot");
    case Drain: return takesChannel();
    case Relay: return relay();
    case CtaIndex:
    case CtaCount:
    case ClusterCtas:
    case WarpIndex: return gives(kI32);
    case Claim: return takes(0, Kind::Tensor, "takes a counter") && gives(kI32);
    case Meet:
      return need(llvm::all_of(op_.operands(),
                               [](const Value *operand) { return operand->type.isTensor(); }),
                  "takes tensors");
    case GroupFailed:
      return need(constantInt(op_.operand(0)) == 1 && out() == Type::tensor(kI32, {1}),
                  "takes 1, and gives a tensor of one i32");
    case LeaveIfFailed: return need(op_.operand(0)->definedBy(GroupFailed), "takes `group_failed`");
    case CountItem: return namesCounter();
    case AwaitCount:
      return namesCounter() && is("a position", in(2), kI32) && is("a count", in(3), kI32) &&
             takes(4, Kind::Tensor, "guards a tensor");
    case Task:
    case RoleBody: return warps();
    default: return true;
    }
  }

  bool shuffle() {
    const int64_t axis = op_.integer(Attr::Axis, -1);
    if (!need(in().isTile() && out().rank() == in().rank() && axis >= 0 && axis < in().rank(),
              "takes a tile, and one of its dims as the {axis}"))
      return false;
    Shape shape = in().shape;
    shape[axis] = out().shape[axis];
    return natural(Attr::Offset) && gives(in().element, shape);
  }

  bool bitonic() {
    const int64_t axis = op_.integer(Attr::Axis, -1);
    const llvm::ArrayRef<int64_t> steps = op_.integers(Attr::Steps);
    if (!need(in().layout && out().layout && in().element == out().element &&
                  (in().element == ElementType::U32 || in().element == ElementType::U64) &&
                  in().layout->registers() == out().layout->registers(),
              "takes and gives unsigned keys, in the same registers") ||
        !need(axis >= 0 && axis < out().rank() && steps.size() == op_.integers(Attr::Runs).size(),
              "needs an {axis}, and one of {runs} for each of {steps}"))
      return false;
    const auto staysInWarp = [&](int64_t step) {
      return placeOfStep(*out().layout, static_cast<int>(axis), step).has_value();
    };
    return need(llvm::all_of(steps, staysInWarp), "has a step that no register or lane takes");
  }

  // ---- Shared memory. ----

  bool accumulate() {
    return need(in().isShared() && in().rank() == 1 && in(1).isTile(),
                "takes a shared vector, and tiles") &&
           is("an index", in(1), kI32, in(1).shape) && has(Attr::Combine) &&
           is("a value", in(2), in().element, in(1).shape) &&
           is("a mask", in(3), kBool, in(1).shape) && reaches(0, true);
  }

  bool address() {
    return need(in().isShared() && out().isShared(), "takes and gives shared memory") &&
           natural(Attr::Bytes);
  }

  /// Each warp has its own part of the outgoing buffer.
  bool staysInPart() {
    const Op *part = op_.operand(0)->definedBy(OpKind::Slot);
    const int64_t begin = op_.integer(Attr::Bytes);
    return !part || !allocOf(op_.result())->has(Attr::Outgoing) ||
           need(begin % out().sharedLayout->alignment() == 0 &&
                    begin + slotBytes(op_.result()) <= part->integer(Attr::Bytes),
                "is not aligned, or leaves its warp's part of the buffer");
  }

  bool slotIndex() {
    const bool opensRing = op_.operand(0)->definedBy(OpKind::Alloc) && channelOf(op_.operand(0));
    if (!opensRing) return need(in(1).isScalar() && isInteger(in(1).element), "takes an integer");
    return need(in(1).isSlot(), "reaches a channel's buffer only through one of its slots") &&
           need(op_.integer(Attr::Bytes) == slotBytes(op_.operand(0)),
                "has other {bytes} than its buffer");
  }

  /// A channel's buffer is written through an empty slot, and read through a full one.
  bool reaches(size_t index, bool writes) {
    const Value *address = op_.operand(index), *slot = slotOf(address);
    if (!slot)
      return need(!address->type.isShared() || !channelOf(address),
                  "uses a channel's buffer without a slot");
    return need((slot->type.kind == Kind::EmptySlot) == writes,
                writes ? "writes to a slot that was not acquired"
                       : "reads a slot that was not received");
  }

  bool moves(const Type &tile) {
    const auto fitsRank = [&](Attr attr) {
      return !op_.has(attr) || std::ssize(op_.integers(attr)) == tile.rank();
    };
    return need(in().isShared() && tile.isTile() && in().element == tile.element &&
                    in().rank() == tile.rank() && fitsRank(Attr::Starts) && fitsRank(Attr::Steps),
                "moves a tile of its buffer's type and rank");
  }

  bool copy() {
    return accessOperands(false) && takes(count() - 1, Kind::Shared, "fills shared memory") &&
           indexes(in(count() - 1).shape) && reaches(count() - 1, true) &&
           positive(Attr::Threads) && positive(Attr::Vector);
  }

  bool tensorMap() {
    if (!takes(0, Kind::Tensor, "takes a tensor")) return false;
    const llvm::ArrayRef<int64_t> axes = op_.integers(Attr::Axes), box = op_.integers(Attr::Box),
                                  steps = op_.integers(Attr::Steps);
    bool listsAll = std::ssize(axes) == in().rank() && box.size() == axes.size();
    for (int64_t axis = 0; axis < in().rank(); ++axis) listsAll &= llvm::is_contained(axes, axis);
    const int64_t ragged = op_.integer(Attr::Ragged);
    return need(listsAll && *llvm::min_element(box) > 0 && ragged >= 0 && ragged < in().rank(),
                "needs each axis once in {axes}, with a side in {box}") &&
           need(steps.empty() || (steps.size() == box.size() && *llvm::min_element(steps) > 0),
                "needs a positive one of {steps} for each axis") &&
           need(out().kind == Kind::TensorMap, "gives a tensor map");
  }

  bool tma() {
    const bool loads = op_.is(OpKind::TmaLoad);
    if (!counts(loads ? 6 : 3, SIZE_MAX) ||
        !need(op_.operand(0)->definedBy(OpKind::TensorMap), "takes a tensor map") ||
        !takes(1, Kind::Shared, "takes shared memory") || !reaches(1, loads))
      return false;
    const TmaOp box{op_};
    for (const Value *coordinate : box.coordinates())
      if (!is("a coordinate", coordinate->type, kI32)) return false;
    return !loads ||
           (need(box.channel()->def() && box.channel()->def() == channelOf(box.shared()) &&
                     box.slot() == slotOf(box.shared()),
                 "must signal the slot that it fills") &&
            is("a flag", box.readOnce()->type, kBool));
  }

  // ---- Matrix instructions. ----

  bool matrixOperands() {
    const llvm::ArrayRef<int64_t> dims = op_.integers(Attr::Dims);
    if (!need(dims.size() == 3 &&
                  llvm::all_of(dims, [](int64_t dim) { return dim == 0 || dim == 1; }),
              "needs three {dims} of 0 or 1") ||
        (op_.has(Attr::Tiling) && !hasTiling()))
      return false;
    for (const size_t side : {MmaOp::kLeft, MmaOp::kRight})
      if (!need(in(side).rank() == 2 && !in(side).isTensor(), "takes two matrices") ||
          !reaches(side, false))
        return false;
    return true;
  }

  bool mmaResult() {
    return need(out().isTile() && out().rank() == 2, "gives a matrix") &&
           (count() <= MmaOp::kAccumulator ||
            is("an accumulator", in(MmaOp::kAccumulator), out().element, out().shape));
  }

  bool part() {
    const llvm::ArrayRef<int64_t> part = op_.integers(Attr::Part);
    return need(count() == 1 && part.size() == 2 && 0 <= part[0] && part[0] < part[1] &&
                    part[1] <= op_.integer(Attr::Stride) &&
                    part[0] * kColumnBits / 8 % kMmaStepBytes == 0,
                "needs a {part} that starts at a step along K, and ends within its {stride}");
  }

  /// A part has the columns that it says, and an MMA finds as much of K in its right operand.
  bool fillsPart(size_t index, int64_t depth) {
    const llvm::ArrayRef<int64_t> part = partOf(op_.operand(index));
    if (part.size() != 2) return true;
    const int64_t inColumn = kColumnBits / bitWidth(in(index).element);
    return need((part[1] - part[0]) * inColumn == depth, "has other columns than its {part}") &&
           need(!op_.is(OpKind::Issue) || part[1] * inColumn <= depthOf(MmaOp::kRight),
                "takes a {part} that lies beyond its right operand");
  }

  int64_t depthOf(size_t side) const { return in(side).shape[op_.integers(Attr::Dims)[side]]; }

  bool edge() {
    const Op *channel = in().isTmem() ? channelOf(op_.operand(0)) : nullptr;
    const int64_t overlap = op_.integer(Attr::Overlap);
    return need(count() == 1 && channel && ChannelOp{*channel}.overlap() == overlap && overlap > 0,
                "needs the {overlap} of its channel") &&
           hasTiling() &&
           need(out().isTile() && out().element == in().element && out().layout &&
                    out().layout->registers() == overlap &&
                    overlap <= tilingOf(op_).strips * tilingOf(op_).columns,
                "gives each thread so many of its own columns");
  }

  bool takesEdge() {
    const Op *edge = op_.operand(1)->definedBy(OpKind::TmemRead);
    return need(edge && edge->has(Attr::Overlap) && edge->operand(0) == op_.operand(0),
                "takes the edge of the slot that it reads");
  }

  bool inColumns(const Type &tile) {
    return need(in().isTmem() && tile.isTile() && in().element == tile.element &&
                    in().shape == tile.shape,
                "moves a tile of the type of its tensor memory") &&
           hasTiling() && fitsColumns(0) && fillsPart(0, tilingOf(op_).allColumns());
  }

  bool fitsColumns(size_t index) {
    const Op *channel = channelOf(op_.operand(index));
    const MmaTiling tiling = tilingOf(op_);
    const int64_t slab = tiling.allColumns() * bitWidth(in(index).element) / kColumnBits;
    if (!channel) return true;
    const int64_t stride = op_.operand(index)->def()->integer(Attr::Stride, slab),
                  groups = ChannelOp{*channel}.groups();
    return need(slab <= stride &&
                    stride <= channel->integer(Attr::Columns) / (tiling.rowParts * tiling.slabs),
                "needs more {columns} than a slot of its channel has") &&
           need(groups == 1 || (tiling.rowParts == groups && tiling.columnParts == 1),
                "must give each of its channel's {groups} rows of its own");
  }

  /// Only the issuer says whose barriers or rows it means, and only where each group has its own.
  bool namesGroup(const Op *channel) {
    const int64_t groups = channel ? ChannelOp{*channel}.groups() : 1,
                  group = op_.integer(Attr::Group, -1);
    return groups > 1 && roleOf(op_) == Role::Issuer
               ? need(0 <= group && group < groups,
                      "needs one of its channel's {groups} as {group}")
               : need(!op_.has(Attr::Group), "has a {group} that its role or its channel lacks");
  }

  // ---- Channels and roles. ----

  bool channel() {
    constexpr int64_t kMostGroups = 8;
    const llvm::ArrayRef<int64_t> arrivals = op_.integers(Attr::Arrivals);
    return need(out().kind == Kind::Channel, "gives a channel") && positive(Attr::Stages) &&
           counts(0, 1) && (count() == 0 || borrowsColumns()) &&
           need(!op_.has(Attr::Overlap) ||
                    (op_.integer(Attr::Stages) == 2 && op_.integer(Attr::Overlap) > 0 &&
                     op_.integer(Attr::Overlap) < op_.integer(Attr::Columns)),
                "may {overlap} only two slots, by a part of their {columns}") &&
           need(RoleSet(op_.integer(Attr::From)).members().size() == 1 &&
                    op_.integer(Attr::To) != 0,
                "needs one role {from} which it goes {to} others") &&
           need(!op_.has(Attr::Arrivals) || arrivals.size() == 2, "needs two {arrivals}") &&
           (!op_.has(Attr::Multicast) || positive(Attr::Multicast)) &&
           (!op_.has(Attr::Groups) ||
            (positive(Attr::Groups) &&
             need(op_.integer(Attr::Groups) <= kMostGroups && op_.has(Attr::Columns),
                  "may have up to 8 {groups}, in tensor memory")));
  }

  bool borrowsColumns() {
    if (!takesChannel()) return false;
    const Op &lender = *op_.operand(0)->def();
    return need(lender.operands().empty() && lender.has(Attr::Columns) &&
                    lender.integer(Attr::Columns) == op_.integer(Attr::Columns) &&
                    op_.integer(Attr::Stages) == 1,
                "may borrow only one slot's {columns}, from a channel that has its own");
  }

  bool namesSlot(bool named) {
    return need(named || ChannelOp::of(op_).stages() == 1,
                "must name its slot, since the ring has several");
  }

  bool takesSlot(Kind kind) {
    const bool named = !op_.results().empty();
    return takesChannel() && namesSlot(named) && namesGroup(op_.operand(0)->def()) &&
           need(!named || (op_.results().size() == 1 && out().kind == kind),
                kind == Kind::EmptySlot ? "gives an empty slot" : "gives a full slot");
  }

  bool givesSlotUp(Kind kind) {
    return counts(1, 2) && takesChannel() && namesSlot(count() == 2) &&
           namesGroup(op_.operand(0)->def()) &&
           (count() == 1 ||
            takes(1, kind, kind == Kind::EmptySlot ? "takes an empty slot" : "takes a full slot"));
  }

  bool relay() {
    return counts(2, 3) && takesChannel() &&
           need(op_.operand(1)->definedBy(OpKind::Alloc) &&
                    channelOf(op_.operand(1)) == op_.operand(0)->def() &&
                    op_.integer(Attr::Bytes) == slotBytes(op_.operand(1)),
                "takes its channel's buffer, and the {bytes} of that") &&
           gives(kI32) && (count() == 2 || is("a value", in(2), kI32)) &&
           need(!op_.has(Attr::Cancels) || count() == 2, "takes no value if it {cancels}");
  }

  bool warps() {
    const llvm::ArrayRef<int64_t> warps = op_.integers(Attr::Warps);
    return need(warps.size() == 3 && warps[0] >= 0 && 0 < warps[2] && warps[2] <= warps[1],
                "needs {warps}: its first, their number, and how many are active") &&
           match("yielded values", op_.body().back()->operands(), {}) &&
           (op_.is(OpKind::RoleBody) || has(Attr::Role));
  }
};

} // namespace

std::string brokenLoweredRule(const Op &op) { return LoweredRules(op).broken(); }

} // namespace tkc::ir
