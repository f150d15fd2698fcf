"""What makes a call on PyTorch's tensors plain, so that it may go straight to the kernel.

Every launch runs some of this. The functions name no module, which keeps `torch.compile` from compiling them.
"""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor
from torch._C import _is_torch_function_mode_enabled, _is_tracing, _len_torch_dispatch_stack
from torch.autograd import forward_ad
from torch.overrides import _get_current_function_mode_stack
from torch.utils._device import DeviceContext

from ._native import are_idle

# A call is not plain if one of these functions or attributes is true of one of its tensors.
Marks = tuple[object, ...]

PLAIN_TYPES = Tensor, torch.nn.Parameter
# The conjugate bit needs no mark: it only changes complex numbers, which no kernel takes.
LAZY_MARKS: Marks = (Tensor.is_neg,)
# A tensor that outlives `torch.func.vjp`, as those of its backward pass do, hides whether it requires grad.
is_wrapped = torch._C._functorch.is_gradtrackingtensor
RECORDING_MARKS: Marks = (*LAZY_MARKS, Tensor.requires_grad)
if not hasattr(Tensor, "__dlpack_c_exchange_api__"):  # With that, reading a tensor shows it for free.
    RECORDING_MARKS += (is_wrapped,)
_FORWARD_MODE = vars(forward_ad)
is_transforming = torch._C._are_functorch_transforms_active

# Each function, and the object that it gives while there is nothing to see. None of them runs any Python.
_WATCHERS = (
    (_len_torch_dispatch_stack, 0),
    (is_transforming, False),
    (_is_tracing, False),
    (functools.partial(_FORWARD_MODE.get, "_current_level"), -1),
)
# While these are idle, a launch need not ask `is_watched`.
PROBES = (*_WATCHERS, (_is_torch_function_mode_enabled, False))


def is_watched() -> bool:
    """Whether a mode, a function transform, the TorchScript tracer or forward mode has to see every call."""
    return not are_idle(_WATCHERS) or (_is_torch_function_mode_enabled() and _has_function_mode())


def _has_function_mode() -> bool:
    """That of `torch.set_default_device` does not count, since it only looks at calls that make tensors."""
    return any(type(mode) is not DeviceContext for mode in _get_current_function_mode_stack())


def needs_gradient(value: Any) -> bool:
    """Under transforms, at any of their levels: a tensor does not show that of what it wraps."""
    if not isinstance(value, Tensor) or not torch.is_grad_enabled():
        return False
    while not value.requires_grad and torch._C._functorch.is_functorch_wrapped_tensor(value):
        value = torch._C._functorch.get_unwrapped(value)
    return bool(value.requires_grad)


def has_tangent(arguments: tuple[object, ...]) -> bool:
    return _FORWARD_MODE["_current_level"] >= 0 and any(
        isinstance(each, Tensor) and forward_ad.unpack_dual(each).tangent is not None for each in arguments
    )


def stored(value: object) -> object:
    """A copy of a tensor whose memory does not hold its values. Anything else stays itself."""
    if not isinstance(value, Tensor):
        return value
    return torch.zeros_like(value) if value._is_zerotensor() else value.resolve_neg()
