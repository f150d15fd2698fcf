// The file, each kernel's signature, and names.
#include "unparse/Unparse.h"

#include "check/Builtins.h"
#include "syntax/Format.h"
#include "unparse/Raise.h"
#include "unparse/Writer.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/SaveAndRestore.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace tkc::unparse {
namespace {

using ir::Attr;
using ir::OpKind;

constexpr size_t kLineWidth = 110;

/// Whether a local of this name would be refused, or would hide something that may be printed.
bool isReserved(std::string_view name) {
  for (auto kind = syntax::TokenKind::And; syntax::isKeyword(kind);
       kind = syntax::TokenKind(int(kind) + 1))
    if (syntax::spelling(kind) == name) return true;
  return check::findBuiltin(name) || parseElementType(name) ||
         llvm::is_contained({"inf", "nan", "sm_count", "rowsum", "rowmax", "colsum", "colmax",
                             "maximum", "minimum", "_"},
                            name);
}

std::string madeUpName(const ir::Value *value) {
  const ir::Op *op = value->def();
  const ElementType element = value->type.element;
  if (value->type.isTensor()) return "workspace";
  if (element == ElementType::Bool) return value->type.isTile() ? "mask" : "holds";
  if (!op) return "carried";
  if (op->is(OpKind::Load))
    return op->operand(0)->name + (value->type.isTile() ? "_tile" : "_value");
  if (op->is(OpKind::Cast)) {
    const ir::Value *source = op->operand(0);
    return source->name.empty() ? madeUpName(source)
                                : fmt::format("{}_{}", source->name, name(element));
  }
  if (isInteger(element)) return op->enclosing(OpKind::Grid) ? "index" : "count";
  switch (op->kind) {
  case OpKind::Mul:
  case OpKind::Matmul: return "product";
  case OpKind::Div: return "quotient";
  case OpKind::Sub: return "difference";
  case OpKind::Exp:
  case OpKind::Exp2: return "power";
  case OpKind::Select: return "chosen";
  case OpKind::Add:
  case OpKind::For: return "total";
  case OpKind::Reduce: return op->text(Attr::Combine) == "add" ? "total" : "extreme";
  default: return "term";
  }
}

/// On as few lines as hold them.
std::string wrapped(llvm::ArrayRef<std::string> items) {
  std::string text;
  size_t width = kLineWidth;
  for (const std::string &item : items) {
    const bool breaks = width + item.size() + 2 > kLineWidth;
    text += (breaks ? "\n" : " ") + item + ",";
    width = (breaks ? 2 : width) + item.size() + 2;
  }
  return text + "\n";
}

} // namespace

std::string Writer::scoped(llvm::function_ref<void()> body) {
  scopes_.emplace_back();
  body();
  std::vector<std::string_view> kept;
  llvm::StringSet<> used;
  for (const Line &each : llvm::reverse(scope().lines)) {
    if (!each.declares.empty() && !used.contains(each.declares)) continue;
    addNames(each.text, used);
    kept.emplace_back(each.text);
  }
  std::string text;
  for (const std::string_view each : llvm::reverse(kept)) text.append(each) += '\n';
  for (const std::string &name : scope().names) names_.erase(name);
  for (const ir::Value *value : scope().spelled) spellings_.erase(value);
  scopes_.pop_back();
  return text;
}

void Writer::line(std::string text, std::string declares) {
  scope().lines.push_back({std::move(text), std::move(declares)});
}

std::string Writer::declare(std::string_view wanted) {
  std::string stem;
  for (const char c : wanted) stem += llvm::isAlnum(c) ? c : '_';
  if (llvm::isDigit(stem.front())) stem.insert(0, "_");
  std::string name = stem;
  for (int number = 2;
       names_.contains(name) || file_.functionNames.contains(name) || isReserved(name); ++number)
    name = fmt::format("{}_{}", stem, number);
  names_.insert(name);
  return scope().names.emplace_back(name);
}

std::string Writer::declare(const ir::Value *value) {
  for (const Variable &variable : scope().variables)
    if (variable.endsAs == value && (value->name.empty() || names_.contains(value->name)))
      return declare("new_" + variable.name);
  if (value->definedBy(OpKind::Cast) && names_.contains(value->name))
    return declare(fmt::format("{}_{}", value->name, name(value->type.element)));
  return declare(value->name.empty() ? madeUpName(value) : value->name);
}

