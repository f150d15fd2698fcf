// What tells one tuned call from another.
#include "tune/Tuner.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SetVector.h"

namespace tkc::tune {
namespace {

/// Whether a scalar reaches a count, a branch or a temp's extent. A seed or an offset does not, and
/// would only keep an entry from ever matching again.
bool steersWork(const ir::Value *scalar) {
  using enum ir::OpKind;
  llvm::SmallSetVector<const ir::Value *, 16> reached;
  reached.insert(scalar);
  for (size_t i = 0; i < reached.size(); ++i)
    for (const auto [op, operand] : reached[i]->uses()) {
      if (op->is(Temp) || (operand == 0 && llvm::is_contained({Parallel, For, If}, op->kind)))
        return true;
      if (op->has(ir::kElementwise) && op->result()->type.isScalar()) reached.insert(op->result());
    }
  return false;
}

} // namespace

TuningCase caseOf(const TuneCall &call) {
  const ir::Kernel &kernel = *call.choices.front();
  TuningCase measured{kernel.name, std::string(call.target.name), call.card.name,
                      call.card.smCount};
  for (const auto &[name, value] : kernel.constants)
    if (!llvm::is_contained(call.signature.tuned, name) || call.request.defines.contains(name))
      measured.constants[name] = value;
  for (const auto [parameter, facts] :
       llvm::zip_equal(kernel.parameters, program::factsOfTensors(kernel, call.tensors)))
    if (parameter.type.isTensor()) measured.tensors[parameter.name] = facts;
  measured.sizes.insert(call.binding.extents.begin(), call.binding.extents.end());
  for (const auto &choice : call.choices)
    for (const ir::Op *op : ir::collect(choice->body, ir::OpKind::Parameter)) {
      const int64_t index = op->integer(ir::Attr::Parameter);
      const ir::Type &type = op->result()->type;
      if (type.isScalar() && !isFloat(type.element) && steersWork(op->result()))
        measured.sizes[kernel.parameters[index].name] =
            static_cast<int64_t>(call.binding.scalars[index]);
    }
  return measured;
}

} // namespace tkc::tune
