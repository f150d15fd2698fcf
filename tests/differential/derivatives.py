"""Checks a generated program's derived gradients against a forward-mode derivative."""

from __future__ import annotations

import numpy as np

from gradients.evaluator import Unsupported
from gradients.trial import Failure, GradientTrial, compare

# Of a slope's usual size. As operands of products, gradients are rounded to 8 bits.
TOLERANCE = 0.02


def check_gradients(tkc, folder, inputs, flags):
    """For program.tk in `folder`. `flags` say where the derived kernels run."""
    trial = GradientTrial(tkc, folder, "program.tk", "generated", {}, inputs)
    if not trial.is_differentiable:
        raise Unsupported("it has no input or no output of a type with gradients")
    found = trial.derived(*flags)
    # A step of this size along each input makes its part of the slope about 1, so that none hides another.
    directions = {
        name: trial.rng.choice([-1, 1], gradient.shape) / (np.linalg.norm(gradient.astype(float)) or 1)
        for name, gradient in found.items()
    }
    claimed = sum(np.vdot(found[name], direction) for name, direction in directions.items())
    slope = trial.slope_along(directions)
    if not abs(claimed - slope) <= TOLERANCE * max(sum(each.any() for each in found.values()), 1) ** 0.5:
        slopes = {name: trial.slope_along({name: direction}) for name, direction in directions.items()}
        errors = {name: abs(np.vdot(found[name], directions[name]) - slopes[name]) for name in found}
        worst = max(errors, key=lambda name: np.nan_to_num(errors[name], nan=np.inf))
        raise Failure(f"the gradient of {worst} is off by {errors[worst]:.3g} of its norm")
    try:
        compare(trial.printed(), found, 1e-5 if "ref" in flags else TOLERANCE)
    except Failure as failure:
        raise Failure(f"as printed: {failure}", failure.status) from None
