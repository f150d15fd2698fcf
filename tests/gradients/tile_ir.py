"""Reads the IR text that `tkc --emit ir` prints, at the tile level."""

from __future__ import annotations

import ast
import re
from dataclasses import dataclass, field

_TYPE = re.compile(r"(\w+)(?:\[([^\]]*)\])?")
_OP = re.compile(
    r"(?:(?P<results>%[^=]*) = )?(?P<kind>\w+)(?P<operands> (?!with )[^{:(]*?)?"
    r"(?: \{(?P<attributes>\w.*?)\})?"
    r"(?: with [^:]*?)?(?: : (?P<types>[^(]*?))?(?: \((?P<arguments>%.*)\))?(?P<opens> \{)?"
)
_ATTRIBUTE = re.compile(r'(\w+)(?: = ("(?:[^"\\]|\\.)*"|\[[^\]]*\]|[^,]+))?')


@dataclass(frozen=True)
class Type:
    element: str
    shape: tuple[int | None, ...]  # None is an extent that is known only at run time.


@dataclass
class Block:
    arguments: list[str] = field(default_factory=list)
    types: list[Type] = field(default_factory=list)
    ops: list[Op] = field(default_factory=list)


@dataclass
class Op:
    kind: str
    results: list[str]
    operands: list[str]  # For a constant, its value.
    attributes: dict
    types: list[Type]
    blocks: list[Block] = field(default_factory=list)


@dataclass(frozen=True)
class Parameter:
    name: str
    direction: str  # "in", "inout" or "result"
    type: Type
    initial: str | None


@dataclass
class Kernel:
    name: str
    parameters: list[Parameter] = field(default_factory=list)
    body: Block = field(default_factory=Block)

    @property
    def extents(self):
        return [op.results[0][1:] for op in self.body.ops if op.kind == "extent"]


def _types(text):
    return [
        Type(element, tuple(None if each == "?" else int(each) for each in shape.split(", ") if each))
        for element, shape in _TYPE.findall(text.replace("tensor<", ""))
    ]


def _names(text):
    return re.findall(r"%[^\s,:]+", text or "")


def _block(arguments):
    return Block(_names(arguments), _types(re.sub(r"%[^:]*:|else|do ", "", arguments or "")))


def _op(line):
    parts = _OP.fullmatch(line)
    attributes = {
        name: ast.literal_eval(value) if value and name != "text" else True
        for name, value in _ATTRIBUTE.findall(parts["attributes"] or "")
    }
    operands = [each.strip() for each in (parts["operands"] or "").split(",") if each.strip()]
    op = Op(parts["kind"], _names(parts["results"]), operands, attributes, _types(parts["types"] or ""))
    if parts["opens"]:
        op.blocks.append(_block(parts["arguments"]))
    return op


def parse(text):
    """The first choice of each kernel, in order."""
    kernels, open_ops = {}, None
    for line in map(str.strip, text.splitlines()):
        if open_ops is None:
            if line.startswith("kernel "):
                kernel = Kernel(re.match(r"kernel (\w+)", line)[1])
                kernels.setdefault(kernel.name, kernel)
            elif declared := re.fullmatch(r"(?:(inout|result) )?(\w+): ([^=]*?)(?: = (.*))?,", line):
                direction, name, written, initial = declared.groups()
                kernel.parameters.append(Parameter(name, direction or "in", _types(written)[0], initial))
            if line.endswith("{"):
                open_ops = []
        elif line == "}":
            open_ops = open_ops[:-1] if open_ops else None
        elif line.startswith("}"):
            open_ops[-1].blocks.append(_block(line))
        elif line:
            op = _op(line)
            (open_ops[-1].blocks[-1] if open_ops else kernel.body).ops.append(op)
            open_ops += [op] if op.blocks else []
    return list(kernels.values())
