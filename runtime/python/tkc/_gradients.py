"""Gives a custom operator its autograd rule, by matching names between its two passes."""

from __future__ import annotations

import functools
import inspect
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor

from ._errors import ArgumentError, GradientError
from ._refusals import forms_of, refuse, underived

Gradients = Mapping[str, Tensor | None]
Needs = Mapping[str, torch.dtype]  # The type of each parameter that needs a gradient.
_ADDED_ANCHOR = ""  # No parameter can have this name.


@dataclass(frozen=True)
class Forward:
    """The names of an operator's positional arguments, its keywords and its results.

    A call may leave out those in `implied`. From its other values, `imply` finds what it took for them.
    """

    name: str
    inputs: Sequence[str]
    keywords: Sequence[str]
    results: Sequence[str]
    implied: Sequence[str] = ()
    imply: Callable[[Mapping[str, Any], Sequence[str]], Mapping[str, Any]] | None = None


@dataclass(frozen=True)
class Backward:
    """`run` takes these names as keywords, and gives gradients by name.

    It works out the optional ones in `deduced` from its tensors. Those in `settings` are no tensors.
    """

    run: Callable[..., Gradients]
    required: Sequence[str]
    optional: Sequence[str]
    deduced: Sequence[str] = ()
    settings: Sequence[str] = ()

    @staticmethod
    def of_function(function: Callable[..., Gradients]) -> Backward:
        parameters = inspect.signature(function).parameters.values()
        required = [each.name for each in parameters if each.default is each.empty]
        optional = [each for each in parameters if each.name not in required]
        settings = [each.name for each in optional if each.default is not None]
        return Backward(function, required, [each.name for each in optional], settings=settings)


def gradient_of(name: str, candidates: Sequence[str]) -> str | None:
    """Which of `candidates` the name `dx`, `d_x` or `grad_x` speaks of."""
    stems = (name.removeprefix(prefix) for prefix in ("d", "d_", "grad_") if name.startswith(prefix))
    return next((stem for stem in stems if stem in candidates), None)


def _check_spelling(forward: Forward, unmatched: Sequence[str], incoming: Mapping[str, str]) -> None:
    """An optional tensor that matches nothing is never given, so a gradient meant for it would be lost."""
    lacking = [name for name in forward.results if name not in incoming.values()]
    for name in unmatched:
        spoken_of = [result for result in lacking if result in name.split("_") or name[1:] == result]
        if lacking and (spoken_of or name.startswith("d") or "grad" in name):
            raise ArgumentError(
                f"the backward pass of `{forward.name}` takes `{name}`, which matches nothing in the forward "
                f"pass; the gradient of `{(spoken_of or lacking)[0]}` is `d{(spoken_of or lacking)[0]}`"
            )


def _match(forward: Forward, backward: Backward) -> tuple[list[str], dict[str, str]]:
    """What the backward pass keeps of the forward one, and the result of each gradient that it takes."""
    kept, incoming, unmatched = [], {}, []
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
        elif name not in (*backward.settings, "needs"):
            unmatched.append(name)
    if not incoming:
        raise ArgumentError(
            f"the backward pass of `{forward.name}` takes no gradient, such as `d{forward.results[0]}`"
        )
    _check_spelling(forward, unmatched, incoming)
    return kept, incoming


class AutogradRule(Protocol):
    adds_anchor: bool

    def keep(
        self, ctx: Any, inputs: Sequence[Any], keywords: Mapping[str, Any], results: Sequence[Any]
    ) -> None: ...

    def differentiate(self, ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]: ...


def dense(gradient: Tensor) -> Tensor:
    """That of a sum is one element stretched out, which would need a slow variant of its own."""
    return gradient.contiguous() if 0 in gradient.stride() else gradient


