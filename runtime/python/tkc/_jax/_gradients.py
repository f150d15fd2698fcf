"""The rule for `jax.grad`, from the kernels that the compiler derives.

A call's tangents come from a linear primitive that can only be transposed, which runs the backward kernel.
Derived kernels have this rule too, so a second derivative derives them in turn.

`jax.custom_vjp` would not do. What is saved depends on which inputs need a gradient, and once it has been
traced, `custom_vjp` remembers only the latest form of its residuals.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import os
import re
from collections.abc import Sequence
from typing import Any, NoReturn

import jax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from .. import _native
from .._bridge import simulation
from .._derivation import DIFFERENTIABLE, DerivedKernels, describe
from .._errors import Error, GradientError, InternalError
from .._kernels import Kernel
from .._libraries import element_named
from ._primitive import Arrays, Call, expected_ordinal, kernel_p

_DETERMINISTIC = re.compile(
    r"--xla_gpu_(deterministic_ops|exclude_nondeterministic_ops)(=(true|1))?(\s|$)", re.I
)

# The kernels that must not be derived, and why.
_refusals: dict[Kernel, str] = {}


@dataclasses.dataclass(frozen=True)
class _Backward:
    call: Call
    derived: DerivedKernels


@dataclasses.dataclass(frozen=True, repr=False)
class _Linear:
    """The derivative of a call at one point. Its operands are the residuals, then the inputs' tangents."""

    call: Call
    inputs: tuple[str, ...]
    outputs: tuple[tuple[str, Any], ...]  # The floating-point ones, with their tangents' types.
    residuals: tuple[str, ...]
    # None if some output has no derivative. The residuals are then the call's own arrays, so that it can
    # still be derived for the outputs that a gradient reaches.
    backward: _Backward | None

    def __repr__(self) -> str:
        return f"{self.call} by {', '.join(self.inputs)}"


@functools.cache
def _derive(
    kernel: Kernel,
    tensors: _native.Described,
    settings: tuple[tuple[str, str], ...],
    request: tuple[tuple[str, ...], tuple[str, ...], bool],
    _simulation: object,
) -> DerivedKernels | str:
    """The kernels, or why there are none."""
    title = kernel.signature.name
    if kernel in _refusals:
        return _refusals[kernel]
    try:
        derived = DerivedKernels(kernel, (tensors, dict(settings), expected_ordinal()), *request)
    except InternalError:
        raise
    except Error as error:
        return f"no gradient can pass through `{title}`\n{error}"
    if refusal := derived.refusal(title):
        _refusals.update({derived.forward: refusal, derived.backward: refusal})
    return derived


def _run_derived(
    call: Call, arrays: Arrays, inputs: tuple[str, ...], outputs: tuple[str, ...] = ()
) -> tuple[Arrays, _Backward, Arrays]:
    """Runs the call's derived forward kernel. Gives the outputs, the backward pass and its residuals."""
    _, extents = call.outline(arrays[name] for name in call.tensors)
    tensors, settings = describe(call.kernel, {**call.others, **arrays})
    deterministic = bool(_DETERMINISTIC.search(os.environ.get("XLA_FLAGS", "")))
    key = tensors, tuple(settings.items()), (inputs, outputs, deterministic), simulation()
    derived = _derive(call.kernel, *key)
    if isinstance(derived, str):
        raise GradientError(derived)

    lineage = *call.lineage, key
    others = {
        name: value for name, value in call.others.items() if name in derived.forward.signature.keywords
    }
    left = arrays | Call.of(derived.forward, arrays, others, lineage)(arrays)
    kept = {name: left[source] for name, source in derived.values.items() if source in left}
    scalars = {name: others[source] for name, source in derived.values.items() if source in others}
    scalars |= {name: extents[name] for name in derived.extents}
    backward = Call.of(derived.backward, [*kept, *derived.given], scalars, lineage)
    return {name: left[name] for name in call.outputs}, _Backward(backward, derived), kept


def _jvp(primals: Sequence[Any], tangents: Sequence[Any], *, call: Call) -> tuple[list[Any], list[Any]]:
    arrays = dict(zip(call.tensors, primals))
    moving = {name: each for name, each in zip(call.tensors, tangents) if _is_nonzero(each)}
    backward, kept = None, arrays
    if moving:
        with contextlib.suppress(GradientError):
            outputs, backward, kept = _run_derived(call, arrays, tuple(moving))
    if backward is None:
        outputs = call(arrays)

    types = {name: jax.typeof(each).to_tangent_aval() for name, each in outputs.items()}
    moved = {name: ad.Zero(kind) for name, kind in types.items()}
    floats = {name: kind for name, kind in types.items() if kind.dtype != jax.dtypes.float0}
    if moving and floats:
        linear = _Linear(call, tuple(moving), tuple(floats.items()), tuple(kept), backward)
        moved.update(zip(floats, _linear_p.bind(*kept.values(), *moving.values(), linear=linear)))
    return list(outputs.values()), list(moved.values())


def _transpose(cotangents: Sequence[Any], *operands: Any, linear: _Linear) -> list[Any]:
    call, backward, types = linear.call, linear.backward, dict(linear.outputs)
    given = {name: each for name, each in zip(types, cotangents) if _is_nonzero(each)}
    if not given:
        return [None] * len(operands)
    for name, each in given.items():
        if element_named(str(each.dtype)) not in DIFFERENTIABLE:
            raise GradientError(
                f"no gradient can pass through `{name}` of `{call}`, since it holds {each.dtype}"
            )
    kept = dict(zip(linear.residuals, operands))
    if backward is None:
        _, backward, kept = _run_derived(call, kept, linear.inputs, tuple(given))

    for name, source in backward.derived.given.items():
        kept[name] = given[source] if source in given else ad.zeros_like_aval(types[source])
    found = {backward.derived.wanted[name]: each for name, each in backward.call(kept).items()}
    return [*[None] * len(linear.residuals), *map(found.get, linear.inputs)]


def _is_nonzero(tangent: Any) -> bool:
    return type(tangent) is not ad.Zero and tangent.dtype != jax.dtypes.float0


def _refuse_forward_mode(*_: object, linear: _Linear) -> NoReturn:
    raise GradientError(
        f"`{linear.call}` has no forward-mode derivative; `jax.grad` and `vjp` use its backward pass"
    )


_linear_p = Primitive("tkc_linear")
_linear_p.multiple_results = True
_linear_p.def_abstract_eval(lambda *_, linear: [kind for _, kind in linear.outputs])
_linear_p.def_impl(_refuse_forward_mode)
mlir.register_lowering(_linear_p, _refuse_forward_mode)
batching.primitive_batchers[_linear_p] = _refuse_forward_mode
ad.primitive_transposes[_linear_p] = _transpose
ad.primitive_jvps[kernel_p] = _jvp
