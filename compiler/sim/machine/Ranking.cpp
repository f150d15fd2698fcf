// Orders the code so that a join comes after both of its branches, and what follows a loop comes
// after the whole loop. The order of the text will not do, since cold blocks are moved to its end.
#include "sim/machine/Kernel.h"

#include <algorithm>

namespace tkc::sim {
namespace {

struct BasicBlock {
  uint32_t begin = 0, end = 0;
  llvm::SmallVector<uint32_t, 2> successors;
  /// The state of Tarjan's search. A `number` of 0 means that the search may still enter.
  uint32_t number = 0, lowest = 0;
  bool onStack = false;
};

std::vector<BasicBlock> splitIntoBlocks(const std::vector<Instruction> &code) {
  std::vector<bool> starts(code.size() + 1);
  starts[0] = true;
  for (size_t pc = 0; pc < code.size(); ++pc) {
    for (const uint32_t target : code[pc].targets) starts[target] = true;
    if (code[pc].kind == Instruction::Leaves) starts[pc + 1] = true;
  }
  std::vector<BasicBlock> blocks;
  std::vector<uint32_t> blockAt(code.size());
  for (uint32_t pc = 0; pc < code.size(); ++pc) {
    if (starts[pc]) blocks.push_back({.begin = pc});
    blocks.back().end = pc + 1;
    blockAt[pc] = blocks.size() - 1;
  }
  for (BasicBlock &block : blocks) {
    const Instruction &last = code[block.end - 1];
    for (const uint32_t target : last.targets) block.successors.push_back(blockAt[target]);
    if (last.kind != Instruction::Leaves || last.guard)
      block.successors.push_back(blockAt[block.end]);
  }
  return blocks;
}

/// A strongly connected component, with the block by which the search entered it last.
using Component = std::vector<uint32_t>;

/// Appends the components that `root` reaches, each after all that it leads to.
void findComponents(std::vector<BasicBlock> &blocks, uint32_t root, std::vector<Component> &found) {
  struct Frame {
    uint32_t block, nextSuccessor;
  };
  std::vector<Frame> frames;
  std::vector<uint32_t> stack;
  uint32_t visited = 0;
  auto enter = [&](uint32_t index) {
    blocks[index].number = blocks[index].lowest = ++visited;
    blocks[index].onStack = true;
    stack.push_back(index);
    frames.push_back({index, 0});
  };
  if (!blocks[root].number) enter(root);
  while (!frames.empty()) {
    const uint32_t index = frames.back().block;
    BasicBlock &block = blocks[index];
    if (frames.back().nextSuccessor < block.successors.size()) {
      const uint32_t next = block.successors[frames.back().nextSuccessor++];
      if (!blocks[next].number) enter(next);
      continue;
    }
    frames.pop_back();
    for (const uint32_t next : block.successors)
      if (blocks[next].onStack) block.lowest = std::min(block.lowest, blocks[next].lowest);
    if (block.lowest != block.number) continue;
    Component &component = found.emplace_back();
    while (block.onStack) {
      component.push_back(stack.back());
      blocks[stack.back()].onStack = false;
      stack.pop_back();
    }
  }
}

} // namespace

void rankInstructions(Kernel &kernel) {
  std::vector<BasicBlock> blocks = splitIntoBlocks(kernel.code);
  std::vector<Component> work;
  findComponents(blocks, 0, work);
  uint32_t rank = 0;
  while (!work.empty()) {
    Component component = std::move(work.back());
    work.pop_back();
    const BasicBlock &head = blocks[component.back()];
    component.pop_back();
    for (uint32_t pc = head.begin; pc < head.end; ++pc) kernel.code[pc].rank = rank++;
    // Without its head, a loop falls apart into smaller components.
    for (const uint32_t member : component) blocks[member].number = 0;
    for (const uint32_t next : head.successors) findComponents(blocks, next, work);
  }
}

} // namespace tkc::sim
