"""What the attention operators add to their kernels, which tests/library checks."""

import math

import definitions as defined
import pytest
import torch
from definitions import error
from test_python_op_trials import assert_agree, exact, values_and_gradients

import environment
import tkc
from tkc import ops


def by_head(q, k, v):
    o, lse = ops.attention(q[None, None], k[None, None], v[None, None], return_lse=True)
    return o[0, 0], lse[0, 0]


def packed(q, k, v):
    o, lse = ops.attention_packed(torch.stack([q, k, v], 1)[None, :, :, None], return_lse=True)
    return o[0, :, 0], lse[0, 0]


def varlen(q, k, v):
    starts = torch.tensor([0, len(q)], dtype=torch.int32, device=q.device)
    o, lse = ops.attention_varlen(q[:, None], k[:, None], v[:, None], starts, starts, return_lse=True)
    return o[:, 0], lse[0]


def plain(q, k, v):
    scores = q @ k.T * q.shape[-1] ** -0.5
    return scores.softmax(-1) @ v, scores.logsumexp(-1)


@pytest.mark.slow
@pytest.mark.parametrize("attend", [by_head, packed, varlen])
def test_a_sink_passes_its_gradient_through_the_log_sum_exp(device, attend):
    def gradient(function, qkv):
        o, lse = function(*qkv.requires_grad_())
        return torch.autograd.grad((o * torch.sigmoid(lse - 4)[:, None]).square().sum(), qkv)[0]

    qkv = torch.randn(3, 40, 16, generator=torch.Generator().manual_seed(0)).bfloat16()
    expected = gradient(plain, qkv.double())
    assert error(gradient(attend, qkv.to(device)), expected) < 0.01


def test_the_log_sum_exp_alone_has_a_gradient():
    qkv = torch.randn(3, 40, 16).bfloat16().requires_grad_()
    (expected,) = torch.autograd.grad(plain(*qkv.double())[1].sum(), qkv)
    assert error(torch.autograd.grad(by_head(*qkv)[1].sum(), qkv)[0], expected.double()) < 0.01


@pytest.mark.parametrize("window", [2**31 - 1, 10**30, math.inf])
def test_a_huge_window_hides_nothing(window):
    qkv = torch.randn(3, 1, 1, 9, 16).bfloat16()
    assert torch.equal(ops.attention(*qkv, causal=True, window=window), ops.attention(*qkv, causal=True))


def test_decoding_over_an_fp8_cache_keeps_the_querys_type(device):
    torch.manual_seed(0)
    q, (k, v) = torch.randn(1, 4, 64).bfloat16(), torch.randn(2, 4, 16, 1, 64).to(torch.float8_e4m3fn)
    table, lengths = torch.IntTensor([[0, 1, 2, 3]]), torch.IntTensor([64])
    o = ops.paged_decode(*(each.to(device) for each in (q, k, v, table, lengths)))
    assert o.dtype == torch.bfloat16
    assert error(o[0], plain(q[0].double(), k.double().view(64, 64), v.double().view(64, 64))[0]) < 0.005


@pytest.mark.parametrize("name", ["alibi", "forgetting", "capped"])
def test_a_score_needs_no_slope_and_gives_the_gradients_of_its_tensors(name):
    torch.manual_seed(0)
    qkv, tokens = torch.randn(3, 1, 2, 150, 32).bfloat16(), torch.arange(150)
    samples = tkc.load(environment.ROOT / "samples/attention/learned_biases.tk")
    kernel, extra, score = {
        "alibi": (
            samples.alibi,
            [torch.tensor([0.01, 0.2])],
            lambda s, slopes: s - slopes[:, None, None] * (tokens[:, None] - tokens),
        ),
        "forgetting": (
            samples.forgetting,
            [-torch.rand(1, 2, 150).cumsum(-1) / 8],
            lambda s, decay: s - decay[:, :, None],
        ),
        "capped": (
            lambda *qkv: tkc.library("attention").attention(*qkv, 3.0, CAUSAL=True, SCORE="cap_at_50")[0],
            [],
            lambda s: 50 * (s * (3 * 32**0.5 / 50)).tanh(),
        ),
    }[name]

    def plain(q, k, v, *extra):
        scores = score(q @ k.mT * 32**-0.5, *extra)
        return scores.masked_fill(tokens > tokens[:, None], -torch.inf).softmax(-1) @ v

    inputs = [*qkv, *extra]
    assert_agree(
        values_and_gradients(lambda *given: (kernel(*given),), inputs),
        values_and_gradients(lambda *given: (plain(*given),), exact(inputs)),
        0.02,
    )


def test_dropout_drops_the_same_weights_in_both_passes(device):
    """Values that are the identity show the weights themselves."""
    q, k, v = torch.randn(3, 1, 2, 64, 64, generator=torch.Generator().manual_seed(0)).bfloat16().to(device)

    def attend(q, k, v, seed=0):
        torch.manual_seed(seed)
        return (ops.attention(q, k, v, dropout=0.25),)

    identity = torch.eye(64).to(v).expand_as(v).contiguous()
    kept, other = (attend(q, k, identity, seed)[0].cpu() != 0 for seed in (0, 1))
    assert kept.float().mean().item() == pytest.approx(0.75, abs=0.02)
    for neighbours in other, *(kept.roll(1, axis) for axis in (1, 2, 3)):
        assert (kept & neighbours).float().mean().item() == pytest.approx(0.75**2, abs=0.025)
    expected = values_and_gradients(
        lambda *qkv: (defined.attention(*qkv, kept=kept / 0.75),), exact([q, k, v])
    )
    assert_agree(values_and_gradients(attend, [q, k, v]), expected, 0.01)


@pytest.mark.parametrize(
    ("queries", "options"),
    [
        (300, {"window": 70}),
        (300, {"window": (math.inf, 3), "cap": 1.0}),
        (140, {"window": (130, 0), "sinks": torch.tensor([-math.inf, 2.0])}),
        (140, {"causal": True, "offsets": torch.IntTensor([-20])}),
        (5, {"causal": True, "key_mask": torch.arange(280)[None] > 276}),
    ],
)
def test_masks_across_several_tiles(queries, options):
    """In each but the first, some query sees no key, or has no sink."""
    inputs = [torch.randn(1, heads, rows, 16) for heads, rows in ((2, queries), (1, 280), (1, 280))]
    found = values_and_gradients(lambda *qkv: (ops.attention(*qkv, **options),), inputs)
    assert_agree(
        found, values_and_gradients(lambda *x: (defined.attention(*x, **options),), exact(inputs)), 1e-4
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"window": 0}, "must be positive"),
        ({"window": (3, -1)}, "two sides"),
        ({"cap": 0.0}, "CAP must be positive"),
        ({"dropout": 1.0}, "below 1"),
        ({"bias": torch.ones(3, 9)}, r"scores have \(1, 1, 9, 9\)"),
        ({"bias": torch.ones(9, 9, dtype=torch.bool)}, "must hold floats"),
        ({"key_mask": torch.ones(1, 9)}, "key_mask"),
    ],
)
def test_wrong_options(options, message):
    with pytest.raises(tkc.ArgumentError, match=message):
        ops.attention(*torch.randn(3, 1, 1, 9, 16), **options)
