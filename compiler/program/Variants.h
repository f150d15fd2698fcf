// A variant is one `tune` choice, lowered under some facts about the tensors.
#pragma once

#include "launch/Recorder.h"
#include "passes/Pipeline.h"
#include "program/Input.h"

namespace tkc::program {

/// For each of a kernel's parameters.
using ParameterFacts = std::vector<ir::TensorFacts>;

/// Row-major and aligned, as far as the declared shapes allow.
ParameterFacts usualFacts(const ir::Kernel &kernel);

/// What these tensors have. There is one for each parameter; those of scalars are ignored.
ParameterFacts factsOfTensors(const ir::Kernel &kernel,
                              llvm::ArrayRef<interp::DeviceTensor> tensors);

struct LoweringOptions {
  const Target *target = nullptr;
  bool debug = false;
  /// Only this choice, which then has to fit.
  std::optional<int> choice;
  std::string stopAfter;
  /// The IR goes to standard error after these passes, or after "all".
  std::vector<std::string> printAfter;
  passes::GridObserver observer;
  /// Each variant has a thread. Not for use with `printAfter` or `observer`.
  bool concurrent = false;
  /// Block-scaled products that do not fit may run in bf16. That is slow, so it is tried only once
  /// no other choice is left.
  bool mayApplyScalesFirst = true;
};

struct Variant {
  int choice = 0;
  std::unique_ptr<ir::Kernel> kernel;
  /// Its warnings and remarks, which matter only if it is used.
  Diagnostics diagnostics;
  /// An entry of a tuning file asked for it.
  bool tuned = false;
  /// Made by the first `record`, since it takes a walk over every grid.
  mutable std::unique_ptr<launch::LaunchList> list;

  /// For a variant that is lowered to the end. Nothing if it refuses the call.
  std::optional<launch::Recording> record(const launch::BoundCall &call,
                                          Diagnostics &refusal) const;
};

/// Lowers `kernel`, a copy of that choice. `suffix` ends its symbols. The variant has errors if it
/// does not fit.
Variant lowerVariant(std::unique_ptr<ir::Kernel> kernel, int choice, const ParameterFacts &facts,
                     const std::string &suffix, const LoweringOptions &options);

/// The variant of each choice that fits, in order. A remark says why another does not; if none
/// does, that is an error.
llvm::Expected<std::vector<Variant>> lowerChoices(const Choices &choices,
                                                  const ParameterFacts &facts,
                                                  const LoweringOptions &options,
                                                  Diagnostics &diagnostics);

/// The choices that fit with no facts. If no operand is repacked they are all slow, and only the
/// last is lowered: a list of choices tends to end in its smallest tiles.
llvm::Expected<std::vector<Variant>>
lowerGeneral(const Choices &choices, const LoweringOptions &options, Diagnostics &diagnostics);

/// For a kernel that `usual` shows to repack one or two matrices: that choice again for each way to
/// pass some of them transposed, which then need no copy. Each declines any other layout of those.
std::vector<Variant> lowerTransposed(const Choices &choices, const Variant &usual,
                                     const LoweringOptions &options);

/// The variant that a call should use, by the estimates.
struct Pick {
  const Variant *variant = nullptr;
  launch::Recording recording;
  /// For each variant: its time, 0 if it has no estimate, or nothing if it refuses the call.
  std::vector<std::optional<double>> microseconds;
};
/// If all refuse the call, the error is why the first does.
llvm::Expected<Pick> pickVariant(llvm::ArrayRef<Variant> variants, const launch::BoundCall &call,
                                 Diagnostics &diagnostics);

/// Refuses a `choice` that is not one of `choices`.
llvm::Error checkChoice(const Choices &choices, std::optional<int> choice);

/// Whether the kernel came as IR text that the passes had finished with.
bool isLowered(const ir::Kernel &kernel);

void append(Diagnostics &to, const Diagnostics &from);

} // namespace tkc::program
