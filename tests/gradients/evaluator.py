"""Runs tile IR in PyTorch's own operators and float64, so that PyTorch can differentiate it.

It shares no code and no rule with tkc. Floats are tensors, and integers and bools are NumPy arrays. A cast
to a narrower float rounds the value and leaves the derivative, so that kinks and ties lie where tkc's do.
"""

from __future__ import annotations

import functools
import operator

import numpy as np
import torch

from numerics import ROUND

INTEGERS = {
    f"{sign[0]}{bits}": np.dtype(f"{sign}{bits}") for sign in ("int", "uint") for bits in (8, 16, 32, 64)
}
INTEGERS |= {"bool": np.dtype(bool), "i4": np.dtype("int8"), "u4": np.dtype("uint8")}

_OPERATORS = "add", "sub", "mul", "neg", "abs", "lt", "le", "gt", "ge", "eq", "ne"
_SHARED = {name: getattr(operator, name) for name in _OPERATORS}
_MATHS = "div pow exp exp2 expm1 log log2 log1p sqrt rsqrt tanh erf sin cos floor ceil round".split()  # noqa: SIM905
_ON_FLOATS = _SHARED | {name: getattr(torch, name) for name in _MATHS}
_ON_FLOATS |= {"min": torch.minimum, "max": torch.maximum, "fast_tanh": torch.tanh}
_ON_INTEGERS = _SHARED | {
    "min": np.minimum,
    "max": np.maximum,
    "floordiv": operator.floordiv,
    "ceildiv": lambda a, b: a // b + (a % b != 0),
    "mod": operator.mod,
    "shl": lambda a, b: a << b.astype(a.dtype),
    "shr": lambda a, b: a >> b.astype(a.dtype),
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "not": operator.invert,
    "trip_count": lambda start, stop, step: len(range(start, stop, step)) if step > 0 else 0,
}
_REDUCTIONS = {"add": "sum", "min": "amin", "max": "amax", "and": "all", "or": "any"}


class Unsupported(Exception):
    pass


def plain(value):
    """As an array, without a derivative."""
    return value.detach().numpy() if torch.is_tensor(value) else value


def of_type(array, element):
    if element in INTEGERS:
        return np.asarray(array).astype(INTEGERS[element])
    return torch.from_numpy(np.array(array, np.float64))


def _format(element):
    """Its NumPy type, and how many of that one's bits count."""
    import ml_dtypes

    formats = INTEGERS | {
        "f32": np.float32,
        "tf32": np.float32,
        "f16": np.float16,
        "bf16": ml_dtypes.bfloat16,
    }
    formats |= {
        "e4m3": ml_dtypes.float8_e4m3fn,
        "e5m2": ml_dtypes.float8_e5m2,
        "e8m0": ml_dtypes.float8_e8m0fnu,
    }
    narrow = {"e2m1": ml_dtypes.float4_e2m1fn, "i4": ml_dtypes.int4, "u4": ml_dtypes.uint4}
    return (
        (narrow[element], 4)
        if element in narrow
        else (formats[element], 8 * np.dtype(formats[element]).itemsize)
    )


def _literal(text, element):
    if text.startswith("0x"):  # A NaN with other bits than the usual.
        return of_type(np.nan, element)
    if element in INTEGERS:
        return np.array(text == "True" if element == "bool" else int(text), INTEGERS[element])
    return of_type(ROUND[element](float(text)), element)


def _cast(value, element):
    if element == "bool":
        return plain(value) != 0
    if element in INTEGERS and torch.is_tensor(value):
        limits = np.iinfo(INTEGERS[element])
        return of_type(np.nan_to_num(plain(value)).clip(limits.min, limits.max), element)
    if element in ("i4", "u4"):
        return of_type(value.astype(_format(element)[0]), element)
    if element in INTEGERS or not torch.is_tensor(value):
        return of_type(value if element in INTEGERS else ROUND[element](value), element)
    if element == "f32":
        return value
    rounded = value.clone()
    rounded.detach().copy_(of_type(ROUND[element](plain(value)), element))
    return rounded


