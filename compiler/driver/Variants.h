// A variant is one `tune` choice, lowered under some facts about the tensors.
#pragma once

#include "driver/Input.h"
#include "interp/Host.h"
#include "passes/Pipeline.h"

namespace tkc::driver {

/// For each of a kernel's parameters.
using Facts = std::vector<ir::TensorFacts>;

/// Row-major and aligned, as far as the declared shapes allow.
Facts usualFacts(const ir::Kernel &kernel);

/// What these tensors have. There is one for each parameter; those of scalars are ignored.
Facts factsOfTensors(const ir::Kernel &kernel, llvm::ArrayRef<interp::DeviceTensor> tensors);

struct LoweringOptions {
  const Target *target = nullptr;
  bool debug = false;
  /// Only this choice, which then has to fit.
  std::optional<int> choice;
  std::string stopAfter;
  /// The IR goes to standard error after these passes, or after "all".
  std::vector<std::string> printAfter;
  passes::GridObserver observer;
  /// Each choice has a thread. Not for use with `printAfter` or `observer`.
  bool concurrent = false;
};

struct Variant {
  int choice = 0;
  std::unique_ptr<ir::Kernel> kernel;
  /// Its warnings and remarks, which matter only if it is used.
  Diagnostics diagnostics;
  /// An entry of a tuning file asked for it.
  bool tuned = false;
};

/// Lowers `kernel`, a copy of that choice. `suffix` ends its symbols. The variant has errors if it
/// does not fit.
Variant lowerVariant(std::unique_ptr<ir::Kernel> kernel, int choice, const Facts &facts,
                     const std::string &suffix, const LoweringOptions &options);

/// The variant of each choice that fits, in order. A remark says why another does not; if none
/// does, that is an error.
llvm::Expected<std::vector<Variant>> lowerChoices(const Choices &choices, const Facts &facts,
                                                  const LoweringOptions &options,
                                                  Diagnostics &diagnostics);

/// The last choice that fits with no facts: a list of choices tends to end in its smallest tiles.
llvm::Expected<Variant> lowerGeneral(const Choices &choices, const LoweringOptions &options,
                                     Diagnostics &diagnostics);

/// Refuses a `choice` that is not one of `choices`.
llvm::Error checkChoice(const Choices &choices, std::optional<int> choice);

/// Whether the kernel came as IR text that the passes had finished with.
bool isLowered(const ir::Kernel &kernel);

void append(Diagnostics &to, const Diagnostics &from);

} // namespace tkc::driver