class MissingRule:
    """For an operator without a backward pass. Its results join autograd's graph, where that pass raises."""

    adds_anchor = False

    def __init__(self, name: str) -> None:
        self.message = (
            f"`{name}` has no autograd formula, so no gradient can pass through it; `detach()` makes a "
            "result a constant"
        )

    def keep(
        self, ctx: Any, inputs: Sequence[Any], keywords: Mapping[str, Any], results: Sequence[Any]
    ) -> None:
        ctx.forms = forms_of(inputs, ctx.needs_input_grad)
        ctx.set_materialize_grads(False)

    def differentiate(self, ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        return refuse(self.message, gradients, ctx.forms)


class Rule:
    """A result whose gradient the backward pass does not take is not differentiable.

    The backward pass may still read such a result, which a second derivative must not take for a constant. So
    it is tied to an anchor: a differentiable result that is kept anyway, or else an empty one that is added.
    """

    def __init__(self, forward: Forward, backward: Backward) -> None:
        self.forward, self.backward = forward, backward
        self.kept, incoming = _match(forward, backward)
        self.incoming = {name: forward.results.index(result) for name, result in incoming.items()}
        self.constant_results = [name for name in forward.results if name not in incoming.values()]
        self.implied = [
            name for name in self.kept if name in forward.implied and name not in backward.deduced
        ]
        self.input_of = functools.cache(functools.partial(gradient_of, candidates=forward.inputs))
        self.takes_needs = "needs" in (*backward.required, *backward.optional)
        self.tied = [name for name in self.kept if name in self.constant_results]
        self.anchor = next((name for name in self.kept if name in incoming.values()), _ADDED_ANCHOR)
        self.adds_anchor = bool(self.tied) and self.anchor == _ADDED_ANCHOR

    def keep(
        self, ctx: Any, inputs: Sequence[Any], keywords: Mapping[str, Any], results: Sequence[Any]
    ) -> None:
        forward = self.forward
        values = dict(zip(forward.inputs, inputs), **keywords)
        if forward.imply and (left_out := [name for name in self.implied if values.get(name) is None]):
            values.update(forward.imply(values, left_out))
        values.update(zip(forward.results, results))
        wanted = itertools.compress(forward.inputs, ctx.needs_input_grad)
        needs = {name: values[name].dtype for name in wanted}
        tensors, others = {}, {"needs": needs} if self.takes_needs else {}
        for name in self.kept:
            value: Any = values.get(name)
            if isinstance(value, Tensor):
                tensors[name] = value
            else:
                others[name] = value
        if self.adds_anchor:
            tensors[_ADDED_ANCHOR] = results[-1]
        forms = [(results[i].shape, results[i].dtype, results[i].device) for i in self.incoming.values()]
        ctx.kept = list(tensors), others, needs, forms, len(inputs)
        ctx.save_for_backward(*tensors.values())
        ctx.mark_non_differentiable(*map(values.get, self.constant_results))
        ctx.set_materialize_grads(False)

    def differentiate(self, ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        forward, backward = self.forward, self.backward
        tensor_names, others, needs, forms, input_count = ctx.kept
        arguments = dict(zip(tensor_names, ctx.saved_tensors), **others)
        if self.tied and torch.is_grad_enabled():
            message = f"`{forward.name}` has no second derivative"
            for name in self.tied:
                arguments[name] = underived(arguments[name], message, arguments[self.anchor])
        arguments.pop(_ADDED_ANCHOR, None)
        for (name, position), (shape, dtype, device) in zip(self.incoming.items(), forms):
            gradient = gradients[position]
            if gradient is None and name in backward.required:
                gradient = torch.zeros(shape, dtype=dtype, device=device)
            arguments[name] = None if gradient is None else dense(gradient)
        given = backward.run(**arguments)
        found = dict(zip(map(self.input_of, given), given.values()))
        if missing := needs.keys() - found.keys():
            raise GradientError(f"`{forward.name}` has no gradient for {', '.join(sorted(missing))}")
        return tuple([found[name] if name in needs else None for name in forward.inputs[:input_count]])
