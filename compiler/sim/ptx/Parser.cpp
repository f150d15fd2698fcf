#include "sim/ptx/Lexer.h"
#include "sim/ptx/Syntax.h"

#include "llvm/ADT/SmallVector.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/MathExtras.h"

#include <bit>

namespace tkc::sim::ptx {
namespace {

using llvm::StringRef;

constexpr uint64_t maxVariableBytes = uint64_t{1} << 32;
constexpr int maxOperandDepth = 8;

/// After the first error every token is `End`, so each loop stops by itself.
class Parser {
public:
  explicit Parser(StringRef text) : lexer(text) { advance(); }

  Result<Module> run() {
    while (!atEnd()) parseTopLevel();
    if (!module.architecture) fail("the text has no `.target`, so it is not PTX");
    if (fault) return *fault;
    return std::move(module);
  }

private:
  bool atEnd() const { return token.kind == Token::End; }
  bool at(StringRef text) const { return token.kind != Token::String && token.text == text; }

  Token advance() {
    const Token taken = token;
    if (fault) return taken;
    for (token = lexer.next(); token.kind == Token::Annotation; token = lexer.next())
      annotate(token.text);
    return taken;
  }

  bool accept(StringRef text) {
    if (!at(text)) return false;
    advance();
    return true;
  }

  void fail(std::string message) {
    if (!fault) fault = Fault{"bad-ptx", std::move(message), {.ptxLine = token.line}};
    token = {};
  }

  void expected(StringRef what) {
    fail("expected " + what.str() + ", but found `" + token.text.str() + "`");
  }

  void expect(StringRef text) {
    if (!accept(text)) expected("`" + text.str() + "`");
  }

  StringRef word() {
    if (token.kind != Token::Word) expected("a name");
    return advance().text;
  }

  uint64_t integer() {
    uint64_t value = 0;
    if (token.kind != Token::Number || token.text.rtrim('U').getAsInteger(0, value))
      expected("an integer");
    advance();
    return value;
  }

  void skipLine(int line) {
    while (!atEnd() && token.line == line) advance();
  }

  void skipPast(StringRef text) {
    while (!atEnd() && !at(text)) advance();
    expect(text);
  }

  void annotate(StringRef text) {
    llvm::SmallVector<StringRef, 4> words;
    llvm::SplitString(text, words);
    NamedRange range;
    if (words.size() != 4 || words[2].getAsInteger(0, range.first) ||
        words[3].getAsInteger(0, range.count))
      return;
    range.name = words[1];
    if (words[0] == "role") function.roles.push_back(range);
    if (words[0] == "buffer") function.buffers.push_back(range);
  }

  void parseTopLevel() {
    const int line = token.line;
    if (accept(".visible") || accept(".extern") || accept(".weak") || accept(".common")) return;
    if (accept(".version") || accept(".address_size")) return skipLine(line);
    if (accept(".pragma")) return skipPast(";");
    if (accept(".section")) return skipPast("}");
    if (accept(".target")) {
      StringRef name = word();
      if (!name.consume_front("sm_") || name.consumeInteger(10, module.architecture))
        fail("the `.target` names no architecture");
      module.isSpecific = !name.empty();
      return skipLine(line);
    }
    if (accept(".file")) {
      const int index = int(integer());
      module.files[index] = advance().text;
      return skipLine(line);
    }
    if (at(".entry") || at(".func")) return parseFunction();
    if (!atVariable()) return expected("a declaration");
    module.variables.push_back(parseVariable());
    expect(";");
  }

  bool atVariable() const {
    return at(".global") || at(".const") || at(".shared") || at(".local") || at(".param");
  }

