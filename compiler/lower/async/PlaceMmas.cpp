// Moves each MMA's result, and a left operand that is in registers, to tensor memory.
//
//   %c = mma %a, %b, %acc   =>   tmem_write %t, %acc      unless %t holds it already
//                                issue %a, %b, %t, %filled
//                                %c = tmem_read %t        dropped if only MMAs use it
//
// In place of a sum, a loop or branch passes on only whether its buffer is filled: zeros are never
// written before an MMA, which overwrites instead. Each read then sinks to its first use.
//
// A computed operand may overwrite a result that it is made from, and so need no columns of its
// own.
//
// Needs: channels for the loads. Ensures: with tensor memory, no `mma` is left, and each buffer
// there has a channel that `hand-over` gives its steps.
#include "analysis/Liveness.h"
#include "analysis/Slice.h"
#include "ir/Fusion.h"
#include "ir/Mma.h"
#include "lower/Lowerings.h"
#include "lower/async/Channels.h"
#include "lower/async/Residence.h"
#include "lower/async/StreamVectors.h"
#include "lower/place/LayoutSolver.h"
#include "lower/place/Tasks.h"
#include "targets/Fragments.h"
#include "targets/TensorInstruction.h"

namespace tkc::passes {
namespace {

using enum OpKind;
using ir::MmaOp;

Type inColumns(const Type &tile) { return {Type::Kind::Tmem, tile.element, tile.shape}; }

class Placer {
public:
  explicit Placer(const GridContext &grid)
      : grid_(grid), residence_(grid), declarer_(grid), item_(grid.item().front()),
        no_(item_.constant(ElementType::Bool, 0)), yes_(item_.constant(ElementType::Bool, 1)) {
    llvm::DenseMap<size_t, Op *> channels;
    for (const Residence::Chain &chain : residence_.chains()) {
      const Value *result = chain.product->result();
      const std::string name = result->name.empty() ? "product" : result->name;
      Op *&channel = channels[chain.buffer];
      if (!channel)
        channel = declarer_.channel(name, Role::Issuer, ownerOfMma(grid.schedule, *chain.product),
                                    chain.product->location);
      homes_.push_back(newHome(*channel, result->type, MmaOp{*chain.product}.tiling(), name));
    }
  }

  void run() {
    Contents contents;
    visit(grid_.item(), contents);
  }

private:
  struct Home {
    Value *tmem;
    MmaTiling tiling;

    Op *channel() const { return ir::channelOf(tmem); }
  };
  /// The tile that a buffer holds; or, unless `filled`, that is zeros which it does not hold.
  struct Content {
    Value *tile = nullptr, *filled = nullptr;
  };
  using Contents = llvm::DenseMap<const Op *, Content>;
  using Residents = llvm::SmallVector<std::pair<size_t, Home>>;

  Home newHome(Op &channel, const Type &tile, const MmaTiling &tiling, const std::string &name) {
    channel.set(Attr::Columns,
                std::max(channel.integer(Attr::Columns),
                         tiling.rowParts * tiling.slabs * slabColumns(tiling, tile.element)));
    item_.location = channel.location;
    Value *tmem = item_.value(Tmem, channel.result(), inColumns(tile));
    tmem->name = name + "_columns";
    return {tmem, tiling};
  }

  static Op *access(Builder &b, OpKind kind, const Home &home, Value *operand,
                    llvm::ArrayRef<Type> results = {}) {
    Op *op = b.create(kind, {home.tmem, operand}, results);
    MmaOp{*op}.setTiling(home.tiling);
    return op;
  }

  /// Makes the buffer stand for `tile`, or for zeros if that is null. Gives whether it is filled.
  Value *ensure(Builder b, const Home &home, Value *tile, Contents &contents) const {
    Content &content = contents[home.channel()];
    if (tile && content.tile == tile) return content.filled;
    if (!tile || ir::constantBits(tile) == Bits{0}) return no_;
    Op *write = access(b, TmemWrite, home, tile);
    if (Op *scale = tile->def();
        scale && scale->has(Attr::Vote) && scale->operand(0) == content.tile) {
      scale->unset(Attr::Vote);
      write->addOperand(scale->operand(1)->def()->operand(0));
    }
    content = {tile, yes_};
    return yes_;
  }

