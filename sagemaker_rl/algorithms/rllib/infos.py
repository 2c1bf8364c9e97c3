"""Takes an env's `info` through RLlib's sampling as it is, whatever it holds."""

from __future__ import annotations

from typing import Any

from gymnasium.wrappers.vector import DictInfoToList
from ray import cloudpickle


class Info(dict[Any, Any]):
    """On its way to another process, it loses the entries that cannot go, such as an open file."""

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, ({key: value for key, value in self.items() if _can_be_sent(value)},)


def _can_be_sent(value: Any) -> bool:
    if isinstance(value, str | int | float | None):
        return True
    try:
        cloudpickle.dumps(value)
    except Exception:
        return False
    return True


def keep_apart(env: Any) -> None:
    """Gymnasium would merge the copies' infos into arrays of the first value's type and shape."""
    while not isinstance(env, DictInfoToList):
        env = env.env
    copies = range(env.num_envs)
    vars(env.unwrapped)["_add_info"] = lambda infos, info, index: infos | {index: info}
    vars(env)["_convert_info_to_list"] = lambda infos: [infos.get(index, {}) for index in copies]
