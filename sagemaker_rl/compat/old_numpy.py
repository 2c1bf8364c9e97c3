"""Names that NumPy has removed."""

from __future__ import annotations

from typing import Any

_BUILT_IN = {"int": int, "float": float, "complex": complex, "object": object, "str": str}
_RENAMED = {
    "float_": "float64",
    "bool8": "bool_",
    "string_": "bytes_",
    "unicode_": "str_",
    "Inf": "inf",
    "Infinity": "inf",
    "infty": "inf",
    "NaN": "nan",
    "NAN": "nan",
    "product": "prod",
    "cumproduct": "cumprod",
    "alltrue": "all",
    "sometrue": "any",
    "round_": "round",
    "row_stack": "vstack",
    "in1d": "isin",
    "trapz": "trapezoid",
}


def repair(numpy: Any) -> None:
    names = vars(numpy)
    lost = {**_BUILT_IN, **{old: names[new] for old, new in _RENAMED.items()}}
    lost |= {"NINF": -numpy.inf, "asscalar": lambda array: array.item()}
    names.update(lost | {name: names[name] for name in lost.keys() & names.keys()})
