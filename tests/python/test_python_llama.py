"""samples/llama against `transformers`. On the CPU its kernels are interpreted."""

import io
import json
import math
import re

import pytest
import torch
from definitions import error

pytestmark = pytest.mark.slow  # Importing `transformers` takes seconds.

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TINY = {"vocab_size": 99, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2}
TINY |= {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 64}


def random_reference(kind, device="cpu", **settings):
    """In float32, with weights that bfloat16 holds. Gains and biases are random too."""
    from transformers import AutoConfig, AutoModelForCausalLM

    torch.manual_seed(0)
    with torch.device(device):
        reference = AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, **settings)).eval()
    for weight in reference.requires_grad_(False).parameters():
        drawn = (
            torch.randn_like(weight) * weight.shape[-1] ** -0.5
            if weight.dim() > 1
            else weight + 0.2 * torch.randn_like(weight)
        )
        weight.copy_(drawn.bfloat16())
    return reference


def logits_of_steps(engine, prompts, count):
    """Greedy tokens, [batch, count], and the logits that each was drawn from."""
    from engine import Sampling

    head, logits = engine.model.head, []
    engine.model.head = lambda rows: logits.append(head(rows)) or logits[-1]
    tokens, step = engine.start(prompts, count, Sampling())
    drawn = [tokens.clone(), *(step() or tokens.clone() for _ in range(count - 1))]
    engine.model.head = head
    return torch.stack(drawn, 1).tolist(), torch.stack(logits, 1)


@torch.no_grad()
def reference_logits(reference, prompt, drawn):
    tokens = torch.tensor([prompt + drawn[:-1]], device=reference.device)
    return reference(tokens, logits_to_keep=len(drawn)).logits[0].float()


@pytest.mark.parametrize(("kind", "more"), [("llama", {}), ("qwen2", {}), ("qwen3", {"head_dim": 32})])
def test_each_architecture_agrees_alone_and_in_a_batch(kind, more, tmp_path):
    import pretrained
    from engine import Engine

    reference = random_reference(kind, **TINY, **more)
    reference.save_pretrained(tmp_path, max_shard_size="100KB")
    engine = Engine(
        pretrained.build(pretrained.read_config(tmp_path), pretrained.read_weights(tmp_path), "cpu")
    )
    for prompts in [list(range(15))], [[7], list(range(40, 71)), [3, 1, 4]]:  # Some go on to a new page.
        for prompt, drawn, logits in zip(prompts, *logits_of_steps(engine, prompts, 4)):
            assert error(logits, reference_logits(reference, prompt, drawn)) < 0.025
            assert drawn == logits.argmax(1).tolist()


def test_the_kernels_of_a_step_compile_and_do_not_race(nvcc):
    import pretrained
    import tkc
    from engine import Engine, Sampling

    reference = random_reference("qwen2", **TINY | {"num_hidden_layers": 1})
    engine = Engine(pretrained.build(reference.config, reference.state_dict(), "cpu"))
    expected = list(engine.generate([[3, 1, 4]], 2, Sampling()))[1]
    tokens, step = engine.start([[3, 1, 4]], 2, Sampling())
    with tkc.simulate():
        step()
    assert tokens.tolist() == expected


@pytest.mark.gpu
def test_llama_1b_agrees_and_its_graph_replays():
    import pretrained
    from engine import Engine, Sampling
    from serving_cases import LLAMA_1B

    reference = random_reference("llama", "cuda", **LLAMA_1B)
    engine = Engine(pretrained.build(reference.config, reference.state_dict(), "cuda"))
    for prompts in [list(range(1020))], [[7], list(range(200)), [3, 1, 4]]:
        tokens, all_logits = logits_of_steps(engine, prompts, 8)
        for prompt, drawn, logits in zip(prompts, tokens, all_logits):
            assert error(logits, reference_logits(reference, prompt, drawn)) < 0.03
        assert list(map(list, zip(*engine.generate(prompts, 8, Sampling())))) == tokens


