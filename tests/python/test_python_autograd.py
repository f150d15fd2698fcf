"""What autograd, the transforms and the tracers see of a call: a right result, or an error."""

import contextlib
import io
from pathlib import Path

import pytest
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

import tkc

programs = tkc.load(Path(__file__).with_name("programs.tk"))
kernels = tkc.compile("""
kernel twice(x: f32[N], by: f32 = 2) -> (y: f32[N]) { grid n in tiles(N, 64) { y[n] = by * x[n] } }

kernel echo(x: f32[N], inout z: f32[N] = None) -> (y: f32[N]) {
  grid n in tiles(N, 64) {
    y[n] = x[n]
    if z is not None { z[n] = x[n] }
  }
}

kernel square(x: f32[N]) -> (y: f32[N], slope: f32[N]) {
  grid n in tiles(N, 64) {
    y[n] = x[n] * x[n]
    slope[n] = 2 * x[n]
  }
}
kernel square_backward(dy: f32[N], slope: f32[N]) -> (dx: f32[N]) {
  grid n in tiles(N, 64) { dx[n] = dy[n] * slope[n] }
}
""")
twice, increase = kernels.twice, programs.increase
increase_op = tkc.custom_op("autograd::increase", increase)
square = tkc.custom_op("autograd::square", kernels.square, kernels.square_backward)


@pytest.fixture
def x(device):
    return torch.arange(1.0, 6, device=device)


def test_a_direct_call_has_a_gradient(x):
    y = twice(x.requires_grad_())
    assert_close(y, 2 * x)
    assert_close(torch.autograd.grad((y + x).sum(), x)[0], torch.full_like(x, 3))
    with torch.no_grad():
        assert not twice(x).requires_grad


@pytest.mark.filterwarnings("ignore:Converting a tensor with requires_grad")
def test_a_scalar_that_requires_grad(x):
    by = torch.tensor(3.0, requires_grad=True)
    y = twice(x, by)
    assert_close(y, 3 * x)
    with pytest.raises(tkc.GradientError, match="`by`"):
        (y.sum() + by).backward()


def test_a_direct_call_within_an_autograd_function(x):
    class Twice(torch.autograd.Function):
        forward = backward = staticmethod(lambda ctx, x: twice(x))

    assert_close(torch.autograd.grad(Twice.apply(x.requires_grad_()), x, x)[0], 2 * x)


def test_wrong_arguments_beside_a_gradient():
    x = torch.ones(3, requires_grad=True)
    for call, message in [
        (lambda: twice(x, 1, 2), "takes 2 by position"),
        (lambda: twice(x, x=x), "both by position and by keyword"),
        (lambda: twice(x, bye=1), "did you mean `by`"),
        (lambda: increase(torch.ones(3), x[:2]), "axis 0 of `by` is 2"),
    ]:
        with pytest.raises(tkc.ArgumentError, match=message):
            call()


# Each doubles `target`, which equals `source`.
WRITES = {
    "inout": increase,
    "result": lambda target, source: twice(source, y=target),
    "operator": increase_op,
    "overload": increase_op.overload,
}
writes = pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)


@writes
def test_writing_a_saved_tensor_is_noticed(x, write):
    loss = (torch.ones_like(x, requires_grad=True) * x).sum()
    write(x, x.clone())
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@writes
@pytest.mark.parametrize("through", ["target", "view", "source"])
def test_a_gradient_passes_through_a_write(x, write, through):
    weight = torch.ones_like(x, requires_grad=True)
    whole, source = (x.clone(), weight * x) if through == "source" else (weight * x, x)
    write(whole[:] if through == "view" else whole, source)
    assert_close(whole, 2 * x)
    # A result replaces what its tensor held.
    factor = 1 if write is not WRITES["result"] else 2 if through == "source" else 0
    assert_close(torch.autograd.grad(whole.sum(), weight)[0], factor * x)


