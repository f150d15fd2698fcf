// `tkc lsp`
#include "driver/Session.h"
#include "lsp/Server.h"

namespace tkc::driver {

llvm::Error execute(const LspOptions &options, Session &session) {
  llvm::Expected<program::Assignments> defines = program::parseAssignments(options.defines, "-D");
  if (!defines) return defines.takeError();
  llvm::Expected<const Target *> target = chooseTarget(options.arch, session.diagnostics);
  if (!target) return target.takeError();
  return lsp::serve({options.includeFolders, std::move(*defines), (*target)->arch});
}

} // namespace tkc::driver
