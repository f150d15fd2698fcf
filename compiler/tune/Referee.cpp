#include "tune/Referee.h"

#include "program/Comparison.h"
#include "support/Wording.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/ThreadPool.h"
#include "llvm/Support/xxhash.h"

#include <fmt/core.h>

#include <atomic>
#include <cstring>

namespace tkc::tune {
namespace {

constexpr size_t kPieceBytes = 1 << 20;

} // namespace

llvm::Error Referee::learn(const launch::Recording &trusted, double tolerance,
                           Diagnostics &diagnostics) {
  if (llvm::Error error = bench_.run(trusted)) return error;
  std::vector<Tensor> tensors;
  for (const Workbench::Written &place : bench_.written()) {
    Tensor &tensor = tensors.emplace_back(place);
    tensor.agreeing.resize(llvm::divideCeil(place.bytes, kPieceBytes));
    for (HostTensor *bytes : {&tensor.reference, &tensor.latest})
      if (llvm::Error error =
              HostTensor::allocate(ElementType::U8, {static_cast<int64_t>(place.bytes)})
                  .moveInto(*bytes))
        return error;
    if (llvm::Error error =
            bench_.device().download(tensor.reference.data(), place.copy, place.bytes))
      return error;
  }
  if (llvm::Error error = bench_.run(trusted)) return error;
  for (Tensor &tensor : tensors) {
    llvm::Expected<std::string> difference = judge(tensor, tolerance);
    if (!difference) return difference.takeError();
    const ir::Parameter &parameter = kernel_.parameters[tensor.place.parameter];
    if (difference->empty())
      tensors_.push_back(std::move(tensor));
    else
      diagnostics
          .warning(parameter.location, "tune-unrepeatable",
                   fmt::format("`{}` changes from run to run, so tuning cannot check it",
                               parameter.name))
          .note(*difference)
          .help(fmt::format("unless atomics explain that, look for a race with {}",
                            optionNames().interpreter));
  }
  return llvm::Error::success();
}

llvm::Expected<std::string> Referee::judge(const launch::Recording &candidate, double tolerance) {
  if (llvm::Error error = bench_.run(candidate)) return error;
  for (Tensor &tensor : tensors_) {
    llvm::Expected<std::string> difference = judge(tensor, tolerance);
    if (!difference) return difference;
    if (!difference->empty())
      return fmt::format("`{}`: {}", kernel_.parameters[tensor.place.parameter].name, *difference);
  }
  return "";
}

llvm::Expected<std::string> Referee::judge(Tensor &tensor, double tolerance) {
  const Workbench::Written &place = tensor.place;
  std::byte *const got = tensor.latest.data(), *const wanted = tensor.reference.data();
  if (llvm::Error error = bench_.device().download(got, place.copy, place.bytes)) return error;
  const interp::DeviceTensor &whole = bench_.tensors()[place.parameter];
  const ElementType element = whole.geometry.element;

  // Gaps and padding start the same on both sides, so a piece can be taken for a plain array.
  std::atomic<bool> piecesAgree = true;
  llvm::DefaultThreadPool pool;
  for (size_t piece = 0; piece < tensor.agreeing.size(); ++piece)
    pool.async([&, piece] {
      const size_t at = piece * kPieceBytes, bytes = std::min(kPieceBytes, place.bytes - at);
      if (!piecesAgree || std::memcmp(got + at, wanted + at, bytes) == 0) return;
      // The set keeps its two largest keys for itself.
      const uint64_t hash = llvm::xxh3_64bits({reinterpret_cast<uint8_t *>(got + at), bytes}) / 2;
      if (tensor.agreeing[piece].contains(hash)) return;
      const auto array =
          TensorGeometry::dense(element, {static_cast<int64_t>(bytes * 8 / bitWidth(element))});
      if (program::compare({array, got + at}, {array, wanted + at}, tolerance).agrees)
        tensor.agreeing[piece].insert(hash);
      else
        piecesAgree = false;
    });
  pool.wait();
  if (piecesAgree) return "";

  // The tolerance is for the whole tensor, which may excuse a piece of small values.
  const uint64_t origin = whole.address - place.copy;
  const program::Comparison comparison = program::compare(
      {whole.geometry, got + origin}, {whole.geometry, wanted + origin}, tolerance);
  return comparison.agrees ? "" : comparison.text;
}

} // namespace tkc::tune
