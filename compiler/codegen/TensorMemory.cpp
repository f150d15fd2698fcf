// Prints the products that lie in tensor memory, and the moves between it and registers.
#include "codegen/Products.h"
#include "targets/Fragments.h"
#include "targets/TensorInstruction.h"

#include <numeric>

namespace tkc::codegen {
namespace {

using enum OpKind;
using ir::MmaOp;

int64_t ctasOfProduct(const Printer &p) { return p.grid.has(Attr::Pair) ? 2 : 1; }

/// How a thread's registers lie in columns, and the instruction that moves a chunk of them.
class Columns {
public:
  Columns(Printer &p, const Op &op)
      : p_(p), op_(op), tile_(ir::tileOf(op)), tiling_(ir::tilingOf(op)),
        bits_(bitWidth(tile_->type.element)),
        rowEach_(tiling_.rows == p.target.tensorMemory.mma.rows) {
    constexpr int64_t kMostWords = 32;
    const bool edge = op.has(Attr::Overlap);
    const int64_t inSlab = edge ? words() : words() / tiling_.slabs,
                  stride = op.operand(0)->def()->integer(Attr::Stride,
                                                         slabColumns(tiling_, tile_->type.element));
    chunk = std::gcd(inSlab, kMostWords);
    for (int64_t word = 0; word < words(); word += chunk)
      offsets_.push_back(word / inSlab * stride + word % inSlab * (rowEach_ ? 1 : 2));
    Table groups = identityTable(tiling_.rowParts * tiling_.columnParts);
    for (int64_t &group : groups)
      group = group % tiling_.rowParts * tiling_.slabs * stride +
              group / tiling_.rowParts * tiling_.columns * bits_ / 32;
    const int64_t lastEdge =
        (tiling_.slabs - 1) * stride + tiling_.strips * tiling_.columns - words();
    at_ = p.fresh("at");
    p.line("const tk::u32 {} = tk::warp_lanes({}, warp);", at_,
           sum({p.code(op.operand(0)).at(Code::Sum), formula(groups, "warp / 4"),
                edge ? fmt::format("({} == 0 ? {} : 0)", slot(), lastEdge) : "0"}));
  }

  int64_t chunk;
  int64_t words() const { return Printer::registersOf(tile_) * bits_ / 32; }

  /// Moves the chunk that holds word `i`, to or from `registers`.
  std::string move(const std::string &registers) const {
    const std::string unlessInEdge =
        op_.is(TmemRead) && op_.operands().size() > 1
            ? fmt::format("if (!tk::take_from_edge<{}, {}>({}, {}, i, {})) ", words(), chunk,
                          registers, p_(op_.operand(1)), slot())
            : "";
    return fmt::format(
        "{}{}({}, {});", unlessInEdge, define(), registers,
        sum({at_, formula(offsets_, chunk == 1 ? "i" : fmt::format("i / {}", chunk))}));
  }

private:
  std::string slot() const { return p_(ir::slotOf(op_.operand(0))); }

  std::string define() const {
    const bool loads = op_.is(TmemRead), floats = tile_->type.element == ElementType::F32;
    const std::string word = floats ? "float" : loads ? "int" : "tk::u32";
    const std::string shape = rowEach_      ? fmt::format("32x32b.x{}", chunk)
                              : bits_ == 32 ? fmt::format("16x256b.x{}", chunk / 4)
                                            : fmt::format("16x128b.x{}", chunk / 2);
    std::string wrapper =
        fmt::format("tmem_{}_{}{}", loads ? "read" : "write", shape, floats ? "" : "_words");
    std::ranges::replace(wrapper, '.', '_');
    const std::string numbers = operandNumbers(0, chunk),
                      operands = registerOperands(
                          fmt::format(R"("{}{}")", loads ? "=" : "", floats ? 'f' : 'r'), chunk);
    p_.instructions[wrapper] = fmt::format(
        "TK_DEVICE void {}({}{} *d, tk::u32 at) {{\n  asm volatile(\n      "
        "\"tcgen05.{}.sync.aligned.{}.b32 \"\n      \"{};\"\n      :{}\n      : {}\"r\"(at)\n      "
        ": \"memory\");\n}}\n",
        wrapper, loads ? "" : "const ", word, loads ? "ld" : "st", shape,
        loads ? fmt::format("{{{}}}, [%{}]", numbers, chunk)
              : fmt::format("[%{}], {{{}}}", chunk, numbers),
        loads ? " " + operands : "", loads ? "" : operands + ", ");
    return "tk::" + wrapper;
  }

