"""Writes `output/data/experiment.yaml`, with which `sagemaker-rl train` runs the job again."""

from __future__ import annotations

import glob
import importlib.util
import math
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from sagemaker_rl.config import documents
from sagemaker_rl.config.display import shown
from sagemaker_rl.config.experiment_file import FORMAT_VERSION, NOT_SAVED, entries
from sagemaker_rl.config.plan import Plan, nest
from sagemaker_rl.config.schema import LAUNCHER
from sagemaker_rl.config.schema import Path as SettingPath
from sagemaker_rl.job import diagnosis, files, script_inputs, user_module, user_script
from sagemaker_rl.job.context import Job
from sagemaker_rl.job.log import warn
from sagemaker_rl.job.secrecy import redaction
from sagemaker_rl.job.secrecy.syntax import HIDDEN
from sagemaker_rl.training.prepare.trial_spec import TrialSpec

NAME = "experiment.yaml"
_HEADER = "# `sagemaker-rl train` with this file repeats the job. To change it, edit a copy.\n"
_TAKE_A_NAME = ("env", "encoder", "must_beat", "env_wrappers")
"""These take `module:name` in the place of a class or a function."""
_TAKE_A_PATH = ("logged_data", "restore", "policy_store", "must_beat")
_CHANNELS_OF_THE_SDK = ("code", "sm_drivers")
_MAX_HASHES = 200


def write(
    job: Job,
    plan: Plan | None,
    specs: Sequence[TrialSpec],
    script: Path | None,
    has_work: bool = True,
) -> None:
    """`plan` is None if the script does more than give settings."""
    file = job.output_data_dir / NAME
    try:
        if _is_someone_elses(file):
            file = file.with_name(f"training-{NAME}")
        is_the_jobs_input = file.resolve() == (user_script.running_script() or Path()).resolve()
        # A start that trains nothing leaves the model, and its file, as they are.
        if is_the_jobs_input or (file.exists() and not has_work):
            return
        document = {"format_version": FORMAT_VERSION, **_content(job, plan, specs, script)}
        if channels := _channels(job):
            document["channels"] = channels
        files.write_atomically(file, (_HEADER + documents.as_yaml(document)).encode())
    except Exception as error:  # Training must not fail over it.
        warn(f"there is no {NAME}. {diagnosis.headline(error)}")


def _is_someone_elses(file: Path) -> bool:
    return file.exists() and not file.read_bytes().startswith(_HEADER.encode())


def _content(
    job: Job, plan: Plan | None, specs: Sequence[TrialSpec], script: Path | None
) -> dict[str, Any]:
    settings = _settings(job, plan or specs[0].plan)
    if plan and not _needs_code(settings, specs):
        return settings
    if script:
        return {**_of_script(job, script), "sha256": _hashes_of_code(script)}
    _mark_registered_names(settings["training"], specs)
    return {"source_dir": os.getcwd(), **settings, "sha256": _hashes_of_code()}


def _mark_registered_names(training: dict[str, Any], specs: Sequence[TrialSpec]) -> None:
    """Only the caller of `train` knows what they stand for."""
    if specs[0].plan.algorithm.registered:
        training["run"] = f"{NOT_SAVED}{specs[0].plan.algorithm.name}>"
    env = training.get("config", {}).get("env")
    if isinstance(env, str) and specs[0].algorithm_spec.creator.custom and not set(env) & set(":."):
        training["config"]["env"] = f"{NOT_SAVED}{env}>"


def _hashes_of_code(*scripts: Path) -> dict[str, str]:
    paths = {Path(str(module.__file__)).absolute() for module in user_module.imported_modules()}
    found = sorted(filter(Path.is_file, paths | set(scripts)))
    return {str(path): files.sha256(path) for path in found[:_MAX_HASHES]}


def _settings(job: Job, plan: Plan) -> dict[str, Any]:
    """Those of the user and of the preset. Defaults and `auto` fill the rest in again."""
    return nest(
        (path, _absolute(job, path, _plain(path, setting.value)))
        for path, setting in plan.settings.items()
        if (setting.is_given or setting.is_from_preset) and path != (*LAUNCHER, "preset")
    )


