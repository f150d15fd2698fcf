"""The kinds of silent fault that tile compilers are known for, on every target."""

from __future__ import annotations

import contextlib
import itertools
import math
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch

import tkc

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::tkc.KernelWarning")]
SOURCE = Path(__file__).with_name("faults.tk")
CANARY = 77
SIMULATED = ["sm_80", "sm_90a", "sm_100a", "sm_107a"]


@dataclass
class Machine:
    kernels: object
    device: str

    def integers(self, *shape, dtype=torch.bfloat16):
        return torch.randint(-2, 3, shape).to(self.device, dtype)

    def fenced(self, values, fence, margin=8):
        """A copy in the middle of a larger tensor, whose other elements are `fence`; and that tensor."""
        whole = values.new_full([extent + 2 * margin for extent in values.shape], fence)
        inside = whole[tuple(slice(margin, margin + extent) for extent in values.shape)]
        return inside.copy_(values), whole


@pytest.fixture(
    params=[*SIMULATED, *(pytest.param(name, marks=pytest.mark.gpu) for name in ["gpu", "gpu-sm_80"])]
)
def machine(request, nvcc):
    torch.manual_seed(0)
    simulated = request.param in SIMULATED
    with tkc.simulate(arch=request.param) if simulated else contextlib.nullcontext():
        kernels = tkc.load(SOURCE, arch="sm_80" if request.param == "gpu-sm_80" else None)
        yield Machine(kernels, "cpu" if simulated else "cuda")


def assert_same(found, expected):
    torch.testing.assert_close(found.double(), expected.double(), rtol=0, atol=0, equal_nan=True)


def assert_only_inside(inside, whole, expected):
    assert_same(inside, expected)
    inside.fill_(CANARY)
    assert (whole == CANARY).all()


def test_sizes_round_a_tile(machine):
    rows, depths = [0, 1, 127, 128, 129, 131, 136], [0, 1, 56, 63, 64, 65, 67, 72]
    for (m, n), k in itertools.product(zip(rows + rows[::-1], rows * 2), depths):
        a, b = (machine.fenced(machine.integers(side, k), math.nan)[0] for side in (m, n))
        c, whole = machine.fenced(machine.integers(m, n, dtype=torch.float32), CANARY)
        machine.kernels.product(a, b, c=c)
        assert_only_inside(c, whole, a.double() @ b.double().T)

    for m, n in itertools.product([0, 1, 15, 17], rows):
        x, _ = machine.fenced(machine.integers(m, n, dtype=torch.float32), math.nan)
        (y, whole), (total, all_totals) = (machine.fenced(like, CANARY) for like in (x, x.sum(1) + 1))
        machine.kernels.running_sums(x, y=y, total=total)
        assert_only_inside(y, whole, x.cumsum(1))
        assert_only_inside(total, all_totals, x.sum(1))


@pytest.mark.parametrize(("chained", "dynamic"), [(False, False), (True, False), (True, True)])
def test_trip_counts_that_change_between_items(machine, chained, dynamic):
    items = 64 if machine.device == "cpu" else 4096
    trips = torch.randint(0, 8, (items,), dtype=torch.int32, device=machine.device)
    trips[:8] = torch.arange(8)
    q, k, v = machine.integers(items, 128, 64), machine.integers(7 * 64, 64), machine.integers(7 * 64, 64)
    found = machine.kernels.uneven(trips, q, k, v, CHAINED=chained, DYNAMIC=dynamic)
    scores = (q.float() @ k.float().T) * (torch.arange(7 * 64, device=q.device) < 64 * trips[:, None, None])
    assert_same(found, scores @ v.float() if chained else scores.view(items, 128, 7, 64).sum(2))


VIEWS = {
    "padded": lambda make: make(136, 96)[:, :72],
    "transposed": lambda make: make(72, 136).T,
    "one row for all": lambda make: make(1, 72).expand(136, 72),
    "one column for all": lambda make: make(136, 1).expand(136, 72),
    "off by one": lambda make: make(137, 80)[1:, 1:73],
    "every other": lambda make: make(272, 144)[::2, ::2],
}


@pytest.mark.parametrize("view", VIEWS)
def test_views(machine, view):
    a = VIEWS[view](machine.integers)
    assert_same(machine.kernels.product(a, a, F=torch.float32), a.double() @ a.double().T)


