"""Takes one call of a kernel through `tkc run --grad`, and compares its gradients with PyTorch's."""

from __future__ import annotations

import functools
import re
import subprocess
import sys

import numpy as np
import torch
from torch.autograd import forward_ad

from gradients import tile_ir
from gradients.evaluator import Evaluator, of_type, plain
from numerics import ROUND

DIFFERENTIABLE = "f32", "tf32", "f16", "bf16"


class Failure(Exception):
    """`status` is that of tkc, or 0 if it gave wrong numbers."""

    def __init__(self, message, status=0):
        super().__init__(message)
        self.status = status


class GradientTrial:
    """`inputs` are arrays by name, and `defines` is what -D gives. Files go to `folder`."""

    def __init__(self, tkc, folder, program, kernel, defines, inputs, seed=0):
        self.tkc, self.folder, self.program = (
            tkc,
            folder,
            [program, *(["--kernel", kernel] if kernel else [])],
        )
        self.defines, self.inputs = {name: str(value) for name, value in defines.items()}, inputs
        self.rng = np.random.default_rng(seed)
        ran, _ = self.run(self.program, ["--on", "ref"], self.defines, inputs, [])
        self.defines |= dict(re.findall(r"(\w+)=(.*?)(?= \w+=|$)", ran.splitlines()[0]))
        self.kernel = self.read_ir()[0]
        tensors = [
            each for each in self.kernel.parameters if each.type.shape and each.type.element in DIFFERENTIABLE
        ]
        self.variables = [each.name for each in tensors if each.direction != "result"]
        self.outputs = {each.name: each.type.element for each in tensors if each.direction != "in"}

    @functools.cached_property
    def cotangents(self):
        """An output that is not finite has no slope to check."""
        _, outputs = self.run(self.program, ["--on", "ref"], self.defines, self.inputs, self.outputs)
        return {
            name: ROUND[self.outputs[name]](self.rng.normal(size=each.shape)) * np.isfinite(each)
            for name, each in outputs.items()
        }

    @property
    def is_differentiable(self):
        return bool(self.variables and self.outputs)

    def call(self, *arguments):
        done = subprocess.run(
            [self.tkc, *map(str, arguments)], cwd=self.folder, capture_output=True, text=True, timeout=300
        )
        if done.returncode:
            raise Failure(done.stderr, done.returncode)
        return done.stdout

    def run(self, program, flags, defines, inputs, outputs):
        arguments = [f"-D{name}={value}" for name, value in defines.items()]
        for name, array in inputs.items():
            np.save(self.folder / f"in_{name}.npy", np.ascontiguousarray(array))
            arguments += ["--in", f"{name}=in_{name}.npy"]
        for name in outputs:
            arguments += ["--out", f"{name}=out_{name}.npy"]
        printed = self.call("run", *program, *flags, *arguments)
        return printed, {name: np.load(self.folder / f"out_{name}.npy") for name in outputs}

    @functools.cached_property
    def constants(self):
        """As options, without the run-time values, which compiling refuses."""
        sys.path.append(str(self.tkc.parents[1] / "python"))
        import tkc

        kernels = tkc.load(self.folder / self.program[0], tuning=False)
        signature = kernels[self.program[-1] if self.program[1:] else next(iter(kernels))].signature
        fixed = [
            f"-D{name}={self.defines[name]}"
            for name in (*signature.constants, *signature.tuned)
            if name in self.defines
        ]
        return fixed + [
            f"-D{each.name}=true"
            for each in signature.parameters
            if each.has_default and each.name in self.inputs
        ]

    def read_ir(self, *flags):
        return tile_ir.parse(self.call(*self.program, "--emit", "ir", *self.constants, *flags))

    def evaluate(self, variables):
        """The outputs that have gradients."""
        given = {
            each.name: of_type(self.inputs[each.name], each.type.element)
            for each in self.kernel.parameters
            if each.name in self.inputs
        }
        found = Evaluator(self.kernel, self.defines | given | variables).run()
        return {name: found[name] for name in self.outputs}

    def weighted(self, outputs):
        weights = {name: of_type(self.cotangents[name], "f32") for name in outputs}
        return sum(
            torch.where(weights[name] != 0, each * weights[name], 0).sum() for name, each in outputs.items()
        )

    def by_autograd(self):
        leaves = {name: of_type(self.inputs[name], "f32").requires_grad_() for name in self.variables}
        total = self.weighted(self.evaluate(leaves))
        if not total.requires_grad:
            return {name: np.zeros(each.shape) for name, each in leaves.items()}
        return dict(
            zip(leaves, map(plain, torch.autograd.grad(total, list(leaves.values()), materialize_grads=True)))
        )

    def slope_along(self, directions):
        """In forward mode."""
        with forward_ad.dual_level():
            duals = {
                name: forward_ad.make_dual(of_type(self.inputs[name], "f32"), of_type(direction, "f32"))
                for name, direction in directions.items()
            }
            tangent = forward_ad.unpack_dual(self.weighted(self.evaluate(duals))).tangent
            return 0.0 if tangent is None else float(tangent)

    def gradient_names(self, forward, backward):
        """Of the backward kernel: the given gradients and the wanted ones, each with what it is of."""
        known = {each.name for each in forward.parameters}
        given, wanted = {}, {}
        for each in backward.parameters:
            if each.name not in known:
                stems = (each.name.removeprefix(prefix) for prefix in ("grad_", "d_", "d"))
                (wanted if each.direction == "result" else given)[each.name] = next(
                    filter(known.__contains__, stems)
                )
        return given, wanted

    def derived(self, *flags):
        """The gradients, by their tensors' names."""
        derivation = [flag for flag in flags if flag == "--deterministic"]
        given, wanted = self.gradient_names(*self.read_ir("--grad", *derivation))
        inputs = self.inputs | {name: self.cotangents[output] for name, output in given.items()}
        _, found = self.run(self.program, ["--grad", *flags], self.defines, inputs, wanted)
        return {wanted[name]: gradient for name, gradient in found.items()}

    def printed(self):
        """The same, by the kernels that `tkc grad` prints, in the interpreter."""
        self.call("grad", *self.program, *self.constants, "-o", "printed.tk")
        kernels = tile_ir.parse(self.call("printed.tk", "--emit", "ir"))
        given, wanted = self.gradient_names(*kernels)
        tensors = self.inputs | {name: self.cotangents[output] for name, output in given.items()}
        for kernel in kernels:
            names = [*kernel.extents, *(each.name for each in kernel.parameters if not each.type.shape)]
            declared = [each for each in kernel.parameters if each.type.shape]
            tensors |= self.run(
                ["printed.tk", "--kernel", kernel.name],
                ["--on", "ref"],
                {name: self.defines[name] for name in names if name in self.defines},
                {each.name: tensors[each.name] for each in declared if each.direction != "result"},
                [each.name for each in declared if each.direction != "in"],
            )[1]
        return {source: tensors[name] for name, source in wanted.items()}


def compare(found, expected, tolerance):
    """An input that is not finite, or that PyTorch's 0 * inf reaches, has no gradient to compare with."""
    for name, wanted in expected.items():
        known = np.isfinite(wanted)
        error, norm = (np.linalg.norm(each[known].astype(float)) for each in (found[name] - wanted, wanted))
        if not error <= tolerance * norm:
            raise Failure(f"the gradient of {name} has an error of {error:.3g}, beside a norm of {norm:.3g}")
