#include "driver/Failure.h"

namespace tkc::driver {

char Failure::ID = 0;

void Failure::log(llvm::raw_ostream &out) const {
  out << text;
  if (!help.empty()) out << "\nhelp: " << help;
}

} // namespace tkc::driver
