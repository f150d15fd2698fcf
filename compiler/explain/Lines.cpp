// What each line of source became in the finished grid: its instructions and its tiles.
//
// The passes copy ops for roles, for masked iterations and for a loop's ends. So like ops are added
// up within a block, and of the blocks, the one with the most stands for all.
#include "analysis/AsyncLoads.h"
#include "analysis/RegisterPressure.h"
#include "codegen/Names.h"
#include "explain/Survey.h"
#include "ir/Mma.h"
#include "layout/Algebra.h"
#include "layout/SortNetwork.h"

#include <map>

namespace tkc::explain {
namespace {

using enum OpKind;

std::string plain(const ir::Type &type) { return ir::Type::tile(type.element, type.shape).str(); }

bool isCarried(const Value *value) {
  return llvm::any_of(value->uses(),
                      [](ir::Use use) { return ir::isLoop(*use.op) || use.op->is(Yield); });
}

class LineSurveyor {
public:
  explicit LineSurveyor(Survey &survey)
      : survey_(survey), grid_(survey.grid), target_(*grid_.target), fusion_(grid_.body()) {}

  void run() {
    ir::walk(grid_.body(), [&](Op &op) {
      noteWork(op);
      noteTiles(op);
    });
    for (Line &line : survey_.report.lines) {
      gather(line.actions, "math", " in each thread");
      gather(line.actions, "sync", "");
      // A tile that is only computed in passing may also be stored, under the same name.
      const std::vector<Tile> tiles = line.tiles;
      llvm::erase_if(line.tiles, [&](const Tile &tile) {
        return tile.home.empty() && llvm::any_of(tiles, [&](const Tile &other) {
                 return other.name == tile.name && !other.home.empty();
               });
      });
    }
  }

private:
  void add(const Op &op, Action action) {
    Line &line = survey_.line(op.location);
    const auto isSame = [&](const Action &other) {
      return std::tie(other.kind, other.instruction, other.text) ==
             std::tie(action.kind, action.instruction, action.text);
    };
    auto known = llvm::find_if(line.actions, isSame);
    if (known == line.actions.end()) known = line.actions.insert(known, action);
    int64_t &count = counts_[{op.parent(), op.location.caller, line.file, line.number,
                              known - line.actions.begin()}];
    known->count = std::max(known->count, count += action.count);
  }

  /// Joins the actions of one kind, which are many and small, and puts them last.
  static void gather(std::vector<Action> &actions, const std::string &kind, const char *ending) {
    std::vector<std::string> parts;
    llvm::erase_if(actions, [&](const Action &action) {
      if (action.kind != kind) return false;
      parts.push_back(action.count > 0 ? fmt::format("{} {}", action.count, action.text)
                                       : action.text);
      return true;
    });
    if (!parts.empty())
      actions.push_back({kind, "", fmt::format("{}{}", fmt::join(parts, ", "), ending)});
  }

