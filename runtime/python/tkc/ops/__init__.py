"""The kernel library as PyTorch functions, which autograd, autocast and `torch.compile` understand.

Each comes down to operators in `torch.ops.tkc`.
"""

from ._attention import attention, attention_packed, attention_varlen, paged_decode
from ._linear import linear, linear_residual, matmul, mlp, swiglu
from ._loss import cross_entropy, linear_cross_entropy
from ._norm import add_layer_norm, add_rms_norm, layer_norm, rms_norm
from ._rows import rotary, softmax

__all__ = [
    "add_layer_norm",
    "add_rms_norm",
    "attention",
    "attention_packed",
    "attention_varlen",
    "cross_entropy",
    "layer_norm",
    "linear",
    "linear_cross_entropy",
    "linear_residual",
    "matmul",
    "mlp",
    "paged_decode",
    "rms_norm",
    "rotary",
    "softmax",
    "swiglu",
]
