// Lets the backward kernel see each tensor as the forward kernel's reads saw it.
//
//   kernel square(inout x)       grid { x_before[m] = x[m] }      the forward kernel saves this
//     grid { x[m] *= x[m] }      grid { dx[m] = 2 * x_before[m] * ... }
//
// Each model gets a *replay*: a copy that runs in the backward kernel, and writes only temps. A
// read in a model then comes from the first of these that has its value: a result or a saved temp,
// a snapshot from before or after its grid, or a tape that the replay writes. Replays and snapshots
// that nothing reads are dropped later, as nearly all are.
#include "analysis/Effects.h"
#include "grad/Derivation.h"
#include "grad/Ownership.h"
#include "grad/Signature.h"
#include "grad/Tape.h"

#include "llvm/ADT/SetVector.h"

namespace tkc::grad {
namespace {

/// Whether, in one item, `first` may touch an element that `second` touches later.
bool mayPrecede(Op &first, Op &second) {
  Op *common = first.parentOp();
  while (!common->contains(&second)) common = common->parentOp();
  bool isEarlier = false;
  for (const Block *block : common->blocks())
    for (const Op *op = ancestorIn(*block, &first); op && (op = op->next());)
      isEarlier |= op->contains(&second);
  const bool repeats = ir::isLoop(*common) || enclosingLoop(*common);
  const bool staysApart = enclosingLoop(first) == enclosingLoop(second) &&
                          hasSamePlace(first, second) && neverReturns(first);
  return (isEarlier || (repeats && !staysApart)) && mayConflict(first, second) &&
         !areApart(first, second);
}

/// Marks a read whose value the backward kernel cannot have, with the reason.
void markLost(Op &op, const char *why) { op.set(Attr::Text, std::string(why)); }

/// Whether a temp is worth keeping for the backward kernel: it grows no faster than some parameter.
bool isModest(const Value *temp, const ir::Kernel &kernel) {
  const auto growing = [](const Type &type) { return llvm::count(type.shape, Type::kDynamic); };
  for (Value *extent : extentsOf(temp))
    if (!followsFromSignature(extent) ||
        (!ir::constantInt(extent) && llvm::count(extentsOf(temp), extent) > 1))
      return false;
  return llvm::any_of(kernel.parameters, [&](const ir::Parameter &parameter) {
    return growing(parameter.type) >= growing(temp->type);
  });
}

/// The one temp of `kernel` that has the name, type and extents of `temp`; else null.
Value *twinOf(const Value *temp, const ir::Kernel &kernel) {
  std::vector<Op *> temps = ir::collect(kernel.body, Temp);
  llvm::erase_if(temps, [&](const Op *other) { return other->result()->name != temp->name; });
  const bool isTwin = temps.size() == 1 && !temps[0]->parentOp() &&
                      temps[0]->result()->type == temp->type &&
                      llvm::equal(temps[0]->operands(), extentsOf(temp), isSame);
  return isTwin ? temps[0]->result() : nullptr;
}

/// The history of one tensor that the models write.
class TensorHistory {
public:
  TensorHistory(Derivation &derivation, llvm::ArrayRef<Op *> replays, const ValueMap &copies,
                Value *tensor)
      : derivation_(derivation), kernel_(*derivation.backward), replays_(replays), copies_(copies),
        tensor_(tensor), writes_(replays.size()), snapshots_(replays.size() + 1) {
    for (auto [model, writes] : llvm::zip(derivation.models, writes_))
      for (Op *write : writesIn(model->body()))
        if (write->operand(0) == tensor) writes.push_back(write);
    if (kernel_.parameterOf(tensor))
      trackParameter();
    else
      trackTemp();
  }

