"""Changes the PTX that one line of CUDA became, inside a library that is already built."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

LOC = re.compile(r"\.loc\s+(\d+) (\d+) (\d+)(?:.*inlined_at (\d+) (\d+) (\d+))?")
FILE = re.compile(r'\.file\s+(\d+) "([^"]*)"')


@dataclass(frozen=True)
class Edit:
    """A substitution in each line of PTX."""

    pattern: str
    replacement: str


def drop(opcode: str) -> Edit:
    return Edit(rf"(@!?%?\w+ )?{re.escape(opcode)}[^;]*;", "")


def change(old: str, new: str) -> Edit:
    return Edit(re.escape(old), new)


def last_operand(opcode: str, value: int) -> Edit:
    return Edit(rf"({re.escape(opcode)}[^;]*[ ,])[%\w]+;", rf"\g<1>{value};")


WAIT = r"(mbarrier\.(?:try|test)_wait\S* p, \[[^\]]*\]), ([%\w]+);"
SKIP_WAIT = Edit(WAIT, "mov.pred p, 1;")
FLIP_PHASE = Edit(WAIT, r"{.reg .b32 other; xor.b32 other, \2, 1; \1, other;}")
FIX_PHASE = Edit(WAIT, r"\1, 0;")
ARRIVE_TWICE = Edit(r"mbarrier\.arrive[^;]*;", r"\g<0> \g<0>")


def flip_descriptor(bits: int) -> Edit:
    """Flips bits of the B descriptor of every wgmma."""
    return Edit(
        r"(wgmma\.mma_async[^;]*), (%rd\d+)(, p[^;]*;)", rf"{{.reg .b64 x; xor.b64 x, \2, {bits}; \1, x\3}}"
    )


def lines_with(ptx: str, source: Path, snippet: str) -> set[tuple[str, str]]:
    """The `.file` number and line number of the source lines that hold `snippet`."""
    number = next(number for number, path in FILE.findall(ptx) if Path(path).name == source.name)
    lines = enumerate(source.read_text().splitlines(), 1)
    return {(number, str(line)) for line, text in lines if snippet in text}


def mutate_ptx(ptx: str, source: Path, snippet: str, edit: Edit) -> str:
    """Edits what came from the lines with `snippet`, or from the calls that were inlined there."""
    wanted = lines_with(ptx, source, snippet)
    selected_at: dict[tuple[str, ...], bool] = {}
    selected, edits, lines = False, 0, []
    for line in ptx.splitlines():
        if loc := LOC.search(line):
            here, caller = loc.groups()[:3], loc.groups()[3:]
            selected = selected_at[here] = (
                here[:2] in wanted or caller[:2] in wanted or selected_at.get(caller, False)
            )
        edited, count = re.subn(edit.pattern, edit.replacement, line) if selected else (line, 0)
        lines.append(edited)
        edits += count
    if not edits:
        raise LookupError(f"no instruction from `{snippet}` matches `{edit.pattern}`")
    return "\n".join(lines)


def mutate(library: Path, source: Path, snippet: str, edit: Edit, to: Path) -> Path:
    """Saves a call of nvcc for each mutant, by overwriting the PTX with text of the same length."""
    image = library.read_bytes()
    start = image.index(b".version ")
    end = image.index(b"\0", start)
    compact = mutate_ptx(image[start:end].decode(), source, snippet, edit).replace(", ", ",").encode()
    assert len(compact) <= end - start
    to.write_bytes(image[:start] + compact.ljust(end - start) + image[end:])
    return to
