"""Direct calls whose backward pass the compiler derives, wherever PyTorch may ask for one."""

import pytest
import torch
from torch.testing import assert_close

import tkc

SOURCE = """
kernel scaled_sine<F, POWER = 1>(x: F[N], dt: f32[N], bias: f32[N] = None, by: f32 = 2)
    -> (y: F[N], dy: i32[N]) {
  grid n in tiles(N, 64) {
    let wave = by * sin(f32(x[n])) * dt[n] ** POWER
    y[n] = wave if bias is None else wave + bias[n]
    dy[n] = n.index
  }
}

kernel log_sum(x: f32[M, K], w: f32[N, K]) -> (y: f32[M], peaks: f32[M]) {
  grid m in tiles(M, 16) {
    var acc = zeros(f32[16, 16])
    for k in tiles(K, 16) { acc += x[m, k] @ w[0:16, k].T }
    y[m, None] = log(rowsum(exp(acc)))
    peaks[m, None] = rowmax(acc)
  }
}

kernel head(x: f32[N]) -> (y: f32[COUNT]) { grid n in tiles(COUNT, 64) { y[n] = 3 * x[n] } }

kernel multiply(inout x: f32[N], by: f32[N]) { grid n in tiles(N, 64) { x[n] *= by[n] } }

kernel half_detached(x: f32[N]) -> (y: f32[N]) {
  grid n in tiles(N, 64) { y[n] = x[n] * x[n] * detach(x[n]) }
}

kernel with_bits(x: f32[N]) -> (y: f32[N], flipped: f32[N], narrow: e4m3[N]) {
  grid n in tiles(N, 64) {
    y[n] = x[n] * x[n]
    flipped[n] = bitcast(bitcast(x[n], i32) ^ 1, f32)
    narrow[n] = x[n]
  }
}
"""
kernels = tkc.compile(SOURCE)
unsimulated = pytest.mark.parametrize(
    "device", ["ref", pytest.param("gpu", marks=pytest.mark.gpu)], indirect=True
)


def leaves(device, *shapes):
    torch.manual_seed(0)
    return [(0.3 * torch.randn(shape)).to(device).requires_grad_() for shape in shapes]


def gradients(function, inputs):
    y = function(*inputs)
    return y, *torch.autograd.grad(y, inputs, torch.arange(y.numel()).cos().view(y.shape).to(y))


def assert_same_gradients(ours, theirs, inputs):
    assert_close(gradients(ours, inputs), gradients(theirs, inputs), atol=1e-4, rtol=1e-4)


def sine(x, dt):
    return kernels.scaled_sine(x, dt, by=3.0, POWER=2)[0]


def plain_sine(x, dt):
    return 3 * x.sin() * dt**2


def log_sum(x, w):
    return kernels.log_sum(x, w)[0]


def plain_log_sum(x, w):
    return (x @ w.T).logsumexp(1)


def multiplied(x, by):
    target = x + 1
    kernels.multiply(target[1:], by[1:])
    return target


def plain_multiplied(x, by):
    return torch.cat([x[:1] + 1, (x[1:] + 1) * by[1:]])


PAIRS = {
    "sine": (sine, plain_sine, (70, 70)),
    "log_sum": (log_sum, plain_log_sum, ((20, 24), (16, 24))),
    "inout": (multiplied, plain_multiplied, (70, 70)),
    "written": (lambda x: kernels.head(x, y=x.new_empty(5)), lambda x: 3 * x[:5], (70,)),
    "extent": (lambda x: kernels.head(x, COUNT=5), lambda x: 3 * x[:5], (70,)),
}
pairs = pytest.mark.parametrize(("ours", "theirs", "shapes"), PAIRS.values(), ids=PAIRS)


@pairs
def test_gradients(device, ours, theirs, shapes):
    assert_same_gradients(ours, theirs, leaves(device, *shapes))


