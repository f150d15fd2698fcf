// PTX, through the simulator's parser and its decoder.
#include "Fuzzer.h"

#include "sim/Simulator.h"

using namespace tkc;

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  sim::Result<sim::Module> module = sim::Module::parse(fuzz::textOf(data, size));
  if (!module) {
    fuzz::expect(!module.fault().message.empty(), "parsing fails in silence");
    return 0;
  }
  for (const std::string &kernel : module->kernels()) {
    std::ignore = module->parameterSizes(kernel);
    // This decodes the kernel.
    if (const sim::Result<uint32_t> blocks = module->blocksPerSm(kernel, 128, 0); !blocks)
      fuzz::expect(!blocks.fault().message.empty(), "decoding fails in silence");
  }
  return 0;
}
