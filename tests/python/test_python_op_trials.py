"""Takes every operator of `tkc.ops` through the same trials, against its definition in float64."""

import contextlib
import inspect
import math
import warnings
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from operator_table import CASES, SIZES, SLOW_TO_COMPILE
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

import tkc
from tkc import ops

ON_GPU = pytest.param("gpu", marks=pytest.mark.gpu)
# A simulation has to compile each kernel, so it takes only the trial that most depends on compiled code.
everywhere = pytest.mark.parametrize(
    "device", ["ref", pytest.param("sim", marks=pytest.mark.slow), ON_GPU], indirect=True
)
unsimulated = pytest.mark.parametrize("device", ["ref", ON_GPU], indirect=True)


@pytest.fixture(params=CASES)
def case(request):
    return CASES[request.param]


def exact(inputs):
    return [each.detach().cpu().double() if each.is_floating_point() else each.cpu() for each in inputs]


def of_variables(case, function, inputs):
    """`function` as one of the inputs that may have gradients, and those inputs."""

    def call(*variables):
        replaced = dict(zip(case.variables, variables))
        return tuple(tree_leaves(function(*(replaced.get(i, each) for i, each in enumerate(inputs)))))

    return call, [inputs[i].detach() for i in case.variables]


def weighted_sum(results):
    """With weights that every type holds exactly."""
    weights = (torch.arange(each.numel()).cos().view(each.shape).bfloat16() for each in results)
    return sum((each * weight.to(each)).sum() for each, weight in zip(results, weights))


def gradients(total, variables, **options):
    if not total.requires_grad:  # A definition need not depend on its empty inputs.
        return map(torch.zeros_like, variables)
    return torch.autograd.grad(total, variables, materialize_grads=True, **options)


def values(call, variables):
    return call(*variables)


def values_and_gradients(call, variables):
    results = call(*(each.requires_grad_() for each in variables))
    return *results, *gradients(weighted_sum(results), variables)


def fullest(case):
    return values_and_gradients if case.has_gradient else values


def assert_agree(found, expected, tolerance):
    for index, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
        assert ours.shape == theirs.shape, f"tensor {index}"
        ours = ours.detach().cpu().double()
        assert torch.equal(ours.isnan(), theirs.isnan()), f"tensor {index}"
        error, norm = (ours - theirs).nan_to_num(0).norm(), theirs.nan_to_num(0).norm()
        assert error <= tolerance * norm, f"tensor {index}"


def check(case, inputs, trial, function=None, leeway=1):
    """`trial` takes a function and its arguments, and gives tensors."""
    found = trial(*of_variables(case, function or case.function, inputs))
    assert_agree(found, trial(*of_variables(case, case.definition, exact(inputs))), leeway * case.tolerance)


def test_the_table_has_every_operator():
    functions = [inspect.unwrap(case.function) for case in CASES.values()]
    named = {name for each in functions for name in (each.__name__, *each.__code__.co_names)}
    public = {name for name, each in vars(ops).items() if inspect.isfunction(each) and name[0] != "_"}
    assert public == {name for name in ops.__all__ if name.islower()}
    # Those across ranks need several processes; two_ranks.py tries them.
    assert {name for name in public if vars(ops)[name].__module__ != "tkc.ops._parallel"} <= named


# ---- Values and gradients ----


@contextlib.contextmanager
def poisoned_allocations(device):
    """New tensors hold NaN."""
    if device == "cuda":  # These are what the allocator hands out next.
        torch.cuda.empty_cache()
        blocks = [torch.full((size,), math.nan, device=device) for size in [1 << 18] * 16 + [1 << 24]]
        del blocks
    torch.use_deterministic_algorithms(device == "cpu")
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)


def amid_poison(tensor):
    """An aligned view of equal values, with NaN or a wild index all round its rows."""
    poison = math.nan if tensor.is_floating_point() else 2**30
    whole = F.pad(tensor, (16, 16, *[1] * 2 * (tensor.dim() > 1)), value=poison)
    return (whole[..., 1:-1, :] if tensor.dim() > 1 else whole)[..., 16:-16]


