"""DTensors, FSDP2 and the tensor-parallel Llama. All processes are on this machine, and use its loopback."""

import contextlib
import io
import math
import multiprocessing
import os
import re
import socket
import sys

import pytest
import torch
import torch.distributed as dist
from operator_table import CASES
from test_python_llama import TINY, checkpoint, random_reference  # noqa: F401
from test_python_op_trials import assert_agree, of_variables, values_and_gradients

import environment
import tkc
from tkc import ops

pytestmark = pytest.mark.slow


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def as_rank(rank, variables, results, function, arguments):
    os.environ |= {name: str(value) for name, value in variables.items()} | {"RANK": str(rank)}
    torch.set_num_threads(1)
    results.put((rank, function(*arguments)))


def on_ranks(ranks, function, *arguments):
    """Each rank's result. The processes have torchrun's variables, and share the seconds of their imports."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(
        ["pytest", "transformers.models.llama.modeling_llama", "torch.distributed.fsdp"]
    )
    variables = {"WORLD_SIZE": ranks, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
    results = context.SimpleQueue()
    given = variables | {"GLOO_SOCKET_IFNAME": "lo"}, results, function, arguments
    torch.multiprocessing.start_processes(as_rank, given, ranks, start_method="forkserver")
    return [result for _, result in sorted(results.get() for _ in range(ranks))]


# ---- DTensor ----

# For a case of the table: the axis along which each input is sharded, and where the first result then lies.
LAYOUTS = [
    ("rms_norm", (0, None), "S(0)"),
    ("rms_norm", (1, None), "S(1)"),
    ("rms_norm", (2, 0), "R"),
    ("layer_norm", (1, 0, 0), "S(1)"),
    ("add_layer_norm", (1, 1, None, None), "S(1)"),
    ("add_rms_norm", (None, 0, None), "S(0)"),
    ("softmax", (1,), "S(1)"),
    ("rotary", (1, None, None, None), "S(1)"),
    ("rotary", (0, None, None, 0), "S(0)"),
    ("rotary", (2, None, None, None), "R"),
    ("linear", (1, None, None), "S(1)"),
    ("linear", (None, 0, 0), "S(2)"),
    ("linear", (2, 1, None), "P(sum)"),
    ("linear", (1, 0, 0), "S(2)"),
    ("linear_activated", (1, 1), "R"),
    ("linear_residual", (2, 1, None, None, None), "P(sum)"),
    ("swiglu", (None, 0, 0), "S(2)"),
    ("mlp", (None, 0, 0, 1, None), "P(sum)"),
    ("matmul", (1, 0), "P(sum)"),
    ("batched_matmul", (0, 0), "S(0)"),
    ("split_k_matmul", (None, 0), "S(1)"),
    ("attention", (1, 1, 1), "S(1)"),
    ("attention", (2, 2, 2), "R"),
    ("attention_masked", (0, 0, 0, 0, 0), "S(0)"),
    ("attention_biased", (1, 1, 1, 0, 0, None), "S(1)"),
    ("attention_biased", (0, 0, 0, None, None, 0), "S(0)"),
    ("attention_packed", (3,), "S(2)"),
    ("attention_varlen", (1, 1, 1, None, None), "S(1)"),
    ("cross_entropy", (2, None), "R"),
    ("weighted_cross_entropy", (1, 1, None), None),
    ("linear_cross_entropy", (1, None, 1), "S(1)"),
    ("biased_head", (0, 0, 0, None, None), None),
]


def check_layout(mesh, case, axes_of_inputs, **sizes):
    """Against the same operator on whole tensors. Gives the placements of its first result."""
    from torch.distributed.tensor import Replicate, Shard, distribute_tensor

    placements = []

    def on_shards(*inputs):
        results = torch.utils._pytree.tree_leaves(case.function(*inputs))
        placements.extend(map(str, results[0].placements))
        return [each.full_tensor() for each in results]

    whole = case.make(**sizes)
    inputs = [
        distribute_tensor(
            each, mesh, [Replicate() if x is None else Shard(x) for x in axes], src_data_rank=None
        )
        for each, axes in zip(whole, axes_of_inputs, strict=True)
    ]
    found = values_and_gradients(*of_variables(case, on_shards, inputs))
    found = [each.full_tensor() if hasattr(each, "full_tensor") else each for each in found]
    expected = values_and_gradients(*of_variables(case, case.function, whole))
    assert_agree(found, [each.detach().double() for each in expected], case.tolerance)
    return placements


def check_dtensors():
    from torch.distributed.device_mesh import init_device_mesh

    dist.init_process_group("gloo")
    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("data", "model"))
    for name, axes, placement in LAYOUTS[mesh.get_local_rank("data") :: 2]:
        found = check_layout(mesh["model"], CASES[name], zip(axes))
        assert placement is None or found == [placement], (name, axes)
    assert check_layout(mesh["model"], CASES["attention"], zip((1, None, None)), e=1) == ["S(1)"]
    data_and_model = [(0, None), (None, 0), (None, 0), (None, 1), (None, None)]
    assert check_layout(mesh, CASES["mlp"], data_and_model) == ["S(0)", "P(sum)"]
    # Two key heads do not go round four ranks, and three rows leave one with none.
    assert check_layout(mesh, CASES["attention"], [(1, 1)] * 3) == ["S(1)", "R"]
    assert check_layout(mesh, CASES["rms_norm"], [(1, 1), (None, None)]) == ["S(1)", "S(1)"]
    dist.destroy_process_group()


def test_operators_on_dtensors_agree_with_those_on_whole_tensors():
    on_ranks(4, check_dtensors)


@pytest.fixture
def rows():
    """Sharded as sequence parallelism has them. This process plays one of two ranks."""
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.tensor import DTensor, Shard
    from torch.testing._internal.distributed.fake_pg import FakeStore

    dist.init_process_group("fake", rank=0, world_size=2, store=FakeStore())
    yield DTensor.from_local(torch.randn(2, 4, 64), init_device_mesh("cpu", (2,)), [Shard(1)])
    dist.destroy_process_group()


def replicated(tensor, like):
    return type(like).from_local(tensor, like.device_mesh)


@pytest.mark.parametrize("is_compiled", [False, True])
def test_a_norm_of_sharded_rows_moves_nothing(rows, is_compiled):
    """The fake group would give garbage for anything that it was asked to gather."""
    norm = torch.compile(ops.rms_norm, backend="aot_eager", fullgraph=True) if is_compiled else ops.rms_norm
    weight = torch.randn(64)
    found = norm(rows, replicated(weight, rows))
    assert (found.shape, found.placements) == (rows.shape, rows.placements)
    torch.testing.assert_close(found.to_local(), torch.rms_norm(rows.to_local(), (64,), weight))


def test_refusals_of_dtensors(rows):
    with pytest.raises(tkc.ArgumentError, match="`x` is a DTensor, so `weight` must be one too"):
        ops.rms_norm(rows, torch.ones(64))
    with pytest.raises(tkc.ArgumentError, match=r"has \(2, 1\)"):
        ops.cross_entropy(rows, replicated(torch.zeros(2, 1, dtype=torch.int64), rows))
    x, weight = replicated(rows.to_local(), rows), replicated(torch.ones(64), rows)
    with pytest.raises(tkc.ArgumentError, match="replicas would drop different elements"):
        ops.add_rms_norm(x, x, weight, dropout=0.5)


# ---- The samples ----


def output_of(sample, *arguments, typed=""):
    """What the sample's `main` prints."""
    sys.argv, sys.stdin = [sample, *map(str, arguments)], io.StringIO(typed)
    with contextlib.redirect_stdout(io.StringIO()) as output:
        __import__(sample).main()
    return output.getvalue()


