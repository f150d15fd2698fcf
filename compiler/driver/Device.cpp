#include "driver/Device.h"

#include "codegen/TensorMaps.h"
#include "support/Elements.h"

#include "llvm/ADT/STLExtras.h"

namespace tkc::driver {
namespace {

void appendBytes(std::vector<uint8_t> &bytes, const void *data, size_t count) {
  const auto *first = static_cast<const uint8_t *>(data);
  bytes.insert(bytes.end(), first, first + count);
}

/// As `ir::deviceArguments` describes.
std::vector<uint8_t> parameterBytes(const ir::Value &value, const interp::HostValue &argument) {
  std::vector<uint8_t> bytes;
  if (const auto *tensor = std::get_if<interp::DeviceTensor>(&argument)) {
    appendBytes(bytes, &tensor->address, sizeof tensor->address);
    for (const int64_t stride : tensor->geometry.strides)
      appendBytes(bytes, &stride, sizeof stride);
  } else if (const auto *map = std::get_if<interp::TensorMap>(&argument)) {
    appendBytes(bytes, map->bytes.data(), map->bytes.size());
  } else {
    appendBytes(bytes, std::get_if<Bits>(&argument), byteWidth(value.type.element));
  }
  return bytes;
}

/// The byte that, repeated, makes elements of these bits.
std::optional<uint8_t> repeatedByte(Bits bits, ElementType element) {
  if (bitWidth(element) < 8) return bits * 0x11;
  for (int shift = 8; shift < bitWidth(element); shift += 8)
    if ((bits >> shift & 0xFF) != (bits & 0xFF)) return std::nullopt;
  return bits;
}

} // namespace

llvm::Expected<uint64_t> Device::allocate(const ir::Op &temp, const TensorGeometry &geometry) {
  return allocateBytes(geometry.bytes(), temp.result()->name);
}

llvm::Error Device::fill(const interp::DeviceTensor &tensor, Bits bits) {
  afterFill_ = true;
  const TensorGeometry &geometry = tensor.geometry;
  const tk::Footprint footprint(runtimeGeometry(tensor));
  const int64_t bytes = footprint.span_bytes();
  const bool gapless = bytes * 8 == geometry.elements() * bitWidth(geometry.element);
  const std::optional<uint8_t> byte = repeatedByte(bits, geometry.element);
  if (gapless && byte) return setBytes(footprint.base, *byte, bytes);

  // Anything else is rare enough to go by way of the host.
  llvm::Expected<HostTensor> buffer = HostTensor::allocate(ElementType::U8, {bytes});
  if (!buffer) return buffer.takeError();
  if (!gapless)
    if (llvm::Error error = download(buffer->data(), footprint.base, bytes)) return error;
  HostTensor(geometry, buffer->data() + (tensor.address - footprint.base)).fill(bits);
  return upload(footprint.base, buffer->data(), bytes);
}

llvm::Expected<uint64_t> Device::spareBuffer() {
  if (spare_ != 0) return spare_;
  llvm::Expected<uint64_t> buffer = allocateBytes(tk::kSpareBytes, "an empty tensor");
  if (!buffer) return buffer;
  const std::array<uint8_t, tk::kSpareBytes> zeros{};
  if (llvm::Error error = upload(*buffer, zeros.data(), zeros.size())) return error;
  return spare_ = *buffer;
}

llvm::Expected<interp::TensorMap> Device::makeTensorMap(const ir::Op &op,
                                                        const interp::DeviceTensor &tensor) {
  tk::Geometry geometry = runtimeGeometry(tensor);
  geometry.name = op.operand(0)->name.c_str();
  const tk::MapLayout layout = codegen::mapLayout(op);
  if (layout.ragged >= 0)
    if (const tk::Status status = check_ragged_extent(geometry, layout.axes[layout.ragged]);
        !status)
      return failure(status.message());
  llvm::Expected<uint64_t> spare = geometry.empty() ? spareBuffer() : 0;
  if (!spare) return spare.takeError();
  return encode(describe_map(geometry, layout, *spare));
}

llvm::Error Device::launch(const ir::Op &grid, int64_t ctas,
                           llvm::ArrayRef<interp::HostValue> arguments) {
  // A launch can overlap only a kernel, not a fill.
  const bool afterFill = std::exchange(afterFill_, false);
  Launch launch{.grid = &grid,
                .module = module_,
                .symbol = std::string(grid.text(ir::Attr::Symbol)),
                .ctas = static_cast<uint32_t>(ctas),
                .threads = static_cast<uint32_t>(grid.integer(ir::Attr::Threads)),
                .sharedBytes = static_cast<uint32_t>(grid.integer(ir::Attr::SharedBytes)),
                .cluster = static_cast<uint32_t>(grid.integer(ir::Attr::Cluster, 1)),
                .early = grid.integer(ir::Attr::Early) != 0 && !afterFill};
  for (const auto [value, argument] : llvm::zip_equal(ir::deviceArguments(grid), arguments))
    launch.parameters.push_back(parameterBytes(*value, argument));
  return start(launch);
}

} // namespace tkc::driver
