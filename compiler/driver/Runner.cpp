#include "driver/Runner.h"

#include "codegen/Device.h"
#include "driver/PtxasReport.h"

#include "llvm/ADT/STLExtras.h"

#include "tk/choice.h"

#include <fmt/core.h>

namespace tkc::driver {
namespace {

/// IR text that is lowered already brings its own facts, which the tensors may not meet.
llvm::Error checkFacts(const ir::Kernel &kernel, llvm::ArrayRef<interp::DeviceTensor> tensors) {
  for (const auto [parameter, tensor] : llvm::zip_equal(kernel.parameters, tensors)) {
    const ir::TensorFacts facts = parameter.facts;
    if (!parameter.type.isTensor() || facts.unitAxis < 0) continue;
    const tk::Geometry geometry = runtimeGeometry(tensor);
    if (!(facts.aligned ? is_aligned(geometry, facts.unitAxis)
                        : is_unit_axis(geometry, facts.unitAxis)))
      return failure(fmt::format(
          "`{}` lacks the layout for which the IR was lowered: axis {} dense{}", parameter.name,
          facts.unitAxis, facts.aligned ? " and aligned to 16 bytes" : ""));
  }
  return llvm::Error::success();
}

} // namespace

Facts Runner::factsOf(llvm::ArrayRef<interp::DeviceTensor> tensors) const {
  return options_.general ? Facts(tensors.size()) : factsOfTensors(*choices_[0], tensors);
}

llvm::Expected<llvm::ArrayRef<Variant>>
Runner::variantsFor(llvm::ArrayRef<interp::DeviceTensor> tensors, Diagnostics &diagnostics) {
  Facts facts = factsOf(tensors);
  for (const Specialisation &known : specialisations_)
    if (known.facts == facts) return known.variants;
  auto variants = lowerChoices(choices_, facts, options_.lowering, diagnostics);
  if (!variants) return variants.takeError();
  specialisations_.push_back({std::move(facts), std::move(*variants)});
  return specialisations_.back().variants;
}

llvm::Expected<const Variant &> Runner::pick(llvm::ArrayRef<Variant> variants,
                                             const interp::Binding &binding,
                                             Diagnostics &diagnostics) {
  const Variant *best = nullptr;
  double bestTime = 0;
  Diagnostics firstRefusal;
  std::vector<std::string> verdicts;
  for (const Variant &variant : variants) {
    Diagnostics refusal;
    const std::optional<double> time =
        interp::dryRun(*variant.kernel, binding, device_.smCount(), refusal);
    if (time && (!best || tk::beats(*time, bestTime))) {
      best = &variant;
      bestTime = *time;
    }
    if (!firstRefusal.hasErrors()) firstRefusal = std::move(refusal);
    verdicts.push_back(fmt::format("choice {} ({}) {}", variant.choice,
                                   describeConstants(*variant.kernel),
                                   !time        ? "refuses these arguments"
                                   : *time == 0 ? "has no estimate"
                                                : fmt::format("should take {:.2f} us", *time)));
  }
  if (!best) {
    append(diagnostics, firstRefusal);
    return diagnosed();
  }
  if (variants.size() > 1) {
    Diagnostic &remark = diagnostics.remark(
        best->kernel->location, "tune-choice",
        fmt::format("picked choice {}; a later choice has to win by 10%", best->choice));
    for (std::string &verdict : verdicts) remark.note(std::move(verdict));
  }
  return *best;
}

llvm::Expected<const Variant &> Runner::choose(const interp::Binding &binding,
                                               llvm::ArrayRef<interp::DeviceTensor> tensors,
                                               Diagnostics &diagnostics) {
  if (const Variant *measured = tuned_.variantFor(binding, factsOf(tensors), device_.smCount(),
                                                  options_.card, diagnostics))
    return *measured;
  llvm::Expected<llvm::ArrayRef<Variant>> variants = variantsFor(tensors, diagnostics);
  if (!variants) return variants.takeError();
  return pick(*variants, binding, diagnostics);
}

llvm::Expected<Device::ModuleId> Runner::compile(const Variant &variant, Diagnostics &diagnostics) {
  if (const auto known = modules_.find(&variant); known != modules_.end()) return known->second;
  append(diagnostics, variant.diagnostics);
  const ir::Kernel *kernel = variant.kernel.get();
  // Line information changes no instruction and takes little time, so profilers can always have it.
  const auto sourceOf = [&](bool lineDirectives) {
    return DeviceSource{
        kernel->name + ".cu",
        codegen::printDevice(kernel, *options_.lowering.target,
                             {.lineDirectives = lineDirectives, .labels = device_.wantsLineInfo()}),
        options_.assemble ? Destination{std::string(options_.lowering.target->name)}
                          : device_.destination(),
        true};
  };
  const DeviceSource shown = sourceOf(options_.lineInfo);
  DeviceSource source = sourceOf(true);
  // A program that has only moved is not compiled again, unless messages will name its path.
  if (!device_.wantsLineInfo()) source.key = shown.text;
  if (options_.onSource)
    if (llvm::Error error = options_.onSource(shown)) return error;
  llvm::Expected<DeviceCode> code = compileWithNvrtc(source);
  if (!code) return code.takeError();
  if (options_.onCode)
    if (llvm::Error error = options_.onCode(source, *code)) return error;
  warnOfSlowCode(code->log, kernel, diagnostics);
  llvm::Expected<Device::ModuleId> module = device_.load(*code);
  if (module) modules_[&variant] = *module;
  return module;
}

llvm::Expected<const Variant &> Runner::run(const interp::Binding &binding,
                                            llvm::ArrayRef<interp::DeviceTensor> tensors,
                                            Diagnostics &diagnostics) {
  llvm::Expected<const Variant &> variant = choose(binding, tensors, diagnostics);
  if (!variant) return variant;
  if (llvm::Error error = checkFacts(*variant->kernel, tensors)) return error;
  llvm::Expected<Device::ModuleId> module = compile(*variant, diagnostics);
  if (!module) return module.takeError();
  device_.use(*module);
  if (!interp::runHost(*variant->kernel, binding, tensors, device_, diagnostics))
    return diagnosed();
  return variant;
}

} // namespace tkc::driver
