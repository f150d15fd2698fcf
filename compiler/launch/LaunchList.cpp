#include "launch/LaunchList.h"

#include "support/Diagnostics.h"

#include "llvm/ADT/STLExtras.h"

namespace tkc::launch {
namespace {

using ir::Attr;
using ir::OpKind;

std::pair<CUtensorMapDataType, std::string_view> mapElement(ElementType element) {
#define TK_NAMED(type)                                                                             \
  {                                                                                                \
    CU_TENSOR_MAP_DATA_TYPE_##type, "CU_TENSOR_MAP_DATA_TYPE_" #type                               \
  }
  switch (element) {
  case ElementType::F32: return TK_NAMED(FLOAT32);
  case ElementType::TF32: return TK_NAMED(TFLOAT32);
  case ElementType::F16: return TK_NAMED(FLOAT16);
  case ElementType::BF16: return TK_NAMED(BFLOAT16);
  case ElementType::I16:
  case ElementType::U16: return TK_NAMED(UINT16);
  case ElementType::I32: return TK_NAMED(INT32);
  case ElementType::U32: return TK_NAMED(UINT32);
  case ElementType::I64: return TK_NAMED(INT64);
  case ElementType::U64: return TK_NAMED(UINT64);
  default: return TK_NAMED(UINT8);
  }
#undef TK_NAMED
}

step::MakeMap describeMap(const ir::Op &op) {
  const auto axes = op.integers(Attr::Axes), box = op.integers(Attr::Box);
  if (box.size() != axes.size() || axes.size() + (op.has(Attr::Ragged) ? 2 : 0) > tk::kMaxMapRank)
    internalError("a tensor map has too many axes");
  const auto [element, elementName] = mapElement(op.operand(0)->type.element);
  tk::MapLayout layout{.element = element,
                       .rank = static_cast<int>(axes.size()),
                       .swizzle_bytes = static_cast<int>(op.integer(Attr::Swizzle)),
                       .ragged = static_cast<int>(op.integer(Attr::Ragged, -1))};
  llvm::copy(axes, layout.axes);
  llvm::copy(box, layout.box);
  llvm::copy(op.integers(Attr::Steps), layout.steps);
  return {op.result(), op.operand(0), layout, elementName};
}

step::Launch describeLaunch(const ir::Op &grid) {
  if (grid.operands().empty()) internalError("a grid that is not lowered cannot be launched");
  const tk::LaunchShape shape{static_cast<unsigned>(grid.integer(Attr::Threads)),
                              static_cast<unsigned>(grid.integer(Attr::SharedBytes)),
                              static_cast<unsigned>(grid.integer(Attr::Cluster, 1)),
                              grid.integer(Attr::Early) != 0,
                              static_cast<unsigned>(grid.integer(Attr::LeastCluster))};
  return {std::string(grid.text(Attr::Symbol)), shape, grid.operand(0), ir::deviceArguments(grid)};
}

std::vector<Step> stepsOfParameter(const ir::Parameter &parameter, ir::Value *tensor) {
  std::vector<Step> steps;
  if (!parameter.type.isTensor()) return steps;
  if (parameter.repacked && tensor->unused()) return steps;
  if (parameter.repacked) steps.emplace_back(step::Repack{tensor, parameter.facts.unitAxis});
  if (parameter.facts.unitAxis >= 0 && !parameter.facts.pitched)
    steps.emplace_back(step::CheckLayout{tensor, parameter.facts});
  if (parameter.direction != ir::Parameter::Direction::Result) return steps;
  if (parameter.initial)
    steps.emplace_back(step::Fill{tensor, *parameter.initial});
  else if (parameter.blocked)
    steps.emplace_back(step::ClearPadding{tensor});
  return steps;
}

std::vector<Step> stepsOf(const ir::Kernel &kernel, const ir::Op &op) {
  switch (op.kind) {
  case OpKind::Parameter:
    return stepsOfParameter(kernel.parameters[op.integer(Attr::Parameter)], op.result());
  case OpKind::Require:
  case OpKind::Assert: return {step::Check{op.operand(0)}};
  case OpKind::Estimate: return {step::AddTime{op.operand(0)}};
  case OpKind::ResidentClusters:
    return {step::CountClusters{op.result(), op.operand(0), op.operand(1)}};
  case OpKind::Temp: {
    const step::MakeTemp temp{op.result(), ir::Values(op.operands()),
                              op.has(Attr::Pitched) ? op.result()->type.rank() - 1 : -1,
                              kernel.reachesPeers(op.result())};
    if (!op.has(Attr::Bits)) return {temp};
    return {temp, step::Fill{op.result(), static_cast<Bits>(op.integer(Attr::Bits))}};
  }
  case OpKind::GroupFailed: return {step::FindFailure{op.result()}};
  case OpKind::Meet:
    return {step::Meet{std::string(op.text(Attr::Text)), op.has(Attr::Early),
                       ir::Values(op.operands())}};
  case OpKind::TensorMap: return {describeMap(op)};
  case OpKind::Grid: return {describeLaunch(op)};
  case OpKind::Print: return {step::Print{}};
  default: return {};
  }
}

} // namespace

LaunchList::LaunchList(const ir::Kernel &lowered) : kernel_(lowered) { add(lowered.body); }

void LaunchList::add(const ir::Block &block) {
  for (const ir::Op &op : block) {
    if (std::vector<Step> steps = stepsOf(kernel_, op); !steps.empty())
      steps_[&op] = std::move(steps);
    if (op.has(ir::kNested))
      for (const ir::Block *inner : op.blocks()) add(*inner);
  }
}

llvm::ArrayRef<Step> LaunchList::stepsAt(const ir::Op &op) const {
  const auto found = steps_.find(&op);
  if (found == steps_.end()) return {};
  return found->second;
}

} // namespace tkc::launch
