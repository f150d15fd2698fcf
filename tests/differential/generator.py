"""Writes a whole program from a seed."""

from __future__ import annotations

import extras
from draft import Draft, Tensor
from pipelines import PipelineWriter
from softmax import SoftmaxWriter
from statements import GridWriter
from states import StateWriter
from streams import StreamWriter
from tasks import TaskWriter
from wide_rows import RowWriter

FUNCTIONS = """fn last_positive(earlier, later) = where(later > 0, later, earlier)
fn compose(earlier, later) = (earlier[0] * later[0], earlier[1] * later[0] + later[1])
"""
WRITERS = [GridWriter, PipelineWriter, GridWriter, StateWriter] * 3
WRITERS += [PipelineWriter, SoftmaxWriter, RowWriter, TaskWriter]
WRITERS += [StreamWriter, *WRITERS[1:8], StreamWriter, *WRITERS[9:]]


def generate(seed: int) -> tuple[str, list[Tensor]]:
    """A program, and the tensors that it is to be run on."""
    writer = WRITERS[seed % len(WRITERS)]
    draft = Draft(seed)
    has_extras = seed // 100 % 4 == 3
    if has_extras:
        draft.more_rules = extras.RULES
        extras.call_kernel(draft)
        extras.CountedGridWriter(draft).write()
    for _ in range(draft.pick(1, 1, 2)):
        writer(draft).write()
    return FUNCTIONS + extras.KERNEL * has_extras + draft.text(), [
        tensor for tensor in draft.tensors if tensor.role != "temp"
    ]
