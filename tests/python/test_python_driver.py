"""What a call from Python asks of the CUDA driver, with a mock in the driver's place."""

import re
import shutil
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

PROLOGUE = f"""
import ctypes, sys, threading, numpy as np
sys.path.append({str(Path(__file__).parent)!r})
import mock_cupy as cupy, tkc
sys.modules["cupy"] = cupy
cupy.current.streams = 10, 11
kernels = tkc.load({str(Path(__file__).with_name("programs.tk"))!r})
def ones(card, *shape):
    return cupy.ndarray(np.ones(shape, "f4"), card)
"""


@pytest.fixture
def run(python, mock_folder):
    return lambda script, **variables: python(
        "-c", PROLOGUE + script, LD_LIBRARY_PATH=mock_folder, MOCK_CARDS=2, **variables
    )


def test_launches_follow_the_tensors_and_the_stream(run):
    output = run("""
driver, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
driver.cuCtxSetCurrent(ctypes.c_void_p(1))
kernels.copy(ones(1, 8))
kernels.copy(ones(0, 8))
cupy.current.streams = 20, 21
kernels.copy(ones(1, 8))
driver.cuCtxGetCurrent(ctypes.byref(context))
assert context.value == 1, "the thread's own context changed"

def without_a_context():
    cupy.current.streams = 30, 31
    kernels.copy(ones(0, 8))
thread = threading.Thread(target=without_a_context)
thread.start(); thread.join()
try:
    kernels.increase(ones(0, 8), ones(1, 8))
except tkc.ArgumentError as error:
    print(error)
""")
    assert re.findall(r"card=(\d) stream=(\d+)", output) == [
        ("1", "11"),
        ("0", "10"),
        ("1", "21"),
        ("0", "30"),
    ]
    assert "`by` is on cuda:1, but `x` is on cuda:0" in output


def test_launches_stay_in_a_green_context(run):
    output = run("""
driver, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
one_each = tkc.compile("kernel k(inout x: f32[N]) { grid i in range(sm_count) { x[i] = 0 } }").k
for current in 1, 101, 102, 1:
    driver.cuCtxSetCurrent(ctypes.c_void_p(current))
    one_each(ones(0, 200))
    driver.cuCtxGetCurrent(ctypes.byref(context))
    assert context.value == current, "the thread's own context changed"
""")
    primary, green = ("132", "0"), ("16", "100")
    assert re.findall(r"ctas=(\d+).* card=(\d+)", output) == [primary, green, primary, primary]


def test_memory_comes_from_the_library_and_fills_are_queued(run):
    output = run("""
kernels.two_steps(ones(1, 200), 2)
print(cupy.allocations)
results = kernels.fills(ones(0, 2, 3, 5))
print("zeros", np.unique(results[3].array).tolist())
""")
    assert "[(1, (200,)), (1, (1,)), (1, (2048,))]" in output
    assert "zeros [0]" in output
    fill, first, second = re.findall("launch .*", output)[:3]
    assert "threads=256" in fill and "early" not in fill + first and "early" in second


def test_a_tensor_map_is_encoded_again_only_for_another_tensor(run, source_dir):
    output = run(f"""
import ml_dtypes
matmul = tkc.load({str(source_dir / "samples/matmul.tk")!r}).matmul
whole, b, c = np.split(np.ones((3328, 64), ml_dtypes.bfloat16), [1024, 1280])
for a in whole[:512], whole[:512], whole[512:], whole[::2]:
    print("call", file=sys.stderr, flush=True)
    matmul(cupy.ndarray(a, 0), cupy.ndarray(b, 0), c=cupy.ndarray(c.reshape(512, 256), 0))
""")
    calls = [re.findall(r"map of 64 by 512, stride (\d+)", each) for each in output.split("call\n")[1:]]
    assert calls == [["128"], [], ["128"], ["256"]]


@pytest.mark.parametrize("capturing", [0, 1])
def test_a_small_workspace_is_allocated_only_for_a_graph(run, capturing):
    output = run("kernels.two_steps(ones(0, 8), 2); print(cupy.allocations)", MOCK_CAPTURING=capturing)
    assert ("(512,)" in output) == bool(capturing)


def test_a_program_that_has_moved_is_not_compiled_again(run, tmp_path):
    for folder in tmp_path / "here", tmp_path / "there":
        folder.mkdir()
        program = shutil.copy(Path(__file__).with_name("programs.tk"), folder)
        run(f"tkc.load({program!r}).copy(ones(0, 8))", TKC_CACHE_DIR=tmp_path / "cache")
        assert len(list(tmp_path.glob("cache/*"))) == 1


def test_tuning(run, tmp_path):
    program = tmp_path / "twice.tk"
    program.write_text("""kernel twice(x: f32[N]) -> (y: f32[N]) {
      tune B in 512, 256
      grid n in tiles(N, B) { y[n] = x[n] * 2 }
    }""")
    script = f"""
import os, signal
kernel, x = tkc.load({str(program)!r}).twice, ones(1, 1024)
kernel(x)
os.environ["MOCK_QUIET"] = "1"
entry = kernel.tune(x, schedules=False)
os.environ["MOCK_QUIET"] = "0"
assert entry["choice"] == dict(B="256") and entry["us"] < entry["untuned_us"], entry
kernel(x)
tkc.load({str(program)!r}).twice(x)
tkc.load({str(program)!r}, tuning=False).twice(x)
caught = int(open("/proc/self/status").read().split("SigCgt:")[1].split()[0], 16)
assert not caught >> signal.SIGTERM - 1 & 1, "writing the file took over the process's signals"
"""
    assert re.findall(r"launch ctas=(\d+)", run(script, MOCK_FAST_THREADS=32)) == ["2", "4", "4", "2"]
    assert (tmp_path / "twice.tuning.jsonl").exists()


@pytest.mark.parametrize(
    ("variables", "message"),
    [({"MOCK_CAPABILITY": 61}, "Mock Card (sm_61) does not run"), ({"MOCK_LOAD": 200}, "the driver refuses")],
)
def test_an_unusable_card(run, variables, message):
    output = run("kernels.copy(ones(0, 8))", status=1, **variables)
    assert re.search(rf"CompileError: .*{re.escape(message)}", output)


def test_an_unknown_card_gives_a_warning(run):
    assert "Warning" not in run("kernels.copy(ones(0, 8))", MOCK_CAPABILITY=103)
    output = run("kernels.copy(ones(0, 8))", MOCK_CAPABILITY=150)
    assert re.search(r"KernelWarning: .*no target for the Mock Card \(sm_150\)", output)


def test_a_call_in_a_group_takes_each_ranks_address(run):
    output = run("""
class SecondOfTwo:
    state, peer = np.zeros(8192, "u1"), np.zeros(64, "f4")
    shift = 0
    def place(self): return 1, 2
    def memory(self, size): return (self.state.ctypes.data,) * 2, self.state.ctypes.data, 1.0
    def slices(self, tensor): return self.peer.ctypes.data + self.shift, tensor.array.ctypes.data

def call():
    return tkc._native.call_in_group(tkc.library("parallel").all_gather._handle, (ones(0, 1, 8),), {}, group)
group = SecondOfTwo()
print(call().array.shape)
group.shift = 4
try:
    call()
except tkc.ArgumentError as error:
    print(error)
""")
    assert "(2, 8)" in output and output.count("launch ") == 3
    assert "same address modulo 16" in output
