#include "ir/IR.h"

#include "support/Elements.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/SmallPtrSet.h"

namespace tkc::ir {
namespace {

constexpr int kAny = OpInfo::kAny;

constexpr OpInfo kOps[] = {
#define TK_OP(Name, spelling, operands, results, blocks, traits)                                   \
  {spelling, operands, results, blocks, traits},
#include "ir/Ops.def"
#undef TK_OP
};

constexpr std::string_view kHintSpellings[] = {
#define TK_HINT(Name, spelling, ...) spelling,
#include "ir/Hints.def"
#undef TK_HINT
};

} // namespace

const OpInfo &info(OpKind kind) { return kOps[static_cast<size_t>(kind)]; }

std::optional<OpKind> parseOpKind(std::string_view spelling) {
  for (size_t i = 0; i < std::size(kOps); ++i)
    if (kOps[i].spelling == spelling) return static_cast<OpKind>(i);
  return std::nullopt;
}

std::string_view spelling(HintKind kind) { return kHintSpellings[static_cast<size_t>(kind)]; }

Op *Value::definedBy(OpKind kind) const { return def_ && def_->is(kind) ? def_ : nullptr; }

Block *Value::block() const { return def_ ? def_->parent() : block_; }

Op *Value::soleUser() const {
  return uses_.size() == 1 && uses_.front().op->parent() == block() ? uses_.front().op : nullptr;
}

void Value::replaceUsesWith(Value *other) {
  if (other == this) return;
  while (!uses_.empty()) uses_.back().op->setOperand(uses_.back().index, other);
}

void Value::replaceUsesIf(Value *other, llvm::function_ref<bool(Use)> wanted) {
  for (Use use : llvm::to_vector(uses_))
    if (wanted(use)) use.op->setOperand(use.index, other);
}

Op::~Op() {
  dropOperands();
  for (Block *block : blocks_) delete block;
  for (Value *value : results_) delete value;
}

void Op::link(size_t index) {
  auto &uses = operands_[index]->uses_;
  usePositions_[index] = uses.size();
  uses.push_back({this, static_cast<unsigned>(index)});
}

void Op::unlink(size_t index) {
  auto &uses = operands_[index]->uses_;
  const Use moved = uses.back();
  uses[usePositions_[index]] = moved;
  moved.op->usePositions_[moved.index] = usePositions_[index];
  uses.pop_back();
}

void Op::dropOperands() {
  for (size_t i = 0; i < operands_.size(); ++i) unlink(i);
  operands_.clear();
  usePositions_.clear();
}

void Op::setOperand(size_t index, Value *value) {
  unlink(index);
  operands_[index] = value;
  link(index);
}

void Op::addOperand(Value *value) {
  operands_.push_back(value);
  usePositions_.push_back(0);
  link(operands_.size() - 1);
}

void Op::setOperands(llvm::ArrayRef<Value *> values) {
  const Values kept(values); // `values` may be this op's own list.
  dropOperands();
  for (Value *value : kept) addOperand(value);
}

void Op::eraseOperand(size_t index) {
  Values kept = operands_;
  kept.erase(kept.begin() + index);
  setOperands(kept);
}

Value *Op::addResult(Type type) {
  return results_.emplace_back(new Value(std::move(type), this, nullptr, results_.size()));
}

void Op::eraseResult(size_t index) {
  delete results_[index];
  results_.erase(results_.begin() + index);
  for (size_t i = index; i < results_.size(); ++i) results_[i]->index_ = i;
}

Block &Op::addBlock() { return *blocks_.emplace_back(new Block(this)); }

const AttrValue *Op::find(Attr attr) const {
  for (const auto &[key, value] : attrs)
    if (key == attr) return &value;
  return nullptr;
}

int64_t Op::integer(Attr attr, int64_t otherwise) const {
  const auto *value = std::get_if<int64_t>(find(attr));
  return value ? *value : otherwise;
}

llvm::ArrayRef<int64_t> Op::integers(Attr attr) const {
  const auto *value = std::get_if<Ints>(find(attr));
  return value ? llvm::ArrayRef<int64_t>(*value) : llvm::ArrayRef<int64_t>();
}

std::string_view Op::text(Attr attr) const {
  const auto *value = std::get_if<std::string>(find(attr));
  return value ? std::string_view(*value) : std::string_view();
}

Op &Op::set(Attr attr, AttrValue value) {
  unset(attr);
  attrs.insert(llvm::find_if(attrs, [&](const auto &entry) { return entry.first > attr; }),
               {attr, std::move(value)});
  return *this;
}

void Op::unset(Attr attr) {
  llvm::erase_if(attrs, [&](const auto &entry) { return entry.first == attr; });
}

const Hint *Op::hint(HintKind wanted) const {
  const auto *found = llvm::find_if(hints, [&](const Hint &hint) { return hint.kind == wanted; });
  return found == hints.end() ? nullptr : found;
}

Op *Op::parentOp() const { return parent_ ? parent_->parent() : nullptr; }

Op *Op::enclosing(OpKind wanted) const {
  Op *op = parentOp();
  while (op && !op->is(wanted)) op = op->parentOp();
  return op;
}

bool Op::contains(const Op *other) const {
  while (other && other != this) other = other->parentOp();
  return other != nullptr;
}

bool Op::defines(const Value *value) const { return contains(value->block()->parent()); }

Op *Op::next() const {
  auto after = std::next(const_cast<Op *>(this)->getIterator());
  return after == parent_->end() ? nullptr : &*after;
}

Op *Op::previous() const {
  return this == parent_->front() ? nullptr : &*std::prev(const_cast<Op *>(this)->getIterator());
}

void Op::moveBefore(Op *other) {
  if (other == this) return;
  parent_->ops_.remove(*this);
  other->parent_->insert(this, other);
}

void Op::moveAfter(Op *other) {
  if (other == this) return;
  parent_->ops_.remove(*this);
  other->parent_->insert(this, other->next());
}

void Op::moveToEnd(Block &block) {
  parent_->ops_.remove(*this);
  block.insert(this, nullptr);
}

void Op::erase() {
  parent_->ops_.remove(*this);
  delete this;
}

void Op::replaceWith(llvm::ArrayRef<Value *> values) {
  for (auto [old, value] : llvm::zip(results_, values)) {
    if (value->name.empty()) value->name = old->name;
    old->replaceUsesWith(value);
  }
  erase();
}

Block::~Block() {
  // Backwards, so that each use goes before the value that it uses.
  while (!ops_.empty()) ops_.back().erase();
  for (Value *value : arguments_) delete value;
}

Value *Block::addArgument(Type type) {
  return arguments_.emplace_back(new Value(std::move(type), nullptr, this, arguments_.size()));
}

void Block::eraseArgument(size_t index) {
  delete arguments_[index];
  arguments_.erase(arguments_.begin() + index);
  for (size_t i = index; i < arguments_.size(); ++i) arguments_[i]->index_ = i;
}

std::vector<Op *> Block::snapshot() const {
  std::vector<Op *> ops;
  for (Op &op : ops_) ops.push_back(&op);
  return ops;
}

void Block::insert(Op *op, Op *before) {
  op->parent_ = this;
  ops_.insert(before ? before->getIterator() : ops_.end(), *op);
}

void walk(const Block &block, llvm::function_ref<void(Op &)> visit) {
  for (Op &op : block) walk(op, visit);
}

void walk(Op &op, llvm::function_ref<void(Op &)> visit) {
  visit(op);
  for (const Block *block : op.blocks()) walk(*block, visit);
}

void walk(const Op &op, llvm::function_ref<void(const Op &)> visit) {
  visit(op);
  for (const Block *block : op.blocks()) walk(*block, visit);
}

bool isOrHolds(const Op &op, llvm::function_ref<bool(const Op &)> wanted) {
  return wanted(op) || llvm::any_of(op.blocks(), [&](const Block *block) {
           return llvm::any_of(*block, [&](const Op &inner) { return isOrHolds(inner, wanted); });
         });
}

bool isOrHolds(const Op &op, OpKind wanted) {
  return isOrHolds(op, [&](const Op &each) { return each.is(wanted); });
}

std::vector<Op *> collect(const Block &block) {
  std::vector<Op *> ops;
  walk(block, [&](Op &op) { ops.push_back(&op); });
  return ops;
}

std::vector<Op *> collect(const Block &block, OpKind kind) {
  std::vector<Op *> ops;
  walk(block, [&](Op &op) {
    if (op.is(kind)) ops.push_back(&op);
  });
  return ops;
}

Values capturedValues(const Op &op) {
  llvm::SmallSetVector<Value *, 8> captured;
  llvm::SmallPtrSet<const Block *, 8> inside(llvm::from_range, op.blocks());
  for (const Block *block : op.blocks())
    walk(*block, [&](const Op &inner) {
      inside.insert_range(inner.blocks());
      for (Value *value : inner.operands())
        if (!inside.contains(value->block())) captured.insert(value);
    });
  return {captured.begin(), captured.end()};
}

std::optional<Bits> constantBits(const Value *value) {
  if (const Op *splat = value->definedBy(OpKind::Splat)) value = splat->operand(0);
  if (const Op *constant = value->definedBy(OpKind::Const))
    return static_cast<Bits>(constant->integer(Attr::Bits));
  return std::nullopt;
}

std::optional<int64_t> constantInt(const Value *value) {
  const std::optional<Bits> bits = constantBits(value);
  if (!bits || isFloat(value->type.element)) return std::nullopt;
  const auto number = static_cast<int64_t>(*bits);
  if (number < 0 && !isSigned(value->type.element)) return std::nullopt;
  return number;
}

std::optional<double> constantNumber(const Value *value) {
  const std::optional<Bits> bits = constantBits(value);
  return bits ? std::optional(toDouble(*bits, value->type.element)) : std::nullopt;
}

} // namespace tkc::ir
