// TMA: `cp.async.bulk` and `cp.reduce.async.bulk`, of a run of bytes or of a tensor's box.
#include "sim/isa/Semantics.h"
#include "sim/isa/Tcgen05.h"
#include "sim/machine/Floats.h"
#include "sim/machine/TensorMap.h"

#include <fmt/format.h>

namespace tkc::sim {
namespace {

constexpr uint32_t chunkBytes = 16, boxAlignment = 128;

/// The operands. The sources of the instruction are the coordinates, or the size.
struct CopyForm {
  MemoryOperand to, from, barrier;
  Operand multicastMask;
  /// The bits of the mask that count, or 0 if there is none.
  uint32_t maskBits = 0;
  std::optional<Reduction> reduction;
  /// 0 for a run of bytes.
  uint8_t rank = 0;
  /// `.cta_group::2`: the mbarrier may be in the peer of the block that gets the data.
  bool paired = false;
};

/// One lane's copy.
class BulkCopy {
public:
  BulkCopy(const CopyForm &form, Warp &warp, const Instruction &instruction, unsigned lane)
      : form(form), warp(warp), instruction(instruction), lane(lane) {}

  bool load() {
    if (!prepare(form.from)) return false;
    const Location dest = locateShared(form.to, "TMA load");
    const Location counter = warp.locateBarrier(form.barrier, lane);
    if (!dest || !counter) return false;
    if (form.paired && blocksOfGroup(warp, 2).empty()) return false;
    warp.grid.bytesLoaded += bytes;
    if (!form.maskBits) {
      if (dest.block->rank >> form.paired == counter.block->rank >> form.paired)
        return loadInto(*dest.block, dest.address, counter);
      return fail("bad-barrier", "counts its bytes on an mbarrier in another block than its data");
    }
    const auto ranks = warp.get<uint32_t>(form.multicastMask, lane) & form.maskBits;
    if (!warp.checkMulticast(ranks)) return false;
    for (const unsigned rank : EachLane{ranks})
      if (!loadInto(warp.cluster.blocks[rank], dest.address, counter)) return false;
    return true;
  }

  bool store() {
    if (!prepare(form.to)) return false;
    if (box && box->isPadded()) return fail("bad-tensor-map", "stores padded 4-bit elements");
    const Location source = locateShared(form.from, "TMA store");
    if (!source) return false;
    Accessor accessor(warp, Access::BulkRead, Lanes{1} << lane);
    Transfer transfer;
    transfer.reduction = form.reduction;
    if (form.reduction && box) transfer.reduction->type = box->elementType();
    if (!(box ? stageBoxStore(transfer, accessor, source)
              : stageRunStore(transfer, accessor, source)))
      return false;
    warp.bulkStores.push(std::move(transfer), accessor.id(), Lanes{1} << lane, warp);
    return true;
  }

private:
  bool fail(const char *name, const std::string &problem) {
    warp.fail(name, fmt::format("this bulk copy by {} {}", warp.name(), problem));
    return false;
  }

  /// Finds the size, or the box in the tensor that `global` maps.
  bool prepare(const MemoryOperand &global) {
    if (form.rank == 0) {
      bytes = warp.get<uint32_t>(instruction.sources[0], lane);
      return bytes % chunkBytes == 0 ||
             fail("misaligned", fmt::format("has {} bytes, not a multiple of 16", bytes));
    }
    const Location at = warp.locate(global.space, warp.addressOf(global, lane), sizeof(TensorMap),
                                    64, lane, "tensor map");
    if (!at) return false;
    const auto map = decodeTensorMap(at.host);
    if (!map) return fail("bad-tensor-map", "names bytes that are not a tensor map");
    if (map->rank != form.rank)
      return fail("bad-tensor-map",
                  fmt::format("has {} coordinates for a map of rank {}", form.rank, map->rank));
    std::array<int32_t, 5> corner = {};
    for (unsigned axis = 0; axis < form.rank; ++axis)
      corner[axis] = warp.get<int32_t>(instruction.sources[axis], lane);
    bytes = box.emplace(*map, corner).bytes();
    const int64_t alignment = box->isPadded() ? 64 : chunkBytes;
    return int64_t{corner[0]} * box->elementType().bits % (8 * alignment) == 0 ||
           fail("misaligned", fmt::format("starts at inner coordinate {}, which is not a multiple "
                                          "of {} bytes",
                                          corner[0], alignment));
  }