  void noteWork(Op &op) {
    if (op.has(ir::kElementwise)) {
      if (op.result()->type.isTile())
        add(op, {"math", "",
                 std::string(ir::info(op.kind).spelling) +
                     (op.has(Attr::Vote) ? " (skipped if every factor is 1)" : ""),
                 op.result()->type.layout->registers()});
      return;
    }
    const auto sync = [&](const char *what) {
      add(op, {"sync", "", fmt::format("{} `{}`", what, nameOf(op.operand(0)))});
    };
    switch (op.kind) {
    case Mma:
    case Issue: return noteMma({op});
    case TmemRead:
    case TmemWrite: return noteColumns(op);
    case Load:
    case Store:
    case Atomic: return noteAccess(op);
    case Prefetch:
      return add(
          op,
          {"load", "prefetch.L2",
           fmt::format("a later iteration's or item's `{}`, if CTAs are few or `prefetch = True`",
                       op.operand(0)->name)});
    case Copy: return noteCopy(op);
    case TmaLoad:
    case TmaStore: return noteTma(op);
    case Read:
    case Write: return noteMove(op);
    case Reduce: return noteReduction(op);
    case Bitonic: return noteSortSteps(op);
    case Lookup:
      return add(op, {"gather", "ld.shared",
                      fmt::format("picks each element of a {} from a copy in shared memory",
                                  plain(op.result()->type)),
                      op.result()->type.layout->registers()});
    case Shuffle:
      if (!crossesLanes(*op.operand(0)->type.layout, static_cast<int>(op.integer(Attr::Axis))))
        return;
      return add(op, {"move", "shfl", "one line of a tile, to the other lanes",
                      op.result()->type.layout->registers()});
    case SendShare:
      return add(op, {"move", "st.async",
                      fmt::format("one of {} shares of the sum, to the CTA that adds them",
                                  op.integer(Attr::Shares)),
                      ceilDiv(op.operand(1)->type.layout->registers(), 4)});
    case AnyInWarp:
      return add(op, {"note", "vote",
                      "the old maximum is tried first, and a warp looks for a new one only if a "
                      "weight is too large"});
    case Accumulate:
      return add(op, {"store", "red.shared",
                      fmt::format("into `{}`, the CTA's own copy", nameOf(op.operand(0))),
                      op.operand(1)->type.layout->registers()});
    case Scan:
      return add(op, {"scan", "",
                      fmt::format("along axis {} of a {}, in each thread and then by shuffles",
                                  op.integer(Attr::Axis), plain(op.result()->type))});
    case Receive: return sync("waits for");
    case Await: return add(op, {"sync", "", "waits for products"});
    case TakeTurn: return add(op, {"sync", "", "takes a turn"});
    case Barrier:
      findExchangeInLoop(op);
      if (op.has(Attr::Spread)) add(op, {"sync", "", "a barrier across the cluster"});
      if (op.has(Attr::Threads))
        add(op, {"sync", "", fmt::format("a barrier among {} threads", op.integer(Attr::Threads))});
      return;
    default: return;
    }
  }

  void noteSortSteps(const Op &op) {
    const ir::Type &keys = op.result()->type;
    const int axis = static_cast<int>(op.integer(Attr::Axis));
    const llvm::ArrayRef<int64_t> steps = op.integers(Attr::Steps);
    const int64_t shuffled = llvm::count_if(
        steps, [&](int64_t step) { return placeOfStep(*keys.layout, axis, step)->inLanes; });
    add(op,
        {"sort", "",
         fmt::format("on {}-bit keys in lines of {}: {} steps within threads, and {} by shuffles",
                     bitWidth(keys.element), keys.shape[axis], std::ssize(steps) - shuffled,
                     shuffled)});
  }

  static std::string homeOf(const Value *operand) {
    if (operand->type.isTmem()) return "tensor memory";
    return operand->type.isShared() ? "shared memory" : "registers";
  }

  void noteMma(const ir::MmaOp &mma) {
    const Op &op = mma.op;
    const MmaTiling tiling = mma.tiling();
    const Value *left = mma.operand(ir::MmaOp::kLeft), *right = mma.operand(ir::MmaOp::kRight);
    const bool paired = op.is(Issue) && grid_.schedule.pair;
    const std::string instruction = fmt::format("{}{}.m{}n{}k{}.{}",
                                                op.is(Issue)        ? "tcgen05.mma"
                                                : grid_.mma().async ? "wgmma"
                                                                    : "mma.sync",
                                                mma.scales(ir::MmaOp::kLeft) ? ".block_scale" : "",
                                                tiling.rows * (paired ? 2 : 1), tiling.span,
                                                mma.stepDepth(), name(left->type.element));
    // One thread issues the product for all the groups, unless they are staggered.
    const int64_t parts = op.has(Attr::Group) ? 1 : tiling.rowParts;
    const int64_t count = op.is(Issue) ? parts * tiling.slabs * tiling.allColumns() / tiling.span
                                       : tiling.slabs * tiling.strips;
    // A swap is the compiler's affair, so the operands are named as they are written.
    std::string first = homeOf(left), second = homeOf(right);
    if (mma.swapped()) std::swap(first, second);
    std::string text = first == second ? "operands from " + first
                                       : fmt::format("left from {}, right from {}", first, second);
    if (paired) text += "; for a pair of CTAs";
    if (op.has(Attr::Group)) text += "; for each group of warps in turn";
    if (op.has(Attr::Late)) text += "; one iteration late";
    add(op, {"product", instruction, text, count * mma.steps()});

    const Shape &result = (op.is(Issue) ? op.operand(2) : op.result())->type.shape;
    Shape padded = {tiling.allRows(), tiling.allColumns()};
    if (mma.swapped()) std::swap(padded[0], padded[1]);
    const int64_t useful = 100 * tkc::product(result) / (tkc::product(padded) * tiling.copies);
    constexpr int64_t kWorthMending = 85;
    if (useful >= kWorthMending) return;
    if (tiling.copies > 1)
      survey_
          .find(op.location, "padded-product",
                fmt::format("{} groups of warps each compute this same product", tiling.copies))
          .help("give a `split` that uses every group");
    else
      survey_
          .find(op.location, "padded-product",
                fmt::format("this {}x{} product runs as {}x{}, so {}% of it is padding", result[0],
                            result[1], padded[0], padded[1], 100 - useful))
          .help(fmt::format("use a tile of {}x{}, or fewer `warps`", padded[0], padded[1]));
  }

