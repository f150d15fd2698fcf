// What Clang finds in a CUDA header. check/Header.cpp reads the answer.
#pragma once

#include "llvm/ADT/ArrayRef.h"
#include "llvm/Support/JSON.h"

namespace tkc::cuh {

/// Parses `text` as NVRTC would for sm_90a, with the headers in `includeFolders`. A place is an
/// `offset` and a `length` in `text`.
///
///   errors     [{place?, text, notes: [{place?, text}]}]
///   functions  [{place, name, problem}], for one that a kernel cannot call, or
///              [{place, name, instance?, result: type, parameters: [{type, name, optional}]}]
///   extended   [{offset, name}]: names of the toolkit's that the text overloads, and the
///              `#include` that declares each; 0 if it is built in
///   hostCode   [{place}]: the definitions of kernels and host functions
///   toolkitMacros  [{name}]: those of the toolkit's that the text mentions
///
/// A type is its `element` in the language and its `spelling` in C++. `instance` holds a
/// template's arguments: "<float>".
llvm::json::Object survey(llvm::StringRef text, llvm::ArrayRef<std::string> includeFolders);

} // namespace tkc::cuh
