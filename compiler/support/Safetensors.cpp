// The .safetensors format: the header's length in 8 bytes, a JSON object that gives each tensor's
// type, shape and range of bytes, and those bytes.
#include "support/Json.h"
#include "support/TensorFormats.h"

#include "llvm/Support/Endian.h"
#include "llvm/Support/EndianStream.h"

#include <fmt/format.h>

namespace tkc {
namespace {

namespace json = llvm::json;
using llvm::createStringError;
using llvm::StringRef;

constexpr size_t kPrefix = 8;
constexpr llvm::StringLiteral kMetadataKey = "__metadata__";

constexpr std::pair<llvm::StringLiteral, ElementType> kSafetensorsTypes[] = {
    {"F32", ElementType::F32},      {"F16", ElementType::F16},      {"BF16", ElementType::BF16},
    {"F8_E4M3", ElementType::E4M3}, {"F8_E5M2", ElementType::E5M2}, {"F8_E8M0", ElementType::E8M0},
    {"F4", ElementType::E2M1},      {"I8", ElementType::I8},        {"U8", ElementType::U8},
    {"I16", ElementType::I16},      {"U16", ElementType::U16},      {"I32", ElementType::I32},
    {"U32", ElementType::U32},      {"I64", ElementType::I64},      {"U64", ElementType::U64},
    {"BOOL", ElementType::Bool}};

llvm::Error malformed(const std::string &why) {
  return createStringError("its .safetensors header is malformed: " + why);
}

bool readSizes(const json::Array *list, Ints &sizes) {
  return list && llvm::all_of(*list, [&](const json::Value &item) {
           return sizes.emplace_back(item.getAsInteger().value_or(-1)) >= 0;
         });
}

llvm::Error readEntry(const std::string &name, const json::Object *object, StringRef data,
                      Safetensors::Entry &entry) {
  Ints range;
  if (!object || !object->getString("dtype") ||
      !readSizes(object->getArray("shape"), entry.shape) ||
      !readSizes(object->getArray("data_offsets"), range) || range.size() != 2 ||
      range[0] > range[1])
    return malformed("`" + name + "` lacks a valid dtype, shape or data_offsets");
  if (static_cast<size_t>(range[1]) > data.size())
    return createStringError(
        fmt::format("it is truncated: `{}` ends at byte {} of the data, but there are only {}",
                    name, range[1], data.size()));
  entry.dtype = *object->getString("dtype");
  entry.bytes = data.slice(range[0], range[1]);
  return llvm::Error::success();
}

} // namespace

bool Safetensors::recognise(StringRef contents) {
  return contents.substr(kPrefix).starts_with("{") && contents[kPrefix - 1] == 0;
}

llvm::Expected<Safetensors> Safetensors::parse(StringRef contents) {
  const uint64_t length = llvm::support::endian::read64le(contents.data());
  const StringRef rest = contents.drop_front(kPrefix);
  if (length > rest.size())
    return createStringError(fmt::format(
        "it is truncated: its header takes {} bytes, but only {} are there", length, rest.size()));
  const StringRef header = rest.take_front(length), data = rest.drop_front(length);

  llvm::Expected<json::Value> parsed = parseJson(header);
  if (!parsed) return malformed(toString(parsed.takeError()));

  std::map<std::string, const json::Object *> inOrder;
  for (const auto &[key, value] : *parsed->getAsObject()) inOrder[key.str()] = value.getAsObject();
  Safetensors file;
  for (const auto &[name, object] : inOrder) {
    if (name != kMetadataKey) {
      if (llvm::Error error = readEntry(name, object, data, file.entries[name])) return error;
    } else if (object) {
      for (const auto &[key, value] : *object) {
        file.metadata[key.str()] = value.getAsString().value_or("");
        file.complete &= value.getAsString().has_value();
      }
    } else {
      file.complete &= parsed->getAsObject()->get(name)->getAsNull().has_value();
    }
  }

  // The tensors of a sound file cover its data, end to end.
  std::vector<std::pair<const char *, size_t>> pieces;
  for (const auto &[name, entry] : file.entries)
    pieces.emplace_back(entry.bytes.data(), entry.bytes.size());
  llvm::sort(pieces);
  const char *end = data.begin();
  for (const auto &[start, bytes] : pieces)
    file.complete &= start == std::exchange(end, start + bytes);
  file.complete &= end == data.end();
  return file;
}

ElementType Safetensors::storedElement(ElementType element) {
  if (isHalfByte(element) && isInteger(element)) return widenedToByte(element);
  // Few readers know F4, and those that do count its elements in pairs.
  return element == ElementType::TF32 || element == ElementType::E2M1 ? ElementType::F32 : element;
}

llvm::Expected<StoredArray> Safetensors::find(const std::string &name) const {
  const auto found = entries.find(name);
  if (found == entries.end()) {
    constexpr size_t kMaxListed = 8;
    std::string names = entries.empty() ? "none" : "";
    for (const auto &[i, entry] : llvm::enumerate(entries))
      if (i < kMaxListed) names += (i ? ", `" : "`") + entry.first + "`";
    if (entries.size() > kMaxListed)
      names += fmt::format(" and {} more", entries.size() - kMaxListed);
    return createStringError(fmt::format("it has no tensor named `{}`; it has {}", name, names));
  }
  const Entry &entry = found->second;
  StoredArray array = {.float64 = entry.dtype == "F64", .shape = entry.shape, .bytes = entry.bytes};
  const auto *type =
      llvm::find_if(kSafetensorsTypes, [&](const auto &row) { return row.first == entry.dtype; });
  if (type != std::end(kSafetensorsTypes))
    array.element = type->second;
  else if (!array.float64)
    return createStringError(
        fmt::format("`{}` holds {}, a type that the language lacks", name, entry.dtype));
  if (llvm::Error error = checkLength(array)) return error;
  return array;
}

void Safetensors::put(const std::string &name, const HostTensor &tensor) {
  const auto *type = llvm::find_if(kSafetensorsTypes,
                                   [&](const auto &row) { return row.second == tensor.element(); });
  entries[name] = {
      type->first.str(), tensor.shape(),
      StringRef(reinterpret_cast<const char *>(tensor.data()), tensor.geometry().bytes())};
}

void Safetensors::write(llvm::raw_ostream &out) const {
  // The format allows no gaps, so the sizes with the most factors of two go first: then each
  // tensor is aligned for its type.
  const auto alignment = [](const auto *named) {
    return std::countr_zero(named->second.bytes.size() | kPrefix);
  };
  auto order = llvm::to_vector(llvm::make_pointer_range(entries));
  llvm::sort(order, [&](auto *a, auto *b) {
    return alignment(a) != alignment(b) ? alignment(a) > alignment(b) : a->first < b->first;
  });

  json::Object root;
  int64_t end = 0;
  for (const auto &[name, entry] : llvm::make_pointee_range(order)) {
    const int64_t begin = std::exchange(end, end + entry.bytes.size());
    root[name] = json::Object{{"dtype", entry.dtype},
                              {"shape", json::Array(entry.shape)},
                              {"data_offsets", json::Array{begin, end}}};
  }
  json::Object notes;
  for (const auto &[key, value] : metadata) notes[key] = value;
  if (!notes.empty()) root[kMetadataKey] = std::move(notes);
  std::string header;
  llvm::raw_string_ostream(header) << json::Value(std::move(root));
  header.resize(roundUp(std::ssize(header), kPrefix), ' ');

  llvm::support::endian::write<uint64_t>(out, header.size(), llvm::endianness::little);
  out << header;
  for (const auto *named : order) out << named->second.bytes;
}

} // namespace tkc
