"""Gives a custom operator its autograd rule, by matching names between its two passes."""

from __future__ import annotations

import functools
import inspect
import itertools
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


class Rule:
    """A result whose gradient the backward pass does not take is not differentiable."""

    def __init__(self, forward: Forward, backward: Backward) -> None:
        self.forward, self.backward = forward, backward
        self.kept, incoming = _match(forward, backward)
        self.incoming = {name: forward.results.index(result) for name, result in incoming.items()}
        self.constant_results = [name for name in forward.results if name not in incoming.values()]
        self.input_of = functools.cache(functools.partial(gradient_of, candidates=forward.inputs))
        self.takes_needs = "needs" in backward.required

    def register(self, definition: Any) -> None:
        def keep_positional(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
            self.keep(ctx, inputs, {}, output)

        keep = self.keep if self.forward.keywords else keep_positional
        definition.register_autograd(self.differentiate, setup_context=keep)

    def keep(
        self, ctx: Any, inputs: Sequence[Any], keyword_only_inputs: Mapping[str, Any], output: Any
    ) -> None:
        results = output if isinstance(output, tuple) else (output,)
        values = dict(zip(self.forward.inputs, inputs), **keyword_only_inputs)
        values.update(zip(self.forward.results, results))
        wanted = itertools.compress(self.forward.inputs, ctx.needs_input_grad)
        needs = {name: values[name].dtype for name in wanted}
        tensors, others = {}, {"needs": needs} if self.takes_needs else {}
        for name in self.kept:
            value: Any = values.get(name)
            if isinstance(value, Tensor):
                tensors[name] = value
            else:
                others[name] = value
        forms = [(results[i].shape, results[i].dtype, results[i].device) for i in self.incoming.values()]
        ctx.kept = list(tensors), others, needs, forms
        ctx.save_for_backward(*tensors.values())
        ctx.mark_non_differentiable(*map(values.get, self.constant_results))
        ctx.set_materialize_grads(False)

    def differentiate(self, ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        forward, backward = self.forward, self.backward
        tensor_names, others, needs, forms = ctx.kept
        arguments = dict(zip(tensor_names, ctx.saved_tensors), **others)
        for (name, position), (shape, dtype, device) in zip(self.incoming.items(), forms):
            gradient = gradients[position]
            if gradient is None and name in backward.required:
                gradient = torch.zeros(shape, dtype=dtype, device=device)
            elif gradient is not None and 0 in gradient.stride():
                # That of a sum is one element stretched out, which would need a slow variant of its own.
                gradient = gradient.contiguous()
            arguments[name] = gradient
        given = backward.run(**arguments)
        found = dict(zip(map(self.input_of, given), given.values()))
        if missing := needs.keys() - found.keys():
            raise RuntimeError(f"`{forward.name}` has no gradient for {', '.join(sorted(missing))}")
        # The dispatcher drops trailing arguments that have their defaults.
        needed = zip(forward.inputs, ctx.needs_input_grad)
        return tuple([found[name] if wanted else None for name, wanted in needed])
