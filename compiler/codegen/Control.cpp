// Prints loops, branches, roles and the debugging statements.
#include "codegen/Printer.h"

namespace tkc::codegen {
namespace {

using enum OpKind;

/// Assigns what `block` yields to `variables`, all at once.
void printYield(Printer &p, const ir::Block &block, llvm::ArrayRef<std::string> variables) {
  std::vector<std::pair<std::string, std::string>> moves;
  for (auto [variable, value] : llvm::zip(variables, block.back()->operands())) {
    std::string source = p.copyOf(value);
    if (source == variable) continue;
    if (llvm::any_of(moves, [&](const auto &earlier) { return mentions(source, earlier.first); })) {
      const std::string next = p.fresh("next_" + variable);
      p.line("const auto {} = {};", next, source);
      source = next;
    }
    moves.emplace_back(variable, source);
  }
  for (const auto &[variable, source] : moves) p.line("{} = {};", variable, source);
}

void printLoop(Printer &p, const Op &loop) {
  const size_t skipped = loop.is(For);
  std::vector<std::string> variables;
  for (const Value *result : loop.results()) {
    const size_t position = result->index() + skipped;
    const Value *argument = loop.body().argument(position);
    variables.push_back(
        p.scratchCopy(loop.operand(position), loop, argument->name.empty() ? result : argument));
    p.bind(result, {variables.back()});
    for (const ir::Block *block : loop.blocks())
      p.bind(block->argument(position), {variables.back()});
  }
  pinRunningSums(p, loop);
  const ir::Block &body = *loop.blocks().back();
  if (loop.is(For)) {
    const Value *iterations = loop.operand(0);
    const std::string iteration = p.declare(body.argument(0), "iteration");
    std::vector<std::string> tests;
    if (!ir::isUnbounded(loop))
      tests.push_back(fmt::format("{} < {}", iteration, p.code(iterations).at(Code::Sum)));
    if (loop.has(Attr::Exits)) tests.push_back(variables.front());
    p.open("{}for ({} {} = 0; {}; ++{})", p.multiplies ? "TK_ROLLED " : "",
           Printer::typeOf(iterations), iteration, conjunction(tests), iteration);
  } else if (const Op *test = loop.body().front(); test->has(ir::kElementwise) &&
                                                   test->next()->is(Condition) &&
                                                   test->next()->operand(0) == test->result()) {
    const auto operands =
        llvm::map_to_vector(test->operands(), [&](const Value *value) { return p.code(value); });
    p.open("while ({})", spellElementwise(*test, operands).text);
  } else {
    p.open("while (true)");
    printBlock(p, loop.body());
    p.line("if (!{}) break;", p.code(loop.body().back()->operand(0)).at(Code::Unary));
  }
  printBlock(p, body);

  printYield(p, body, variables);
  p.close();
}

void printIf(Printer &p, const Op &branch) {
  const ir::Block &otherwise = branch.body(1);
  const bool onlyThen = otherwise.front() == otherwise.back();
  std::vector<std::string> variables;
  for (const Value *result : branch.results()) {
    const Value *kept = otherwise.back()->operand(result->index());
    if (onlyThen && llvm::count(otherwise.back()->operands(), kept) == 1) {
      variables.push_back(p.scratchCopy(kept, branch, result));
    } else {
      variables.push_back(p.fresh(result->name.empty() ? "t" : result->name));
      p.line("{} {}{};", Printer::typeOf(result), variables.back(),
             onlyThen ? " = " + p.copyOf(kept) : "");
    }
  }
  // A branch that only patches a tile up is laid out of the way of the products.
  const bool rare = p.multiplies && onlyThen && !branch.results().empty() &&
                    ir::collect(branch.body(0), Mma).empty() &&
                    ir::collect(branch.body(0), Issue).empty();
  p.open("if ({})",
         rare ? fmt::format("TK_RARELY({})", p(branch.operand(0))) : p(branch.operand(0)));
  printBlock(p, branch.body(0));
  printYield(p, branch.body(0), variables);
  if (!onlyThen) {
    p.reopen("else");
    printBlock(p, otherwise);
    printYield(p, otherwise, variables);
  }
  p.close();
  for (auto [result, variable] : llvm::zip(branch.results(), variables)) p.bind(result, {variable});
}

/// The roles are the branches of one `if`, which is what lets ptxas move registers between them.
void printRole(Printer &p, const Op &role) {
  const ir::WarpRange warps = ir::WarpRange::of(role);
  const bool first = !role.previous() || !role.previous()->is(RoleBody);
  if (first)
    p.open("if (warp >= {})", warps.first);
  else
    p.reopen(role.next()->is(RoleBody) ? fmt::format("else if (warp >= {})", warps.first) : "else");
  if (role.has(Attr::Role))
    p.line("// The {} role: {}.", spelling(ir::roleOf(role)),
           warps.active == 1
               ? fmt::format("warp {}", warps.first)
               : fmt::format("warps {} to {}", warps.first, warps.first + warps.active - 1));
  const int64_t threads = p.grid.integer(Attr::Threads) * p.grid.integer(Attr::Ctas);
  if (role.has(Attr::Registers))
    p.line("tk::{}_registers<{}>();",
           role.integer(Attr::Registers) * threads > p.target.registersPerSm ? "take" : "give_up",
           role.integer(Attr::Registers));
  if (warps.active < warps.count) p.line("if (warp >= {}) return;", warps.first + warps.active);
  p.firstWarp = warps.first;

  if (ir::isTask(ir::roleOf(role))) { // It counts its warps from 0.
    const std::string own = p.fresh("own_warp");
    p.line("const int {0} = warp % {1}, warp = {0};", own, warps.count);
    p.firstWarp = 0;
  }
  printBlock(p, role.body());
  if (!role.next()->is(RoleBody)) p.close();
}

void printPrint(Printer &p, const Op &op) {
  std::string format, arguments;
  const auto flush = [&] {
    p.line("printf({}{});", codegen::quoted(std::exchange(format, "")),
           std::exchange(arguments, ""));
  };
  p.open("if (threadIdx.x == 0)");
  const std::vector<std::string> words = printfWords(op);
  for (const auto [before, value] : llvm::zip(words, op.operands())) {
    format += before;
    const ir::Type &type = value->type;
    if (type.isScalar()) {
      const auto [specifier, argument] = printfConversion(type.element, p(value));
      format += specifier;
      arguments += ", " + argument;
      continue;
    }
    format += std::string(type.rank(), '[');
    flush();
    const auto [specifier, argument] = printfConversion(
        type.element, fmt::format("tk::read_one<{}>({} + i * {})", spellType(type.element),
                                  p(value), ir::heldBits(type.element) / 8));
    std::string separator = "\", \"";
    int64_t block = 1;
    for (int depth = 1; depth < type.rank(); ++depth) {
      block *= type.shape[type.rank() - depth];
      separator = fmt::format(R"(i % {} == 0 ? "{}, {}" : {})", block, std::string(depth, ']'),
                              std::string(depth, '['), separator);
    }
    p.line(R"(TK_ROLLED for (int i = 0; i < {}; ++i) printf("%s{}", i == 0 ? "" : {}, {});)",
           type.elements(), specifier, separator, argument);
    format += std::string(type.rank(), ']');
  }
  format += words.back() + '\n';
  flush();
  p.close();
}

void printAssert(Printer &p, const Op &op) {
  // The compiler's own checks have no text, since a call of printf would slow the kernel.
  if (!op.has(Attr::Text))
    return p.line("if (!{}) __trap();", p.code(op.operand(0)).at(Code::Unary));
  const Location &at = op.location;
  p.open("if (!{} && threadIdx.x == 0)", p.code(op.operand(0)).at(Code::Unary));
  p.line(R"(printf("%s\n", {});)", codegen::quoted(fmt::format("{}:{}: error: assertion failed: {}",
                                                               at.known() ? at.file->path() : "",
                                                               at.line(), op.text(Attr::Text))));
  p.line("__trap();");
  p.close();
}

} // namespace

bool printControl(Printer &p, const Op &op) {
  switch (op.kind) {
  case For:
  case While: printLoop(p, op); return true;
  case If: printIf(p, op); return true;
  case RoleBody: printRole(p, op); return true;
  case Print: printPrint(p, op); return true;
  case Assert: printAssert(p, op); return true;
  default: return false;
  }
}

} // namespace tkc::codegen
