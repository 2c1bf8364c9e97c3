"""`ray.init` as 2019 scripts call it."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

_LOST_ARGUMENTS = (
    *("webui_host", "include_webui", "memory", "redis_max_memory", "redis_password", "redis_port"),
    *("num_redis_shards", "temp_dir", "plasma_directory", "huge_pages", "lru_evict", "local_mode"),
    *("driver_object_store_memory", "node_ip_address", "load_code_from_local", "include_java"),
)


def repair(ray: Any) -> None:
    ray.init = functools.wraps(ray.init)(functools.partial(_init, ray.init))


def _init(init: Callable[..., Any], address: str | None = None, **options: Any) -> Any:
    from sagemaker_rl.job import script_exit

    caller = sys._getframe(1).f_globals.get("__name__", "")
    address = options.pop("redis_address", address)
    for name in filter(options.__contains__, _LOST_ARGUMENTS):
        print(f"Dropped `{name}` from `ray.init`: Ray no longer has it.")
        del options[name]
    if script_exit.has_launcher() or caller.startswith(("ray.", "sagemaker_rl.")):
        return init(address, **options)
    from sagemaker_rl.compat import plain_script

    return plain_script.start_ray(address, options)
