// `clusterlaunchcontrol`: a running cluster cancels one that has not started, to do its work.
#include "sim/isa/KernelBuilder.h"
#include "sim/machine/Cluster.h"

#include <fmt/format.h>

namespace tkc::sim {
namespace {

/// The card's is opaque. In this one the index is inverted, so that a program must ask for it.
struct CancelResponse {
  uint32_t inverted[3], cancelled;
};

bool answerCancel(Warp &warp, Block &block, uint32_t to, uint32_t barrier,
                  const CancelResponse &response) {
  if (!block.liveWarps) {
    warp.fail("early-exit",
              fmt::format("this `try_cancel` by {} answers a block that has exited", warp.name()));
    return false;
  }
  Signal signal{warp.barrierAt({&block.shared[barrier], &block, barrier}), &warp, warp.pc};
  Accessor accessor(warp, Access::BulkWrite, allLanes);
  if (!signal.barrier || !accessor.write(block, to, sizeof(response))) return false;
  std::memcpy(signal.transfer.stage(&block.shared[to], sizeof(response)), &response,
              sizeof(response));
  signal.access = accessor.id();
  signal.bytes = sizeof(response);
  warp.cluster.send(std::move(signal));
  return !warp.grid.fault;
}

void decodeTryCancel(Decoder &d) {
  if (!d.take("async") || !d.take("mbarrier::complete_tx::bytes") || !d.take("b128")) return;
  const bool toAll = d.take("multicast::cluster::all");
  const Space space = d.space();
  const MemoryOperand to = d.memory(space), where = d.memory(space);
  d.define([=](Warp &warp, const Instruction &, Lanes lanes) {
    for (const unsigned lane : EachLane{lanes}) {
      const Location dest = warp.locateShared(to.space, warp.addressOf(to, lane),
                                              sizeof(CancelResponse), 16, lane, "try_cancel");
      const Location counter = warp.locateBarrier(where, lane);
      if (!dest || !counter) return Step::Fault;
      if (warp.block.sawCancelFail)
        return warp.fail("bad-operand",
                         fmt::format("{} tries to cancel a cluster after its block has seen that "
                                     "fail, which is undefined",
                                     warp.name()));
      const std::optional<Dim3> first = warp.grid.cancelCluster();
      const CancelResponse response =
          first ? CancelResponse{{~first->x, ~first->y, ~first->z}, 1} : CancelResponse{};
      for (Block &block : warp.cluster.blocks)
        if ((toAll || &block == &warp.block) &&
            !answerCancel(warp, block, dest.address, counter.address, response))
          return Step::Fault;
    }
    return Step::Next;
  });
}

CancelResponse responseIn(const Warp &warp, Operand handle, unsigned lane) {
  const uint64_t halves[] = {warp.get(handle, lane), warp.get(upperHalf(handle), lane)};
  return std::bit_cast<CancelResponse>(halves);
}

void decodeIsCancelled(Decoder &d) {
  if (!d.take("pred")) return;
  const Operand dest = d.dest(pred), handle = d.source(b64);
  d.define([=](Warp &warp, const Instruction &, Lanes lanes) {
    for (const unsigned lane : EachLane{lanes}) {
      const bool cancelled = responseIn(warp, handle, lane).cancelled == 1;
      warp.block.sawCancelFail |= !cancelled;
      warp.setPredicate(dest, lane, cancelled);
    }
    return Step::Next;
  });
}

void decodeFirstCta(Decoder &d, unsigned firstAxis, unsigned count) {
  if (!d.take("b32")) return;
  d.dests(count, b32);
  const Operand handle = d.source(b64);
  d.define([=](Warp &warp, const Instruction &self, Lanes lanes) {
    for (const unsigned lane : EachLane{lanes}) {
      const CancelResponse response = responseIn(warp, handle, lane);
      if (response.cancelled != 1)
        return warp.fail(
            "bad-operand",
            fmt::format("{} asks for the index of a cluster that was not cancelled", warp.name()));
      for (unsigned i = 0; i < std::min(count, 3U); ++i)
        warp.set(self.dests[i], lane, ~response.inverted[firstAxis + i]);
    }
    return Step::Next;
  });
}

void decodeLaunchControl(Decoder &d) {
  d.needs(100);
  if (d.take("try_cancel")) return decodeTryCancel(d);
  if (!d.take("query_cancel") || !d.take("b128")) return;
  if (d.take("is_canceled")) return decodeIsCancelled(d);
  if (d.take("get_first_ctaid") && d.take("v4")) return decodeFirstCta(d, 0, 4);
  if (const auto axis =
          d.choose({"get_first_ctaid::x", "get_first_ctaid::y", "get_first_ctaid::z"}))
    decodeFirstCta(d, *axis, 1);
}

} // namespace

void addLaunchControl(InstructionSet &set) { set["clusterlaunchcontrol"] = decodeLaunchControl; }

} // namespace tkc::sim
