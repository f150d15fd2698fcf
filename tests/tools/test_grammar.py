"""The TextMate grammar keeps up with the compiler's own lists of words."""

import json
import re

import pytest

from environment import ROOT

RULES = json.loads((ROOT / "runtime/editor/tk.tmLanguage.json").read_text())["patterns"]


def scopes(line: str) -> dict[str, str]:
    """As TextMate does it: the earliest match wins, and then the first rule."""
    rules = "|".join(f"(?P<rule{index}>{rule['match']})" for index, rule in enumerate(RULES))
    return {
        match[0]: RULES[int(str(match.lastgroup).removeprefix("rule"))].get("name", "declaration")
        for match in re.finditer(rules, line)
    }


@pytest.mark.parametrize(
    ("source", "pattern", "suffix", "wanted"),
    [
        ("syntax/Tokens.def", r'TK_KEYWORD\(\w+, "(\w+)"', "", ("keyword.", "storage.", "constant.language")),
        ("check/Builtins.cpp", r'\{"(\w+)",', "(", ("support.function",)),
        ("support/ElementType.cpp", r'"([a-z]+\d\w*|bool)"', "", ("support.type",)),
    ],
)
def test_it_knows_each_word(source: str, pattern: str, suffix: str, wanted: tuple[str, ...]) -> None:
    words = re.findall(pattern, (ROOT / "compiler" / source).read_text())
    assert len(words) > 10
    assert [word for word in words if not scopes(word + suffix).get(word, "").startswith(wanted)] == []


def test_a_line() -> None:
    assert scopes('let x2 = f(sum.T, BM, 1.5e-3, 0xFF, "a\\"#") # if') == {
        "let": "storage.type.tk",
        "=": "keyword.operator.tk",
        "f": "entity.name.function.call.tk",
        "T": "variable.other.property.tk",
        "BM": "variable.other.constant.tk",
        "1.5e-3": "constant.numeric.tk",
        "0xFF": "constant.numeric.tk",
        '"a\\"#"': "string.quoted.double.tk",
        "# if": "comment.line.number-sign.tk",
    }
