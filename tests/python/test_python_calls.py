"""Calls from Python: arguments, results and memory, on every executor."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import torch
from torch.testing import assert_close

import tkc

kernels = tkc.load(Path(__file__).with_name("programs.tk"))


def integers(*shape, device="cpu", dtype=torch.float32):
    """Small ones, so that every sum is exact."""
    return torch.randint(-3, 4, shape, device=device).to(dtype)


def test_constants_come_from_arguments_keywords_and_defaults(device):
    x, y, bias = (integers(*shape, device=device) for shape in ((20, 40), (20, 40), (40,)))
    assert_close(kernels.axpy(x, y), 2 * x + y)
    assert_close(kernels.axpy(y=y, x=x, alpha=-1, bias=bias, ACT="relu", BM=8), (y - x + bias).relu())
    assert_close(kernels.axpy(x.half(), y.half(), None, None, F=torch.float16), (2 * x + y).half())
    for width in 5, 8:
        sums, given = kernels.row_sums(x[:, :width])
        assert_close(sums, x[:, :width].sum(1))
        assert given.tolist() == [width]


def test_a_warm_call_uses_its_own_addresses_and_scalars(device):
    for alpha in 1.0, 3.0, 1.0, 1.0:
        x, y = integers(20, 40, device=device), integers(20, 40, device=device)
        assert_close(kernels.axpy(x, y, alpha=alpha), alpha * x + y)
    kept = []
    for _ in range(3):
        a, b = (integers(70, 72, device=device, dtype=torch.bfloat16) for _ in "ab")
        kept += [a, b]
        assert_close(kernels.matmul(a, b), (a.float() @ b.float().T).bfloat16())


VIEWS = {
    "transposed": lambda whole: whole[:40, :24].T,
    "misaligned": lambda whole: whole[1:25, 1:41],
    "stepped": lambda whole: whole[:48:2, :80:2],
    "stretched": lambda whole: whole[:1, :40].expand(24, 40),
}


@pytest.mark.parametrize("view", VIEWS)
def test_any_strides(device, view):
    a, b = (VIEWS[view](integers(64, 96, device=device, dtype=torch.bfloat16)) for _ in "ab")
    assert_close(kernels.matmul(a, b), (a.float() @ b.float().T).bfloat16())


def test_the_same_strides_at_another_alignment(device):
    whole = integers(20 * 40 + 1, device=device)
    for x in whole[:-1].view(20, 40), whole[1:].view(20, 40):
        assert_close(kernels.axpy(x, x), 3 * x)


def test_empty_tensors(device):
    def ones(*shape):
        return torch.ones(shape, dtype=torch.bfloat16, device=device)

    assert kernels.matmul(ones(0, 64), ones(8, 64)).shape == (0, 8)
    assert_close(kernels.matmul(ones(8, 0), ones(8, 0)), 0 * ones(8, 8))


def test_results_may_be_written_in_place(device):
    whole = torch.zeros(20, 40, 2, device=device)
    x = whole[..., 0].copy_(integers(20, 40))
    out = whole[..., 1]
    assert kernels.axpy(x, x, out=out) is out
    assert_close(whole, torch.stack([x, 3 * x], -1))

    before = x[0].clone()
    assert kernels.increase(x[0], x[1]) is None
    assert_close(x[0], before + x[1])


def test_overlap_is_refused_on_warm_calls_too(device):
    whole = integers(80, device=device)
    kernels.increase(whole[:32], whole[32:64])
    before = whole.clone()
    with pytest.raises(tkc.ArgumentError, match="`x` is written, but it overlaps `by`"):
        kernels.increase(whole[:32], whole[16:48])
    with pytest.raises(tkc.ArgumentError, match="overlaps itself"):
        kernels.increase(whole[:1].expand(32), whole[32:64])
    assert_close(whole, before)


@pytest.mark.parametrize("strided", [False, True])
def test_fills(device, strided):
    x = integers(2, 3, 5, device=device)
    layouts = {"half": (x.shape, x.dtype), "wide": ((2, 3), torch.int64)}
    layouts |= {"narrow": ((3, 5), torch.float16), "zero": ((3, 5), torch.uint8)}
    wholes = {
        name: torch.full([3 * size for size in shape], 7, dtype=dtype, device=device)
        for name, (shape, dtype) in layouts.items()
    }
    views = {name: whole[(slice(1, None, 3),) * whole.dim()] for name, whole in wholes.items()}
    half, wide, narrow, zero = kernels.fills(x, **(views if strided else {}))
    assert half.flatten().tolist() == [x[0, 0, 0].item()] + [0.5] * 29
    assert (wide.unique().tolist(), narrow.unique().tolist(), zero.unique().tolist()) == ([-2], [1], [0])
    for name, whole in wholes.items():
        assert (whole != 7).sum() == views[name].numel() * strided


def test_temporaries_and_scalars(device):
    for twice in False, True, False:
        x = integers(100, device=device)
        y, echo = kernels.two_steps(x, np.int64(3), twice, 2**64 - 1)
        last = (x + 1.5) * (6 if twice else 3)
        assert_close(y, last + last[-1])
        assert echo.view(torch.int64).tolist() == [-1]


def test_a_kernel_without_tensors(device):
    assert_close(kernels.iota(5, N=70, device=device), torch.arange(5, 75, dtype=torch.int32, device=device))


def test_four_bit_elements_and_blocked_scales(device):
    x = integers(130, 192, device=device)
    packed, scales = kernels.pack(x)
    assert (packed.dtype, packed.shape) == (torch.float4_e2m1fn_x2, (130, 96))
    assert (scales.dtype, scales.shape) == (torch.float8_e8m0fnu, (256, 8))
    assert scales.view(torch.uint8).flatten().bincount()[[0, 127]].tolist() == [256 * 8 - 130 * 6, 130 * 6]
    assert_close(kernels.unpack(packed, scales), x)
    assert_close(kernels.unpack(packed.view(torch.uint8), scales.flatten()), x)


def test_four_bit_integers_lie_in_bytes(device):
    x = torch.tensor([[0x10, 0x72, 0xF8]], dtype=torch.uint8, device=device)
    assert kernels.negate_nibbles(x, -7).tolist() == [[0xF0, 0x9E, 0x99]]


TYPES = (
    "float32 float16 bfloat16 float8_e4m3fn float8_e5m2 float8_e8m0fnu bool "
    "int8 int16 int32 int64 uint8 uint16 uint32 uint64"
)


@pytest.mark.parametrize("name", TYPES.split())
def test_element_types(name):
    tensor = torch.tensor([1, 2, 4]).to(getattr(torch, name))
    result = kernels.copy(tensor)
    assert (result.dtype, result.float().tolist()) == (tensor.dtype, tensor.float().tolist())
    array = np.array([1.0, 2, 4]).astype(getattr(ml_dtypes, name, name))
    result = kernels.copy(array)
    assert (result.dtype, result.tobytes()) == (array.dtype, array.tobytes())


def test_float32_tensors_stand_for_tf32():
    assert_close(kernels.copy(torch.ones(3), F="tf32"), torch.ones(3))


def test_numpy_arrays(device):
    if device != "cpu":
        pytest.skip("NumPy has no GPU")
    x = np.arange(800, dtype=np.float32).reshape(20, 40)
    x.flags.writeable = False
    out = kernels.axpy(x[::-1, ::-1], torch.ones(20, 40, requires_grad=True), F=np.float32)
    assert type(out) is np.ndarray
    np.testing.assert_array_equal(out, 2 * x[::-1, ::-1] + 1)


@pytest.mark.parametrize("versioned", [False, True])
def test_anything_that_speaks_dlpack(device, versioned):
    class Foreign:
        def __init__(self, tensor):
            self.tensor, self.__dlpack_device__ = tensor, tensor.__dlpack_device__

        def __dlpack__(self, stream=None, **options):
            if options and not versioned:
                raise TypeError("unexpected keyword")
            return self.tensor.__dlpack__(stream=stream, **options)

    x = integers(40, 20, device=device).T
    assert_close(torch.from_dlpack(kernels.axpy(Foreign(x), Foreign(x))), 3 * x)


def test_threads_share_kernels(device):
    fresh = tkc.load(Path(__file__).with_name("programs.tk"))

    def work(index):
        x = integers(16 + index % 3, 40, device=device)
        return torch.equal(fresh.axpy(x, x, alpha=index % 5), (index % 5 + 1) * x)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(100)))


def test_more_shapes_than_are_remembered():
    x = torch.arange(1500.0)
    assert all(torch.equal(kernels.copy(x[:size]), x[:size]) for size in (*range(1500), 7))


def test_imports_and_the_library(tmp_path):
    (tmp_path / "helpers.tk").write_text("fn twice(x) = 2 * x")
    source = """import "helpers.tk"
    kernel f(x: f32[1]) -> (y: f32[1]) { grid i in range(1) { y[0] = twice(x[0]) } }"""
    assert tkc.compile(source, include=tmp_path).f(torch.ones(1)).item() == 2
    assert tkc.compile(source, name=tmp_path / "main.tk")["f"](torch.ones(1)).item() == 2
    assert_close(tkc.library("softmax").softmax(torch.zeros(1, 4)), torch.full((1, 4), 0.25))


def test_signatures():
    assert list(kernels)[:2] == ["axpy", "matmul"]
    signature = kernels.axpy.signature
    assert (signature.constants, signature.tuned, signature.extents) == (("F", "ACT"), ("BM",), ("M", "N"))
    assert repr(kernels.increase) == "<tkc.Kernel increase(inout x: f32[N], by: f32[N])>"


def test_kernels_can_be_copied_and_pickled():
    for other in copy.deepcopy(kernels), pickle.loads(pickle.dumps(kernels)):
        assert other.copy(torch.ones(2)).tolist() == [1, 1]


def test_a_pickle_holds_the_files_that_were_loaded(tmp_path):
    (tmp_path / "more").mkdir()
    main, factor, alias = tmp_path / "main.tk", tmp_path / "more/factor.tk", tmp_path / "alias.tk"
    main.write_text("""import "factor.tk"
    import "alias.tk"
    kernel f(x: f32[1]) -> (y: f32[1]) { grid i in range(1) { y[0] = FACTOR * x[0] } }""")
    factor.write_text("const FACTOR = 2")
    alias.symlink_to(factor)
    loaded = tkc.load(main, include=factor.parent).f
    main.unlink()
    for changed in factor, tmp_path / "factor.tk":
        changed.write_text("const FACTOR = 9")
    for _ in range(2):
        loaded = pickle.loads(pickle.dumps(loaded))
        assert loaded(torch.ones(1)).item() == 2


def test_numpy_alone_does_not_import_torch(python):
    script = f"""
import sys, tkc
print(tkc.load({str(Path(__file__).with_name("programs.tk"))!r}).iota(N=3).tolist(), "torch" in sys.modules)
"""
    assert python("-c", script) == "[0, 1, 2] False\n"
