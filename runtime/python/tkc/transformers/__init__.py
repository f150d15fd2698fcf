"""Hugging Face models on tkc's kernels. Importing this registers `attn_implementation="tkc"`.

model = AutoModelForCausalLM.from_pretrained(name, attn_implementation="tkc")
tkc.transformers.accelerate(model)  # Also the norms, rotary embeddings, MLPs and loss.
"""

from transformers import AttentionInterface, AttentionMaskInterface

from ._attention import IMPLEMENTATION, attend
from ._layers import accelerate
from ._masks import describe_mask

__all__ = ["accelerate"]

AttentionInterface.register(IMPLEMENTATION, attend)
AttentionMaskInterface.register(IMPLEMENTATION, describe_mask)