  /// Gives `value`'s users the buffer's tile. Until dead reads are gone, each keeps its `filled`.
  static void readInstead(Builder b, Value *value, const Type &type, const Home &home,
                          Value *filled, Contents &contents) {
    Value *tile = access(b, TmemRead, home, filled, type)->result();
    tile->name = value->name;
    value->replaceUsesIf(tile, [&](ir::Use use) { return use.op != tile->def(); });
    contents[home.channel()] = {tile, filled};
  }

  void visit(const Block &block, Contents &contents) {
    for (Op *op : block.snapshot()) {
      if (op->is(Mma))
        issue({*op}, contents);
      else if (residence_.multiplies(*op))
        visitNested(*op, contents);
    }
  }

  /// The home of a result that `operand` is made from, and may overwrite; else null.
  const Home *resultUnder(const Value &operand, const MmaTiling &tiling) {
    if (!grid_.schedule.operandsOverResults || !operand.def()) return nullptr;
    const Block &block = *operand.block();
    llvm::SmallVector<Op *> users;
    for (const ir::Use use : operand.uses())
      if (use.op->is(Mma)) users.push_back(use.op);
    const Op *lastUser = extentIn(block, users).second;
    llvm::SmallPtrSet<const Value *, 16> sources = {&operand};
    for (const Op *op = operand.def(); op; op = op->previous()) {
      if (llvm::none_of(op->results(), [&](const Value *made) { return sources.contains(made); }))
        continue;
      if (!op->is(TmemRead)) {
        sources.insert_range(inputsOf(*op));
        continue;
      }
      const Home *home =
          &*llvm::find_if(homes_, [&](const Home &each) { return each.tmem == op->operand(0); });
      if (coversOwnColumns(*home, tiling, operand.type.element) && isIdle(*home, *op, *lastUser) &&
          overlaid_.insert(op).second)
        return home;
    }
    return nullptr;
  }

  /// Whether each warp would write only the lanes and columns from which it has read the result.
  static bool coversOwnColumns(const Home &home, const MmaTiling &tiling, ElementType element) {
    const MmaTiling &result = home.tiling;
    return result.columnParts == 1 && tiling.columnParts == 1 && result.rows == tiling.rows &&
           result.slabs == tiling.slabs &&
           slabColumns(tiling, element) <= slabColumns(result, home.tmem->type.element);
  }

  /// Whether nothing adds to the result that `read` gives, and no other takes its buffer until
  /// `last` has run.
  bool isIdle(const Home &home, const Op &read, const Op &last) const {
    const auto usesBuffer = [&](const Op &op) {
      return llvm::any_of(residentsOf(op), [&](const auto &resident) {
        return resident.second.channel() == home.channel();
      });
    };
    const auto members = llvm::count_if(ir::collect(grid_.item()), [&](const Op *op) {
      return llvm::any_of(residentsOf(*op),
                          [&](const auto &resident) { return resident.second.tmem == home.tmem; });
    });
    bool idle = members == 1;
    for (const Op *op = &read; op != last.next(); op = op->next()) {
      const bool madeIt = op->is(Mma) && homes_[*residence_.chainOf(*op)].tmem == home.tmem;
      idle &= madeIt || !ir::isOrHolds(*op, usesBuffer);
    }
    return idle;
  }

  Value *leftOperand(const MmaOp &mma) {
    Value *tile = mma.operand(MmaOp::kLeft);
    if (!tile->type.isTile()) return tile;
    Value *&written = operands_[tile];
    if (written) return written;
    const auto tilings = operandTilings(grid_, mma);
    const MmaTiling *tiling = llvm::find_if(tilings, [&](const MmaTiling &candidate) {
      return operandLayout(grid_, mma, candidate) == *tile->type.layout;
    });
    const std::string name = describe(tile);
    const Home *under = resultUnder(*tile, *tiling);
    Op *channel = under ? under->channel()
                        : declarer_.channel(name, ownerOfMma(grid_.schedule, mma.op), Role::Issuer,
                                            mma.op.location);
    const Home home = newHome(*channel, tile->type, *tiling, name);
    if (under)
      home.tmem->def()->set(Attr::Stride, slabColumns(under->tiling, under->tmem->type.element));
    Builder b = grid_.variables().back()->defines(tile) ? afterDefinition(tile) : item_;
    b.location = mma.op.location;
    access(b, TmemWrite, home, tile);
    return written = home.tmem;
  }

