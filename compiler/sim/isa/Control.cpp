// Branches, exits, and the instructions that concern a whole warpgroup or launch.
#include "sim/isa/KernelBuilder.h"
#include "sim/machine/Cluster.h"

#include <fmt/format.h>

namespace tkc::sim {
namespace {

void defineLeaving(Decoder &d, Step step) {
  d.take("uni");
  d.instruction.kind = Instruction::Leaves;
  d.define([=](Warp &, const Instruction &, Lanes) { return step; });
}

void decodeBranch(Decoder &d) {
  d.builder.addTarget(d, d.next().name);
  defineLeaving(d, Step::Jump);
}

void decodeIndexedBranch(Decoder &d) {
  d.take("idx");
  d.source(b32);
  d.builder.addTargetTable(d, d.next().name);
  defineLeaving(d, Step::Switch);
}

void decodeReturn(Decoder &d) {
  d.builder.addReturnTarget(d);
  defineLeaving(d, Step::Jump);
}

void decodeExit(Decoder &d) { defineLeaving(d, Step::Exit); }

void decodeTrap(Decoder &d) {
  d.instruction.kind = Instruction::Leaves;
  d.define([](Warp &warp, const Instruction &, Lanes lanes) {
    return warp.fail("trap",
                     fmt::format("lane {} of {} ran `trap`", firstLane(lanes), warp.name()));
  });
}

/// Only a profiler counts it.
void decodeEvent(Decoder &d) {
  d.source(b32);
  d.define([](Warp &, const Instruction &, Lanes) { return Step::Next; });
}

void decodeSleep(Decoder &d) {
  d.source(d.type());
  d.define([](Warp &warp, const Instruction &, Lanes) {
    warp.notePoll();
    return Step::Next;
  });
}

void decodeGridDependency(Decoder &d) {
  d.needs(90);
  const auto action = d.choose({"wait", "launch_dependents"});
  if (!action) return;
  d.define([waits = *action == 0](Warp &warp, const Instruction &, Lanes) {
    if (!waits) {
      warp.block.allowNextLaunch();
      if (!warp.clock.covers(previousKernelEnd)) warp.grid.memory.noteEarlyRelease();
    } else if (warp.grid.stream.previousHasEnded) {
      warp.clock.learn(previousKernelEnd);
      warp.grid.hasWaited = true;
    } else {
      warp.notePoll();
      return warp.waitFor(Obstacle::PreviousKernel);
    }
    return Step::Next;
  });
}

void decodeSetRegisters(Decoder &d) {
  d.needs(90);
  if (!d.choose({"inc", "dec"})) return;
  d.ignore({"sync", "aligned", "u32"});
  const int64_t wanted = d.immediate();
  if (wanted < 24 || wanted > 256 || wanted % 8) d.fail("it takes a multiple of 8 from 24 to 256");
  d.gatherWarp();
  d.define([=](Warp &warp, const Instruction &, Lanes) {
    // Each of the SM's four partitions has its own registers, and one warp of each warpgroup.
    int64_t &spare = warp.block.spareRegisters[warp.index % 4];
    const int64_t growth = wanted - warp.registersPerThread;
    if (growth > spare) return warp.waitFor(Obstacle::Registers, wanted);
    spare -= growth;
    warp.registersPerThread = wanted;
    warp.cluster.noteEvent();
    return Step::Next;
  });
}

} // namespace

void addControl(InstructionSet &set) {
  set["bra"] = decodeBranch;
  set["brx"] = decodeIndexedBranch;
  set["ret"] = decodeReturn;
  set["exit"] = decodeExit;
  set["trap"] = decodeTrap;
  set["nanosleep"] = decodeSleep;
  set["pmevent"] = decodeEvent;
  set["griddepcontrol"] = decodeGridDependency;
  set["setmaxnreg"] = decodeSetRegisters;
}

} // namespace tkc::sim
