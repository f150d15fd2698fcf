"""`tkc.ops` against PyTorch's own functions: values, gradients, `opcheck` and `torch.compile`."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

import tkc
from tkc import ops

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def sdpa(q, k, v, *, causal=False, window=None, scale=None):
    own, keys = torch.arange(q.shape[-2])[:, None] + k.shape[-2] - q.shape[-2], torch.arange(k.shape[-2])
    seen = (keys <= own) & (keys > own - (window or math.inf)) if causal else None
    return F.scaled_dot_product_attention(q, k, v, seen, scale=scale, enable_gqa=True)


def sdpa_by_token(q, k, v, **options):
    return sdpa(*(each.transpose(-2, -3) for each in (q, k, v)), **options).transpose(-2, -3)


def turn(x, cosines, sines):
    a, b = x.chunk(2, -1)
    return torch.cat([a * cosines - b * sines, b * cosines + a * sines], -1)


def on(like, values, dtype=torch.int64):
    return torch.tensor(values, dtype=dtype, device=like.device)


def angles(like):
    table = torch.arange(9 * 8, device=like.device).view(9, 8) * 0.1
    return table.cos(), table.sin()


def recurrent(function):
    """Makes a log-decay, rates and unit keys of random inputs."""

    def call(q, k, v, g, *rest):
        keys = F.normalize(k.double(), dim=-1).to(k.dtype)
        return function(q, keys, v, -g.abs(), *(each.sigmoid() for each in rest[:-1]), initial=rest[-1])

    return call


def token_by_token(q, k, v, g, beta=None, initial=None):
    state, outputs = initial, []
    for t in range(q.shape[1]):
        key, value, state = k[:, t, :, None], v[:, t, :, None], g[:, t, :, None, None].exp() * state
        state = state + key.mT @ (
            value if beta is None else beta[:, t, :, None, None] * (value - key @ state)
        )
        outputs.append(q[:, t, :, None] @ state * q.shape[-1] ** -0.5)
    return torch.cat(outputs, 2).transpose(1, 2), state


QKVG = [(1, 70, 1, 16), (1, 70, 1, 16), (1, 70, 2, 32), [1, 70, 2]]
STARTS, TARGETS = [0, 7, 40], [[3, -100, 0], [36, 5, 5]]

# Our function, PyTorch's, and the shapes of the inputs. A list is the shape of a float32 input.
CASES = {
    "attention": (
        lambda *qkv: ops.attention(*qkv, causal=True, scale=0.2),
        lambda *qkv: sdpa(*qkv, causal=True, scale=0.2),
        [(1, 4, 20, 64), (1, 2, 33, 64), (1, 2, 33, 64)],
    ),
    "attention_packed": (
        lambda qkv: ops.attention_packed(qkv, causal=True, window=9),
        lambda qkv: sdpa_by_token(*qkv.unbind(2), causal=True, window=9),
        [(2, 20, 3, 2, 64)],
    ),
    "attention_varlen": (
        lambda *qkv: ops.attention_varlen(*qkv, *[on(qkv[0], STARTS, torch.int32)] * 2),
        lambda *qkv: torch.cat([sdpa_by_token(*(x[a:b] for x in qkv)) for a, b in zip(STARTS, STARTS[1:])]),
        [(40, 2, 64)] * 3,
    ),
    "matmul": (ops.matmul, torch.matmul, [(24, 16), (16, 40)]),
    "batched_matmul": (ops.matmul, torch.matmul, [(2, 24, 16), (2, 16, 40)]),
    "split_k_matmul": (ops.split_k_matmul, F.linear, [(8, 200), (16, 200)]),
    "grouped_matmul": (
        lambda x, w: ops.grouped_matmul(x, w, on(x, STARTS, torch.int32)),
        lambda x, w: torch.cat([x[:7] @ w[0].T, x[7:] @ w[1].T]),
        [(40, 16), (2, 24, 16)],
    ),
    "linear_attention": (recurrent(ops.linear_attention), recurrent(token_by_token), [*QKVG, [1, 2, 16, 32]]),
    "gated_deltanet": (
        recurrent(ops.gated_deltanet),
        recurrent(token_by_token),
        [*QKVG, [1, 70, 2], [1, 2, 16, 32]],
    ),
    "fft_conv": (
        ops.fft_conv,
        lambda u, filters: torch.fft.irfft(torch.fft.rfft(u) * torch.fft.rfft(filters)),
        [(3, 2, 1024), (2, 1024)],
    ),
    "linear": (ops.linear, F.linear, [(2, 5, 16), (24, 16), [24]]),
    "linear_activated": (
        lambda x, w: ops.linear(x, w, activation="silu"),
        lambda x, w: F.silu(F.linear(x, w)),
        [(10, 16), (24, 16)],
    ),
    "linear_residual": (
        ops.linear_residual,
        lambda x, w, residual, bias, gate: residual + gate * F.linear(x, w, bias),
        [(10, 16), (24, 16), [10, 24], [24], [24]],
    ),
    "swiglu": (
        ops.swiglu,
        lambda x, gate, up: F.silu(F.linear(x, gate)) * F.linear(x, up),
        [(10, 16), (24, 16), (24, 16)],
    ),
    "mlp": (
        ops.mlp,
        lambda x, w1, b1, w2, b2: F.linear(F.gelu(F.linear(x, w1, b1)), w2, b2),
        [(2, 5, 16), (24, 16), [24], (16, 24), [16]],
    ),
    "layer_norm": (ops.layer_norm, lambda x, w, b: F.layer_norm(x, [40], w, b), [(2, 5, 40), [40], [40]]),
    "rms_norm": (ops.rms_norm, lambda x, w: F.rms_norm(x, [40], w, 1e-5), [(10, 40), (40,)]),
    "add_layer_norm": (
        ops.add_layer_norm,
        lambda x, residual, w, b: (F.layer_norm(x + residual, [40], w, b), x + residual),
        [(10, 40), [10, 40], [40], [40]],
    ),
    "add_rms_norm": (
        ops.add_rms_norm,
        lambda x, residual, w: (F.rms_norm(x + residual, [40], w, 1e-5), x + residual),
        [(10, 40), (10, 40), (40,)],
    ),
    "softmax": (ops.softmax, lambda x: x.softmax(-1), [(2, 5, 37)]),
    "rotary": (lambda x: ops.rotary(x, *angles(x)), lambda x: turn(x, *angles(x)), [(2, 2, 9, 16)]),
    "cross_entropy": (
        lambda x: ops.cross_entropy(x, on(x, TARGETS), label_smoothing=0.1, classes=37),
        lambda x: F.cross_entropy(x[..., :37].mT, on(x, TARGETS), label_smoothing=0.1),
        [(2, 3, 40)],
    ),
    "linear_cross_entropy": (
        lambda x, w: ops.linear_cross_entropy(x, w, on(x, TARGETS), reduction="none", classes=37),
        lambda x, w: F.cross_entropy(F.linear(x, w[:37]).mT, on(x, TARGETS), reduction="none"),
        [(2, 3, 16), (40, 16)],
    ),
}


def inputs_of(name, device):
    torch.manual_seed(0)
    return [
        (0.5 * torch.randn(shape)).to(device, torch.float32 if isinstance(shape, list) else torch.bfloat16)
        for shape in CASES[name][2]
    ]


def values_and_gradients(function, inputs):
    inputs = [each.detach().requires_grad_() for each in inputs]
    results = tree_leaves(function(*inputs))
    weights = [torch.arange(each.numel()).cos().view(each.shape).bfloat16().to(each) for each in results]
    return [*results, *torch.autograd.grad(results, inputs, weights)]


def assert_agree(found, expected):
    assert len(found) == len(expected)
    for index, (ours, theirs) in enumerate(zip(found, expected)):
        assert ours.shape == theirs.shape
        assert (ours.cpu().double() - theirs).norm() < 0.01 * theirs.norm(), f"tensor {index}"


def reference(name, inputs):
    return values_and_gradients(CASES[name][1], [each.cpu().double() for each in inputs])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients(name, device):
    inputs = inputs_of(name, device)
    expected = reference(name, inputs)
    assert_agree(values_and_gradients(CASES[name][0], inputs), expected)
    assert_agree(tree_leaves(CASES[name][0](*inputs)), expected[: -len(inputs)])


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_compile(name):
    inputs = inputs_of(name, "cpu")
    torch.compiler.reset()
    compiled = torch.compile(CASES[name][0], backend="aot_eager", fullgraph=True, dynamic=True)
    assert_agree(values_and_gradients(compiled, inputs), reference(name, inputs))


class Calls(TorchDispatchMode):
    """Keeps the last call of each of our operators."""

    def __init__(self):
        super().__init__()
        self.seen = {}

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator.namespace == "tkc":
            self.seen[operator] = args, kwargs
        return operator(*args, **kwargs or {})


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_opcheck(name):
    inputs = [each.requires_grad_() for each in inputs_of(name, "cpu")]
    with Calls() as forward:
        results = tree_leaves(CASES[name][0](*inputs))
    with Calls() as backward:
        sum(each.sum() for each in results).backward()
    assert forward.seen and backward.seen
    for operator, (args, kwargs) in forward.seen.items():
        fresh = tree_map_only(torch.Tensor, lambda x: x.detach().requires_grad_(x.requires_grad), args)
        torch.library.opcheck(operator, fresh, kwargs)
    for operator, (args, kwargs) in backward.seen.items():
        plain = tree_map_only(torch.Tensor, torch.Tensor.detach, args)
        torch.library.opcheck(operator, plain, kwargs, test_utils=["test_schema", "test_faketensor"])


@pytest.mark.slow
def test_first_use_inside_compile(python):
    script = """
