#include "explain/Explainer.h"

#include "analysis/Peers.h"
#include "explain/Survey.h"

namespace tkc::explain {
namespace {

/// Whether `place` is that of one of the grid's ops, or on one of its lines.
bool concerns(const Survey &survey, const Location &place) {
  const Location shown = survey.shown(place);
  return llvm::any_of(survey.report.lines, [&](const Line &line) {
    return line.file == shown.file && line.number == shown.line();
  });
}

void adopt(Survey &survey, const Diagnostic &said) {
  if (said.id == "tasks") { // A choice, not a miss.
    survey.line(said.location).actions.push_back({"note", "", said.text});
    return;
  }
  Diagnostic &finding = survey.find(said.location, said.id, said.text);
  finding.severity = said.severity;
  finding.notes = said.notes;
  finding.fix = said.fix;
}

/// The program cannot mend the bank conflicts of an exchange, except by doing without it.
void foldConflictsIntoExchanges(std::vector<Diagnostic> &findings) {
  for (Diagnostic &conflict : findings) {
    const auto exchange = llvm::find_if(findings, [&](const Diagnostic &other) {
      return other.id == "exchange" && other.location.file == conflict.location.file &&
             other.location.offset == conflict.location.offset;
    });
    if (conflict.id == "bank-conflict" && exchange != findings.end())
      exchange->note(std::exchange(conflict.text, ""));
  }
  llvm::erase_if(findings, [](const Diagnostic &finding) { return finding.text.empty(); });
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
        earlier.location.line() == where.line())
      return earlier;
  return report.findings.emplace_back(
      Diagnostic{Severity::Remark, where, std::move(id), std::move(text)});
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

Explainer::Explainer(const Call *call) : call_(call) {}
Explainer::~Explainer() = default;

passes::GridObserver Explainer::observer() {
  return [this](std::string_view pass, const GridContext &grid) {
    if (pass == "plan") {
      Survey &survey = *surveys_.emplace_back(std::make_unique<Survey>(grid, call_));
      survey.report.location = grid.op->location;
      for (const passes::TensorUse &use : passes::tensorUsesIn(*grid.kernel, *grid.op))
        if (use.writes && !llvm::is_contained(survey.report.written, nameOf(use.tensor)))
          survey.report.written.push_back(nameOf(use.tensor));
      findWaste(survey);
      surveyTraffic(survey);
      return notePlan(survey);
    }
    for (const std::unique_ptr<Survey> &survey : surveys_) {
      if (survey->grid.op != grid.op) continue;
      survey->grid = grid;

      if (pass == "vectorize") surveyAccesses(*survey);
      if (pass != grid.lowering.take_while(std::mem_fn(&passes::Pass::priced)).back().name)
        continue;
      noteSkippedMasks(*survey);
      noteBands(*survey);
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
    findBound(survey);
    estimateDuration(survey);
    surveyLines(survey);
    noteFeatures(survey);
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
    foldConflictsIntoExchanges(grid.findings);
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
  withholdDisputedHints(grids);
  return grids;
}

} // namespace tkc::explain
