// Asks the Python side of a call among several ranks where the peers' memory is.
#pragma once

#include "native/Arguments.h"

namespace tkc::python {

// `group` is a `tkc._ranks._GroupCall`. A false result means that an exception is set.

bool readRank(PyObject *group, calls::Executor &executor);

/// Also points `buffers` at this rank's symmetric slices, which may stand in for new results.
bool findPeers(PyObject *group, const Arguments &arguments, const calls::PreparedCall &prepared,
               llvm::MutableArrayRef<uint64_t> buffers, launch::Peers &peers);

} // namespace tkc::python
