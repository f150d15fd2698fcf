"""Hugging Face models on tkc's kernels, against the stock ones. On the CPU the kernels are interpreted."""

import copy
import pickle

import pytest
import torch
from definitions import error
from test_python_llama import SMOL, TINY, random_reference
from torch.utils._python_dispatch import TorchDispatchMode

import tkc

pytestmark = pytest.mark.slow  # Importing `transformers` takes seconds.

_WINDOWS = {"sliding_window": 4, "layer_types": ["sliding_attention", "full_attention"], "head_dim": 16}
_NO_DROPOUT = {"attn_pdrop": 0, "resid_pdrop": 0, "embd_pdrop": 0}
MODELS = {
    "llama": TINY,
    "qwen2": TINY | _WINDOWS | {"use_sliding_window": True},
    "qwen3": TINY | {"head_dim": 32},
    "gemma": TINY | {"head_dim": 16},
    "gemma2": TINY | _WINDOWS | {"attn_logit_softcapping": 0.1, "final_logit_softcapping": 3.0},
    "gemma3_text": TINY | _WINDOWS | {"query_pre_attn_scalar": 16},
    "gpt2": {"vocab_size": 99, "n_embd": 64, "n_layer": 2, "n_head": 4, "n_positions": 64} | _NO_DROPOUT,
}
ON_GPU = pytest.mark.gpu


def models(*on_gpu):
    cases = [(kind, "cpu") for kind in MODELS] + [pytest.param(kind, "cuda", marks=ON_GPU) for kind in on_gpu]
    return pytest.mark.parametrize(("kind", "where"), cases)


def stock_model(kind, where="cpu"):
    import tkc.transformers  # noqa: F401

    model = random_reference(kind, where, **MODELS[kind]).requires_grad_()
    model.set_attn_implementation("eager")
    return model


def with_our_attention(stock):
    model = copy.deepcopy(stock)
    model.set_attn_implementation("tkc")
    return model


def accelerated(stock):
    return tkc.transformers.accelerate(copy.deepcopy(stock).bfloat16())


def padded_batch(where="cpu", length=9):
    """One row is padded on the left, and one on the right. No label is predicted from padding."""
    tokens = torch.randint(3, 99, (2, length), generator=torch.Generator().manual_seed(0))
    mask = torch.ones_like(tokens)
    mask[0, :2] = mask[1, -1:] = 0
    labels = tokens.where((mask * mask.roll(1, 1)).bool(), -100)
    return {"input_ids": tokens.to(where), "attention_mask": mask.to(where), "labels": labels.to(where)}


def step(model, **batch):
    """The loss, and each parameter's gradient."""
    loss = model.train()(**batch).loss
    return loss.detach(), torch.autograd.grad(loss, list(model.parameters()))


@torch.no_grad()
def log_probabilities(model, batch):
    return model.eval()(**batch).logits[batch["attention_mask"].bool()].float().log_softmax(-1)


def assert_same_step(found, expected, tolerance):
    assert found[0].item() == pytest.approx(expected[0].item(), rel=tolerance)
    for ours, theirs in zip(found[1], expected[1], strict=True):
        assert error(ours, theirs.float()) < tolerance


class Operators(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = set()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.names.add(operator.name())
        return operator(*args, **kwargs or {})


@pytest.mark.parametrize("kind", MODELS)
def test_attention_alone_agrees_in_float32(kind):
    stock, batch = stock_model(kind), padded_batch()
    ours = with_our_attention(stock)
    assert error(log_probabilities(ours, batch), log_probabilities(stock, batch)) < 1e-5
    assert_same_step(step(ours, **batch), step(stock, **batch), 1e-3)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("gpt_oss", TINY | _WINDOWS | {"num_local_experts": 2, "num_experts_per_tok": 2}),
        (
            "t5",
            {"vocab_size": 99, "d_model": 64, "d_kv": 16, "d_ff": 32, "num_layers": 1, "dropout_rate": 0.0},
        ),
    ],
)
def test_learned_sinks_and_position_biases(kind, settings):
    from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM

    import tkc.transformers  # noqa: F401

    def outcome(name):
        torch.manual_seed(0)
        config = AutoConfig.for_model(kind, decoder_start_token_id=0, **settings)
        maker = AutoModelForSeq2SeqLM if config.is_encoder_decoder else AutoModelForCausalLM
        return step(maker.from_config(config, attn_implementation=name), **padded_batch())

    assert_same_step(outcome("tkc"), outcome("eager"), 1e-3)


