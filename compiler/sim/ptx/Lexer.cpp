#include "sim/ptx/Lexer.h"

#include "llvm/ADT/StringExtras.h"

namespace tkc::sim::ptx {
namespace {

bool isNameCharacter(char c) { return llvm::isAlnum(c) || c == '_' || c == '$' || c == '%'; }

size_t wordLength(llvm::StringRef text) {
  size_t length = 0;
  while (length < text.size()) {
    if (isNameCharacter(text[length]) || text[length] == '.')
      ++length;
    else if (text.substr(length).starts_with("::"))
      length += 2;
    else
      break;
  }
  return length;
}

size_t numberLength(llvm::StringRef text) {
  const size_t length = wordLength(text);
  const bool signedExponent = text.take_front(length).contains('.') && length < text.size() &&
                              llvm::toLower(text[length - 1]) == 'e' &&
                              (text[length] == '-' || text[length] == '+');
  return signedExponent ? length + 1 + wordLength(text.substr(length + 1)) : length;
}

} // namespace

void Lexer::skip(size_t length) {
  line += int(rest.take_front(length).count('\n'));
  rest = rest.substr(length);
}

Token Lexer::take(Token::Kind kind, size_t length) {
  const Token token{kind, rest.take_front(length), line};
  rest = rest.substr(length);
  return token;
}

Token Lexer::next() {
  while (true) {
    skip(rest.find_first_not_of(" \t\r\n"));
    if (rest.consume_front("// tk.")) return take(Token::Annotation, rest.find('\n'));
    if (rest.starts_with("//"))
      skip(rest.find('\n'));
    else if (rest.starts_with("/*"))
      skip(std::min(rest.find("*/", 2), rest.size()) + 2);
    else
      break;
  }
  if (rest.empty() || rest[0] == '\0') return {Token::End, "the end of the text", line};
  if (llvm::isDigit(rest[0])) return take(Token::Number, numberLength(rest));
  if (isNameCharacter(rest[0])) return take(Token::Word, wordLength(rest));
  if (rest[0] == '.')
    return take(Token::Directive, 1 + rest.drop_front().take_while(isNameCharacter).size());
  if (!rest.consume_front("\"")) return take(Token::Punctuation, 1);
  const Token string = take(Token::String, rest.find_first_of("\"\n"));
  rest.consume_front("\"");
  return string;
}

} // namespace tkc::sim::ptx