  Location locateShared(const MemoryOperand &operand, const char *what) {
    return warp.locateShared(operand.space, warp.addressOf(operand, lane),
                             box ? box->sharedBytes() : bytes, box ? boxAlignment : chunkBytes,
                             lane, what);
  }

  bool readsGlobal(const Location &source, uint32_t length) const {
    return source &&
           warp.grid.history.read(warp, source.global, length, GlobalHistory::Kind::TmaLoad);
  }

  bool writesGlobal(const Location &dest, uint32_t length) const {
    using enum GlobalHistory::Kind;
    // The GPU that holds the memory does a reduction, so it is atomic for all of them.
    return dest && warp.grid.history.access(warp, dest.global, length,
                                            form.reduction ? TmaReduction : TmaStore,
                                            form.reduction ? Scope::System : Scope::None,
                                            warp.bulkStores.nextLanding(warp));
  }

  Location locateChunk(Block &block, uint32_t unswizzled) const {
    const uint32_t address = box->swizzled(unswizzled);
    return {&block.shared[address], &block, address};
  }

  bool loadInto(Block &block, uint32_t dest, const Location &counter) {
    // Each pair that gets the data counts it in the block of the same parity as the one named.
    Block &owner =
        form.paired ? warp.cluster.blocks[block.rank / 2 * 2 + counter.block->rank % 2] : block;
    if (!block.liveWarps || !owner.liveWarps)
      return fail("early-exit", "is sent to a block that has exited");
    Signal signal{warp.barrierAt({&owner.shared[counter.address], &owner, counter.address}), &warp,
                  warp.pc};
    if (!signal.barrier) return false;
    if (&owner != &block) signal.peer = &block;
    Accessor accessor(warp, Access::BulkWrite, allLanes);
    if (!(box ? stageBoxLoad(signal.transfer, accessor, block, dest)
              : stageRunLoad(signal.transfer, accessor, block, dest)))
      return false;
    signal.access = accessor.id();
    signal.bytes = bytes;
    warp.cluster.send(std::move(signal));
    return !warp.grid.fault;
  }

  bool stageRunLoad(Transfer &transfer, Accessor &accessor, Block &block, uint32_t dest) {
    const Location source = warp.locate(form.from.space, warp.addressOf(form.from, lane), bytes,
                                        chunkBytes, lane, "TMA load");
    if (!readsGlobal(source, bytes) || !accessor.write(block, dest, bytes)) return false;
    std::memcpy(transfer.stage(block.shared.data() + dest, bytes), source.host, bytes);
    return true;
  }

  bool stageRunStore(Transfer &transfer, Accessor &accessor, const Location &source) {
    const Location dest = warp.locateWrite(form.to, bytes, chunkBytes, lane, "TMA store");
    if (!writesGlobal(dest, bytes) || !accessor.read(*source.block, source.address, bytes))
      return false;
    std::memcpy(transfer.stage(dest.host, bytes), source.host, bytes);
    return true;
  }

  /// What elements outside the tensor read as.
  void fillRow(std::vector<uint8_t> &row) const {
    const Type type = box->elementType();
    const uint64_t fill = box->map.fillWithNaN ? encodeFloat(NAN, type.kind) : 0;
    for (size_t i = 0; i < row.size(); ++i) row[i] = uint8_t(fill >> i * 8 % type.bits);
  }

  static void roundToTf32(uint8_t *data, uint32_t length) {
    for (uint32_t at = 0; at < length; at += 4) {
      float value = 0;
      std::memcpy(&value, data + at, 4);
      const auto rounded = uint32_t(encodeFloat(value, Type::TF32));
      std::memcpy(data + at, &rounded, 4);
    }
  }

  bool stageBoxLoad(Transfer &transfer, Accessor &accessor, Block &block, uint32_t dest) {
    std::vector<uint8_t> data(box->rowBytes());
    return box->forRows([&](const Box::Row &row) {
      const uint32_t inside = row.end - row.begin;
      if (inside < data.size()) fillRow(data);
      if (inside) {
        const Location source =
            warp.locate(Space::Global, row.address, inside, 1, lane, "TMA load");
        if (!readsGlobal(source, inside)) return false;
        std::memcpy(&data[row.begin], source.host, inside);
        if (box->map.type == TensorMapSpec::Type::TF32 ||
            box->map.type == TensorMapSpec::Type::TF32Ftz)
          roundToTf32(&data[row.begin], inside);
      }
      const uint32_t step = chunkBytes >> box->isPadded();
      for (uint32_t at = 0; at < data.size(); at += step) {
        const Location chunk =
            locateChunk(block, dest + row.sharedOffset + (at << box->isPadded()));
        if (!accessor.write(block, chunk.address, chunkBytes)) return false;
        std::memcpy(transfer.stage(chunk.host, step), &data[at], step);
      }
      return true;
    });
  }

