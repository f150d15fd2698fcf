#include "launch/print/HostCode.h"

#include "codegen/Spelling.h"
#include "launch/LaunchList.h"
#include "support/Diagnostics.h"

#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/DenseSet.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/Path.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <unordered_map>

namespace tkc::launch {
namespace {

using ir::Attr;
using ir::OpKind;

constexpr size_t kPageWidth = 100;
/// A longer expression gets a variable even if it has one use and no name.
constexpr size_t kLongestInlined = 48;

bool comparesShape(const ir::Op &op) {
  return (op.is(OpKind::Extent) && op.integer(Attr::Offset) > 0) ||
         (op.is(OpKind::Parameter) && op.result()->type.isTensor());
}

/// Whether `extent` is simply the size of this axis of this parameter.
bool isSizeOf(const ir::Value *extent, int64_t parameter, int64_t axis) {
  const ir::Op *op = extent->definedBy(OpKind::Extent);
  return op && op->integer(Attr::Parameter) == parameter && op->integer(Attr::Axis) == axis &&
         op->integer(Attr::Offset) == 0;
}

std::string placeOf(Location location) {
  if (!location.known()) return "";
  return fmt::format("{}:{}", llvm::sys::path::filename(location.file->path()).str(),
                     location.line());
}

class HostPrinter {
public:
  HostPrinter(const ir::Kernel &kernel, HostJob job, const HostScope &scope)
      : kernel_(kernel), list_(kernel), job_(job), scope_(scope), names_(scope.names) {}

  std::string run() {
    findRoots(kernel_.body);
    while (!pending_.empty()) {
      const ir::Op *op = pending_.pop_back_val();
      for (const ir::Value *input : inputsOf(*op)) {
        ++uses_[input];
        need(input->def() ? input->def() : input->block()->parent());
      }
      need(op->parentOp());
      if (op->has(ir::kNested))
        for (const ir::Block *block : op->blocks()) need(block->back());
    }
    print(kernel_.body);
    return std::move(out_);
  }

private:
  // ---- Which ops the job needs. ----

  void findRoots(const ir::Block &block) {
    for (const ir::Op &op : block) {
      if (job_ == HostJob::CompareShapes ? comparesShape(op) : !list_.stepsAt(op).empty())
        need(&op);
      if (op.has(ir::kNested))
        for (const ir::Block *inner : op.blocks()) findRoots(*inner);
    }
  }

  void need(const ir::Op *op) {
    if (op && needed_.insert(op).second) pending_.push_back(op);
  }

  /// Whether the launcher checks that extent of a parameter. It sees one slice of an `across` one.
  bool isCompared(const ir::Op &parameter, size_t axis) const {
    return !isSizeOf(parameter.operand(axis), parameter.integer(Attr::Parameter), axis) &&
           (axis > 0 || !kernel_.isAcross(parameter.result()));
  }

  /// The values that the printed form of `op` mentions.
  ir::Values inputsOf(const ir::Op &op) const {
    ir::Values inputs;
    for (const auto [index, operand] : llvm::enumerate(op.operands()))
      if (!op.is(OpKind::Parameter) || (job_ == HostJob::CompareShapes && isCompared(op, index)))
        inputs.push_back(operand);
    if (op.is(OpKind::Grid)) llvm::append_range(inputs, ir::deviceArguments(op));
    return inputs;
  }

  // ---- Text. ----

  template <typename... Arguments>
  void line(fmt::format_string<Arguments...> format, Arguments &&...arguments) {
    out_ += indent_ + fmt::format(format, std::forward<Arguments>(arguments)...) + '\n';
  }

  void tryCall(std::string_view function, llvm::ArrayRef<std::string> arguments) {
    out_ += printList(fmt::format("{}TK_TRY({}(", indent_, function), arguments, "));");
  }

  const codegen::Code &code(const ir::Value *value) const { return code_.find(value)->second; }
  const std::string &text(const ir::Value *value) const { return code(value).text; }

  std::vector<std::string> texts(llvm::ArrayRef<ir::Value *> values) const {
    std::vector<std::string> result;
    for (const ir::Value *value : values) result.push_back(text(value));
    return result;
  }

  std::string declare(const ir::Value *value, std::string_view otherwise) {
    std::string name = names_.fresh(value->name.empty() ? otherwise : value->name);
    code_[value] = {name};
    return name;
  }

