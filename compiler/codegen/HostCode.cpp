#include "codegen/HostCode.h"

#include "codegen/Spelling.h"
#include "codegen/TensorMaps.h"
#include "support/Diagnostics.h"

#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/DenseSet.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/Path.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <unordered_map>

namespace tkc::codegen {
namespace {

using ir::Attr;
using ir::OpKind;

constexpr size_t kPageWidth = 100;
/// A longer expression gets a variable even if it has one use and no name.
constexpr size_t kLongestInlined = 48;

bool isJobOf(HostJob job, const ir::Op &op) {
  switch (op.kind) {
  case OpKind::Extent: return job == HostJob::Check && op.integer(Attr::Offset) > 0;
  case OpKind::Parameter: return job == HostJob::Check && op.result()->type.isTensor();
  case OpKind::Require:
  case OpKind::Assert:
  case OpKind::Estimate: return job == HostJob::Plan;
  case OpKind::TensorMap: return job == HostJob::Plan && op.has(Attr::Ragged);
  case OpKind::Temp: return job != HostJob::Check;
  case OpKind::Print:
  case OpKind::Grid: return job == HostJob::Launch;
  default: return false;
  }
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
      : kernel_(kernel), job_(job), scope_(scope), names_(scope.names) {}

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
      if (isJobOf(job_, op)) need(&op);
      if (op.has(ir::kNested))
        for (const ir::Block *inner : op.blocks()) findRoots(*inner);
    }
  }

  void need(const ir::Op *op) {
    if (op && needed_.insert(op).second) pending_.push_back(op);
  }

