"""Sequence models that take the place of attention."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor

from .._errors import ArgumentError
from .._gradients import Gradients, Needs
from .._kernels import library
from ._define import composite, has_elements, lowered, operator

_CHUNK = 64
# exp() of this is 0 in float32. A lower gate would leave no bits of a chunk's sums for the gates after it.
_RESET = -110.0


def _recur(given: dict[str, Tensor], scale: float) -> tuple[Tensor, Tensor]:
    """Linear attention in PyTorch's own operators and float32; with a `beta`, the gated delta rule."""
    batch, length, heads, width = given["v"].shape
    count = max(-(-length // _CHUNK), 1)

    def chunked(tensor: Tensor) -> Tensor:
        """From [batch, token, head, width] to [chunk, batch, head, token, width]."""
        padded = F.pad(tensor.float(), (0, 0, 0, 0, 0, count * _CHUNK - length))
        shared = padded.repeat_interleave(heads // max(tensor.shape[2], 1), 2)
        return shared.unflatten(1, (count, _CHUNK)).permute(1, 0, 3, 2, 4)

    q, k, v = (chunked(given[name]) for name in "qkv")
    since = chunked(given["g"][..., None]).clamp(min=_RESET).cumsum(-2)
    decay = (since - since.mT).tril().exp().tril()
    solvers = None
    if "beta" in given:
        beta = chunked(given["beta"][..., None])
        rates, earlier = torch.diag_embed(beta[..., 0]), (k @ k.mT * decay * beta).tril(-1)
        solvers = torch.linalg.solve_triangular(earlier, rates, upper=False, unitriangular=True).unbind()

    state = given["initial"] if "initial" in given else v.new_zeros(batch, heads, k.shape[-1], width)
    whole, fade = since[..., -1:, :], since.exp()
    chunks = zip(q * fade, k * fade, k * (whole - since).exp(), v, q @ k.mT * decay, whole.exp())
    outputs = []
    for chunk, (queries, readers, writers, values, weights, kept) in enumerate(chunks):
        written = solvers[chunk] @ (values - readers @ state) if solvers else values
        outputs.append(queries @ state + weights @ written)
        state = kept * state + writers.mT @ written
    return scale * torch.cat(outputs, 2)[:, :, :length].transpose(1, 2), state


def _present(*tensors: Tensor | None) -> dict[str, Tensor]:
    names = "q", "k", "v", "g", "beta", "initial"
    return {name: tensor for name, tensor in zip(names, tensors) if tensor is not None}


@composite()
def _recurrence_backward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    beta: Tensor | None,
    initial: Tensor | None,
    scale: float | None,
    do: Tensor,
    dfinal: Tensor,
) -> list[Tensor]:
    given = _present(q, k, v, g, beta, initial)
    results = [tensor.new_empty(tensor.shape) for tensor in given.values()]
    if not has_elements(q):
        return results
    gain = q.shape[-1] ** -0.5 if scale is None else scale
    # Within an operator, PyTorch has turned autograd off.
    with (
        torch._C._SetExcludeDispatchKeyGuard(torch.DispatchKey.AutogradFunctionality, False),
        torch._C._SetExcludeDispatchKeyGuard(torch.DispatchKey.ADInplaceOrView, False),
        torch.enable_grad(),
        torch.autocast(q.device.type, enabled=False),
    ):
        leaves = {name: tensor.detach().requires_grad_() for name, tensor in given.items()}
        found = torch.autograd.grad(_recur(leaves, gain), list(leaves.values()), (do.float(), dfinal))
    return [result.copy_(gradient) for result, gradient in zip(results, found)]


def _recurrence_gradients(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    initial: Tensor | None,
    scale: float | None,
    do: Tensor,
    dfinal: Tensor,
    beta: Tensor | None = None,
) -> Gradients:
    found = _recurrence_backward(q, k, v, g, beta, initial, scale, do, dfinal)
    return {f"d{name}": gradient for name, gradient in zip(_present(q, k, v, g, beta, initial), found)}


def _reversed_in_time(matrices: Tensor) -> Tensor:
    return matrices.flatten(-2).flip(-1).roll(1, -1).view(matrices.shape)


def _convolution_gradients(u: Tensor, filters: Tensor, dy: Tensor, needs: Needs) -> Gradients:
    found = {"du": _fft_conv(dy, _reversed_in_time(filters))} if "u" in needs else {}
    if "filters" in needs:  # Each sequence is the filter for its own gradient.
        each = _fft_conv(dy.flatten(0, 1)[None], _reversed_in_time(u).flatten(0, 1))
        found["dfilters"] = each.view(u.shape).sum(0)
    return found


_linear_attention = operator(library("linear_attention").linear_attention, _recurrence_gradients)
_gated_deltanet = operator(library("gated_deltanet").gated_deltanet, _recurrence_gradients)
_mamba2 = operator(library("linear_attention").mamba2)
_based = operator(library("based").based)
_hedgehog = operator(library("hedgehog").hedgehog)
_fft_conv = operator(library("fft_conv").fft_conv, _convolution_gradients)


def linear_attention(
    q: Tensor, k: Tensor, v: Tensor, g: Tensor, *, initial: Tensor | None = None, scale: float | None = None
) -> tuple[Tensor, Tensor]:
    """On [batch, tokens, heads, D], with the float32 log-decay `g`. Gives the outputs and the final state.

    The backward pass is no kernel: it runs the recurrence again in PyTorch's operators, which is slow.
    """
    o, final = _linear_attention(lowered(q), lowered(k), lowered(v), g, initial, scale)
    return o, final


def gated_deltanet(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    beta: Tensor,
    *,
    initial: Tensor | None = None,
    scale: float | None = None,
) -> tuple[Tensor, Tensor]:
    """As `linear_attention`, with the delta rule at the float32 rates `beta`, for keys of unit length."""
    o, final = _gated_deltanet(lowered(q), lowered(k), lowered(v), g, beta, initial, scale)
    return o, final


def mamba2(
    x: Tensor,
    dt: Tensor,
    a: Tensor,
    q: Tensor,
    k: Tensor,
    *,
    skip: Tensor | None = None,
    initial: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """`q` and `k` are the paper's C and B. Gives the outputs and the final state. Forward only."""
    y, final = _mamba2(lowered(x), dt, a, lowered(q), lowered(k), skip, initial)
    return y, final


def based(q: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
    """On [batch, heads, tokens, D]. Gives the outputs and the final state. Forward only."""
    o, state = _based(lowered(q), lowered(k), lowered(v))
    return o, state


def hedgehog(
    q: Tensor, k: Tensor, v: Tensor, q_map: Tensor, k_map: Tensor, alpha: Tensor, beta: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """On [batch, heads, tokens, 128]. Gives the outputs and the two final states. Forward only."""
    o, kv, ks = _hedgehog(*map(lowered, (q, k, v, q_map, k_map)), alpha, beta)
    return o, kv, ks


def fft_conv(u: Tensor, filters: Tensor) -> Tensor:
    """The circular convolution of [batch, heads, N] with [heads, N], for N a multiple of 1024 up to 8192."""
    if u.shape[-1] % 1024 or filters.shape[-1] != u.shape[-1]:
        raise ArgumentError(f"the lengths {u.shape[-1]} and {filters.shape[-1]} must be one multiple of 1024")
    return _fft_conv(lowered(u).unflatten(-1, (64, -1)), lowered(filters).unflatten(-1, (64, -1))).flatten(-2)