@writes
def test_a_parameter_is_only_written_without_grad(x, write):
    parameter = torch.nn.Parameter(x.clone())
    with pytest.raises(tkc.GradientError, match=r"a leaf that requires grad.*no_grad"):
        write(parameter, x)
    with torch.no_grad():
        write(parameter, x)
    assert_close(parameter, 2 * x)


@writes
def test_writes_in_inference_mode(x, write):
    with torch.inference_mode():
        target = x.clone()
        write(target, x)
    assert_close(target, 2 * x)


@writes
def test_writes_under_transforms(x, write):
    def doubled(source):
        target = source.clone()
        write(target, source)
        return target

    batch = torch.stack([x, -x], 1)
    assert_close(torch.vmap(doubled, 1)(batch), 2 * batch.T)
    with pytest.raises(RuntimeError, match="vmap"):
        torch.vmap(lambda source: (write(x.clone(), source), source)[1], 1)(batch)
    with pytest.raises(tkc.GradientError) if write is WRITES["overload"] else contextlib.nullcontext():
        assert_close(torch.func.grad(lambda x: doubled(x).sum())(x), torch.full_like(x, 2))
    with pytest.raises(tkc.GradientError):
        torch.func.jvp(doubled, (x,), (x,))


@pytest.mark.slow
def test_a_compiled_write_passes_its_gradient():
    @torch.compile(backend="aot_eager", fullgraph=True)
    def step(weight, total):
        activation = 3 * weight
        increase_op(total, activation)
        return activation

    weight, total = torch.ones(4, requires_grad=True), torch.ones(4)
    assert_close(torch.autograd.grad(step(weight, total).sum(), weight)[0], torch.full((4,), 3.0))
    assert_close(total, torch.full((4,), 4.0))
    total = torch.ones(4)
    assert_close(torch.autograd.grad((step(weight, total) + total).sum(), weight)[0], torch.full((4,), 6.0))


@pytest.mark.slow
def test_a_call_without_tensors_runs_between_compiled_graphs():
    compiled = torch.compile(lambda x: twice(x + 1) + x + 0 * programs.iota(1, N=4), backend="aot_eager")
    x = torch.ones(4)
    assert_close(compiled(x), 5 * x)
    y = compiled(x.requires_grad_())
    assert_close(y, 5 * x)
    assert_close(torch.autograd.grad(y.sum(), x)[0], torch.full((4,), 3.0))


@pytest.mark.parametrize(
    "call",
    [twice, lambda x: square(x)[0], lambda x: square.overload(x)[0]],
    ids=["kernel", "operator", "overload"],
)
def test_forward_mode_raises(x, call):
    with forward_ad.dual_level():
        assert_close(call(x), call(x.clone()))
        with pytest.raises(tkc.GradientError, match="no forward-mode derivative"):
            call(forward_ad.make_dual(x, x))
    with pytest.raises(tkc.GradientError, match="no forward-mode derivative"):
        torch.func.jvp(call, (x,), (x,))


def test_a_second_derivative_through_a_saved_result_raises(x):
    by_function = tkc.custom_op("autograd::by_function", kernels.square, lambda dy, slope: {"dx": dy * slope})
    for call in square, by_function, by_function.overload:
        y, slope = call(x.requires_grad_())
        (gradient,) = torch.autograd.grad(y.sum(), x, create_graph=True)
        assert_close(gradient, 2 * x)
        assert not slope.requires_grad
        with pytest.raises(tkc.GradientError):
            (gradient + y).sum().backward()
    per_sample = torch.vmap(torch.func.grad(lambda x: by_function(x)[0].sum()))
    with pytest.raises(tkc.GradientError, match="no second derivative"):
        (per_sample(torch.stack([x, x])) + x).sum().backward()


def test_a_backward_function_of_the_inputs_has_a_second_derivative(x):
    call = tkc.custom_op("autograd::by_input", kernels.square, lambda dy, x: {"dx": 2 * x * dy})
    slope = torch.func.grad(lambda x: (x * call(x)[0]).sum())
    assert_close(torch.func.grad(lambda x: slope(x).sum())(x), 6 * x)