  Printer &p_;
  const Op &op_;
  const Value *tile_;
  MmaTiling tiling_;
  int bits_;
  bool rowEach_; ///< Each thread has a row of its own. Else the layout is that of `mma.sync`.
  Table offsets_;
  std::string at_;
};

void printRead(Printer &p, const Op &op) {
  const std::string name = p.declare(op.result(), "product");
  p.line("{} {};", Printer::typeOf(op.result()), name);
  const Columns columns(p, op);
  p.unrolled(columns.words(), columns.chunk, columns.move(name + ".values + i"));
  p.line("tk::tmem_wait_reads();");
}

void printWrite(Printer &p, const Op &op) {
  const Value *tile = op.operand(1);
  const bool votes = op.operands().size() > 2;
  if (votes) p.open("if (TK_RARELY(tk::any_not_one({})))", p.whole(op.operand(2)));
  const Columns columns(p, op);
  if (bitWidth(tile->type.element) < 32) {
    p.unrolled(columns.words(), columns.chunk, columns.move(p.whole(tile) + ".words + i"));
  } else {
    const std::vector<std::string> locals = fusedStatements(p, op);
    const bool floats = tile->type.element == ElementType::F32;
    const std::string chunk = p.fresh("chunk");
    p.line("{} {}[{}];", floats ? "float" : "tk::u32", chunk, columns.chunk);
    p.open("TK_UNROLL for (int i = 0; i < {}; ++i)", columns.words());
    for (const std::string &local : locals) p.line("{}", local);
    p.line("{}[i % {}] = {}({});", chunk, columns.chunk, floats ? "" : "tk::to_bits",
           p.element(tile).text);
    p.line("if (i % {} == {}) {}", columns.chunk, columns.chunk - 1, columns.move(chunk));
    p.close();
  }
  p.line("tk::tmem_wait_writes();");
  if (votes) p.close();
}

class IssuePrinter {
public:
  IssuePrinter(Printer &p, Op &op)
      : p_(p), mma_{op}, tiling_(mma_.tiling()), slabs_(tiling_.rowParts * tiling_.slabs),
        strips_(tiling_.allColumns() / tiling_.span),
        instruction_{op.operand(MmaOp::kLeft)->type.element,
                     op.operand(MmaOp::kRight)->type.element,
                     tiling_.rows * ctasOfProduct(p),
                     tiling_.span,
                     isTransposed(mma_, MmaOp::kLeft),
                     isTransposed(mma_, MmaOp::kRight),
                     op.has(Attr::StepBytes)} {
    if (const Value *scales = mma_.scales(MmaOp::kLeft))
      instruction_.scale = {scales->type.element, mma_.depth(MmaOp::kLeft) / scales->type.shape[1]};
  }

