"""Streams, graphs, threads and other libraries, on a real GPU."""

import contextlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

import tkc

pytestmark = pytest.mark.gpu
LONG_SLEEP = 50_000_000  # Cycles.


@pytest.fixture
def kernels():
    return tkc.load(Path(__file__).with_name("programs.tk"))


def integers(*shape, dtype=torch.float32):
    return torch.randint(-3, 4, shape, device="cuda").to(dtype)


def test_work_is_queued_on_the_current_stream(kernels):
    x = torch.zeros(1000, device="cuda")
    kernels.copy(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(LONG_SLEEP)
        y = kernels.copy(x.fill_(1))
        assert not torch.cuda.current_stream().query(), "the call waited"
        assert y.sum() == 1000


@pytest.mark.parametrize("own_stream", [False, True])
def test_work_is_ordered_under_a_green_context(kernels, own_stream):
    x, a = torch.zeros(1000, device="cuda"), integers(300, 72, dtype=torch.bfloat16)
    kernels.copy(x)
    torch.cuda.synchronize()
    green = torch.cuda.green_contexts.GreenContext.create(16, 0)
    with contextlib.ExitStack() as stack:
        if own_stream:
            stack.enter_context(torch.cuda.stream(green.Stream()))
        else:
            green.set_context()
            stack.callback(green.pop_context)
        for value in range(1, 4):
            torch.cuda._sleep(LONG_SLEEP)
            assert kernels.copy(x.fill_(value)).sum() == 1000 * value
            assert kernels.count(x).item() == 1000
        assert_close(kernels.matmul(a, a), (a.float() @ a.float().T).bfloat16())
        wide = integers(8, 65536)
        assert_close(tkc.ops.softmax(wide), wide.softmax(-1))
    assert kernels.copy(x).sum() == 3000


def test_a_graph_can_capture_even_a_first_call(kernels):
    x, a = integers(100), integers(70, 72, dtype=torch.bfloat16)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y, _ = kernels.two_steps(x, 3)
        wide = kernels.fills(x.view(4, 5, 5))[1]
        c = kernels.matmul(a, a)
    for _ in range(2):
        x.copy_(integers(100))
        a.copy_(integers(70, 72))
        wide.zero_()
        graph.replay()
        assert_close(y, 3 * (x + x[-1] + 3))
        assert_close(c, (a.float() @ a.float().T).bfloat16())
        assert (wide == -2).all()


def test_temporaries_come_from_pytorch(kernels):
    x = integers(1 << 20)
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    kernels.two_steps(x, 1)
    assert torch.cuda.max_memory_allocated() - before >= 3 * x.nbytes
    assert torch.cuda.memory_allocated() == before


def test_a_counter_always_starts_at_zero(kernels):
    x = torch.ones(5, device="cuda")
    assert torch.cat([kernels.count(x) for _ in range(2000)]).unique().tolist() == [5]
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        positives = kernels.count(x)
    graph.replay()
    graph.replay()
    assert positives.item() == 5


def test_tuning(tmp_path):
    axpy = tkc.load(Path(__file__).with_name("programs.tk"), tuning=tmp_path / "tuning.jsonl").axpy
    x = integers(512, 512)
    entry = axpy.tune(x, x, schedules=False)
    assert 0 < entry["us"] <= entry["untuned_us"] * 1.02
    assert (tmp_path / "tuning.jsonl").exists()
    assert_close(axpy(x, x), 3 * x)


def test_threads_with_streams_of_their_own(kernels):
    def work(_):
        with torch.cuda.stream(torch.cuda.Stream()):
            inputs = [integers(1 << 16) for _ in range(30)]
            results = [kernels.two_steps(x, 2)[0] for x in inputs]
            return all(torch.equal(y, 2 * (x + x[-1] + 3)) for x, y in zip(inputs, results))

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(work, range(16)))


def test_tensors_must_share_a_device(kernels):
    with pytest.raises(tkc.ArgumentError, match="`by` is on the CPU, but `x` is on cuda:0"):
        kernels.increase(integers(8), torch.ones(8))


def test_an_older_target():
    kernels = tkc.load(Path(__file__).with_name("programs.tk"), arch="sm_80")
    a = integers(70, 72, dtype=torch.bfloat16)
    assert_close(kernels.matmul(a, a), (a.float() @ a.float().T).bfloat16())


def test_cupy(kernels):
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream():
        y, _ = kernels.two_steps(cupy.ones(200, "f4")[::-2], 2)
        assert isinstance(y, cupy.ndarray)
        assert y.tolist() == [10] * 100
