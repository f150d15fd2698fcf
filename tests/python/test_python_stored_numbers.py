"""Bits that only a caller can put in a tensor mean the same on every executor."""

import contextlib
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import tkc

kernels = tkc.load(Path(__file__).with_name("stored_numbers.tk"))

# Each word, and the tf32 that it stands for.
WORDS = {
    0x3F801000: 0x3F800000,
    0x3F803000: 0x3F804000,
    0xBF801001: 0xBF802000,
    0x3F801FF8: 0x3F802000,
    0x3F800FFF: 0x3F800000,
    0x7F7FF000: 0x7F800000,
    0xFF800000: 0xFF800000,
    0x7F800001: 0x7FC00000,
    0xFFFFFFFF: 0x7FC00000,
}


def first_column(words, width=32):
    """A product with the identity spreads an infinity or a NaN along its row, so only this column counts."""
    matrix = np.zeros((64, width), np.uint32)
    matrix[:, 0] = np.resize(np.uint32(list(words)), 64)
    return torch.from_numpy(matrix.view(np.float32))


def assert_rounded(y):
    assert_close(y[:, 0].cpu(), first_column(WORDS.values())[:, 0], rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("name", ["widen", "reinterpret"])
def test_a_word_is_rounded_to_tf32_as_it_is_read(device, name):
    assert_rounded(getattr(kernels, name)(first_column(WORDS).to(device)))


@pytest.mark.parametrize(("width", "gather"), [(32, False), (33, False), (32, True)])
@pytest.mark.parametrize(
    "place",
    [
        "ref",
        *(pytest.param(arch, marks=pytest.mark.slow) for arch in ("sm_80", "sm_90a", "sm_100a")),
        pytest.param("cuda", marks=pytest.mark.gpu),
    ],
)
def test_products_see_the_rounded_tf32(request, place, width, gather):
    """Rows of 33 are not aligned, so threads copy them in place of TMA."""
    device, simulated = "cuda" if place == "cuda" else "cpu", place.startswith("sm_")
    if simulated:
        request.getfixturevalue("nvcc")
    x, eye = first_column(WORDS, width).to(device), torch.eye(32, width, device=device)
    with tkc.simulate(place) if simulated else contextlib.nullcontext():
        assert_rounded(kernels.multiply(x, eye, GATHER=gather))


def test_the_interpreter_reports_nan_in_the_padding_of_scales():
    scales, like = torch.ones(128, 4).to(torch.float8_e4m3fn), torch.empty(8, 3)
    scales[0, 0] = torch.nan
    assert kernels.expand(scales, like).isnan().sum() == 1
    scales[0, 3] = torch.nan
    with pytest.raises(tkc.Error, match="the padding of `scales` holds NaN"):
        kernels.expand(scales, like)
