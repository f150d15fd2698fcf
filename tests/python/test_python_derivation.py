"""Each way through compiler/grad, against autograd in float64. The programs are in derivation.tk."""

import itertools
import math
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")
F = torch.nn.functional

CASES = {}


def case(*makers, tolerance=1e-4, name=None):
    """Registers the definition of the kernel of the same name. Each maker gives one argument."""

    def register(definition):
        CASES[name or definition.__name__] = definition.__name__, makers, definition, tolerance
        return definition

    return register


def f32(*shape, scale=1.0):
    return lambda: torch.randn(shape) * scale


def f16(*shape, scale=1.0):
    return lambda: (torch.randn(shape) * scale).half()


def ties(*shape):
    return lambda: torch.randint(-2, 3, shape).float()


def i32(*values):
    return lambda: torch.tensor(values, dtype=torch.int32)


def shifted(x, distance):
    """x[i + distance] along the first axis, with zeros outside."""
    places = torch.arange(len(x)) + distance
    inside = ((places >= 0) & (places < len(x))).view(-1, *[1] * (x.dim() - 1))
    return torch.where(inside, x[places.clamp(0, len(x) - 1)], 0)


@case(f32(50), f32(50))
def maths(a, b):
    p = a * a + 0.5
    powers = a.exp() + b.exp2() + a.expm1() + p**1.7 + a**3 + p.sqrt() + p.rsqrt()
    return (
        powers
        + p.log()
        + p.log2()
        + p.log1p()
        + a.sin() * b.cos()
        + a.tanh()
        - b.erf()
        + b / p
        + a.floor() * b
    )


@case(lambda: torch.cat((torch.randn(40), torch.tensor([0, -100, 100, -1e30, 1e30]))))
def activations(x):
    tanh_gelu = torch.where(x.abs() > 50, x.relu(), F.gelu(x.clamp(-50, 50), approximate="tanh"))
    return torch.stack((x.sigmoid(), F.silu(x), F.softplus(x), F.gelu(x), tanh_gelu))


@case(ties(10, 8), ties(10, 8))
def kinks(a, b):
    extremes = 6 * a.amax(1, True) + 7 * b.amin(1, True)
    return (
        a.maximum(b)
        + 2 * a.minimum(b)
        + 3 * a.abs()
        + 4 * b.relu()
        + 5 * a.clamp(-b.new_ones(()), b)
        + extremes
    )


@case(f32(4, 6), f32(2, 4, 3))
def shapes(x, w):
    tile = torch.cat((x.T, x[1::2].reshape(6, 2)), 1)
    tile[1:3, 0::2] = w[:, 2] * x[0, 0]
    return tile * tile, w @ w.mT


@case(f32(50), f32(1))
def exact_zeros(x, w):
    safe = torch.where(x > 0, x, 1)
    return w * safe.log() * safe.sqrt() + w / (x * x)


@case(f32(50), f32(1))
def own_derivatives(x, w):
    def moving(value, by):
        return value.detach() + (by - by.detach())

    first, second = moving(x + w, w * (x * w).detach()), moving(x * w, x)
    return moving(x.round(), 0.5 * x) * x.detach() + first + 2 * second


@case(ties(16, 32), f32(16, 2), lambda: torch.randn(32, 8).bfloat16(), tolerance=1e-2)
def quantised(a, s, b):
    return a * s.repeat_interleave(16, 1) @ b


@case(f32(6, 8), f32(6, 8))
def scans(x, w):
    drives = [w[:, -1]]
    for i in reversed(range(7)):
        drives.insert(0, drives[0] * x[:, i] + w[:, i])
    from_the_end = (x.flip(1).cumprod(1) + x.flip(1).cumsum(1)).flip(1)
    return from_the_end + torch.stack(drives, 1) + x.logcumsumexp(1) + w.cummax(1).values


