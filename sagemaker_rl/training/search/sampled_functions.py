"""Lets a `sample_from` function read the other settings by their old names too."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from ray.tune.search.sample import Function
from ray.tune.search.variant_generator import RecursiveDependencyError

from sagemaker_rl.config.legacy_keys import rules_for
from sagemaker_rl.config.plan import Plan
from sagemaker_rl.config.schema import CONFIG, TRAINING, Path, dotted
from sagemaker_rl.config.search import is_search
from sagemaker_rl.errors import suggestion


def config_to_sample(plan: Plan) -> dict[str, Any]:
    """`plan.config`, for Tune's `generate_variants`."""
    renamed = {
        old: (*TRAINING, *rule.new[0].split("."))
        for old, rule in rules_for(plan.algorithm).items()
        if rule.new and not rule.convert
    }
    renamed |= {own.spelled: path for path, own in plan.settings.items() if own.spelled != path}
    view = functools.partial(_Settings, renamed, plan.algorithm.defaults)
    settings = {
        path: replace(setting, value=_with_view(setting.value, view))
        for path, setting in plan.settings.items()
    }
    return replace(plan, settings=settings).config


def _with_view(value: Any, view: Callable[[Mapping[str, Any], Path], _Settings]) -> Any:
    if isinstance(value, list) and is_search(value):
        return [_with_view(item, view) for item in value]
    if not (isinstance(value, Function) and value.pass_config):
        return value
    function = copy.copy(value)

    def sample(spec: dict[str, Any]) -> Any:
        try:
            return value.func(view(spec["config"], CONFIG))
        except (KeyError, AttributeError) as error:  # Tune would try again, with another `spec`.
            raise LookupError(error) from None

    function.func = sample
    return function


class _Settings(Mapping[Any, Any]):
    """The section at `path`, by key or by attribute. Tune's functions take `spec` or `config`."""

    def __init__(
        self,
        renamed: Mapping[Path, Path],
        defaults: Mapping[str, Any],
        config: Mapping[str, Any],
        path: Path,
    ) -> None:
        self._renamed = renamed
        self._defaults = defaults
        self._config = config
        self._path = path

    def __getitem__(self, key: Any) -> Any:
        if self._path == CONFIG and key == "config":
            return self
        path = self._renamed.get((*self._path, key), (*self._path, key))
        value = self._at(path)
        if is_search(value):
            raise RecursiveDependencyError(f"'{dotted(path)}' has not been drawn yet.")
        is_old_section = value is _MISSING and any(old[:-1] == path for old in self._renamed)
        if type(value) is dict or is_old_section:
            return _Settings(self._renamed, self._defaults, self._config, path)
        if value is _MISSING:
            raise UnknownSetting(f"There is no '{dotted(path)}'. {suggestion(key, map(str, self))}")
        return value

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self[name]

    def __iter__(self) -> Iterator[Any]:
        section = self._at(self._path)
        return iter(() if section is _MISSING else section)

    def __len__(self) -> int:
        return len(list(iter(self)))

    def _at(self, path: Path) -> Any:
        value: Any = {**self._defaults, **self._config}
        for key in path[len(CONFIG) :]:
            value = value.get(key, _MISSING) if isinstance(value, Mapping) else _MISSING
        return value


class UnknownSetting(KeyError, AttributeError):
    """It is both, so that `get`, `in` and `hasattr` work."""

    def __str__(self) -> str:
        return str(self.args[0])


_MISSING = object()
