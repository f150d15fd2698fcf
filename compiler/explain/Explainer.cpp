#include "explain/Explainer.h"

#include "explain/Survey.h"
#include "ir/Evaluate.h"
#include "passes/Passes.h"

namespace tkc::explain {
namespace {

using enum OpKind;

class TypicalValues {
public:
  explicit TypicalValues(const Survey &survey)
      : binding_(survey.binding), target_(*survey.grid.target) {}

  std::optional<Bits> of(const Value *value, int depth = 0) {
    constexpr int kDeepest = 200;
    if (const auto known = known_.find(value); known != known_.end()) return known->second;
    const std::optional<Bits> bits =
        depth < kDeepest && value->type.isScalar() ? compute(value, depth + 1) : std::nullopt;
    return known_[value] = bits;
  }

private:
  std::optional<Bits> compute(const Value *value, int depth) {
    const Op *op = value->def();
    if (!op) {
      const Op &owner = *value->block()->parent();
      if (value->index() != 0 || !(owner.is(For) || owner.is(Parallel))) return std::nullopt;
      const std::optional<Bits> count = of(owner.operand(0), depth);
      return count ? std::optional<Bits>(static_cast<int64_t>(*count) / 2) : std::nullopt;
    }
    if (op->is(Const)) return ir::constantBits(value);
    if (op->is(SmCount)) return target_.typicalSms;
    if (binding_ && op->is(Parameter)) return binding_->scalars[op->integer(Attr::Parameter)];
    if (binding_ && op->is(Extent))
      return binding_->shapes[op->integer(Attr::Parameter)][op->integer(Attr::Axis)] -
             op->integer(Attr::Offset);
    if (!op->has(ir::kElementwise) || op->is(Call)) return std::nullopt;
    llvm::SmallVector<Bits> operands;
    for (const Value *operand : op->operands()) {
      const std::optional<Bits> bits = of(operand, depth);
      if (!bits) return std::nullopt;
      operands.push_back(*bits);
    }
    return ir::evaluate(*op, operands).bits;
  }

  const interp::Binding *binding_;
  const Target &target_;
  llvm::DenseMap<const Value *, std::optional<Bits>> known_;
};

/// Whether `place` is that of one of the grid's ops, or on one of its lines.
bool concerns(const Survey &survey, const Location &place) {
  const Location shown = survey.shown(place);
  return llvm::any_of(survey.report.lines, [&](const Line &line) {
    return line.file == shown.file && line.number == shown.line();
  });
}

void adopt(Survey &survey, const Diagnostic &said) {
  Diagnostic &finding = survey.find(said.location, said.id, said.text);
  finding.severity = said.severity;
  finding.notes = said.notes;
  finding.fix = said.fix;
}

} // namespace

Line &explain::Grid::line(const Location &place) {
  const Location &known = place.known() ? place : location;
  const int number = known.line();
  for (Line &entry : lines)
    if (entry.file == known.file && entry.number == number) return entry;
  return lines.emplace_back(Line{known.file, number});
}

Diagnostic &Survey::find(const Location &place, std::string id, std::string text) {
  const Location where = place.known() ? shown(place) : report.location;
  for (Diagnostic &earlier : report.findings)
    if (earlier.text == text && earlier.location.file == where.file &&
        earlier.location.offset == where.offset)
      return earlier;
  return report.findings.emplace_back(
      Diagnostic{Severity::Remark, where, std::move(id), std::move(text)});
}

std::optional<int64_t> Survey::typical(const Value *value) const {
  const std::optional<Bits> bits = TypicalValues(*this).of(value);
  return bits ? std::optional(static_cast<int64_t>(*bits)) : std::nullopt;
}

std::string nameOf(const Value *value) {
  if (value->type.isShared()) value = ir::allocOf(value)->result();
  const std::string name = passes::describe(value);
  llvm::StringRef stem = name;
  for (const char *suffix : {"_slots", "_ring", "_shared", "_map", "_columns"})
    if (stem.consume_back(suffix)) break;
  stem.consume_back("_slots"); // A copy of what a channel holds.
  return stem.str();
}

Explainer::Explainer(const interp::Binding *binding) : binding_(binding) {}
Explainer::~Explainer() = default;

passes::GridObserver Explainer::observer() {
  return [this](std::string_view pass, const GridContext &grid) {
    if (pass == "plan") {
      Survey &survey = *surveys_.emplace_back(std::make_unique<Survey>(grid, binding_));
      survey.report.location = grid.op->location;
      return notePlan(survey);
    }
    for (const std::unique_ptr<Survey> &survey : surveys_) {
      if (survey->grid.op != grid.op) continue;
      survey->grid = grid;
      if (!survey->rings && passes::containsOp(grid.body(), OpKind::Channel)) noteRings(*survey);
      if (pass != passes::itemPasses().back().name) continue;
      noteSkippedMasks(*survey);
      noteOrder(*survey);
      surveyCosts(*survey);
    }
  };
}

std::vector<explain::Grid> Explainer::report(const ir::Kernel &kernel, const Diagnostics &said,
                                             const llvm::StringMap<int64_t> &registers) {
  std::vector<Survey> surveys;
  for (const Op *op : ir::collect(kernel.body, OpKind::Grid)) {
    Survey &survey = surveys.emplace_back(**llvm::find_if(
        llvm::reverse(surveys_), [&](const auto &candidate) { return candidate->grid.op == op; }));
    explain::Grid &grid = survey.report;
    grid.symbol = op->text(Attr::Symbol);
    if (const auto known = registers.find(grid.symbol); known != registers.end())
      grid.assembledRegisters = known->second;
    grid.cuda = codegen::listGrid(kernel, *op, *survey.grid.target);
    surveyResources(survey);
    surveyLines(survey);
    placeHints(survey);
  }
  for (const Diagnostic &diagnostic : said.all()) {
    if (diagnostic.id == "schedule" || surveys.empty()) continue;
    // In a function that several grids call, the outermost call tells them apart.
    Survey *owner = &surveys.front();
    for (const Location *at = &diagnostic.location; at; at = at->caller) {
      const auto isAbout = [&](const Survey &survey) { return concerns(survey, *at); };
      if (!isAbout(*owner) && llvm::any_of(surveys, isAbout))
        owner = &*llvm::find_if(surveys, isAbout);
    }
    adopt(*owner, diagnostic);
  }

  std::vector<explain::Grid> grids;
  for (Survey &survey : surveys) {
    explain::Grid &grid = grids.emplace_back(std::move(survey.report));
    const auto order = [&](const SourceFile *file, int line) {
      return std::tuple(file != grid.location.file, std::string_view(file->path()), line);
    };
    llvm::sort(grid.lines, [&](const Line &a, const Line &b) {
      return order(a.file, a.number) < order(b.file, b.number);
    });
    llvm::sort(grid.findings, [&](const Diagnostic &a, const Diagnostic &b) {
      return std::pair(order(a.location.file, a.location.line()), std::string_view(a.text)) <
             std::pair(order(b.location.file, b.location.line()), std::string_view(b.text));
    });
  }
  return grids;
}

} // namespace tkc::explain
