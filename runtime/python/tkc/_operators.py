"""Kernels as PyTorch custom operators."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ._bridge import spell
from ._derived import DerivedCalls
from ._dispatch import Dispatcher
from ._errors import ArgumentError
from ._gradients import Backward, Forward, Gradients, Rule, gradient_of
from ._kernels import Kernel
from ._ranks import RankKernel
from ._schemas import schema_of
from ._shapes import ImpliedValues, empty_results
from ._signature import Signature


def _with_written(signature: Signature, written: Sequence[str]) -> Signature:
    """The results in `written` become `inout` parameters."""
    moved = [
        dataclasses.replace(each, direction="inout", has_default=False)
        for each in signature.results
        if each.name in written
    ]
    results = tuple(each for each in signature.results if each.name not in written)
    return dataclasses.replace(signature, parameters=(*signature.parameters, *moved), results=results)


class Operator:
    """A kernel that autograd and `torch.compile` can see. It is called like the kernel.

    `overload` is the operator itself, as `torch.library.opcheck` takes it. It is given the results that
    are named in `written`, after its parameters, and allocates the others. Without a `backward` pass, it has
    a derived one if it `derives`.
    """

    def __init__(
        self,
        name: str,
        kernel: Kernel,
        backward: Backward | None = None,
        backward_constants: Sequence[str] = (),
        written: Sequence[str] = (),
        title: str | None = None,
        derives: bool = False,
    ) -> None:
        signature = _with_written(kernel.signature, written)
        self.kernel, self.signature, self._written = kernel, signature, written
        self._inputs = tuple(parameter.name for parameter in signature.parameters)
        self._constants = tuple(dict.fromkeys((*signature.constants, *signature.tuned, *backward_constants)))
        self._not_own = set(backward_constants) - {*signature.constants, *signature.tuned}
        results = [result.name for result in signature.results]
        scalars = [each.name for each in signature.parameters if each.has_default and not each.is_tensor]
        forward = Forward(
            name,
            self._inputs,
            (*self._constants, *signature.extents),
            results,
            (*scalars, *signature.constants, *signature.extents),
            ImpliedValues(kernel),
        )
        self._dispatch = Dispatcher(
            name,
            self._run,
            self._fake,
            Rule(forward, backward) if backward else None,
            [each.name for each in signature.parameters if each.direction == "inout"],
            schema_of(signature, self._constants),
            title,
            DerivedCalls(kernel, written, title or name) if derives and not backward else None,
        )
        self.overload = self._dispatch.overload
        self._keywords = frozenset(forward.keywords)

    def __call__(self, /, *arguments: object, **keywords: object) -> Any:
        rest = [keywords.pop(name, None) for name in self._inputs[len(arguments) :]]
        for name, value in keywords.items():
            if name not in self._keywords:
                raise ArgumentError(
                    f"`{name}` is given twice, or is no parameter or constant of {self.kernel.signature}"
                )
            if name in self._constants:
                keywords[name] = _constant(value)
        return self._dispatch(*arguments, *rest, **keywords)

    def __repr__(self) -> str:
        return f"<tkc.Operator {self.overload.name()}: {self.kernel.signature}>"

    def __deepcopy__(self, memo: object) -> Operator:
        return self

    def _run(self, *arguments: object, **keywords: object) -> Any:
        given = {
            name: value for name, value in keywords.items() if value is not None and name not in self._not_own
        }
        if not self._written:
            return self.kernel._launch(*arguments, **given)
        count = len(self.kernel.signature.parameters)
        output = self.kernel._launch(
            *arguments[:count], **dict(zip(self._written, arguments[count:])), **given
        )
        return self._allocated(self.kernel.signature.unpacked(output))

    def _fake(self, *arguments: object, **keywords: object) -> Any:
        return self._allocated(empty_results(self.kernel, {**dict(zip(self._inputs, arguments)), **keywords}))

    def _allocated(self, results: Sequence[Any]) -> Any:
        declared = zip(self.kernel.signature.results, results)
        return self.signature.packed([result for each, result in declared if each.name not in self._written])


def _constant(value: object) -> str:
    """`torch.compile` may have made a symbol of a number, but the kernel is compiled for its value."""
    if torch.compiler.is_compiling() and isinstance(value, int | float):
        value = torch.fx.experimental.symbolic_shapes.guard_scalar(value)
    return spell(value)


def _backward_of_kernel(name: str, kernel: Kernel, forward: Signature) -> Backward:
    signature = kernel.signature
    inputs = [parameter.name for parameter in forward.parameters]
    results = [result.name for result in signature.results]
    if not any(gradient_of(result, inputs) for result in results):
        raise ArgumentError(
            f"`{signature.name}` gives no gradient, such as `d{inputs[0]}`, of `{forward.name}`"
        )
    operator = Operator(name, kernel)

    def run(**arguments: object) -> Gradients:
        found = operator(**{key: value for key, value in arguments.items() if value is not None})
        return dict(zip(results, signature.unpacked(found)))

    optional = [each.name for each in signature.parameters if each.has_default]
    required = [each.name for each in signature.parameters if not each.has_default]
    settings = [*signature.constants, *signature.extents]
    always_given = [each for each in signature.parameters if each.is_tensor and not each.has_default]
    deduced = {word for each in always_given for word in (each.element, *each.extents)}.intersection(settings)
    scalars = [each.name for each in signature.parameters if not each.is_tensor]
    return Backward(run, required, [*optional, *settings], tuple(deduced), [*scalars, *settings])


def custom_op(
    name: str, forward: Kernel, backward: Kernel | Callable[..., Gradients] | None = None
) -> Operator:
    """Registers `forward` as the operator `name`, such as "mine::softmax", with a rule for fake tensors.

    `backward` takes the place of the derived backward pass. Each of its parameters is named after a
    parameter, result or constant of `forward`, or after a result's gradient: `dy`, `d_y` or `grad_y`, or
    `dout` for the first. Its results are named after the parameters' gradients in the same way. It may also
    be a function that gives a dictionary of those; one that takes `needs` gets the dtype of each parameter
    that needs one, by name.
    """
    signature = forward.signature
    for kernel in forward, backward:
        if isinstance(kernel, RankKernel):
            raise ArgumentError(
                f"`{kernel.signature.name}` runs across ranks, so call it within a `torch.autograd.Function`"
            )
    if backward and (
        not signature.results or any(each.direction == "inout" for each in signature.parameters)
    ):
        raise ArgumentError(
            f"`{signature.name}` must have results and no `inout` parameter to be given a backward pass"
        )
    if not any(each.is_tensor for each in signature.parameters):
        raise ArgumentError(f"`{signature.name}` takes no tensor, so PyTorch cannot tell where it runs")
    if backward is None:
        return Operator(name, forward, derives=True)

    if not isinstance(backward, Kernel):
        return Operator(name, forward, Backward.of_function(backward))
    constants = [each for each in backward.signature.constants if each not in signature.extents]
    return Operator(name, forward, _backward_of_kernel(f"{name}_backward", backward, signature), constants)