@pytest.mark.parametrize("rule", [kernels.square_backward, lambda dy, x: {"dx": dy * twice(x)}])
def test_a_second_derivative_after_vjp_is_right_or_raises(x, rule):
    """That backward pass runs when its transform has ended, on tensors that are still wrapped."""
    call = tkc.custom_op("autograd::after_vjp", kernels.square, rule)
    y, pull_back = torch.func.vjp(lambda x: call(x)[0], x.requires_grad_())
    (gradient,) = pull_back(torch.ones_like(x))
    assert_close(gradient, 2 * x)
    with pytest.raises(tkc.GradientError) if rule is kernels.square_backward else contextlib.nullcontext():
        assert_close(torch.autograd.grad((gradient + y).sum(), x)[0], 2 + 2 * x)


def test_transforms(x):
    batch = torch.stack([x, -x, 2 * x])
    assert_close(torch.vmap(twice, 1, 1)(batch.T), 2 * batch.T)
    assert_close(torch.vmap(torch.vmap(twice))(batch[None]), 2 * batch[None])
    assert torch.vmap(twice)(batch[:0]).shape == (0, 5)
    assert_close(torch.vmap(square.overload)(batch)[0], batch**2)
    assert_close(torch.func.functionalize(twice)(x), 2 * x)
    assert_close(torch.func.jacrev(lambda x: square(x)[0])(x), torch.diag(2 * x))


TRACERS = {
    "make_fx": lambda function, x: make_fx(function)(x),
    "before dispatch": lambda function, x: make_fx(function, pre_dispatch=True)(x),
    "symbolic": lambda function, x: make_fx(function, tracing_mode="symbolic")(x),
    "jit.trace": lambda function, x: torch.jit.trace(function, x, check_trace=False),
}


@pytest.mark.filterwarnings("ignore:.*torch.jit.")
@pytest.mark.parametrize("tracer", TRACERS)
def test_a_trace_holds_the_calls(x, tracer):
    def function(x):
        y = twice(kernels.echo(x), 3.0)
        increase(y, x)
        z = twice(y, y=torch.empty_like(y))
        return z + programs.iota(1, N=5, device=x.device) + programs.axpy(x[None], x[None], ACT="relu")[0]

    traced = TRACERS[tracer](function, x)
    assert_close(traced(-x), -7 * x)


@pytest.mark.filterwarnings("ignore:.*torch.jit.")
@pytest.mark.parametrize("tracer", ["make_fx", "jit.trace"])
def test_a_trace_does_not_freeze_a_scalar_tensor(tracer):
    with pytest.raises(RuntimeError, match="by"):
        TRACERS[tracer](lambda x: twice(x, x[0]), torch.ones(2))


@pytest.mark.slow
def test_export():
    class Model(torch.nn.Module):
        def forward(self, x):
            return twice(x) + x

    saved = io.BytesIO()
    torch.export.save(torch.export.export(Model(), (torch.zeros(4),)), saved)
    assert_close(torch.export.load(saved).module()(torch.ones(4)), torch.full((4,), 3.0))


def test_a_default_device_keeps_calls_direct(x):
    fresh = tkc.load(Path(__file__).with_name("programs.tk")).copy
    with torch.device(x.device):
        assert_close(fresh(x), x)
    assert not fresh._operators


def test_lazy_tensors(x):
    def negated(values):
        return torch.complex(values, values).conj().imag

    assert negated(x).is_neg()
    assert_close(twice(negated(x)), -2 * x)
    assert_close(square(negated(x))[1], -2 * x)
    assert_close(twice(torch._efficientzerotensor(5, device=x.device)), 0 * x)
    for write in WRITES["inout"], WRITES["result"], WRITES["operator"]:
        target = negated(-x)
        write(target, x)
        assert_close(target, 2 * x)
    assert twice(x, y=target) is target