  /// Groups that must meet cannot do vector work under each other's products.
  void findExchangeInLoop(const Op &barrier) {
    const Op *loop = passes::enclosingLoop(barrier);
    if (loop && barrier.has(Attr::Threads) && grid_.mma().async && grid_.groups() > 1 &&
        passes::containsOp(*loop->blocks().back(), Mma))
      survey_
          .find(barrier.location, "barrier-in-loop",
                "all the math warps meet here in every iteration, so one group's products cannot "
                "hide "
                "another's work")
          .help("compute this in an earlier grid, or reduce only along the rows of a product's "
                "result");
  }

  void noteColumns(const Op &op) {
    const ir::Type &tile = ir::tileOf(op)->type;
    // Zeros are written only for a sum that no product has started.
    if (ir::constantBits(ir::tileOf(op)) && op.parentOp()->is(If)) return;
    add(op, {"move", op.is(TmemRead) ? "tcgen05.ld" : "tcgen05.st",
             fmt::format("{} registers of `{}` {} tensor memory{}",
                         tile.layout->registers() * bitWidth(tile.element) / 32,
                         nameOf(op.operand(0)), op.is(TmemRead) ? "from" : "to",
                         op.has(Attr::Overlap)      ? ", first, since the next item needs them"
                         : op.operands().size() > 2 ? ", unless every factor is 1"
                                                    : "")});
  }

  void noteTma(const Op &op) {
    const Op &map = *op.operand(0)->def();
    Ints box(llvm::reverse(map.integers(Attr::Box)));
    while (box.size() > 2 && llvm::is_contained(box, 1)) box.erase(llvm::find(box, 1));
    const bool loads = op.is(TmaLoad);
    std::string text = fmt::format("{} of `{}`", fmt::join(box, "x"), map.operand(0)->name);
    if (op.has(Attr::Multicast))
      text += fmt::format(", sent to {} CTAs", op.integer(Attr::Multicast));
    if (!loads) text += op.has(Attr::Combine) ? ", added by each warp" : ", from each warp";
    if (!loads && grid_.schedule.lateStores) text += ", under the next item";
    add(op, {loads ? "load" : "store", "TMA", text, 1});
  }

  void noteCopy(const Op &op) {
    const ir::Type &tile = op.operands().back()->type;
    const int64_t vector = op.has(Attr::Async) ? op.integer(Attr::Vector) : 1,
                  threads = op.integer(Attr::Threads);
    add(op,
        {"load", op.has(Attr::Async) ? "cp.async" : "ld.global",
         fmt::format("{} of `{}`, into shared memory", bytes(vector, tile), op.operand(0)->name),
         ceilDiv(tile.elements(), vector * threads)});
    if (!op.has(Attr::Async) && !target_.hasTma &&
        passes::tileBytes(tile) > passes::kSmallTileBytes)
      survey_
          .find(
              op.location, "narrow-access",
              fmt::format("`{}` is copied an element at a time, since its rows may not be aligned",
                          op.operand(0)->name))
          .help("pass a contiguous tensor whose rows are multiples of 16 bytes, and start at such "
                "a multiple");
  }

