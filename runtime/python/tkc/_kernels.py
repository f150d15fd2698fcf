"""Loading programs, and calling their kernels."""

from __future__ import annotations

import functools
import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from . import _native
from ._errors import ArgumentError
from ._libraries import is_jax_device, jax_comes_first
from ._signature import Parameter, Signature

if TYPE_CHECKING:
    from torch.distributed import ProcessGroup

    from ._operators import Operator

Path = str | os.PathLike[str]

# NVIDIA's wheels lie beside the other packages, whether or not their environment is activated.
_native.add_package_folders(tuple(os.fsencode(folder) for folder in sys.path if os.path.isabs(folder)))
os.register_at_fork(
    before=_native.before_fork,
    after_in_parent=_native.after_fork_in_parent,
    after_in_child=_native.after_fork_in_child,
)


class _Origin(NamedTuple):
    path: bytes
    text: str | None
    include: tuple[bytes, ...]
    arch: str | None
    debug: bool
    tuning: bytes  # The tuning file; empty for none.
    files: tuple[_native.File, ...] | None = None  # All that loading read, which a pickle takes along.


class Kernel(_native.Callable):
    """One kernel of a program. It is compiled for each set of constants when that is first called.

    A call runs the kernel where its tensors are, and gives its result, or a tuple of several. A keyword names
    a parameter, a constant, a `tune` choice, an extent, or a result to write in place. `device` says where a
    kernel that takes no tensor runs.
    """

    __slots__ = ("__weakref__", "_operators", "_origin", "_traced", "signature")

    def __init__(self, handle: _native.Handle, origin: _Origin) -> None:
        name, declared, constants, tuned, extents = _native.signature(handle)
        both = [Parameter(*fields) for fields in declared]
        parameters = tuple(each for each in both if each.direction != "result")
        self.signature = Signature(
            name, parameters, tuple(both[len(parameters) :]), constants, tuned, extents
        )
        self._handle, self._origin = handle, origin
        self._operators: dict[tuple[str, ...], Operator] = {}  # For the calls that PyTorch has to see.
        self._traced: Callable[..., Any] | None = None

    def _call_in_sight(self, arguments: tuple[object, ...], keywords: dict[str, object]) -> Any:
        if "jax" in sys.modules:
            values = self.signature.named(arguments, keywords)
            tensors = (values.get(each.name) for each in self.signature.tensors)
            if is_jax_device(values.get("device")) or jax_comes_first(tensors):
                from . import _jax

                return _jax.call(self, values)
        if "torch" not in sys.modules:
            return _native.call(self._handle, arguments, keywords)
        from . import _plain_calls

        return _plain_calls.call_in_sight(self, arguments, keywords)

    def _launch(self, /, *arguments: object, **keywords: object) -> Any:
        """The call within an operator, which has told PyTorch all that it needs to know."""
        output = _native.call_if_stored(self._handle, arguments, keywords)
        if output is NotImplemented:
            from . import _plain_calls

            return _plain_calls.call_with_copies(self, arguments, keywords)
        return output

    def __getitem__(self, grid: object) -> NoReturn:
        raise TypeError(
            f"a kernel's `grid` sets its launch, so call it directly: `{self.signature.name}(...)`"
        )

    def tune(
        self, /, *arguments: object, schedules: bool = True, seconds: float | None = None, **keywords: object
    ) -> dict[str, Any]:
        """Times the `tune` choices of this call on its GPU, and hints too if `schedules`. No tensor changes.

        Later calls of the same shapes use the winner, which also goes into the program's tuning file if it
        has one. Gives that entry. No more schedules are compiled after `seconds`.
        """
        line = _native.tune(self._handle, arguments, keywords, schedules, seconds or 0)
        return dict(json.loads(line))

    def __repr__(self) -> str:
        return f"<tkc.Kernel {self.signature}>"

    def __reduce__(self) -> tuple[object, ...]:
        return Kernels.__getitem__, (_Reopened(self._origin), self.signature.name)

    def __deepcopy__(self, memo: object) -> Kernel:
        return self


def _traced_call(kernel: Kernel) -> Callable[..., Any]:
    if kernel._traced is None:
        from . import _plain_calls

        kernel._traced = _plain_calls.TracedCall(kernel)
    return kernel._traced


# `torch.compile` cannot follow a `__call__` that is written in C. These two, the marks of
# `torch.jit.script_if_tracing`, give it a function to trace instead, at no cost to other calls.
setattr(Kernel, "__script_if_tracing_wrapper", True)
setattr(Kernel, "__original_fn", property(_traced_call))


