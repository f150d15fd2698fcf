"""A small model round each sequence layer follows the loss curve of its twin in plain PyTorch."""

import copy

import pytest
import torch
import torch.nn.functional as F
from operator_table import CASES, SIZES
from torch import nn
from torch.utils._pytree import tree_leaves

LAYERS = "linear_attention mamba2 gated_deltanet gla kda based hedgehog fft_conv causal_conv".split()  # noqa: SIM905
TOKENS = "LJn"  # The letters of the token axes.
WIDTH = 16
# What keeps each kind of input in its range.
RANGES = {
    "unit": lambda x: F.normalize(x, dim=-1),
    "negative": lambda x: -F.softplus(x - 2),
    "rate": torch.sigmoid,
    "gain": lambda x: 16 * x.sigmoid(),
}


class Model(nn.Module):
    """Inputs with a token axis are projections of the data, and the others are weights."""

    def __init__(self, case):
        super().__init__()
        self.declared = case.declared
        self.weights = nn.ParameterList()
        for _, axes in case.declared:
            shape = [SIZES[each] for each in axes]
            projects = self.token_axis(axes) is not None
            self.weights.append(
                torch.randn(WIDTH, *[SIZES[each] for each in self.others(axes)]) / 8
                if projects
                else torch.randn(shape) / 8
            )

    @staticmethod
    def token_axis(axes):
        return next((axes.index(each) for each in TOKENS if each in axes and axes[0] == "B"), None)

    @staticmethod
    def others(axes):
        return [each for each in axes[1:] if each not in TOKENS]

    def forward(self, data, layer, rounds):
        inputs = []
        for (kind, axes), weight in zip(self.declared, self.weights):
            at = self.token_axis(axes)
            value = weight if at is None else torch.tensordot(data, weight, 1).movedim(1, at)
            value = RANGES.get(kind, torch.clone)(value)
            inputs.append(value.bfloat16() if rounds and kind in ("bf16", "unit") else value)
        return tree_leaves(layer(*inputs))[0].float()


def losses(model, teacher, case, layer, steps, device):
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    torch.manual_seed(1)
    found, length = [], next(SIZES[each] for each in case.declared[0][1] if each in TOKENS)
    for _ in range(steps):
        data = torch.randn(SIZES["B"], length, WIDTH).to(device)
        with torch.device(device):
            with torch.no_grad():
                target = teacher(data, case.function, rounds=True)
            loss = F.mse_loss(model(data, layer, rounds=layer is case.function), target)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        found.append(loss.detach())
    return torch.stack(found).view(-1, steps // 4).mean(1).cpu()


@pytest.mark.parametrize(
    ("name", "device", "steps"),
    [("mamba2", "cpu", 8), *(pytest.param(name, "cuda", 200, marks=pytest.mark.gpu) for name in LAYERS)],
)
def test_the_loss_follows_that_of_plain_pytorch(name, device, steps):
    torch.manual_seed(0)
    case = CASES[name]
    model, teacher = Model(case).to(device), Model(case).to(device)
    ours, theirs = (
        losses(copy.deepcopy(model), teacher, case, layer, steps, device)
        for layer in (case.function, case.definition)
    )
    print(f"{name}: {ours.tolist()} against {theirs.tolist()}")
    assert ours[-1] < ours[0]
    torch.testing.assert_close(ours, theirs, rtol=0.05, atol=1e-3 * float(theirs[0]))
