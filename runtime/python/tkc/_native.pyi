from typing import Any, NewType

Handle = NewType("Handle", object)

version: str

def open(
    path: bytes, text: str | None, include: tuple[bytes, ...], arch: str | None, debug: bool, tuning: bytes, /
) -> tuple[Handle, ...]: ...
def call(kernel: Handle, positional: tuple[object, ...], named: dict[str, object], /) -> Any: ...
def tune(
    kernel: Handle,
    positional: tuple[object, ...],
    named: dict[str, object],
    schedules: bool,
    seconds: float,
    /,
) -> str: ...
def signature(kernel: Handle, /) -> tuple[Any, ...]: ...
def result_formulas(
    kernel: Handle, tensors: tuple[tuple[str, tuple[int, ...]] | None, ...], settings: dict[str, str], /
) -> tuple[tuple[str, bool, tuple[Any, ...]], ...]: ...
def standard_library() -> tuple[tuple[str, str], ...]: ...
def add_package_folders(folders: tuple[bytes, ...], /) -> None: ...
