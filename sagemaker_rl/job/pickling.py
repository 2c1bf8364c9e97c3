"""Corrects cloudpickle, which carries a script's classes and functions to other processes."""

from __future__ import annotations

import copyreg
import functools
import opcode
import pkgutil
from typing import Any

_GLOBAL_GENERATORS = ("random:_inst", "numpy.random.mtrand:_rand")


@functools.cache
def correct(package: Any) -> None:
    """`package` is cloudpickle, or Ray's copy of it."""
    # It would leave out the globals that only the body of an inner class reads.
    package.cloudpickle.GLOBAL_OPS += (opcode.opmap["LOAD_NAME"],)
    package.cloudpickle._extract_code_globals_cache.clear()
    # After `from random import choice`, each process would get a copy of the same generator.
    for name in _GLOBAL_GENERATORS:
        copyreg.pickle(type(pkgutil.resolve_name(name)), functools.partial(_by_name, name))


def _by_name(name: str, generator: Any) -> Any:
    is_global = generator is pkgutil.resolve_name(name)
    return (pkgutil.resolve_name, (name,)) if is_global else generator.__reduce__()