  void define(const ir::Value *value, codegen::Code expression) {
    const bool usedNearby = llvm::all_of(value->uses(), [&](ir::Use use) {
      return use.op->parent() == value->block() || !needed_.contains(use.op);
    });
    if (value->name.empty() && uses_.lookup(value) == 1 && usedNearby &&
        expression.text.size() <= kLongestInlined)
      code_[value] = std::move(expression);
    else if (uses_.lookup(value) > 0)
      line("const {} {} = {};", codegen::spellType(value->type.element), declare(value, "t"),
           expression.text);
  }

  // ---- Ops. ----

  void print(const ir::Block &block) {
    for (const ir::Op &op : block)
      if (needed_.contains(&op) && !op.has(ir::kTerminator)) print(op);
  }

  void print(const ir::Op &op) {
    const llvm::ArrayRef<Step> steps =
        job_ == HostJob::RunSteps ? list_.stepsAt(op) : llvm::ArrayRef<Step>();
    if (op.is(OpKind::Parameter))
      printParameter(op);
    else if (steps.empty())
      printScalarOrControl(op);
    for (const Step &step : steps) std::visit([&](const auto &each) { print(each, op); }, step);
  }

  void printScalarOrControl(const ir::Op &op) {
    switch (op.kind) {
    case OpKind::Const:
      code_[op.result()] =
          codegen::spellConstant(op.result()->type.element, op.integer(Attr::Bits));
      return;
    case OpKind::SmCount: code_[op.result()] = {"launch.sm_count()"}; return;
    case OpKind::Rank: code_[op.result()] = {"launch.rank()"}; return;
    case OpKind::Extent: return printExtent(op);
    case OpKind::If: return printIf(op);
    case OpKind::For: return printFor(op);
    case OpKind::While: return printWhile(op);
    default: break;
    }
    if (!op.has(ir::kElementwise) || !op.result()->type.isScalar())
      internalError(fmt::format("a launcher cannot hold `{}`", ir::info(op.kind).spelling));
    llvm::SmallVector<codegen::Code, 3> operands;
    for (const ir::Value *operand : op.operands()) operands.push_back(code(operand));
    define(op.result(), codegen::spellElementwise(op, operands));
  }

  void printExtent(const ir::Op &op) {
    const int64_t parameter = op.integer(Attr::Parameter), axis = op.integer(Attr::Axis);
    const int64_t offset = op.integer(Attr::Offset);
    const std::string &tensor = scope_.identifiers[parameter];
    if (job_ == HostJob::CompareShapes && comparesShape(op))
      tryCall("tk::expect_at_least", {tensor, std::to_string(axis), std::to_string(offset),
                                      codegen::quoted(scope_.declarations[parameter])});
    const std::string shift =
        offset == 0 ? "" : fmt::format(" {} {}", offset > 0 ? '-' : '+', std::abs(offset));
    define(op.result(), {fmt::format("int({}.shape[{}]{})", tensor, axis, shift)});
  }

  void printParameter(const ir::Op &op) {
    const int64_t parameter = op.integer(Attr::Parameter);
    code_[op.result()] = {scope_.identifiers[parameter]};
    if (job_ != HostJob::CompareShapes) return;
    for (const auto [axis, extent] : llvm::enumerate(op.operands())) {
      if (!isCompared(op, axis)) continue;
      std::string declared = scope_.declarations[parameter];
      if (const ir::Op *source = extent->definedBy(OpKind::Extent))
        declared += fmt::format(", and {} comes from `{}`", extent->name,
                                kernel_.parameters[source->integer(Attr::Parameter)].name);
      tryCall("tk::expect_extent",
              {text(op.result()), std::to_string(axis), text(extent), codegen::quoted(declared)});
    }
  }

  // ---- Steps. ----

  void print(const step::Repack &repack, const ir::Op &) {
    const std::string given = text(repack.tensor), name = names_.fresh(given + "_repacked");
    line("tk::Geometry {} = {};", name, given);
    code_[repack.tensor] = {name};
    tryCall("launch.repack", {name, std::to_string(repack.unitAxis)});
  }

  void print(const step::CheckLayout &layout, const ir::Op &) {
    line("if (!tk::suits_layout({}, {}, /*aligned=*/{})) return launch.decline();",
         text(layout.tensor), layout.facts.unitAxis, layout.facts.aligned);
  }

  void print(const step::Check &check, const ir::Op &op) {
    std::string message = op.is(OpKind::Require) ? "a requirement fails" : "an assertion fails";
    if (op.location.known()) message += " at " + placeOf(op.location);
    if (!op.text(Attr::Text).empty()) message += fmt::format(": {}", op.text(Attr::Text));
    line("if (!{})", code(check.condition).at(codegen::Code::Unary));
    line("  return TK_INVALID(\"%s\", {});", codegen::quoted(message));
  }

