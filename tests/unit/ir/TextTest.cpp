#include "ir/Text.h"

#include "ir/Builder.h"
#include "ir/Verifier.h"

#include <gmock/gmock.h>
#include <random>

namespace tkc::ir {
namespace {

using testing::HasSubstr;

constexpr std::string_view kEverything = R"ir(kernel sample<BM = 16, ACT = "my f">(
    a: tensor<bf16[?, 16]> unit_axis 1 aligned,
    scale: f32 = 0.5,
    inout s: tensor<e4m3[16, 16]> blocked,
    result c: tensor<f32[?, 16]> = -inf,
) at canonical for sm_90a after hoist {
  %M = extent {axis = 0, offset = 0, parameter = 0} : i32
  %c16 = const 16 : i32
  %a = parameter %M, %c16 {parameter = 0} : tensor<bf16[?, 16]>
  %scale = parameter {parameter = 1} : f32
  %c = parameter %M, %c16 {parameter = 3} : tensor<f32[?, 16]>
  %0 = ceildiv %M, %c16 {wrap} : i32
  grid with warps = 4, cluster = (2, 1) {
    parallel %0 {reverse} (%m: i32) {
      %c0 = const 0 : i32
      %nan = const 0x7fc00001 : f32
      %True = const True : bool
      %acc = splat %scale : f32[16, 16]<reg[2c1 2r8 2c8] lane[4c2 8r1] warp[4*]>
      %acc.1 = for %0, %acc with stages = 3 : f32[16, 16]<reg[2c1 2r8 2c8] lane[4c2 8r1] warp[4*]> (%k: i32, %acc.2: f32[16, 16]<reg[2c1 2r8 2c8] lane[4c2 8r1] warp[4*]>) {
        %1 = load %a, %m, %c0 {dims = [0, 1]} : bf16[16, 16]
        %2 = permute %1 {axes = [1, 0]} : bf16[16, 16]
        %3 = matmul %1, %2 : f32[16, 16]<reg[2c1 2r8 2c8] lane[4c2 8r1] warp[4*]>
        %4 = add %acc.2, %3 : f32[16, 16]<reg[2c1 2r8 2c8] lane[4c2 8r1] warp[4*]>
        yield %4
      }
      %n = while %c0 : i32 (%n.1: i32) {
        %5 = lt %n.1, %M : bool
        condition %5
      } do (%n.2: i32) {
        yield %M
      }
      if %True {
        print %n {text = "n is {}: \"{{\\}}\"\0a"}
        yield
      } else {
        store %c, %m, %c0, %acc.1 {dims = [0, 1]}
        yield
      }
      yield
    }
    yield
  }
}
)ir";

/// What the text prints as once parsed; or its error, as `line:column: text`.
std::string reprint(std::string_view text) {
  Sources sources;
  Diagnostics diagnostics;
  std::string printed;
  for (const auto &kernel : parse(sources.add("test.ir", std::string(text)), diagnostics))
    printed += print(*kernel);
  for (const Diagnostic &error : diagnostics.all())
    printed += std::to_string(error.location.line()) + ":" +
               std::to_string(error.location.file->columnOf(error.location.offset)) + ": " +
               error.text;
  return printed;
}

/// The error for `ops`, which stand in a work item with a few values to use.
std::string errorIn(const std::string &ops) {
  return reprint(R"(kernel k(in: tensor<f32[4]>, result out: tensor<f32[4]>) {
    %i = const 4 : i32
    %in = parameter %i {parameter = 0} : tensor<f32[4]>
    %out = parameter %i {parameter = 1} : tensor<f32[4]>
    grid {
      parallel %i (%item: i32) {
        %f = const 1.0 : f32
        %b = const True : bool
        %t = splat %f : f32[2, 4]
        %row = splat %f : f32[4]
)" + ops + "\n yield\n }\n yield\n }\n}");
}

TEST(Text, PrintsWhatItParsed) {
  EXPECT_EQ(reprint(kEverything), kEverything);
  const std::string twice = std::string(kEverything) + std::string(kEverything);
  EXPECT_EQ(reprint("# Two kernels.\n\n" + twice), twice);
}

TEST(Text, KeepsNamesApart) {
  Kernel kernel;
  kernel.name = "names";
  Builder builder(kernel.body);
  for (const char *name : {"x", "x", "x_1", "", "c7", "9 lives"}) builder.i32(7)->name = name;
  const std::string text = print(kernel);
  for (const char *name : {"%x ", "%x.1 ", "%x_1 ", "%c7 ", "%c7_1 ", "%_9_lives "})
    EXPECT_THAT(text, HasSubstr(name));
  EXPECT_EQ(reprint(text), text);
}

TEST(Text, KeepsASuffixFromLookingLikeAFraction) {
  Kernel kernel;
  kernel.name = "names";
  Builder builder(kernel.body);
  builder.i32(0);
  builder.number(Type::scalar(ElementType::F32), 0.1)->name = "c0";
  const std::string text = print(kernel);
  EXPECT_THAT(text, HasSubstr("%c0.2 = const 0.1 "));
  EXPECT_EQ(reprint(text), text);
}

TEST(Text, PointsAtBadText) {
  EXPECT_EQ(errorIn("%x = frob %f : f32"), "11:6: unknown op `frob`");
  EXPECT_EQ(errorIn("%x = neg %x : f32"), "11:11: `%x` is not defined here");
  EXPECT_EQ(errorIn("%f = neg %f : f32"), "11:2: `%f` is already defined");
  EXPECT_EQ(errorIn("%x = const 128 : i8"), "11:12: expected a value of type i8");
  EXPECT_EQ(errorIn("%x = neg %f {fast} : f32"), "11:14: expected the name of an attribute");
  EXPECT_EQ(errorIn("print {text = \"open}"), "11:21: the text in quotes does not end");
  EXPECT_THAT(errorIn("%x = splat %f : f32[4]<reg[] lane[] warp[]>"),
              HasSubstr("not a valid layout"));
  std::string deep;
  for (int i = 0; i < 100000; ++i) deep += "if %b {\n";
  EXPECT_THAT(errorIn(deep), HasSubstr("blocks nest more than"));
}

