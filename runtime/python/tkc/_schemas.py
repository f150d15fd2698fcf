"""How PyTorch's dispatcher knows a kernel's operator: by a schema and a name."""

from __future__ import annotations

import collections
import hashlib
from collections.abc import Sequence

from . import _native
from ._libraries import DTYPE_NAMES
from ._signature import Parameter, Signature

_uses: collections.Counter[str] = collections.Counter()


def made_up_name(stem: str, identity: object) -> str:
    """Caches of compiled graphs outlive the process, and know an operator by its name alone."""
    name = f"{stem}_{hashlib.sha256(repr((_native.version, identity)).encode()).hexdigest()[:12]}"
    _uses[name] += 1
    return f"tkc_calls::{name}_{_uses[name]}"


def _schema_type(parameter: Parameter, position: int) -> str:
    if parameter.is_tensor:
        return f"Tensor(a{position}!)" if parameter.direction == "inout" else "Tensor"
    dtype = DTYPE_NAMES.get(parameter.element)
    return "Scalar" if not dtype else "SymInt" if "int" in dtype else "bool" if dtype == "bool" else "float"


def schema_of(signature: Signature, constants: Sequence[str]) -> str:
    """Constants are strings, as the language spells them, since one may be a type or a function."""
    parameters = signature.parameters
    declared = []
    for position, parameter in enumerate(parameters):
        trails = all(later.has_default for later in parameters[position:])
        optional = "?" if parameter.has_default else ""
        declared.append(f"{_schema_type(parameter, position)}{optional} {parameter.name}{'=None' * trails}")
    keywords = [f"str? {name}=None" for name in constants] + [
        f"SymInt? {name}=None" for name in signature.extents
    ]
    results = ", ".join(["Tensor"] * len(signature.results))
    arguments = ", ".join([*declared, "*", *keywords] if keywords else declared)
    return f"({arguments}) -> {results if len(signature.results) == 1 else f'({results})'}"