  void print(const step::AddTime &time, const ir::Op &) {
    line("launch.add_time({});", text(time.microseconds));
  }

  void print(const step::CountClusters &clusters, const ir::Op &) {
    line("int {} = 0;", declare(clusters.count, "clusters"));
    tryCall("launch.resident_clusters", texts({clusters.count, clusters.size, clusters.ctasPerSm}));
  }

  void print(const step::MakeTemp &temp, const ir::Op &) {
    const std::string name = declare(temp.tensor, "temp");
    out_ += printList(fmt::format("{}tk::Geometry {} = tk::shaped(", indent_, name),
                      {codegen::quoted(temp.tensor->name),
                       std::to_string(bitWidth(temp.tensor->type.element)),
                       fmt::format("{{{}}}", fmt::join(texts(temp.extents), ", "))},
                      ");");
    tryCall(temp.across ? "launch.temp_across" : "launch.temp",
            temp.pitchedAxis < 0 ? name
                                 : fmt::format("{}, /*pitched_axis=*/{}", name, temp.pitchedAxis));
  }

  void print(const step::FindFailure &failure, const ir::Op &) {
    line("const tk::Geometry {} = launch.group_failed();", declare(failure.tensor, "group_failed"));
  }

  void print(const step::Meet &meet, const ir::Op &) {
    tryCall("launch.meet", {codegen::quoted(meet.text), fmt::format("/*early=*/{}", meet.early),
                            fmt::format("{{{}}}", fmt::join(texts(meet.tensors), ", "))});
  }

  void print(const step::Fill &fill, const ir::Op &) {
    const codegen::Code value = codegen::spellConstant(fill.tensor->type.element, fill.bits);
    tryCall("launch.fill", {text(fill.tensor), fmt::format("tk::to_bits({})", value.text)});
  }

  void print(const step::ClearPadding &clear, const ir::Op &) {
    tryCall("launch.clear_padding", text(clear.tensor));
  }

  void print(const step::MakeMap &map, const ir::Op &op) {
    const tk::MapLayout &layout = map.layout;
    const std::string name = declare(map.map, text(map.tensor) + "_map");
    const bool forEachRank = kernel_.reachesPeers(map.tensor);
    if (forEachRank)
      line("std::array<CUtensorMap, {}> {}{{}};", kernel_.ranks, name);
    else
      line("CUtensorMap {}{{}};", name);
    const auto list = [&](const int *values) {
      return fmt::join(values, values + layout.rank, ", ");
    };
    std::string rest;
    if (layout.ragged >= 0 || op.has(ir::Attr::Steps))
      rest = fmt::format(", /*ragged=*/{}", layout.ragged);
    if (op.has(ir::Attr::Steps)) rest += fmt::format(", /*steps=*/{{{}}}", list(layout.steps));
    tryCall(forEachRank ? "launch.map_each" : "launch.map",
            {name, text(map.tensor),
             fmt::format("{{{}, {}, /*axes=*/{{{}}}, /*box=*/{{{}}}, /*swizzle=*/{}{}}}",
                         map.elementName, layout.rank, list(layout.axes), list(layout.box),
                         layout.swizzle_bytes, rest)});
  }

  void print(const step::Launch &launch, const ir::Op &op) {
    const std::string grid = names_.fresh("grid");
    const auto [threads, sharedBytes, cluster, early, leastCluster] = launch.shape;
    if (op.location.known()) line("// {}", codegen::commentText(placeOf(op.location)));
    out_ += printList(
        fmt::format("{}static tk::DeviceFunction {}{{", indent_, grid),
        {fmt::format("reinterpret_cast<const void *>(::{})", launch.symbol),
         fmt::format("{{/*threads=*/{}, /*shared_bytes=*/{}, /*cluster=*/{}, /*early=*/{}{}}}",
                     threads, sharedBytes, cluster, early,
                     leastCluster > 0 ? fmt::format(", /*least_cluster=*/{}", leastCluster) : "")},
        "};");
    std::vector<std::string> arguments = {grid, text(launch.ctas)};
    for (const ir::Value *value : launch.arguments) arguments.push_back(deviceArgument(value));
    tryCall("launch.run", arguments);
  }

  std::string deviceArgument(const ir::Value *value) const {
    if (!value->type.isTensor()) return text(value);
    if (kernel_.reachesPeers(value))
      return fmt::format("tk::DeviceAcross<{}, {}>({})", value->type.rank(), kernel_.ranks,
                         text(value));
    return fmt::format("tk::DeviceTensor<{}>({})", value->type.rank(), text(value));
  }

