"""What the sequence models' operators add to their kernels, which tests/library checks."""

from functools import partial

import definitions as defined
import pytest
import torch
import torch.nn.functional as F
from operator_table import CASES, Case
from test_python_op_trials import check, values_and_gradients
from torch.utils._pytree import tree_leaves

from tkc import ops

UNSIMULATED = "ref", pytest.param("gpu", marks=pytest.mark.gpu)
PACKED = "linear_attention", "mamba2", "gated_deltanet", "gla", "kda", "causal_conv"


@pytest.mark.slow
@pytest.mark.parametrize(("delta_rule", "reset"), [(False, -1e9), (True, -torch.inf)])
def test_a_reset_parts_the_gradients_of_two_sequences(device, delta_rule, reset):
    torch.manual_seed(0)
    q, k, v, do = F.normalize(torch.randn(4, 1, 40, 1, 16, device=device), dim=-1).bfloat16()
    g, beta = -0.3 * torch.rand(1, 40, 1, device=device), torch.rand(1, 40, 1, device=device)
    g[0, 10] = reset

    def gradients(tokens):
        inputs = [each[:, tokens].clone().requires_grad_() for each in (q, k, v, g, beta)[: 4 + delta_rule]]
        if tokens.start:
            inputs[3].detach()[0, 0] = 0  # There is no state for this gate to act on.
        o, _ = (ops.gated_deltanet if delta_rule else ops.linear_attention)(*inputs)
        return torch.autograd.grad(o, inputs, do[:, tokens])

    for whole, *parts in zip(gradients(slice(40)), gradients(slice(10)), gradients(slice(10, 40))):
        expected = torch.cat(parts, 1).float()
        assert (whole - expected).norm() < 0.005 * expected.norm()


@pytest.mark.parametrize("device", UNSIMULATED, indirect=True)
@pytest.mark.parametrize("name", ["gla", "kda"])
def test_gates_for_each_channel_may_be_strong_or_reset(device, name):
    """Over a chunk, half of the channels decay by far more than exp(-88)."""
    inputs = CASES[name].make(device)
    inputs[3][..., ::2] *= 100
    inputs[3][:, 30, :, :4] = -torch.inf
    check(CASES[name], inputs, values_and_gradients, leeway=2)


def test_mamba2_has_a_gradient_at_a_step_of_zero():
    inputs = CASES["mamba2"].make()
    inputs[1][:, ::3] = 0
    inputs[1][:, 1::3] *= -1
    check(CASES["mamba2"], inputs, values_and_gradients)


def packed(name, starts):
    """The case, and its inputs, for sequences in one row of 200 tokens."""
    case = CASES[name]
    inputs = case.make(B=1, L=200)
    if name == "causal_conv":
        calls = (
            partial(each, starts=starts)
            for each in (partial(ops.causal_conv, activation="silu"), case.definition)
        )
        return Case(*calls, case.inputs), inputs
    keywords = ("skip", "initial") if name == "mamba2" else ("initial",)

    def ours(*given):
        count = len(given) - len(keywords)
        return getattr(ops, name)(
            *given[:count], **dict(zip(keywords, given[count:])), starts=starts.to(given[0].device)
        )

    def theirs(*given):
        return defined.packed(case.definition, *given, starts=starts)

    return Case(ours, theirs, case.inputs), [*inputs[:-1], case.make(B=len(starts) - 1)[-1]]


@pytest.mark.parametrize("name", PACKED)
def test_packed_sequences(name):
    """One is empty, one has a single token, and there are tokens of no sequence before and after them."""
    check(*packed(name, torch.tensor([3, 70, 70, 71, 190], dtype=torch.int32)), values_and_gradients)


@pytest.mark.parametrize("name", PACKED)
def test_starts_that_leave_the_tensor_give_nan(name):
    case, inputs = packed(name, torch.tensor([0, 70, 300], dtype=torch.int32))
    assert tree_leaves(case.function(*inputs))[0][0, 0].isnan().all()


@pytest.mark.parametrize(("heads", "width"), [(0, 16), (2, 0)])
def test_no_heads_or_values_give_gradients_of_zero(heads, width):
    q, v = torch.randn(1, 5, 1, 16).bfloat16().requires_grad_(), torch.randn(1, 5, heads, width).bfloat16()
    o, _ = ops.linear_attention(q, q, v, -torch.rand(1, 5, heads))
    assert o.shape == v.shape
    assert not torch.autograd.grad(o.sum(), q)[0].any()


@pytest.mark.parametrize("factor", [1000, torch.nan])
def test_a_convolution_does_not_depend_on_its_neighbours(device, factor):
    u, dy = torch.randn(2, 3, 1, 1024, device=device).bfloat16()
    filters = torch.randn(1, 1024, device=device).bfloat16()

    def middle(others):
        factors = torch.tensor([others, 1, others], device=device).bfloat16()[:, None, None]
        scaled = (u * factors).requires_grad_()
        y = ops.fft_conv(scaled, filters)
        return torch.stack([y[1], torch.autograd.grad(y, scaled, dy * factors)[0][1]])

    assert torch.equal(middle(factor), middle(1))
