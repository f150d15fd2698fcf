"""Calls a custom operator, past PyTorch's dispatcher when nothing there would look at the call."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ._gradients import Rule

_PLAIN_TENSORS = Tensor, torch.nn.Parameter


def _is_watched() -> bool:
    """Whether a mode, a function transform or the TorchScript tracer is active."""
    return bool(
        torch._C._len_torch_dispatch_stack()
        or torch._C._is_torch_function_mode_enabled()
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
    )


def _introduce_to_inductor(overload: Any) -> None:
    """If it is loaded, Inductor learns to call the operator as it is, as it would on meeting it.

    On meeting it, though, Inductor first formats the arguments for its log, with all that they come from.
    After a chain of custom operators, that takes time exponential in the model's depth.
    """
    lowering = sys.modules.get("torch._inductor.lowering")
    if lowering and overload not in lowering.lowerings:
        lowering.make_fallback(overload, lowering.constrain_to_fake_tensors, warn=False)


@functools.cache
def _is_plain(keys: int) -> bool:
    """Whether nothing lies between autograd and the device, in this set of the dispatcher's keys."""
    rest = torch._C.DispatchKeySet.from_raw_repr(keys) & torch._C._after_autograd_keyset
    return rest.highestPriorityTypeId() in (torch._C.DispatchKey.CPU, torch._C.DispatchKey.CUDA)


def _add_shortcut(definition: Any, overload: Any, function: Callable[..., Any], key: str) -> None:
    """Compiled code calls through the dispatcher. With no gradient to record, one visit to Python will do."""
    usual = torch.library.get_kernel(overload, key)

    def call(keys: Any, *arguments: object, **keywords: object) -> Any:
        records = torch.is_grad_enabled() and torch._C._any_requires_grad(*arguments)
        if records or not _is_plain(keys.raw_repr()):
            return usual.call_boxed(keys, *arguments, **keywords)
        return function(*arguments, **keywords)

    definition._lib.impl(overload, call, key, with_keyset=True)


def _autograd_function(name: str, function: Callable[..., Any], rule: Rule) -> Any:
    """Gives its `apply`, which takes the arguments, then a dictionary of the keywords."""

    def forward(ctx: Any, *given: Any) -> Any:
        arguments, keywords = given[:-1], given[-1]
        output = function(*arguments, **keywords)
        rule.keep(ctx, arguments, keywords, output)
        return output

    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        return *rule.differentiate(ctx, *gradients), None

    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    kind: Any = type(name.replace("::", "_"), (torch.autograd.Function,), methods)
    return super(torch.autograd.Function, kind).apply  # The class's own only adds what transforms need.


class Dispatcher:
    """The way to an operator that is defined in Python and back costs the host many times what a launch does.

    So a plain eager call goes straight to `function`, and only tracers and the like see `overload`.
    """

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        fake: Callable[..., Any],
        rule: Rule | None,
        mutated: Sequence[str] = (),
        schema: str | None = None,
    ) -> None:
        definition = torch.library.custom_op(name, function, mutates_args=mutated, schema=schema)

        @definition.register_fake
        def trace(*arguments: object, **keywords: object) -> Any:
            _introduce_to_inductor(self.overload)
            return fake(*arguments, **keywords)

        if rule:
            rule.register(definition)
        namespace, _, own_name = name.partition("::")
        self.overload = getattr(getattr(torch.ops, namespace), own_name).default
        if not mutated and hasattr(torch.library, "get_kernel"):  # From PyTorch 2.9 on.
            for key in "AutogradCPU", "AutogradCUDA":
                _add_shortcut(definition, self.overload, function, key)
        self._function = function
        self._differentiable = _autograd_function(name, function, rule) if rule else None
        self._mutates = bool(mutated)  # The dispatcher has to tell autograd of that.

    def __call__(self, /, *arguments: Any, **keywords: object) -> Any:
        """All the tensors, and all else that is no keyword of the schema, go by position."""
        if torch.compiler.is_compiling() or self._mutates or _is_watched():
            return self.overload(*arguments, **keywords)
        for argument in arguments:
            kind = type(argument)
            if argument.is_meta if kind in _PLAIN_TENSORS else issubclass(kind, Tensor):
                return self.overload(*arguments, **keywords)
        if not (torch.is_grad_enabled() and torch._C._any_requires_grad(*arguments)):
            return self._function(*arguments, **keywords)
        if self._differentiable is None:
            return self.overload(*arguments, **keywords)  # It objects if a gradient is asked for.
        return self._differentiable(*arguments, keywords)