  void print(const step::Print &, const ir::Op &op) {
    const std::vector<std::string> words = codegen::printfWords(op);
    std::vector<std::string> arguments(1);
    std::string format;
    for (const auto [before, value] : llvm::zip(words, op.operands())) {
      const auto [specifier, argument] =
          codegen::printfConversion(value->type.element, text(value));
      format += before + specifier;
      arguments.push_back(argument);
    }
    arguments.front() = codegen::quoted(format + words.back() + '\n');
    line("if (Steps::kQueues)");
    out_ += printList(indent_ + "  std::printf(", arguments, ");");
  }

  // ---- Control. Its results are variables, which each yield sets. ----

  void declareResults(const ir::Op &op, llvm::ArrayRef<ir::Value *> initial) {
    for (const auto [index, result] : llvm::enumerate(op.results()))
      line("{}{} {}{{{}}};", uses_.lookup(result) == 0 ? "[[maybe_unused]] " : "",
           codegen::spellType(result->type.element), declare(result, "t"),
           initial.empty() ? "" : text(initial[index]));
  }

  void carry(const ir::Op &loop, llvm::ArrayRef<ir::Value *> arguments) {
    for (const auto [argument, result] : llvm::zip_equal(arguments, loop.results()))
      code_[argument] = code(result);
  }

  void printNested(const ir::Block &block) {
    indent_ += "  ";
    print(block);
    const ir::Op &last = *block.back();
    const std::vector<std::string> values = texts(last.operands());
    if (last.is(OpKind::Condition))
      line("if (!{}) break;", code(last.operand(0)).at(codegen::Code::Unary));
    else if (values.size() == 1)
      line("{} = {};", text(block.parent()->result()), values.front());
    else if (!values.empty())
      line("std::tie({}) = std::make_tuple({});", fmt::join(texts(block.parent()->results()), ", "),
           fmt::join(values, ", "));
    indent_.resize(indent_.size() - 2);
  }

  void printIf(const ir::Op &op) {
    declareResults(op, {});
    line("if ({}) {{", text(op.operand(0)));
    printNested(op.body(0));
    const size_t beforeElse = out_.size();
    line("}} else {{");
    const size_t afterElse = out_.size();
    printNested(op.body(1));
    if (out_.size() == afterElse) out_.resize(beforeElse);
    line("}}");
  }

  void printFor(const ir::Op &op) {
    declareResults(op, op.operands().drop_front());
    carry(op, op.body().arguments().drop_front());
    const ir::Value *iteration = op.body().argument(0);
    line("for ({0} {1} = 0; {1} < {2}; ++{1}) {{", codegen::spellType(iteration->type.element),
         declare(iteration, "iteration"), code(op.operand(0)).at(codegen::Code::Sum));
    printNested(op.body());
    line("}}");
  }

  void printWhile(const ir::Op &op) {
    declareResults(op, op.operands());
    line("while (true) {{");
    for (const ir::Block *block : op.blocks()) {
      carry(op, block->arguments());
      printNested(*block);
    }
    line("}}");
  }

  const ir::Kernel &kernel_;
  LaunchList list_;
  HostJob job_;
  const HostScope &scope_;
  codegen::Names names_;
  llvm::DenseSet<const ir::Op *> needed_;
  llvm::SmallVector<const ir::Op *> pending_;
  llvm::DenseMap<const ir::Value *, int> uses_; ///< By the needed ops.
  std::unordered_map<const ir::Value *, codegen::Code> code_;
  std::string out_, indent_ = "  ";
};

} // namespace

std::string printHostCode(const ir::Kernel &kernel, HostJob job, const HostScope &scope) {
  return HostPrinter(kernel, job, scope).run();
}

std::string printList(std::string_view head, llvm::ArrayRef<std::string> items,
                      std::string_view tail) {
  // Later lines start under the first item, unless that leaves some item no room.
  const bool aligned = llvm::all_of(items, [&](const std::string &item) {
    return head.size() + item.size() + tail.size() <= kPageWidth;
  });
  const size_t margin = aligned ? head.size() : head.find_first_not_of(' ') + 4;
  std::string text(head);
  size_t lineStart = 0;
  for (const std::string &item : items) {
    const bool first = &item == items.begin(), last = &item == &items.back();
    if (!first) text += ',';
    if (text.size() - lineStart + !first + item.size() + (last ? tail.size() : 1) > kPageWidth) {
      lineStart = text.size() + 1;
      text += '\n' + std::string(margin, ' ');
    } else if (!first) {
      text += ' ';
    }
    text += item;
  }
  return fmt::format("{}{}\n", text, tail);
}

} // namespace tkc::launch
