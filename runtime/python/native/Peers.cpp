#include "native/Peers.h"

#include "native/Bridge.h"

#include "llvm/ADT/STLExtras.h"

#include <fmt/core.h>

namespace tkc::python {
namespace {

bool readAddresses(PyObject *tuple, int ranks, launch::Peers::Addresses &addresses) {
  Ints numbers;
  if (!tuple || !readIntegers(tuple, numbers)) return false;
  addresses.assign(numbers.begin(), numbers.end());
  return std::ssize(numbers) == ranks || refuse({}, "there must be an address for each rank");
}

} // namespace

bool readRank(PyObject *group, calls::Executor &executor) {
  const Object place = callMethod(group, "place");
  if (!place || !PyArg_ParseTuple(place.get(), "ii", &executor.rank, &executor.ranks)) return false;
  return executor.ranks <= ir::kMaxRanks ||
         refuse({},
                fmt::format("a group has at most {} ranks, not {}", ir::kMaxRanks, executor.ranks));
}

bool findPeers(PyObject *group, const Arguments &arguments, const calls::PreparedCall &prepared,
               llvm::MutableArrayRef<uint64_t> buffers, launch::Peers &peers) {
  const ir::Kernel &kernel = prepared.kernel();
  peers.rank = prepared.binding().rank;
  const Object memory = callMethod(group, "memory", static_cast<int64_t>(prepared.groupBytes()));
  PyObject *addresses = nullptr;
  unsigned long long failure = 0;
  if (!memory ||
      !PyArg_ParseTuple(memory.get(), "OKd", &addresses, &failure, &peers.timeoutSeconds) ||
      !readAddresses(addresses, kernel.ranks, peers.memory))
    return false;
  peers.failure = failure;

  peers.slices.resize(kernel.parameters.size());
  for (auto [index, parameter, slices] : llvm::enumerate(kernel.parameters, peers.slices)) {
    if (!parameter.across || product(prepared.binding().shapes[index]) == 0) continue;
    const Object found = callMethod(group, "slices", arguments.values[prepared.sources()[index]]);
    if (!readAddresses(found.get(), kernel.ranks, slices)) return false;
    for (const auto [peer, address] : llvm::enumerate(slices))
      if (const tk::Status status =
              tk::check_slice(parameter.name.c_str(), buffers[index], int(peer), address);
          !status)
        return refuse(parameter.location, status.message());
    buffers[index] = slices[peers.rank];
  }
  return true;
}

} // namespace tkc::python