  /// The values that the printed form of `op` mentions.
  ir::Values inputsOf(const ir::Op &op) const {
    ir::Values inputs;
    for (const auto [index, operand] : llvm::enumerate(op.operands()))
      if (!op.is(OpKind::Parameter) ||
          (job_ == HostJob::Check && !isSizeOf(operand, op.integer(Attr::Parameter), index)))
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

  const Code &code(const ir::Value *value) const { return code_.find(value)->second; }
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

  void define(const ir::Value *value, Code expression) {
    const bool usedNearby = llvm::all_of(value->uses(), [&](ir::Use use) {
      return use.op->parent() == value->block() || !needed_.contains(use.op);
    });
    if (value->name.empty() && uses_.lookup(value) == 1 && usedNearby &&
        expression.text.size() <= kLongestInlined)
      code_[value] = std::move(expression);
    else if (uses_.lookup(value) > 0)
      line("const {} {} = {};", spellType(value->type.element), declare(value, "t"),
           expression.text);
  }

  const char *agent() const { return job_ == HostJob::Plan ? "plan" : "launch"; }

  // ---- Ops. ----

  void print(const ir::Block &block) {
    for (const ir::Op &op : block)
      if (needed_.contains(&op) && !op.has(ir::kTerminator)) print(op);
  }

  void print(const ir::Op &op) {
    switch (op.kind) {
    case OpKind::Const:
      code_[op.result()] = spellConstant(op.result()->type.element, op.integer(Attr::Bits));
      return;
    case OpKind::SmCount: code_[op.result()] = {fmt::format("{}.sm_count()", agent())}; return;
    case OpKind::ResidentClusters:
      line("int {} = 0;", declare(op.result(), "clusters"));
      return tryCall(fmt::format("{}.resident_clusters", agent()),
                     {text(op.result()), text(op.operand(0)), text(op.operand(1))});
    case OpKind::Extent: return printExtent(op);
    case OpKind::Parameter: return printParameter(op);
    case OpKind::Temp: return printTemp(op);
    case OpKind::Require:
    case OpKind::Assert: return printRequire(op);
    case OpKind::Estimate: return line("plan.add_time({});", text(op.operand(0)));
    case OpKind::TensorMap: return printTensorMap(op);
    case OpKind::Grid: return printGrid(op);
    case OpKind::Print: return printPrint(op);
    case OpKind::If: return printIf(op);
    case OpKind::For: return printFor(op);
    case OpKind::While: return printWhile(op);
    default: break;
    }
    if (!op.has(ir::kElementwise) || !op.result()->type.isScalar())
      internalError(fmt::format("a launcher cannot hold `{}`", ir::info(op.kind).spelling));
    llvm::SmallVector<Code, 3> operands;
    for (const ir::Value *operand : op.operands()) operands.push_back(code(operand));
    define(op.result(), spellElementwise(op, operands));
  }

  void printExtent(const ir::Op &op) {
    const int64_t parameter = op.integer(Attr::Parameter), axis = op.integer(Attr::Axis);
    const int64_t offset = op.integer(Attr::Offset);
    const std::string &tensor = scope_.identifiers[parameter];
    if (isJobOf(job_, op))
      tryCall("tk::expect_at_least", {tensor, std::to_string(axis), std::to_string(offset),
                                      quoted(scope_.declarations[parameter])});
    const std::string shift =
        offset == 0 ? "" : fmt::format(" {} {}", offset > 0 ? '-' : '+', std::abs(offset));
    define(op.result(), {fmt::format("int({}.shape[{}]{})", tensor, axis, shift)});
  }

  void printParameter(const ir::Op &op) {
    const int64_t parameter = op.integer(Attr::Parameter);
    code_[op.result()] = {scope_.identifiers[parameter]};
    if (job_ != HostJob::Check) return;
    for (const auto [axis, extent] : llvm::enumerate(op.operands())) {
      if (isSizeOf(extent, parameter, axis)) continue;
      std::string declared = scope_.declarations[parameter];
      if (const ir::Op *source = extent->definedBy(OpKind::Extent))
        declared += fmt::format(", and {} comes from `{}`", extent->name,
                                kernel_.parameters[source->integer(Attr::Parameter)].name);
      tryCall("tk::expect_extent",
              {text(op.result()), std::to_string(axis), text(extent), quoted(declared)});
    }
  }

  void printTemp(const ir::Op &op) {
    const ElementType element = op.result()->type.element;
    const std::string temp = declare(op.result(), "temp");
    line("tk::Geometry {};", temp);
    tryCall(fmt::format("{}.temp", agent()),
            {temp, quoted(op.result()->name), std::to_string(bitWidth(element)),
             fmt::format("{{{}}}", fmt::join(texts(op.operands()), ", "))});
    if (job_ == HostJob::Launch && op.has(Attr::Bits))
      tryCall("launch.fill", {temp, spellConstant(element, op.integer(Attr::Bits)).text});
  }

  void printRequire(const ir::Op &op) {
    std::string message = op.is(OpKind::Require) ? "a requirement fails" : "an assertion fails";
    if (op.location.known()) message += " at " + placeOf(op.location);
    if (!op.text(Attr::Text).empty()) message += fmt::format(": {}", op.text(Attr::Text));
    line("if (!{})", code(op.operand(0)).at(Code::Unary));
    line("  return TK_INVALID(\"%s\", {});", quoted(message));
  }

  void printTensorMap(const ir::Op &op) {
    const std::string tensor = text(op.operand(0));
    if (job_ == HostJob::Plan) {
      const int64_t axis = op.integers(Attr::Axes)[op.integer(Attr::Ragged)];
      return tryCall("tk::check_ragged_extent", {tensor, std::to_string(axis)});
    }
    const std::string map = declare(op.result(), tensor + "_map");
    line("tk::EncodedMap {};", map);
    tryCall("launch.map", {map, tensor, spellMapLayout(op)});
  }

  void printGrid(const ir::Op &op) {
    const std::string grid = names_.fresh("grid");
    if (op.location.known()) line("// {}", commentText(placeOf(op.location)));
    out_ += printList(fmt::format("{}static tk::Grid {}{{", indent_, grid),
                      {fmt::format("reinterpret_cast<const void *>(::{})", op.text(Attr::Symbol)),
                       fmt::format("/*threads=*/{}", op.integer(Attr::Threads)),
                       fmt::format("/*shared_bytes=*/{}", op.integer(Attr::SharedBytes)),
                       fmt::format("/*cluster=*/{}", op.integer(Attr::Cluster, 1)),
                       fmt::format("/*early=*/{}", op.integer(Attr::Early) != 0)},
                      "};");
    std::vector<std::string> arguments = {grid, text(op.operand(0))};
    for (const ir::Value *value : ir::deviceArguments(op))
      arguments.push_back(value->type.isTensor() ? fmt::format("tk::DeviceTensor<{}>({})",
                                                               value->type.rank(), text(value))
                                                 : text(value));
    tryCall("launch.run", arguments);
  }

  void printPrint(const ir::Op &op) {
    std::vector<std::string> arguments(1);
    std::string format;
    for (llvm::StringRef rest = op.text(Attr::Text); !rest.empty();) {
      if (arguments.size() <= op.operands().size() && rest.consume_front("{}")) {
        const ir::Value *value = op.operand(arguments.size() - 1);
        const ElementType type = value->type.element;
        format += type == ElementType::Bool ? "%s"
                  : isFloat(type)           ? "%g"
                  : isSigned(type)          ? "%lld"
                                            : "%llu";
        arguments.push_back(type == ElementType::Bool
                                ? code(value).at(Code::Logical) + R"( ? "True" : "False")"
                                : fmt::format("tk::cast<tk::{}>({})",
                                              isFloat(type)    ? "f32"
                                              : isSigned(type) ? "i64"
                                                               : "u64",
                                              text(value)));
        continue;
      }
      format.append(rest.front() == '%' ? 2 : 1, rest.front());
      rest = rest.drop_front(rest.starts_with("{{") || rest.starts_with("}}") ? 2 : 1);
    }
    arguments.front() = quoted(format + '\n');
    out_ += printList(indent_ + "std::printf(", arguments, ");");
  }

  // ---- Control. Its results are variables, which each yield sets. ----

  void declareResults(const ir::Op &op, llvm::ArrayRef<ir::Value *> initial) {
    for (const auto [index, result] : llvm::enumerate(op.results()))
      line("{}{} {}{{{}}};", uses_.lookup(result) == 0 ? "[[maybe_unused]] " : "",
           spellType(result->type.element), declare(result, "t"),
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
      line("if (!{}) break;", code(last.operand(0)).at(Code::Unary));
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
    const ir::Value *trip = op.body().argument(0);
    line("for ({0} {1} = 0; {1} < {2}; ++{1}) {{", spellType(trip->type.element),
         declare(trip, "trip"), code(op.operand(0)).at(Code::Sum));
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
  HostJob job_;
  const HostScope &scope_;
  Names names_;
  llvm::DenseSet<const ir::Op *> needed_;
  llvm::SmallVector<const ir::Op *> pending_;
  llvm::DenseMap<const ir::Value *, int> uses_; ///< By the needed ops.
  std::unordered_map<const ir::Value *, Code> code_;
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

} // namespace tkc::codegen
