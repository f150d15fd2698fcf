"""Operators on DTensors. Each rank calls the plain operator on its shards, and autograd does the rest.

A rule names the axes of each tensor, as `einsum` does: `sharded("*n", x="*k", weight="nk")`. The work may be
split along a small letter, or along one of the leading axes that `*` stands for. A capital needs its whole
axis. A result that lacks the split axis is a partial sum, and a tensor marked `+` is added to it on one rank.
An axis followed by `?` may have an extent of 1, which all ranks then share.

The rules stand on the functions and not on `torch.ops.tkc`, whose tensors have their leading axes flattened:
DTensor could only flatten a sharded sequence by gathering it.
"""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor

from .._errors import ArgumentError
from .._screening import PLAIN_TYPES

P = ParamSpec("P")
R = TypeVar("R")
Axes = list[str]


def _axes(pattern: str, rank: int) -> Axes:
    """A leading axis is named by its place and their count, so that [B, T] never pairs with a flat [B T]."""
    letters = [each for each in pattern if each.isalpha()]
    count = max(rank - len(letters), 0) if "*" in pattern else 0
    named = [f"*{index}/{count}" for index in range(count)] + letters
    return (["_"] * rank + named)[len(named) :]  # Leading axes may be left out, as in broadcasting.


class _Call:
    """The DTensors of one call, and the axis that its work is split along on each dimension of the mesh."""

    def __init__(self, tensors: Mapping[str, Any], patterns: Mapping[str, str], whole: str) -> None:
        self.tensors, self.patterns = tensors, patterns
        self.mesh = next(iter(tensors.values())).device_mesh
        self.axes = {name: _axes(patterns[name], each.dim()) for name, each in tensors.items()}
        self.extents: dict[str, int] = {}
        for name, each in tensors.items():
            for axis, extent in zip(self.axes[name], each.shape):
                if self.extents.get(axis, 1) == 1:
                    self.extents[axis] = extent
        self.leading = [axis for axis in self.extents if axis[0] == "*"]
        counts = {axis.partition("/")[2] for axis in self.leading}
        self.splittable = [axis for axis in self.extents if axis.islower() and axis not in whole]
        self.splittable += self.leading if len(counts) == 1 else []
        self.splits: list[str | None] = []
        for dimension in range(self.mesh.ndim):
            self.splits.append(self._best_split(dimension))

    def position(self, name: str, axis: str | None) -> int | None:
        """None if the tensor lacks the axis, or is broadcast along it."""
        axes = self.axes[name]
        if axis is None or axis not in axes:
            return None
        is_broadcast = (
            f"{axis[0]}?" in self.patterns[name] and self.tensors[name].shape[axes.index(axis)] == 1
        )
        return None if is_broadcast else axes.index(axis)

    def _best_split(self, dimension: int) -> str | None:
        """That which leaves the most elements where they are."""
        from torch.distributed.tensor import Shard

        best, most = None, 0
        for axis in self.splittable:
            places = [(each, self.position(name, axis)) for name, each in self.tensors.items()]
            having = [(each, place) for each, place in places if place is not None]
            earlier = [self.mesh.size(index) for index, split in enumerate(self.splits) if split == axis]
            parts = math.prod(earlier) * self.mesh.size(dimension)
            # Only rows may be uneven: query heads, for one, must stay with their key heads. Rows that
            # disagree stay whole, so that every rank refuses them.
            extents = [each.shape[place] for each, place in having]
            if any(own != self.extents[axis] if axis[0] == "*" else own % parts for own in extents):
                continue
            kept = sum(each.numel() for each, place in having if each.placements[dimension] == Shard(place))
            if kept > most:
                best, most = axis, kept
        return best

    def local(self, name: str) -> Tensor:
        from torch.distributed.tensor import Partial, Replicate, Shard

        places = [self.position(name, split) for split in self.splits]
        wanted = [Replicate() if place is None else Shard(place) for place in places]
        shared = [split is not None and place is None for split, place in zip(self.splits, places)]
        gradient = [Partial() if is_shared else own for is_shared, own in zip(shared, wanted)]
        local: Tensor = self.tensors[name].redistribute(placements=wanted).to_local(grad_placements=gradient)
        return local

    def is_first_term(self, pattern: str) -> bool:
        """Whether this rank is the first of those whose results are summed."""
        axes = self._result_axes(pattern)
        summed = [index for index, split in enumerate(self.splits) if split and split not in axes]
        return all(self.mesh.get_local_rank(index) == 0 for index in summed)

    def _result_axes(self, pattern: str) -> Axes:
        first = next(iter(self.axes.values()))
        return [axis for axis in first if axis[0] == "*"] + [each for each in pattern if each.isalpha()]

    def joined(self, local: Tensor, pattern: str) -> Tensor:
        from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

        axes = self._result_axes(pattern) if local.dim() else []  # A scalar is the sum over them.
        placements = [
            Replicate() if split is None else Shard(axes.index(split)) if split in axes else Partial()
            for split in self.splits
        ]
        shape = list(local.shape)
        for split in self.splits:
            if split in axes:
                shape[axes.index(split)] = self.extents[split]
        strides = [math.prod(shape[index + 1 :]) for index in range(len(shape))]
        return DTensor.from_local(local, self.mesh, placements, shape=tuple(shape), stride=tuple(strides))