TEST(Text, RefusesEveryPrefix) {
  for (size_t length = 1; length + 1 < kEverything.size(); ++length)
    ASSERT_THAT(reprint(kEverything.substr(0, length)), testing::ContainsRegex("^[0-9]+:[0-9]+: "));
}

TEST(Text, RefusesOrKeepsEveryMutation) {
  std::mt19937 random(4);
  for (int trial = 0; trial < 5000; ++trial) {
    std::string text(kEverything);
    const std::string piece = text.substr(random() % text.size(), random() % 4);
    text.replace(random() % text.size(), random() % 4, piece);
    const std::string printed = reprint(text);
    if (printed.starts_with("kernel"))
      ASSERT_EQ(reprint(printed), printed) << text;
    else
      ASSERT_FALSE(printed.empty()) << text;
  }
}

TEST(Verifier, NamesTheBrokenRule) {
  const std::pair<const char *, const char *> cases[] = {
      {"%x = add %f : f32", "`add` has 1 operands, not 2"},
      {"%x = add %f, %i : f32", "`add` has an operand of type i32, not f32"},
      {"%x = add %t, %f : f32[2, 4]", "has an operand of type f32, not f32[2, 4]"},
      {"%x = neg %row : f32[4]<reg[4c1] lane[32*] warp[]>", "has a layout, which tile IR does not"},
      {"%x = exp %i : i32", "`exp` does not take i32"},
      {"%x = mod %f, %f : f32", "`mod` does not take f32"},
      {"%x = lt %f, %f : f32", "`lt` has a result of type f32, not bool"},
      {"%x = select %i, %f, %f : f32", "has an operand of type i32, not bool"},
      {"%x = bitcast %f : i64", "must keep the width"},
      {"%x = const : f32", "needs {bits}"},
      {"%x = splat %f : f32[0]", "malformed type"},
      {"%x = extract %t : f32", "takes a tile of one element"},
      {"%x = iota {axis = 1} : i32[4]", "has an axis out of range"},
      {"%x = broadcast %t : f32[4, 4]", "stretches only extents of 1"},
      {"%x = reshape %t : f32[9]", "must keep the number of elements"},
      {"%x = permute %t {axes = [0, 0]} : f32[2, 2]", "each axis once"},
      {"%x = slice %row {starts = [1], steps = [3]} : f32[2]", "reaches outside the tile"},
      {"%x = insert %row, %t {starts = [0], steps = [1]} : f32[4]", "must keep the rank"},
      {"%x = concat %t, %t {axis = 0} : f32[5, 4]", "of type f32[5, 4], not f32[4, 4]"},
      {"%x = reduce %t {axis = 1, combine = or} : f32[2, 1]", "one of add, min, max"},
      {"%x = argmax %t {axis = 1} : i32[2]", "of type i32[2], not i32[2, 1]"},
      {"%x = scan %row {axis = 0} : f32[4] (%p: f32) {\n yield %p\n }", "two arguments"},
      {"%x = matmul %t, %t : f32[2, 4]", "right operand of type f32[2, 4], not f32[4, 4]"},
      {"%x = scaled %t, %row : f32[2, 4]", "shape to divide"},
      {"%x = load %in {dims = [0]} : f32[4]", "operands that its attributes do not explain"},
      {"%x = load %in, %i {dims = [1]} : f32[4]", "that the tile lacks"},
      {"%x = load %in, %f {dims = [-1]} : f32", "needs integer indices"},
      {"%x = load %in, %i, %b {dims = [0], masked} : f32[4]", "a mask of type bool, not bool[4]"},
      {"store %in, %i, %row {dims = [0]}", "writes to a read-only tensor"},
      {"atomic %out, %i, %row {dims = [0], combine = xor}", "one of add, min, max"},
      {"%x = for %i, %f : f32 (%k: i32, %y: f32) {\n yield %k\n }", "yielded values of type i32"},
      {"while {\n yield\n } do {\n yield\n }", "must end its first block in a condition"},
      {"if %b {\n } else {\n yield\n }", "has a block with no terminator"},
      {"if %b {\n yield\n }", "has 1 blocks, not 2"},
      {"yield", "must end the block of an op"},
      {"print %f {text = \"{{}}\"}", "for each operand"},
      {"require %b", "belongs on the host"},
      {"if %b {\n parallel %i (%j: i32) {\n yield\n }\n yield\n } else {\n yield\n }",
       "belongs directly in a grid"},
  };
  ASSERT_THAT(errorIn(""), testing::StartsWith("kernel"));
  for (const auto &[ops, complaint] : cases) EXPECT_THAT(errorIn(ops), HasSubstr(complaint)) << ops;
}

TEST(Verifier, FindsAUseBeforeItsDefinition) {
  Kernel kernel;
  Builder builder(kernel.body);
  Value *one = builder.i32(1);
  Op *use = builder.elementwise(OpKind::Neg, one)->def();
  EXPECT_FALSE(verify(kernel));
  use->moveBefore(one->def());
  ASSERT_TRUE(verify(kernel));
  EXPECT_EQ(verify(kernel)->op, use);
  EXPECT_THAT(print(kernel), HasSubstr("neg %c1"));
  use->moveAfter(one->def());
}

} // namespace
} // namespace tkc::ir
