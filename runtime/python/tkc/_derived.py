"""Gradients by the kernels that the compiler derives.

A call that needs a gradient runs the derived forward kernel, which also gives what it saves, and autograd
later runs the derived backward one. Both are kernels like any other. So a second derivative derives them in
turn, but only once it is asked for.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from ._bridge import simulation
from ._derivation import DIFFERENTIABLE, DerivedKernels
from ._dispatch import Dispatcher
from ._errors import ArgumentError, Error, InternalError
from ._gradients import dense
from ._kernels import Kernel
from ._refusals import Form, check_overwritable, forms_of, refuse
from ._schemas import made_up_name, schema_of
from ._screening import needs_gradient
from ._shapes import ImpliedValues, described_call, empty_results

Values = dict[str, Any]  # Parameters, results, constants and extents, by name.


class _Function:
    """A kernel as an operator that changes no argument: an `inout` tensor's last value is one more output.

    It is its own autograd rule. With a `derivation` it is that one's forward kernel, and has a backward pass
    at hand for the gradients of the original outputs. For any other, it runs a derived forward kernel first.
    """

    adds_anchor = False

    def __init__(
        self, kernel: Kernel, title: str, identity: object, refusal: str | None = None, suffix: str = ""
    ) -> None:
        self.kernel, self._title, self._identity, self._refusal = kernel, title, identity, refusal
        self.derivation: _Derivation | None = None
        signature = kernel.signature
        self._inputs = [each.name for each in signature.parameters]
        updated = [each for each in signature.parameters if each.direction == "inout"]
        self.updated = [each.name for each in updated]
        self._signature = dataclasses.replace(
            signature,
            parameters=tuple(dataclasses.replace(each, direction="in") for each in signature.parameters),
            results=(*signature.results, *updated),
        )
        self.outputs = [each.name for each in self._signature.results]
        constants = (*signature.constants, *signature.tuned)
        self._keywords = (*constants, *signature.extents)
        name = made_up_name(signature.name, (identity, signature))
        schema = schema_of(self._signature, constants)
        self._dispatch = Dispatcher(
            name, self._run, self._fake, self, schema=schema, title=title, label=title + suffix
        )
        self._derivations: dict[object, _Derivation | Error] = {}

    def __call__(self, values: Values) -> Values:
        keywords = {name: values[name] for name in self._keywords if values.get(name) is not None}
        outputs = self._dispatch(*map(values.get, self._inputs), **keywords)
        return dict(zip(self.outputs, self._signature.unpacked(outputs)))

    def _copies(self, values: Values) -> Values:
        return {name: values[name].clone() for name in self.updated if values.get(name) is not None}

    def _packed(self, results: Sequence[Tensor], copies: Values) -> Any:
        """An operator's output cannot be None."""
        last = (copies[name] if name in copies else torch.empty(0) for name in self.updated)
        return self._signature.packed([*results, *last])

    def _run(self, *arguments: object, **keywords: object) -> Any:
        values = dict(zip(self._inputs, arguments), **keywords)
        copies = self._copies(values)
        return self._packed(self.kernel.signature.unpacked(self.kernel._launch(**values | copies)), copies)

    def _fake(self, *arguments: object, **keywords: object) -> Any:
        values = dict(zip(self._inputs, arguments), **keywords)
        return self._packed(empty_results(self.kernel, values), self._copies(values))

    def derive(
        self, values: Values, inputs: Sequence[str], outputs: Sequence[str] = ()
    ) -> _Derivation | Error:
        """For the gradients of `inputs`, given those of `outputs`, or of all that can have one."""
        tensors, settings, ordinal = described_call(self.kernel, values)
        request = tuple(inputs), tuple(outputs), torch.are_deterministic_algorithms_enabled()
        key = tensors, tuple(settings.items()), ordinal, simulation(), request
        if key not in self._derivations:
            try:
                derived = DerivedKernels(self.kernel, (tensors, settings, ordinal), *request)
            except Error as error:
                return self._derivations.setdefault(key, error.with_traceback(None))
            forward, backward = (
                _Function(each, self._title, (self._identity, key), derived.refusal(self._title), suffix)
                for each, suffix in ((derived.forward, ""), (derived.backward, "_backward"))
            )
            forward.derivation = _Derivation(forward, backward, derived, outputs or self.outputs)
            self._derivations.setdefault(key, forward.derivation)
        return self._derivations[key]

    def keep(
        self, ctx: Any, inputs: Sequence[Any], keywords: Mapping[str, Any], results: Sequence[Any]
    ) -> None:
        given, outputs = dict(zip(self._inputs, inputs), **keywords), dict(zip(self.outputs, results))
        derivation = self.derivation
        first = {} if derivation and derivation.is_complete else given
        last = derivation.keep(given | outputs) if derivation else {}
        both = {(0, name): value for name, value in first.items()} | {
            (1, name): value for name, value in last.items()
        }
        tensors = {key: value for key, value in both.items() if isinstance(value, Tensor)}
        ctx.save_for_backward(*tensors.values())
        ctx.kept = list(tensors), {key: value for key, value in both.items() if key not in tensors}
        ctx.forms = forms_of(inputs, ctx.needs_input_grad)
        ctx.output_forms = dict(zip(self.outputs, forms_of(results, [True] * len(results))))
        ctx.set_materialize_grads(False)

    def differentiate(self, ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        keys, others = ctx.kept
        kept: tuple[Values, Values] = {}, {}
        for (side, name), value in (*zip(keys, ctx.saved_tensors), *others.items()):
            kept[side][name] = value
        first, last = kept
        needs = [name for name, form in zip(self._inputs, ctx.forms) if form]
        given = {name: gradient for name, gradient in zip(self.outputs, gradients) if gradient is not None}
        if not given:
            return (None,) * len(ctx.forms)

        derivation = self.derivation
        if not derivation or not given.keys() <= derivation.outputs:
            other = self.derive(first, needs, list(given))
            if isinstance(other, InternalError):
                raise other
            if isinstance(other, Error):
                return refuse(f"no gradient can pass through `{self._title}`\n{other}", gradients, ctx.forms)
            if self._refusal:
                return refuse(self._refusal, gradients, ctx.forms)
            derivation, last = other, other.keep(first | other.forward(first))
        found = derivation.view(given, dict(zip(self._inputs, ctx.forms)))
        found = found or derivation.pull_back(last, given, ctx.output_forms)
        return tuple(found.get(name) if name in needs else None for name in self._inputs[: len(ctx.forms)])


class _Derivation:
    """Two derived kernels. `given` names the outputs whose gradients the backward one was derived for."""

    def __init__(
        self,
        forward: _Function,
        backward: _Function,
        derived: DerivedKernels,
        given: Sequence[str],
    ) -> None:
        self.forward, self._backward, self._derived = forward, backward, derived
        sources = forward.kernel.signature.tensors
        self.outputs = {
            each.name for each in sources if each.name in given and each.element in DIFFERENTIABLE
        }
        # Otherwise a gradient may arrive for what it saves, or for a storage type.
        self.is_complete = all(
            each.name in self.outputs or each.element[0] in "iu" or each.element == "bool"
            for each in sources
            if each.direction != "in"
        )
        self._extents, self._imply = derived.extents, ImpliedValues(forward.kernel)

    def keep(self, values: Values) -> Values:
        """What the backward kernel reads of the values that the forward one left."""
        kept = {name: values.get(source) for name, source in self._derived.values.items()}
        return kept | self._imply(values, self._extents) if self._extents else kept

    def view(self, gradients: Mapping[str, Tensor], forms: Mapping[str, Form]) -> Values:
        """The gradient of a sum or a transpose moves no data. This is empty for any other."""
        axes = self._derived.axes_of_view
        if axes is None or gradients.keys() != set(self._derived.given.values()):
            return {}
        (gradient,), (name,) = gradients.values(), self._derived.wanted.values()
        shape, dtype, _ = forms[name]
        kept = [axis for axis in axes if axis >= 0]
        ordered = gradient.to(dtype).permute(*kept, *(set(range(gradient.dim())) - set(kept)))
        return {
            name: ordered.reshape([1 if axis < 0 else size for axis, size in zip(axes, shape)]).expand(shape)
        }

    def pull_back(self, kept: Values, gradients: Mapping[str, Tensor], forms: Mapping[str, Form]) -> Values:
        arguments = dict(kept)
        for name, source in self._derived.given.items():
            shape, dtype, device = forms[source]
            is_given = source in gradients
            arguments[name] = (
                dense(gradients[source]) if is_given else torch.zeros(shape, dtype=dtype, device=device)
            )
        return {self._derived.wanted[name]: found for name, found in self._backward(arguments).items()}


class DerivedCalls:
    """Makes an operator's calls that need a gradient. It takes the results in `written` as arguments."""

    def __init__(self, kernel: Kernel, written: Sequence[str], title: str) -> None:
        self._kernel, self._written, self._title = kernel, written, title
        self._inputs = [each.name for each in kernel.signature.parameters]
        self._imply = ImpliedValues(kernel)

    @functools.cached_property
    def _function(self) -> _Function:
        return _Function(self._kernel, self._title, self._kernel._origin)

    def __call__(self, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        signature, function = self._kernel.signature, self._function
        values = dict(zip((*self._inputs, *self._written), arguments), **keywords)
        targets = {
            name: values[name] for name in (*function.updated, *self._written) if values.get(name) is not None
        }
        for name, target in targets.items():
            check_overwritable(self._title, name, target)
        if self._written:  # Those may be all that gives a constant or an extent.
            values |= self._imply(values, (*signature.constants, *signature.extents))
        # The backward pass may read what is about to be overwritten.
        values |= {name: target.clone() for name, target in targets.items() if name in function.updated}

        needs = [name for name in self._inputs if needs_gradient(values.get(name))]
        derivation = function.derive(values, needs) if needs else None
        # What cannot be derived still runs. Only a backward pass through it raises.
        outputs = None
        if isinstance(derivation, _Derivation):
            with contextlib.suppress(ArgumentError):  # The kernel as written says it in the caller's terms.
                outputs = derivation.forward(values)
        if outputs is None:
            outputs = function(values)
        for name, target in targets.items():
            _overwrite(target, outputs[name], name)
        results = [outputs[each.name] for each in signature.results if each.name not in self._written]
        return tuple(results) if len(results) > 1 else results[0] if results else None


def _overwrite(target: Tensor, value: Tensor, name: str) -> None:
    # Bytes may stand for `e2m1`, and `blocked` scales may come in any shape.
    if value.itemsize == target.itemsize == 1 and value.numel() == target.numel():
        value = value.view(target.dtype).view(target.shape)
    if value.shape != target.shape or value.dtype != target.dtype:
        raise ArgumentError(
            f"`{name}` is {value.dtype} of shape {tuple(value.shape)}, but the tensor given for it is "
            f"{target.dtype} of shape {tuple(target.shape)}"
        )
    target.copy_(value)