def _library(value):
    return torch if torch.is_tensor(value) else np


def _like(array, value):
    """An index or a mask, for `value`."""
    return torch.from_numpy(np.array(array)) if torch.is_tensor(value) else array


def _where(condition, a, b):
    return _library(a).where(_like(condition, a), a, b)


def _copy(value):
    return value.clone() if torch.is_tensor(value) else np.array(value)


def _slices(op, shape):
    starts, steps = op.attributes["starts"], op.attributes["steps"]
    return tuple(slice(start, start + size * step, step) for start, size, step in zip(starts, shape, steps))


class Memory:
    """A tensor's elements in a row, and then one that stands for all that lies outside."""

    def __init__(self, elements):
        self.shape = tuple(elements.shape)
        self._flat = _library(elements).concatenate(
            [elements.reshape(-1), _like(np.zeros(1, plain(elements).dtype), elements)]
        )
        self._contenders = []

    @property
    def flat(self):
        """All the values that tie for a maximum share its gradient, so they have to meet in one step."""
        if contenders := self._contenders:
            self._contenders = []
            combines, positions, values = zip(*contenders)
            self._flat = self._flat.scatter_reduce(
                0, torch.cat(positions), torch.cat(values), combines[0]
            ).clone()
        return self._flat

    @property
    def elements(self):
        return self.flat[:-1].reshape(self.shape)

    def store(self, positions, values):
        """Of the elements that a scatter writes to one place, which are equal, the last counts."""
        places, last = np.unique(positions[::-1], return_index=True)
        self.flat[_like(places, values)] = values[_like(len(positions) - 1 - last, values)]

    def update(self, combine, positions, values):
        if not torch.is_tensor(values):
            getattr(np, combine if combine == "add" else f"{combine}imum").at(self.flat, positions, values)
        elif combine == "add":
            self._flat = self.flat.index_add(0, _like(positions, values), values)
        else:
            if self._contenders and self._contenders[0][0] != _REDUCTIONS[combine]:
                self._flat = self.flat
            self._contenders.append((_REDUCTIONS[combine], _like(positions, values), values))


