// An imported CUDA header: its functions, and the C++ that generated code needs to call them.
#pragma once

#include "check/Check.h"
#include "check/HeaderText.h"

namespace tkc::check {

struct Header;

/// One overload, or one instance of a template.
struct Overload {
  struct Scalar {
    ElementType element;
    std::string spelling; ///< In C++.
  };
  struct Parameter : Scalar {
    std::string name;
    bool optional = false;
  };

  Location location;
  std::string instance; ///< "<float>", or empty if it is no template's.
  Scalar result;
  std::vector<Parameter> parameters;
};

/// All that a header declares under one name.
struct ImportedFunction {
  const Header *header = nullptr;
  std::string name;
  /// If there is none, the name is not imported.
  std::vector<Overload> overloads;
  /// Why the other declarations cannot be called.
  std::vector<Diagnostic::Note> problems;

  /// "gelu(x: f32) -> f32"
  std::string describe(const Overload &overload) const;
  /// Adds to the kernel's definitions a function that passes `count` arguments of tkc's types to
  /// `overload`, and gives its symbol.
  std::string define(const Overload &overload, size_t count, ir::Kernel &kernel) const;
};

struct Header {
  /// `scope` is an identifier that no other header of the program has. Null after an error.
  static std::unique_ptr<Header> read(const SourceFile &file, std::string scope,
                                      Location importedAt, const LoadOptions &options,
                                      FileReader readFile, Diagnostics &diagnostics);

  /// The namespace that keeps its names apart from other headers', and from other objects'.
  std::string scope;
  /// Its device code within that namespace. Its macros end with it.
  std::string code;
  std::map<std::string, ImportedFunction, std::less<>> functions;
};

} // namespace tkc::check
