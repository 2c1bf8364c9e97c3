"""Digests of a user's code, objects and files, which are the same in every process.

A function's digest covers its code and all that it names. So a comment, or an edit to another part
of the script such as the budget, leaves it as it is.
"""

from __future__ import annotations

import ast
import collections
import contextlib
import enum
import functools
import hashlib
import inspect
import os
import pickle
import random
import re
import sys
import types
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from sagemaker_rl.config import stop
from sagemaker_rl.job import files
from sagemaker_rl.job.diagnosis import is_users
from sagemaker_rl.job.secrecy.keys import is_secret

_MOST_BYTES = 2 * 2**30
"""Beyond it, only the names and sizes of a set of files count."""
_SCALARS = (types.NoneType, bool, int, float, complex, bytes)
_WITHOUT_CONTENT = (
    types.ModuleType,
    type(os.environ),
    random.Random,
    np.random.Generator,
    np.random.RandomState,
)
_ENV_ID = re.compile(r"[\w/.-]+-v\d+")
_NOT_THE_USERS = {"builtins", "functools", "gym", "gymnasium", "ray", "sagemaker_rl"}


def of_text(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:16]


def of_files(paths: Sequence[Path]) -> str:
    if sum(path.stat().st_size for path in paths) > _MOST_BYTES:
        return of_text(repr([(path.name, path.stat().st_size) for path in paths]))
    return of_text(repr(list(map(files.sha256, paths))))


def of_source(file: Path) -> str:
    tree = ast.parse(file.read_bytes())
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
            node.body = node.body[ast.get_docstring(node) is not None :]
    return of_text(ast.dump(tree))


