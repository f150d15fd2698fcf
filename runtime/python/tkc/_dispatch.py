"""Calls a custom operator, past PyTorch's dispatcher when nothing there would look at the call."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._C._profiler import _RecordFunctionFast
from torch.autograd import profiler

from ._batching import map_over_batch
from ._errors import ArgumentError, GradientError
from ._gradients import AutogradRule, MissingRule
from ._refusals import check_overwritable, overwrite_history, refuse_tangents
from ._screening import PLAIN_TYPES, has_tangent, is_transforming, is_watched, is_wrapped, needs_gradient

Results = tuple[Any, ...]


def _introduce_to_inductor(overload: Any) -> None:
    """If it is loaded, Inductor learns to call the operator as it is, as it would on meeting it.

    On meeting it, though, Inductor first formats the arguments for its log, with all that they come from.
    After a chain of custom operators, that takes time exponential in the model's depth.
    """
    lowering = sys.modules.get("torch._inductor.lowering")
    if lowering and overload not in lowering.lowerings:
        lowering.make_fallback(overload, lowering.constrain_to_fake_tensors, warn=False)


@functools.cache
def _is_plain(keys: int) -> bool:
    """Whether nothing lies between autograd and the device, in this set of the dispatcher's keys."""
    rest = torch._C.DispatchKeySet.from_raw_repr(keys) & torch._C._after_autograd_keyset
    return rest.highestPriorityTypeId() in (torch._C.DispatchKey.CPU, torch._C.DispatchKey.CUDA)


def _records(arguments: Sequence[object]) -> bool:
    return torch.is_grad_enabled() and torch._C._any_requires_grad(*arguments)


def _is_functionalizing() -> bool:
    """That transform takes no autograd function, but knows what to do with an operator."""
    stack = torch._C._functorch.get_interpreter_stack() or ()
    return any(each.key() == torch._C._functorch.TransformType.Functionalize for each in stack)


def _as_tuple(output: Any) -> Results:
    """Autograd does not look inside a list."""
    return () if output is None else tuple(output) if isinstance(output, (tuple, list)) else (output,)


class _Call:
    """The last argument of an autograd function. Transforms would look inside a tuple."""

    __slots__ = ("keywords", "run")

    def __init__(self, run: Callable[..., Any], keywords: Mapping[str, object]) -> None:
        self.run, self.keywords = run, keywords


def _autograd_functions(name: str, rule: AutogradRule, written: Sequence[int]) -> tuple[Any, Any]:
    """Gives the `apply` of one for eager calls, and of one for `torch.func`, which costs the host more.

    Each takes the arguments and a `_Call`, and gives the results and then the rule's anchor, if it has one.
    """

    def forward(*given: Any) -> Results:
        results = _as_tuple(given[-1].run(*given[:-1], **given[-1].keywords))
        return (*results, torch.empty(0)) if rule.adds_anchor else results

    def setup_context(ctx: Any, inputs: Sequence[Any], output: Results) -> None:
        rule.keep(ctx, inputs[:-1], inputs[-1].keywords, output)

    def forward_and_keep(ctx: Any, *given: Any) -> Results:
        output = forward(*given)
        rule.keep(ctx, given[:-1], given[-1].keywords, output)
        return output

    def backward(ctx: Any, *gradients: Tensor | None) -> Results:
        return *rule.differentiate(ctx, *gradients), None

    def jvp(ctx: Any, *tangents: Tensor | None) -> None:
        refuse_tangents(name)

    def vmap(info: Any, axes: Sequence[int | None], *given: Any) -> tuple[Results, int]:
        return map_over_batch(name, transformable.apply, info.batch_size, axes, given, written), 0

    def define(**methods: Callable[..., Any]) -> Any:
        members = {key: staticmethod(method) for key, method in methods.items()}
        return type(name.replace("::", "_"), (torch.autograd.Function,), members)

    eager = define(forward=forward_and_keep, backward=backward)
    transformable = define(
        forward=forward, setup_context=setup_context, backward=backward, jvp=jvp, vmap=vmap
    )
    # The class's own `apply` only adds what transforms need.
    return super(torch.autograd.Function, eager).apply, transformable.apply