  Variable parseVariable() {
    Variable variable;
    variable.space = at(".shared")  ? Space::Shared
                     : at(".local") ? Space::Local
                     : at(".param") ? Space::Param
                                    : Space::Global;
    if (!atVariable()) expected("a state space");
    advance();
    Type type;
    uint64_t elements = 1;
    bool pointer = false; // An `.align` after `.ptr` is the pointee's.
    while (token.kind == Token::Directive) {
      const StringRef name = advance().text.drop_front();
      if (name == "align") {
        const uint64_t alignment = integer();
        if (!llvm::isPowerOf2_64(alignment) || alignment > 1 << 16)
          fail("invalid `.align`");
        else if (!pointer)
          variable.alignment = alignment;
      } else if (name == "ptr")
        pointer = true;
      else if (name == "v2" || name == "v4")
        elements = name[1] - '0';
      else if (auto parsed = parseType(name))
        type = *parsed;
      else if (!pointer)
        fail("unknown type `." + name.str() + "`");
    }
    variable.name = word();
    variable.bytes = elements * type.bytes();
    variable.alignment = std::max(variable.alignment, variable.bytes);
    while (accept("[")) {
      variable.unsized = at("]");
      variable.bytes = llvm::SaturatingMultiply(variable.bytes, variable.unsized ? 0 : integer());
      expect("]");
    }
    if (variable.bytes > maxVariableBytes) fail("`" + variable.name.str() + "` is too large");
    if (accept("=")) parseInitializer(variable, type);
    return variable;
  }

  void parseInitializer(Variable &variable, Type type) {
    while (!atEnd() && !at(";")) {
      if (accept("{") || accept("}") || accept(",") || accept(")")) continue;
      if (accept("generic")) expect("(");
      Operand item = parseOperand(0);
      if (accept(")") && accept("+")) item.value += integer();
      if (item.kind == Operand::Name) {
        if (!type.isWide()) return fail("an address needs 64 bits");
        variable.relocations.push_back({variable.initial.size(), item.name});
      }
      for (unsigned byte = 0; byte < type.bytes(); ++byte)
        variable.initial.push_back(uint8_t(item.value >> 8 * byte));
    }
    variable.bytes = std::max<uint64_t>(variable.bytes, variable.initial.size());
  }

  std::vector<Variable> parseParameters() {
    std::vector<Variable> parameters;
    if (!accept("(") || accept(")")) return parameters;
    do parameters.push_back(parseVariable());
    while (accept(","));
    expect(")");
    return parameters;
  }

  Dim3 parseDim3() {
    Dim3 extents{uint32_t(integer())};
    if (accept(",")) extents.y = uint32_t(integer());
    if (accept(",")) extents.z = uint32_t(integer());
    return extents;
  }

  void parseFunction() {
    function = {};
    source = {};
    function.ptxLine = token.line;
    function.isKernel = advance().text == ".entry";
    function.results = parseParameters();
    function.name = word();
    function.parameters = parseParameters();
    while (token.kind == Token::Directive) {
      if (accept(".maxntid"))
        function.maxThreads = parseDim3();
      else if (accept(".reqntid"))
        function.requiredThreads = parseDim3();
      else if (accept(".reqnctapercluster"))
        function.requiredCluster = parseDim3();
      else if (accept(".minnctapersm"))
        function.minBlocksPerSm = uint32_t(integer());
      else if (accept(".maxnreg"))
        function.maxRegisters = uint32_t(integer());
      else if (accept(".maxclusterrank"))
        integer();
      else if (accept(".pragma"))
        skipPast(";");
      else if (!accept(".explicitcluster") && !accept(".noreturn"))
        expected("a function's body");
    }
    if (accept(";")) return;
    parseBody();
    module.functions.push_back(std::move(function));
  }

  void parseBody() {
    expect("{");
    function.scopes.emplace_back();
    unsigned scope = 0;
    while (!atEnd()) {
      if (accept("{")) {
        function.scopes.push_back({.parent = scope});
        scope = function.scopes.size() - 1;
      } else if (accept("}")) {
        if (scope == 0) return;
        scope = function.scopes[scope].parent;
      } else {
        parseStatement(scope);
      }
    }
    expected("`}`");
  }

  void parseRegisters(Scope &scope) {
    const auto type =
        token.text == ".b128" ? Type{Type::Bits, 128} : parseType(token.text.substr(1));
    if (!type) return expected("a register type");
    advance();
    do {
      Scope::Registers &registers = scope.registers[word()] = {*type};
      if (!accept("<")) continue;
      registers.count = integer();
      expect(">");
    } while (accept(","));
    expect(";");
  }

  SourceLine parseSourceLine() { return {int(integer()), int(integer()), int(integer())}; }

  /// `inlined_at` names an earlier `.loc`, which may be inlined too.
  void parseLoc(int line) {
    const SourceLine here = parseSourceLine();
    SourceLine outermost = here;
    while (!atEnd() && token.line == line) {
      if (advance().text != "inlined_at") continue;
      const SourceLine caller = parseSourceLine();
      outermost = outermostOf.try_emplace(caller, caller).first->second;
    }
    outermostOf[here] = outermost;
    if (outermost.line) source = outermost;
  }

