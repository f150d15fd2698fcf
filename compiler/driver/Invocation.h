// One call of one kernel as the command line gives it, for `run`, `bench` and `tune`.
#pragma once

#include "driver/Arguments.h"
#include "driver/Session.h"
#include "launch/devices/Gpu.h"

namespace tkc::driver {

struct Invocation {
  const check::Signature *signature = nullptr;
  program::Assignments inputs;
  InputFiles files;
  check::Request request;
  program::Choices choices;
  interp::Binding binding;
  bool namesRanks = false; ///< A file may then hold a tensor for each rank.

  // These three fill the above, in this order.

  /// Finds the kernel, and checks the names that `-D`, `--in` and `--out` give.
  llvm::Error name(const Selection &program, llvm::ArrayRef<std::string> inputTexts,
                   const program::Assignments &outputs);
  llvm::Error instantiate(const Selection &program, bool firstChoiceOnly, Diagnostics &diagnostics);
  llvm::Error bind(const Selection &program, Diagnostics &diagnostics);
  /// All three, for every choice and no outputs.
  llvm::Error prepare(const Selection &program, llvm::ArrayRef<std::string> inputTexts,
                      Diagnostics &diagnostics);

  /// An entry for each parameter, as a `Workbench` wants them: a result has a geometry but no
  /// memory. `integers` gets the inputs that are not floats.
  llvm::Expected<std::vector<interp::DeviceTensor>>
  uploadInputs(launch::Device &device, uint64_t seed,
               std::vector<HostTensor> *integers = nullptr) const;

  /// " with BM=128 M=4096", or nothing.
  std::string describeValues(const ir::Kernel &choice) const;

private:
  Shape shapeForOneRank(const std::string &tensor, int ranks) const;
};

llvm::Expected<interp::DeviceTensor> uploadTensor(launch::Device &device, const HostTensor &tensor,
                                                  const std::string &name);

/// `findCardFor`, with advice for a command that the simulator cannot serve.
llvm::Expected<launch::Card> findCardToTime(const Target &target);

} // namespace tkc::driver