def test_offsets_past_32_bits(machine):
    """Rows lie so far apart that offsets pass 2^31 and 2^32, in elements and in bytes."""
    if machine.device == "cpu":
        pytest.skip("the simulator would copy the gaps between the rows")
    rows, stride = 72, 2**26
    if torch.cuda.mem_get_info()[0] < 10 * rows * stride:
        pytest.skip("this GPU has too little memory")

    def spread(values, shift=0):
        memory = values.new_empty(rows * stride)
        return memory.as_strided(values.shape, (stride, 1), shift).copy_(values)

    for shift in 0, 1:  # With TMA and vectors, and without.
        a = spread(machine.integers(rows, 72), shift)
        expected = a.double() @ a.double().T
        c = spread(torch.zeros(rows, rows, device="cuda"), shift)
        machine.kernels.product(a, a, c=c)
        machine.kernels.add_product(a, a, c)
        assert_same(c, 2 * expected)
        assert_same(machine.kernels.running_sums(c)[0], 2 * expected.cumsum(1))
        del c
        y = spread(torch.zeros_like(a), shift)
        sources, targets = (torch.randperm(rows, device="cuda", dtype=torch.int32) for _ in range(2))
        machine.kernels.move_rows(a, sources, targets, y)
        assert_same(y[targets], a[sources] + a[torch.arange(rows) // 16 * 16, :1])
        del a, y


@pytest.mark.parametrize("in_product", [False, True])
def test_nan_and_infinity_at_each_place(machine, in_product):
    base = machine.integers(128, 128, dtype=torch.float32)
    diagonal = torch.eye(128, dtype=torch.bool, device=base.device)
    odd_rows = (torch.arange(128, device=base.device) % 2 == 1)[:, None]
    for mask, value in (
        (diagonal, math.nan),
        (diagonal, math.inf),
        (odd_rows, -math.inf),
        (~diagonal, -math.inf),
    ):
        x = base.masked_fill(mask, value)
        along, down, weights = machine.kernels.reductions(
            x, machine.integers(128, 16) * 0, IN_PRODUCT=in_product
        )
        for found, axis in (along, 1), (down, 0):
            assert_same(found, torch.stack([x.amax(axis), x.amin(axis), x.sum(axis), x.argmax(axis)]))
        torch.testing.assert_close(weights, x.softmax(1), equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64], ids=["i32", "i64"])
def test_division_with_every_pair_of_signs(machine, dtype):
    sizes = [1, 3, 4, 7, 8, torch.iinfo(dtype).max]
    signed = [sign * size for size in sizes for sign in (1, -1)]
    pairs = list(itertools.product([0, *signed], signed))
    a, b = torch.tensor(pairs, dtype=dtype, device=machine.device).T.contiguous()
    by_tile, by_scalar, by_constant = (result.T.tolist() for result in machine.kernels.divide(a, b))
    assert by_tile == by_scalar == [[x // y, x % y, -(-x // y)] for x, y in pairs]
    assert by_constant == [[x // 4, x % 4, x // -4, x % -4, x // 7, x % -7] for x, _ in pairs]


NARROW, HALF = ["e4m3", "e5m2", "e8m0", "i8", "u8"], ["f16", "bf16", "i16", "u16"]
# The rows of `casts` that are floats with several NaNs: their bits, and the largest that is no NaN.
FLOATS = {
    0: (32, 0x7F800000),
    1: (32, 0x7F800000),
    2: (16, 0x7C00),
    3: (16, 0x7F80),
    4: (8, 0x7E),
    5: (8, 0x7C),
}


def with_one_nan(casts):
    bits = casts.view(torch.int32).cpu().long() & 0xFFFFFFFF
    for row, (width, largest) in FLOATS.items():
        bits[row].masked_fill_(bits[row] % 2 ** (width - 1) > largest, -1)
    return bits


def every_code(source):
    return torch.arange(256).to(torch.uint8) if source in NARROW else torch.arange(65536).to(torch.int16)


@pytest.fixture(scope="module")
def interpreted_casts():
    """The unit tests hold the interpreter's casts to LLVM's."""
    casts = tkc.load(SOURCE).casts
    return {source: with_one_nan(casts(every_code(source), T=source)) for source in NARROW + HALF}


@pytest.mark.parametrize("source", NARROW + HALF)
def test_every_value_through_every_cast(interpreted_casts, machine, source):
    found = machine.kernels.casts(every_code(source).to(machine.device), T=source)
    assert_same(with_one_nan(found), interpreted_casts[source])


@pytest.mark.parametrize("source", NARROW)
def test_folded_casts(interpreted_casts, source):
    found = tkc.load(SOURCE).folded_casts(T=source, y=torch.empty(17, 256, dtype=torch.uint32))
    assert_same(with_one_nan(found), interpreted_casts[source])


@pytest.mark.gpu
def test_a_thousand_runs_give_the_same_bits():
    a, b = (torch.randn(side, 2048, dtype=torch.bfloat16, device="cuda") for side in (2000, 3000))
    q, k, v = (
        torch.randn(2, 8, 1000, 128, dtype=torch.bfloat16, device="cuda").requires_grad_() for _ in "qkv"
    )

    def run():
        o = tkc.ops.attention(q, k, v, causal=True)
        return tkc.ops.linear(a, b), o, *torch.autograd.grad(o, (k, v), q)  # dq is summed by atomics.

    first = run()
    for _ in range(1000):
        assert all(map(torch.equal, run(), first))
