// Which entries of a tuning file hold for a kernel, and the variants that they ask for.
#pragma once

#include "interp/Binding.h"
#include "launch/print/Measurement.h"
#include "program/Variants.h"
#include "tune/TuningFile.h"

#include <deque>

namespace tkc::tune {

/// An entry that matches the program as it is now.
struct Tuned {
  TuningEntry entry;
  int choice;
  program::ParameterFacts facts;
  std::vector<launch::SizeTest> sizes;

  bool holdsFor(const interp::Binding &binding, const program::ParameterFacts &given,
                int smCount) const;
};

/// An entry only ever selects one of the program's own choices, and hints. Neither can change what
/// the program means, so no entry can, whatever it holds.
class TunedVariants {
public:
  /// `choices` must outlive it. It keeps the entries for this kernel, its constants and the target.
  TunedVariants(llvm::ArrayRef<TuningEntry> entries, const program::Choices &choices,
                program::LoweringOptions options);

  /// Those that match the program, the fastest first. Warns once of those that no longer do.
  llvm::ArrayRef<Tuned> all(Diagnostics &diagnostics);

  /// The entry for this call, or null. One from a card of this name goes before one from another
  /// card with as many SMs.
  const Tuned *find(const interp::Binding &binding, const program::ParameterFacts &facts,
                    int smCount, std::string_view card, Diagnostics &diagnostics);

  /// Entries that ask for the same share a variant. Null, with a warning, if the compiler no longer
  /// does as the entry says.
  const program::Variant *lower(const Tuned &tuned, Diagnostics &diagnostics);

  /// `find`, then `lower`. Null if nothing holds for this call, or a `require` refuses it.
  const program::Variant *variantFor(const launch::BoundCall &call,
                                     const program::ParameterFacts &facts, std::string_view card,
                                     Diagnostics &diagnostics);

private:
  struct Lowered {
    const Tuned *first;
    std::optional<program::Variant> variant;
  };

  void match(const TuningEntry &entry);

  const program::Choices &choices_;
  program::LoweringOptions options_;
  std::vector<std::string> fingerprints_;
  std::vector<Tuned> tuned_;
  std::vector<Location> stale_;
  std::deque<Lowered> lowered_;
};

/// Whether lowering gave up on a hint that was added to `plain`, the choice as its source has it.
bool ignoresHints(const program::Variant &variant, const ir::Kernel &plain);

} // namespace tkc::tune