class _Reopened:
    """Becomes the program's `Kernels` when it is unpickled."""

    def __init__(self, origin: _Origin) -> None:
        self.origin = origin

    def __reduce__(self) -> tuple[object, ...]:
        return _open, (self.origin,)


class Kernels:
    """A program's kernels, by attribute or by name."""

    def __init__(self, kernels: Iterable[Kernel]) -> None:
        vars(self).update({kernel.signature.name: kernel for kernel in kernels})

    def __getattr__(self, name: str) -> Kernel:
        raise AttributeError(self.__missing(name))

    def __getitem__(self, name: str) -> Kernel:
        if name not in vars(self):
            raise KeyError(self.__missing(name))
        kernel: Kernel = vars(self)[name]
        return kernel

    def __iter__(self) -> Iterator[str]:
        return iter(vars(self))

    def __len__(self) -> int:
        return len(vars(self))

    def __repr__(self) -> str:
        return f"<tkc.Kernels {', '.join(self)}>"

    def __missing(self, name: str) -> str:
        return f"the program has no kernel `{name}`; it has {', '.join(self) or 'none'}"


def _make_kernel(handle: _native.Handle, origin: _Origin, group: ProcessGroup | None) -> Kernel:
    kernel = Kernel(handle, origin)
    if group is None and not kernel.signature.has_slices:
        return kernel
    from ._ranks import RankKernel

    if group is None:
        return RankKernel(handle, origin, None)
    from ._groups import group_of  # It imports PyTorch.

    return RankKernel(handle, origin, group_of(group))


def _open(origin: _Origin, group: ProcessGroup | None = None) -> Kernels:
    handles, files = _native.open(*origin)
    origin = origin._replace(files=files)
    return Kernels(_make_kernel(handle, origin, group) for handle in handles)


def _folders(include: Path | Iterable[Path]) -> tuple[bytes, ...]:
    return tuple(map(os.fsencode, [include] if isinstance(include, str | os.PathLike) else include))


def _tuning_file(path: Path | None) -> bytes:
    return os.fsencode(os.path.abspath(path)) if path else b""


def load(
    path: Path,
    *,
    include: Path | Iterable[Path] = (),
    arch: str | None = None,
    debug: bool = False,
    tuning: Path | bool = True,
    group: ProcessGroup | None = None,
) -> Kernels:
    """Reads a .tk file and its imports, as they are now.

    `include` has the folders to look for imports in. `arch` overrides the target that suits the GPU.
    `debug` keeps `print` and `assert` in compiled code. `tuning` names a tuning file in place of the one
    beside the program; with False there is none. The processes of `group` call each kernel together.
    """
    if isinstance(tuning, bool):
        tuning = os.path.splitext(path)[0] + ".tuning.jsonl" if tuning else ""
    return _open(
        _Origin(os.fsencode(path), None, _folders(include), arch, debug, _tuning_file(tuning)), group
    )


def compile(
    source: str,
    *,
    name: Path = "<source>",
    include: Path | Iterable[Path] = (),
    arch: str | None = None,
    debug: bool = False,
    tuning: Path | None = None,
    group: ProcessGroup | None = None,
) -> Kernels:
    """As `load`, for a program's text. `name` stands for its path: in messages, and to find imports."""
    return _open(
        _Origin(os.fsencode(name), source, _folders(include), arch, debug, _tuning_file(tuning)), group
    )


def library(name: str, *, group: ProcessGroup | None = None) -> Kernels:
    """The kernels of one file of the standard library, such as "attention". `tkc.ops` calls the same ones.

    Their tuning file is the one that TKC_LIBRARY_TUNING names, if any.
    """
    stem = name.removesuffix(".tk")
    return _library(stem) if group is None else _open_library(stem, group)


@functools.cache
def _library(stem: str) -> Kernels:
    return _open_library(stem, None)


def _open_library(stem: str, group: ProcessGroup | None) -> Kernels:
    files = {path.removesuffix(".tk"): text for path, text in _native.standard_library()}
    if stem not in files:
        raise ArgumentError(f"the library has no `{stem}`; it has {', '.join(files)}")
    return compile(
        files[stem], name=f"<stdlib>/{stem}.tk", tuning=os.environ.get("TKC_LIBRARY_TUNING"), group=group
    )
