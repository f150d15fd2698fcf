#include "support/Diagnostics.h"

#include <gmock/gmock.h>

namespace tkc {
namespace {

using testing::HasSubstr;
using testing::Not;

Location find(const SourceFile &file, std::string_view text, const Location *caller = nullptr) {
  return {&file, static_cast<uint32_t>(file.text().find(text)), static_cast<uint32_t>(text.size()),
          caller};
}

TEST(SourceFile, ReadsEveryLineEnding) {
  const SourceFile file("a.tk", "\xEF\xBB\xBFone\r\ntwo\rthree\nfour");
  int line = 0;
  for (const std::string_view text : {"one", "two", "three", "four"}) {
    EXPECT_EQ(find(file, text).line(), ++line);
    EXPECT_EQ(file.columnOf(find(file, text).offset), 1);
    EXPECT_EQ(file.lineText(line), text);
  }
}

TEST(Render, ShowsThePlaceTheCallsTheNotesAndTheFix) {
  const SourceFile file("a.tk", "fn f(x) = x + y\nlet z = f(1)\n");
  const Location call = find(file, "f(1)");
  Diagnostics diagnostics;
  diagnostics.error(find(file, "x + y", &call), "an-id", "wrong").note("because").help("mend it");
  EXPECT_EQ(render(diagnostics.all().front()), "a.tk:1:11: error: wrong [an-id]\n"
                                               "    1 | fn f(x) = x + y\n"
                                               "      |           ^~~~~\n"
                                               "a.tk:2:9: note: called from here\n"
                                               "    2 | let z = f(1)\n"
                                               "      |         ^~~~\n"
                                               "note: because\n"
                                               "help: mend it\n");
}

TEST(Render, KeepsTheCaretUnderItsTextPastTabsAndWideCharacters) {
  const SourceFile file("a.tk", "\t\"é漢\" x");
  EXPECT_EQ(render({Severity::Warning, find(file, "x"), "id", "text"}),
            "a.tk:1:7: warning: text [id]\n"
            "    1 |     \"é漢\" x\n"
            "      |           ^\n");
}

TEST(Render, SendsNoControlCharactersToTheTerminal) {
  const SourceFile file("a.tk", "\x1b[2J \xFF x");
  const std::string text = render({Severity::Error, find(file, "x"), "id", "text"});
  EXPECT_THAT(text, Not(HasSubstr("\x1b")));
  EXPECT_THAT(text, Not(HasSubstr("\xFF")));
}

TEST(Render, CutsALongLineAndALongChainOfCalls) {
  const SourceFile file("a.tk", std::string(100'000, 'a') + "X" + std::string(100'000, 'b'));
  Sources sources;
  Location where = find(file, "X");
  for (int i = 0; i < 100; ++i) where = find(file, "X", sources.keep(where));
  const std::string text = render({Severity::Error, where, "id", "text"});
  EXPECT_THAT(text, HasSubstr("aXb"));
  EXPECT_THAT(text, HasSubstr("by way of 90 more calls"));
  EXPECT_LT(text.size(), 10'000U);
}

} // namespace
} // namespace tkc
