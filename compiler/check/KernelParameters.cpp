// A kernel's parameters, results and temps, and the run-time extents that their shapes name.
#include "check/Advice.h"
#include "check/Checker.h"
#include "check/Conversions.h"
#include "check/IndexArithmetic.h"
#include "syntax/Suggest.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringSet.h"

namespace tkc::check {
namespace {

using namespace syntax;
using Direction = ir::Parameter::Direction;

/// In place of a position among the IR's parameters.
constexpr int kAbsent = -1, kMalformed = -2;

/// An extent as a constant or an i32 scalar.
Object checkExtent(Emitter &emitter, const Operand &extent) {
  if (!checkIntegerScalar(emitter, extent, "an extent")) return {};
  if (extent.isNumber()) {
    if (extent.integer() >= 0 && extent.integer() <= kMaxTensorExtent) return extent;
    return emitter.error(extent.location, "bad-extent",
                         "a tensor's extent is 0 to {} (2^31 - 2^20), not {}", kMaxTensorExtent,
                         spell(extent));
  }
  ExactArithmetic exact(emitter.at(extent.location));
  return exact.saturate(exact.of(extent), ElementType::I32);
}

bool checkTensorForm(Emitter &emitter, const TypeSpec &type, ElementType element, Location where) {
  const size_t rank = type.extents.size();
  if (rank == 0 || rank > kMaxTensorRank)
    return emitter
        .error(where, "bad-rank", "a tensor has 1 to {} axes, not {}", kMaxTensorRank, rank)
        .helpText(rank == 0 ? fmt::format("for one value, write `{}[1]`", brief(where)) : "");
  if (type.blocked && (rank < 2 || isHalfByte(element)))
    return emitter.error(where, "bad-parameter",
                         "`blocked` is for a tensor of scales with at least two axes");
  return true;
}

bool checkAcross(Emitter &emitter, const Tensor &tensor, ElementType element, int ranks,
                 Location where) {
  if (!sameConstant(tensor.axes.front().extent, Integer(ranks)))
    return emitter
        .error(where, "bad-parameter", "the first extent of an `across` tensor must be `ranks`")
        .help(
            "its slice `r` lies on rank `r`; if the program has a `ranks` of its own, rename that");
  if (tensor.axes.size() == 1 && bitWidth(element) < 8)
    return emitter.error(where, "bad-parameter", "two ranks cannot hold the halves of one byte");
  return true;
}

} // namespace

void Checker::bindKernelParameters(const KernelDecl &kernel) {
  const std::vector<Parameter> parameters = parametersAndResults(kernel);
  const Signature signature = describeKernel(frame_->module, kernel);
  std::vector<int> positions;
  for (auto [parameter, described] : llvm::zip(parameters, signature.parameters)) {
    if (!checkParameterForm(parameter, described)) {
      positions.push_back(kMalformed);
    } else if (described.optional && !request_.arguments.contains(described.name)) {
      positions.push_back(kAbsent);
    } else {
      positions.push_back(static_cast<int>(attempt_.kernel->parameters.size()));
      attempt_.kernel->parameters.push_back({described.name,
                                             described.location,
                                             {},
                                             described.direction,
                                             parameter.type.blocked,
                                             parameter.type.across});
    }
  }

  TypeNames names = findTypeNames(frame_->module, parameters, namesKnownTo(kernel));
  bindExtents(names, parameters, positions);
  for (auto [parameter, position] : llvm::zip(parameters, positions)) {
    Object object = position == kAbsent ? Object(None{}) : Object();
    if (position >= 0)
      object = parameter.type.extents.empty() ? makeScalarParameter(parameter, position)
                                              : makeTensorParameter(parameter, position);
    const auto *mention = names.mentions.find(parameter.name.text);
    if (mention == names.mentions.end()) {
      declare(Local::Kind::Parameter, parameter.name, object);
      continue;
    }
    emitter_
        .error(locate(parameter.name.range), "redeclared", "`{}` is already an extent",
               parameter.name.text)
        .note(locate(mention->second.range),
              "a new name in a shape is an extent, which comes from the argument")
        .helpText(parameter.type.extents.empty()
                      ? "remove this parameter, or move it before the shapes that use it"
                      : "choose another name");
  }
}

bool Checker::checkParameterForm(const Parameter &parameter,
                                 const Signature::Parameter &described) {
  const auto refuse = [&](std::string_view what) {
    return emitter_.error(described.location, "bad-parameter", "`{}` {}", described.name, what);
  };
  const bool isResult = described.direction == Direction::Result;
  if (!parameter.type.element)
    return refuse("needs a type, as every parameter and result of a kernel does")
        .help("write `{0}: f32[N]` for a tensor, or `{0}: i32` for a scalar", described.name);
  if (isResult && parameter.inout)
    return refuse("is a result, which is written without `inout`")
        .help("to update a tensor in place, make it an `inout` parameter");
  if (!described.isTensor() && described.direction != Direction::In)
    return refuse("is a scalar, and only a tensor can be written")
        .help("for one value, write `{}[1]`", described.element);
  if (!described.isTensor() && parameter.type.blocked)
    return refuse("is a scalar, so it cannot be `blocked`");
  if (!described.isTensor() && parameter.type.across)
    return refuse("is a scalar, so it cannot lie `across`")
        .help("for one value on each rank, write `{}[ranks] across`", described.element);
  if (described.isTensor() && !isResult && described.hasDefault)
    return refuse("is a tensor, whose only default is `None`")
        .help("`= None` makes it optional; `= 0` is for results");
  return true;
}

void Checker::bindExtents(TypeNames &names, llvm::ArrayRef<Parameter> parameters,
                          llvm::ArrayRef<int> positions) {
  // The caller may leave results for the launcher to allocate, so inputs bind names first.
  names.sortUses([&](const TypeNames::Use &use) {
    const int position = positions[use.parameter];
    return position < 0 || attempt_.kernel->parameters[position].direction == Direction::Result;
  });
  llvm::StringSet<> declaredLater;
  for (const Parameter &parameter : parameters) declaredLater.insert(parameter.name.text);
  // For the names that only an absent or malformed parameter could bind.
  llvm::StringMap<Object> otherwise;
  for (const TypeNames::Use &use : names.uses) {
    if (frame_->find(use.name.text)) continue;
    const int position = positions[use.parameter];
    const Location where = locate(use.name.range);
    if (use.axis == TypeNames::Use::kElement) {
      const Failure failure =
          emitter_.error(where, "unknown-name", "unknown type `{}`", use.name.text)
              .help("to let the argument choose, list it in the kernel's constants: `kernel "
                    "{}<{}>(...)`",
                    attempt_.kernel->name, use.name.text);
      if (use.name.text.size() > 1)
        failure.helpText(didYouMean(use.name.text, visibleNames()))
            .helpText(adviceForName(use.name.text));
      declare(Local::Kind::Parameter, use.name, {});
      continue;
    }
    bool usesParameter = false;
    if (use.offset)
      forEachName(*use.offset, [&](const Identifier &name) {
        usesParameter |= declaredLater.contains(name.text);
      });
    if (position < 0)
      otherwise.try_emplace(use.name.text, position == kAbsent ? Object(None{}) : Object());
    if (position < 0 || usesParameter) continue;
    const std::optional<int64_t> offset = evaluateOffset(use);
    ir::Op *op =
        emitter_.at(where).create(ir::OpKind::Extent, {}, ir::Type::scalar(ElementType::I32));
    op->set(ir::Attr::Parameter, position)
        .set(ir::Attr::Axis, use.axis)
        .set(ir::Attr::Offset, offset.value_or(0));
    declare(Local::Kind::Parameter, use.name, offset ? op->result() : nullptr);
  }

  for (const auto &[text, mention] : names.mentions) {
    if (frame_->find(text)) continue;
    const auto fallback = otherwise.find(text);
    if (fallback == otherwise.end() && !declaredLater.contains(text)) refuseUnboundName(mention);
    declare(Local::Kind::Parameter, mention,
            fallback == otherwise.end() ? Object() : fallback->second);
  }
}

std::optional<int64_t> Checker::evaluateOffset(const TypeNames::Use &use) {
  if (!use.offset) return 0;
  const Operand offset = evaluate(*use.offset);
  const std::optional<int64_t> value =
      constantInteger(emitter_, offset, "what is added to an extent");
  if (!value) return std::nullopt;
  if (*value < -kMaxTensorExtent || *value > kMaxTensorExtent)
    return emitter_.error(
        offset.location, "bad-extent",
        "a tensor's extent is 0 to {} (2^31 - 2^20), so {} cannot be added to one",
        kMaxTensorExtent, *value);
  return use.subtracts ? -*value : *value;
}

Object Checker::makeScalarParameter(const Parameter &parameter, int position) {
  const std::optional<ElementType> element =
      elementType(emitter_, evaluate(*parameter.type.element), "a scalar parameter's type");
  if (!element) return {};
  const std::optional<Bits> initial =
      parameter.initial ? evaluateInitial(*parameter.initial, parameter.name, *element)
                        : std::nullopt;
  ir::Parameter &declared = attempt_.kernel->parameters[position];
  declared.type = ir::Type::scalar(*element);
  declared.initial = initial;
  return emitter_.at(declared.location)
      .create(ir::OpKind::Parameter, {}, declared.type)
      ->set(ir::Attr::Parameter, position)
      .result();
}

Object Checker::makeTensorParameter(const Parameter &parameter, int position) {
  ir::Parameter &declared = attempt_.kernel->parameters[position];
  Object tensor = makeTensor(ir::OpKind::Parameter, parameter.name, parameter.type,
                             declared.direction != Direction::In);
  if (!tensor.valid()) return {};
  ir::Value *root = tensor.tensor()->root;
  root->def()->set(ir::Attr::Parameter, position);
  declared.type = root->type;
  if (declared.direction == Direction::Result && parameter.initial)
    declared.initial = evaluateInitial(*parameter.initial, parameter.name, root->type.element);
  return tensor;
}

Object Checker::makeTensor(ir::OpKind kind, const Identifier &name, const TypeSpec &type,
                           bool writable) {
  const std::optional<ElementType> element =
      elementType(emitter_, evaluate(*type.element), "a tensor's element type");
  auto tensor = std::make_shared<Tensor>();
  bool valid = element && checkTensorForm(emitter_, type, *element, locate(type.range));
  for (auto [axis, extent] : llvm::enumerate(type.extents)) {
    tensor->axes.push_back({axis, checkExtent(emitter_, evaluate(*extent))});
    valid &= tensor->axes.back().extent.valid();
  }
  if (!valid || (type.across &&
                 !checkAcross(emitter_, *tensor, *element, request_.ranks, locate(type.range))))
    return {};

  tensor->declared = locate(name.range);
  ir::Builder &builder = emitter_.at(tensor->declared);
  ir::Values extents;
  Shape shape;
  for (const Tensor::Axis &axis : tensor->axes) {
    shape.push_back(axis.extent.value() ? ir::Type::kDynamic
                                        : static_cast<int64_t>(axis.extent.integer()));
    extents.push_back(axis.extent.value() ? axis.extent.value() : builder.i32(shape.back()));
  }
  tensor->root = builder.value(kind, extents, ir::Type::tensor(*element, shape));
  tensor->root->name = name.text;
  tensor->writable = writable;
  tensor->cuts.resize(shape.size());
  return std::shared_ptr<const Tensor>(tensor);
}

std::optional<Bits> Checker::evaluateInitial(const Expr &initial, const Identifier &name,
                                             ElementType type) {
  const Operand value = evaluate(initial);
  if (value.is<None>())
    return emitter_
        .error(value.location, "bad-parameter",
               "`{}` cannot be None: only a tensor parameter is optional", name.text)
        .help("give it a number, or nothing");
  if (!checkWritable(emitter_, value, type, fmt::format("`{}`", name.text))) return std::nullopt;
  // A cast of a constant, as in `= f16(1)`, is a scalar, but a known one.
  if (const std::optional<Bits> known =
          value.isScalar() ? ir::constantBits(value.value()) : std::nullopt)
    return convert(*known, value.element(), type);
  if (!checkConstant(emitter_, value, "a default or a fill")) return std::nullopt;
  return encode(emitter_, value, type);
}

Object Checker::makeTemp(const Identifier &name, const TypeSpec &type, const Expr *fill) {
  const Object tensor = makeTensor(ir::OpKind::Temp, name, type, true);
  if (tensor.valid() && type.across) tensor.tensor()->root->def()->set(ir::Attr::Across, 1);
  if (tensor.valid() && fill)
    if (const std::optional<Bits> bits = evaluateInitial(*fill, name, tensor.element()))
      tensor.tensor()->root->def()->set(ir::Attr::Bits, static_cast<int64_t>(*bits));
  return tensor;
}

void Checker::executeTemp(const TempStmt &temp) {
  declare(Local::Kind::Tensor, temp.name, makeTemp(temp.name, temp.type, temp.fill));
}

} // namespace tkc::check