def test_smollm2_agrees_with_transformers():
    from transformers import AutoModelForCausalLM, AutoTokenizer

    import pretrained
    from engine import Engine

    try:
        config, weights = pretrained.read_config(SMOL), pretrained.read_weights(SMOL)
    except OSError as problem:
        pytest.skip(f"cannot download {SMOL}: {problem}")
    tokenizer = AutoTokenizer.from_pretrained(SMOL)
    prompt = tokenizer.encode("The capital of France")
    (drawn,), (logits,) = logits_of_steps(Engine(pretrained.build(config, weights, "cpu")), [prompt], 3)
    reference = AutoModelForCausalLM.from_pretrained(SMOL, dtype=torch.float32).eval()
    exact = reference_logits(reference, prompt, drawn)
    assert drawn == exact.argmax(1).tolist()
    assert tokenizer.decode(drawn) == ", Paris is"
    # No further from float32 than PyTorch's own bf16 is. Logits share an offset, which would hide errors.
    rounded = reference_logits(reference.bfloat16(), prompt, drawn)
    ours, rounded, exact = (each.float().log_softmax(-1) for each in (logits, rounded, exact))
    assert error(ours, exact) < 1.25 * error(rounded, exact)


@pytest.fixture
def checkpoint(tmp_path):
    """A tiny model in `tmp_path`, whose tokens are the numbers from 0 to 98."""
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    words = Tokenizer(models.WordLevel({str(number): number for number in range(99)}, "0"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    template = "{% for turn in messages %}{{ turn.content }} 9 {% endfor %}"
    PreTrainedTokenizerFast(tokenizer_object=words, chat_template=template).save_pretrained(tmp_path)
    reference = random_reference("llama", **TINY)
    reference.save_pretrained(tmp_path)
    return reference


@pytest.fixture
def command(checkpoint, tmp_path, monkeypatch, capsys):
    import chat

    def run(*arguments):
        monkeypatch.setattr("sys.argv", ["chat.py", *map(str, (tmp_path, *arguments)), "--device=cpu"])
        chat.main()
        return capsys.readouterr().out

    return run


def test_a_chat_remembers_and_a_batch_answers_alike(command, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO("5 6\n7\n"))
    first, second = re.findall(r"> (.+)", command("--tokens=3", "--temperature=0"))
    whole = f"5 6 9 {first} 9 7"
    assert command("5 6", whole, "--tokens=3", "--temperature=0") == f"> 5 6\n{first}\n> {whole}\n{second}\n"


def test_it_reports_the_perplexity_of_each_format(checkpoint, command, tmp_path):
    tokens = torch.randint(99, (1, 40))
    (tmp_path / "text").write_text(" ".join(map(str, tokens[0].tolist())))
    report = re.findall(r"(\w+) +perplexity (.+)", command("--perplexity", tmp_path / "text"))
    losses = {format: math.log(float(value)) for format, value in report}
    exact = float(checkpoint(tokens, labels=tokens).loss)
    assert len(set(losses.values())) == 5
    for format, tolerance in {"bf16": 0.01, "int8": 0.02, "fp8": 0.05, "int4": 0.2, "mxfp4": 0.2}.items():
        assert losses[format] == pytest.approx(exact, abs=tolerance)


def test_wrong_input(command, tmp_path):
    def refusal(*arguments):
        with pytest.raises(SystemExit) as caught:
            command(*arguments)
        return str(caught.value)

    assert "a prompt of 61 tokens, with 8 to come, is past the context of 64" in refusal(
        "1 " * 60, "--tokens=8"
    )
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"num_hidden_layers": 3}))
    assert "lack the weight model.layers.2.self_attn.q_proj.weight" in refusal("1")
    (tmp_path / "model.safetensors").unlink()
    assert "has no model.safetensors" in refusal("1")
    (tmp_path / "config.json").write_text(json.dumps(config | {"model_type": "gpt2"}))
    assert "its architecture is gpt2, not llama" in refusal("1")
    (tmp_path / "config.json").unlink()
    assert "config.json" in refusal("1")