import tkc, torch
print(torch.compile(lambda x: tkc.ops.softmax(x), backend="eager", fullgraph=True)(torch.ones(1, 2)).tolist())
"""
    assert python("-c", script).endswith("[[0.5, 0.5]]\n")


@pytest.mark.slow
def test_opcheck_with_a_wider_weight():
    x, w, bias = inputs_of("linear", "cpu")
    torch.library.opcheck(torch.ops.tkc.linear_mixed.default, (x[0], w.float().requires_grad_(), bias))


def test_autocast():
    x, w, bias = (each.float().requires_grad_() for each in inputs_of("linear", "cpu"))
    with torch.autocast("cpu", torch.bfloat16):
        y = ops.linear(x, w, bias)
    y.sum().backward()
    assert (y.dtype, w.grad.dtype) == (torch.bfloat16, torch.float32)
    assert_agree([y], [F.linear(x, w, bias)])
    with pytest.raises(tkc.ArgumentError, match="`w` must hold bf16"):
        ops.linear(x.bfloat16(), w)


def test_dropout_drops_the_same_elements_in_both_passes():
    x = torch.ones(50, 40, requires_grad=True)
    _, z = ops.add_rms_norm(x, torch.zeros(50, 40), torch.ones(40), dropout=0.5)
    z.sum().backward()
    assert z.unique().tolist() == [0, 2]
    assert torch.equal(x.grad, z)


def normal(*shape):
    return (0.5 * torch.randn(shape)).bfloat16()


# Those without gradients: the function, the library's file that has its kernel, and its arguments.
FORWARD_ONLY = {
    "paged_decode": (
        "decode",
        lambda: [
            normal(1, 2, 64),
            *normal(2, 2, 16, 1, 64),
            torch.IntTensor([[1, 0]]),
            torch.IntTensor([20]),
        ],
    ),
    "mamba2": (
        "linear_attention",
        lambda: [normal(1, 9, 2, 16), torch.rand(1, 9, 2), -torch.rand(2), *normal(2, 1, 9, 1, 16)],
    ),
    "based": ("based", lambda: [*normal(2, 1, 1, 9, 16), normal(1, 1, 9, 64)]),
    "hedgehog": ("hedgehog", lambda: [*normal(3, 1, 1, 9, 128), *normal(2, 1, 128, 64), *torch.rand(2, 1)]),
}


@pytest.mark.parametrize("name", FORWARD_ONLY)
def test_forward_only(name):
    file, make = FORWARD_ONLY[name]
    arguments = make()
    expected = tkc.library(file)[name](*arguments)
    results = tree_leaves(getattr(ops, name)(arguments[0].requires_grad_(), *arguments[1:]))
    torch.testing.assert_close(results, expected[: len(results)], rtol=0, atol=0)
    with pytest.raises(RuntimeError, match="no autograd formula"):
        results[0].sum().backward()
    assert "Forward only" in getattr(ops, name).__doc__


# Each product of quantised operands, and the error that its format explains.
QUANTISED = {
    "fp8_matmul": (
        lambda a, b: ops.fp8_matmul(*((2 * x).to(torch.float8_e4m3fn) for x in (a, b)), alpha=0.25),
        0.05,
    ),
    "fp8_matmul with fast sums": (
        lambda a, b: ops.fp8_matmul(*(x.to(torch.float8_e4m3fn) for x in (a, b)), use_fast_accum=True),
        0.05,
    ),
    "fp8_block_matmul": (
        lambda a, b: ops.fp8_block_matmul(*ops.fp8_block_quantize(a), *ops.fp8_block_quantize(b, rows=128)),
        0.05,
    ),
    "mxfp8_matmul": (lambda a, b: ops.mxfp8_matmul(*ops.mxfp8_quantize(a), *ops.mxfp8_quantize(b)), 0.05),
    "nvfp4_matmul": (
        lambda a, b: ops.nvfp4_matmul(
            *ops.nvfp4_quantize(a, tensor_scale=0.5), *ops.nvfp4_quantize(b), alpha=0.5
        ),
        0.2,
    ),
}


@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", QUANTISED)
def test_quantised_products(name, compiled):
    product, tolerance = QUANTISED[name]
    a, b = normal(20, 256), normal(24, 256)
    c = (torch.compile(product, backend="aot_eager", fullgraph=True) if compiled else product)(a, b)
    expected = a.float() @ b.float().T
    assert (c - expected).norm() < tolerance * expected.norm()


@pytest.mark.slow
@pytest.mark.parametrize("name", FORWARD_ONLY)
def test_opcheck_forward_only(name):
    arguments = [each.clone() for each in FORWARD_ONLY[name][1]()]
    torch.library.opcheck(getattr(torch.ops.tkc, name).default, arguments)


def test_every_function_has_a_case():
    quantisers = {name.replace("matmul", "quantize") for name in QUANTISED}
    assert set(ops.__all__) <= {*CASES, *FORWARD_ONLY, *QUANTISED, *quantisers}
