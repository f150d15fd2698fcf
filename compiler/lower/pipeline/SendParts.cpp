// Sends a computed operand to the issuer in two parts along K. The product of the first three
// quarters then runs while the math role still computes the last.
//
//   tmem_write %t, f(%s)            tmem_write %head, f(%s[:, :96]);  commit %first
//   release %ring             =>    tmem_write %tail, f(%s[:, 96:]);  release %ring
//   acquire %ring                   receive %first;  issue %head, %v;  release %first
//   issue %t, %v                    acquire %ring;   issue %tail, %v
//
// The parts lie where the whole did. The first gets a channel, which borrows its columns.
//
// Needs: the steps between the math role and the issuer. Ensures: nothing more.
#include "ir/Fusion.h"
#include "ir/Mma.h"
#include "layout/Algebra.h"
#include "lower/Lowerings.h"
#include "lower/async/Channels.h"
#include "lower/pipeline/Opportunities.h"

#include "llvm/ADT/SetVector.h"

namespace tkc::passes {
namespace {

using enum OpKind;
using ir::MmaOp;

constexpr int64_t kQuarters = 4;

/// The op that computes an MMA's left operand into tensor memory, if that can be cut; else null.
Op *writeToCut(const GridContext &grid, Op &issue) {
  const MmaOp mma{issue};
  const Value *left = mma.operand(MmaOp::kLeft);
  if (!left->type.isTmem() || left->uses().size() != 2 || !enclosingLoop(issue) ||
      mma.depth(MmaOp::kLeft) % (kQuarters * mma.stepDepth()) != 0)
    return nullptr;
  Op *write = left->uses()[left->uses().front().op == &issue].op;
  if (!write->is(TmemWrite) || write->parent() != issue.parent()) return nullptr;
  const MmaTiling tiling = ir::tilingOf(*write);
  const Op *maker = write->operand(1)->def(), *given = write->next();
  const bool ownRows =
      tiling.rows == grid.mma().rows && tiling.columnParts == 1 && tiling.strips == 1;
  const bool computed = maker && maker->has(ir::kElementwise) && maker->parent() == issue.parent();
  const bool handedOn =
      ir::isChannelStep(*given) && given->operand(0)->def() == ir::channelOf(left);
  return ownRows && computed && handedOn ? write : nullptr;
}

class Sender {
public:
  Sender(const GridContext &grid, Op &issue, Op &write)
      : grid_(grid), issue_(issue), write_(write), whole_(write.operand(0)),
        ring_(*ir::channelOf(whole_)), axis_(MmaOp{issue}.depthDim(MmaOp::kLeft)),
        depth_(whole_->type.shape[axis_]), cut_(depth_ - depth_ / kQuarters) {}

  void run() {
    findWork();
    Op *first = ChannelDeclarer(grid_).channel(stemOf(*whole_) + "_head", mathEnd({ring_}),
                                               Role::Issuer, issue_.location);
    lendColumns(ring_, *first);
    Part head{0, cut_, address(*first, 0, cut_, "_head")},
        tail{cut_, depth_, address(ring_, cut_, depth_, "_tail")};

    Op *given = write_.next(), *taken = write_.previous();
    Builder b(&write_);
    // Over a result this wait ends at once, and in the middle of the work it would only keep the
    // assembler from interleaving that.
    const bool overResult = given->is(Release);
    if (overResult) b.create(Acquire, first->result());
    holdInputs(b, tail);
    compute(b, head);
    if (!overResult) b.create(Acquire, first->result());
    write(b, head);
    b.create(Commit, first->result());

    if (Op *release = releaseOfSum()) given->moveAfter(release);
    b = Builder(given);
    compute(b, tail);
    if (taken->is(Acquire) && taken->operand(0) == ring_.result()) taken->moveBefore(given);
    write(b, tail);

    for (Op *reduce : reductions_) reduceParts(*reduce, head, tail);
    issueParts(*first, head, tail);
    write_.erase();
    for (Op *op : llvm::reverse(work_)) op->erase();
    whole_->def()->erase();
  }

private:
  struct Part {
    int64_t begin, end;
    Value *tmem;
    ir::ValueMap tiles{}; ///< This part of each whole tile.
  };

  /// The elementwise work that only the operand needs, or a reduction behind its product.
  void findWork() {
    llvm::SmallPtrSet<const Op *, 16> work = {&write_};
    llvm::SmallPtrSet<const Op *, 4> late;
    for (Op *op = issue_.next(); op; op = op->next())
      if (op->is(Reduce) && op->integer(Attr::Axis) == axis_) late.insert(op);
    for (Op *op = write_.previous(); op; op = op->previous()) {
      if (!op->has(ir::kElementwise) || op->has(Attr::Vote) ||
          op->result()->type.shape != whole_->type.shape)
        continue;
      const llvm::ArrayRef<ir::Use> uses = op->result()->uses();
      const auto feeds = [&](ir::Use use) { return work.contains(use.op); };
      if (llvm::none_of(uses, feeds) ||
          !llvm::all_of(uses, [&](ir::Use use) { return feeds(use) || late.contains(use.op); }))
        continue;
      work.insert(op);
      work_.insert(work_.begin(), op);
      for (const ir::Use use : uses)
        if (!feeds(use)) reductions_.insert(use.op);
    }
  }

