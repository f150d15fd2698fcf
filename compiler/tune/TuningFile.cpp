#include "tune/TuningFile.h"

#include "ir/Text.h"
#include "support/Failure.h"
#include "support/Files.h"
#include "support/Json.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/xxhash.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace tkc::tune {
namespace {

namespace json = llvm::json;

constexpr int64_t kVersion = 1;
constexpr size_t kFields = 13;

std::string spell(ir::TensorFacts facts) {
  if (facts.unitAxis < 0) return "strided";
  return fmt::format("{} {}", facts.aligned ? "aligned" : "dense", facts.unitAxis);
}

std::optional<ir::TensorFacts> parseFacts(llvm::StringRef text) {
  if (text == "strided") return ir::TensorFacts();
  const auto [word, number] = text.split(' ');
  ir::TensorFacts facts{.aligned = word == "aligned"};
  if ((!facts.aligned && word != "dense") || number.getAsInteger(10, facts.unitAxis) ||
      facts.unitAxis < 0)
    return std::nullopt;
  return facts;
}

std::string spell(const HintSetting &hint) {
  std::vector<std::string> texts;
  for (const int64_t value : hint.values)
    texts.push_back(!hint.takesFlags() ? std::to_string(value) : value ? "true" : "false");
  return texts.size() == 1 ? texts.front() : fmt::format("[{}]", fmt::join(texts, ", "));
}

bool parseHints(const json::Object *object, HintSettings &hints) {
  if (!object) return false;
  for (const auto &[name, value] : *object) {
    std::optional<HintSetting> hint = HintSetting::named(name);
    if (!hint) return false;
    const json::Array *several = value.getAsArray();
    for (const json::Value &element :
         several ? llvm::ArrayRef(several->data(), several->size()) : llvm::ArrayRef(value)) {
      const std::optional<int64_t> number = hint->takesFlags()
                                                ? std::optional<int64_t>(element.getAsBoolean())
                                                : element.getAsInteger();
      if (!number) return false;
      hint->values.push_back(*number);
    }
    hints = with(std::move(hints), *hint);
  }
  return true;
}

/// A field that this version does not know might narrow where the entry holds, so all must be
/// known.
std::optional<TuningEntry> parseEntry(const json::Value &value) {
  TuningEntry entry;
  TuningCase &measured = entry.measured;
  std::map<std::string, std::string> tensors;
  json::Path::Root root;
  json::ObjectMapper fields(value, root);
  const json::Object &object = *value.getAsObject();
  if (object.getInteger("version") != kVersion || object.size() != kFields ||
      !fields.map("kernel", measured.kernel) || !fields.map("arch", measured.arch) ||
      !fields.map("card", measured.card) || !fields.map("sms", measured.sms) ||
      !fields.map("constants", measured.constants) || !fields.map("sizes", measured.sizes) ||
      !fields.map("tensors", tensors) || !fields.map("choice", entry.choice) ||
      !parseHints(object.getObject("hints"), entry.hints) ||
      !fields.map("program", entry.program) || !fields.map("us", entry.microseconds) ||
      !fields.map("untuned_us", entry.untunedMicroseconds))
    return std::nullopt;
  for (const auto &[name, text] : tensors) {
    const std::optional<ir::TensorFacts> facts = parseFacts(text);
    if (!facts) return std::nullopt;
    measured.tensors[name] = *facts;
  }
  return entry;
}

struct Line {
  llvm::StringRef text;
  bool damaged = false;
  std::optional<TuningEntry> entry;
};

/// Without the empty ones.
std::vector<Line> parseLines(llvm::StringRef text) {
  std::vector<Line> lines;
  text.consume_front("\xEF\xBB\xBF"); // Some editors add a byte-order mark.
  while (!text.empty()) {
    Line line;
    std::tie(line.text, text) = text.split('\n');
    if (line.text.trim().empty()) continue;
    const std::optional<json::Value> value = llvm::expectedToOptional(parseJson(line.text));
    line.damaged = !value || !value->getAsObject() || !value->getAsObject()->get("version");
    if (!line.damaged) line.entry = parseEntry(*value);
    lines.push_back(std::move(line));
  }
  return lines;
}

llvm::Expected<std::string> readIfPresent(const std::string &path) {
  if (isStream(path)) return usageError(fmt::format("`{}` cannot be a tuning file", path));
  return llvm::sys::fs::exists(path) ? readFile(path) : "";
}

/// It may be some other file, named by mistake, or hold a merge conflict.
llvm::Error refuseDamage(const std::string &path, llvm::StringRef text,
                         llvm::ArrayRef<Line> lines) {
  for (const Line &line : lines)
    if (line.damaged)
      return failure(fmt::format("line {} of `{}` is not a tuning entry, so the file is left alone",
                                 text.take_front(line.text.data() - text.data()).count('\n') + 1,
                                 path),
                     "mend or delete that line, or name another file with `--tuning`");
  return llvm::Error::success();
}

} // namespace