class Dispatcher:
    """The way to an operator that is defined in Python and back costs the host many times what a launch does.

    So a plain eager call goes straight to `function`, and only tracers and the like see `overload`. Messages
    speak of `title`, and so do profiles, unless there is a `label`. `derived` makes the calls that need a
    gradient, in place of a `rule`.
    """

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        fake: Callable[..., Any],
        rule: AutogradRule | None,
        mutated: Sequence[str] = (),
        schema: str | None = None,
        title: str | None = None,
        derived: Callable[[Sequence[Any], Mapping[str, Any]], Any] | None = None,
        label: str | None = None,
    ) -> None:
        definition = torch.library.custom_op(name, function, mutates_args=mutated, schema=schema)

        @definition.register_fake
        def trace(*arguments: object, **keywords: object) -> Any:
            _introduce_to_inductor(self.overload)
            return fake(*arguments, **keywords)

        namespace, _, own_name = name.partition("::")
        self.overload = getattr(getattr(torch.ops, namespace), own_name).default
        definition.register_vmap(self._map_over_batch)
        # What `register_autograd` makes would drop forward-mode tangents, and knows nothing of writes.
        for key in "AutogradCPU", "AutogradCUDA", "AutogradMeta":
            definition._lib.impl(self.overload, self._at_autograd, key, with_keyset=True)
        if mutated:  # PyTorch's own fails on an optional tensor that is left out.
            definition._lib.impl(
                self.overload, self._at_write, "ADInplaceOrView", with_keyset=True, allow_override=True
            )

        declared = self.overload._schema
        positional = [each for each in declared.arguments if not each.kwarg_only]
        self._names = [each.name for each in positional]
        self._defaults = tuple(each.default_value for each in positional)
        self._written = [self._names.index(each) for each in mutated]
        self._result_count = len(declared.returns)
        self._gives_list = any(isinstance(each.type, torch.ListType) for each in declared.returns)
        self._function, self._title, self._derived = function, title or name, derived
        self._label = label or self._title
        self._missing = MissingRule(self._title)
        self._eager, self._transformable = _autograd_functions(
            self._title, rule or self._missing, self._written
        )

    def __call__(self, /, *arguments: Any, **keywords: object) -> Any:
        """All the tensors, and all else that is no keyword of the schema, go by position."""
        if torch.compiler.is_compiling():
            return self.overload(*arguments, **keywords)
        if is_watched():
            if torch.jit.is_tracing():
                self._check_traceable(arguments)
            if not is_transforming() or _is_functionalizing():
                return self.overload(*arguments, **keywords)
            if self._derived and any(map(needs_gradient, arguments)):
                return self._derived(arguments, keywords)
            self._overwrite_histories(arguments, is_traced=True)
            return self._packed(self._transformable(*arguments, _Call(self._beneath_transforms, keywords)))
        for argument in arguments:
            kind = type(argument)
            if (
                (argument.is_meta or is_wrapped(argument))
                if kind in PLAIN_TYPES
                else issubclass(kind, Tensor)
            ):
                return self.overload(*arguments, **keywords)
        run = self._run_by_name if profiler._is_profiler_enabled else self._function
        if not _records(arguments):
            return run(*arguments, **keywords)
        if self._derived:
            return self._derived(arguments, keywords)
        if self._written:
            self._overwrite_histories(arguments, is_traced=False)
        return self._packed(self._eager(*arguments, _Call(run, keywords)))

    def _run_by_name(self, *arguments: object, **keywords: object) -> Any:
        """Tells the profiler what the dispatcher would, without adding the dispatcher's time."""
        with _RecordFunctionFast(self._label, list(arguments)):
            return self._function(*arguments, **keywords)

    def _check_traceable(self, arguments: Sequence[object]) -> None:
        """The TorchScript tracer would keep the number that a tensor holds now, for every later run."""
        for declared, argument in zip(self.overload._schema.arguments, arguments):
            if isinstance(argument, Tensor) and "Tensor" not in str(declared.type):
                raise ArgumentError(
                    f"`{declared.name}` of `{self._title}` is a number; a trace cannot read it from a tensor"
                )

    def _beneath_transforms(self, *arguments: object, **keywords: object) -> Any:
        with torch.no_grad():
            return self(*arguments, **keywords)

    def _at_autograd(self, keys: Any, *arguments: object, **keywords: object) -> Any:
        """Compiled code calls through the dispatcher. Without gradients, one visit to Python will do."""
        if has_tangent(arguments):
            refuse_tangents(self._title)
        run = self._function if _is_plain(keys.raw_repr()) else functools.partial(self._redispatch, keys)
        if not _records(arguments):
            return run(*arguments, **keywords)
        if is_transforming():
            raise GradientError(
                f"`torch.func` can only differentiate `{self._title}` outside `torch.compile`, and through "
                "`tkc.ops` or the `tkc.Operator`, not `torch.ops`"
            )
        arguments += self._defaults[len(arguments) :]  # The dispatcher drops those at the end.
        if self._derived:
            return self._derived(arguments, keywords)
        self._overwrite_histories(arguments, is_traced=True)
        return self._packed(self._eager(*arguments, _Call(run, keywords)))

    def _at_write(self, keys: Any, *arguments: object, **keywords: object) -> Any:
        torch.autograd.graph.increment_version([tensor for _, tensor in self._written_among(arguments)])
        with torch._C._AutoDispatchBelowADInplaceOrView():
            return self.overload.redispatch(
                keys & torch._C._after_ADInplaceOrView_keyset, *arguments, **keywords
            )

    def _written_among(self, arguments: Sequence[object]) -> list[tuple[str, Tensor]]:
        given = ((self._names[at], arguments[at]) for at in self._written if at < len(arguments))
        return [(name, each) for name, each in given if isinstance(each, Tensor)]

    def _redispatch(self, keys: Any, *arguments: object, **keywords: object) -> Any:
        with torch._C._AutoDispatchBelowAutograd():
            return self.overload.redispatch(keys & torch._C._after_autograd_keyset, *arguments, **keywords)

    def _map_over_batch(
        self, info: Any, axes: Sequence[int | None], *arguments: Any, **keywords: object
    ) -> Any:
        def run(*sample: object) -> Results:
            return _as_tuple(self.overload(*sample, **keywords))

        results = map_over_batch(self._title, run, info.batch_size, axes, arguments, self._written)
        return self._packed(results), 0 if results else None

    def _overwrite_histories(self, arguments: Sequence[object], *, is_traced: bool) -> None:
        """What a kernel writes depends on all that it is given, and no longer only on what made it."""
        sources = [each for each in arguments if isinstance(each, Tensor)]
        for name, tensor in self._written_among(arguments):
            if not tensor.is_floating_point():
                continue
            check_overwritable(self._title, name, tensor)
            others = [each for each in sources if each is not tensor]
            overwrite_history(tensor, self._missing.message, others, is_traced=is_traced)

    def _packed(self, results: Results) -> Any:
        """As the schema has them, without the anchor."""
        if self._gives_list:
            return list(results)
        count = self._result_count
        return results[0] if count == 1 else results[:count] if count else None