  Value *address(const Op &channel, int64_t begin, int64_t end, const char *suffix) const {
    Type type = whole_->type;
    type.shape[axis_] = end - begin;
    const int64_t inColumn = ir::kColumnBits / bitWidth(type.element);
    const MmaTiling tiling = ir::tilingOf(write_);
    Op *tmem = Builder(whole_->def()).create(Tmem, channel.result(), type);
    tmem->set(Attr::Part, Ints{begin / inColumn, end / inColumn})
        .set(Attr::Stride,
             whole_->def()->integer(Attr::Stride, ring_.integer(Attr::Columns) /
                                                      (tiling.rowParts * tiling.slabs)));
    tmem->result()->name = stemOf(*whole_) + suffix + "_columns";
    return tmem->result();
  }

  Type typeIn(const Part &part, Type type) const {
    Ints starts(2, 0);
    starts[axis_] = part.begin;
    type.shape[axis_] = part.end - part.begin;
    return type.withLayout(*sliced(*type.layout, starts, {1, 1}, type.shape));
  }

  Value *tileIn(Builder &b, Part &part, Value *whole) const {
    if (!whole->type.isTile()) return whole;
    Value *&tile = part.tiles[whole];
    if (tile) return tile;
    Ints starts(2, 0);
    starts[axis_] = part.begin;
    const Type type = typeIn(part, whole->type);
    tile = b.slice(whole, starts, type.shape);
    tile->type = type;
    return tile;
  }

  /// A tile keeps all its registers while any of it is needed. So the last part takes a copy, which
  /// costs no instruction.
  void holdInputs(Builder &b, Part &part) const {
    for (const Op *op : work_)
      for (Value *input : op->operands()) {
        if (!input->type.isTile() || part.tiles.contains(input) ||
            (input->def() &&
             (ir::isView(*input->def()) || llvm::is_contained(work_, input->def()))))
          continue;
        Value *view = tileIn(b, part, input);
        Value *copy = b.create(Bitcast, view, view->type)->set(Attr::Unfused, 1).result();
        copy->name = input->name.empty() ? "" : input->name + "_tail";
        part.tiles[input] = copy;
      }
  }

  void compute(Builder &b, Part &part) const {
    for (const Op *op : work_) {
      b.location = op->location;
      for (Value *operand : op->operands()) tileIn(b, part, operand);
      b.clone(*op, part.tiles)->result()->type = typeIn(part, op->result()->type);
    }
    b.location = write_.location;
  }

  void write(Builder &b, Part &part) const {
    MmaTiling tiling = ir::tilingOf(write_);
    tiling.columns = tiling.span = part.end - part.begin;
    MmaOp{*b.create(TmemWrite, {part.tmem, tileIn(b, part, write_.operand(1))})}.setTiling(tiling);
  }

  /// If the math role changes the sum first, the last part waits for that, since the first part's
  /// product must.
  Op *releaseOfSum() const {
    const Op *sum = ir::channelOf(issue_.operand(MmaOp::kAccumulator));
    Op *release = nullptr;
    for (Op *op = write_.next(); op != &issue_; op = op->next())
      if (op->is(Release) && op->operand(0)->def() == sum && sum != &ring_) release = op;
    return release;
  }

  static void reduceParts(Op &reduce, Part &head, Part &tail) {
    Builder b(&reduce);
    Value *first = b.clone(reduce, head.tiles)->result();
    Value *last = b.clone(reduce, tail.tiles)->result();
    reduce.replaceWith(b.value(ir::combineOf(reduce), {first, last}, first->type));
  }

  void issueParts(const Op &first, const Part &head, const Part &tail) const {
    Op *taken = issue_.previous();
    while (!ir::isChannelStep(*taken) || taken->operand(0) != ring_.result())
      taken = taken->previous();
    Builder b(&issue_);
    ir::ValueMap map = {{whole_, head.tmem}};
    ir::setRole(*b.create(Receive, first.result()), Role::Issuer);
    b.clone(issue_, map);
    ir::setRole(*b.create(Release, first.result()), Role::Issuer);
    issue_.setOperand(MmaOp::kLeft, tail.tmem);
    issue_.setOperand(MmaOp::kFilled, b.constant(ElementType::Bool, 1));
    taken->moveBefore(&issue_);
  }

  const GridContext &grid_;
  Op &issue_, &write_;
  Value *whole_;
  Op &ring_;
  int axis_;
  int64_t depth_, cut_;
  llvm::SmallVector<Op *> work_; ///< In order.
  llvm::SmallSetVector<Op *, 2> reductions_;
};

} // namespace

bool canSendParts(const GridContext &grid) {
  return llvm::any_of(ir::collect(grid.body(), Issue),
                      [&](Op *issue) { return writeToCut(grid, *issue); });
}

void sendParts(GridContext &grid) {
  if (!grid.schedule.operandsInParts) return;
  for (Op *issue : ir::collect(grid.body(), Issue))
    if (Op *write = writeToCut(grid, *issue)) Sender(grid, *issue, *write).run();
}

} // namespace tkc::passes
