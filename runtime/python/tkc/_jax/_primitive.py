"""A kernel's call as one of JAX's primitives: its shapes, its custom call in XLA, and its rule for `vmap`."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import jax
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

from .. import _native
from .._bridge import simulation
from .._kernels import Kernel
from .._libraries import HOST, Placeholder, numpy_dtype

Arrays = dict[str, Any]  # By their names in the kernel.

for _name, _handler, _platform in _native.xla_targets():
    jax.ffi.register_ffi_target(_name, _handler, platform=_platform)


def _first_gpu() -> int:
    """The process's GPUs are taken to be alike. Without JAX's plugin, a function can still be lowered."""
    try:
        return int(jax.local_devices(backend="cuda")[0].local_hardware_id)
    except RuntimeError:
        return 0


def expected_ordinal() -> int:
    """A trace does not know where it will run, but a kernel's constants may depend on `arch`."""
    return _first_gpu() if jax.default_backend() == "gpu" else HOST


@dataclasses.dataclass(frozen=True, repr=False)
class Call:
    """All of a call but its arrays."""

    kernel: Kernel
    lineage: tuple[object, ...]  # What tells a derived kernel from the others of its program.
    tensors: tuple[str, ...]  # The names of those that are given, in the kernel's order.
    # The scalars, constants and extents. They compare as text, in which -0.0 is not 0.0.
    others: Mapping[str, Any] = dataclasses.field(compare=False)
    spelled: str
    simulation: object  # It keeps JAX from reusing what it has compiled for the interpreter.

    @classmethod
    def of(
        cls,
        kernel: Kernel,
        tensors: Iterable[str],
        others: Mapping[str, Any],
        lineage: tuple[object, ...] = (),
    ) -> Call:
        ordered = tuple(each.name for each in kernel.signature.parameters if each.name in tensors)
        return cls(kernel, lineage, ordered, others, repr(sorted(others.items())), simulation())

    def __repr__(self) -> str:
        return self.kernel.signature.name

    @property
    def updated(self) -> list[str]:
        declared = self.kernel.signature.parameters
        return [each.name for each in declared if each.direction == "inout" and each.name in self.tensors]

    @property
    def outputs(self) -> list[str]:
        """In XLA's order."""
        return [*self.updated, *(each.name for each in self.kernel.signature.results)]

    def with_placeholders(self, arrays: Iterable[Any]) -> dict[str, Any]:
        placeholders = (Placeholder(tuple(map(int, each.shape)), each.dtype) for each in arrays)
        return {**dict(zip(self.tensors, placeholders)), **self.others}

    def outline(self, arrays: Iterable[Any]) -> tuple[Sequence[tuple[str, Sequence[int]]], dict[str, int]]:
        """Checks the call. Gives each result's element type and shape, and the extents."""
        results, extents = _native.outline(
            self.kernel._handle, self.with_placeholders(arrays), expected_ordinal()
        )
        return results, dict(extents)

    def __call__(self, arrays: Arrays) -> Arrays:
        outputs = kernel_p.bind(*_placed_alike([arrays[name] for name in self.tensors]), call=self)
        return dict(zip(self.outputs, outputs))


def _placed_alike(arrays: Sequence[Any]) -> list[Any]:
    """A kernel needs whole arrays. Under `shard_map`, all of its outputs vary wherever an input does."""
    varying = frozenset().union(*(jax.typeof(each).manual_axis_type.varying for each in arrays))

    def place(array: Any) -> Any:
        kind = jax.typeof(array)
        if any(kind.sharding.spec):
            array = jax.sharding.reshard(array, kind.sharding.update(spec=jax.P()))
        missing = varying - kind.manual_axis_type.varying
        return jax.lax.pcast(array, tuple(sorted(missing, key=str)), to="varying") if missing else array

    return list(map(place, arrays))


def _output_types(*operands: Any, call: Call) -> list[Any]:
    results, _ = call.outline(operands)
    forms = [(each.shape, each.dtype) for name, each in zip(call.tensors, operands) if name in call.updated]
    forms += [(shape, numpy_dtype(element)) for element, shape in results]
    placed = next((each for each in operands if not each.sharding.mesh.empty), None)
    if placed is None:
        return [jax.core.ShapedArray(*form) for form in forms]
    whole = placed.sharding.update(spec=jax.P())
    return [placed.update(*form, weak_type=False, sharding=whole) for form in forms]


def _lower(context: Any, *operands: Any, call: Call, on_gpu: bool) -> Sequence[Any]:
    """Compiles the kernel. Its key depends on nothing of the process, so JAX's disk cache can be shared."""
    kernel, values = call.kernel, call.with_placeholders(context.avals_in)
    identity = repr((kernel._origin, call.lineage, sorted(values.items()), simulation()))
    digest = hashlib.sha256(identity.encode()).hexdigest()[:32]
    target, key, workspace_bytes = _native.stage(
        kernel._handle, values, _first_gpu() if on_gpu else HOST, f"{kernel.signature.name}.{digest}"
    )
    # As a result that nothing reads, the workspace is part of XLA's plan for memory, and of its CUDA graphs.
    workspace = [jax.core.ShapedArray((workspace_bytes,), "uint8")] if workspace_bytes else []
    aliases = {call.tensors.index(name): position for position, name in enumerate(call.updated)}
    rule = jax.ffi.ffi_lowering(target, operand_output_aliases=aliases)
    outputs = rule(context.replace(avals_out=[*context.avals_out, *workspace]), *operands, call=key)
    return list(outputs)[: len(context.avals_out)]


def _map_over_batch(operands: Sequence[Any], axes: Sequence[int | None], *, call: Call) -> tuple[Any, Any]:
    """Nothing says which of a kernel's axes is a batch, so XLA loops over the samples."""
    batched = {i: jax.numpy.moveaxis(operands[i], axis, 0) for i, axis in enumerate(axes) if axis is not None}

    def one_sample(sample: Mapping[int, Any]) -> Any:
        return kernel_p.bind(*(sample.get(i, shared) for i, shared in enumerate(operands)), call=call)

    outputs = jax.lax.map(one_sample, batched)
    return outputs, [0] * len(outputs)


@functools.partial(jax.jit, static_argnames="call")
def _compiled(*operands: Any, call: Call) -> Any:
    return kernel_p.bind(*operands, call=call)


def _run_eagerly(*operands: Any, call: Call) -> Any:
    with jax.disable_jit(False):
        return _compiled(*operands, call=call)


kernel_p = Primitive("tkc")
kernel_p.multiple_results = True
kernel_p.def_impl(_run_eagerly)
kernel_p.def_abstract_eval(_output_types)
batching.primitive_batchers[kernel_p] = _map_over_batch
mlir.register_lowering(kernel_p, functools.partial(_lower, on_gpu=False), platform="cpu")
mlir.register_lowering(kernel_p, functools.partial(_lower, on_gpu=True), platform="cuda")