@unsimulated
def test_values_and_gradients(case, device):
    check(case, case.make(device), values)
    if case.has_gradient:
        check(case, case.make(device), values_and_gradients)
    else:
        with pytest.raises(tkc.GradientError, match="no autograd formula"):
            values_and_gradients(*of_variables(case, case.function, case.make(device)))


@everywhere
def test_poisoned_memory(case, device, request):
    inputs = list(map(amid_poison, case.make(device)))
    is_left_out = (
        request.node.callspec.params["case"] in SLOW_TO_COMPILE
        and request.node.callspec.params["device"] == "sim"
        and not request.config.getoption("--every-gradient")
    )
    with poisoned_allocations(device):
        check(case, inputs, values if is_left_out else fullest(case))


@unsimulated
def test_lazily_negated_inputs(case, device):
    inputs = case.make(device)
    check(case, [x if x.dtype == torch.bool else torch._neg_view(-x) for x in inputs], fullest(case))


# ---- Transforms ----


def batches(variables):
    """Two samples of each input but the second, which they share."""
    axes = tuple(None if position == 1 else 0 for position in range(len(variables)))
    return axes, [
        each if axis is None else torch.stack([each, each.flip(0)]) for each, axis in zip(variables, axes)
    ]


@unsimulated
def test_vmap(case, device):
    def trial(call, variables):
        axes, stacked = batches(variables)
        return fullest(case)(torch.vmap(call, axes), stacked)

    check(case, case.make(device), trial)


@unsimulated
def test_func_grad(case, device):
    def trial(call, variables):
        slopes = torch.func.grad(lambda *given: weighted_sum(call(*given)), tuple(range(len(variables))))
        axes, stacked = batches(variables)
        return *slopes(*variables), *torch.vmap(slopes, axes)(*stacked)

    with contextlib.nullcontext() if case.has_gradient else pytest.raises(tkc.GradientError):
        check(case, case.make(device), trial)


def tangents(call, variables):
    with forward_ad.dual_level():
        results = call(*(forward_ad.make_dual(each, each.flip(0)) for each in variables))
        return [forward_ad.unpack_dual(each).tangent for each in results]


def func_tangents(call, variables):
    return torch.func.jvp(call, tuple(variables), tuple(each.flip(0) for each in variables))[1]


def gradient_penalty(call, variables, position):
    """The first derivative is part of the sum, so that a second one that is dropped raises nothing itself."""
    variable = variables[position].requires_grad_()
    total = weighted_sum(call(*variables))
    (slope,) = gradients(total, [variable], create_graph=True)
    return gradients(total + slope.square().sum(), [variable])


def penalty_after_vjp(call, variables):
    total, pull_back = torch.func.vjp(
        lambda *given: weighted_sum(call(*given)), *(x.requires_grad_() for x in variables)
    )
    return gradients(total + pull_back(torch.ones_like(total))[0].square().sum(), variables)


@unsimulated
@pytest.mark.parametrize("trial", [tangents, func_tangents])
def test_forward_mode_is_right_or_raises(case, device, trial):
    with contextlib.suppress(tkc.GradientError):
        check(case, case.make(device), trial)


@unsimulated
def test_second_derivatives_are_right_or_raise(case, device):
    penalties = [partial(gradient_penalty, position=position) for position in range(len(case.variables))]
    for trial in *penalties, penalty_after_vjp:
        with contextlib.suppress(tkc.GradientError):
            check(case, case.make(device), trial, leeway=3)


@unsimulated
@pytest.mark.parametrize("tracer", ["make_fx", "jit.trace"])
def test_a_trace_replays_on_other_inputs(case, device, tracer):
    def function(*inputs):
        return case.function(*inputs)

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        first = tuple(case.make(device, seed=1))
        traced = (
            make_fx(function)(*first)
            if tracer == "make_fx"
            else torch.jit.trace(function, first, check_trace=False)
        )
    check(case, case.make(device), values, traced)