def test_each_set_of_inputs_and_types_has_its_own_derivation():
    x, dt, bias = leaves("cpu", 70, 70, 70)
    assert_same_gradients(lambda x: sine(x, dt.detach()), lambda x: plain_sine(x, dt), [x])
    assert_same_gradients(lambda dt: sine(x.detach(), dt), lambda dt: plain_sine(x, dt), [dt])
    assert_same_gradients(
        lambda *given: kernels.scaled_sine(*given)[0], lambda *_: 2 * x.sin() * dt + bias, [x, dt, bias]
    )
    narrow = x.detach().bfloat16().requires_grad_()
    assert_close(
        gradients(sine, [narrow, dt])[1], gradients(plain_sine, [narrow, dt])[1], atol=0.01, rtol=0.02
    )


def test_every_result_passes_its_gradient():
    def plain(x, w):
        return plain_log_sum(x, w) * (x @ w.T).amax(1)

    assert_same_gradients(
        lambda x, w: torch.mul(*kernels.log_sum(x, w)), plain, leaves("cpu", (20, 24), (16, 24))
    )


def test_nothing_is_derived_or_saved_without_a_gradient():
    x, w = leaves("cpu", (20, 24), (16, 24))
    fresh, saved = tkc.compile(SOURCE).log_sum, []
    with torch.autograd.graph.saved_tensors_hooks(saved.append, lambda _: None):
        assert not fresh(x.detach(), w.detach())[0].requires_grad
        with torch.no_grad():
            fresh(x, w)
    assert not saved and not fresh._operators


def test_an_input_that_the_backward_pass_does_not_read_is_not_kept():
    x, dt, bias = leaves("cpu", 70, 70, 70)
    copy = bias.clone()
    y, _ = kernels.scaled_sine(x, dt, copy)
    copy.zero_()
    assert_close(torch.autograd.grad(y.sum(), bias)[0], torch.ones(70))


@unsimulated
@pairs
def test_transforms(device, ours, theirs, shapes):
    inputs = [each.detach() for each in leaves(device, *shapes)]
    batches = [torch.stack([each, -each]) for each in inputs]

    def derivatives(function):
        def total(*given):
            return function(*given).sin().sum()

        slopes = torch.func.grad(total, tuple(range(len(inputs))))
        of_batch = torch.func.grad(lambda *given: torch.vmap(total)(*given).sum())
        return (
            slopes(*inputs),
            torch.vmap(slopes)(*batches),
            of_batch(*batches),
            torch.func.jacrev(function)(*inputs),
        )

    assert_close(derivatives(ours), derivatives(theirs), atol=1e-4, rtol=1e-4)


@unsimulated
@pairs
def test_second_derivatives(device, ours, theirs, shapes):
    def penalty(function):
        def call(*inputs):
            total = function(*inputs).sin().sum()
            return total + sum(
                each.square().sum() for each in torch.autograd.grad(total, inputs, create_graph=True)
            )

        return call

    assert_same_gradients(penalty(ours), penalty(theirs), leaves(device, *shapes))


def test_a_mixed_derivative_by_nested_transforms():
    x, dt = (each.detach() for each in leaves("cpu", 70, 70))

    def mixed(function):
        return torch.func.grad(lambda dt: torch.func.grad(lambda x: function(x, dt).sum())(x).sum())(dt)

    assert_close(mixed(sine), mixed(plain_sine))


def test_detach_stops_a_gradient_and_has_no_second_derivative():
    (x,) = leaves("cpu", 70)
    (slope,) = torch.autograd.grad(kernels.half_detached(x).sum(), x, create_graph=True)
    assert_close(slope, 2 * x * x)
    with pytest.raises(tkc.GradientError, match=r"no second derivative.*`detach`"):
        slope.sum().backward()


def test_only_a_gradient_that_cannot_be_derived_raises():
    (x,) = leaves("cpu", 70)
    y, flipped, narrow = kernels.with_bits(x)
    assert_close(torch.autograd.grad(y.sum(), x, retain_graph=True)[0], 2 * x)
    with pytest.raises(tkc.GradientError, match=r"(?s)`with_bits`.*<source>:\d+.*bitcast"):
        flipped.sum().backward(retain_graph=True)
    with pytest.raises(tkc.GradientError, match="narrow"):
        narrow.float().sum().backward()


