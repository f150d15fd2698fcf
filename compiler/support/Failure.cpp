#include "support/Failure.h"

namespace tkc {

char Failure::ID = 0;

void Failure::log(llvm::raw_ostream &out) const {
  out << text;
  if (!help.empty()) out << "\nhelp: " << help;
}

} // namespace tkc
