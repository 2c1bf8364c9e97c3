"""The 2019 toolkit's helper for applying dotted hyperparameters to a dictionary or an object."""

from __future__ import annotations

from collections.abc import MutableMapping
from typing import Any, ClassVar

from sagemaker_rl.config.decoding import decode


class ConfigurationList:
    ALLOWED_TYPES: ClassVar[dict[str, Any]] = {}
    """Constructors by name.

    The hyperparameter `key:Name` sets `key` to `ALLOWED_TYPES["Name"](value)`.
    """

    def __init__(self) -> None:
        self.hp_dict: dict[str, Any] = {}

    def store(self, name: str, value: Any) -> None:
        self.hp_dict[name] = value

    def apply_subset(self, config_object: Any, prefix: str) -> None:
        """Applies each stored hyperparameter whose name starts with `prefix`, and forgets it."""
        for name in [name for name in self.hp_dict if name.startswith(prefix)]:
            path, _, type_name = name.removeprefix(prefix).partition(":")
            keys = path.split(".")
            *parents, leaf = keys
            if any(key.startswith("__") for key in keys):
                raise ValueError(
                    f"The hyperparameter '{name}' is refused: no part of a name may start with "
                    "'__'."
                )
            if type_name and type_name not in self.ALLOWED_TYPES:
                raise ValueError(
                    f"The hyperparameter '{name}' names a type not among "
                    f"{sorted(self.ALLOWED_TYPES)}."
                )
            target = config_object
            for key in parents:
                target = target[key] if isinstance(target, MutableMapping) else getattr(target, key)
            value = decode(self.hp_dict.pop(name))
            if type_name:
                value = self.ALLOWED_TYPES[type_name](value)
            if isinstance(target, MutableMapping):
                target[leaf] = value
            else:
                setattr(target, leaf, value)
