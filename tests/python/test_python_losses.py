"""The losses and rotary embeddings of `tkc.ops`, with ignored targets, bad indices and f16."""

import math

import pytest
import torch
import torch.nn.functional as F

from tkc import ops

HEADS = {
    "apart": lambda x, w, *rest, **options: ops.cross_entropy(ops.linear(x, w), *rest, **options),
    "fused": ops.linear_cross_entropy,
}
heads = pytest.mark.parametrize("head", HEADS.values(), ids=HEADS)
everywhere = pytest.mark.parametrize(
    "device",
    ["ref", pytest.param("sim", marks=pytest.mark.slow), pytest.param("gpu", marks=pytest.mark.gpu)],
    indirect=True,
)


def leaves(tensors, to):
    return [each.detach().to(to).requires_grad_() for each in tensors]


def small_head(device):
    return leaves((torch.randn(4, 16).bfloat16(), torch.randn(40, 16).bfloat16()), device)


@everywhere
@heads
def test_with_every_target_ignored_the_gradients_are_zero(device, head):
    given = small_head(device)
    loss = head(*given, torch.full((4,), -100, device=device))
    assert loss.isnan(), "that is PyTorch's mean of nothing"
    assert not any(each.any() for each in torch.autograd.grad(loss, given))


@everywhere
@heads
def test_a_target_past_the_classes_gives_nan(device, head):
    x, w = small_head(device)
    losses = head(x, w, torch.tensor([1, 40, -7, 2**32], device=device), reduction="none")
    (dx,) = torch.autograd.grad(losses.sum(), x)
    assert losses.isnan().tolist() == dx.isnan().all(1).tolist() == [False, True, False, True]
    assert losses[2] == 0 and not dx[2].any()


@everywhere
@pytest.mark.parametrize(("scale", "z_loss"), [(4096.0, 0.0), (16.0, 1.0)])
def test_f16_keeps_small_gradients_for_the_loss_scale(device, scale, z_loss):
    """The model is confident, so the other classes' probabilities are below the least f16."""
    torch.manual_seed(0)
    x, w, targets = (
        F.normalize(torch.randn(8, 32)).half(),
        (0.5 * torch.randn(512, 32)).half(),
        torch.arange(8),
    )
    w[targets] = 17 * x

    def gradients(loss, to):
        given = leaves((x, w), to)
        dx, dw = torch.autograd.grad(scale * loss(*given, targets.to(given[0].device)), given)
        return dx.cpu().double(), dw[8:].cpu().double()

    def plain(x, w, targets):
        logits = (x @ w.T).to(torch.promote_types(x.dtype, torch.float32))
        return F.cross_entropy(logits, targets) + z_loss * logits.logsumexp(1).square().mean()

    fused = gradients(lambda *given: ops.linear_cross_entropy(*given, z_loss=z_loss), device)
    for ours, usual, right in zip(fused, gradients(plain, torch.float16), gradients(plain, torch.float64)):
        assert (ours - right).norm() <= 2 * (usual - right).norm() + 0.002 * right.norm()


@everywhere
@heads
@pytest.mark.parametrize("logit", [2.0**27, -(2.0**100)])
def test_equal_logits_of_any_size(device, head, logit):
    x, w = leaves((torch.full((4, 16), logit / 16).bfloat16(), torch.ones(40, 16).bfloat16()), device)
    loss = head(x, w, torch.arange(4, device=device))
    (dw,) = torch.autograd.grad(loss, w)
    assert loss.item() == pytest.approx(math.log(40))
    assert dw[-1, 0].item() == pytest.approx(logit / 16 / 40, rel=0.01)


@pytest.mark.filterwarnings("ignore")
@heads
def test_a_trace_takes_the_classes_from_the_shapes(head):
    given = *small_head("cpu"), torch.arange(4)
    assert torch.jit.trace(lambda *given: head(*given), given, check_trace=False)(*given) == head(*given)


@heads
def test_either_side_may_be_flat(head):
    (x, w), targets = small_head("cpu"), torch.arange(4)
    assert head(x.view(2, 2, 16), w, targets) == head(x, w, targets.view(2, 2)) == head(x, w, targets)


@everywhere
def test_a_position_outside_the_rotary_tables_gives_nan(device):
    x, table = torch.ones(3, 1, 2, 16, device=device, requires_grad=True), torch.ones(8, 8, device=device)
    y = ops.rotary(x, table, 0 * table, offsets=torch.tensor([7, 6, -1], dtype=torch.int32, device=device))
    expected = (
        torch.tensor([[1, torch.nan], [1, 1], [torch.nan, 1]], device=device).view(3, 1, 2, 1).expand_as(x)
    )
    for found in y, torch.autograd.grad(y.sum(), x)[0]:
        torch.testing.assert_close(found, expected, equal_nan=True)