  static std::string bytes(int64_t elements, const ir::Type &type) {
    const int64_t count = elements * ir::heldBits(type.element) / 8;
    return fmt::format("{} byte{}", count, count == 1 ? "" : "s");
  }

  void noteAccess(const Op &op) {
    const ir::Access access = ir::Access::of(op);
    const ir::Type &tile = (op.is(Load) ? op.result() : access.data)->type;
    const int64_t vector = op.integer(Attr::Vector, 1);
    const bool doubtful = llvm::any_of(survey_.doubtfulAccesses, [&](const Location &place) {
      return samePlace(place, op.location);
    });
    const char *instruction = op.is(Load)            ? "ld.global"
                              : op.is(Store)         ? "st.global"
                              : op.results().empty() ? "red.global"
                                                     : "atom.global";
    add(op, {op.is(Load) ? "load" : "store", instruction,
             fmt::format("{} of `{}`{}", bytes(vector, tile), access.tensor->name,
                         doubtful ? " where they are aligned, else an element at a time" : ""),
             tile.isTile() ? tile.layout->registers() / vector : 1});
  }

  void noteMove(const Op &op) {
    const Value *shared = op.operand(0);
    if (!shared->type.isShared()) return;
    const ir::Type &tile = ir::tileOf(op)->type;
    const auto [access, cycles] = codegen::describeMove(op, target_);
    const int64_t words = ceilDiv(access.width * ir::heldBits(tile.element), 32);
    const int64_t ways = ceilDiv(cycles, words);
    const bool vector = access.kind == SharedAccess::Kind::Vector;
    std::string instruction = op.is(Read) ? "ld" : "st";
    instruction += vector ? ".shared" : fmt::format("matrix.x{}", words);
    if (access.kind == SharedAccess::Kind::TransposedMatrix) instruction += ".trans";

    const Op &alloc = *ir::allocOf(shared);
    const auto usedBy = [&](OpKind kind) {
      return llvm::any_of(alloc.result()->uses(), [&](ir::Use use) { return use.op->is(kind); });
    };
    const bool converts = alloc.operands().empty() && usedBy(Read) && usedBy(Write);
    const std::string subject = alloc.has(Attr::Outgoing) ? "the tile" : "`" + nameOf(shared) + "`";
    add(op,
        {converts ? "convert" : "move", instruction,
         fmt::format("{}{} {} shared memory; {}", vector ? bytes(access.width, tile) + " of " : "",
                     subject, op.is(Read) ? "from" : "to",
                     ways > 1 ? fmt::format("{}-way bank conflicts", ways) : "no bank conflicts"),
         tile.layout->registers() / access.width});
    if (passes::tileBytes(tile) <= passes::kSmallTileBytes) return;
    const char *moved = op.is(Read) ? "read from" : "written to";
    if (ways > 1)
      survey_
          .find(op.location, "bank-conflict",
                fmt::format("{} is {} shared memory with {}-way bank conflicts", subject, moved,
                            ways))
          .help(remedyForConflicts(op));
    if (vector && access.width * ir::heldBits(tile.element) == 8 && ir::channelOf(shared) &&
        registerRun(*tile.layout, shared->type.sharedLayout->inner) == 1)
      survey_
          .find(op.location, "narrow-access",
                fmt::format("{} is {} shared memory a byte at a time: no thread holds neighbours "
                            "along its contiguous axis",
                            subject, moved))
          .help("multiply it as bf16 or f16, or else store the tensor transposed, so that the axis "
                "that the product sums is contiguous");
  }

