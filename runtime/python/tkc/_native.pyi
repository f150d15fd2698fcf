from typing import Any, NewType

Handle = NewType("Handle", object)

File = tuple[bytes, bytes, bytes]  # The path that was asked for, the real path and the text.
Described = tuple[tuple[str, tuple[int, ...]] | None, ...]  # Each parameter's element type and shape.

version: str

def open(
    path: bytes,
    text: str | None,
    include: tuple[bytes, ...],
    arch: str | None,
    debug: bool,
    tuning: bytes,
    files: tuple[File, ...] | None,
    /,
) -> tuple[tuple[Handle, ...], tuple[File, ...]]: ...
def call(kernel: Handle, positional: tuple[object, ...], named: dict[str, object], /) -> Any: ...

# These two give `NotImplemented`, and do nothing, for a call that they screen out.
def call_if_stored(kernel: Handle, positional: tuple[object, ...], named: dict[str, object], /) -> Any: ...
def call_if_plain(kernel: Handle, positional: tuple[object, ...], named: dict[str, object], /) -> Any: ...
def tune(
    kernel: Handle,
    positional: tuple[object, ...],
    named: dict[str, object],
    schedules: bool,
    seconds: float,
    /,
) -> str: ...
def signature(kernel: Handle, /) -> tuple[Any, ...]: ...
def implied_values(
    kernel: Handle, tensors: Described, settings: dict[str, str], ordinal: int, /
) -> tuple[tuple[str, Any], ...]: ...
def result_formulas(
    kernel: Handle, tensors: Described, settings: dict[str, str], ordinal: int, /
) -> tuple[tuple[str, bool, tuple[Any, ...]], ...]: ...
def standard_library() -> tuple[tuple[str, str], ...]: ...
def add_package_folders(folders: tuple[bytes, ...], /) -> None: ...
def before_fork() -> None: ...
def after_fork_in_parent() -> None: ...
def after_fork_in_child() -> None: ...
