// From .tk source to tile IR: names, types, constants, inlining and imports.
#pragma once

#include "ir/Kernel.h"
#include "support/Diagnostics.h"

#include <functional>
#include <map>

namespace tkc::check {

class FileSnapshot;

struct LoadOptions {
  /// Searched for imports, after the importing file's own folder.
  std::vector<std::string> includeFolders;
  /// The text of a file of the standard library, by its path within stdlib/. It is searched last,
  /// and must have "prelude.tk".
  std::function<std::optional<std::string_view>(std::string_view path)> standardLibrary;

  /// What cuh/Survey.h describes, or why there is none.
  struct Survey {
    std::string json, problem, help;
  };
  /// Has Clang read the text of a CUDA header.
  std::function<Survey(const std::string &text)> surveyHeader;
  /// What files are read through. Null for the disk.
  FileSnapshot *files = nullptr;
};

/// What can be said of a kernel before its constants are known.
struct Signature {
  struct Constant {
    std::string name;
    Location location;
    bool hasDefault = false;
  };
  struct Parameter {
    std::string name;
    Location location;
    ir::Parameter::Direction direction = ir::Parameter::Direction::In;
    /// As written: "bf16" or "F", and "M" or "B + 1". A scalar has no extents.
    std::string element;
    std::vector<std::string> extents;
    bool across = false;
    bool optional = false;   ///< A tensor declared `= None`.
    bool hasDefault = false; ///< A scalar's default, or a result's fill.

    bool isTensor() const { return !extents.empty(); }
  };

  std::string name;
  Location location;
  std::vector<Constant> constants;   ///< Those in `<>`.
  std::vector<Parameter> parameters; ///< Then the results.
  std::vector<std::string> extents;  ///< The run-time extents that the shapes name.
  std::vector<std::string> tuned;    ///< The constants that `tune` declares.

  /// Whether `Request::defines` can set it: it is in `constants` or in `tuned`.
  bool hasConstant(std::string_view wanted) const;
  const Parameter *findParameter(std::string_view wanted) const;
};

/// What is known of a tensor argument. It only supplies `<>` constants; checking the rest of the
/// argument against the kernel is the launcher's work.
struct Argument {
  std::optional<ElementType> element;
  std::optional<Shape> shape;
};

struct Operand;

struct Request {
  /// `<>` constants and pinned `tune` choices, as `-D` spells them. Other names are ignored.
  std::map<std::string, std::string, std::less<>> defines;
  /// By parameter name. An optional tensor counts as given if it has an entry, even an empty one.
  std::map<std::string, Argument, std::less<>> arguments;
  /// The value of `arch`: 80, 90, 100 or 107.
  int arch = 90;
  /// The value of `ranks`.
  int ranks = 1;
  /// Stop at the first `tune` choice that survives.
  bool firstChoiceOnly = false;
  /// Mark the calls of `with_grad` by `own_grad` ops. Such kernels are only for `grad::derive`.
  bool gradients = false;
  /// Sees the value of each expression and of each declared name, as often as it is checked.
  std::function<void(const Operand &)> observer;
};

enum class Outcome : uint8_t {
  Success,
  Fault, ///< In the program, or in an argument's shape.
  Usage, ///< A constant is missing, or a value in `defines` is wrong.
};

struct Instances {
  Outcome outcome = Outcome::Success;
  /// One for each surviving `tune` choice, in order. Not empty on success, and empty otherwise.
  std::vector<std::unique_ptr<ir::Kernel>> kernels;
};

class Modules;

/// A source file with its imports. `sources` must outlive it and all IR that it makes.
class Program {
public:
  /// Null after an error: an unreadable file, bad syntax, a failed import, a name declared twice.
  static std::unique_ptr<Program> load(const std::string &path, const LoadOptions &options,
                                       Sources &sources, Diagnostics &diagnostics);
  /// The same for text in memory. `path` names it in messages, and places its imports.
  static std::unique_ptr<Program> fromText(std::string path, std::string text,
                                           const LoadOptions &options, Sources &sources,
                                           Diagnostics &diagnostics);
  ~Program();

  /// The file's own kernels, in order.
  llvm::ArrayRef<Signature> kernels() const { return kernels_; }
  const Modules &modules() const { return *modules_; }
  /// The files read from disk, for build systems and caches.
  std::vector<const SourceFile *> files() const;

  /// `kernel` is one of `kernels()`. Each failure comes with an error in `diagnostics`.
  Instances instantiate(const Signature &kernel, const Request &request, Diagnostics &diagnostics);

  /// `tkc check`: this file's constants, and one kernel (or all, if null) under every `tune`
  /// choice, with and without its optional tensors. What depends on a `<>` constant that was not
  /// given is skipped, with a diagnostic of severity `Note`.
  Outcome check(const Signature *kernel, const Request &request, Diagnostics &diagnostics);

private:
  explicit Program(std::unique_ptr<Modules> modules);
  size_t indexOf(const Signature &kernel) const;

  std::unique_ptr<Modules> modules_;
  std::vector<Signature> kernels_;
};

} // namespace tkc::check
