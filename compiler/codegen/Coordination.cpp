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

std::string columnsOf(const Op &grid) {
  return fmt::format("{}, {}, {}", grid.integer(Attr::Columns), grid.has(Attr::Pair) ? 2 : 1,
                     grid.has(Attr::Exclusive));
}

void printStart(Printer &p) {
  std::vector<Op *> channels = ir::collect(p.grid.body(), Channel);
  llvm::erase_if(channels, [](const Op *channel) { return !channel->has(Attr::Arrivals); });
  ir::Values maps = ir::deviceArguments(p.grid);
  llvm::erase_if(maps, [](const Value *value) { return !value->definedBy(TensorMap); });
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
  if (p.grid.has(Attr::Early)) p.line("tk::await_previous_kernel();");
}

void printBulkLoad(Printer &p, const Op &op) {
  const std::string channel = p(op.operand(2)), slot = p(op.operand(3));
  if (op.has(Attr::Bytes)) p.line("{}.expect({}, {});", channel, slot, op.integer(Attr::Bytes));
  const bool pair = op.operand(2)->def()->has(Attr::Pair);
  p.line("tk::tma_load{}({}, {}, {{{}}}, {}.full{}({}){});",
         op.has(Attr::Multicast) || pair
             ? fmt::format("<{}{}>", op.integer(Attr::Multicast, 1),
                           pair ? fmt::format(", true, {}", op.integer(Attr::Span, 1)) : "")
             : "",
         p(op.operand(1)), p(op.operand(0)), list(p, op.operands().drop_front(5)), channel,
         pair ? "_of_pair" : "", slot,
         ir::constantInt(op.operand(4)) == 0 ? "" : ", " + p(op.operand(4)));
}

bool printChannelOp(Printer &p, const Op &op) {
  const auto call = [&](const std::string &method) {
    return fmt::format("{}.{}", p(op.operand(0)), method);
  };
  const auto keep = [&](const std::string &code) {
    if (op.result()->unused()) return p.line("{};", code);
    p.line("const int {} = {};", p.declare(op.result()), code);
  };
  if ((op.is(Commit) || op.is(Release)) && !op.operand(0)->def()->has(Attr::Arrivals)) return true;
  switch (op.kind) {
  case Channel:
    if (!op.has(Attr::Arrivals)) {
      p.line("tk::Ring<{}> {};", op.integer(Attr::Stages), p.declare(op.result()));
      return true;
    }
    p.line("tk::{}Channel<{}{}{}> {}(smem + {});",
           op.has(Attr::Columns)  ? "Tmem"
           : op.has(Attr::Issuer) ? "Product"
                                  : "",
           op.integer(Attr::Stages),
           op.has(Attr::Multicast) ? fmt::format(", {}", op.integer(Attr::Multicast)) : "",
           op.has(Attr::Pair) ? ", 2" : "", p.declare(op.result()), op.integer(Attr::Offset));
    return true;
  case Acquire: keep(call("acquire()")); return true;
  case Commit:
    if (op.has(Attr::Async)) p.line("{}({});", call("expect_copies"), p(op.operand(1)));
    p.line("{}({}{});", call(op.has(Attr::Issuer) ? "commit_after_products" : "commit"),
           p(op.operand(1)),
           op.has(Attr::Bytes) ? fmt::format(", {}", op.integer(Attr::Bytes)) : "");
    return true;
  case Receive:
    keep(call(op.has(Attr::Early) ? "peek()" : "receive()"));
    if (op.has(Attr::Async)) p.line("tk::fence_async();");
    return true;
  case Release:
    p.line("{}{}({});", op.has(Attr::Guarded) ? fmt::format("if ({} >= 0) ", p(op.operand(1))) : "",
           call(!op.has(Attr::Issuer) ? "release"
                : op.has(Attr::Early) ? "release_after_left_reads"
                                      : "release_after_products"),
           p(op.operand(1)));
    return true;
  case Drain: p.line("{};", call("drain()")); return true;
  case Relay: {
    const bool sends = op.operands().size() > 2;
    keep(fmt::format("{}({}, {}{})", call(sends ? "send_number" : "receive_number"),
                     p(op.operand(1)), op.integer(Attr::Bytes),
                     sends ? ", " + p(op.operand(2)) : ""));
    return true;
  }
  case Claim: keep(fmt::format("tk::claim({})", p(op.operand(0)))); return true;
  default: return false;
  }
}

int64_t mathGroups(const Printer &p) {
  const Op *last = p.grid.body().back()->previous();
  return (last->is(Role) ? last->integers(Attr::Warps)[1]
                         : p.grid.integer(Attr::Threads) / kLanes) /
         p.target.mma.groupWarps;
}

} // namespace

bool printCoordination(Printer &p, const Op &op) {
  switch (op.kind) {
  case CtaIndex: p.bind(op.result(), {"int(blockIdx.x)"}); return true;
  case CtaCount: p.bind(op.result(), {"int(gridDim.x)"}); return true;
  case WarpIndex:
    p.bind(op.result(), {p.firstWarp ? fmt::format("(warp - {})", p.firstWarp) : "warp"});
    return true;
  case Start: printStart(p); return true;
  case Stop:
    p.line("tk::free_columns<{}, {}>(tmem, warp);", columnsOf(p.grid), op.integer(Attr::Threads));
    return true;
  case Barrier:
    if (op.has(Attr::Spread))
      p.line("tk::cluster_barrier();");
    else
      p.line("tk::barrier<{}{}>();", op.integer(Attr::Threads, kLanes),
             p.barrier > 1 && op.has(Attr::Threads) ? fmt::format(", {}", p.barrier) : "");
    return true;
  case Fence: p.line("tk::fence_async();"); return true;
  case TakeTurn: p.line("tk::take_turn(warp / 4);"); return true;
  case PassTurn: p.line("tk::pass_turn<{}>(warp / 4);", mathGroups(p)); return true;
  case CopyGroup: p.line("tk::close_copies();"); return true;
  case CopyWait: p.line("tk::await_copies<{}>();", op.integer(Attr::Pending)); return true;
  case BulkLoad: printBulkLoad(p, op); return true;
  case BulkStore:
    p.line("tk::tma_{}({}, {}, {{{}}});", op.has(Attr::Combine) ? "add" : "store", p(op.operand(1)),
           p(op.operand(0)), list(p, op.operands().drop_front(2)));
    return true;
  case BulkWait: p.line("tk::tma_wait_read<{}>();", op.integer(Attr::Pending)); return true;
  default: return printChannelOp(p, op);
  }
}

} // namespace tkc::codegen