def test_a_layer_drops_weights_only_in_training():
    model, batch = accelerated(stock_model("llama")), padded_batch()
    model.model.layers[0].self_attn.attention_dropout = 0.5
    assert model.train()(**batch).loss != model(**batch).loss
    assert model.eval()(**batch).loss == model(**batch).loss


@models("llama", "gpt2")
def test_an_accelerated_model_agrees_on_a_padded_batch(kind, where):
    stock, batch = stock_model(kind, where), padded_batch(where)
    ours = accelerated(stock)
    assert error(log_probabilities(ours, batch), log_probabilities(stock, batch)) < 0.01
    with Operators() as seen:
        found = step(ours, **batch)
    assert_same_step(found, step(stock, **batch), 0.06)
    fused = {"tkc::mlp"} if kind == "gpt2" else {"tkc::rotary", "tkc::swiglu_training"}
    loss = "tkc::cross_entropy_training" if kind == "gemma2" else "tkc::linear_cross_entropy"
    assert {"tkc::norm", loss, *fused} <= seen.names


def test_smollm2_agrees_on_a_padded_batch():
    """In float32, since bf16 puts the stock model's own gradients off by a tenth."""
    from transformers import AutoModelForCausalLM, AutoTokenizer

    import tkc.transformers

    try:
        stock = AutoModelForCausalLM.from_pretrained(SMOL, dtype=torch.float32, attn_implementation="eager")
    except OSError as problem:
        pytest.skip(f"cannot download {SMOL}: {problem}")
    ours = AutoModelForCausalLM.from_pretrained(SMOL, dtype=torch.float32, attn_implementation="tkc")
    tkc.transformers.accelerate(ours)
    tokenizer = AutoTokenizer.from_pretrained(SMOL, padding_side="right")
    batch = dict(tokenizer(["The capital of France", "Hello there"], padding=True, return_tensors="pt"))
    batch["labels"] = batch["input_ids"].where(batch["attention_mask"].bool(), -100)
    assert error(log_probabilities(ours, batch), log_probabilities(stock, batch)) < 1e-4
    assert_same_step(step(ours, **batch), step(stock, **batch), 1e-3)


@models("gemma2")
@pytest.mark.parametrize("cache", ["dynamic", "static"])
def test_generate_agrees_on_a_padded_batch(kind, where, cache):
    """The answers outgrow the sliding windows."""
    stock, batch = stock_model(kind, where), padded_batch(where, length=4)
    prompts = {name: batch[name][:, :3] for name in ("input_ids", "attention_mask")}
    options = {"max_new_tokens": 4, "do_sample": False, "eos_token_id": None, "pad_token_id": 0}
    options |= {"return_dict_in_generate": True, "output_logits": True, "disable_compile": True}
    expected = stock.generate(**prompts, **options)
    ours = tkc.transformers.accelerate(copy.deepcopy(stock))
    found = ours.generate(**prompts, **options, cache_implementation=cache)
    assert torch.equal(found.sequences, expected.sequences)
    assert error(torch.stack(found.logits), torch.stack(expected.logits)) < 1e-3


@pytest.mark.parametrize("kind", ["llama", "gemma2"])
def test_packed_sequences_do_not_see_each_other(kind):
    stock, tokens = stock_model(kind), padded_batch()["input_ids"]
    positions = torch.tensor([[0, 1, 0, 1, 2, 3, 4, 5, 0], [0, 1, 2, 3, 4, 5, 6, 0, 1]])
    batch = {"input_ids": tokens, "labels": tokens, "position_ids": positions, "use_cache": False}
    ours = tkc.transformers.accelerate(copy.deepcopy(stock))
    assert_same_step(step(ours, **batch), step(stock, **batch), 1e-3)


