"""samples/gpt, on the CPU, where its kernels are interpreted."""

import os

import pytest
import torch
from definitions import error

import checkpoints
import environment
import generate
import train
from gpt_rival import plain_loss
from model import GPT, Config, mixed_precision
from recurrent import MODELS

TRAIN = environment.ROOT / "samples/gpt/train.py"
TEXT = environment.ROOT / "README.md"
DISTILGPT2 = "distilbert/distilgpt2"
CPU = torch.device("cpu")


@pytest.mark.parametrize("where", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_the_loss_and_its_gradients_are_pytorchs(where):
    torch.manual_seed(0)
    model = GPT(Config(vocabulary=100, context=32, layers=2, heads=2, width=128)).to(where)
    tokens, targets = torch.randint(100, (2, 3, 20), device=where)
    with mixed_precision(tokens.device):
        loss = model(tokens, targets)
    expected = plain_loss(model, tokens, targets)
    assert abs(loss - expected) < 2e-3
    names, weights = zip(*model.named_parameters())
    for name, ours, theirs in zip(
        names, torch.autograd.grad(loss, weights), torch.autograd.grad(expected, weights)
    ):
        assert error(ours, theirs) < 0.02, name


@pytest.mark.parametrize("mixer", MODELS)
def test_a_recurrence_in_place_of_attention_learns_and_is_saved(mixer, tmp_path):
    torch.manual_seed(0)
    model = GPT(Config(vocabulary=256, context=16, layers=1, heads=2, width=32, mixer=mixer))
    tokens = torch.randint(256, (2, 17))
    batch, optimizer = (tokens[:, :-1], tokens[:, 1:]), train.make_optimizer(model)
    before = [each.clone() for each in model.parameters()]
    losses = [train.train_step(model, optimizer, batch, 0.01) for _ in range(4)]
    assert losses[-1] < losses[0] - 0.5
    assert not any(map(torch.equal, before, model.parameters()))
    checkpoints.save(tmp_path / "model.safetensors", model, checkpoints.byte_tokenizer())
    assert checkpoints.load(str(tmp_path / "model.safetensors"))[0].config == model.config


@pytest.mark.slow
def test_it_compiles_to_one_graph():
    model = GPT(Config(vocabulary=100, context=32, layers=1, heads=2, width=64))
    tokens, targets = torch.randint(100, (2, 3, 20))
    with mixed_precision(CPU):
        losses = (
            model(tokens, targets),
            torch.compile(model, backend="aot_eager", fullgraph=True)(tokens, targets),
        )
    torch.testing.assert_close(*(torch.autograd.grad(loss, list(model.parameters())) for loss in losses))


@pytest.mark.slow
def test_the_benchmark_compares_the_curves(python):
    options = "--device=cpu", "--size=tiny", "--batch=2", "--steps=10", "--text", TEXT, "--rivals"
    output = python(
        environment.ROOT / "tests/benchmarks/gpt.py", *options, "PyTorch", "tkc", OMP_NUM_THREADS=1
    )
    assert "tkc: step 10, loss" in output and "of PyTorch's speed" in output


@pytest.mark.slow
def test_distilgpt2_agrees_with_transformers(capsys):
    from transformers import GPT2LMHeadModel

    try:
        checkpoints.fetch(DISTILGPT2, "model.safetensors")
    except OSError as problem:
        pytest.skip(f"cannot download {DISTILGPT2}: {problem}")
    model, tokenizer = checkpoints.load(DISTILGPT2)
    reference = GPT2LMHeadModel.from_pretrained(DISTILGPT2, dtype=torch.float32).eval()
    prompt = "The president of the United"
    tokens = torch.tensor([tokenizer.encode(f"Kernels matter once they are in a model. {prompt}").ids])
    with torch.no_grad():
        exact = reference(tokens).logits
        with mixed_precision(CPU):
            rounded, ours = reference(tokens).logits, model.logits(model.features(tokens))
    # No further from float32 than PyTorch's own bf16 is. Logits share a large offset, which hides errors.
    assert error(ours, exact) < 2**-7
    ours, rounded, exact = (each.float().log_softmax(-1) for each in (ours, rounded, exact))
    assert error(ours, exact) < 1.25 * error(rounded, exact)

    generate.print_sample(model, tokenizer, prompt, 1, temperature=0)
    assert capsys.readouterr().out == f"{prompt} States\n"


@pytest.mark.slow
def test_two_processes_train_like_one(python, tmp_path):
    def train(name, *launcher):
        options = "--device", "cpu", "--steps", 8, "--batch", 4, "--rate", 3e-3, "--sample", 3
        output = python(
            *launcher,
            TRAIN,
            TEXT,
            *options,
            "--out",
            tmp_path / name,
            OMP_NUM_THREADS=1,
            GLOO_SOCKET_IFNAME="lo",
        )
        assert output.count("step 8/8  loss ") == 1
        return [float(line.split(",")[1]) for line in (tmp_path / name / "loss.csv").read_text().split()[1:]]

    one = train("one")
    rendezvous = "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"
    two = train("two", "-m", "torch.distributed.run", *rendezvous, "--nproc-per-node=2")
    assert two == pytest.approx(one, abs=3e-3)
    assert one[-1] < one[0] - 0.5
    assert (tmp_path / "two/loss.png").read_bytes().startswith(b"\x89PNG")

    model, tokenizer = checkpoints.load(str(tmp_path / "two/model.safetensors"))
    tokens = torch.tensor([tokenizer.encode(TEXT.read_text()).ids[:33]])
    assert plain_loss(model, tokens[:, :-1], tokens[:, 1:]) < one[0] - 0.5


def test_a_checkpoint_of_the_first_release_loads():
    model, tokenizer = checkpoints.load(str(environment.ROOT / "tests/released/gpt_tiny.safetensors"))
    tokens = torch.tensor([tokenizer.encode("The compiler derives the threads.").ids])
    with torch.no_grad(), mixed_precision(CPU):
        loss = model(tokens[:, :-1], tokens[:, 1:])
    assert float(loss) == pytest.approx(5.328, abs=0.01)  # What 0.1.0 gave.


def test_the_byte_tokenizer_keeps_any_text():
    tokenizer, text = checkpoints.byte_tokenizer(), "naïve 字\t\r\n\0"
    tokens = tokenizer.encode(text).ids
    assert (len(tokens), tokenizer.decode(tokens)) == (len(text.encode()), text)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.txt"], "cannot start: .*absent.txt"),
        ([os.devnull], "has 0 tokens, but one sequence needs 33"),
        ([TEXT, "--length", 99], "the model's context is 32"),
        ([TEXT, "--start-from", "absent.safetensors"], "cannot start: .*absent.safetensors"),
    ],
)
def test_wrong_input(arguments, message, monkeypatch, tmp_path):
    import train

    monkeypatch.setattr("sys.argv", [*map(str, [TRAIN, *arguments, "--device", "cpu", "--out", tmp_path])])
    with pytest.raises(SystemExit, match=message):
        train.main()