  bool takesWideSteps(const MmaOp &mma) const {
    constexpr int64_t kWideBytes = 2 * kMmaStepBytes;
    const auto suits = [&](size_t side) {
      const Type &type = mma.operand(side)->type;
      return type.isShared() && type.sharedLayout->panelBytes >= kWideBytes &&
             mma.depth(side) * bitWidth(type.element) % (8 * kWideBytes) == 0;
    };
    return grid_.schedule.wideSteps && bitWidth(mma.operand(0)->type.element) <= 8 &&
           mma.tiling().rows == grid_.mma().rows && suits(MmaOp::kLeft) && suits(MmaOp::kRight);
  }

  void issue(const MmaOp &mma, Contents &contents) {
    Op &op = mma.op;
    const Home &home = homes_[*residence_.chainOf(op)];
    Builder b(&op);
    Values operands = {leftOperand(mma), mma.operand(MmaOp::kRight), home.tmem,
                       ensure(b, home, mma.accumulator(), contents)};
    if (mma.scales(MmaOp::kLeft)) {
      int64_t atoms = 0;
      for (const size_t side : {MmaOp::kLeft, MmaOp::kRight}) {
        operands.push_back(mma.scales(side));
        atoms += operands.back()->type.elements() / (kAtomRows * kAtomScales);
      }
      Op *columns = b.create(Tmem, {}, inColumns(operands.back()->type));
      columns->set(Attr::Columns, atoms * kAtomColumns).result()->name = "scales_columns";
      operands.push_back(columns->result());
    }
    Op *issued = b.create(Issue, operands);
    issued->attrs = op.attrs;
    ir::setRole(*issued, Role::Issuer);
    const MmaTiling tiling = mma.tiling();
    if (takesWideSteps(mma)) issued->set(Attr::StepBytes, 2 * kMmaStepBytes);
    if (grid_.schedule.collector && tiling.rowParts * tiling.slabs > 1 &&
        tiling.rows == grid_.mma().rows)
      issued->set(Attr::Collect, 1);
    readInstead(b, op.result(), op.result()->type, home, yes_,
                contents); // The mma stays, dead, since `residence_` knows it.
  }

  /// The results that stay in tensor memory: at most one in each buffer.
  Residents residentsOf(const Op &op) const {
    Residents residents;
    for (size_t index = 0; index < op.results().size(); ++index)
      if (const std::optional<size_t> chain = residence_.chainOf(op, index);
          chain && llvm::none_of(residents, [&](const auto &other) {
            return other.second.channel() == homes_[*chain].channel();
          }))
        residents.emplace_back(index, homes_[*chain]);
    return residents;
  }

  void visitNested(Op &op, Contents &contents) {
    const Residents residents = residentsOf(op);
    llvm::SmallVector<const Op *> changed;
    ir::walk(op, [&](const Op &nested) {
      for (const auto &[index, home] : residentsOf(nested)) changed.push_back(home.channel());
    });
    const auto forget = [&] {
      for (const Op *channel : changed) contents.erase(channel);
    };

    if (op.is(For))
      for (const auto &[index, home] : residents) {
        const Carried carried{&op, index};
        carried.setInitial(ensure(Builder(&op), home, carried.initial(), contents));
      }
    if (!op.is(If)) forget();
    for (const Block *block : op.blocks()) {
      Contents inside = contents;
      if (op.is(For))
        for (const auto &[index, home] : residents)
          becomeFlag(Builder(block->front()), Carried{&op, index}.argument(), home, inside);
      visit(*block, inside);
      Op *end = block->back();
      for (const auto &[index, home] : residents)
        end->setOperand(index, ensure(Builder(end), home, end->operand(index), inside));
    }
    forget();
    for (const auto &[index, home] : residents)
      becomeFlag(Builder::after(&op), op.result(index), home, contents);
  }

  static void becomeFlag(const Builder &b, Value *value, const Home &home, Contents &contents) {
    const Type tile = std::exchange(value->type, Type::scalar(ElementType::Bool));
    readInstead(b, value, tile, home, value, contents);
    value->name += "_filled";
  }

