// `cp.async`, the copies from global to shared memory that each thread issues; and `st.async`.
#include "sim/isa/KernelBuilder.h"
#include "sim/isa/Semantics.h"

#include <fmt/format.h>

namespace tkc::sim {
namespace {

void decodeThreadCopy(Decoder &d) {
  const bool hasPolicy = takeCacheHints(d);
  const MemoryOperand to = d.memory(d.space());
  const MemoryOperand from = d.memory(d.space());
  const auto bytes = uint32_t(d.immediate());
  if (bytes != 4 && bytes != 8 && bytes != 16) d.fail("it copies 4, 8 or 16 bytes");
  // The fourth operand is the bytes to read, or a predicate that says to read none.
  const bool limited = d.statement.operands.size() > (hasPolicy ? 4U : 3U);
  const bool byPredicate = limited && d.builder.isPredicate(d.peek().name, d.statement.scope);
  const Operand limit = limited ? d.source(b32) : d.constant(bytes);
  if (hasPolicy) d.source(b64);
  d.define([=](Warp &warp, const Instruction &, Lanes lanes) {
    Accessor accessor(warp, Access::CpAsync, lanes);
    Transfer transfer;
    for (const unsigned lane : EachLane{lanes}) {
      auto taken = warp.get<uint32_t>(limit, lane);
      if (byPredicate) taken = taken ? 0 : bytes;
      if (taken > bytes)
        return warp.fail("bad-operand", fmt::format("lane {} of {} reads {} bytes for a copy of {}",
                                                    lane, warp.name(), taken, bytes));
      const Location dest =
          warp.locateShared(to.space, warp.addressOf(to, lane), bytes, bytes, lane, "cp.async");
      if (!dest || !accessor.write(*dest.block, dest.address, bytes, lane)) return Step::Fault;
      uint8_t *staged = transfer.stage(dest.host, bytes);
      if (taken == 0) continue;
      const Location source =
          warp.locate(from.space, warp.addressOf(from, lane), taken, bytes, lane, "cp.async");
      if (!source || !warp.grid.history.read(warp, source.global, taken)) return Step::Fault;
      std::memcpy(staged, source.host, taken);
    }
    warp.copies.push(std::move(transfer), accessor.id(), lanes, warp);
    if (accessor.id())
      warp.cluster.log[accessor.id()].signalled = {warp.copyAgent(), warp.copies.pushed()};
    return Step::Next;
  });
}

void decodeArriveAfterCopies(Decoder &d) {
  const bool counted = d.take("noinc");
  if (!d.take("arrive") || !d.take("b64")) return;
  const MemoryOperand where = d.memory(d.space());
  d.define([=](Warp &warp, const Instruction &, Lanes lanes) {
    while (lanes) {
      MBarrier *barrier = warp.barrierAt(warp.locateBarrier(where, firstLane(lanes)));
      if (!barrier) return Step::Fault;
      const Address address = warp.addressOf(where, firstLane(lanes));
      uint32_t arrivals = 0;
      for (const unsigned lane : EachLane{lanes}) {
        if (warp.addressOf(where, lane) != address) continue;
        lanes &= ~(Lanes{1} << lane);
        ++arrivals;
      }
      if (!counted) barrier->pending += arrivals;
      warp.cluster.send({.barrier = barrier,
                         .issuer = &warp,
                         .pc = warp.pc,
                         .arrivals = arrivals,
                         .copies = warp.copies.pushed()});
    }
    return warp.grid.fault ? Step::Fault : Step::Next;
  });
}

void decodeCopy(Decoder &d) {
  if (!d.take("async")) return;
  const bool bulk = d.take("bulk");
  if (bulk) d.needs(90);
  CopyQueue Warp::*const queue = bulk ? &Warp::bulkStores : &Warp::copies;
  if (const auto action = d.choose({"commit_group", "wait_group", "wait_all"})) {
    const bool commits = *action != 1, waits = *action != 0, readOnly = bulk && d.take("read");
    const auto newest = uint32_t(commits ? 0 : d.immediate());
    return d.define([=](Warp &warp, const Instruction &, Lanes lanes) {
      if (commits) (warp.*queue).commit(lanes);
      if (waits) (warp.*queue).wait(warp, lanes, newest, readOnly);
      return Step::Next;
    });
  }
  if (bulk)
    decodeBulkCopy(d);
  else if (d.take("mbarrier"))
    decodeArriveAfterCopies(d);
  else
    decodeThreadCopy(d);
}

} // namespace

void decodeAsyncStore(Decoder &d) {
  d.needs(90);
  Semantics{}.decode(d);
  if (!d.take("mbarrier::complete_tx::bytes")) return;
  const Space space = d.space();
  const unsigned count = d.vectorLength();
  const Type type = d.type();
  const MemoryOperand to = d.memory(space);
  d.sources(count, type);
  const MemoryOperand where = d.memory(space);
  d.define([=](Warp &warp, const Instruction &self, Lanes lanes) {
    const uint32_t bytes = count * type.bytes();
    for (const unsigned lane : EachLane{lanes}) {
      Accessor accessor(warp, Access::BulkWrite, allLanes);
      const Location dest =
          warp.locateShared(to.space, warp.addressOf(to, lane), bytes, bytes, lane, "st.async");
      Signal signal{warp.barrierAt(warp.locateBarrier(where, lane)), &warp, warp.pc};
      if (!dest || !signal.barrier || !accessor.write(*dest.block, dest.address, bytes))
        return Step::Fault;
      uint8_t *staged = signal.transfer.stage(dest.host, bytes);
      for (unsigned i = 0; i < count; ++i) {
        const uint64_t value = warp.get(self.sources[i], lane);
        std::memcpy(staged + size_t{i} * type.bytes(), &value, type.bytes());
      }
      signal.access = accessor.id();
      signal.bytes = bytes;
      warp.cluster.send(std::move(signal));
    }
    return warp.grid.fault ? Step::Fault : Step::Next;
  });
}

void addAsyncCopies(InstructionSet &set) { set["cp"] = decodeCopy; }

} // namespace tkc::sim
