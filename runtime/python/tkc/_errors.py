"""What goes wrong, as exceptions and warnings."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Diagnostic:
    """One message of the compiler. As a string, it has the source line, a caret, notes and advice."""

    severity: str  # "error" or "warning"
    id: str  # Such as "wrong-shape"; may be empty.
    text: str
    file: str | None
    line: int  # From 1, like the column; 0 if there is no place.
    column: int
    rendered: str

    def __str__(self) -> str:
        return self.rendered.rstrip()


class Error(RuntimeError):
    """The base of tkc's exceptions."""

    def __init__(self, message: str, diagnostics: Iterable[Diagnostic] = ()) -> None:
        super().__init__(message)
        self.diagnostics = tuple(diagnostics)


class CompileError(Error):
    """The program cannot be read, is wrong or does not fit the GPU; or the toolkit is missing."""


class InternalError(CompileError):
    """A bug in tkc, not in the program."""


class ArgumentError(Error, ValueError, TypeError):
    """The arguments do not suit the kernel. Nothing ran."""


class RunError(Error):
    """The interpreter or the simulator found a fault, or the driver refused a launch."""


class GroupError(RunError):
    """A rank did not make the call, made another, or cannot be reached."""


class GradientError(Error, NotImplementedError):
    """Autograd asked for a derivative that tkc does not have."""


class KernelWarning(UserWarning):
    """A warning of the compiler, such as one about spilled registers."""
