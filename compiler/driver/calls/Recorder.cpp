#include "driver/calls/Recorder.h"

#include "support/Elements.h"

#include "llvm/ADT/STLExtras.h"

#include <fmt/core.h>

#include <cstring>

namespace tkc::driver {
namespace {

// The host body runs on made-up addresses, so far apart that each tells which buffer it is in.
constexpr int kSpacingBits = 48;
constexpr uint64_t kSpacing = uint64_t{1} << kSpacingBits;

uint64_t standIn(size_t buffer) { return (buffer + 1) * kSpacing; }

/// Negative strides reach below a buffer's stand-in.
Address locate(uint64_t address) {
  const size_t buffer = ((address + kSpacing / 2) >> kSpacingBits) - 1;
  return {buffer, static_cast<int64_t>(address - standIn(buffer))};
}

/// Shortens `pattern` while its halves are alike, and gives the bytes that are left.
int shortestRepeat(Bits &pattern, int bytes) {
  if (bytes < 8) pattern &= llvm::maskTrailingOnes<Bits>(8 * bytes);
  for (; bytes > 1; bytes /= 2) {
    const Bits high = pattern >> 4 * bytes;
    if (high != (pattern & llvm::maskTrailingOnes<Bits>(4 * bytes))) break;
    pattern = high;
  }
  return bytes;
}

} // namespace

llvm::Expected<Plan> Recorder::record(const interp::Binding &binding,
                                      llvm::ArrayRef<interp::DeviceTensor> tensors,
                                      Diagnostics &diagnostics) {
  plan_ = {};
  maps_.clear();
  llvm::SmallVector<interp::DeviceTensor, 8> standIns(tensors);
  for (auto [buffer, tensor, parameter] : llvm::enumerate(standIns, kernel_.parameters)) {
    tensor.address = standIn(buffer) + tensor.address % 16;
    // The padding of a blocked result has to be zero.
    if (parameter.blocked && parameter.direction == ir::Parameter::Direction::Result)
      llvm::cantFail(setBytes(tensor.address, 0, tensor.geometry.bytes()));
  }
  if (auto variant = runner_.run(binding, standIns, diagnostics); !variant)
    return variant.takeError();

  auto settle = [&](Address &address) {
    if (address.buffer < tensors.size()) address.offset -= tensors[address.buffer].address % 16;
  };
  for (std::variant<Fill, Start> &step : plan_.steps) {
    if (auto *fill = std::get_if<Fill>(&step))
      settle(fill->start);
    else
      for (Start::Patch &patch : std::get<Start>(step).patches) settle(patch.address);
  }
  return std::move(plan_);
}

llvm::Expected<Device::ModuleId> Recorder::load(const DeviceCode &code) {
  modules_.push_back(std::make_shared<CompiledCode>(CompiledCode{code}));
  return modules_.size() - 1;
}

llvm::Expected<uint64_t> Recorder::allocateBytes(size_t bytes, const std::string &name) {
  const int64_t offset = plan_.workspaceBytes;
  if (bytes >= kSpacing / 4 || offset + bytes >= kSpacing / 4)
    return failure(fmt::format("`{}` needs {} GiB, more than any device has", name, bytes >> 30));
  // An empty one takes room too, since a tensor map may be given its address.
  plan_.workspaceBytes += roundUp(std::max<int64_t>(bytes, 1), Plan::kWorkspaceAlignment);
  return standIn(kernel_.parameters.size()) + offset;
}

llvm::Expected<uint64_t> Recorder::spareBuffer() {
  llvm::Expected<uint64_t> buffer = allocateBytes(tk::kSpareBytes, "an empty tensor");
  if (buffer) llvm::cantFail(setBytes(*buffer, 0, tk::kSpareBytes));
  return buffer;
}

llvm::Error Recorder::setBytes(uint64_t address, uint8_t byte, size_t bytes) {
  if (bytes > 0) plan_.steps.emplace_back(Fill{locate(address), byte, 1, int64_t(bytes)});
  return llvm::Error::success();
}

llvm::Error Recorder::fill(const interp::DeviceTensor &tensor, Bits bits) {
  const TensorGeometry &geometry = tensor.geometry;
  const bool packed = bitWidth(geometry.element) < 8;
  Bits pattern = packed ? bits * 0x11 : bits;
  const int patternBytes = shortestRepeat(pattern, packed ? 1 : byteWidth(geometry.element));
  if (!geometry.blocked || pattern == 0) {
    fillRuns(tk::Footprint(runtimeGeometry(tensor)), pattern, patternBytes);
    return llvm::Error::success();
  }

  // The padding stays zero, so each row goes on its own: its whole blocks, then the rest.
  const int64_t columns = geometry.shape.back(), blocks = columns / tk::kBlockColumns;
  forEachRow(geometry.shape, [&](llvm::ArrayRef<int64_t> row) {
    auto fillBlocks = [&](int64_t first, int64_t count, int64_t width) {
      if (count == 0 || width == 0) return;
      constexpr int64_t kBlock = tk::kBlockRows * tk::kBlockColumns;
      const int64_t offset = geometry.offset(row) + first * kBlock;
      const interp::DeviceTensor part{{geometry.element, {count, width}, {kBlock, 1}},
                                      tensor.address + offset * bitWidth(geometry.element) / 8};
      fillRuns(tk::Footprint(runtimeGeometry(part)), pattern, patternBytes);
    };
    fillBlocks(0, blocks, tk::kBlockColumns);
    fillBlocks(blocks, 1, columns % tk::kBlockColumns);
  });
  return llvm::Error::success();
}

/// The driver sets words of up to 4 bytes along two axes. Any other axis takes a step for each
/// index.
void Recorder::fillRuns(const tk::Footprint &runs, Bits pattern, int patternBytes) {
  llvm::SmallVector<tk::Footprint::Axis> axes(runs.axes, runs.axes + runs.rank);
  const bool halves = patternBytes == 8;
  if (halves) axes.push_back({8, runs.run_bytes / 8});
  llvm::stable_sort(axes, [](const auto &a, const auto &b) { return a.extent < b.extent; });
  if (axes.empty()) axes.push_back({runs.run_bytes, 1});

  Shape extents;
  for (const tk::Footprint::Axis &axis : axes) extents.push_back(axis.extent);
  const int wordBytes = std::min(patternBytes, 4);
  forEachRow(extents, [&](llvm::ArrayRef<int64_t> index) {
    uint64_t address = runs.base;
    for (const auto [axis, position] : llvm::zip_equal(axes, index))
      address += axis.stride * position;
    for (int half = 0; half < (halves ? 2 : 1); ++half)
      plan_.steps.emplace_back(
          Fill{locate(address + 4 * half), static_cast<uint32_t>(pattern >> 32 * half), wordBytes,
               halves ? 1 : runs.run_bytes / wordBytes, axes.back().extent, axes.back().stride});
  });
}

/// The map that the host body carries around is only a position in `maps_`.
llvm::Expected<interp::TensorMap> Recorder::encode(const tk::MapDescription &map) {
  const size_t position = maps_.size();
  maps_.push_back(map);
  interp::TensorMap ticket;
  std::memcpy(ticket.bytes.data(), &position, sizeof position);
  return ticket;
}

llvm::Error Recorder::launch(const ir::Op &grid, int64_t ctas,
                             llvm::ArrayRef<interp::HostValue> arguments) {
  patches_.clear();
  for (const auto [parameter, argument] : llvm::enumerate(arguments)) {
    if (const auto *tensor = std::get_if<interp::DeviceTensor>(&argument)) {
      patches_.push_back({parameter, locate(tensor->address)});
    } else if (const auto *ticket = std::get_if<interp::TensorMap>(&argument)) {
      size_t position = 0;
      std::memcpy(&position, ticket->bytes.data(), sizeof position);
      patches_.push_back({parameter, locate(maps_[position].address), maps_[position]});
    }
  }
  return Device::launch(grid, ctas, arguments);
}

llvm::Error Recorder::start(Launch &launch) {
  // A launch can overlap only a kernel, not a fill.
  if (!plan_.steps.empty() && std::holds_alternative<Fill>(plan_.steps.back()))
    launch.early = false;
  plan_.compiled = modules_[launch.module];
  plan_.steps.emplace_back(Start{std::move(launch), std::move(patches_)});
  return llvm::Error::success();
}

} // namespace tkc::driver