@case(f32(9), i32(0, 3, 3, 8, -1, 9, 2, 2, 3, 7, 1), f32(1), lambda: 2)
def indexing(x, ids, outside, first):
    inside = (ids >= 0) & (ids < len(x))
    picked = torch.where(inside, x[ids.clamp(0, len(x) - 1)], outside)
    tail = F.pad(x[first:], (0, len(ids) - len(x) + first)) * (torch.arange(len(ids)) % 3 > 0)
    return picked * tail, torch.zeros_like(x).index_add(0, ids[inside], (picked * picked)[inside])


@case(f32(20))
def overwrites(x):
    y = torch.where(torch.arange(len(x)) % 2 == 0, x.exp(), x * x)
    return y * shifted((x * x).sin() * y, 1)


@case(f32(3, 5, 8))
def through_memory(x):
    y = 1
    for step in x.unbind(1):
        y = (y * step + 0.5).tanh()
    return y


@case(ties(20), lambda: torch.randint(6, (20,)).int(), ties(9))
def segment_peaks(x, ids, floor):
    return floor.scatter_reduce(0, ids.long(), x, "amax")


@case(f32(20), lambda: 0, name="host_branch_not_taken")
@case(f32(20), lambda: 6)
def host_branch(x, divisor):
    return shifted(x, len(x) // divisor).sin() ** 2 if divisor > 0 else x * x


@case(f32(6, 9, 8), f32(8))
def branches(x, w):
    def row(steps):
        state, total = w, 0 * w
        for t, step in enumerate(steps):
            if step[0] > 1:
                continue
            if step[1] > 1.5:
                break
            state, total = (state.sin() * step, total) if t % 2 == 0 else (state, total + state * w)
        return state * total

    return torch.stack([row(steps) for steps in x])


@case(f32(3, 8), i32(0, 5, 140), tolerance=1e-3)
def long_while(x, steps):
    state = x
    for i in range(2 * steps.max()):
        state = state + 0.01 * (state * x).sin() * (i < 2 * steps[:, None])
    return state


@case(lambda: torch.randn(5, 200).bfloat16(), f32(200), tolerance=1e-2)
def wide_norm(x, weight):
    return x * x.square().mean(1, True).rsqrt() * weight


@case(f32(21, 40), f32(3, 40))
def short_convolution(x, w):
    return F.silu(sum(w[tap] * shifted(x, tap - 2) for tap in range(3)))


@case(f32(50, 64), lambda: torch.randn(64).bfloat16(), tolerance=5e-3)
def shared_weight(x, w):
    return (x * w).sin() * w


@case(f16(1100, 40), f16(72, 40, scale=0.2), f32(72), tolerance=3e-3)
def linear_gelu(x, w, bias):
    return F.gelu(x @ w.T + bias)


@case(f16(100, 40), f16(3, 72, 40), i32(0, 70, 70, 100), tolerance=3e-3)
def grouped(x, w, offsets):
    return torch.cat(
        [x[first:end] @ w[e].T for e, (first, end) in enumerate(itertools.pairwise(offsets))]
    ).relu()


def behind(count):
    return torch.arange(count)[:, None] - torch.arange(count)


def attend(scores, seen, v):
    return scores.masked_fill(~seen, -math.inf).softmax(-1) @ v


@case(f16(2, 300, 32), f16(1, 300, 32), f16(1, 300, 32), tolerance=3e-3)
def windowed(q, k, v):
    return attend(5 * (q @ k.mT * 0.05).tanh(), (behind(300) >= 0) & (behind(300) < 100), v)


@case(
    *[f16(150, 32)] * 3,
    lambda: -torch.rand(150).cumsum(0) * 2,
    lambda: torch.tensor([0.2]),
    f32(1),
    tolerance=5e-3,
)
def learned(q, k, v, decay, scale, sink):
    scores = (q @ k.T * scale + decay[:, None] - decay).masked_fill(behind(150) < 0, -math.inf)
    scores = torch.cat((scores, sink.expand(150, 1)), 1)
    return scores.softmax(1)[:, :-1] @ v, scores.logsumexp(1)


@case(*[f16(150, 32)] * 4, tolerance=3e-3)
def two_loops(q, k, v, gate):
    return F.pad(attend((q @ k.T * 0.2)[1:], behind(150)[1:] > 0, v), (0, 0, 1, 0)) * gate.sigmoid()


@case(*[f16(150, 32)] * 3, tolerance=3e-3)
def leaky(q, k, v):
    scores = q @ k.T * 0.2
    p = (scores - scores.amax(1, True)).exp()
    return p @ v / (p.sum(1, True) + 3)


def earlier_in_sequence(starts):
    sequence = torch.bucketize(torch.arange(starts[-1]), starts, right=True)
    return (sequence[:, None] == sequence) & (behind(starts[-1]) >= 0)


@case(*[f16(230, 32)] * 3, i32(0, 10, 10, 200, 230), tolerance=3e-3)
def packed_attention(q, k, v, starts):
    return attend(q @ k.T * 0.2, earlier_in_sequence(starts), v)


@case(*[f16(230, 32, scale=0.3)] * 3, i32(0, 10, 10, 200, 230), tolerance=3e-3)
def packed_recurrence(q, k, v, starts):
    return (q @ k.T * earlier_in_sequence(starts)) @ v


@case(f16(4, 70, 32), f16(32, 32), f32(70, 32), tolerance=3e-3)
def rnn(x, w, first):
    return torch.stack(
        list(itertools.accumulate(x, lambda h, step: (h @ w * 0.2 + step).tanh(), initial=first))[1:]
    )


@pytest.fixture(scope="module")
def kernels():
    import tkc

    return tkc.load(Path(__file__).with_name("derivation.tk"))


def gradients(function, arguments, convert):
    """Of the sum of the results, each element weighted by a number that every float type holds."""
    arguments = [convert(x) if torch.is_tensor(x) else x for x in arguments]
    wanted = [x.requires_grad_() for x in arguments if torch.is_tensor(x) and x.is_floating_point()]
    results = function(*arguments)
    results = results if isinstance(results, tuple) else (results,)
    random = torch.Generator().manual_seed(1)
    weights = [(torch.randint(-16, 17, y.shape, generator=random) / 8).to(y) for y in results]
    return torch.autograd.grad(results, wanted, weights)


def check(kernel, makers, definition, tolerance, device):
    torch.manual_seed(0)
    arguments = [make() for make in makers]
    expected = gradients(definition, arguments, lambda x: x.double() if x.is_floating_point() else x)
    found = gradients(kernel, arguments, lambda x: x.to(device, copy=True))
    for number, (got, want) in enumerate(zip(found, expected, strict=True)):
        error = (got.cpu().double() - want).norm() / want.norm()
        assert error <= tolerance, f"gradient {number} is off by {error:.2g}"


# Compiling takes seconds, so the simulator gets one case of each kind.
SIMULATED = ["scans", "long_while", "linear_gelu", "windowed", "packed_recurrence"]


@pytest.mark.parametrize(
    ("name", "device"),
    [
        *((name, "ref") for name in CASES),
        *(pytest.param(name, "sim", marks=pytest.mark.slow) for name in SIMULATED),
        *(pytest.param(name, "gpu", marks=pytest.mark.gpu) for name in CASES),
    ],
    indirect=["device"],
)
def test_gradients_are_autograds(kernels, name, device):
    kernel, *rest = CASES[name]
    check(kernels[kernel], *rest, device)


@pytest.mark.parametrize("name", ["windowed", "learned", "short_convolution"])
def test_deterministic_gradients_are_autograds(kernels, name):
    kernel, *rest = CASES[name]
    torch.use_deterministic_algorithms(True)
    try:
        check(kernels[kernel], *rest, "cpu")
    finally:
        torch.use_deterministic_algorithms(False)


def test_nothing_to_sum_gives_zeros(kernels):
    x, w, bias = f16(0, 40)(), f16(72, 40)(), f32(72)()
    dx, dw, dbias = gradients(kernels.linear_gelu, (x, w, bias), torch.clone)
    assert dx.shape == x.shape
    assert not dw.any()
    assert not dbias.any()