def _needs_code(settings: Mapping[str, Any], specs: Sequence[TrialSpec]) -> bool:
    for spec in specs:
        algorithm = spec.plan.algorithm
        is_stock = algorithm.name == algorithm.built_in or algorithm.stands_for
        if spec.algorithm_spec.creator.custom or algorithm.registered or not is_stock:
            return True
    return any(_may_be_the_users(keys, str(value)) for keys, value in entries(settings))


def _may_be_the_users(keys: SettingPath, text: str) -> bool:
    """Whether this value is not saved, or may name something in the user's code."""
    if text.startswith(NOT_SAVED) or HIDDEN in text:
        return True
    if "env_wrappers" in keys:
        name, *_ = (*keys[keys.index("env_wrappers") + 1 :], text)
        return not name.isidentifier()
    if keys[-1] == "must_beat":
        return text != "random"
    return keys[-1] in ("encoder", "custom_model") or keys[-2:] == ("evaluation_config", "env")


def _of_script(job: Job, script: Path) -> dict[str, Any]:
    hyperparameters = redaction.scrub_settings(script_inputs.for_script(job.hyperparameters))
    if sys.argv[1:] and not hyperparameters:
        hyperparameters = {"arguments": f"{NOT_SAVED}the script's command line>"}
    return {"script": str(script), "hyperparameters": hyperparameters}


def _plain(path: SettingPath, value: Any) -> Any:
    """As data that the file's reader takes back, or else marked as not saved."""
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if getattr(value, "shape", None) == () and hasattr(value, "item"):
        value = value.item()
    if isinstance(value, Mapping) and all(isinstance(key, str | int) for key in value):
        plain: Any = {key: _plain((*path, key), item) for key, item in value.items()}
    elif isinstance(value, list | tuple) or (isinstance(value, set) and path[-1] == "policies"):
        items = sorted(value, key=str) if isinstance(value, set) else value
        plain = [_plain(path, item) for item in items]
    elif value is None or isinstance(value, str | int | float):
        is_infinite = isinstance(value, float) and math.isinf(value)
        return value if is_infinite else shown(path, value)
    else:
        return _by_name(path, value) or _as_range(path, value) or _not_saved(value)
    # Some secrets are known only by what stands beside them, as in ["--password", "..."].
    hides_more = repr(shown(path, value)).count(HIDDEN) > repr(plain).count(HIDDEN)
    return HIDDEN if hides_more else plain


def _by_name(path: SettingPath, value: Any) -> str | None:
    module = getattr(value, "__module__", "__main__")
    name = getattr(value, "__qualname__", "")
    if path[-1] not in _TAKE_A_NAME or module == "__main__" or not name.isidentifier():
        return None
    return f"{module}:{name}" if module in sys.modules or importlib.util.find_spec(module) else None


def _as_range(path: SettingPath, value: Any) -> dict[str, list[float]] | None:
    """For Tune's `uniform`, `loguniform`, `randint` and `lograndint`."""
    if not hasattr(value, "domain_str") or "env_config" in path:
        return None
    sampler = type(value.get_sampler()).__name__
    name = {"_Uniform": "uniform", "_LogUniform": "loguniform"}.get(sampler)
    if name is None or not hasattr(value, "lower"):
        return None
    if name == "uniform" and type(value).__name__ == "Integer":
        name = "randint"
    return {name: [value.lower, value.upper]}


def _not_saved(value: Any) -> str:
    name = str(getattr(value, "__name__", type(value).__name__))
    return f"{NOT_SAVED}{name.strip('<>')}>"


def _absolute(job: Job, path: SettingPath, value: Any) -> Any:
    """A relative path starts where the command was typed, and the next one is typed elsewhere."""
    if path[-1] not in _TAKE_A_PATH or "env_config" in path:
        return value
    if isinstance(value, list):
        return [_absolute(job, path, item) for item in value]
    if not isinstance(value, str) or value in job.channels:
        return value
    is_there = (job.caller_dir / value).exists() or glob.glob(value, root_dir=job.caller_dir)
    return str(job.caller_dir / value) if is_there else value


def _channels(job: Job) -> dict[str, str]:
    """Local mode gives a channel as a link, or as a folder with one link to a file."""
    channels = {}
    for name, folder in job.channels.items():
        inside = [] if folder.is_symlink() else list(folder.glob("*"))
        is_one_file = len(inside) == 1 and inside[0].is_symlink()
        if name not in _CHANNELS_OF_THE_SDK:
            channels[name] = str((inside[0] if is_one_file else folder).resolve())
    return channels
