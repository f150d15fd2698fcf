// Host tensors, and tensor files that are cut short or corrupted. tests/files checks the formats
// against NumPy.
#include "support/TensorFile.h"

#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"

#include <gmock/gmock.h>
#include <random>

namespace tkc {
namespace {

using enum ElementType;
using llvm::cantFail;
using testing::HasSubstr;

HostTensor counting(ElementType element, const Shape &shape, bool blocked = false) {
  const HostTensor tensor = cantFail(HostTensor::allocate(element, shape, blocked));
  uint64_t next = 0;
  forEachOffset(tensor.geometry(), [&](int64_t at) { tensor.setAt(at, wrapTo(++next, element)); });
  return tensor;
}

std::vector<double> valuesOf(const HostTensor &tensor) {
  std::vector<double> values;
  forEachOffset(tensor.geometry(), [&](int64_t at) {
    values.push_back(toDouble(tensor.getAt(at), tensor.element()));
  });
  return values;
}

TEST(HostTensor, PacksE2m1LowHalfFirstInWholeRows) {
  const HostTensor tensor = counting(E2M1, {2, 3});
  ASSERT_EQ(tensor.geometry().bytes(), 4);
  EXPECT_THAT(llvm::ArrayRef(reinterpret_cast<const uint8_t *>(tensor.data()), 4).vec(),
              testing::ElementsAre(0x21, 0x03, 0x54, 0x06));
}

TEST(HostTensor, StoresBlockedScalesAsCublasDoes) {
  const TensorGeometry geometry = TensorGeometry::dense(E4M3, {2, 130, 5}, /*blocked=*/true);
  EXPECT_EQ(geometry.bytes(), 2 * 256 * 8);
  for (int64_t r = 0; r < 130; ++r)
    for (int64_t j = 0; j < 5; ++j)
      ASSERT_EQ(geometry.offset({1, r, j}),
                2048 + (r / 128 * 2 + j / 4) * 512 + r % 32 * 16 + r % 128 / 32 * 4 + j % 4);
  const HostTensor plain = counting(U8, {130, 5});
  EXPECT_EQ(valuesOf(cantFail(plain.copy(U8, /*blocked=*/true))), valuesOf(plain));
}

TEST(HostTensor, BorrowsAnyStrides) {
  int16_t data[] = {1, 2, 3, -4, 5, 6};
  const HostTensor flipped({I16, {3, 2}, {-1, 3}}, data + 2);
  EXPECT_THAT(valuesOf(cantFail(flipped.copy(F32))), testing::ElementsAre(3, 6, 2, 5, 1, -4));
}

TEST(HostTensor, RefusesWhatNoMachineHolds) {
  EXPECT_THAT(toString(HostTensor::allocate(F32, {1 << 30, 1 << 30, 1 << 30}).takeError()),
              HasSubstr("cannot allocate"));
  EXPECT_EQ(cantFail(HostTensor::allocate(F32, {1 << 30, 1 << 30, 1 << 30, 0})).geometry().bytes(),
            0);
}

class TensorFiles : public testing::Test {
protected:
  void SetUp() override { ASSERT_FALSE(llvm::sys::fs::createUniqueDirectory("tkc-test", folder_)); }
  void TearDown() override { EXPECT_FALSE(llvm::sys::fs::remove_directories(folder_)); }

  std::string path(const char *file) const { return (folder_ + "/" + file).str(); }
  std::string contentsOf(const char *file) const {
    return (*llvm::MemoryBuffer::getFile(path(file)))->getBuffer().str();
  }
  llvm::Expected<HostTensor> load(const char *file, const char *name, ElementType element) const {
    llvm::Expected<TensorFile> opened = TensorFile::open(path(file), name);
    return opened ? opened->read(element) : opened.takeError();
  }
  /// The message for a file with these contents; empty if it reads.
  std::string complaintAbout(llvm::StringRef contents) const {
    std::error_code code;
    llvm::raw_fd_ostream(path("bad"), code) << contents;
    return toString(load("bad", "x", F32).takeError());
  }

