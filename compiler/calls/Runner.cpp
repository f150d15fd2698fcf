#include "calls/Runner.h"

#include "codegen/Device.h"
#include "toolchain/PtxasReport.h"

#include "llvm/ADT/STLExtras.h"

#include <fmt/core.h>

namespace tkc::calls {

program::ParameterFacts Runner::factsOf(llvm::ArrayRef<interp::DeviceTensor> tensors) const {
  return options_.general ? program::ParameterFacts(tensors.size())
                          : program::factsOfTensors(*choices_[0], tensors);
}

llvm::Expected<llvm::ArrayRef<program::Variant>>
Runner::variantsFor(llvm::ArrayRef<interp::DeviceTensor> tensors, Diagnostics &diagnostics) {
  program::ParameterFacts facts = factsOf(tensors);
  for (const Specialisation &known : specialisations_)
    if (known.facts == facts) return known.variants;
  auto variants = program::lowerChoices(choices_, facts, options_.lowering, diagnostics);
  if (!variants) return variants.takeError();
  specialisations_.push_back({std::move(facts), std::move(*variants)});
  return specialisations_.back().variants;
}

/// All ranks must take the same choice. So it goes by the shapes alone: no tuning file counts, and
/// the estimates are those for the first rank, with contiguous and aligned tensors.
llvm::Expected<Runner::Ready> Runner::chooseWithPeers(const launch::BoundCall &call,
                                                      Diagnostics &diagnostics) {
  std::vector<interp::DeviceTensor> plain(call.tensors.size());
  for (auto [tensor, given] : llvm::zip_equal(plain, call.tensors))
    tensor.geometry =
        TensorGeometry::dense(given.geometry.element, given.geometry.shape, given.geometry.blocked);
  interp::Binding first = call.binding;
  first.rank = 0;
  llvm::Expected<llvm::ArrayRef<program::Variant>> variants = variantsFor(plain, diagnostics);
  if (!variants) return variants.takeError();
  llvm::Expected<program::Pick> common =
      program::pickVariant(*variants, {first, plain, call.card}, diagnostics);
  if (!common) return common.takeError();

  llvm::Expected<llvm::ArrayRef<program::Variant>> own = variantsFor(call.tensors, diagnostics);
  if (!own) return own.takeError();
  const auto *variant = std::ranges::find(*own, common->variant->choice, &program::Variant::choice);
  if (variant == own->end())
    return failure(fmt::format("the ranks take choice {}, which does not fit this rank's tensors",
                               common->variant->choice),
                   "pass contiguous tensors, or pin a choice with smaller tiles");
  std::optional<launch::Recording> recording = variant->record(call, diagnostics);
  if (!recording) return diagnosed();
  return Ready{variant, std::move(*recording)};
}

llvm::Expected<Runner::Ready> Runner::choose(const launch::BoundCall &call,
                                             Diagnostics &diagnostics) {
  if (choices_.front()->reachesPeers()) return chooseWithPeers(call, diagnostics);
  if (const program::Variant *measured =
          tuned_.variantFor(call, factsOf(call.tensors), options_.card, diagnostics))
    if (std::optional<launch::Recording> recording = measured->record(call, diagnostics))
      return Ready{measured, std::move(*recording)};
  llvm::Expected<llvm::ArrayRef<program::Variant>> variants =
      variantsFor(call.tensors, diagnostics);
  if (!variants) return variants.takeError();
  llvm::Expected<program::Pick> pick = program::pickVariant(*variants, call, diagnostics);
  if (!pick) return pick.takeError();
  const program::Variant &best = *pick->variant;
  if (variants->size() == 1) return Ready{&best, std::move(pick->recording)};

  Diagnostic &remark = diagnostics.remark(
      best.kernel->location, "tune-choice",
      fmt::format("picked choice {}; a later choice has to win by 10%", best.choice));
  for (const auto [variant, time] : llvm::zip_equal(*variants, pick->microseconds))
    remark.note(fmt::format("choice {} ({}) {}", variant.choice,
                            ir::describeConstants(*variant.kernel),
                            !time        ? "refuses these arguments"
                            : *time == 0 ? "has no estimate"
                                         : fmt::format("should take {:.2f} us", *time)));
  return Ready{&best, std::move(pick->recording)};
}

llvm::Expected<std::shared_ptr<launch::Module>> Runner::compile(const program::Variant &variant,
                                                                Diagnostics &diagnostics) {
  if (const auto known = modules_.find(&variant); known != modules_.end()) return known->second;
  program::append(diagnostics, variant.diagnostics);
  const ir::Kernel *kernel = variant.kernel.get();
  // Line information changes no instruction and takes little time, so profilers can always have it.
  const auto sourceOf = [&](bool lineDirectives) {
    return toolchain::DeviceSource{
        kernel->name + ".cu",
        codegen::printDevice(kernel, *options_.lowering.target,
                             {.lineDirectives = lineDirectives, .labels = device_.wantsLineInfo()}),
        options_.assemble ? toolchain::Destination{std::string(options_.lowering.target->name)}
                          : device_.destination(),
        true};
  };
  const toolchain::DeviceSource shown = sourceOf(options_.lineInfo);
  toolchain::DeviceSource source = sourceOf(true);
  // A program that has only moved is not compiled again, unless messages will name its path.
  if (!device_.wantsLineInfo()) source.key = shown.text;
  if (options_.onSource)
    if (llvm::Error error = options_.onSource(shown)) return error;
  llvm::Expected<toolchain::DeviceCode> code = toolchain::compileWithNvrtc(source);
  if (!code) return code.takeError();
  if (options_.onCode)
    if (llvm::Error error = options_.onCode(source, *code)) return error;
  if (options_.warnsOfSlowCode) toolchain::warnOfSlowCode(code->log, kernel, diagnostics);
  return modules_[&variant] = std::make_shared<launch::Module>(launch::Module{std::move(*code)});
}

llvm::Expected<Runner::Ready> Runner::prepare(const interp::Binding &binding,
                                              llvm::ArrayRef<interp::DeviceTensor> tensors,
                                              Diagnostics &diagnostics) {
  llvm::Expected<Ready> ready = choose({binding, tensors, device_}, diagnostics);
  if (!ready) return ready;
  llvm::Expected<std::shared_ptr<launch::Module>> module = compile(*ready->variant, diagnostics);
  if (!module) return module.takeError();
  if (llvm::Error error = ready->recording.link(device_, *module)) return error;
  return ready;
}

llvm::Expected<const program::Variant &> Runner::run(const interp::Binding &binding,
                                                     llvm::ArrayRef<interp::DeviceTensor> tensors,
                                                     Diagnostics &diagnostics) {
  llvm::Expected<Ready> ready = prepare(binding, tensors, diagnostics);
  if (!ready) return ready.takeError();
  if (llvm::Error error = ready->recording.runWithNewTemps(device_, launch::addressesOf(tensors)))
    return error;
  return *ready->variant;
}

} // namespace tkc::calls
