#include "codegen/Printer.h"

#include "layout/Algebra.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Path.h"

namespace tkc::codegen {
namespace {

using enum OpKind;

/// For each register of a view, the register of its operand.
Table sourceRegisters(const Op &view) {
  const ir::Type &from = view.operand(0)->type, &to = view.result()->type;
  Table table = identityTable(to.layout->registers());
  if (view.is(Permute) || view.is(Reshape)) return table;
  const llvm::ArrayRef<int64_t> starts = view.integers(Attr::Starts),
                                steps = view.integers(Attr::Steps);
  for (int64_t &entry : table) {
    Ints at = evaluate(to.layout->reg(), entry, to.rank());
    for (int dim = 0; dim < to.rank(); ++dim) {
      if (view.is(Broadcast) && from.shape[dim] != to.shape[dim]) at[dim] = 0;
      if (!steps.empty() && to.shape[dim] > 1) at[dim] *= steps[dim];
      if (!starts.empty()) at[dim] += starts[dim];
    }
    entry = registerAt(*from.layout, at).value_or(0); // Only padding has none.
  }
  return table;
}

/// Whether only ops of `block` read `tile`, and those element by element.
bool isTakenApart(const Value *tile, const ir::Block *block, int depth = 0) {
  constexpr int kDeepest = 64;
  return depth < kDeepest &&
         llvm::all_of(
             tile->uses(),
             [&](ir::Use use) {
               const Op &user = *use.op;
               if (user.parent() != block) return false;
               const bool narrows =
                   user.is(Repack) && user.result()->type.elements() > tile->type.elements();
               if (ir::isView(user) || narrows || (user.is(Insert) && use.index == 0))
                 return isTakenApart(user.result(), block, depth + 1);
               return user.has(ir::kElementwise) || user.is(Insert) || user.is(Reduce);
             });
}

std::string firstCopyAmong(llvm::ArrayRef<Digit> digits, const std::string &variable) {
  std::vector<std::string> tests;
  for (size_t i = 0; i < digits.size(); ++i) {
    if (!digits[i].isCopies()) continue;
    Digits only(digits);
    for (Digit &digit : only) digit.dim = Digit::kCopies;
    only[i] = {digits[i].size, 0, 1};
    tests.push_back(digitSum(only, 0, variable) + " == 0");
  }
  return conjunction(tests);
}

} // namespace

Printer::Printer(const ir::Kernel &kernel, const Op &grid, const Target &target,
                 const DeviceOptions &options, Instructions &instructions)
    : kernel(kernel), grid(grid), target(target), options(options), instructions(instructions),
      fusion(grid.body()),
      multiplies(grid.has(Attr::Columns) || !ir::collect(grid.body(), Mma).empty()) {
  for (const char *name : {"i", "lane", "warp", "smem", "tmem"}) names_.reserve(name);
}

void Printer::locate(const Location &location) {
  if (location.known()) location_ = shownPlace(location, kernel);
}

void Printer::write(const std::string &content) {
  const std::string indent(static_cast<size_t>(2 * depth_), ' ');
  if (const SourceFile *file = location_.file) {
    const std::pair here(file, location_.line());
    if (std::exchange(quoted_, here) != here && depth_ > 0 && !content.starts_with('}'))
      lines_.push_back(
          {fmt::format("{}// {}:{}: {}", indent,
                       commentText(llvm::sys::path::filename(file->path())), here.second,
                       commentText(file->lineText(here.second).substr(0, 160))),
           location_, true});
  }
  const std::string text = indent + content;
  for (const llvm::StringRef line : llvm::split(text, '\n'))
    lines_.push_back({line.str(), location_});
}

void Printer::close(const std::string &tail) {
  --depth_;
  write("}" + tail);
}

void Printer::reopen(const std::string &head) {
  close(" " + head + " {");
  ++depth_;
}

void Printer::unrolled(int64_t count, int64_t step, const std::string &statement) {
  line("TK_UNROLL for (int i = 0; i < {}; {})", count,
       step == 1 ? "++i" : fmt::format("i += {}", step));
  line("  {}", statement);
}

std::string Printer::declare(const Value *value, std::string_view otherwise) {
  const std::string name = fresh(value->name.empty() ? otherwise : value->name);
  bind(value, {name});
  return name;
}

void Printer::define(const Value *value, const Code &code) {
  constexpr size_t kLongest = 60;
  const bool inPlace = value->soleUser() != nullptr;
  if (value->name.empty() && code.text.size() <= kLongest &&
      (inPlace || code.text.find(' ') == std::string::npos))
    return bind(value, code);
  line("const {} {} = {};", typeOf(value), declare(value), code.text);
}

Code Printer::code(const Value *value) const {
  if (const Op *constant = value->definedBy(Const))
    return spellConstant(value->type.element, static_cast<Bits>(constant->integer(Attr::Bits)));
  return value->definedBy(NoSlot) ? Code{"-1", Code::Unary} : codes_.lookup(value);
}

std::pair<const Value *, Table> Printer::behindViews(const Value *tile, Table registers) const {
  while (tile->type.isTile() && !fusion.fused(tile) && !fusion.stored(tile) &&
         !tile->definedBy(Splat) && !tile->definedBy(Iota)) {
    const Table sources = sourceRegisters(*tile->def());
    for (int64_t &index : registers) index = sources[index];
    tile = tile->def()->operand(0);
  }
  return {tile, registers};
}

Table Printer::registerParts(const Op &iota, Table registers) {
  const Layout &layout = *iota.result()->type.layout;
  for (int64_t &index : registers)
    index = evaluate(layout.reg(), index, layout.rank())[iota.integer(Attr::Axis)];
  return registers;
}

Code Printer::element(const Value *view, const Table &wanted, int64_t step) const {
  const auto [tile, registers] = behindViews(view, wanted);
  if (!tile->type.isTile() || fusion.fused(tile)) return code(tile);
  if (fusion.stored(tile))
    return {fmt::format("{}[{}]", code(tile).text, formula(registers, "i", step))};
  const Op &op = *tile->def();
  if (op.is(Splat)) return code(op.operand(0));
  return {grouped(sum({threadPart(*tile->type.layout, static_cast<int>(op.integer(Attr::Axis))),
                       formula(registerParts(op, registers), "i", step)}))};
}

const Value *Printer::underlying(const Value *tile) const {
  for (; !fusion.stored(tile); tile = tile->def()->operand(0)) {
    const Op &view = *tile->def();
    if (view.is(Splat) || view.is(Iota) ||
        sourceRegisters(view) != identityTable(registersOf(view.operand(0))))
      return nullptr;
  }
  return tile;
}

std::string Printer::copyOf(const Value *tile) const {
  if (!tile->type.isTile()) return code(tile).text;
  if (const Value *same = underlying(tile)) return code(same).text;
  if (ir::constantBits(tile) == Bits{0}) return typeOf(tile) + "{}";
  return fmt::format("tk::tile<{}, {}>([&](int i) {{ return {}; }})", spellType(tile->type.element),
                     registersOf(tile), element(tile).text);
}

std::string Printer::whole(const Value *tile) {
  if (const Value *same = underlying(tile)) return code(same).text;
  const std::string name = fresh(tile->name.empty() ? "part" : tile->name);
  line("auto {} = {};", name, copyOf(tile));
  return name;
}

std::string Printer::scratchCopy(const Value *value, const Op &user, const Value *namedAfter) {
  // Its own variable will do if nothing else reads it, now or in another iteration.
  const auto only = [&](ir::Use use) {
    return use.op == &user || (user.is(If) && user.contains(use.op));
  };
  if (value->type.isTile() && fusion.stored(value) && value->block() == user.parent() &&
      llvm::all_of(value->uses(), only) && llvm::count(user.operands(), value) <= 1)
    return code(value).text;
  const std::string name = fresh(namedAfter->name.empty() ? "t" : namedAfter->name);
  line("{} {} = {};", value->type.isTile() ? "auto" : typeOf(value), name, copyOf(value));
  return name;
}

std::string Printer::typeOf(const Value *value) {
  const ir::Type &type = value->type;
  if (type.isShared() || type.isTmem()) return "tk::u32";
  if (type.isTile())
    return fmt::format("tk::Tile<{}, {}>", spellType(type.element), registersOf(value));
  return spellType(type.element);
}

std::string Printer::tileArguments(const Value *tile, int64_t run) {
  const ElementType element = tile->type.element;
  const bool loose = element != ElementType::Bool && bitWidth(element) <= 8 && run < 4 &&
                     isTakenApart(tile, tile->block());
  return fmt::format("{}, {}{}", spellType(element), registersOf(tile),
                     loose ? fmt::format(", {}", run) : "");
}

std::string Printer::threadPart(const Layout &layout, int dim) {
  return sum({digitSum(layout.warp(), dim, "warp"), digitSum(layout.lane(), dim, "lane")});
}

std::string Printer::isReal(const ir::Type &tile) {
  std::vector<std::string> tests;
  for (int dim = 0; dim < tile.rank(); ++dim)
    if (tile.layout->covered(dim) > tile.shape[dim])
      tests.push_back(fmt::format(
          "{} < {}", sum({threadPart(*tile.layout, dim), digitSum(tile.layout->reg(), dim, "i")}),
          tile.shape[dim]));
  return conjunction(tests);
}

std::string Printer::holdsFirstCopy(const Layout &layout) {
  return conjunction(
      {firstCopyAmong(layout.warp(), "warp"), firstCopyAmong(layout.lane(), "lane")});
}

} // namespace tkc::codegen
