// Device `printf` and `assert`.
#include "sim/isa/Decoder.h"
#include "sim/machine/Cluster.h"

#include "llvm/Support/MathExtras.h"

#include <cstdio>
#include <fmt/format.h>

namespace tkc::sim {
namespace {

/// Reads one lane's memory. After a fault, everything reads as zero.
struct LaneReader {
  Warp &warp;
  unsigned lane;

  uint64_t read(Address address, unsigned bytes) const {
    uint64_t value = 0;
    if (const Location at = warp.locate(Space::Generic, address, bytes, bytes, lane, "argument"))
      std::memcpy(&value, at.host, bytes);
    return value;
  }

  uint64_t argument(uint32_t offset, unsigned bytes) const {
    return read(windowOf(Space::Local) + offset, bytes);
  }

  std::string string(Address address) const {
    if (!address) return "(null)";
    std::string text;
    while (const auto c = char(read(address++, 1))) text += c;
    return text;
  }
};

template <typename T> std::string printOne(const std::string &specification, T value) {
  std::string text(std::max(std::snprintf(nullptr, 0, specification.c_str(), value), 0), '\0');
  std::snprintf(text.data(), text.size() + 1, specification.c_str(), value);
  return text;
}

std::string formatLikePrintf(const LaneReader &reader, llvm::StringRef format, Address values) {
  auto nextValue = [&](unsigned bytes) {
    values = llvm::alignTo(values, bytes) + bytes;
    return reader.read(values - bytes, bytes);
  };
  std::string text;
  while (true) {
    text += format.take_until([](char c) { return c == '%'; });
    format = format.split('%').second;
    const size_t end = format.find_first_not_of("-+ #.*0123456789hlzjt");
    if (end == llvm::StringRef::npos) return text;
    std::string specification = "%";
    bool wide = false;
    for (const char c : format.take_front(end)) {
      if (llvm::StringRef("lzjt").contains(c))
        wide = true;
      else if (c == '*')
        specification += std::to_string(int32_t(nextValue(4)));
      else
        specification += c;
    }
    const char conversion = format[end];
    format = format.drop_front(end + 1);
    if (llvm::StringRef("diuoxXc").contains(conversion))
      text +=
          wide ? printOne(specification + "ll" + conversion, static_cast<long long>(nextValue(8)))
               : printOne(specification + conversion, int(nextValue(4)));
    else if (llvm::StringRef("fFeEgGaA").contains(conversion))
      text += printOne(specification + conversion, std::bit_cast<double>(nextValue(8)));
    else if (conversion == 's')
      text += printOne(specification + 's', reader.string(nextValue(8)).c_str());
    else if (conversion == 'p')
      text += fmt::format("{:#x}", nextValue(8));
    else
      text += conversion;
  }
}

} // namespace

void decodeSystemCall(Decoder &d, llvm::StringRef callee, llvm::ArrayRef<uint32_t> arguments) {
  if (arguments.size() < 2) return;
  const uint32_t first = arguments[0], second = arguments[1];
  if (callee == "__assertfail")
    return d.define([=](Warp &warp, const Instruction &, Lanes lanes) {
      const LaneReader reader{warp, firstLane(lanes)};
      return warp.fail("trap", fmt::format("the assertion `{}` fails in lane {} of {}",
                                           reader.string(reader.argument(first, 8)), reader.lane,
                                           warp.name()));
    });
  d.define([=](Warp &warp, const Instruction &, Lanes lanes) {
    for (const unsigned lane : EachLane{lanes}) {
      const LaneReader reader{warp, lane};
      const std::string text = formatLikePrintf(reader, reader.string(reader.argument(first, 8)),
                                                reader.argument(second, 8));
      if (warp.grid.fault) return Step::Fault;
      if (warp.grid.options.onPrint)
        warp.grid.options.onPrint(text);
      else
        std::fputs(text.c_str(), stdout);
    }
    return Step::Next;
  });
}

} // namespace tkc::sim