def test_gpt_trains_under_fsdp2_as_in_one_process(tmp_path):
    import checkpoints

    def train(ranks, *flags):
        out = tmp_path / str(ranks)
        options = "--device=cpu", "--steps=4", "--batch=2", "--rate=3e-3", "--sample=1", "--out", out, *flags
        on_ranks(ranks, output_of, "train", environment.ROOT / "samples/matmul.tk", *options)
        losses = [float(line.split(",")[1]) for line in (out / "loss.csv").read_text().split()[1:]]
        return losses, checkpoints.load(str(out / "model.safetensors"))[0].state_dict()

    (one, weights), (two, gathered) = train(1), train(2, "--fsdp")
    assert two == pytest.approx(one, abs=3e-3)
    assert one[-1] < one[0] - 0.3
    for name in "wte.weight", "h.1.mlp.c_proj.weight":
        assert (gathered[name] - weights[name]).norm() < 0.03 * weights[name].norm()


@pytest.fixture
def biased_checkpoint(checkpoint, tmp_path):  # noqa: F811
    """Every projection of its attention has a bias, which only one rank may add to a sum."""
    reference = random_reference("llama", **TINY, attention_bias=True)
    reference.save_pretrained(tmp_path)
    return reference


def chat(*arguments):
    return output_of("chat", *arguments, typed="5 6\n7\n")


GREEDY = "--tokens=4", "--temperature=0"


def assert_greedy(reference, prompt, answer):
    """Rounding may choose between tokens that nearly tie."""
    prompt, answer = ([int(word) for word in text.split()] for text in (prompt, answer))
    logits = reference(torch.tensor([prompt + answer[:-1]])).logits[0, len(prompt) - 1 :]
    assert len(answer) == 4
    assert (logits.amax(1) - logits[range(4), answer]).max() < 0.05


def test_llama_is_tensor_parallel(biased_checkpoint, tmp_path):
    output, other = on_ranks(2, chat, tmp_path, "--device=cpu", *GREEDY)
    first, second = re.findall(r"> (.+)", output)
    assert other == ""
    assert_greedy(biased_checkpoint, "5 6 9", first)
    assert_greedy(biased_checkpoint, f"5 6 9 {first} 9 7 9", second)

    tokens = torch.arange(40)[None]
    (tmp_path / "text").write_text(" ".join(map(str, range(40))))
    report = on_ranks(2, chat, tmp_path, "--device=cpu", "--perplexity", tmp_path / "text", "--weights=int8")[
        0
    ]
    losses = [math.log(float(each)) for each in re.findall(r"perplexity (.+)", report)]
    assert losses == pytest.approx([biased_checkpoint(tokens, labels=tokens).loss.item()] * 2, abs=0.02)


@pytest.mark.gpu
def test_llama_under_torchrun(biased_checkpoint, python, tmp_path):
    """With one card, both processes share it. Each step but the first is a CUDA graph."""
    flags = "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={free_port()}"
    command = environment.ROOT / "samples/llama/chat.py", tmp_path, "5 6", "7", *GREEDY
    variables = {"GLOO_SOCKET_IFNAME": "lo", "TORCH_SYMM_MEM_ALLOW_OVERLAPPING_DEVICES": 1}
    answers = re.findall(
        r"> (.+)\n(.+)", python("-m", "torch.distributed.run", *flags, *command, **variables)
    )
    assert len(answers) == 2
    for prompt, answer in answers:
        assert_greedy(biased_checkpoint, f"{prompt} 9", answer)
