"""Kernels and operators across ranks. All processes are on this machine, and talk through its loopback."""

from __future__ import annotations

import pickle
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch

import tkc

PROGRAM = Path(__file__).with_name("two_ranks.py")


@pytest.mark.slow
def test_a_group_that_shares_no_memory_uses_collectives(python, tmp_path):
    def run(rank):
        store = (tmp_path / "store").as_uri()
        return python(PROGRAM, "cpu", store, RANK=rank, WORLD_SIZE=2, GLOO_SOCKET_IFNAME="lo")

    with ThreadPoolExecutor(2) as pool:
        assert all("attention passed" in output for output in pool.map(run, range(2)))


@pytest.mark.gpu
def test_under_torchrun(python):
    """With one card, both processes share it."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    flags = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    variables = {"GLOO_SOCKET_IFNAME": "lo", "TORCH_SYMM_MEM_ALLOW_OVERLAPPING_DEVICES": 1}
    output = python("-m", "torch.distributed.run", *flags, PROGRAM, "cuda", **variables)
    assert output.count("attention passed") == 2


def test_without_a_group_there_is_one_rank(device):
    kernels = tkc.library("parallel")
    x, w = (torch.ones(rows, 16, dtype=torch.bfloat16, device=device) for rows in (3, 8))
    assert kernels.all_gather(x[0]).shape == (1, 16)
    assert kernels.matmul_all_reduce(x, w).tolist() == [[16] * 8] * 3
    y = x.new_zeros(3, 8)
    assert kernels.matmul_all_reduce(x, w, y=y) is y and (y == 16).all()


def test_arrays_and_pickles():
    kernel = pickle.loads(pickle.dumps(tkc.library("parallel").all_reduce))
    assert kernel(np.arange(3, dtype=np.float32)).tolist() == [0, 1, 2]


def test_refusals():
    kernel = tkc.library("parallel").all_reduce
    with pytest.raises(tkc.ArgumentError, match="takes this rank's slice, which has 1 ax"):
        kernel(torch.ones(1, 8))
    with pytest.raises(tkc.GradientError, match="runs across ranks"):
        kernel(torch.ones(8, requires_grad=True))
    with pytest.raises(tkc.ArgumentError, match="was `init_process_group` called"):
        tkc.ops.all_reduce(torch.ones(8))
    with pytest.raises(tkc.ArgumentError, match="across"):
        tkc.custom_op("ranks::all_reduce", kernel)
