"""A call shares its process: with Ctrl-C, with `fork`, and with whatever follows a bug in tkc."""

import os
import signal
import threading

import numpy as np
import pytest

import tkc

ENDLESS = """
kernel on_device(x: f32[1]) -> (y: f32[1]) {
  grid _ in range(1) {
    var v = x[0]
    while v > 0 { v = v * x[0] }
    y[0] = v
  }
}

fn spin(v) {
  var left = v
  while left > 0 { left = left * v }
  return left
}
kernel on_host(x: f32[1], v: f32) -> (y: f32[1]) {
  let left = spin(v)
  grid _ in range(1) { y[0] = left }
}
"""


@pytest.mark.parametrize("device", ["ref", "sim"], indirect=True)
@pytest.mark.parametrize("name", ["on_device", "on_host"])
def test_ctrl_c_stops_a_call(device, name):
    kernel = tkc.compile(ENDLESS)[name]

    def call(value):
        return kernel(np.full(1, value, "f4"), *[value] * (name == "on_host"))

    assert call(0.0) == 0
    # A process that was started in the background ignores the signal.
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
            call(1.0)
    finally:
        signal.signal(signal.SIGINT, usual)
    assert call(-1.0) == -1


@pytest.mark.slow
def test_a_child_that_is_forked_amid_other_threads_calls_can_call_kernels(python, nvcc):
    script = f"""
import os, signal, threading, time, numpy, tkc
scale = tkc.compile("kernel k<C>(x: f32[1]) -> (y: f32[1]) {{ grid _ in range(1) {{ y[0] = C * x[0] }} }}").k
endless, x = tkc.compile({ENDLESS!r}).on_device, numpy.ones(1, "f4")

def keep_compiling():
    with tkc.simulate():
        for constant in range(10**6):
            scale(x, C=constant)

for work in keep_compiling, lambda: endless(x):
    threading.Thread(target=work, daemon=True).start()
for _ in range(3):
    time.sleep(0.1)
    if not (child := os.fork()):
        signal.alarm(60)
        with tkc.simulate():
            os._exit(int(scale(x, C=-1)[0] != -1))
    print("status", os.waitpid(child, 0)[1], flush=True)
os._exit(0)
"""
    assert python("-c", script, TKC_CACHE_MB=0).count("status 0\n") == 3


def test_an_internal_error_raises(tmp_path):
    """IR that passes for lowered, but is not, stands for a pass with a bug."""
    (tmp_path / "k.tkir").write_text("""
    kernel k(x: tensor<f32[1]>) at roles for sm_90a after work-around-ptxas schedule [
      grid {warps = 1, registers = 255, loader_registers = 255},
    ] {
      %one = const 1 : i32
      %x = parameter %one {parameter = 0} : tensor<f32[1]>
      grid %one {cluster = 1, ctas = 1, shared_bytes = 0, symbol = "k_grid0", threads = 32} {
        start
        %only_the_host_knows = sm_count : i32
        yield
      }
    }""")
    kernel = tkc.load(tmp_path / "k.tkir").k
    for _ in range(2):  # The first leaves no lock held.
        with tkc.simulate(), pytest.raises(tkc.InternalError, match=r"was not lowered\n.*a bug in tkc"):
            kernel(np.ones(1, "f4"))
