// Finds the statement on which each hint would reach its op, and no op that fared differently.
#include "explain/Survey.h"
#include "syntax/Parse.h"

#include <map>

namespace tkc::explain {
namespace {

/// Finds statements in the syntax trees, since an op knows only the place of its expression.
class Statements {
public:
  /// The innermost one round `place`; unknown if there is none, as in `fn f(x) = value`.
  Location round(const Location &place) {
    const syntax::Stmt *found = find(place);
    return found ? files_[place.file]->locate(found->range) : Location();
  }

  bool isGrid(const Location &place) {
    const syntax::Stmt *found = find(place);
    return found && found->as<syntax::GridStmt>();
  }

private:
  const syntax::Stmt *find(const Location &place) {
    if (!place.known()) return nullptr;
    std::unique_ptr<syntax::File> &file = files_[place.file];
    Diagnostics discarded;
    if (!file) file = syntax::parse(*place.file, discarded);
    const syntax::Stmt *found = nullptr;
    for (const syntax::FunctionDecl &function : file->functions)
      search(function.body, place.offset, found);
    for (const syntax::KernelDecl &kernel : file->kernels) search(kernel.body, place.offset, found);
    return found;
  }

  static void search(const syntax::Block &block, uint32_t offset, const syntax::Stmt *&found) {
    for (const syntax::Stmt *statement : block.statements) {
      if (offset < statement->range.begin || offset >= statement->range.end) continue;
      found = statement;
      if (const auto *grid = statement->as<syntax::GridStmt>()) search(grid->body, offset, found);
      if (const auto *loop = statement->as<syntax::ForStmt>()) search(loop->body, offset, found);
      if (const auto *loop = statement->as<syntax::WhileStmt>()) search(loop->body, offset, found);
      if (const auto *choice = statement->as<syntax::IfStmt>())
        for (const auto &branch : choice->branches) search(branch.body, offset, found);
    }
  }

  std::map<const SourceFile *, std::unique_ptr<syntax::File>> files_;
};

class Placer {
public:
  explicit Placer(Survey &survey) : survey_(survey), decisions_(survey.decisions) {}

  void run() {
    // The grid that fills a called kernel's result has no statement to take hints.
    const Location grid = statements_.round(survey_.report.location);
    if (!statements_.isGrid(survey_.report.location)) decisions_.clear();
    for (Decision &decision : decisions_) homes_.push_back(settle(decision.place));
    leaveImportedFiles();
    while (moveDisputesToCallers()) {
    }
    for (size_t i = 0; i < decisions_.size(); ++i)
      if (decisions_[i].shown && homes_[i].known()) write(i);

    for (uint32_t at = grid.offset; at < grid.offset + grid.length; ++at) {
      if (at != grid.offset && at != grid.file->lineStart(grid.file->lineOf(at))) continue;
      const llvm::StringRef text =
          llvm::StringRef(grid.file->lineText(grid.file->lineOf(at))).ltrim();
      if (!text.empty() && !text.starts_with('#')) survey_.report.line({grid.file, at});
    }
  }

private:
  /// The statement that takes a hint for `place`, which becomes the call that is in it.
  Location settle(Location &place) {
    for (;; place = *place.caller) {
      place = survey_.shown(place);
      const Location statement = statements_.round(place);
      if (statement.known() || !place.caller) return statement;
    }
  }

  /// A decision of the same kind on the same statement, with another value; or null.
  const Decision *disputed(size_t index) const {
    for (auto [other, home] : llvm::zip(decisions_, homes_))
      if (other.kind == decisions_[index].kind && samePlace(home, homes_[index]) &&
          other.value != decisions_[index].value)
        return &other;
    return nullptr;
  }

  static bool reachesThroughCalls(HintKind kind) {
    using enum HintKind;
    return llvm::is_contained({Swap, Split, Late, Bulk, Task}, kind);
  }

  /// A library is not the user's to edit, so its hints go on the call if one value serves there.
  void leaveImportedFiles() {
    const std::vector<Location> inner = homes_;
    for (auto [decision, home] : llvm::zip(decisions_, homes_)) {
      Location call = decision.place;
      while (call.caller && call.file != survey_.report.location.file) call = *call.caller;
      if (reachesThroughCalls(decision.kind)) home = settle(call);
    }
    std::vector<size_t> staying;
    for (size_t index = 0; index < homes_.size(); ++index)
      if (disputed(index)) staying.push_back(index);
    for (const size_t index : staying) homes_[index] = inner[index];
  }

  /// The calls of a function may have fared differently. A call's hint reaches what it inlines.
  bool moveDisputesToCallers() {
    std::vector<size_t> moving;
    for (auto [index, decision] : llvm::enumerate(decisions_))
      if (decision.place.caller && reachesThroughCalls(decision.kind) && disputed(index))
        moving.push_back(index);
    for (const size_t index : moving) {
      Location &place = decisions_[index].place;
      homes_[index] = settle(place = *place.caller);
    }
    return !moving.empty();
  }

  void write(size_t index) {
    const Decision &decision = decisions_[index];
    const std::string name(ir::spelling(decision.kind));
    Line &line = survey_.report.line(homes_[index]);
    if (const Decision *other = disputed(index)) {
      const std::string start = fmt::format("`{}` is ", name);
      if (llvm::none_of(line.actions,
                        [&](const Action &action) { return action.text.starts_with(start); }))
        line.actions.push_back(
            {"note", "",
             fmt::format("{}{} for {}, but {} for {}; split the statement to give a hint", start,
                         decision.value, decision.subject, other->value, other->subject)});
    } else if (llvm::none_of(line.hints, [&](const Hint &hint) { return hint.name == name; })) {
      line.hints.push_back({name, decision.value, decision.given, decision.reason});
    }
  }

  Survey &survey_;
  std::vector<Decision> &decisions_;
  std::vector<Location> homes_;
  Statements statements_;
};

} // namespace

void placeHints(Survey &survey) { Placer(survey).run(); }

void withholdDisputedHints(llvm::MutableArrayRef<Grid> grids) {
  const std::vector<Grid> all(grids.begin(), grids.end());
  for (Grid &grid : grids)
    for (Line &line : grid.lines)
      llvm::erase_if(line.hints, [&](const Hint &hint) {
        const auto disputes = [&](const Line &other) {
          return other.file == line.file && other.number == line.number &&
                 llvm::any_of(other.hints, [&](const Hint &own) {
                   return own.name == hint.name && own.value != hint.value;
                 });
        };
        if (llvm::none_of(all, [&](const Grid &twin) {
              return samePlace(twin.location, grid.location) && llvm::any_of(twin.lines, disputes);
            }))
          return false;
        line.actions.push_back({"note", "",
                                fmt::format("`{}` is {}, but not in every grid of this statement",
                                            hint.name, hint.value)});
        return true;
      });
}

} // namespace tkc::explain
