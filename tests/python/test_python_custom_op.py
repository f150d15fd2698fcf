"""`tkc.custom_op`: a user's kernels under autograd, fake tensors and `torch.compile`."""

from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

import tkc

programs = tkc.load(Path(__file__).with_name("programs.tk"))
kernels = tkc.compile("""
kernel power<P = 2>(x: f32[N], weight: f32[N] = None, scale: f32 = 1) -> (y: f32[N], sign: bool[N]) {
  grid n in tiles(N, 64) {
    y[n] = scale * x[n] ** P * (1 if weight is None else weight[n])
    sign[n] = x[n] < 0
  }
}

kernel power_backward<P = 2>(dy: f32[N], x: f32[N], weight: f32[N] = None, scale: f32 = 1)
    -> (dx: f32[N], grad_weight: f32[N]) {
  grid n in tiles(N, 64) {
    dx[n] = dy[n] * scale * P * x[n] ** (P - 1) * (1 if weight is None else weight[n])
    grad_weight[n] = dy[n] * scale * x[n] ** P
  }
}

const PAD = 3
fn halved(n) = cdiv(n, 2)
kernel shapes<D>(x: f32[N, D], starts: i32[B + 1], extra: i32 = 1)
    -> (y: f32[halved(N) + PAD, 2 * D] = 1, z: i64[max(B, 4) * extra] = 2) {
  grid i in range(0) { y[0, 0] = x[0, 0] }
}

kernel misspelt(dy: f32[N], dsing: f32[N] = None) -> (dx: f32[N]) {
  grid n in tiles(N, 64) { dx[n] = dy[n] }
}

kernel defaults<P = 3, ACT = relu, Q = 0.1>(x: f32[M, N], scale: f32 = P + 2) -> (y: f32[1]) {
  grid i in range(1) { y[0] = scale * P * Q * ACT(f32(N)) * x[0, 0] }
}
kernel defaults_backward<P = 1, ACT = sigmoid, Q = 1.0>(dy: f32[1], scale: f32 = 1, N: i32 = 1)
    -> (dx: f32[M, 7] = 0) {
  grid i in range(1) { dx[0, 0] = scale * P * Q * ACT(f32(N)) * dy[0] }
}

kernel stranger(dy: f32[N], cache: f32[N]) -> (dx: f32[N]) {
  grid n in tiles(N, 64) { dx[n] = dy[n] * cache[n] }
}
""")
power = tkc.custom_op("tests::power", kernels.power, kernels.power_backward)


@pytest.fixture(autouse=True)
def forget_compilations():
    torch.compiler.reset()


def test_gradients(device):
    x, weight = (torch.randn(70, device=device, requires_grad=True) for _ in "xw")
    y, sign = power(x, weight, scale=0.5, P=3)
    expected = 0.5 * x**3 * weight
    assert_close((y, sign), (expected, x < 0))
    assert_close(torch.autograd.grad(y.sum(), (x, weight)), torch.autograd.grad(expected.sum(), (x, weight)))
    assert_close(torch.autograd.grad(power(x)[0].sum(), x)[0], 2 * x)


def test_a_backward_function():
    def backward(dout, alpha, needs):
        assert needs == {"x": torch.float32}
        return {"dx": alpha * dout}

    axpy = tkc.custom_op("tests::axpy", programs.axpy, backward)
    x = torch.ones(2, 2, requires_grad=True)
    axpy(x, torch.ones(2, 2), alpha=3.0).sum().backward()
    assert x.grad.unique().tolist() == [3]


def test_the_backward_pass_gets_what_the_forward_one_left_out(device):
    def backward(dy, M, N, P=1, Q=1, scale=1):
        dx = dy.new_zeros(M, N)
        dx[0, 0] = scale * int(P) * float(Q) * N * dy[0]
        return {"dx": dx}

    x = torch.zeros(2, 7, device=device)
    x[0, 0] = 1
    for rule in kernels.defaults_backward, backward:
        operator = tkc.custom_op("tests::defaults", kernels.defaults, rule)
        for options, slope in ({}, 10.5), ({"P": 4}, 16.8), ({"scale": 1.0}, 2.1):
            y = operator(x.requires_grad_(), **options)
            assert y.item() == pytest.approx(slope)
            assert_close(torch.autograd.grad(y, x)[0], slope * x)