  /// Empty if the program has no say in it.
  std::string remedyForConflicts(const Op &move) const {
    constexpr int64_t kLeastPanelBits = 256;
    const ir::Type &shared = move.operand(0)->type;
    if (shared.shape[shared.sharedLayout->inner] * bitWidth(shared.element) % kLeastPanelBits != 0)
      return "make its rows a multiple of 32 bytes, so that they can be swizzled";
    if (!survey_.asksForShared) return "";
    return bitWidth(shared.element) > 16
               ? "keep the tile in a 16-bit type, or compare the cycles without `shared(...)`"
               : "compare the cycles without `shared(...)`";
  }

  void noteReduction(const Op &op) {
    const Layout &from = *op.operand(0)->type.layout, &to = *op.result()->type.layout;
    const auto lanesAlong = [&](const Layout &layout) {
      int64_t lanes = 1;
      for (const Digit &digit : layout.lane())
        if (digit.dim == op.integer(Attr::Axis)) lanes *= digit.size;
      return lanes;
    };
    const int64_t lanes = lanesAlong(from) / lanesAlong(to),
                  own = from.registers() / to.registers();
    std::vector<std::string> parts;
    if (own > 1) parts.push_back(fmt::format("over {} registers", own));
    if (lanes > 1) parts.push_back(fmt::format("over {} lanes", lanes));
    if (!parts.empty())
      add(op, {"reduce", lanes > 1 ? "shfl" : "",
               fmt::format("{} {}", op.text(Attr::Combine), fmt::join(parts, ", then ")),
               lanes > 1 ? to.registers() * llvm::Log2_64(lanes) : 0});
  }

  void noteTile(const Op &op, Tile tile) {
    std::vector<Tile> &tiles = survey_.line(op.location).tiles;
    if (llvm::none_of(tiles, [&](const Tile &other) {
          return other.name == tile.name && other.type == tile.type && other.home == tile.home;
        }))
      tiles.push_back(std::move(tile));
  }

  void noteTiles(const Op &op) {
    if (op.is(TmaLoad) || op.is(Copy) || op.is(Write)) {
      const Value *to = op.is(Copy) ? op.operands().back() : op.operand(op.is(TmaLoad));
      if (const Op *alloc = ir::allocOf(to); !alloc->has(Attr::Outgoing))
        noteTile(op, {nameOf(to), alloc->result()->type, "shared memory"});
    }
    if (op.is(Issue))
      for (const Value *operand : op.operands())
        if (operand->type.isTmem()) noteTile(op, {nameOf(operand), operand->type, "tensor memory"});
    if (op.has(ir::kNested) || op.is(Await)) return;
    const Location place = survey_.shown(op.location);
    for (const Value *value : op.results()) {
      if (!value->type.isTile() || !place.known()) continue;
      // Passes name tiles too, and hand the program's names on to other lines.
      const bool written = !value->name.empty() &&
                           codegen::mentions(place.file->lineText(place.line()), value->name);
      if (fusion_.fused(value) && written)
        noteTile(op, {value->name, ir::Type::tile(value->type.element, value->type.shape)});
      else if ((fusion_.stored(value) || (op.is(Splat) && isCarried(value))) &&
               (written || op.is(Mma) || op.is(Load)))
        noteTile(
            op, {written      ? value->name
                 : op.is(Mma) ? "the product"
                              : op.operand(0)->name,
                 value->type, "registers",
                 ceilDiv(value->type.layout->registers() * ir::heldBits(value->type.element), 32)});
    }
  }

  Survey &survey_;
  const GridContext &grid_;
  const Target &target_;
  const ir::Fusion fusion_;
  /// By block, call, line and action.
  std::map<std::tuple<const ir::Block *, const Location *, const SourceFile *, int, int64_t>,
           int64_t>
      counts_;
};

} // namespace

void noteSkippedMasks(Survey &survey) {
  for (const Op *select : ir::collect(survey.grid.body(), Select)) {
    if (!select->parentOp()->is(If) || !samePlace(select->parentOp()->location, select->location))
      continue;
    std::vector<Action> &actions = survey.line(select->location).actions;
    if (actions.empty())
      actions.push_back({"skip", "", "the mask is applied only in the iterations that need it"});
  }
}

void surveyLines(Survey &survey) { LineSurveyor(survey).run(); }

} // namespace tkc::explain