def test_a_given_backward_pass_wins():
    (x,) = leaves("cpu", 70)
    derived = tkc.custom_op("derived::head", kernels.head)
    given = tkc.custom_op("derived::head_by_hand", kernels.head, lambda dy: {"dx": 7 * dy})
    assert_close(
        [gradients(lambda x, op=op: op(x, COUNT=70).sum(), [x])[1] for op in (derived, given)],
        [3 + 0 * x, 7 + 0 * x],
    )
    torch.library.opcheck(derived.overload, (x,), {"COUNT": 5})


@unsimulated
def test_deterministic_algorithms(device):
    inputs = leaves(device, (4000, 24), (16, 24))
    torch.use_deterministic_algorithms(True)
    try:
        first, second = gradients(log_sum, inputs), gradients(log_sum, inputs)
    finally:
        torch.use_deterministic_algorithms(False)
    assert_close(first, second, atol=0, rtol=0)
    assert_close(first, gradients(plain_log_sum, inputs), atol=1e-3, rtol=1e-3)


@pytest.mark.slow
@pairs
def test_compile(ours, theirs, shapes):
    torch.compiler.reset()
    compiled = torch.compile(ours, backend="aot_eager", fullgraph=True, dynamic=True)
    assert_same_gradients(compiled, theirs, leaves("cpu", *shapes))
    with torch.no_grad():
        assert_close(compiled(*leaves("cpu", *shapes)), theirs(*leaves("cpu", *shapes)))


@pytest.mark.slow
def test_a_compiled_function_tells_kernels_apart():
    call = torch.compile(lambda kernel, x: kernel(x), backend="eager", fullgraph=True)
    for factor in 2, 3:
        fresh = tkc.compile(
            f"kernel k(x: f32[4]) -> (y: f32[4]) {{ grid _ in range(1) {{ y[:] = {factor} * x[:] }} }}"
        )
        assert_close(call(fresh.k, torch.ones(4)), torch.full((4,), float(factor)))


def test_wrong_arguments_are_refused_in_the_callers_terms():
    source = "kernel f(x: f32[N], g: f32[N]) -> (y: f32[N]) { grid n in tiles(N, 64) { y[n] = x[n] * g[n] } }"
    kernel, x = tkc.compile(source).f, torch.ones(3, requires_grad=True)
    with pytest.raises(tkc.ArgumentError, match="`g` must be a tensor, but it has type `float`"):
        kernel(x, 0.5)
    with pytest.raises(tkc.ArgumentError, match="`g`") as missing:
        kernel(x)
    assert "f_forward" not in str(missing.value)


@pytest.mark.parametrize(
    ("result", "body", "theirs", "is_view"),
    [
        ("f32[N, M]", "y[n, m] = x[m, n].T", lambda x: x.T.float(), True),
        ("f32[N] = 0", "atomic_add(y[None, n], colsum(x[m, n]))", lambda x: x.float().sum(0), True),
        ("f32[M, 1] = 0", "atomic_add(y[m], rowsum(x[m, n]))", lambda x: x.float().sum(1, True), True),
        ("f32[M, N]", "y[m, n] = 2 * x[m, n]", lambda x: 2 * x.float(), False),
        (
            "f32[M, N]",
            "y[m, n] = x[m, n + 1]",
            lambda x: torch.nn.functional.pad(x[:, 1:].float(), (0, 1)),
            False,
        ),
        (
            "f32[M, N]",
            "y[m, n] = x[m, n].T",
            lambda x: x.view(2, 4, 2, 4).transpose(1, 3).reshape(8, 8).float(),
            False,
        ),
        ("f32[5, N]", "y[m, n] = x[m, n]", lambda x: x[:5].float(), False),
    ],
)
@pytest.mark.filterwarnings("ignore::tkc.KernelWarning")
def test_the_gradient_of_a_sum_or_a_transpose_is_a_view(result, body, theirs, is_view):
    source = (
        f"kernel f(x: bf16[M, N]) -> (y: {result}) {{ grid m in tiles(M, 4), n in tiles(N, 4) {{ {body} }} }}"
    )
    x = torch.randn(8, 8).bfloat16().requires_grad_()
    y = tkc.compile(source).f(x)
    dy = torch.randn(y.shape)
    (found,), (expected,) = (torch.autograd.grad(each, x, dy) for each in (y, theirs(x)))
    assert_close(found, expected)
    assert found.is_contiguous() != is_view
