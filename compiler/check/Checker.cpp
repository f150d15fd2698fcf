#include "check/Checker.h"

#include "check/Sweep.h"

namespace tkc::check {

size_t TuneChoices::take(size_t count) {
  if (next_ == wheels_.size())
    wheels_.push_back({0, count, combinations() * static_cast<int64_t>(count)});
  return wheels_[next_++].taken;
}

bool TuneChoices::advance() {
  next_ = 0;
  while (!wheels_.empty() && ++wheels_.back().taken == wheels_.back().count) wheels_.pop_back();
  return !wheels_.empty();
}

Checker::Checker(Session &session, const Request &request, TuneChoices &choices)
    : session_(session), modules_(session.modules), request_(request), choices_(choices),
      attempt_{std::make_unique<ir::Kernel>()}, emitter_(attempt_.kernel->body, session.keptSize),
      topFrame_(modules_.main(), nullptr, 0) {
  emitter_.prelude = modules_.prelude->file->source;
}

Attempt Checker::checkConstants() {
  for (const syntax::BindStmt *constant : modules_.main().file->constants)
    if (!fileConstants_.contains(constant)) evaluateFileConstant(modules_.main(), *constant);
  session_.constants = std::make_shared<FileConstants>(std::move(fileConstants_));
  attempt_.kernel.reset();
  return finish();
}

Attempt Checker::checkKernel(const syntax::KernelDecl &kernel) {
  const Location where = locate(kernel.name.range);
  attempt_.kernel->name = kernel.name.text;
  attempt_.kernel->location = where;
  attempt_.kernel->ranks = request_.ranks;
  frame_->kernel = &kernel;
  bindConstants(kernel);
  bindKernelParameters(kernel);
  smCount_ = emitter_.at(where).value(ir::OpKind::SmCount, {}, ir::Type::scalar(ElementType::I32));
  smCount_->name = "sm_count";
  ir::Builder &host = emitter_.at(where);
  rank_ = request_.ranks == 1 ? host.i32(0) : host.value(ir::OpKind::Rank, {}, smCount_->type);
  if (request_.ranks > 1) rank_->name = "rank";
  execute(kernel.body);
  if (emitter_.errors() > 0 || session_.skipsMissing)
    attempt_.kernel.reset();
  else
    sweep(attempt_.kernel->body);
  return finish();
}

Attempt Checker::finish() {
  attempt_.exhausted = emitter_.stopped() && !attempt_.rejected;
  attempt_.steps = emitter_.steps();
  attempt_.size = emitter_.size() - session_.keptSize;
  attempt_.diagnostics = std::move(emitter_.diagnostics);
  return std::move(attempt_);
}

Checker::Descent::Descent(Checker &checker, syntax::Range range) : checker_(checker) {
  const Location where = checker.locate(range);
  if (++checker.depth_ > kMaxDepth)
    checker.refuseNesting(where, "calls, constants and expressions together");
  checker.emitter_.spend(1, where);
}

void Checker::refuseNesting(Location where, std::string_view what) {
  emitter_.error(where, "nesting-too-deep", "{} are nested too deep here; the limit is {}", what,
                 depth_ > kMaxDepth ? kMaxDepth : kMaxNesting);
  emitter_.stop();
}

void Checker::reject() {
  attempt_.rejected = !emitter_.stopped();
  emitter_.stop();
}

Regions::Uses Checker::within(ir::Block &block, bool repeats, llvm::function_ref<void()> inside) {
  const Emitter::Into into(emitter_, block);
  const Frame::Scope scope(*frame_);
  regions_.enter(repeats);
  if (regions_.depth() > kMaxNesting) refuseNesting(block.parent()->location, "loops and branches");
  if (!emitter_.stopped()) inside();
  return regions_.leave();
}

} // namespace tkc::check
