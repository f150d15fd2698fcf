#include "toolchain/PtxasReport.h"

#include "ir/Constants.h"
#include "toolchain/Embedded.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"

#include <fmt/core.h>

namespace tkc::toolchain {
namespace {

/// The number just before `words`, or 0.
int64_t numberBefore(llvm::StringRef line, llvm::StringRef words) {
  int64_t number = 0;
  if (line.contains(words)) line.split(words).first.rsplit(' ').second.getAsInteger(10, number);
  return number;
}

llvm::StringRef between(llvm::StringRef line, llvm::StringRef before, llvm::StringRef after) {
  return line.split(before).second.split(after).first;
}

std::string withConstants(const ir::Kernel &kernel) {
  const std::string constants = ir::describeConstants(kernel);
  return fmt::format("`{}`{}{}", kernel.name, constants.empty() ? "" : " with ", constants);
}

/// By its text, since a file of the library has other names when it is imported, loaded or
/// installed.
bool isInStandardLibrary(Location where) {
  return where.known() && llvm::any_of(standardLibrary(), [&](const EmbeddedFile &file) {
           return file.text == where.file->text();
         });
}

void warn(const FunctionReport &report, const ir::Kernel &kernel, const ir::Op &grid,
          Diagnostics &diagnostics) {
  const Location where = grid.location.known() ? grid.location : kernel.location;
  // The library's tiles were chosen with their spills in mind, and are not the caller's to change.
  const Severity severity = isInStandardLibrary(where) ? Severity::Remark : Severity::Warning;
  if (report.spillStoreBytes > 0 || report.spillLoadBytes > 0)
    diagnostics
        .add({severity, where, "register-spill",
              fmt::format("{} spills registers: {} bytes stored and {} bytes loaded by each "
                          "thread",
                          withConstants(kernel), report.spillStoreBytes, report.spillLoadBytes)})
        .note(fmt::format("`{}` starts with {} threads of {} registers", report.symbol,
                          grid.integer(ir::Attr::Threads), report.registers))
        .help("use smaller tiles, or keep fewer of them alive at once");
  for (const std::string &slowdown : report.slowdowns)
    diagnostics
        .add({severity, where,
              llvm::StringRef(slowdown).contains("wgmma") ? "serialised-wgmma" : "ptxas-notice",
              fmt::format("ptxas made slower code for {}", withConstants(kernel))})
        .note(slowdown);
}

} // namespace

std::vector<FunctionReport> parsePtxasReport(llvm::StringRef log) {
  std::vector<FunctionReport> reports;
  auto reportOf = [&](llvm::StringRef symbol) -> FunctionReport & {
    // A `static` function's name is mangled, as `_Z`, its length, itself, and its parameters.
    if (size_t length = 0; symbol.consume_front("_Z") && !symbol.consumeInteger(10, length))
      symbol = symbol.take_front(length);
    for (FunctionReport &report : reports)
      if (report.symbol == symbol) return report;
    return reports.emplace_back(FunctionReport{symbol.str()});
  };

  // A notice that names no function comes before the lines of the function that it is about.
  std::vector<std::string> unclaimed;
  llvm::StringRef entry, described;
  for (const llvm::StringRef line : llvm::split(log, '\n')) {
    if (line.contains("(C75")) {
      const std::string notice = line.substr(line.find("(C75")).rtrim().str();
      const llvm::StringRef symbol = between(line, "function '", "'");
      (symbol.empty() ? unclaimed : reportOf(symbol).slowdowns).push_back(notice);
    } else if (line.contains("Compiling entry function")) {
      entry = between(line, "'", "'");
      llvm::append_range(reportOf(entry).slowdowns, std::exchange(unclaimed, {}));
    } else if (line.contains("Function properties for ")) {
      described = line.split("Function properties for ").second.trim();
    } else if (line.contains(" bytes spill stores") && !described.empty()) {
      reportOf(described).spillStoreBytes = numberBefore(line, " bytes spill stores");
      reportOf(described).spillLoadBytes = numberBefore(line, " bytes spill loads");
    } else if (line.contains("Used ") && !entry.empty()) {
      reportOf(entry).registers = numberBefore(line, " registers");
    }
  }
  return reports;
}

void warnOfSlowCode(llvm::StringRef log, llvm::ArrayRef<const ir::Kernel *> kernels,
                    Diagnostics &diagnostics) {
  const std::vector<FunctionReport> reports = parsePtxasReport(log);
  for (const ir::Kernel *kernel : kernels)
    for (const ir::Op *grid : ir::collect(kernel->body, ir::OpKind::Grid))
      for (const FunctionReport &report : reports)
        if (report.symbol == grid->text(ir::Attr::Symbol))
          warn(report, *kernel, *grid, diagnostics);
}

} // namespace tkc::toolchain
