"""What a kernel declares."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True)
class Parameter:
    name: str
    direction: Literal["in", "inout", "result"]
    element: str  # As written: "bf16", or a constant such as "F".
    extents: tuple[str, ...]  # As written. A scalar has none.
    has_default: bool  # It may be left out; or, for a result, it is filled first.
    constant_axes: tuple[int, ...]  # The axes whose sizes may decide a `<>` constant.
    across: bool = False  # Its first axis has a slice on each rank.

    @property
    def is_tensor(self) -> bool:
        return bool(self.extents)

    def __str__(self) -> str:
        shape = f"[{', '.join(self.extents)}]" if self.extents else ""
        shape += " across" if self.across else ""
        default = " = ..." if self.has_default else ""
        return f"{'inout ' if self.direction == 'inout' else ''}{self.name}: {self.element}{shape}{default}"


@dataclass(frozen=True)
class Signature:
    name: str
    parameters: tuple[Parameter, ...]
    results: tuple[Parameter, ...]
    constants: tuple[str, ...]  # Those in `<>`.
    tuned: tuple[str, ...]
    extents: tuple[str, ...]  # Those known only at run time.

    @functools.cached_property
    def keywords(self) -> frozenset[str]:
        """All that a call may name."""
        declared = (each.name for each in (*self.parameters, *self.results))
        return frozenset((*declared, *self.constants, *self.tuned, *self.extents, "device"))

    @property
    def tensors(self) -> tuple[Parameter, ...]:
        """Among the parameters and the results."""
        return tuple(each for each in (*self.parameters, *self.results) if each.is_tensor)

    @property
    def has_slices(self) -> bool:
        """Whether a parameter or a result lies across ranks."""
        return any(each.across for each in (*self.parameters, *self.results))

    def named(self, arguments: Sequence[object], keywords: Mapping[str, object]) -> dict[str, Any]:
        """A call's arguments, all by name."""
        return {**dict(zip((each.name for each in self.parameters), arguments)), **keywords}

    def packed(self, results: Sequence[Any]) -> Any:
        """As a call gives them: None, the only one, or a tuple."""
        return tuple(results) if len(self.results) > 1 else results[0] if self.results else None

    def unpacked(self, output: Any) -> tuple[Any, ...]:
        return tuple(output) if len(self.results) > 1 else (output,) if self.results else ()

    def __str__(self) -> str:
        constants = f"<{', '.join(self.constants)}>" if self.constants else ""
        results = f" -> ({', '.join(map(str, self.results))})" if self.results else ""
        return f"{self.name}{constants}({', '.join(map(str, self.parameters))}){results}"