@pytest.mark.slow
def test_compile(case):
    torch.compiler.reset()
    compiled = torch.compile(case.function, backend="aot_eager", fullgraph=True, dynamic=True)
    check(case, case.make(), fullest(case), compiled)


class Calls(TorchDispatchMode):
    """Keeps the last call of each of our operators."""

    def __init__(self):
        super().__init__()
        self.seen = {}

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator.namespace in ("tkc", "tkc_calls"):
            self.seen[operator] = args, kwargs
        return operator(*args, **kwargs or {})


@pytest.mark.slow
def test_opcheck(case):
    call, variables = of_variables(case, case.function, case.make())
    with Calls() as forward:
        results = call(*(each.requires_grad_(case.has_gradient) for each in variables))
    assert forward.seen
    for operator, (args, kwargs) in forward.seen.items():
        fresh = tree_map_only(torch.Tensor, lambda x: x.detach().requires_grad_(x.requires_grad), args)
        # PyTorch's other checks do arithmetic on the tensors, which it cannot in 8 bits.
        narrow = any(
            each.itemsize == 1
            for each in tree_leaves((args, operator(*args, **kwargs)))
            if torch.is_tensor(each)
        )
        # They also differentiate every result, and so what a derived kernel saves.
        is_partial = narrow or operator.namespace == "tkc_calls"
        torch.library.opcheck(
            operator, fresh, kwargs, **({"test_utils": "test_faketensor"} if is_partial else {})
        )
    if case.has_gradient:
        with Calls() as backward:
            weighted_sum(results).backward()
        assert backward.seen
        for operator, (args, kwargs) in backward.seen.items():
            plain = tree_map_only(torch.Tensor, torch.Tensor.detach, args)
            torch.library.opcheck(operator, plain, kwargs, test_utils=["test_schema", "test_faketensor"])


# ---- Unusual inputs ----


@unsimulated
@pytest.mark.parametrize("factor", [0, 2.0**-30, 2.0**30])
def test_extreme_magnitudes(case, device, factor):
    """The first input is scaled. At a saturated softmax, gradients are all rounding, but must be finite."""
    first, *rest = case.make(device)
    inputs = [first * factor, *rest]
    check(case, inputs, fullest(case) if factor <= 1 else values, leeway=2)
    assert all(each.isfinite().all() for each in fullest(case)(*of_variables(case, case.function, inputs)))


@unsimulated
def test_a_nan_shows_and_stays_in_its_sample(case, device):
    inputs = case.make(device)
    inputs[0][0] = math.nan
    found, expected = (
        tree_leaves(each)[0] for each in (case.function(*inputs), case.definition(*exact(inputs)))
    )
    assert found.isnan().any()
    if case.declared[0][1][0] in "BM" and found.dim():
        assert_agree([found[1:]], [expected[1:]], case.tolerance)


@unsimulated
def test_empty_axes(case, device):
    for axis in sorted({each for _, axes in case.declared for each in axes if each.isupper()}):
        with poisoned_allocations(device):
            check(case, case.make(device, **{axis: 0}), fullest(case))


def mismatches(case):
    """For each input, its shape with a shared axis doubled, or with two shared axes swapped."""
    for position, (_, axes) in enumerate(case.declared):
        others = [own for index, (_, own) in enumerate(case.declared) if index != position]
        shape = [SIZES[each] for each in axes]
        for index, axis in enumerate(axes):
            if any(axis in own for own in others):
                yield position, [*shape[:index], 2 * shape[index], *shape[index + 1 :]]
        if len(axes) > 1 and shape[0] != shape[1] and any(own.startswith(axes[:2]) for own in others):
            yield position, [shape[1], shape[0], *shape[2:]]


@unsimulated
def test_mismatched_shapes_are_refused(case, device):
    for position, shape in mismatches(case):
        inputs = case.make(device)
        inputs[position] = inputs[position].new_ones(shape)
        try:
            case.function(*inputs)
        except tkc.ArgumentError:
            continue
        check(case, inputs, values)  # Such as more query heads, which is no mismatch.
