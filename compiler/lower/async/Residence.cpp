#include "lower/async/Residence.h"

#include "ir/Mma.h"
#include "lower/place/Tasks.h"
#include "targets/Fragments.h"

#include "llvm/ADT/SetVector.h"

namespace tkc::passes {

using enum OpKind;

namespace {

/// Whether `value` is an MMA's result on some path, as loops and branches pass it on.
bool mayBeResult(Value *value) {
  llvm::SetVector<Value *> sources;
  sources.insert(value);
  for (size_t next = 0; next < sources.size(); ++next) {
    if (sources[next]->definedBy(Mma)) return true;
    sources.insert_range(sourcesOf(sources[next]));
  }
  return false;
}

} // namespace

Residence::Residence(const GridContext &grid) : hasTasks_(grid.schedule.tasks > 1) {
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
  assignBuffers(grid);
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

void Residence::link(const Value *value, Value *source) {
  // Any other tile may belong to no task, and so be wanted by several.
  if (source && hasTasks_ && !mayBeResult(source)) return;
  if (source && carriesSums(source) && leader(value) != leader(source))
    parents_[leader(value)] = leader(source);
}

void Residence::linkAll(llvm::ArrayRef<Op *> ops) {
  for (Op *op : ops) {
    if (!multiplies(*op)) continue;
    if (op->is(Mma)) link(op->result(), ir::MmaOp{*op}.accumulator());
    if (op->is(For))
      for (const Carried carried : Carried::all(*op))
        for (Value *source : {carried.initial(), carried.argument(), carried.next()})
          link(carried.result(), source);
    if (op->is(If))
      for (const Block *branch : op->blocks())
        for (auto [result, yielded] : llvm::zip(op->results(), branch->back()->operands()))
          link(result, yielded);
  }
}

/// Where operands lie over results, the results may have all the columns. They then share only when
/// those run out, and the latest buffer first, so that a loop's first product keeps its own.
void Residence::assignBuffers(const GridContext &grid) {
  const Schedule &schedule = grid.schedule;
  const int64_t room =
      schedule.operandsOverResults ? grid.target->tensorMemory.columns / schedule.ctas : 0;
  auto ordered = llvm::to_vector(llvm::make_pointer_range(chains_));
  std::ranges::stable_sort(ordered, {}, &Chain::first);
  std::vector<const Chain *> latest; // In each buffer.
  int64_t taken = 0;
  for (Chain *chain : ordered) {
    const MmaTiling tiling = ir::tilingOf(*chain->product);
    const int64_t columns = tiling.rowParts * tiling.slabs * slabColumns(tiling, ElementType::F32);
    const bool shares = schedule.sharesColumns && taken + columns > room;
    chain->buffer = latest.size();
    for (auto [buffer, other] : llvm::enumerate(latest))
      if (shares && other->last < chain->first &&
          ownerOfMma(schedule, *other->product) == ownerOfMma(schedule, *chain->product) &&
          (room > 0 || chain->buffer == latest.size()))
        chain->buffer = buffer;
    if (chain->buffer == latest.size()) {
      latest.emplace_back();
      taken += columns;
    }
    latest[chain->buffer] = chain;
  }
}

} // namespace tkc::passes