def _call_on_shards(
    function: Callable[..., Any],
    values: Mapping[str, Any],
    patterns: Mapping[str, str],
    results: Sequence[str],
    whole_with: Mapping[str, str],
) -> Any:
    tensors = {name: values[name] for name in patterns if values.get(name) is not None}
    first_name, first = next(iter(tensors.items()))
    for name, each in tensors.items():
        if not hasattr(each, "device_mesh") or each.device_mesh != first.device_mesh:
            raise ArgumentError(f"`{first_name}` is a DTensor, so `{name}` must be one too, on the same mesh")
    whole = "".join(axes for name, axes in whole_with.items() if values.get(name) is not None)
    call = _Call(tensors, patterns, whole)
    is_repeated = any(split is None and call.mesh.size(index) > 1 for index, split in enumerate(call.splits))
    if values.get("dropout") and is_repeated:
        raise ArgumentError(
            f"`{first_name}` must be sharded on each dimension of the mesh for `dropout`, or its replicas "
            "would drop different elements"
        )
    shards = {name: call.local(name) for name in tensors}
    if not call.is_first_term(results[0]):  # The zeros depend on it, since each rank must give a gradient.
        never = shards[first_name].new_zeros((), dtype=torch.bool)
        shards |= {name: shard.where(never, 0) for name, shard in shards.items() if "+" in patterns[name]}
    output = function(**{**values, **shards})
    if isinstance(output, Tensor):
        return call.joined(output, results[0])
    return tuple(None if each is None else call.joined(each, own) for each, own in zip(output, results))


def sharded(
    *results: str, whole_with: Mapping[str, str] | None = None, **patterns: str
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Lets the function take DTensors. `whole_with` has the axes that an option, if given, needs whole."""

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        parameters = inspect.signature(function).parameters.values()
        names = [each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]

        def call(*arguments: Any, **keywords: Any) -> Any:
            first = arguments[0] if arguments else keywords.get(names[0])
            if type(first) in PLAIN_TYPES or not hasattr(first, "device_mesh"):
                return function(*arguments, **keywords)
            values = dict(zip(names, arguments)) | keywords
            if len(values) != len(arguments) + len(keywords):
                return function(*arguments, **keywords)  # It raises Python's own error.
            return _call_on_shards(function, values, patterns, results, whole_with or {})

        # `torch.compile` keeps only a few graphs for each code object, so the operators must not share one.
        call.__code__ = call.__code__.replace(co_name=function.__name__)
        return functools.wraps(function)(call)

    return decorate
