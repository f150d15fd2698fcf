"""The kernel library as PyTorch functions, which autograd, autocast and `torch.compile` understand.

All but those across ranks come down to operators in `torch.ops.tkc`.
"""

from ._attention import attention, attention_packed, attention_varlen
from ._experts import grouped_matmul, moe, route
from ._linear import linear, linear_residual, matmul, mlp, split_k_matmul, swiglu
from ._loss import cross_entropy, linear_cross_entropy
from ._norm import add_layer_norm, add_rms_norm, layer_norm, rms_norm
from ._paged import mla_decode, paged_decode, paged_prefill, rotary_append
from ._parallel import (
    all_gather_matmul,
    all_reduce,
    expert_combine,
    expert_dispatch,
    matmul_all_reduce,
    matmul_reduce_scatter,
    ring_attention,
)
from ._quantized import (
    fp8_attention,
    fp8_block_matmul,
    fp8_block_quantize,
    fp8_matmul,
    fp8_row_matmul,
    grouped_fp8_block_matmul,
    mxfp8_matmul,
    mxfp8_quantize,
    nvfp4_matmul,
    nvfp4_quantize,
    quantize_rows,
)
from ._rows import rotary, softmax
from ._sampling import sample
from ._sequence import (
    based,
    causal_conv,
    fft_conv,
    gated_deltanet,
    gla,
    hedgehog,
    kda,
    linear_attention,
    mamba2,
)
from ._thin import QuantizedWeight, quantize_weight, quantized_linear

__all__ = [
    "QuantizedWeight",
    "add_layer_norm",
    "add_rms_norm",
    "all_gather_matmul",
    "all_reduce",
    "attention",
    "attention_packed",
    "attention_varlen",
    "based",
    "causal_conv",
    "cross_entropy",
    "expert_combine",
    "expert_dispatch",
    "fft_conv",
    "fp8_attention",
    "fp8_block_matmul",
    "fp8_block_quantize",
    "fp8_matmul",
    "fp8_row_matmul",
    "gated_deltanet",
    "gla",
    "grouped_fp8_block_matmul",
    "grouped_matmul",
    "hedgehog",
    "kda",
    "layer_norm",
    "linear",
    "linear_attention",
    "linear_cross_entropy",
    "linear_residual",
    "mamba2",
    "matmul",
    "matmul_all_reduce",
    "matmul_reduce_scatter",
    "mla_decode",
    "mlp",
    "moe",
    "mxfp8_matmul",
    "mxfp8_quantize",
    "nvfp4_matmul",
    "nvfp4_quantize",
    "paged_decode",
    "paged_prefill",
    "quantize_rows",
    "quantize_weight",
    "quantized_linear",
    "ring_attention",
    "rms_norm",
    "rotary",
    "rotary_append",
    "route",
    "sample",
    "softmax",
    "split_k_matmul",
    "swiglu",
]
