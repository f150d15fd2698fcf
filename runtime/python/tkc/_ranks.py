"""Kernels that several ranks call together, each with its own slice of every `across` tensor."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any, NoReturn

from . import _native
from ._errors import ArgumentError, GradientError
from ._kernels import Kernel, _Origin
from ._libraries import jax_comes_first

if TYPE_CHECKING:
    from ._groups import Group, GroupCall


class _Alone:
    """Stands for the `GroupCall` of a single rank."""

    def place(self) -> tuple[int, int]:
        return 0, 1


class RankKernel(Kernel):
    """A kernel with `across` parameters, or one that was loaded for a group."""

    __slots__ = ("_group",)

    def __init__(self, handle: _native.Handle, origin: _Origin, group: Group | None) -> None:
        super().__init__(handle, origin)
        self._group = group if group and group.ranks > 1 else None

    def __call__(self, /, *arguments: object, **keywords: object) -> Any:
        signature = self.signature
        positional, named = list(arguments), dict(keywords)
        if jax_comes_first([*arguments, *keywords.values()]):
            raise ArgumentError(f"`{signature.name}` runs across ranks, so it takes no JAX arrays")
        call = self._begin([*arguments, *keywords.values()], keywords.get("device"))
        for position, declared in enumerate((*signature.parameters, *signature.results)):
            by_position = position < min(len(positional), len(signature.parameters))
            given: Any = positional[position] if by_position else named.get(declared.name)
            if not declared.across or not hasattr(given, "ndim"):
                continue
            if given.ndim != len(declared.extents) - 1:
                raise ArgumentError(
                    f"`{declared}` takes this rank's slice, which has {len(declared.extents) - 1} axes, "
                    f"but the tensor given has shape {tuple(given.shape)}"
                )
            given = given[None]
            if call:
                direction = declared.direction
                given = call.share(given, read=direction != "result", written=direction != "in")
            if by_position:
                positional[position] = given
            else:
                named[declared.name] = given

        output = _native.call_in_group(self._handle, tuple(positional), named, call or _Alone())
        if call:
            call.finish()
        results = []
        for declared, result in zip(signature.results, signature.unpacked(output)):
            given = keywords.get(declared.name)
            results.append(given if given is not None else result[0, ...] if declared.across else result)
        return signature.packed(results)

    def _begin(self, values: list[object], device: Any) -> GroupCall | None:
        """None for a single rank."""
        torch, name = sys.modules.get("torch"), self.signature.name
        tensors: list[Any] = [each for each in values if torch and isinstance(each, torch.Tensor)]
        if torch and torch.is_grad_enabled() and any(each.requires_grad for each in tensors):
            raise GradientError(
                f"`{name}` runs across ranks, so tkc derives no gradient for it; call it under "
                "`torch.no_grad()`, or within a `torch.autograd.Function`"
            )
        if any(each.is_neg() or each._is_zerotensor() for each in tensors):
            raise ArgumentError(f"`{name}` cannot take a tensor that PyTorch has left lazy; clone it first")
        if not torch or not self._group:
            return None
        if any(hasattr(each, "__dlpack__") and not isinstance(each, torch.Tensor) for each in values):
            raise ArgumentError(f"with a group, `{name}` takes only PyTorch's tensors")
        from ._groups import GroupCall

        self._group.check()
        return GroupCall(
            self._group, name, tensors[0].device if tensors else torch.empty(0, device=device).device
        )

    def tune(self, /, *arguments: object, **keywords: object) -> NoReturn:
        raise ArgumentError(
            "all ranks must take the same `tune` choice, so pin one by keyword in place of tuning"
        )

    def __reduce__(self) -> tuple[object, ...]:
        if self._group:
            raise TypeError("a kernel that was loaded for a group cannot be pickled")
        return super().__reduce__()
