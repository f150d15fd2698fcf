#include "tune/Work.h"

#include "ir/Access.h"
#include "ir/Evaluate.h"

#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/STLExtras.h"

namespace tkc::tune {
namespace {

using ir::Attr;
using enum ir::OpKind;

/// Under a second.
constexpr int64_t kMostSteps = 20'000'000;
/// Past that, so many values of each grid variable stand for all. A prime, so as not to fall in
/// step with a pattern.
constexpr int64_t kSampledItems = 13;

/// What is known of a value.
struct State {
  std::optional<Bits> bits; ///< Of a scalar.
  /// For each dim of a tile, how many of its indices come from inside a tensor.
  std::array<int64_t, 4> inside{1, 1, 1, 1};
};

class Counter {
public:
  Counter(const ir::Kernel &kernel, const interp::Binding &binding,
          llvm::ArrayRef<HostTensor> inputs, int smCount, int64_t mostItems)
      : kernel_(kernel), binding_(binding), inputs_(inputs), smCount_(smCount),
        mostItems_(mostItems), read_(kernel.parameters.size()), written_(read_) {
    run(kernel.body);
  }

  bool finished() const { return steps_ <= kMostSteps; }

  Work work() const {
    const bool complete = finished() && !lost_;
    Work work{complete ? std::optional(flops_) : std::nullopt, 0, exact_ && complete};
    for (const auto [index, parameter] : llvm::enumerate(kernel_.parameters)) {
      if (!parameter.type.isTensor()) continue;
      double whole = 1;
      for (const int64_t extent : binding_.shapes[index]) whole *= static_cast<double>(extent);
      using enum ir::Parameter::Direction;
      const auto once = [&](double elements) {
        return complete ? std::min(whole, elements) : whole;
      };
      const double read = parameter.direction == Result ? 0 : once(read_[index]);
      const double written = parameter.direction == In ? 0
                             : parameter.initial       ? whole
                                                       : once(written_[index]);
      work.bytes += (read + written) * bitWidth(parameter.type.element) / 8;
    }
    return work;
  }

private:
  static State unknown(const ir::Type &type) {
    State state;
    if (type.isTile()) llvm::copy(type.shape, state.inside.begin());
    return state;
  }

  State get(const ir::Value *value) const { return states_.lookup(value); }
  std::optional<int64_t> integer(const ir::Value *value) const { return get(value).bits; }

  void assign(llvm::ArrayRef<ir::Value *> targets, llvm::ArrayRef<ir::Value *> sources) {
    llvm::SmallVector<State, 4> states;
    for (const ir::Value *source : sources) states.push_back(get(source));
    for (const auto [target, state] : llvm::zip(targets, states)) states_[target] = state;
  }

  void forget(llvm::ArrayRef<ir::Value *> values) {
    for (const ir::Value *value : values) states_[value] = unknown(value->type);
  }

  void run(const ir::Block &block) {
    for (const ir::Op &op : block) {
      ++steps_;
      if (op.is(Grid)) {
        run(op.body());
      } else if (op.is(Parallel) || op.is(For)) {
        runLoop(op);
      } else if (op.is(If)) {
        runBranch(op);
      } else if (op.is(While)) {
        lost_ = true;
        forget(op.results());
      } else if (op.is(Load) || op.is(Store) || op.is(Atomic)) {
        access(op);
      } else if (op.results().size() == 1) {
        const State state = op.result()->type.isTile() ? tileOf(op) : State{scalarOf(op)};
        states_[op.result()] = state;
      } else {
        forget(op.results());
      }
    }
  }

  void runLoop(const ir::Op &op) {
    const ir::Block &body = op.body();
    const std::optional<int64_t> count = integer(op.operand(0));
    const llvm::ArrayRef<ir::Value *> carried = body.arguments().drop_front();
    lost_ |= !count;
    const int64_t all = count.value_or(0), taken = op.is(For) ? all : std::min(all, mostItems_);
    const double outerWeight = weight_,
                 stride = static_cast<double>(all) / static_cast<double>(taken);
    if (taken < all) weight_ *= stride;
    exact_ &= taken == all;
    assign(carried, op.operands().drop_front());
    for (int64_t i = 0; i < taken && finished() && !lost_; ++i) {
      states_[body.argument(0)] = {
          taken == all ? i : static_cast<int64_t>((static_cast<double>(i) + 0.5) * stride)};
      run(body);
      assign(carried, body.back()->operands());
    }
    assign(op.results(), carried);
    weight_ = outerWeight;
  }

  void runBranch(const ir::Op &op) {
    if (const std::optional<int64_t> condition = integer(op.operand(0))) {
      const ir::Block &branch = op.body(*condition ? 0 : 1);
      run(branch);
      return assign(op.results(), branch.back()->operands());
    }
    // Both sides count, which gives an upper bound.
    const auto before = flops_;
    for (const ir::Block *branch : op.blocks()) run(*branch);
    exact_ &= flops_ == before;
    forget(op.results());
  }

