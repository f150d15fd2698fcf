// The cache, output files, and the report of ptxas.
#include "ir/Builder.h"
#include "toolchain/Cache.h"
#include "toolchain/Folders.h"
#include "toolchain/PtxasReport.h"

#include "llvm/Support/FileSystem.h"

#include <gmock/gmock.h>

#include <utime.h>

namespace tkc::toolchain {
namespace {

namespace fs = llvm::sys::fs;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Optional;

class InFolder : public testing::Test {
protected:
  void SetUp() override { ASSERT_FALSE(fs::createUniqueDirectory("tkc-test", folder_)); }
  void TearDown() override { std::ignore = fs::remove_directories(folder_); }

  std::string path(llvm::StringRef name = "") const { return joinPath(folder_, name); }
  std::string contents(llvm::StringRef name) const { return llvm::cantFail(readFile(path(name))); }
  int fileCount() const {
    int count = 0;
    std::error_code error;
    for (fs::directory_iterator file(folder_, error), end; file != end; file.increment(error))
      ++count;
    return count;
  }

private:
  llvm::SmallString<64> folder_;
};

using CacheTest = InFolder;
using OutputTest = InFolder;

TEST_F(CacheTest, KeepsBinaryParts) {
  const Cache cache(path("new/folder"), 1 << 20);
  const std::string binary("\n\0 12\n", 6);
  EXPECT_EQ(cache.find("key"), std::nullopt);
  cache.store("key", {"7", "", binary});
  EXPECT_THAT(cache.find("key"), Optional(ElementsAre("7", "", binary)));
}

TEST_F(CacheTest, KeysKeepInputsApart) {
  EXPECT_NE(Cache::key({"ab", "c"}), Cache::key({"a", "bc"}));
}

TEST_F(CacheTest, ADamagedEntryIsAMissAndIsReplaced) {
  const Cache cache(path(), 1 << 20);
  cache.store("key", {"some code"});
  const std::string whole = contents("key.tkc-cache");
  for (size_t at = 0; at < whole.size(); ++at) {
    std::string flipped = whole;
    flipped[at] ^= 1;
    for (const std::string &damaged : {flipped, whole.substr(0, at)}) {
      llvm::cantFail(writeFile(path("key.tkc-cache"), damaged));
      ASSERT_EQ(cache.find("key"), std::nullopt) << at;
    }
  }
  cache.store("key", {"some code"});
  EXPECT_THAT(cache.find("key"), Optional(ElementsAre("some code")));
}

TEST_F(CacheTest, DropsWhatWasUsedLongestAgo) {
  const Cache cache(path(), 2500);
  const std::string kilobyte(1000, 'x');
  llvm::cantFail(writeFile(path("not-ours"), kilobyte + kilobyte + kilobyte));
  time_t when = 1000;
  for (const std::string key : {"first", "second"}) {
    cache.store(key, {kilobyte});
    const utimbuf times{when, when};
    utime(path(key + ".tkc-cache").c_str(), &times);
    when += 1000;
  }
  ASSERT_TRUE(cache.find("first"));
  cache.store("third", {kilobyte});
  EXPECT_TRUE(cache.find("first"));
  EXPECT_FALSE(cache.find("second"));
  EXPECT_TRUE(cache.find("third"));
  EXPECT_TRUE(fs::exists(path("not-ours")));
}

TEST_F(CacheTest, AnUnusableFolderIsNoError) {
  llvm::cantFail(writeFile(path("file"), ""));
  const Cache cache(path("file/cache"), 1 << 20);
  cache.store("key", {"code"});
  EXPECT_FALSE(cache.find("key"));
}

TEST_F(OutputTest, NothingChangesUnlessAllCanBeWritten) {
  llvm::cantFail(writeFile(path("old"), "before"));
  {
    OutputFiles files;
    llvm::cantFail(files.add(path("old"), "after"));
    EXPECT_THAT(llvm::toString(files.add(path("missing/new"), "")),
                HasSubstr("there is no folder"));
  }
  EXPECT_EQ(contents("old"), "before");
  EXPECT_EQ(fileCount(), 1);
}

TEST_F(OutputTest, KeepsLinksAndPermissions) {
  llvm::cantFail(writeFile(path("100%"), "before"));
  ASSERT_FALSE(fs::setPermissions(path("100%"), fs::owner_read | fs::owner_write));
  ASSERT_FALSE(fs::create_link(path("100%"), path("link")));
  llvm::cantFail(writeFile(path("link"), "after"));
  EXPECT_EQ(contents("100%"), "after");
  EXPECT_EQ(*fs::getPermissions(path("100%")), fs::owner_read | fs::owner_write);
}

constexpr llvm::StringLiteral kReport =
    "ptxas info    : (C7510) Potential Performance Loss: wgmma.mma_async instructions are "
    "serialized due to insufficient register resources for the wgmma pipeline in function 'slow'\n"
    "ptxas info    : 0 bytes gmem\n"
    "ptxas info    : Compiling entry function 'fine' for 'sm_90a'\n"
    "ptxas info    : Function properties for fine\n"
    "    16 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads\n"
    "ptxas info    : Used 40 registers, used 1 barriers\n"
    "ptxas info    : Compiling entry function 'slow' for 'sm_90a'\n"
    "ptxas info    : Function properties for slow\n"
    "ptxas         .     200 bytes stack frame, 196 bytes spill stores, 312 bytes spill loads\n"
    "ptxas info    : Used 168 registers, used 2 barriers\n";

TEST(PtxasReport, WarnsOnlyAtTheSlowGrid) {
  Sources sources;
  const SourceFile &file = sources.add("k.tk", "grid\ngrid\n");
  ir::Kernel kernel;
  kernel.name = "k";
  kernel.constants = {{"BM", "128"}};
  ir::Builder(kernel.body, {&file, 0}).create(ir::OpKind::Grid)->set(ir::Attr::Symbol, "fine");
  ir::Builder(kernel.body, {&file, 5}).create(ir::OpKind::Grid)->set(ir::Attr::Symbol, "slow");
  Diagnostics diagnostics;
  warnOfSlowCode(kReport, &kernel, diagnostics);

  ASSERT_EQ(diagnostics.all().size(), 2U);
  EXPECT_THAT(render(diagnostics.all()[0]),
              HasSubstr("k.tk:2:1: warning: `k` with BM=128 spills registers: 196 bytes stored and "
                        "312 bytes loaded by each thread [register-spill]"));
  EXPECT_THAT(render(diagnostics.all()[0]), HasSubstr("168 registers"));
  EXPECT_EQ(diagnostics.all()[1].id, "serialised-wgmma");
  EXPECT_THAT(render(diagnostics.all()[1]), HasSubstr("(C7510)"));
}

} // namespace
} // namespace tkc::toolchain
