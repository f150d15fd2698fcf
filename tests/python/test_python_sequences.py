"""What the sequence models' operators add to their kernels, which tests/library checks."""

import pytest
import torch
import torch.nn.functional as F

from tkc import ops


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
