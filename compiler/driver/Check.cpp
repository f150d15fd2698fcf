// `tkc check`
#include "driver/Session.h"

namespace tkc::driver {

llvm::Error execute(const CheckOptions &options, Session &session) {
  llvm::Expected<Selection> program = openProgram(options.source, session);
  if (!program) return program.takeError();
  if (llvm::Error error = program::checkDefines(program->defines, program->kernels, false))
    return error;

  check::Request request;
  request.arch = program->target->arch;
  request.ranks = program->ranks.value_or(1);
  for (const check::Signature &kernel : program->kernels) {
    llvm::Expected<check::Request> own =
        program::makeRequest(program->defines, kernel, request.arch);
    if (!own) return own.takeError();
    request.defines.merge(own->defines);
    request.arguments.merge(own->arguments);
  }
  const check::Signature *only = options.source.kernel.empty() ? nullptr : program->kernels.data();
  return program->input.check(only, request, session.diagnostics);
}

} // namespace tkc::driver