  void parseStatement(unsigned scopeIndex) {
    Scope &scope = function.scopes[scopeIndex];
    const int line = token.line;
    if (accept(";")) return;
    if (accept(".reg")) return parseRegisters(scope);
    if (accept(".loc")) return parseLoc(line);
    if (accept(".pragma")) return skipPast(";");
    if (atVariable()) {
      const Variable variable = parseVariable();
      scope.variables[variable.name] = variable;
      return expect(";");
    }
    Statement statement{.scope = scopeIndex, .ptxLine = line, .source = source};
    if (accept("@")) statement.guard = parseOperand(0);
    statement.opcode = word();
    if (accept(":")) return parseLabel(scope, statement.opcode);
    // A macro may leave a space before a modifier.
    while (token.kind == Token::Directive)
      statement.opcode = {statement.opcode.begin(),
                          size_t(advance().text.end() - statement.opcode.begin())};
    if (!at(";")) statement.operands = parseOperands(0);
    expect(";");
    function.body.push_back(std::move(statement));
  }

  void parseLabel(Scope &scope, StringRef name) {
    if (accept(".callprototype")) return skipPast(";");
    if (!accept(".branchtargets")) {
      scope.labels[name] = function.body.size();
      return;
    }
    do scope.branchTargets[name].push_back(word());
    while (accept(","));
    expect(";");
  }

  std::vector<Operand> parseOperands(int depth) {
    std::vector<Operand> operands;
    do {
      Operand operand = parseOperand(depth);
      if (accept("|")) operand = {.kind = Operand::Pair, .items = {operand, parseOperand(depth)}};
      operands.push_back(std::move(operand));
    } while (accept(","));
    return operands;
  }

  Operand parseGroup(Operand::Kind kind, StringRef close, int depth) {
    Operand group{.kind = kind};
    if (depth == maxOperandDepth)
      fail("operands are nested too deeply");
    else if (!at(close))
      group.items = parseOperands(depth + 1);
    expect(close);
    return group;
  }

  Operand parseOperand(int depth) {
    if (accept("{")) return parseGroup(Operand::List, "}", depth);
    if (accept("(")) return parseGroup(Operand::List, ")", depth);
    if (accept("[")) return parseGroup(Operand::Address, "]", depth);
    Operand operand;
    const bool negated = accept("!");
    if (token.kind == Token::Word && !at("WARP_SZ"))
      operand = {.kind = Operand::Name, .negated = negated, .name = word()};
    else
      operand = parseLiteral();
    if (negated && operand.kind == Operand::Integer) operand.value = !operand.value;
    while (accept("+") || at("-")) operand.value += parseLiteral().value;
    return operand;
  }

  Operand parseLiteral() {
    if (accept("WARP_SZ")) return {.value = 32};
    if (accept("~")) return {.value = ~integer()};
    const bool minus = accept("-");
    const StringRef text = token.text;
    Operand literal;
    if (text.starts_with_insensitive("0f") || text.starts_with_insensitive("0d")) {
      literal.kind = llvm::toLower(text[1]) == 'f' ? Operand::Float32 : Operand::Float64;
      if (text.drop_front(2).getAsInteger(16, literal.value)) expected("a number");
    } else if (token.kind == Token::Number && text.contains('.')) {
      double value = 0;
      if (!llvm::to_float(text, value)) expected("a number");
      literal = {.kind = Operand::Float64, .value = std::bit_cast<uint64_t>(value)};
    } else {
      literal.value = minus ? -integer() : integer();
      while (accept("*")) literal.value *= integer();
      return literal;
    }
    advance();
    literal.value ^= uint64_t{minus} << (literal.kind == Operand::Float32 ? 31 : 63);
    return literal;
  }

  Lexer lexer;
  Status fault;
  Module module;
  Function function;
  SourceLine source;
  std::map<SourceLine, SourceLine> outermostOf;
  Token token;
};

} // namespace

const Function *Module::find(StringRef name) const {
  for (const Function &function : functions)
    if (function.name == name) return &function;
  return nullptr;
}

Result<Module> parse(StringRef text) { return Parser(text).run(); }

} // namespace tkc::sim::ptx