  bool stageBoxStore(Transfer &transfer, Accessor &accessor, const Location &source) {
    if (llvm::any_of(box->corner, [](int32_t coordinate) { return coordinate < 0; }))
      return fail("out-of-bounds", "stores at a negative coordinate");
    return box->forRows([&](const Box::Row &row) {
      if (row.begin == row.end) return true;
      // The card clips a row in whole chunks, so it writes past a ragged end.
      const auto length = uint32_t(llvm::alignTo(row.end, chunkBytes));
      const Location dest =
          warp.locateWrite(Space::Global, row.address, length, 1, lane, "TMA store");
      if (!writesGlobal(dest, row.end)) return false;
      uint8_t *staged = transfer.stage(dest.host, length);
      for (uint32_t at = 0; at < length; at += chunkBytes) {
        const Location chunk = locateChunk(*source.block, source.address + row.sharedOffset + at);
        if (!accessor.read(*source.block, chunk.address, chunkBytes)) return false;
        std::memcpy(staged + at, chunk.host, chunkBytes);
      }
      return true;
    });
  }

  const CopyForm &form;
  Warp &warp;
  const Instruction &instruction;
  unsigned lane;
  std::optional<Box> box;
  uint32_t bytes = 0;
};

/// `[map, {x, y}]`, or a plain address if `rank` is 0.
MemoryOperand decodeGlobal(Decoder &d, unsigned rank) {
  const ptx::Operand &operand = d.next();
  if (rank == 0) return d.memory(operand, Space::Global);
  if (operand.items.size() != 2)
    d.fail("it needs a tensor map and coordinates");
  else
    for (const ptx::Operand &coordinate : d.list(operand.items[1], rank)) d.source(coordinate, b32);
  return d.memory(operand, Space::Generic);
}

} // namespace

uint32_t takeMulticast(Decoder &d) {
  const auto form =
      d.choose({"multicast::cluster", "multicast::cluster::16b", "multicast::cluster::32b"});
  if (form == 2U) d.needs(107);
  return !form ? 0 : form == 2U ? UINT32_MAX : UINT16_MAX;
}

void decodeBulkCopy(Decoder &d) {
  CopyForm form;
  if (d.take("tensor")) {
    const auto dims = d.choose({"1d", "2d", "3d", "4d", "5d"});
    if (!dims) return;
    form.rank = *dims + 1;
    d.take("tile");
    const auto group = d.choose({"cta_group::1", "cta_group::2"});
    if (group) d.needs(100);
    form.paired = group == 1U;
  }
  const bool hasPolicy = takeCacheHints(d);
  if (d.take("prefetch")) {
    d.ignore({"L2", "global"});
    while (d.more()) d.next();
    return d.define([](Warp &, const Instruction &, Lanes) { return Step::Next; });
  }
  const Space to = d.space(), from = d.space();
  const bool loads = from == Space::Global;
  if (loads == (to == Space::Global)) return;
  if (!d.take(loads ? "mbarrier::complete_tx::bytes" : "bulk_group")) return;
  if (!loads && d.take("reduce")) {
    const auto op = d.choose({"add", "min", "max", "and", "or", "xor", "inc", "dec"});
    if (!op) return;
    d.take("noftz");
    form.reduction = {Reduction::Op(*op), form.rank ? b32 : d.type()};
  }
  form.to = loads ? d.memory(to) : decodeGlobal(d, form.rank);
  form.from = loads ? decodeGlobal(d, form.rank) : d.memory(from);
  if (form.rank == 0) d.source(b32);
  if (loads) form.barrier = d.memory(form.paired ? Space::Cluster : to);
  if (loads) form.maskBits = takeMulticast(d);
  if (form.maskBits) form.multicastMask = d.source(b32);
  if (hasPolicy) d.source(b64);
  d.define([=](Warp &warp, const Instruction &self, Lanes lanes) {
    for (const unsigned lane : EachLane{lanes}) {
      BulkCopy copy(form, warp, self, lane);
      if (!(loads ? copy.load() : copy.store())) return Step::Fault;
    }
    return Step::Next;
  });
}

} // namespace tkc::sim