  void print() {
    const Op &op = mma_.op;
    p_.open("if (tk::elect_one())");
    const std::string left = declareOperand(MmaOp::kLeft), right = declareOperand(MmaOp::kRight);
    if (instruction_.scale) copyScales();
    const std::optional<int64_t> known = ir::constantInt(op.operand(ir::MmaOp::kFilled));
    const std::string later = strips_ == 1 ? "i > 0" : fmt::format("i >= {}", strips_);
    const std::string accumulates =
        known == 1 ? "true"
        : known    ? later
                   : fmt::format("{} || {}", later, grouped(p_(op.operand(ir::MmaOp::kFilled))));
    p_.open("TK_UNROLL for (int i = 0; i < {}; ++i)", strips_ * mma_.steps());
    const int64_t first = op.integer(Attr::Group) * tiling_.slabs,
                  end = op.has(Attr::Group) ? first + tiling_.slabs : slabs_;
    for (int64_t slab = first; slab < end; ++slab) {
      std::vector<std::string> arguments = {
          further(op.operand(2),
                  [&](int64_t strip, int64_t) {
                    return slab * slabColumns(tiling_, ElementType::F32) + strip * tiling_.span;
                  }),
          operand(left, MmaOp::kLeft, slab), operand(right, MmaOp::kRight, slab), descriptor()};
      if (instruction_.scale)
        for (const size_t side : {MmaOp::kLeft, MmaOp::kRight})
          arguments.push_back(further(op.operands().back(), [&](int64_t, int64_t step) {
            return scaleColumn(side, side == MmaOp::kLeft ? slab : 0,
                               firstScale(step) / kAtomScales);
          }));
      const char *collects = !op.has(Attr::Collect) ? ""
                             : slab == first        ? "fill"
                             : slab + 1 < end       ? "use"
                                                    : "lastuse";
      p_.line("{}({}, {});", define(collects), fmt::join(arguments, ", "), accumulates);
    }
    p_.close();
    p_.close();
  }

private:
  using Entry = llvm::function_ref<int64_t(int64_t strip, int64_t step)>;

  /// Instruction `i` of a slab is a strip of a step along K.
  std::string byInstruction(Entry entry) const {
    Table table = identityTable(strips_ * mma_.steps());
    for (int64_t &i : table) i = entry(i % strips_, i / strips_);
    return formula(table, "i");
  }

  std::string further(const Value *tmem, Entry columns) const {
    return sum({p_.code(tmem).at(Code::Sum), byInstruction(columns)});
  }

  std::string declareOperand(size_t side) {
    const Value *shared = mma_.operand(side);
    return shared->type.isShared()
               ? declareDescriptor(p_, mma_, side, "TensorDescriptor", p_(shared))
               : "";
  }

  std::string operand(const std::string &name, size_t side, int64_t slab) const {
    const Value *value = mma_.operand(side);
    if (value->type.isTmem()) {
      const int64_t stepColumns = kMmaStepBytes / 4,
                    stride = value->def()->integer(
                        Attr::Stride, roundUp(mma_.steps() * stepColumns, kColumnAlignment));
      return further(value,
                     [&](int64_t, int64_t step) { return slab * stride + step * stepColumns; });
    }
    return fmt::format("{}.at({})", name, byInstruction([&](int64_t strip, int64_t step) {
                         return operandBytes(mma_, side, side == MmaOp::kLeft ? slab : strip,
                                             mma_.firstStep() + step);
                       }));
  }

  int64_t firstScale(int64_t step) const {
    return instruction_.scale ? step * mma_.stepDepth() / instruction_.scale->block : 0;
  }

  std::string descriptor() const {
    const uint32_t first = instruction_.descriptor(), unit = instruction_.descriptor(1) - first;
    const std::string id =
        byInstruction([&](int64_t, int64_t step) { return firstScale(step) % kAtomScales; });
    return id == "0" ? fmt::format("{:#010x}", first)
                     : fmt::format("{:#010x} + {} * {:#x}U", first, grouped(id), unit);
  }

  int64_t atomsAlongK() const { return mma_.scales(MmaOp::kLeft)->type.shape[1] / kAtomScales; }
  int64_t atomsDown(size_t side) const { return mma_.extent(side) / kAtomRows; }

  /// One instruction reads all the right operand's rows, so their atoms lie side by side.
  int64_t scaleColumn(size_t side, int64_t down, int64_t along) const {
    return kAtomColumns * (side == MmaOp::kLeft
                               ? down * atomsAlongK() + along
                               : slabs_ * atomsAlongK() + along * atomsDown(side) + down);
  }

