"""Each link of the manual leads somewhere, and the reference leaves out no function."""

import re

import pytest

from docs.manual import FENCE, PAGES
from environment import ROOT


def prose(page):
    return FENCE.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    headings = re.findall(r"^#+ (.*)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    broken = []
    for link in re.findall(r"\]\(([^)\s]+)", re.sub(r"`[^`\n]*`", "", prose(page))):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if "://" not in link and not (target.exists() and (not anchor or anchor in anchors(target))):
            broken.append(link)
    assert broken == []


def test_the_reference_has_each_function_with_its_parameters_and_each_hint():
    def read(path):
        return (ROOT / path).read_text(encoding="utf-8")

    builtins = re.findall(
        r'^    \{"(\w+)", "([^"]+)", check', read("compiler/check/Builtins.cpp"), re.MULTILINE
    )
    prelude = re.findall(r"^fn ([a-z]\w*)\((.*?)\)", read("stdlib/prelude.tk"), re.MULTILINE)
    calls = [f"`{name}({re.sub(r': [A-Z].*?]', '', parameters)})`" for name, parameters in builtins + prelude]
    calls = [call.removesuffix("...)`") for call in calls]
    hints = [
        f"`{name}`" for name in re.findall(r'^TK_HINT\(\w+, "(\w+)"', read("compiler/ir/Hints.def"), re.M)
    ]
    assert builtins and prelude and hints
    assert [call for call in calls if call not in read("docs/built-ins.md") + read("docs/language.md")] == []
    assert [
        hint for hint in hints if hint not in read("docs/scheduling.md") + read("docs/blackwell.md")
    ] == []
