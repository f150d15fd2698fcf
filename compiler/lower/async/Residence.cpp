#include "lower/async/Residence.h"

#include "ir/Mma.h"

namespace tkc::passes {

using enum OpKind;

Residence::Residence(const GridContext &grid) {
  const std::vector<Op *> ops = ir::collect(grid.item());
  for (const Op *op : ops)
    if (op->is(Mma))
      while (!op->is(Parallel) && multiplying_.insert(op).second) op = op->parentOp();
  linkAll(ops);

  llvm::DenseMap<const Value *, size_t> numbers;
  for (Op *op : ops)
    if (op->is(Mma) && numbers.try_emplace(leader(op->result()), chains_.size()).second)
      chains_.push_back({op});
  for (auto [position, op] : llvm::enumerate(ops)) {
    if (!multiplies(*op) || op->is(While)) continue;
    const auto first = static_cast<int64_t>(position);
    int64_t last = first;
    for (const Block *block : op->blocks()) last += std::ssize(ir::collect(*block));
    for (const Value *result : op->results()) {
      const auto number = numbers.find(leader(result));
      if (number == numbers.end() ||
          (op->is(For) && !carriesSums(Carried{op, result->index()}.next())))
        continue;
      members_[{op, result->index()}] = number->second;
      Chain &chain = chains_[number->second];
      chain.first = std::min(chain.first, first);
      chain.last = std::max(chain.last, last);
    }
  }
  assignBuffers(grid.schedule.sharesColumns);
}

std::optional<size_t> Residence::chainOf(const Op &op, size_t result) const {
  const auto found = members_.find({&op, result});
  return found == members_.end() ? std::nullopt : std::optional(found->second);
}

const Value *Residence::leader(const Value *value) const {
  while (const Value *parent = parents_.lookup(value)) value = parent;
  return value;
}

bool Residence::carriesSums(const Value *value) const {
  const Op *owner = value->def() ? value->def() : value->block()->parent();
  return value->type.isTile() && multiplies(*owner) && !owner->is(While);
}

void Residence::link(const Value *value, const Value *source) {
  if (source && carriesSums(source) && leader(value) != leader(source))
    parents_[leader(value)] = leader(source);
}

void Residence::linkAll(llvm::ArrayRef<Op *> ops) {
  for (Op *op : ops) {
    if (!multiplies(*op)) continue;
    if (op->is(Mma)) link(op->result(), ir::MmaOp{*op}.accumulator());
    if (op->is(For))
      for (const Carried carried : Carried::all(*op))
        for (const Value *source : {carried.initial(), carried.argument(), carried.next()})
          link(carried.result(), source);
    if (op->is(If))
      for (const Block *branch : op->blocks())
        for (auto [result, yielded] : llvm::zip(op->results(), branch->back()->operands()))
          link(result, yielded);
  }
}

void Residence::assignBuffers(bool shared) {
  auto ordered = llvm::to_vector(llvm::make_pointer_range(chains_));
  std::ranges::stable_sort(ordered, {}, &Chain::first);
  Ints busyUntil;
  for (Chain *chain : ordered) {
    const auto *free =
        llvm::find_if(busyUntil, [&](int64_t last) { return shared && last < chain->first; });
    chain->buffer = free - busyUntil.begin();
    busyUntil.resize(std::max(busyUntil.size(), chain->buffer + 1));
    busyUntil[chain->buffer] = chain->last;
  }
}

} // namespace tkc::passes
