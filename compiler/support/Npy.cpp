// NumPy's format: the magic, a version, the header's length, a Python dict, and the elements.
#include "support/Elements.h"
#include "support/TensorFormats.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Endian.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace tkc {
namespace {

using llvm::createStringError;
using llvm::StringRef;

constexpr std::pair<llvm::StringLiteral, ElementType> kNpyTypes[] = {
    {"f4", ElementType::F32}, {"f2", ElementType::F16}, {"i1", ElementType::I8},
    {"u1", ElementType::U8},  {"i2", ElementType::I16}, {"u2", ElementType::U16},
    {"i4", ElementType::I32}, {"u4", ElementType::U32}, {"i8", ElementType::I64},
    {"u8", ElementType::U64}, {"b1", ElementType::Bool}};

StringRef codeOf(ElementType element) {
  for (const auto &[code, type] : kNpyTypes)
    if (type == element) return code;
  return {};
}

llvm::Error unsupported(const std::string &what) {
  return createStringError("it holds " + what +
                           "; save it as float16, float32, float64, an integer type or bool");
}

llvm::Error readType(StringRef descriptor, StoredArray &array) {
  array.bigEndian = descriptor.starts_with(">");
  const StringRef wanted = descriptor.ltrim("<>|=");
  array.float64 = wanted == "f8";
  if (array.float64) return llvm::Error::success();
  for (const auto &[code, type] : kNpyTypes) {
    if (code != wanted) continue;
    array.element = type;
    return llvm::Error::success();
  }
  const char *kind = wanted.starts_with("c")                              ? "complex numbers"
                     : wanted.starts_with("O")                            ? "Python objects"
                     : wanted.starts_with("U") || wanted.starts_with("S") ? "strings"
                     : wanted.starts_with("V") ? "elements of a type that NumPy itself lacks"
                                               : "elements of an unknown type";
  return unsupported(fmt::format("{} ('{}')", kind, descriptor.str()));
}

/// Reads `{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }`.
class HeaderReader {
public:
  explicit HeaderReader(StringRef text) : rest_(text) {}

  llvm::Error read(StoredArray &array) {
    std::optional<StringRef> descriptor;
    bool hasShape = false;
    if (!accept("{")) return malformed("it does not start with `{`");
    while (!accept("}")) {
      const std::optional<StringRef> key = readString();
      if (!key || !accept(":")) return malformed("expected a key or `}`");
      if (*key == "descr") {
        if (accept("[")) return unsupported("records with named fields");
        descriptor = readString();
        if (!descriptor) return malformed("'descr' is not a string");
      } else if (*key == "fortran_order") {
        array.columnMajor = accept("True");
        if (!array.columnMajor && !accept("False"))
          return malformed("'fortran_order' is neither True nor False");
      } else if (*key == "shape" && !std::exchange(hasShape, true)) {
        if (!readShape(array.shape)) return malformed("'shape' is not a tuple of sizes");
      } else {
        return malformed("unexpected key '" + key->str() + "'");
      }
      accept(",");
    }
    if (!descriptor || !hasShape) return malformed(hasShape ? "no 'descr'" : "no 'shape'");
    return readType(*descriptor, array);
  }

private:
  static llvm::Error malformed(const std::string &why) {
    return createStringError("its .npy header is malformed: " + why);
  }

  bool accept(StringRef text) {
    rest_ = rest_.ltrim();
    return rest_.consume_front(text);
  }

  std::optional<StringRef> readString() {
    const StringRef quote = accept("'") ? "'" : accept("\"") ? "\"" : "";
    const StringRef text = rest_.substr(0, rest_.find(quote));
    if (quote.empty() || !llvm::all_of(text, llvm::isPrint)) return std::nullopt;
    rest_ = rest_.drop_front(text.size());
    return rest_.consume_front(quote) ? std::optional(text) : std::nullopt;
  }

  bool readShape(Shape &shape) {
    if (!accept("(")) return false;
    while (!accept(")")) {
      if (rest_.consumeInteger(10, shape.emplace_back()) || shape.back() < 0) return false;
      accept("L"); // Python 2 marked long integers so.
      if (!accept(",")) return accept(")");
    }
    return true;
  }

  StringRef rest_;
};

} // namespace

llvm::Expected<StoredArray> parseNpy(StringRef contents) {
  const auto cutShort = [&] {
    return createStringError(
        fmt::format("it is truncated: it ends inside its header, after {} bytes", contents.size()));
  };
  StringRef rest = contents.substr(kNpyMagic.size());
  if (rest.size() < 2) return cutShort();
  const int version = static_cast<uint8_t>(rest[0]);
  if (version < 1 || version > 3)
    return createStringError(
        fmt::format("it is in version {} of the .npy format; versions 1 to 3 are known", version));
  const size_t prefix = version == 1 ? 4 : 6;
  if (rest.size() < prefix) return cutShort();
  const size_t length = version == 1 ? llvm::support::endian::read16le(rest.data() + 2)
                                     : llvm::support::endian::read32le(rest.data() + 2);
  rest = rest.drop_front(prefix);
  if (rest.size() < length) return cutShort();

  StoredArray array;
  array.bytes = rest.drop_front(length);
  if (llvm::Error error = HeaderReader(rest.take_front(length)).read(array)) return error;
  if (llvm::Error error = checkLength(array)) return error;
  return array;
}

ElementType npyElement(ElementType element) {
  if (isHalfByte(element) && isInteger(element)) return widenedToByte(element);
  return codeOf(element).empty() ? ElementType::F32 : element;
}

std::string npyHeader(ElementType element, const Shape &shape) {
  constexpr int64_t kAlignment = 64, kPrefix = kNpyMagic.size() + 4;
  std::string dict = fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                                 byteWidth(element) == 1 ? '|' : '<', codeOf(element).str(),
                                 fmt::join(shape, ", "), shape.size() == 1 ? "," : "");
  dict.resize(roundUp(kPrefix + std::ssize(dict) + 1, kAlignment) - kPrefix - 1, ' ');
  dict += '\n';
  return kNpyMagic.str() +
         std::string{1, 0, static_cast<char>(dict.size()), static_cast<char>(dict.size() >> 8)} +
         dict;
}

} // namespace tkc