class ObjectDigests:
    """Keeps each object's first digest, since playing an env may change its counters and caches."""

    def __init__(self) -> None:
        self.constants: dict[str, set[float]] = collections.defaultdict(set)
        """The numbers that may be the budget, by name. No digest covers them."""
        self._packages: set[str] = set()
        self._known: dict[int, tuple[Any, str]] = {}
        """Each holds its object, so that no other gets that id."""

    def include_package(self, module: str) -> None:
        """Its code counts as the user's even if it is installed."""
        self._packages |= {module.partition(".")[0]} - _NOT_THE_USERS

    def of(self, value: Any) -> str:
        if isinstance(value, _SCALARS):
            return repr(value)
        if isinstance(value, str):
            return repr(value) + "".join(map(self.of, self._named_by(value)))
        if id(value) not in self._known:
            name = getattr(value if isinstance(value, type) else type(value), "__name__", "")
            self._known[id(value)] = value, name  # It stands for a value that refers to itself.
            with contextlib.suppress(RecursionError):
                self._known[id(value)] = value, of_text(repr([name, self._parts(value)]))
        return self._known[id(value)][1]

    def _parts(self, value: Any) -> Any:
        if isinstance(value, types.FunctionType | type):
            if not self._is_users(value.__module__):
                return value.__qualname__
            return self._class(value) if isinstance(value, type) else self._function(value)
        if isinstance(value, types.MethodType):
            return self.of(value.__func__), self._used(value.__self__, _names_in(value.__func__))
        if isinstance(value, property | staticmethod | classmethod | functools.cached_property):
            return [self.of(getattr(value, name, None)) for name in ("fget", "__func__", "func")]
        if hasattr(type(value), "cache_info"):
            return self.of(value.__wrapped__)
        if isinstance(value, enum.Enum):
            return value.name, self.of(value.value)
        if isinstance(value, types.CodeType):
            return self._code(value)
        if isinstance(value, _WITHOUT_CONTENT):
            return None
        if isinstance(value, Mapping):
            return self._entries(value.items())
        if isinstance(value, set | frozenset):
            return sorted(map(self.of, value))
        if isinstance(value, list | tuple):
            return list(map(self.of, value))
        with contextlib.suppress(Exception):  # Such as a connection, which has no content.
            return self._content(value)
        return None

    def _content(self, value: Any) -> Any:
        if hasattr(type(value), "__array__"):
            array = np.asarray(value.detach() if hasattr(value, "detach") else value)
            content = repr(array.tolist()).encode() if array.dtype.hasobject else array.tobytes()
            columns = self.of(getattr(value, "columns", None))
            return array.shape, str(array.dtype), columns, hashlib.sha256(content).hexdigest()
        if not self._is_users(type(value).__module__) and not isinstance(value, functools.partial):
            _Discard().dump(value)
        reduced = value.__reduce_ex__(4)
        return [self.of(list(part) if isinstance(part, Iterator) else part) for part in reduced]

    def _class(self, cls: type) -> Any:
        attributes = [
            (name, value)
            for name, value in vars(cls).items()
            if callable(value) or not name.startswith(("__", "_abc_"))
        ]
        # A model of pydantic's keeps its defaults apart.
        fields = vars(cls).get("__pydantic_fields__", {})
        attributes += [(name, field.default) for name, field in fields.items()]
        return list(map(self.of, cls.__bases__)), self._entries(attributes)

    def _function(self, function: types.FunctionType) -> Any:
        code = function.__code__
        names = _names_in(function)
        scope = {name: function.__globals__[name] for name in names & function.__globals__.keys()}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # It is not set yet.
                scope[name] = cell.cell_contents
        # The function may import these itself, or only have an attribute of that name.
        attributes = names - function.__globals__.keys()
        for name in names & sys.modules.keys():
            if attributes & getattr(sys.modules[name], "__dict__", {}).keys():
                scope[f"import {name}"] = sys.modules[name]
        used = [
            (name, self._used(value, names))
            for name, value in sorted(scope.items())
            if not name.startswith("__") and self._counts(name, value)
        ]
        defaults = self.of(function.__defaults__), self.of(function.__kwdefaults__)
        return self._code(code, function.__doc__), used, defaults

    def _code(self, code: types.CodeType, docstring: str | None = None) -> Any:
        constants = [self.of(None if own is docstring else own) for own in code.co_consts]
        return code.co_code, code.co_names, constants

    def _used(self, owner: Any, names: set[str], within: tuple[Any, ...] = ()) -> Any:
        """Of a module or a launcher, only these attributes count. The others may hold settings."""
        is_module = isinstance(owner, types.ModuleType)
        if not is_module and not inspect.getattr_static(owner, "train_main", None):
            return self.of(owner)
        if any(owner is outer for outer in within):
            return None
        if is_module and "getattr" in names:
            names = names | vars(owner).keys()
        found: dict[str, Any] = {}
        while unseen := names - found.keys():
            found |= {name: inspect.getattr_static(owner, name, None) for name in unseen}
            # A launcher's method may call others.
            names = names.union(*(() if is_module else map(_names_in, found.values())))
        return [
            (name, self._used(value, names, (*within, owner)))
            for name, value in sorted(found.items())
            if value is not None and not name.startswith("__") and self._counts(name, value)
        ]

    def _entries(self, items: Iterable[tuple[Any, Any]]) -> list[tuple[str, str]]:
        return sorted(
            (self.of(key), self.of(value)) for key, value in items if self._counts(key, value)
        )

    def _counts(self, name: Any, value: Any) -> bool:
        if isinstance(value, types.ModuleType):
            return self._is_users(value.__name__)
        # A secret could be guessed from a digest, and a new password is no new problem.
        if isinstance(value, str) and is_secret((name,), value):
            return False
        if is_apart := stop.may_hold_a_limit(name, value) and str(name).isidentifier():
            self.constants[name].add(value)
        return not is_apart

    def _named_by(self, text: str) -> list[Any]:
        """What an env's id or `module:name` stands for."""
        module, colon, name = text.partition(":")
        module = module.removesuffix(".py").rpartition("/")[2]
        if colon and module in sys.modules:
            return [getattr(sys.modules[module], name, None)]
        spec = gymnasium.registry.get(text)
        if spec is None and "gym" in sys.modules and _ENV_ID.fullmatch(text):
            with contextlib.suppress(Exception):  # It has several errors for an unknown id.
                spec = sys.modules["gym"].spec(text)
        if spec and not str(spec.entry_point).startswith(("gymnasium.", "gym.", "ale_py.")):
            return [spec.entry_point, spec.kwargs, spec.max_episode_steps]
        return []

    def _is_users(self, module: str | None) -> bool:
        """A module that is not imported has sent its code by value."""
        if module == "__main__" or module not in sys.modules:
            return True
        found = getattr(sys.modules[module], "__dict__", {})
        file = found.get("__file__") or next(iter(found.get("__path__", ())), "<built in>")
        return module.partition(".")[0] in self._packages or is_users(file)


class _Discard(pickle.Pickler):
    """Fails on a library's object that holds a resource, whose state is no data."""

    def __init__(self) -> None:
        super().__init__(types.SimpleNamespace(write=len), protocol=4)

    def persistent_id(self, value: Any) -> str | None:
        return "code" if isinstance(value, types.FunctionType | type) else None


def _names_in(function: Any) -> set[str]:
    code = getattr(function, "__code__", function)
    if not isinstance(code, types.CodeType):
        return set()
    return set(code.co_names).union(*map(_names_in, code.co_consts))
