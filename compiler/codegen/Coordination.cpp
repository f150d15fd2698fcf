// Prints channels, TMA, barriers and turns: one call of the runtime for each op.
#include "codegen/Printer.h"

namespace tkc::codegen {
namespace {

using enum OpKind;

std::string list(const Printer &p, llvm::ArrayRef<Value *> values) {
  return fmt::format(
      "{}",
      fmt::join(llvm::map_to_vector(values, [&](const Value *value) { return p(value); }), ", "));
}

/// The map and the coordinates. Each rank's slice has a map of its own, in which it is the only
/// one.
std::string boxOf(const Printer &p, ir::TmaOp box) {
  std::string map = p(box.map().result());
  auto coordinates =
      llvm::map_to_vector(box.coordinates(), [&](const Value *value) { return p(value); });
  if (p.kernel.reachesPeers(box.tensor())) {
    const llvm::ArrayRef<int64_t> axes = box.map().integers(Attr::Axes);
    std::string &rank = coordinates[llvm::find(axes, 0) - axes.begin()];
    const std::string maps = std::exchange(map, fmt::format("{}.of({})", map, rank));
    rank = fmt::format("{}.coordinate({})", maps, rank);
  }
  return fmt::format("{}, {{{}}}", map, fmt::join(coordinates, ", "));
}

std::string columnsOf(const Op &grid) {
  return fmt::format("{}, {}, {}", grid.integer(Attr::Columns), grid.has(Attr::Pair) ? 2 : 1,
                     grid.has(Attr::Exclusive));
}

void printStart(Printer &p) {
  std::vector<Op *> channels = ir::collect(p.grid.body(), Channel);
  llvm::erase_if(channels,
                 [](const Op *channel) { return !ir::ChannelOp{*channel}.hasBarriers(); });
  ir::Values maps = ir::deviceArguments(p.grid);
  llvm::erase_if(maps, [&](const Value *value) {
    return !value->definedBy(TensorMap) || p.kernel.reachesPeers(value->def()->operand(0));
  });
  if (!maps.empty()) {
    p.open("if (warp == 1 && tk::elect_one())");
    for (const Value *map : maps) p.line("tk::prefetch({});", p(map));
    p.close();
  }
  if (!channels.empty()) {
    p.open("if ({} == 0 && tk::elect_one())",
           p.grid.has(Attr::Spread) ? "threadIdx.x / 32" : "warp");
    for (const Op *channel : channels)
      p.line("{}.init({});", p(channel->result()),
             fmt::join(channel->integers(Attr::Arrivals), ", "));
    p.close();
    p.line("tk::publish_barriers<{}>();", p.grid.integer(Attr::Cluster));
  }
  if (p.grid.has(Attr::Columns))
    p.line("const tk::u32 tmem = tk::take_columns<{}>(smem + {}, warp);", columnsOf(p.grid),
           p.grid.integer(Attr::Offset));
}

/// Each task has a barrier of its own, and counts its warps from 0.
void printStop(Printer &p, const Op &op) {
  const bool inTask = ir::isTask(ir::roleOf(op));
  p.line("tk::free_columns<{}, {}{}>(tmem, {});", columnsOf(p.grid), op.integer(Attr::Threads),
         inTask ? fmt::format(", {}", 1 + ir::kMaxTasks) : "",
         inTask ? "threadIdx.x / 32" : "warp");
}

void printTmaLoad(Printer &p, const Op &op) {
  const ir::TmaOp box{op};
  const std::string channel = p(box.channel()), slot = p(box.slot());
  if (op.has(Attr::Bytes)) p.line("{}.expect({}, {});", channel, slot, op.integer(Attr::Bytes));
  const bool pair = ir::ChannelOp{*box.channel()->def()}.paired();
  p.line("tk::tma_load{}({}, {}, {}.full{}({}){});",
         op.has(Attr::Multicast) || pair
             ? fmt::format("<{}{}>", op.integer(Attr::Multicast, 1),
                           pair ? fmt::format(", true, {}", op.integer(Attr::RankStep, 1)) : "")
             : "",
         p(box.shared()), boxOf(p, box), channel, pair ? "_of_pair" : "", slot,
         ir::constantInt(box.readOnce()) == 0 ? "" : ", " + p(box.readOnce()));
}

/// In one CTA.
int64_t mathWarps(const Printer &p) {
  const Op *last = p.grid.body().back()->previous();
  return last->is(RoleBody) ? ir::WarpRange::of(*last).count
                            : p.grid.integer(Attr::Threads) / kLanes;
}

void declareChannel(Printer &p, const Op &op) {
  const ir::ChannelOp channel{op};
  if (!channel.hasBarriers())
    return p.line("tk::Ring<{}> {};", channel.stages(), p.declare(op.result()));
  const std::string type =
      fmt::format("tk::{}Channel<{}{}{}>",
                  channel.inTensorMemory()                                ? "Tmem"
                  : channel.hasEnd(ir::Role::Issuer) && !channel.relays() ? "Product"
                                                                          : "",
                  channel.stages(), channel.ctas() > 1 ? fmt::format(", {}", channel.ctas()) : "",
                  channel.paired() && !channel.relays() ? ", 2" : "");
  const std::string name = p.declare(op.result());
  if (channel.groups() == 1)
    return p.line("{} {}(smem + {});", type, name, op.integer(Attr::Offset));
  p.line("tk::ForEachGroup<{}, {}> {}(smem + {}, warp / 4);", type, channel.groups(), name,
         op.integer(Attr::Offset));
}

void printChannelOp(Printer &p, const Op &op) {
  const ir::ChannelOp channel = ir::ChannelOp::of(op);
  const std::string group =
      op.has(Attr::Group) ? fmt::format(".group[{}]", op.integer(Attr::Group)) : "";
  const std::string ring = p(op.operand(0)) + group,
                    slot = op.operands().size() > 1 ? p(op.operand(1)) : "0";
  const std::string leads =
      channel.hasLeader() ? fmt::format("if (warp % {} == 0) ", mathWarps(p)) : "";
  const bool byIssuer = ir::roleOf(op) == ir::Role::Issuer;
  const auto keep = [&](const std::string &code) {
    if (op.results().empty() || op.result()->unused()) return p.line("{};", code);
    p.line("const int {} = {};", p.declare(op.result()), code);
  };
  if ((op.is(Commit) || op.is(Release)) && !channel.hasBarriers()) return;
  switch (op.kind) {
  case Commit:
    if (channel.paired() && channel.producer() == ir::Role::Math)
      return p.line("{}.commit_to_pair({});", ring, slot);
    if (op.has(Attr::Async)) p.line("{}.expect_copies({});", ring, slot);
    return p.line("{}{}.{}({}{});", leads, ring, byIssuer ? "commit_after_products" : "commit",
                  slot, op.has(Attr::Bytes) ? fmt::format(", {}", op.integer(Attr::Bytes)) : "");
  case Release:
    return p.line("{}{}.{}({});", op.has(Attr::Optional) ? fmt::format("if ({} >= 0) ", slot) : "",
                  ring,
                  !byIssuer                ? "release"
                  : op.has(Attr::LeftOnly) ? "release_after_left_reads"
                                           : "release_after_products",
                  slot);
  case Relay: {
    const std::string slots = fmt::format("{}, {}", p(op.operand(1)), op.integer(Attr::Bytes));
    if (op.has(Attr::Cancels)) {
      if (ir::roleOf(op) == channel.producer()) p.line("tk::try_cancel({}, {});", ring, slots);
      return keep(fmt::format("tk::cancelled_cta({}, {})", ring, slots));
    }
    if (op.operands().size() == 2) return keep(fmt::format("{}.receive_number({})", ring, slots));
    p.line("const int {} = {};", p.declare(op.result()), p(op.operand(2)));
    return p.line("{}{}.send_number({}, {});", leads, ring, slots, p(op.result()));
  }
  default: return keep(fmt::format("{}.{}()", ring, ir::info(op.kind).spelling));
  }
}

void printPassTurn(Printer &p, const Op &op) {
  const int64_t groupWarps = p.target.mma.groupWarps;
  p.line("{}tk::pass_turn<{}>(warp / {});",
         op.has(Attr::First) ? fmt::format("if (warp >= {}) ", mathWarps(p) - groupWarps) : "",
         mathWarps(p) / groupWarps, groupWarps);
}

} // namespace

bool printCoordination(Printer &p, const Op &op) {
  switch (op.kind) {
  case CtaIndex: p.bind(op.result(), {"int(blockIdx.x)"}); return true;
  case CtaCount: p.bind(op.result(), {"int(gridDim.x)"}); return true;
  case ClusterCtas: p.bind(op.result(), {"int(tk::ctas_in_cluster())"}); return true;
  case WarpIndex:
    p.bind(op.result(), {p.firstWarp ? fmt::format("(warp - {})", p.firstWarp) : "warp"});
    return true;
  case Start: printStart(p); return true;
  case Stop: printStop(p, op); return true;
  case Barrier:
    if (op.has(Attr::Spread))
      p.line("tk::cluster_barrier();");
    else
      p.line("tk::barrier<{}{}>();", op.integer(Attr::Threads, kLanes),
             op.integer(Attr::Number) > 1 ? fmt::format(", {}", op.integer(Attr::Number)) : "");
    return true;
  case Fence: p.line("tk::fence_async();"); return true;
  case TakeTurn: p.line("tk::take_turn(warp / 4);"); return true;
  case PassTurn: printPassTurn(p, op); return true;
  case CopyGroup: p.line("tk::close_copies();"); return true;
  case CopyWait: p.line("tk::await_copies<{}>();", op.integer(Attr::Pending)); return true;
  case TmaLoad: printTmaLoad(p, op); return true;
  case TmaStore:
    p.line("tk::tma_{}({}, {});", op.has(Attr::Combine) ? "add" : "store", p(op.operand(1)),
           boxOf(p, {op}));
    return true;
  case TmaWait: p.line("tk::tma_wait_read<{}>();", op.integer(Attr::Pending)); return true;
  case Claim:
    p.line("const int {} = tk::claim({});", p.declare(op.result()), p(op.operand(0)));
    return true;
  case AwaitPrevious: p.line("tk::await_previous_kernel();"); return true;
  case LeaveIfFailed: p.line("if (tk::has_failed({})) return;", p(op.operand(0))); return true;
  case CountItem:
    p.line("if (threadIdx.x == 0) tk::count_item({});", list(p, op.operands()));
    return true;
  case AwaitCount:
    p.line("tk::await_counts</*ForTma=*/{}>({});", op.has(Attr::Tma),
           list(p, op.operands().drop_back()));
    return true;
  case SendShare: {
    const std::string tile = p.whole(op.operand(1));
    p.line("tk::send_share<{}, {}>({}, {}, warp, {}.full(0));", op.integer(Attr::Shares),
           op.integer(Attr::Owners), tile, p(op.operand(0)),
           p(ir::channelOf(op.operand(0))->result()));
    return true;
  }
  case SumShares:
    p.line("auto {} = tk::sum_shares<{}, {}, {}>({}, warp);", p.declare(op.result(), "sum"),
           op.integer(Attr::Shares), op.integer(Attr::Owners),
           Printer::tileArguments(op.result(), 1), p(op.operand(0)));
    return true;
  case Channel: declareChannel(p, op); return true;
  case Acquire:
  case Commit:
  case Receive:
  case Peek:
  case Release:
  case Drain:
  case Relay: printChannelOp(p, op); return true;
  default: return false;
  }
}

} // namespace tkc::codegen