void Writer::spellAs(const ir::Value *value, const std::string &name, const Shape &shape,
                     int64_t spanSize) {
  spellings_[value] = {{spanSize > 0 ? name + ".start" : name, shape}, name, spanSize};
  scope().spelled.push_back(value);
}

std::string Writer::defineFunction(std::string_view stem, llvm::ArrayRef<std::string> parameters,
                                   const std::string &body) {
  const std::string name = declare(stem);
  file_.functionNames.insert(name);
  file_.functions += fmt::format("fn {}({}) {{\n{}}}\n\n", name, fmt::join(parameters, ", "), body);
  return name;
}

std::string Writer::outline(std::string_view stem, llvm::function_ref<void()> body) {
  const llvm::SaveAndRestore inFunction(isInFunction_, true);
  const std::string text = scoped(body);
  llvm::StringSet<> used;
  addNames(text, used);
  std::vector<std::string> parameters;
  for (const Scope &outer : scopes_)
    llvm::copy_if(outer.names, std::back_inserter(parameters),
                  [&](const std::string &name) { return used.contains(name); });
  return fmt::format("{}({})", defineFunction(stem, parameters, text), fmt::join(parameters, ", "));
}

std::string Writer::typeOf(const ir::Op &op) {
  std::vector<std::string> extents;
  for (const ir::Value *extent : op.operands()) extents.push_back(loose(extent).text);
  const std::string_view element = name(op.result()->type.element);
  return extents.empty() ? std::string(element)
                         : fmt::format("{}[{}]", element, fmt::join(extents, ", "));
}

std::string Writer::signature() {
  // These keep their names, even one that hides a built-in.
  std::vector<const ir::Op *> declarations(kernel_.parameters.size());
  for (const ir::Op &op : kernel_.body) {
    if (!op.is(OpKind::Parameter) && !op.is(OpKind::Extent)) continue;
    const int64_t position = op.integer(Attr::Parameter);
    if (op.is(OpKind::Parameter)) {
      declarations[position] = &op;
      op.result()->name = kernel_.parameters[position].name;
    }
    names_.insert(scope().names.emplace_back(op.result()->name));
    spellAs(op.result(), op.result()->name, {});
  }
  std::vector<std::string> inputs, results;
  for (const auto [parameter, op] : llvm::zip(kernel_.parameters, declarations)) {
    using enum ir::Parameter::Direction;
    (parameter.direction == Result ? results : inputs)
        .push_back(fmt::format(
            "{}{}: {}{}{}", parameter.direction == InOut ? "inout " : "", parameter.name,
            typeOf(*op), parameter.blocked ? " blocked" : "",
            parameter.initial ? " = " + literal(*parameter.initial, parameter.type.element).text
                              : ""));
  }
  std::string head = fmt::format("kernel {}({})", kernel_.name, fmt::join(inputs, ", "));
  std::string tail = results.empty() ? "" : fmt::format(" -> ({})", fmt::join(results, ", "));
  if (head.size() + tail.size() < kLineWidth) return head + tail;
  if (tail.size() >= kLineWidth) tail = fmt::format(" -> ({})", wrapped(results));
  return fmt::format("kernel {}({}){}", kernel_.name, wrapped(inputs), tail);
}

std::string Writer::write() {
  std::string head;
  const std::string body = scoped([&] {
    head = signature();
    writeOps(kernel_.body);
  });
  return fmt::format("{} {{\n{}}}\n", head, body);
}

std::string unparse(llvm::ArrayRef<const ir::Kernel *> kernels,
                    llvm::ArrayRef<std::string> imports) {
  File file;
  std::vector<std::string> texts;
  for (const ir::Kernel *kernel : kernels) {
    const std::unique_ptr<ir::Kernel> raised = kernel->clone();
    raise(raised->body);
    texts.push_back(Writer(*raised, file).write());
  }
  std::string text;
  for (const std::string &path : imports) text += fmt::format("import {}\n", stringLiteral(path));
  text += fmt::format("{}{}{}", text.empty() ? "" : "\n", file.functions, fmt::join(texts, "\n"));

  Sources sources;
  Diagnostics diagnostics;
  const std::optional<std::string> formatted =
      syntax::format(sources.add("printed.tk", text), diagnostics);
  if (!formatted)
    internalError("printed IR is no program: " + render(diagnostics.all().front(), false));
  return *formatted;
}

} // namespace tkc::unparse
