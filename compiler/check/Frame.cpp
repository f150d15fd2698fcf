#include "check/Frame.h"

#include "llvm/ADT/STLExtras.h"

namespace tkc::check {

Frame::Scope::~Scope() {
  for (auto &locals = frame_.locals_; locals.size() > outer_; locals.pop_back())
    frame_.entries_[locals.back()->name.text].local = locals.back()->hidden;
}

std::optional<syntax::Range> Frame::lastDeclaration(std::string_view name) const {
  const auto found = entries_.find(name);
  return found == entries_.end() ? std::nullopt : std::optional(found->second.lastDeclared);
}

Local &Frame::add(Local::Kind kind, syntax::Identifier name, Object object) {
  Entry &entry = entries_[name.text];
  locals_.push_back(std::make_unique<Local>(Local{kind, name, std::move(object), {}, entry.local}));
  entry = {locals_.back().get(), name.range};
  return *entry.local;
}

std::vector<std::string_view> Frame::names() const {
  std::vector<std::string_view> names;
  for (const auto &local : llvm::reverse(locals_)) names.push_back(local->name.text);
  return names;
}

} // namespace tkc::check
