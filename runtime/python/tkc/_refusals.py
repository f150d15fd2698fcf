"""Puts an error into autograd's graph where a derivative is not known, so that it is not taken for zero."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor

from ._errors import GradientError

Form = tuple[Sequence[int], torch.dtype, torch.device]


def forms_of(values: Iterable[Any], wanted: Iterable[bool]) -> list[Form | None]:
    return [
        (each.shape, each.dtype, each.device) if is_wanted else None
        for each, is_wanted in zip(values, wanted)
    ]


@torch.library.custom_op("tkc::refuse_gradient", mutates_args=())
def _refuse_later(
    gradients: list[Tensor], shape: list[int], dtype: torch.dtype, device: torch.device, message: str
) -> Tensor:
    """A compiled backward pass runs whole, and has zeros for the gradients that nothing asked for."""
    if any(each.float().any() for each in gradients):
        raise GradientError(message)
    return torch.zeros(shape, dtype=dtype, device=device)


@_refuse_later.register_fake
def _(
    gradients: list[Tensor], shape: list[int], dtype: torch.dtype, device: torch.device, message: str
) -> Tensor:
    return torch.empty(shape, dtype=dtype, device=device)


def refuse(message: str, gradients: Iterable[Tensor | None], forms: Sequence[Form | None]) -> tuple[Any, ...]:
    """Stands for a backward pass. A compiler traces it ahead of time, so there the error waits."""
    given = [each for each in gradients if each is not None]
    if any(type(each) is Tensor for each in given):
        raise GradientError(message)
    return tuple(_refuse_later(given, *form, message) if form and given else None for form in forms)


def refuse_tangents(name: str) -> NoReturn:
    raise GradientError(
        f"`{name}` has no forward-mode derivative; `torch.func.grad` and `vjp` use its backward pass"
    )


def _keep(ctx: Any, inputs: Sequence[Any]) -> None:
    ctx.message, ctx.forms = inputs[1], forms_of(inputs, ctx.needs_input_grad)
    ctx.set_materialize_grads(False)


class _Refusal(torch.autograd.Function):
    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> Any:
        return refuse(ctx.message, gradients, ctx.forms)

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor | None) -> Any:
        raise GradientError(ctx.message)


class _Alias(_Refusal):
    generate_vmap_rule = True

    @staticmethod
    def forward(value: Tensor, message: str, *sources: Tensor) -> Tensor:
        return value.detach()

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Tensor) -> None:
        _keep(ctx, inputs)


class _Overwrite(_Refusal):
    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Any:
        _keep(ctx, inputs)
        ctx.mark_dirty(inputs[0])
        return inputs[0]


def underived(value: Tensor, message: str, *sources: Tensor) -> Tensor:
    """The same elements, as a function of `sources` whose derivative raises `message`."""
    alias: Tensor = _Alias.apply(value, message, *sources)
    return alias


def check_overwritable(title: str, name: str, tensor: Tensor) -> None:
    if tensor.is_leaf and tensor.requires_grad and torch.is_grad_enabled():
        raise GradientError(
            f"`{title}` writes `{name}`, a leaf that requires grad; as with "
            "PyTorch's in-place operators, do that under `torch.no_grad()`"
        )


def overwrite_history(tensor: Tensor, message: str, sources: Sequence[Tensor], *, is_traced: bool) -> None:
    """Makes `tensor` itself such a function, before a kernel writes it.

    Transforms and tracers only follow a change that one of PyTorch's own operators makes.
    """
    if is_traced:
        tensor.copy_(underived(tensor.clone(), message, *sources))
    else:
        _Overwrite.apply(tensor, message, *sources)
