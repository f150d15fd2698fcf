// The file that a command works on: a .tk program, or IR text.
#pragma once

#include "check/Check.h"
#include "ir/Constants.h"
#include "support/Failure.h"
#include "support/Wording.h"

namespace tkc::program {

/// One checked kernel for each `tune` choice, in order of preference.
using Choices = std::vector<std::unique_ptr<ir::Kernel>>;

class Input {
public:
  /// A path that ends in .tkir or .ir is IR text, where kernels of one name are its choices. "-"
  /// is a program on standard input. `sources` must outlive the input and its kernels. With
  /// `files`, it reads through that snapshot.
  static llvm::Expected<Input> load(const std::string &path,
                                    const std::vector<std::string> &includeFolders,
                                    Sources &sources, Diagnostics &diagnostics,
                                    check::FileSnapshot *files = nullptr);
  /// A program in memory. `path` names it in messages, and places its imports.
  static llvm::Expected<Input> fromText(const std::string &path, std::string text,
                                        const std::vector<std::string> &includeFolders,
                                        Sources &sources, Diagnostics &diagnostics,
                                        check::FileSnapshot *files = nullptr);

  /// Kernels that were made from this one's, where those of one name are its choices.
  Input withKernels(Choices kernels) const;

  const std::string &path() const { return path_; }
  llvm::ArrayRef<check::Signature> kernels() const {
    return program_ ? program_->kernels() : llvm::ArrayRef(signatures_);
  }
  /// The program and its imports, as far as they were read from disk.
  std::vector<const SourceFile *> files() const { return program_ ? program_->files() : files_; }
  /// The paths of the CUDA headers that the program and its imports import.
  std::vector<std::string> headers() const;
  /// The first kernel of IR text that some pass has lowered; unknown if there is none.
  Location firstLowered() const;
  /// The kernel of this name, or all for an empty name.
  llvm::Expected<llvm::ArrayRef<check::Signature>> select(const std::string &name) const;

  llvm::Expected<Choices> instantiate(const check::Signature &kernel, const check::Request &request,
                                      Diagnostics &diagnostics) const;
  /// One kernel, or all if null.
  llvm::Error check(const check::Signature *kernel, const check::Request &request,
                    Diagnostics &diagnostics) const;

private:
  llvm::Error parseIr(check::FileSnapshot &files, Sources &sources, Diagnostics &diagnostics);

  std::string path_;
  std::unique_ptr<check::Program> program_;
  Choices parsed_;
  std::vector<check::Signature> signatures_;
  // Those of the program that the kernels were made from.
  std::vector<const SourceFile *> files_;
  std::vector<std::string> headers_;
};

/// With the standard library that is built in.
check::LoadOptions loadOptions(const std::vector<std::string> &includeFolders,
                               check::FileSnapshot *files = nullptr);

} // namespace tkc::program
