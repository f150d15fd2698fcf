"""What makes a call on PyTorch's tensors plain, so that it may go straight to the kernel.

Every launch runs some of this. The functions name no module, which keeps `torch.compile` from compiling them.
"""

from __future__ import annotations

import operator
from collections.abc import Callable

import torch
from torch import Tensor, is_grad_enabled
from torch._C import _is_torch_function_mode_enabled, _is_tracing, _len_torch_dispatch_stack
from torch.autograd import forward_ad
from torch.overrides import _get_current_function_mode_stack
from torch.utils._device import DeviceContext

Marks = tuple[Callable[[Tensor], bool], ...]

PLAIN_TYPES = Tensor, torch.nn.Parameter
# The conjugate bit needs no mark: it only changes complex numbers, which no kernel takes.
LAZY_MARKS: Marks = (Tensor.is_neg,)
# A tensor that outlives `torch.func.vjp`, as those of its backward pass do, hides whether it requires grad.
is_wrapped = torch._C._functorch.is_gradtrackingtensor
_RECORDING_MARKS: Marks = (*LAZY_MARKS, operator.attrgetter("requires_grad"))
if not hasattr(Tensor, "__dlpack_c_exchange_api__"):  # With that, reading a tensor shows it for free.
    _RECORDING_MARKS += (is_wrapped,)
_FORWARD_MODE = vars(forward_ad)
is_transforming = torch._C._are_functorch_transforms_active


def marks() -> Marks | None:
    """A call is plain if none of these is true of any of its tensors.

    With None, no call is: a mode, a function transform, the TorchScript tracer or forward mode is active.
    """
    if (
        _len_torch_dispatch_stack()
        or is_transforming()
        or _is_tracing()
        or _FORWARD_MODE["_current_level"] >= 0
        or (_is_torch_function_mode_enabled() and _has_function_mode())
    ):
        return None
    return _RECORDING_MARKS if is_grad_enabled() else LAZY_MARKS


def is_watched() -> bool:
    return marks() is None


def _has_function_mode() -> bool:
    """That of `torch.set_default_device` does not count, since it only looks at calls that make tensors."""
    return any(type(mode) is not DeviceContext for mode in _get_current_function_mode_stack())


def has_tangent(arguments: tuple[object, ...]) -> bool:
    return _FORWARD_MODE["_current_level"] >= 0 and any(
        isinstance(each, Tensor) and forward_ad.unpack_dual(each).tangent is not None for each in arguments
    )


def stored(value: object) -> object:
    """A copy of a tensor whose memory does not hold its values. Anything else stays itself."""
    if not isinstance(value, Tensor):
        return value
    return torch.zeros_like(value) if value._is_zerotensor() else value.resolve_neg()
