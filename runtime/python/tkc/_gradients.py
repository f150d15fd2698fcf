"""Gives a custom operator its autograd rule, by matching names between its two passes."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ._errors import ArgumentError

Gradients = Mapping[str, Tensor | None]
Needs = Mapping[str, torch.dtype]  # The type of each parameter that needs a gradient.


@dataclass(frozen=True)
class Forward:
    """The names of an operator's positional arguments, its keywords and its results."""

    name: str
    inputs: Sequence[str]
    keywords: Sequence[str]
    results: Sequence[str]


@dataclass(frozen=True)
class Backward:
    """`run` takes these names as keywords, and gives gradients by name."""

    run: Callable[..., Gradients]
    required: Sequence[str]
    optional: Sequence[str]

    @staticmethod
    def of_function(function: Callable[..., Gradients]) -> Backward:
        parameters = inspect.signature(function).parameters.values()
        required = [each.name for each in parameters if each.default is each.empty]
        return Backward(function, required, [each.name for each in parameters if each.name not in required])


def gradient_of(name: str, candidates: Sequence[str]) -> str | None:
    """Which of `candidates` the name `dx`, `d_x` or `grad_x` speaks of."""
    stems = (name.removeprefix(prefix) for prefix in ("d", "d_", "grad_") if name.startswith(prefix))
    return next((stem for stem in stems if stem in candidates), None)


def _match(forward: Forward, backward: Backward) -> tuple[list[str], dict[str, str]]:
    """What the backward pass keeps of the forward one, and the result of each gradient that it takes."""
    kept, incoming = [], {}
    for name in (*backward.required, *backward.optional):
        if name in (*forward.inputs, *forward.keywords, *forward.results):
            kept.append(name)
        elif result := gradient_of(name, forward.results):
            incoming[name] = result
        elif gradient_of(name, ["out", "output"]):
            incoming[name] = forward.results[0]
        elif name in backward.required and name != "needs":
            raise ArgumentError(
                f"the backward pass of `{forward.name}` takes `{name}`, which is no parameter or result of "
                f"the forward pass, and no gradient such as `d{forward.results[0]}`"
            )
    if not incoming:
        raise ArgumentError(
            f"the backward pass of `{forward.name}` takes no gradient, such as `d{forward.results[0]}`"
        )
    return kept, incoming


def register(operator: Any, forward: Forward, backward: Backward) -> None:
    """A result whose gradient the backward pass does not take is not differentiable."""
    kept, incoming = _match(forward, backward)
    wants_needs = "needs" in backward.required

    def keep(ctx: Any, inputs: Sequence[Any], keyword_only_inputs: Mapping[str, Any], output: Any) -> None:
        results = dict(zip(forward.results, output if isinstance(output, tuple | list) else [output]))
        values = {**dict(zip(forward.inputs, inputs)), **keyword_only_inputs, **results}
        tensors = {name: values[name] for name in kept if isinstance(values[name], Tensor)}
        ctx.save_for_backward(*tensors.values())
        ctx.tensor_names = list(tensors)
        ctx.others = {name: values[name] for name in kept if name not in tensors}
        ctx.dtypes = {name: value.dtype for name, value in values.items() if isinstance(value, Tensor)}
        ctx.layouts = {name: (result.shape, result.dtype, result.device) for name, result in results.items()}
        ctx.mark_non_differentiable(
            *(result for name, result in results.items() if name not in incoming.values())
        )
        ctx.set_materialize_grads(False)

    def differentiate(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        arguments = {**ctx.others, **dict(zip(ctx.tensor_names, ctx.saved_tensors))}
        for name, result in incoming.items():
            gradient = gradients[forward.results.index(result)]
            if gradient is None and name in backward.required:
                shape, dtype, device = ctx.layouts[result]
                gradient = torch.zeros(shape, dtype=dtype, device=device)
            # That of a sum is one element stretched out, which would need a slow variant of its own.
            arguments[name] = (
                gradient.contiguous() if gradient is not None and 0 in gradient.stride() else gradient
            )
        needs = {
            name: ctx.dtypes[name] for name, needed in zip(forward.inputs, ctx.needs_input_grad) if needed
        }
        found = backward.run(**arguments, **({"needs": needs} if wants_needs else {}))
        by_input = {gradient_of(name, forward.inputs): gradient for name, gradient in found.items()}
        if missing := needs.keys() - by_input.keys():
            raise RuntimeError(f"`{forward.name}` has no gradient for {', '.join(sorted(missing))}")
        # The dispatcher drops trailing arguments that have their defaults.
        return tuple(
            by_input[name] if name in needs else None for name in forward.inputs[: len(ctx.needs_input_grad)]
        )

    if forward.keywords:
        operator.register_autograd(differentiate, setup_context=keep)
    else:
        operator.register_autograd(
            differentiate, setup_context=lambda ctx, inputs, output: keep(ctx, inputs, {}, output)
        )