JsonLine hintsAsJson(const HintSettings &hints) {
  JsonLine object;
  for (const HintSetting &hint : hints) object.addRaw(hint.name(), spell(hint));
  return object;
}

std::string TuningEntry::json() const {
  JsonLine tensors;
  for (const auto &[name, facts] : measured.tensors) tensors.add(name, spell(facts));
  return JsonLine()
      .add("version", kVersion)
      .add("kernel", measured.kernel)
      .add("arch", measured.arch)
      .add("card", measured.card)
      .add("sms", measured.sms)
      .add("constants", JsonLine::of(measured.constants))
      .add("sizes", JsonLine::of(measured.sizes))
      .add("tensors", tensors)
      .add("choice", JsonLine::of(choice))
      .add("hints", hintsAsJson(hints))
      .add("program", program)
      .addFixed("us", microseconds, 2)
      .addFixed("untuned_us", untunedMicroseconds, 2)
      .str();
}

std::string fingerprint(const ir::Kernel &kernel) {
  const std::unique_ptr<ir::Kernel> copy = kernel.clone();
  ir::walk(copy->body, [](ir::Op &op) {
    op.unset(ir::Attr::Variable);
    if (op.is(ir::OpKind::Extent)) return;
    for (ir::Value *result : op.results()) result->name.clear();
    for (const ir::Block *block : op.blocks())
      for (ir::Value *argument : block->arguments()) argument->name.clear();
  });
  return fmt::format("{:016x}", llvm::xxh3_64bits(ir::print(*copy)));
}

std::string tuningPathFor(llvm::StringRef program) {
  llvm::SmallString<128> path(program);
  llvm::sys::path::replace_extension(path, ".tuning.jsonl");
  return std::string(path);
}

llvm::Expected<std::vector<TuningEntry>> readTuningFile(const std::string &path, Sources &sources,
                                                        Diagnostics &diagnostics) {
  llvm::Expected<std::string> text = readIfPresent(path);
  if (!text) return text.takeError();
  std::vector<TuningEntry> entries;
  if (text->empty()) return entries;
  const SourceFile &file = sources.add(path, std::move(*text));
  bool warned = false;
  for (Line &line : parseLines(file.text())) {
    const Location where{&file, static_cast<uint32_t>(line.text.data() - file.text().data()), 1};
    if (line.entry)
      entries.emplace_back(std::move(*line.entry)).location = where;
    else if (!line.damaged)
      diagnostics.remark(where, "tuning-unknown", "this version of tkc cannot use this entry");
    else if (!std::exchange(warned, true))
      diagnostics.warning(where, "tuning-damaged", "this line is not a tuning entry")
          .help("mend or delete it; the file's other entries are used");
  }
  return entries;
}

llvm::Error checkTuningFile(const std::string &path) {
  llvm::Expected<std::string> text = readIfPresent(path);
  if (!text) return text.takeError();
  if (llvm::Error error = refuseDamage(path, *text, parseLines(*text))) return error;
  return OutputFiles::checkWritable(path);
}

llvm::Error storeTuningEntry(const std::string &path, const TuningEntry &entry) {
  const UpdateLock lock(path);
  llvm::Expected<std::string> before = readIfPresent(path);
  if (!before) return before.takeError();
  std::vector<Line> lines = parseLines(*before);
  if (llvm::Error error = refuseDamage(path, *before, lines)) return error;
  llvm::erase_if(lines, [&](const Line &line) {
    return line.entry && line.entry->measured == entry.measured;
  });
  // In order, so that the file does not depend on which case was tuned first.
  const std::string added = entry.json();
  lines.insert(
      llvm::find_if(lines, [&](const Line &line) { return line.text.compare_numeric(added) > 0; }),
      Line{added});
  std::string after;
  for (const Line &line : lines) after += line.text.str() + '\n';
  return after == *before ? llvm::Error::success() : writeFile(path, after);
}

} // namespace tkc::tune
