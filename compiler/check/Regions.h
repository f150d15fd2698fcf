// Turns `var`s into SSA values, as the checker goes in and out of loops and branches.
//
// A loop's body is checked once, before it is known what the body assigns. So the first use of an
// outer variable in a loop gets a placeholder. When the loop ends, the placeholder becomes a block
// argument if the variable was assigned, and the value from before the loop if not.
#pragma once

#include "ir/Builder.h"

namespace tkc::check {

struct Variable {
  std::string_view name;
  ir::Value *value = nullptr;
  size_t depth = 0; ///< How many of the open regions know of it.
};

class Regions {
public:
  /// An outer variable that a region read or assigned.
  struct Use {
    Variable *variable;
    ir::Value *outside, *atStart, *atEnd;

    bool assigned() const { return atEnd != atStart; }
  };
  using Uses = std::vector<Use>;

  size_t depth() const { return open_.size(); }
  void enter(bool repeats) { open_.push_back({repeats}); }
  /// Gives each variable its value from outside again.
  Uses leave();

  ir::Value *read(Variable &variable);
  void assign(Variable &variable, ir::Value *value);

private:
  struct Region {
    bool repeats;
    Uses uses;
  };

  std::vector<Region> open_;
  ir::Block placeholders_;
};

/// Each ends the blocks of its op, and makes it carry the variables that they assigned.
void finishFor(ir::Op &loop, const Regions::Uses &body);
void finishWhile(ir::Op &loop, const Regions::Uses &condition, const Regions::Uses &body);
void finishIf(ir::Op &branch, const Regions::Uses &ifTrue, const Regions::Uses &ifFalse);

} // namespace tkc::check