class Evaluator:
    """`given` has the tensors as `of_type` makes them, and the scalars and extents as text."""

    def __init__(self, kernel, given, sm_count=132):
        self.kernel, self.given, self.sm_count, self.values, self.written = kernel, given, sm_count, {}, {}

    def run(self):
        """Gives the results and the last values of the `inout` tensors, by name."""
        with np.errstate(all="ignore"):
            self.block(self.kernel.body)
        return {name: memory.elements for name, memory in self.written.items()}

    def block(self, block, *arguments):
        self.values.update(zip(block.arguments, arguments))
        for op in block.ops:
            operands = [self.values.get(name) for name in op.operands]
            if op.kind in ("yield", "condition"):
                return operands
            method = getattr(self, f"on_{op.kind}", self.elementwise)
            found = method(op, *operands)
            self.values.update(zip(op.results, found if isinstance(found, list) else [found]))
        return []

    def elementwise(self, op, *operands):
        table = _ON_FLOATS if torch.is_tensor(operands[0]) else _ON_INTEGERS
        if op.kind not in table:
            raise Unsupported(op.kind)
        element = op.types[0].element
        if element in INTEGERS:
            return of_type(table[op.kind](*map(plain, operands)), element)
        return table[op.kind](*operands)

    def on_select(self, op, condition, a, b):
        return _where(condition, a, b)

    def on_cast(self, op, value):
        return _cast(value, op.types[0].element)

    def on_bitcast(self, op, value):
        source, target = self.element_of(op.operands[0]), op.types[0].element
        (old, old_bits), (new, new_bits) = _format(source), _format(target)
        stored = np.ascontiguousarray(plain(value).astype(old)).reshape(-1, 1).view(np.uint8)
        bits = np.unpackbits(stored, 1, bitorder="little")[:, :old_bits].reshape(-1, new_bits)
        return of_type(np.packbits(bits, 1, bitorder="little").view(new).reshape(op.types[0].shape), target)

    on_repack = on_bitcast

    @functools.cached_property
    def types(self):
        found, blocks = {}, [self.kernel.body]
        for block in blocks:
            for op in block.ops:
                found.update(zip(op.results, op.types))
                blocks += op.blocks
            found.update(zip(block.arguments, block.types))
        return found

    def element_of(self, name):
        return self.types[name].element

    # ---- Shapes ----

    def on_const(self, op, _):
        return _literal(op.operands[0], op.types[0].element)

    def on_broadcast(self, op, value):
        return _library(value).broadcast_to(value, op.types[0].shape)

    def on_reshape(self, op, value):
        return value.reshape(op.types[0].shape)

    on_splat, on_extract = on_broadcast, on_reshape

    def on_iota(self, op):
        return np.indices(op.types[0].shape, np.int32)[op.attributes["axis"]]

    def on_permute(self, op, value):
        axes = op.attributes["axes"]
        return value.permute(axes) if torch.is_tensor(value) else value.transpose(axes)

    def on_slice(self, op, value):
        return value[_slices(op, op.types[0].shape)]

    def on_insert(self, op, whole, part):
        whole = _copy(whole)
        whole[_slices(op, part.shape)] = part
        return whole

    def on_concat(self, op, *parts):
        return _library(parts[0]).concatenate(parts, op.attributes["axis"])

    def on_place(self, op, value):
        return value

    def on_gather(self, op, value, index):
        axis = op.attributes["axis"]
        inside = (index >= 0) & (index < value.shape[axis])
        take = torch.take_along_dim if torch.is_tensor(value) else np.take_along_axis
        picked = take(value, _like(np.where(inside, index, 0).astype(np.int64), value), axis)
        return _where(inside, picked, _library(picked).zeros_like(picked))

    # ---- Reductions and products ----

    def on_reduce(self, op, value):
        reduce = getattr(_library(value), _REDUCTIONS[op.attributes["combine"]])
        found = reduce(value, axis=op.attributes["axis"], keepdims=True)
        return found if torch.is_tensor(found) else found.astype(value.dtype)

    def on_argmax(self, op, value):
        return of_type(plain(value).argmax(op.attributes["axis"], keepdims=True), "i32")

    def on_argsort(self, op, value):
        keys = torch.from_numpy(np.array(plain(value), np.float64))
        order = keys.argsort(dim=op.attributes["axis"], descending="reverse" in op.attributes, stable=True)
        return of_type(order, "i32")

    def on_sort(self, op, value):
        return self.on_gather(op, value, self.on_argsort(op, value))

    def on_scan(self, op, *tiles):
        axis, library, (body,) = op.attributes["axis"], _library(tiles[0]), op.blocks
        turned = (lambda x: _library(x).flip(x, (axis,))) if "reverse" in op.attributes else (lambda x: x)
        if [each.kind for each in body.ops] == ["add", "yield"] and body.ops[0].operands == body.arguments:
            sums = turned(library.cumsum(turned(tiles[0]), axis))
            return sums if torch.is_tensor(sums) else sums.astype(tiles[0].dtype)
        steps = list(zip(*(_library(tile).moveaxis(turned(tile), axis, 0) for tile in tiles)))
        for at in range(1, len(steps)):
            found = self.block(body, *steps[at - 1], *steps[at])
            steps[at] = [_library(each).broadcast_to(each, steps[at][0].shape) for each in found]
        return [turned(_library(line[0]).stack(line, axis)) for line in zip(*steps)]

    def on_matmul(self, op, a, b):
        return a @ b if torch.is_tensor(a) else a.astype(np.int32) @ b.astype(np.int32)

    def on_scaled(self, op, elements, scales):
        if [self.element_of(name) for name in op.operands] == ["e2m1", "e4m3"]:
            scales = scales.abs()
        elements, scales = _cast(elements, "f32"), _cast(scales, "f32")
        for axis, (whole, blocks) in enumerate(zip(elements.shape, scales.shape)):
            scales = scales.repeat_interleave(whole // blocks, axis)
        return elements * scales

    # ---- Tensors ----

    def place(self, op, shape, memory, *operands):
        """Gives each element's position in the memory, whether it is inside, and the data."""
        rest, positions, inside = list(operands), np.zeros(shape, np.int64), np.ones(shape, bool)
        for axis, (extent, dim) in enumerate(zip(memory.shape, op.attributes["dims"])):
            index = rest.pop(0).astype(np.int64)
            if dim >= 0:
                index = index + np.arange(shape[dim]).reshape([-1] + [1] * (len(shape) - 1 - dim))
            windowed = axis in op.attributes.get("windows", ())
            offset, begin, end = [rest.pop(0) for _ in range(3)] if windowed else (0, 0, extent)
            inside = inside & (index >= begin) & (index < end)
            positions = positions * extent + index + offset
        if "masked" in op.attributes:
            inside = inside & rest.pop(0)
        return np.where(inside, positions, np.prod(memory.shape)), inside, rest

    def on_load(self, op, memory, *operands):
        positions, inside, fill = self.place(op, op.types[0].shape, memory, *operands)
        flat = memory.flat
        found = flat[_like(positions.reshape(-1), flat)].reshape(positions.shape)
        return _where(inside, found, fill[0] if fill else _library(found).zeros_like(found))

    def on_store(self, op, memory, *operands):
        positions, _, (data,) = self.place(op, tuple(operands[-1].shape), memory, *operands)
        memory.store(positions.reshape(-1), data.reshape(-1))

    def on_atomic(self, op, memory, *operands):
        old = self.on_load(op, memory, *operands[:-1]) if op.results else []
        positions, _, (data,) = self.place(op, tuple(operands[-1].shape), memory, *operands)
        memory.update(op.attributes["combine"], positions.reshape(-1), data.reshape(-1))
        return old

    # ---- Control ----

    def on_for(self, op, count, *carried):
        for iteration in range(count):
            carried = self.block(op.blocks[0], np.array(iteration, count.dtype), *carried)
        return list(carried)

    def on_while(self, op, *carried):
        while self.block(op.blocks[0], *carried)[0]:
            carried = self.block(op.blocks[1], *carried)
        return list(carried)

    def on_if(self, op, condition):
        return self.block(op.blocks[0 if condition else 1])

    def on_grid(self, op):
        return self.block(op.blocks[0])

    def on_print(self, op, *operands):
        return []

    on_parallel = on_for
    on_assert = on_require = on_print

    # ---- The host ----

    def on_sm_count(self, op):
        return np.array(self.sm_count, np.int32)

    def on_extent(self, op):
        return _literal(self.given[op.results[0][1:]], "i32")

    def on_parameter(self, op, *extents):
        declared = self.kernel.parameters[op.attributes["parameter"]]
        element = declared.type.element
        if not extents:
            return _literal(self.given.get(declared.name, declared.initial), element)
        filled = _literal(declared.initial or "0", element)
        memory = Memory(
            self.given.get(declared.name, _library(filled).broadcast_to(filled, tuple(map(int, extents))))
        )
        if declared.direction != "in":
            self.written[declared.name] = memory
        return memory

    def on_temp(self, op, *extents):
        element, bits = op.types[0].element, op.attributes.get("bits", 0)
        if element in INTEGERS or bits == 0:
            fill = np.array(bits)
        elif element in ("f32", "tf32", "bf16"):
            fill = np.array(bits << 16 * (element == "bf16"), np.uint32).view(np.float32)
        else:
            raise Unsupported(f"a filled temp of {element}")
        return Memory(of_type(np.broadcast_to(fill, tuple(map(int, extents))), element))
