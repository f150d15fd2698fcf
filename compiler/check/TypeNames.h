// The new names in the types of a signature, and where an argument can bind each.
#pragma once

#include "check/Modules.h"

#include "llvm/ADT/MapVector.h"

namespace tkc::check {

struct TypeNames {
  /// A new name that is a whole element type or extent, or an extent but for an offset.
  struct Use {
    static constexpr int kElement = -1;

    syntax::Identifier name;
    size_t parameter = 0;
    int axis = kElement;
    const syntax::Expr *offset = nullptr; ///< For `NAME + offset`, which has no new name itself.
    bool subtracts = false;
  };

  /// Those without an offset come first, and each group is in source order.
  std::vector<Use> uses;
  /// Each new name's first mention, in source order.
  llvm::MapVector<llvm::StringRef, syntax::Identifier> mentions;

  /// Puts `uses` in order of `priority`, the least first, and within each as above.
  void sortUses(llvm::function_ref<size_t(const Use &)> priority);
};

/// A name is new unless it is an element type, a called function, an earlier parameter, one of
/// `known`, or a constant of `module`.
TypeNames findTypeNames(const Module &module, llvm::ArrayRef<syntax::Parameter> parameters,
                        llvm::ArrayRef<syntax::Parameter> known = {});
/// The uses of the `<>` constants, from which arguments can give their values.
TypeNames findConstantUses(const Module &module, const syntax::KernelDecl &kernel);

/// Visits the names that `expr` reads, in source order, but not those of the functions it calls.
void forEachName(const syntax::Expr &expr,
                 llvm::function_ref<void(const syntax::Identifier &)> visit);

/// Whether `expr` indexes one of the `wanted` names, other than to make a view.
bool indexesAny(const syntax::Expr &expr, llvm::function_ref<bool(std::string_view)> wanted);

/// The kernels called `name` in `module`, or else in what it imports.
struct FoundKernel {
  const Module *module;
  const syntax::KernelDecl *declaration;
};
llvm::SmallVector<FoundKernel, 1> findKernels(const Module &module, std::string_view name);
/// What its callers call a name of a kernel's `tune`.
std::string tunedNameOfCallee(const syntax::KernelDecl &kernel, std::string_view name);

/// A kernel's parameters, then its results.
std::vector<syntax::Parameter> parametersAndResults(const syntax::KernelDecl &kernel);
/// What is no new extent in its signature: its constants and, with an `across` tensor, `ranks`.
std::vector<syntax::Parameter> namesKnownTo(const syntax::KernelDecl &kernel);
Signature describeKernel(const Module &module, const syntax::KernelDecl &kernel);

} // namespace tkc::check