  void redirectAccesses() {
    for (size_t grid = 0; grid < replays_.size(); ++grid) {
      for (Op *op : ir::collect(replays_[grid]->body()))
        if (ir::isAccess(*op) && op->operand(0) == tensor_)
          op->setOperand(0, isWrittenIn(grid, replays_.size()) ? working_ : last_);
      for (Op *op : ir::collect(derivation_.models[grid]->body())) {
        if (!ir::isAccess(*op) || op->operand(0) != tensor_) continue;
        if (op->is(Load)) redirectRead(*op, grid);
        if (op->is(Atomic) && ir::combineOf(*op) != Add)
          derivation_.extrema[op] = {versionBefore(grid), versionBefore(grid + 1)};
      }
    }
  }

private:
  void trackParameter() {
    const size_t position = positionOf(tensor_);
    const ir::Parameter parameter = kernel_.parameters[position];
    if (parameter.direction == Direction::InOut) {
      first_ = save(parameter.name + "_before", [=](ir::Kernel &forward, size_t, Value *result) {
        Maths host(ancestorIn(forward.body, gridsOf(forward).front()));
        copyTensor(host, parameterValue(forward, position), result);
      });
    }
    Maths host(replays_.front());
    working_ = host.temp(parameter.name + "_again", tensor_->type.element, extentsOf(tensor_),
                         parameter.initial);
    if (first_) copyTensor(host, first_, working_);
    last_ = first_ ? working_ : tensor_;
  }

  /// A temp is saved only if every `tune` choice has the same one.
  void trackTemp() {
    working_ = last_ = tensor_;
    if (!isModest(tensor_, kernel_)) return;
    Values twins;
    for (const auto &choice : derivation_.forward) twins.push_back(twinOf(tensor_, *choice));
    if (llvm::is_contained(twins, nullptr)) return;
    last_ = save(tensor_->name, [=](ir::Kernel &forward, size_t choice, Value *result) {
      // A result must be written all over, as a temp need not be.
      Op &temp = *twins[choice]->def();
      if (temp.has(Attr::Bits) || !isWrittenAllOver(twins[choice]))
        forward.parameters[positionOf(result)].initial = temp.integer(Attr::Bits);
      temp.replaceWith(result);
    });
  }

  Value *save(const std::string &name, decltype(Saving::write) write) {
    Value *parameter = addTensor(kernel_, freeName(kernel_, {name}), Direction::In,
                                 tensor_->type.element, extentsOf(tensor_));
    derivation_.savings.push_back({parameter, std::move(write)});
    return parameter;
  }

  bool isWrittenIn(size_t begin, size_t end) const {
    return llvm::any_of(llvm::ArrayRef(writes_).slice(begin, end - begin),
                        [](const auto &writes) { return !writes.empty(); });
  }

  /// The tensor as the grid with this number finds it.
  Value *versionBefore(size_t grid) {
    if (first_ && !isWrittenIn(0, grid)) return first_;
    if (!isWrittenIn(grid, replays_.size())) return last_;
    if (Value *&snapshot = snapshots_[grid]; !snapshot) {
      // The copy reads every element, also those that the program has yet to write.
      if (!first_ && !working_->def()->has(Attr::Bits)) working_->def()->set(Attr::Bits, 0);
      Maths host(replays_[grid]);
      snapshot = host.temp(tensor_->name + "_then", tensor_->type.element, extentsOf(tensor_));
      copyTensor(host, working_, snapshot);
    }
    return snapshots_[grid];
  }

  void redirectRead(Op &read, size_t grid) {
    const auto follows = [&](Op *write) { return mayPrecede(read, *write); };
    const auto precedes = [&](Op *write) { return mayPrecede(*write, read); };
    Value *version = llvm::none_of(writes_[grid], precedes)  ? versionBefore(grid)
                     : llvm::none_of(writes_[grid], follows) ? versionBefore(grid + 1)
                                                             : nullptr;
    if (version == tensor_) return;
    ValueMap map = {{tensor_, version ? version : tensor_}};
    Value *value = version ? nullptr : taped(read);
    if (!value) value = Builder::after(&read).clone(read, map)->result();
    if (!version && value->def()->operand(0) == tensor_)
      markLost(*value->def(), "this reads what its own loop overwrites, and the host cannot bound "
                              "the loop's iterations, so there is no room to keep the values");
    substitute(read.result(), value);
  }

