from typing import Any, NewType

Handle = NewType("Handle", object)

File = tuple[bytes, bytes, bytes]  # The path that was asked for, the real path and the text.
Described = tuple[tuple[str, tuple[int, ...]] | None, ...]  # Each parameter's element type and shape.

version: str

class Callable:
    """It launches a plain call itself, and hands any other to its subclass's `_call_in_sight`."""

    _handle: Handle
    def __call__(self, /, *arguments: object, **keywords: object) -> Any: ...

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

# It gives `NotImplemented`, and does nothing, for a call with a lazy tensor.
def call_if_stored(kernel: Handle, positional: tuple[object, ...], named: dict[str, object], /) -> Any: ...
def call_in_group(
    kernel: Handle, positional: tuple[object, ...], named: dict[str, object], group: object, /
) -> Any: ...
def describe_failure(word: int, /) -> str: ...
def are_idle(probes: tuple[tuple[object, object], ...], /) -> bool: ...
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

# It gives the forward and the backward kernel; for each parameter of the second, "value", "given" or
# "wanted", and a position among those of the first; and whether the program overrides derivatives.
def derive(
    kernel: Handle,
    tensors: Described,
    settings: dict[str, str],
    ordinal: int,
    inputs: tuple[bytes, ...],
    outputs: tuple[bytes, ...],
    deterministic: bool,
    /,
) -> tuple[tuple[Handle, Handle], tuple[tuple[str, int], ...], bool, tuple[int, ...] | None]: ...

# The tensors in `named` are placeholders. The first gives each result's element type and shape, and the
# extents. The second gives XLA's target, the call's key, and the workspace's size in bytes.
def outline(
    kernel: Handle, named: dict[str, object], ordinal: int, /
) -> tuple[tuple[tuple[str, tuple[int, ...]], ...], tuple[tuple[str, int], ...]]: ...
def stage(
    kernel: Handle, named: dict[str, object], ordinal: int, identity: str, /
) -> tuple[str, str, int]: ...
def xla_targets() -> tuple[tuple[str, object, str], ...]: ...
def standard_library() -> tuple[tuple[str, str], ...]: ...
def add_package_folders(folders: tuple[bytes, ...], /) -> None: ...
def before_fork() -> None: ...
def after_fork_in_parent() -> None: ...
def after_fork_in_child() -> None: ...