@pytest.mark.parametrize(
    ("maker", "options"),
    [
        ("create_bidirectional_mask", {}),
        ("create_bidirectional_sliding_window_mask", {}),
        ("create_chunked_causal_mask", {}),
        ("create_causal_mask", {"block_sequence_ids": torch.tensor([[-1, 0, 0, 0, -1, -1, 1, 1, -1]] * 2)}),
        ("create_sliding_window_causal_mask", {"and_mask_function": lambda b, h, q, k: (q - k) % 2 == 0}),
    ],
)
def test_other_masks_mean_what_they_do_for_sdpa(maker, options):
    from transformers import AttentionInterface, LlamaConfig, masking_utils

    import tkc.transformers  # noqa: F401

    qkv, padding = torch.randn(3, 2, 1, 9, 16), padded_batch()["attention_mask"]
    settings = {"sliding_window": 3, "attention_chunk_size": 4 if "chunked" in maker else None}

    def attend(name):
        config = LlamaConfig(attn_implementation=name, **settings)
        mask = getattr(masking_utils, maker)(config, qkv[0, :, 0], padding, past_key_values=None, **options)
        return AttentionInterface()[name](torch.nn.Module(), *qkv, mask)[0]

    torch.testing.assert_close(attend("tkc"), attend("sdpa"))


@pytest.mark.parametrize("kind", ["gemma3_text", "gpt2"])
@pytest.mark.parametrize("names", [("input_ids", "labels"), ("input_ids", "labels", "attention_mask")])
def test_a_training_step_reads_no_tensor_on_the_host(kind, names):
    model, batch = accelerated(stock_model(kind)), padded_batch()
    model.config.pad_token_id = 0
    model.gradient_checkpointing_enable()
    with Operators() as seen:
        step(model, **{name: batch[name] for name in names})
    assert seen.names.isdisjoint({"aten::_local_scalar_dense", "aten::nonzero", "aten::is_nonzero"})
    assert ("tkc::attention" in seen.names) == ("attention_mask" not in names)


def test_it_compiles_to_one_graph():
    model, batch = accelerated(stock_model("qwen2")), padded_batch()
    batch = {"input_ids": batch["input_ids"], "labels": batch["labels"], "use_cache": False}
    batch["position_ids"] = torch.arange(9)[None] % 6
    torch.compiler.reset()
    compiled = torch.compile(model, backend="eager", fullgraph=True)
    assert_same_step(step(compiled, **batch), step(model, **batch), 1e-6)


def test_the_options_of_trainer_and_autocast():
    stock, batch = stock_model("llama"), padded_batch()
    batch |= {"num_items_in_batch": torch.tensor(50), "shift_labels": batch["labels"].roll(-1, 1)}
    ours = tkc.transformers.accelerate(copy.deepcopy(stock)).train()
    with torch.autocast("cpu", torch.bfloat16):
        output = ours(**batch)
        assert ours(**batch, return_dict=False)[0] == output.loss
        assert ours(**batch, use_cache=True).past_key_values.get_seq_length() == batch["labels"].shape[1]
    assert output.logits is None
    assert output.past_key_values is None
    assert_same_step(
        (output.loss, torch.autograd.grad(output.loss, [*ours.parameters()])), step(stock, **batch), 0.06
    )


def test_hooks_on_fused_layers_still_run():
    stock, batch = stock_model("llama"), padded_batch()
    ours = accelerated(stock)
    for model in ours, stock:
        for layer in model.lm_head, model.model.layers[0].mlp.up_proj:
            layer.register_forward_hook(lambda layer, given, output: -output)
    assert_same_step(step(ours, **batch), step(stock, **batch), 0.06)


def test_a_copy_has_its_own_weights_and_a_checkpoint_is_stock(tmp_path):
    model, batch = accelerated(stock_model("llama")), padded_batch()
    for twin in copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        assert_same_step(step(twin, **batch), step(model, **batch), 1e-6)
    model.save_pretrained(tmp_path)
    assert "tkc" not in (tmp_path / "config.json").read_text()


def test_refusals():
    model = with_our_attention(stock_model("llama"))
    with pytest.raises(tkc.ArgumentError, match="never stores the weights"):
        model(**padded_batch(), output_attentions=True)
    with pytest.raises(tkc.ArgumentError, match="LayerNorm has no layer of Llama"):
        tkc.transformers.accelerate(torch.nn.LayerNorm(8))