  llvm::SmallString<128> folder_;
};

TEST_F(TensorFiles, KeepEveryTypeInBothFormats) {
  for (int type = 0; type <= static_cast<int>(Bool); ++type)
    for (const char *file : {"x.npy", "x.safetensors"})
      for (const Shape &shape : {Shape{3, 5}, Shape{0, 2}, Shape{7}}) {
        const auto element = static_cast<ElementType>(type);
        const HostTensor tensor = cantFail(counting(U8, shape).copy(element, shape.size() == 2));
        cantFail(writeTensorFiles({{path(file), "x", tensor}}));
        const HostTensor loaded = cantFail(load(file, "x", element));
        EXPECT_EQ(loaded.shape(), shape);
        EXPECT_EQ(valuesOf(loaded), valuesOf(tensor)) << file << " " << name(element);
      }
}

TEST_F(TensorFiles, NameEveryTruncation) {
  for (const char *file : {"x.npy", "x.safetensors"}) {
    cantFail(writeTensorFiles({{path(file), "x", counting(I16, {2, 3})}}));
    const std::string whole = contentsOf(file);
    EXPECT_EQ(complaintAbout(whole), "");
    for (size_t length = 9; length < whole.size(); ++length)
      EXPECT_THAT(complaintAbout(whole.substr(0, length)), HasSubstr("truncated")) << length;
  }
  EXPECT_THAT(complaintAbout(""), HasSubstr("it is empty"));
  EXPECT_THAT(complaintAbout("1, 2, 3\n"), HasSubstr("neither an .npy nor a .safetensors"));
}

TEST_F(TensorFiles, SurviveCorruptHeaders) {
  std::mt19937 random(3);
  const llvm::StringRef likely = "0123456789-,:()[]{}'\"<>f ";
  for (const char *file : {"x.npy", "x.safetensors"}) {
    cantFail(writeTensorFiles({{path(file), "x", counting(F32, {2, 3})}}));
    const std::string whole = contentsOf(file);
    int refused = 0;
    for (int trial = 0; trial < 500; ++trial) {
      std::string bad = whole;
      bad[random() % 70] =
          trial % 2 ? likely[random() % likely.size()] : static_cast<char>(random());
      const std::string complaint = complaintAbout(bad);
      if (complaint.empty()) continue;
      ++refused;
      EXPECT_THAT(complaint, testing::StartsWith("cannot read `" + path("bad") + "`: "));
    }
    EXPECT_GT(refused, 400) << file;
  }
  const std::string deep = "{\"x\":" + std::string(65531, '[');
  EXPECT_THAT(complaintAbout(std::string("\0\0\1\0\0\0\0\0", 8) + deep),
              HasSubstr("nests too deeply"));
  const auto complaintAboutShape = [&](const std::string &shape) {
    const std::string header = R"({"x":{"dtype":"U8","data_offsets":[0,0],"shape":)" + shape + "}}";
    return complaintAbout(char(header.size()) + std::string(7, 0) + header);
  };
  EXPECT_THAT(complaintAboutShape("[9223372036854775807.5]"), HasSubstr("a number is too large"));
  EXPECT_THAT(complaintAboutShape("[1e999]"), HasSubstr("a number is too large"));
  EXPECT_THAT(complaintAboutShape("[0,4294967296,4294967296]"), HasSubstr("impossible size"));
}

TEST_F(TensorFiles, RefuseValuesThatWouldChange) {
  cantFail(writeTensorFiles(
      {{path("x.npy"), "x", counting(I64, {2, 100})}, {path("y.npy"), "y", counting(F32, {2})}}));
  EXPECT_THAT(toString(load("x.npy", "x", I8).takeError()),
              HasSubstr("element [1, 27] is 128, which does not fit i8"));
  EXPECT_THAT(toString(load("x.npy", "x", Bool).takeError()),
              HasSubstr("is 2, which does not fit"));
  EXPECT_THAT(toString(load("y.npy", "y", I32).takeError()), HasSubstr("it holds floats (f32)"));
}

TEST_F(TensorFiles, AddToASafetensorsFile) {
  const std::string file = path("all.safetensors");
  cantFail(writeTensorFiles({{file, "a", counting(U8, {3})}, {file, "b", counting(I64, {1})}}));
  cantFail(writeTensorFiles({{file, "b", counting(I32, {2})}}));
  EXPECT_THAT(valuesOf(cantFail(load("all.safetensors", "a", U8))), testing::ElementsAre(1, 2, 3));
  EXPECT_THAT(valuesOf(cantFail(load("all.safetensors", "b", I32))), testing::ElementsAre(1, 2));
  EXPECT_THAT(toString(load("all.safetensors", "c", U8).takeError()),
              HasSubstr("no tensor named `c`; it has `a`, `b`"));
}

TEST_F(TensorFiles, StayAsTheyWereAfterAFailure) {
  const HostTensor old = counting(F32, {2}), fresh = counting(F32, {3});
  cantFail(writeTensorFiles({{path("a.npy"), "a", old}}));
  const std::string before = contentsOf("a.npy");
  // This one fails late, when it is converted, after a.npy has been staged.
  const HostTensor vast({BF16, {1 << 30, 1 << 30}, {0, 0}}, old.data());
  for (const auto &[second, why] :
       {std::pair<TensorOutput, const char *>{{path("b.npy"), "b", vast}, "cannot allocate"},
        {{path("missing/b.npy"), "b", fresh}, "there is no folder"},
        {{path("./a.npy"), "b", fresh}, "holds one tensor"}}) {
    EXPECT_THAT(toString(writeTensorFiles({{path("a.npy"), "a", fresh}, second})), HasSubstr(why));
    EXPECT_EQ(contentsOf("a.npy"), before);
  }
  std::error_code code;
  llvm::sys::fs::directory_iterator entry(folder_, code);
  EXPECT_EQ(entry.increment(code), llvm::sys::fs::directory_iterator()) << "a file was left behind";
}

} // namespace
} // namespace tkc
