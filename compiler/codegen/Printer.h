// What the parts of the device printer share: the text so far, and the C++ that stands for each
// value.
#pragma once

#include "codegen/Device.h"
#include "codegen/Formula.h"
#include "codegen/Names.h"
#include "codegen/Spelling.h"
#include "ir/Channel.h"
#include "ir/Fusion.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SmallVectorExtras.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <map>

namespace tkc::codegen {

using ir::Attr;
using ir::Op;
using ir::OpKind;
using ir::Value;

/// The definitions of the matrix instructions that a file uses, by name.
using Instructions = std::map<std::string, std::string>;

class Printer {
public:
  Printer(const ir::Kernel &kernel, const Op &grid, const Target &target,
          const DeviceOptions &options, Instructions &instructions);

  const ir::Kernel &kernel;
  const Op &grid;
  const Target &target;
  const DeviceOptions &options;
  Instructions &instructions;
  const ir::Fusion fusion;
  const bool multiplies;
  /// The first warp of the role being printed.
  int64_t firstWarp = 0;

  // ---- Text. ----
  template <class... Args> void line(fmt::format_string<Args...> format, Args &&...args) {
    write(fmt::format(format, std::forward<Args>(args)...));
  }
  /// A line that ends in `{`.
  template <class... Args> void open(fmt::format_string<Args...> format, Args &&...args) {
    const std::string head = fmt::format(format, std::forward<Args>(args)...);
    write(head.empty() ? "{" : head + " {");
    ++depth_;
  }
  void close(const std::string &tail = "");
  /// `} else {` and the like.
  void reopen(const std::string &head);
  /// `statement` for each `i` below `count`, in steps.
  void unrolled(int64_t count, int64_t step, const std::string &statement);
  /// What follows comes from this place. Its source line is quoted before the next code.
  void locate(const Location &location);
  const std::vector<ListedLine> &lines() const { return lines_; }

  // ---- Values. ----
  std::string fresh(std::string_view wanted) { return names_.fresh(wanted); }
  /// Gives `value` a new variable's name.
  std::string declare(const Value *value, std::string_view otherwise = "t");
  void bind(const Value *value, Code code) { codes_[value] = std::move(code); }
  /// Binds a scalar or an address: to `code` itself if it is short and used once, else to a
  /// constant.
  void define(const Value *value, const Code &code);
  /// Of anything but a tile.
  Code code(const Value *value) const;
  std::string operator()(const Value *value) const { return code(value).text; }
  /// The element of `tile` in register `registers[i / step]`.
  Code element(const Value *tile, const Table &registers, int64_t step = 1) const;
  /// The element in register `i`.
  Code element(const Value *tile) const { return element(tile, identityTable(registersOf(tile))); }
  /// The stored tile that has the same registers; null if there is none.
  const Value *underlying(const Value *tile) const;
  /// A variable that holds `tile`, made here if there is none.
  std::string whole(const Value *tile);
  /// An expression for a copy of `tile`.
  std::string copyOf(const Value *tile) const;
  /// A variable that holds `value` and that `user` may change.
  std::string scratchCopy(const Value *value, const Op &user, const Value *namedAfter);

  static int64_t registersOf(const Value *tile) {
    return tile->type.layout ? tile->type.layout->registers() : 1;
  }
  static std::string typeOf(const Value *value);
  /// The arguments of `tk::Tile` for a tile that is made in runs of `run` elements. If those fill
  /// no register and are taken apart again nearby, each keeps a register of its own.
  static std::string tileArguments(const Value *tile, int64_t run);
  /// The tile that a chain of views starts from, and which of its registers these are.
  std::pair<const Value *, Table> behindViews(const Value *tile, Table registers) const;
  /// What each of these registers adds to the coordinate that `iota` gives.
  static Table registerParts(const Op &iota, Table registers);
  /// What this thread's lane and warp add to a coordinate.
  static std::string threadPart(const Layout &layout, int dim);
  /// Whether register `i` of this thread is an element of `tile`, and not padding.
  static std::string isReal(const ir::Type &tile);
  /// Whether this thread holds the first copy.
  static std::string holdsFirstCopy(const Layout &layout);

private:
  void write(const std::string &content);

  std::vector<ListedLine> lines_;
  int depth_ = 0;
  Location location_;
  std::pair<const SourceFile *, int> quoted_;
  Names names_;
  llvm::DenseMap<const Value *, Code> codes_;
};

// Each prints the ops of its kind, and says whether `op` was one.
bool printControl(Printer &p, const Op &op);
bool printRegisterOp(Printer &p, const Op &op);
bool printCopy(Printer &p, const Op &op);
bool printGlobalAccess(Printer &p, const Op &op);
bool printSharedAccess(Printer &p, const Op &op);
bool printProduct(Printer &p, Op &op);
bool printTensorMemory(Printer &p, Op &op);
bool printCoordination(Printer &p, const Op &op);

/// The statements that compute, for element `i`, what is fused into `root`.
std::vector<std::string> fusedStatements(Printer &p, const Op &root);
/// The one for a fused read of tensor memory, which fetches a chunk when `i` comes to it.
std::string streamColumns(Printer &p, const Op &read);
/// The same for a vector in shared memory.
std::string streamShared(Printer &p, const Op &read);

/// Stands before `loop`, for the sake of sums whose products run on from iteration to iteration.
void pinRunningSums(Printer &p, const Op &loop);

/// All but the terminator.
void printBlock(Printer &p, const ir::Block &block);

/// The byte address, from `base`, of the element of `memory` at `coordinate`.
std::string sharedAddress(const std::string &base, const SharedLayout &memory,
                          llvm::ArrayRef<std::string> coordinate);

} // namespace tkc::codegen
