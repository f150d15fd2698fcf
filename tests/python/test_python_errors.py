"""Every failure is an exception that says where and why."""

import pickle
import re
from pathlib import Path

import numpy as np
import pytest
import torch

import tkc

kernels = tkc.load(Path(__file__).with_name("programs.tk"))
x = torch.ones(4, 8)
frozen = np.broadcast_to(np.ones(8, np.float32), (8,))
packed = torch.zeros(4, 32, dtype=torch.uint8)


def test_a_wrong_program():
    with pytest.raises(tkc.CompileError) as caught:
        tkc.compile("kernel f(x: f32[N]) {\n  grid n in tiles(N, 8) { let y = exq(x[n]) }\n}", name="f.tk").f(
            x[0]
        )
    (diagnostic,) = caught.value.diagnostics
    assert (diagnostic.file, diagnostic.line, diagnostic.column, diagnostic.severity) == (
        "f.tk",
        2,
        35,
        "error",
    )
    assert re.match(
        r"f.tk:2:35: error: .*exq.*\n.*let y = exq.*\n.*\^.*\nhelp: did you mean `exp`", str(caught.value)
    )
    assert pickle.loads(pickle.dumps(caught.value)).diagnostics == (diagnostic,)


@pytest.mark.parametrize(
    ("action", "kind", "message"),
    [
        (lambda: tkc.load("absent.tk"), tkc.CompileError, "absent.tk"),
        (lambda: tkc.compile("kernel f("), tkc.CompileError, "<source>:1:"),
        (lambda: tkc.compile("", arch="sm_1"), tkc.ArgumentError, "no target `sm_1`\nhelp: `arch` takes"),
        (lambda: tkc.library("absent"), tkc.ArgumentError, "no `absent`; it has attention"),
        (lambda: kernels.absent, AttributeError, "no kernel `absent`; it has axpy"),
        (lambda: kernels.axpy[(4,)], TypeError, "`grid` sets its launch"),
        (lambda: kernels["absent"], KeyError, "no kernel `absent`"),
    ],
)
def test_loading(action, kind, message):
    with pytest.raises(kind, match=message):
        action()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: kernels.axpy(x), "needs a value for `y`"),
        (lambda: kernels.axpy(x, x, None, 1, x), "takes 4 by position, but was given 5"),
        (lambda: kernels.axpy(x, x, x=x), "both by position and by keyword"),
        (lambda: kernels.axpy(x, x, alpah=1), "did you mean `alpha`"),
        (lambda: kernels.axpy(x, [1.0]), "`y` must be a tensor, but it has type `list`"),
        (lambda: kernels.axpy(x, x, alpha="1"), "`alpha` must be a number, but it has type `str`"),
        (lambda: kernels.axpy(x, x, alpha=x), "`alpha` must be a number"),
        (lambda: kernels.axpy(x, x, alpha=1e39), "f32, which cannot hold"),
        (lambda: kernels.two_steps(x[0], 128), "i8, which cannot hold `128`"),
        (lambda: kernels.two_steps(x[0], 1.0), "i8, which cannot hold `1.0"),
        (lambda: kernels.two_steps(x[0], 1, big=2**64), "u64, which cannot hold"),
        (lambda: kernels.two_steps(x[0], 0), "times must be positive"),
        (lambda: kernels.axpy(x, x.half()), "`y` must hold f32, but the tensor given holds f16"),
        (lambda: kernels.axpy(x.double(), x), "holds torch.float64, which no kernel takes"),
        (lambda: kernels.copy(np.ones(3)), "there is no f64"),
        (lambda: kernels.copy(np.ones(3, ">f4")), "holds >f4"),
        (lambda: kernels.copy(np.zeros(3, "f4,u1")["f0"]), "not whole elements"),
        (lambda: kernels.copy(np.zeros(13, "u1")[1:].view("f4")), "multiple of its 4-byte elements"),
        (lambda: kernels.copy(torch.ones(3, device="meta")), "`x`"),
        (lambda: kernels.copy(torch.ones(3).to_sparse()), "`x`"),
        (lambda: kernels.axpy(x, x.T), "axis 0 of `y` is 8, but it must be `M`, which is 4"),
        (lambda: kernels.axpy(x, x, out=x[:2]), "axis 0 of `out` is 2"),
        (lambda: kernels.copy(x), "must have rank 1"),
        (lambda: kernels.copy(torch.ones(())), "must have rank 1"),
        (lambda: kernels.copy(torch.ones([1] * 12)), "must have rank 1"),
        (lambda: kernels.row_sums(x[0]), "declared f32"),
        (lambda: kernels.increase(frozen, x[0]), "read-only"),
        (lambda: kernels.axpy(x, x, BM=3), "`BM=3` is none of the choices"),
        (lambda: kernels.axpy(x, x, ACT="rleu"), "`ACT=rleu` is wrong"),
        (lambda: kernels.axpy(x, x, ACT=torch.relu), "is no constant"),
        (lambda: kernels.axpy.tune(x, x), "needs tensors on a GPU"),
        (lambda: kernels.iota(), "nothing gives the extent `N`"),
        (lambda: kernels.iota(N=-1), "whole number from 0"),
        (
            lambda: kernels.unpack(packed, torch.ones(4, 2).to(torch.float8_e8m0fnu)),
            r"hold \[128, 4\] with its padding",
        ),
    ],
)
def test_wrong_arguments(call, message):
    with pytest.raises(tkc.ArgumentError, match=message):
        call()


def test_a_fault_in_the_interpreter():
    racy = tkc.compile("kernel f(x: f32[N]) -> (y: f32[1]) {\n  grid i in range(N) { y[0] = x[i] }\n}")
    with pytest.raises(tkc.RunError, match=r"<source>:2:.*race"):
        racy.f(x[0])


def test_a_warning_is_issued_once(nvcc, recwarn):
    source = """
    kernel f(a: bf16[64, K]) -> (c: f32[64, 64]) {
      grid i in range(1) {
        var acc = zeros(f32[64, 64])
        for k in tiles(K, 64) with stages = 99 { acc += a[:, k] @ a[:, k].T }
        c[:] = acc
      }
    }"""
    kernel = tkc.compile(source).f
    with tkc.simulate():
        for width in 64, 128:
            assert (kernel(torch.ones(64, width, dtype=torch.bfloat16)) == width).all()
    (warning,) = (each for each in recwarn if each.category is tkc.KernelWarning)
    assert "stages" in str(warning.message)
    assert warning.filename == __file__


def test_a_missing_toolkit(monkeypatch, tmp_path):
    monkeypatch.setenv("TKC_CUDA_HOME", str(tmp_path))
    fresh = tkc.load(Path(__file__).with_name("programs.tk"))
    with tkc.simulate(), pytest.raises(tkc.CompileError, match="has no NVRTC"):
        fresh.copy(x[0])
    assert fresh.copy(x[0]).tolist() == [1] * 8
