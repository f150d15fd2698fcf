"""What is particular to some of `tkc.ops`. test_python_op_trials.py has what all have in common."""

import pytest
import torch
import torch.nn.functional as F
from operator_table import CASES

import tkc
from tkc import ops


@pytest.mark.slow
def test_first_use_inside_compile(python):
    script = """
import tkc, torch
print(torch.compile(lambda x: tkc.ops.softmax(x), backend="eager", fullgraph=True)(torch.ones(1, 2)).tolist())
"""
    assert python("-c", script).endswith("[[0.5, 0.5]]\n")


@pytest.mark.slow
def test_opcheck_with_a_wider_weight():
    x, w, bias = CASES["linear"].make()
    torch.library.opcheck(torch.ops.tkc.linear_mixed.default, (x[0], w.float().requires_grad_(), bias))


def test_autocast():
    x, w, bias = (each.float().requires_grad_() for each in CASES["linear"].make())
    with torch.autocast("cpu", torch.bfloat16):
        y = ops.linear(x, w, bias)
    y.sum().backward()
    assert (y.dtype, w.grad.dtype) == (torch.bfloat16, torch.float32)
    torch.testing.assert_close(y.float(), F.linear(x, w, bias), atol=0.01, rtol=0.01)
    with pytest.raises(tkc.ArgumentError, match="`w` must hold bf16"):
        ops.linear(x.bfloat16(), w)


def test_dropout_drops_the_same_elements_in_both_passes():
    x = torch.ones(50, 40, requires_grad=True)
    _, z = ops.add_rms_norm(x, torch.zeros(50, 40), torch.ones(40), dropout=0.5)
    z.sum().backward()
    assert z.unique().tolist() == [0, 2]
    assert torch.equal(x.grad, z)


def test_the_default_eps_is_pytorchs():
    x, weight = 1e-3 * torch.randn(4, 40), torch.randn(40)
    torch.testing.assert_close(ops.layer_norm(x, weight), F.layer_norm(x, [40], weight))
    for found in ops.rms_norm(x, weight), ops.add_rms_norm(x, 0 * x, weight)[0]:
        torch.testing.assert_close(found, F.rms_norm(x, [40], weight))


def test_scales_that_the_caller_chooses():
    a, b = CASES["nvfp4_matmul"].make()
    operands = *ops.nvfp4_quantize(a, tensor_scale=0.5), *ops.nvfp4_quantize(b)
    eight_bits = ((2 * x).to(torch.float8_e4m3fn) for x in (a, b))
    expected = a.float() @ b.float().T
    assert (ops.nvfp4_matmul(*operands, alpha=0.5) - expected).norm() < 0.2 * expected.norm()
    assert (ops.fp8_matmul(*eight_bits, alpha=0.25) - expected).norm() < 0.05 * expected.norm()


@pytest.mark.parametrize("trains", [False, True])
def test_the_profiler_shows_each_operator_once_by_name(trains):
    x = torch.randn(1, 1, 4, 16, requires_grad=trains)
    with torch.profiler.profile(
        activities=[torch.profiler.ProfilerActivity.CPU], record_shapes=True
    ) as profile:
        y = ops.attention(ops.softmax(x), x, x, cap=1.0)
        if trains:
            y.sum().backward()
    events = [each for each in profile.events() if each.name.startswith("tkc::")]
    names = ["softmax", "general_attention", *trains * ["general_attention_backward", "softmax_backward"]]
    assert [each.name for each in events] == [f"tkc::{name}" for name in names]
    assert events[0].input_shapes == [[4, 16]]