  const GridContext &grid_;
  const Residence residence_;
  ChannelDeclarer declarer_;
  Builder item_;
  Value *no_, *yes_;
  std::vector<Home> homes_; ///< Of each chain.
  ir::ValueMap operands_;
  llvm::SmallPtrSet<const Op *, 4> overlaid_; ///< The reads of results that operands overwrite.
};

/// A flag that every iteration sets follows from the iteration number. The math role then need not
/// run the loop to learn it.
void solveFlags(Op &loop) {
  for (const Carried carried : Carried::all(loop)) {
    if (carried.result()->type != Type::scalar(ElementType::Bool) ||
        ir::constantInt(carried.next()) != 1 || (loop.has(Attr::Exits) && carried.index == 0))
      continue;
    const auto solve = [&](Builder b, Value *flag, Value *iterations) {
      Value *any = b.elementwise(Gt, {iterations, b.number(iterations->type, 0)});
      if (loop.has(Attr::Exits)) any = b.elementwise(And, {any, Carried::running(loop).initial()});
      flag->replaceUsesWith(b.elementwise(Or, {carried.initial(), any}));
    };
    solve(Builder(loop.body().front()), carried.argument(), loop.body().argument(0));
    solve(Builder::after(&loop), carried.result(), loop.operand(0));
  }
}

bool overwrites(const Op &op, const Op *channel) {
  return ir::isOrHolds(op, [&](const Op &each) {
    return (each.is(Issue) || each.is(TmemWrite)) &&
           ir::channelOf(each.operand(each.is(Issue) ? 2 : 0)) == channel;
  });
}

/// Moves a read down to its first use, or to the buffer's next change. Work that ends in one tile
/// goes down with it, so that the columns stream through and the buffer is held only briefly.
void sink(Op &read, const ir::Fusion &fusion) {
  llvm::SmallPtrSet<const Op *, 4> users, roots;
  for (const ir::Use use : read.result()->uses()) {
    users.insert(ancestorIn(*read.parent(), use.op));
    const Op *root = use.op->results().size() == 1 ? fusion.root(use.op->result()) : nullptr;
    roots.insert(root ? root : use.op);
  }
  const Op *root = roots.size() == 1 ? *roots.begin() : nullptr,
           *channel = ir::channelOf(read.operand(0));
  llvm::SmallVector<Op *> moved = {&read};
  Op *stop = read.next();
  for (; stop != root && !overwrites(*stop, channel); stop = stop->next()) {
    if (root && stop->results().size() == 1 && fusion.root(stop->result()) == root &&
        !stop->is(TmemRead))
      moved.push_back(stop);
    else if (users.contains(stop))
      break;
  }
  for (Op *op : moved) op->moveBefore(stop);
  // Reads that end in one tile stand together.
  while (stop == root && read.previous() && read.previous()->has(ir::kElementwise) &&
         fusion.root(read.previous()->result()) == root)
    read.moveBefore(read.previous());
}

/// Writes the zeros that a read would otherwise miss.
void fillIfEmpty(Op &read) {
  Value *filled = read.operand(1);
  read.eraseOperand(1);
  if (ir::constantInt(filled) == 1) return;
  Op *first = &read;
  while (first->previous() && first->previous()->is(TmemRead) &&
         first->previous() != filled->def() &&
         ir::channelOf(first->previous()->operand(0)) != ir::channelOf(read.operand(0)))
    first = first->previous();
  Builder b(first);
  Builder empty(branchOn(b, b.elementwise(Not, filled))->body(0).back());
  empty.create(TmemWrite, {read.operand(0), empty.number(read.result()->type, 0)})->attrs =
      read.attrs;
}

} // namespace

void placeMmas(GridContext &grid) {
  if (!grid.schedule.tensorMemory) return;
  Placer(grid).run();
  const std::vector<Op *> loops = ir::collect(grid.body(), For);
  for (Op *loop : llvm::reverse(loops)) solveFlags(*loop);
  removeDeadCode(grid.body());
  const ir::Fusion fusion(grid.body());
  const std::vector<Op *> reads = ir::collect(grid.body(), TmemRead);
  for (Op *read : reads) sink(*read, fusion);
  for (Op *read : reads) fillIfEmpty(*read);
  streamVectors(grid);
}

} // namespace tkc::passes