  void copyScales() {
    for (const size_t side : {MmaOp::kLeft, MmaOp::kRight}) {
      Table columns = identityTable(atomsDown(side) * atomsAlongK());
      for (int64_t &i : columns) i = scaleColumn(side, i / atomsAlongK(), i % atomsAlongK());
      const std::string atoms = p_.fresh("atoms");
      p_.line("const tk::TensorDescriptor<16> {}({});", atoms, p_(mma_.scales(side)));
      p_.unrolled(std::ssize(columns), 1,
                  fmt::format("tk::copy_scales<{}>({}, {}.at(i * {}));", ctasOfProduct(p_),
                              sum({p_.code(mma_.op.operands().back()).at(Code::Sum),
                                   formula(columns, "i")}),
                              atoms, kAtomRows * kAtomScales));
    }
  }

  std::string define(std::string_view collects) const {
    const bool inColumns = mma_.operand(MmaOp::kLeft)->type.isTmem(),
               scaled = instruction_.scale.has_value();
    std::string wrapper =
        fmt::format("tcgen05_mma_{}{}{}", instruction_.kind(), ctasOfProduct(p_) > 1 ? "_pair" : "",
                    inColumns ? "_tmem" : "");
    std::string qualifiers =
        fmt::format("cta_group::{}.kind::{}", ctasOfProduct(p_), instruction_.kind());
    if (instruction_.scale)
      qualifiers += fmt::format(".block_scale.block{}", instruction_.scale->block);
    if (!collects.empty()) {
      wrapper += fmt::format("_{}", collects);
      qualifiers += fmt::format(".collector::b::{}", collects);
    }
    p_.instructions[wrapper] = fmt::format(
        R"(TK_DEVICE void {}(tk::u32 d, tk::{} a, tk::u64 b, tk::u32 shape, {}bool adds) {{
  asm volatile(
      "{{.reg .pred p; setp.ne.u32 p, %4, 0; "
      "tcgen05.mma.{} "
      "[%0], {}, %2, %3, {}p;}}"
      :: "r"(d), "{}"(a), "l"(b), "r"(shape), "r"(tk::u32(adds)){}
      : "memory");
}}
)",
        wrapper, inColumns ? "u32" : "u64", scaled ? "tk::u32 a_scales, tk::u32 b_scales, " : "",
        qualifiers, inColumns ? "[%1]" : "%1", scaled ? "[%5], [%6], " : "", inColumns ? 'r' : 'l',
        scaled ? R"(, "r"(a_scales), "r"(b_scales))" : "");
    return "tk::" + wrapper;
  }

  Printer &p_;
  MmaOp mma_;
  MmaTiling tiling_;
  int64_t slabs_, strips_; ///< Of all groups.
  TensorInstruction instruction_;
};

} // namespace

std::string streamColumns(Printer &p, const Op &read) {
  const Columns columns(p, read);
  const std::string name = p.declare(read.result(), "product");
  p.line("{} {}[{}];", spellType(read.result()->type.element), name, columns.chunk);
  p.bind(read.result(), {fmt::format("{}[i % {}]", name, columns.chunk)});
  return fmt::format("if (i % {} == 0) {{ {} tk::tmem_wait_reads(); }}", columns.chunk,
                     columns.move(name));
}

bool printTensorMemory(Printer &p, Op &op) {
  switch (op.kind) {
  case Tmem: {
    const bool moves = op.operands().size() > 1;
    const llvm::ArrayRef<int64_t> part = ir::partOf(op.result());
    p.define(
        op.result(),
        {sum({"tmem", std::to_string(op.integer(Attr::Offset) + (part.empty() ? 0 : part.front())),
              moves ? times(p(op.operand(1)), ir::ChannelOp::of(op).slotStep()) : "0"}),
         Code::Sum});
    return true;
  }
  case TmemRead:
    if (!p.fusion.fused(op.result())) printRead(p, op);
    return true;
  case TmemWrite: printWrite(p, op); return true;
  case Issue: IssuePrinter(p, op).print(); return true;
  default: return false;
  }
}

} // namespace tkc::codegen