def test_a_missing_gradient_is_an_error():
    axpy = tkc.custom_op("tests::partial", programs.axpy, lambda dout: {"dx": 2 * dout})
    x = torch.ones(2, 2, requires_grad=True)
    with pytest.raises(RuntimeError, match="`tests::partial` has no gradient for y"):
        axpy(x, x).sum().backward()


@pytest.mark.slow
def test_opcheck():
    x = torch.randn(70, requires_grad=True)
    torch.library.opcheck(power.overload, (x, torch.randn(70, requires_grad=True), 2.0), {"P": "3"})
    torch.library.opcheck(power.overload, (x,))
    torch.library.opcheck(
        tkc.custom_op("tests::increase", programs.increase).overload, (x.detach(), 2 * x.detach())
    )


@pytest.mark.slow
def test_shapes_stay_symbolic():
    shapes = tkc.custom_op("tests::shapes", kernels.shapes)
    graphs = []

    def count(graph, inputs):
        graphs.append(graph)
        return graph

    def sizes(x, starts):
        y, z = shapes(x, starts, 2)
        return y.new_zeros(y.shape), z.new_zeros(z.shape)

    compiled = torch.compile(sizes, backend=count, dynamic=True, fullgraph=True)
    for rows, width, starts in (9, 4, 3), (20, 4, 8), (20, 5, 8):
        y, z = compiled(torch.ones(rows, width), torch.ones(starts, dtype=torch.int32))
        assert (y.shape, z.shape) == (((rows + 1) // 2 + 3, 2 * width), (2 * max(starts - 1, 4),))
    assert len(graphs) == 2, "only the constant D should recompile"


@pytest.mark.slow
def test_constants_that_change_under_compile():
    compiled = torch.compile(lambda x, p: power(x, P=p)[0], backend="aot_eager", fullgraph=True)
    x = torch.randn(70, requires_grad=True)
    for p in 2, 3, 4:
        assert_close(torch.autograd.grad(compiled(x, p).sum(), x)[0], p * x ** (p - 1))


@pytest.mark.slow
def test_inductor_knows_an_operator_before_it_meets_it():
    """Meeting an unknown one at the end of a long chain would take it exponential time."""
    copy, x = tkc.custom_op("tests::copy", programs.copy), torch.randn(70)
    with torch._inductor.config.patch(implicit_fallbacks=False, fx_graph_cache=False):
        assert_close(torch.compile(lambda x: copy(x), fullgraph=True)(x), x)


def test_packed_results_of_fake_tensors():
    pack, x = tkc.custom_op("tests::pack", programs.pack), torch.ones(130, 192)
    for fake, real in zip(pack(x.to("meta")), pack(x)):
        assert (fake.shape, fake.dtype) == (real.shape, real.dtype)


@pytest.mark.parametrize(
    ("forward", "backward", "message"),
    [
        (kernels.power, kernels.stranger, "takes `cache`, which is no parameter or result"),
        (kernels.power, kernels.power, "gives no gradient, such as `dx`"),
        (kernels.power, lambda x: {}, "takes no gradient, such as `dy`"),
        (kernels.power, kernels.misspelt, "takes `dsing`, which matches nothing.* is `dsign`"),
        (kernels.power, lambda dy, sign_grad=None: {}, "takes `sign_grad`, which matches nothing"),
        (programs.increase, kernels.stranger, "no `inout` parameter"),
        (programs.iota, None, "takes no tensor"),
    ],
)
def test_passes_that_do_not_match(forward, backward, message):
    with pytest.raises(tkc.ArgumentError, match=message):
        tkc.custom_op("tests::wrong", forward, backward)