  /// The replay writes each value that `read` gives to a tape. Null if that has no bound.
  Value *taped(Op &read) {
    Value *copy = copies_.at(read.result());
    const std::optional<Variables> variables = variablesRound(*copy->def());
    if (!variables) return nullptr;
    const TapeLayout layout{copy->type.shape, llvm::SmallVector<int>(variables->size(), -1)};
    Maths host(copy->def()->enclosing(Grid));
    const std::optional<Values> extents = layout.extents(host, *variables);
    if (!extents) return nullptr;
    Value *tape = host.temp(tensor_->name + "_tape", copy->type.element, *extents);
    ValueMap own;
    Maths writer = afterDefinition(copy), reader = Builder::after(&read);
    writer.store(layout.place(writer, tape, *variables, own), copy);
    return reader.load(layout.place(reader, tape, *variablesRound(read), own), layout.shape);
  }

  Derivation &derivation_;
  ir::Kernel &kernel_;
  llvm::ArrayRef<Op *> replays_;
  const ValueMap &copies_;
  Value *tensor_;
  /// What the replays write; and the tensor before the first grid, if it is `inout`, and after all.
  Value *working_ = nullptr, *first_ = nullptr, *last_ = nullptr;
  std::vector<std::vector<Op *>> writes_;
  Values snapshots_;
};

/// An atomic's old value may differ from run to run.
void loseOldValues(Op &atomic, bool isModel) {
  constexpr const char *kWhy = "an atomic's old value depends on the order of the items, so the "
                               "backward kernel cannot find it again";
  if (!isModel) return markLost(atomic, kWhy);
  Value *read =
      Maths(&atomic).load(samePlaceIn(atomic.operand(0), atomic), ir::accessShape(atomic));
  markLost(*read->def(), kWhy);
  atomic.result()->replaceUsesWith(read);
  atomic.eraseResult(0);
}

} // namespace

void recordHistory(Derivation &derivation) {
  std::vector<Op *> replays;
  ValueMap copies;
  llvm::SmallSetVector<Value *, 8> written;
  for (Op *model : derivation.models) {
    replays.push_back(Builder(model).clone(*model, copies));
    for (const Op *write : writesIn(model->body())) written.insert(write->operand(0));
  }
  for (Value *tensor : written)
    TensorHistory(derivation, replays, copies, tensor).redirectAccesses();
  for (auto [model, replay] : llvm::zip(derivation.models, replays)) {
    dropOwnGradients(replay->body());
    for (const Op *grid : {model, replay})
      for (Op *write : writesIn(grid->body()))
        if (!write->results().empty()) loseOldValues(*write, grid == model);
  }
}

void findOverwrites(Derivation &derivation, const Activity &active,
                    llvm::ArrayRef<Value *> inputs) {
  llvm::DenseSet<const Value *> holdsGradients(inputs.begin(), inputs.end());
  for (const Op *model : derivation.models) {
    std::vector<Op *> writes = writesIn(model->body()), carriers;
    llvm::copy_if(writes, std::back_inserter(carriers),
                  [&](const Op *write) { return active(movedTile(*write)); });
    for (Op *store : writes) {
      const Value *tensor = store->operand(0);
      const auto precedes = [&](Op *other) {
        return other->operand(0) == tensor && mayPrecede(*other, *store);
      };
      if (store->is(Store) && active(tensor) &&
          (holdsGradients.contains(tensor) || llvm::any_of(carriers, precedes)))
        derivation.overwrites.insert(store);
    }
    for (const Op *write : carriers) holdsGradients.insert(write->operand(0));
  }
}

void refuseLostReads(const ir::Kernel &kernel, Diagnostics &diagnostics) {
  for (const Op *op : ir::collect(kernel.body))
    if (ir::isAccess(*op) && op->has(Attr::Text) && !op->results().empty() &&
        !op->result()->unused() && !diagnostics.hasErrors())
      diagnostics.error(op->location, "no-gradient", std::string(op->text(Attr::Text)))
          .help("write the value to a result in one grid, and use it in a later one");
}

} // namespace tkc::grad
