#include "support/TensorFile.h"

#include "support/Elements.h"
#include "support/Files.h"
#include "support/TensorFormats.h"

#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MathExtras.h"
#include "llvm/Support/MemoryBuffer.h"

#include <bit>
#include <fmt/format.h>
#include <fmt/ranges.h>

namespace tkc {
namespace {

namespace fs = llvm::sys::fs;
using llvm::createStringError;
using llvm::StringRef;

static_assert(std::endian::native == std::endian::little, "as the GPUs and both formats are");

int storedBits(const StoredArray &array) { return array.float64 ? 64 : bitWidth(array.element); }

std::string typeName(const StoredArray &array) {
  return std::string(array.float64 ? "f64" : name(array.element));
}

// ---- Reading. ----

using Contents = llvm::ErrorOr<std::unique_ptr<llvm::MemoryBuffer>>;

Contents mapFile(const std::string &path) {
  return llvm::MemoryBuffer::getFile(path, /*IsText=*/false, /*RequiresNullTerminator=*/false);
}

llvm::Expected<StoredArray> findArray(StringRef contents, const std::string &name) {
  if (contents.empty()) return createStringError("it is empty");
  if (contents.starts_with(kNpyMagic.take_front(contents.size()))) return parseNpy(contents);
  if (Safetensors::recognise(contents)) {
    llvm::Expected<Safetensors> file = Safetensors::parse(contents);
    return file ? file->find(name) : file.takeError();
  }
  if (contents.starts_with("PK"))
    return createStringError("it is a zip archive, as .npz and .pt files are; save the tensor as "
                             ".npy or .safetensors");
  return createStringError("it is neither an .npy nor a .safetensors file");
}

/// The array's elements where they lie, with those of float64 seen as u64.
HostTensor viewOf(const StoredArray &array) {
  TensorGeometry geometry = {array.float64 ? ElementType::U64 : array.element, array.shape,
                             array.shape};
  int64_t stride = 1;
  for (int i = 0; i < geometry.rank(); ++i) {
    const int axis = array.columnMajor ? i : geometry.rank() - 1 - i;
    geometry.strides[axis] = std::exchange(stride, stride * array.shape[axis]);
  }
  return {geometry, const_cast<char *>(array.bytes.data())};
}

bool fits(Bits bits, ElementType from, ElementType to) {
  const bool topBit = static_cast<int64_t>(bits) < 0;
  return convert(bits, from, to) == bits && (!topBit || isSigned(from) == isSigned(to));
}

llvm::Error convertEach(const StoredArray &array, const HostTensor &target) {
  const HostTensor source = viewOf(array);
  const ElementType from = source.element(), to = target.element();
  std::string problem;
  forEachRow(array.shape, [&](llvm::ArrayRef<int64_t> row) {
    Ints index(row);
    for (int64_t i = 0; i < (row.empty() ? 1 : array.shape.back()) && problem.empty(); ++i) {
      if (!row.empty()) index.back() = i;
      Bits bits = source.get(index);
      if (array.bigEndian) bits = wrapTo(llvm::byteswap(bits) >> (64 - bitWidth(from)), from);
      if (!isFloat(to) && !fits(bits, from, to))
        problem = fmt::format("element [{}] is {}, which does not fit {}", fmt::join(index, ", "),
                              formatElement(bits, from), name(to));
      target.set(index, array.float64 ? fromDouble(std::bit_cast<double>(bits), to)
                                      : convert(bits, from, to));
    }
  });
  return problem.empty() ? llvm::Error::success() : createStringError(problem);
}

// ---- Writing. ----

bool isSafetensors(StringRef path) { return path.ends_with_insensitive(".safetensors"); }

/// A file that an output is about to replace.
struct OldFile {
  std::unique_ptr<llvm::MemoryBuffer> contents;
  Safetensors tensors; ///< What the new file has to keep.
};

/// Fails unless the file is missing, empty, or of the output's own format with nothing to lose.
llvm::Expected<OldFile> readOldFile(const std::string &path) {
  if (!fs::is_regular_file(path)) return OldFile();
  Contents contents = mapFile(path);
  if (!contents) return cannot("read", path, contents.getError().message());
  OldFile old{std::move(*contents)};
  const StringRef bytes = old.contents->getBuffer();
  const bool holdsSeveral = Safetensors::recognise(bytes) || bytes.starts_with("PK");
  const bool isArray = bytes.starts_with(kNpyMagic) || (path.ends_with(".npy") && !holdsSeveral);
  if (bytes.empty() || (isArray && !isSafetensors(path))) return old;

  std::string why =
      fmt::format("it is not {} file", isSafetensors(path) ? "a .safetensors" : "an .npy");
  if (isSafetensors(path) && Safetensors::recognise(bytes)) {
    if (llvm::Error error = Safetensors::parse(bytes).moveInto(old.tensors))
      why = toString(std::move(error));
    else if (old.tensors.complete)
      return old;
    else
      why = "its header is damaged, or does not account for all of its data";
  }
  return cannot("replace", path, why + "; move it away, or write elsewhere");
}

llvm::Expected<HostTensor> denseAs(const HostTensor &tensor, ElementType element) {
  if (tensor.geometry() == TensorGeometry::dense(element, tensor.shape())) return tensor;
  return tensor.copy(element);
}

llvm::Error writeNpy(const HostTensor &tensor, llvm::raw_ostream &out) {
  llvm::Expected<HostTensor> dense = denseAs(tensor, npyElement(tensor.element()));
  if (!dense) return dense.takeError();
  out << npyHeader(dense->element(), dense->shape())
      << StringRef(reinterpret_cast<const char *>(dense->data()), dense->geometry().bytes());
  return llvm::Error::success();
}

llvm::Error writeSafetensors(Safetensors file, llvm::ArrayRef<const TensorOutput *> outputs,
                             llvm::raw_ostream &out) {
  std::vector<HostTensor> kept;
  for (const TensorOutput *output : outputs) {
    if (llvm::Error error =
            denseAs(output->tensor, Safetensors::storedElement(output->tensor.element()))
                .moveInto(kept.emplace_back()))
      return error;
    file.put(output->name, kept.back());
  }
  file.write(out);
  return llvm::Error::success();
}

} // namespace

llvm::Error checkLength(const StoredArray &array) {
  const std::string type = fmt::format("{}[{}]", typeName(array), fmt::join(array.shape, ", "));
  // An empty array has strides too, which must not overflow.
  constexpr uint64_t kMostElements = uint64_t{1} << 48;
  uint64_t ifNotEmpty = 1;
  for (const int64_t extent : array.shape)
    ifNotEmpty = llvm::SaturatingMultiply<uint64_t>(ifNotEmpty, std::max<int64_t>(extent, 1));
  if (ifNotEmpty > kMostElements)
    return createStringError("its header claims an impossible size: " + type);
  const uint64_t bytes = llvm::divideCeil(product(array.shape) * storedBits(array), 8);
  if (bytes == array.bytes.size()) return llvm::Error::success();
  return createStringError(fmt::format("it is {}: {} takes {} bytes, but there are {}",
                                       bytes > array.bytes.size() ? "truncated" : "too long", type,
                                       bytes, array.bytes.size()));
}

llvm::Expected<TensorFile> TensorFile::open(const std::string &path, const std::string &name) {
  Contents contents = mapFile(path);
  if (!contents) return cannot("read", path, contents.getError().message());
  TensorFile file;
  file.path_ = path;
  file.contents_ = std::move(*contents);
  if (llvm::Error error = findArray(file.contents_->getBuffer(), name).moveInto(file.array_))
    return cannot("read", path, toString(std::move(error)));
  return file;
}

llvm::Expected<HostTensor> TensorFile::read(ElementType element, bool blocked) const {
  if (isFloat(array_.element) && !isFloat(element))
    return cannot(
        "read", path_,
        fmt::format("it holds floats ({}), but {} is needed", typeName(array_), name(element)));
  llvm::Expected<HostTensor> tensor = HostTensor::allocate(element, array_.shape, blocked);
  if (!tensor) return cannot("read", path_, toString(tensor.takeError()));
  if (array_.bytes.empty()) return tensor;
  if (!array_.bigEndian && !array_.float64 && (isFloat(element) || element == array_.element))
    tensor->assign(viewOf(array_));
  else if (llvm::Error error = convertEach(array_, *tensor))
    return cannot("read", path_, toString(std::move(error)));
  return tensor;
}

llvm::Error checkTensorOutputs(llvm::ArrayRef<TensorOutput> outputs) {
  std::map<std::string, const TensorOutput *> firstAt;
  for (const TensorOutput &output : outputs) {
    if (output.path == "-")
      return cannot("write", output.path, "a tensor needs a file, not standard output");
    if (llvm::Error error = OutputFiles::checkWritable(output.path)) return error;
    if (llvm::Error error = readOldFile(output.path).takeError()) return error;
    const TensorOutput *first =
        firstAt.try_emplace(canonicalPath(output.path), &output).first->second;
    if (first->name != output.name && !isSafetensors(first->path) && !isStream(output.path))
      return cannot("write", output.path,
                    fmt::format("an .npy file holds one tensor, not both `{}` and `{}`; a "
                                ".safetensors file holds several",
                                first->name, output.name));
  }
  return llvm::Error::success();
}

llvm::Error writeTensorFiles(llvm::ArrayRef<TensorOutput> outputs) {
  if (llvm::Error error = checkTensorOutputs(outputs)) return error;
  std::map<std::string, std::vector<const TensorOutput *>> byFile;
  for (const TensorOutput &output : outputs) byFile[canonicalPath(output.path)].push_back(&output);
  const UpdateLock lock(llvm::to_vector(llvm::make_first_range(byFile)));
  OutputFiles files;
  for (const std::vector<const TensorOutput *> &together : llvm::make_second_range(byFile)) {
    const TensorOutput &first = *together.front();
    llvm::Expected<OldFile> old = readOldFile(first.path);
    if (!old) return old.takeError();
    const auto write = [&](llvm::raw_ostream &out) {
      return isSafetensors(first.path) ? writeSafetensors(old->tensors, together, out)
                                       : writeNpy(first.tensor, out);
    };
    if (llvm::Error error = files.add(first.path, write)) return error;
  }
  return files.commit();
}

} // namespace tkc