  std::optional<Bits> scalarOf(const ir::Op &op) const {
    const int64_t index = op.integer(Attr::Parameter);
    switch (op.kind) {
    case Const: return op.integer(Attr::Bits);
    case SmCount: return smCount_;
    case Extent: return binding_.shapes[index][op.integer(Attr::Axis)] - op.integer(Attr::Offset);
    case Parameter: return binding_.scalars[index];
    case Place: return get(op.operand(0)).bits;
    default: break;
    }
    if (!op.has(ir::kElementwise) || op.is(Call)) return std::nullopt;
    llvm::SmallVector<Bits, 3> operands;
    for (const ir::Value *operand : op.operands()) {
      const std::optional<Bits> bits = get(operand).bits;
      if (!bits) return std::nullopt;
      operands.push_back(*bits);
    }
    return ir::evaluate(op, operands).bits;
  }

  State tileOf(const ir::Op &op) {
    State state = unknown(op.result()->type);
    const Shape &shape = op.result()->type.shape;
    if (op.is(Matmul)) return multiply(op);
    if (op.is(Permute)) {
      const State from = get(op.operand(0));
      for (const auto [dim, source] : llvm::enumerate(op.integers(Attr::Axes)))
        state.inside[dim] = from.inside[source];
    } else if (op.has(ir::kElementwise) || op.is(Broadcast) || op.is(Place) || op.is(Scaled) ||
               op.is(Reduce)) {
      for (const ir::Value *operand : op.operands()) {
        const State from = get(operand);
        for (const auto [dim, extent] : llvm::enumerate(operand->type.shape))
          if (extent == shape[dim])
            state.inside[dim] = std::min(state.inside[dim], from.inside[dim]);
      }
    }
    return state;
  }

  State multiply(const ir::Op &op) {
    const ir::Value *left = op.operand(0);
    const State a = get(left), b = get(op.operand(1));
    const int rows = left->type.rank() - 2, columns = rows + 1;
    State state = a;
    state.inside[columns] = b.inside[columns];
    if (rows > 0) state.inside[0] = std::min(a.inside[0], b.inside[0]);
    double flops = 2 * weight_ * static_cast<double>(std::min(a.inside[columns], b.inside[rows]));
    for (int dim = 0; dim <= columns; ++dim) flops *= static_cast<double>(state.inside[dim]);
    while (left->definedBy(Permute) || left->definedBy(Place) || left->definedBy(Scaled))
      left = left->def()->operand(0);
    flops_[left->type.element] += flops;
    return state;
  }

  void access(const ir::Op &op) {
    const ir::Access access = ir::Access::of(op);
    const ir::Type &type = op.is(Load) ? op.result()->type : access.data->type;
    State state = unknown(type);
    llvm::SmallVector<int64_t, 8> position;
    bool outside = false;
    for (const auto [number, axis] : llvm::enumerate(access.axes)) {
      const std::optional<int64_t> zero = 0, index = integer(axis.index),
                                   begin = axis.windowed() ? integer(axis.begin) : zero,
                                   end =
                                       integer(axis.windowed() ? axis.end : access.extent(number)),
                                   offset = axis.windowed() ? integer(axis.offset) : zero;
      if (!index || !begin || !end || !offset) continue;
      if (axis.dim >= 0)
        state.inside[axis.dim] = std::max<int64_t>(
            0, std::min(*index + type.shape[axis.dim], *end) - std::max(*index, *begin));
      else if (*index >= *begin && *index < *end)
        position.push_back(*offset + *index);
      else
        outside = true;
    }

    if (const ir::Op *parameter = access.tensor->definedBy(Parameter)) {
      const int64_t index = parameter->integer(Attr::Parameter);
      const double elements = outside ? 0 : weight_ * static_cast<double>(product(state.inside));
      if (!op.is(Store)) read_[index] += elements;
      if (!op.is(Load)) written_[index] += elements;
      const bool constant = kernel_.parameters[index].direction == ir::Parameter::Direction::In;
      if (type.isScalar() && constant && inputs_[index].data() &&
          position.size() == access.axes.size() && !access.mask)
        state.bits = inputs_[index].get(position);
      else if (type.isScalar() && op.is(Load) && outside)
        state.bits = access.data ? get(access.data).bits : 0;
    }
    if (!op.results().empty()) states_[op.result()] = state;
  }

  const ir::Kernel &kernel_;
  const interp::Binding &binding_;
  llvm::ArrayRef<HostTensor> inputs_;
  int smCount_;
  int64_t mostItems_, steps_ = 0;
  llvm::DenseMap<const ir::Value *, State> states_;
  std::map<ElementType, double> flops_;
  std::vector<double> read_, written_; ///< Elements, by parameter.
  double weight_ = 1;                  ///< How many work items the present one stands for.
  bool exact_ = true, lost_ = false;
};

} // namespace

Work countWork(const ir::Kernel &kernel, const interp::Binding &binding,
               llvm::ArrayRef<HostTensor> inputs, int smCount) {
  if (const Counter all(kernel, binding, inputs, smCount, INT64_MAX); all.finished())
    return all.work();
  return Counter(kernel, binding, inputs, smCount, kSampledItems).work();
}

} // namespace tkc::tune
