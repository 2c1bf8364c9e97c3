"""Sends the job's code and variables to the nodes of a cluster that it did not start."""

from __future__ import annotations

import collections
import json
import logging
import os
import sys
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ray._private.runtime_env import packaging
from ray._private.runtime_env.constants import RAY_JOB_CONFIG_JSON_ENV_VAR

from sagemaker_rl.cluster import startup
from sagemaker_rl.cluster.heartbeat import SCRATCH_VARIABLE
from sagemaker_rl.errors import UserError
from sagemaker_rl.job import host_limits
from sagemaker_rl.job.context import BASE_DIR_VARIABLE, Job
from sagemaker_rl.job.diagnosis import PACKAGE_FOLDER
from sagemaker_rl.job.secrecy import redaction

_PACKAGE = Path(PACKAGE_FOLDER)
_SENT_VARIABLES = (
    *startup.DEFAULT_VARIABLES,
    SCRATCH_VARIABLE,
    "RLLIB_TEST_NO_TF_IMPORT",
    "ORT_DISABLE_TELEMETRY",
    *("SAGEMAKER_RL_OLD_SCRIPT", "TF_USE_LEGACY_KERAS"),
)
_MARKS_OF_NO_CODE = ("pyvenv.cfg", "conda-meta", "output/intermediate")
"""Found in virtual envs, and in the output folders of jobs."""
_QUIET = logging.Logger(__name__, logging.ERROR)


def ship(job: Job, script_dir: Path, startup_hook_dir: Path) -> None:
    """Takes effect at `ray.init`, whoever calls it, as a submitted job's runtime env does."""
    config = json.loads(os.environ.get(RAY_JOB_CONFIG_JSON_ENV_VAR, "{}"))
    submitted: dict[str, Any] = config.get("runtime_env") or {}
    # Ours replaces a submitted working folder, so it must hold that too.
    folders = [script_dir]
    if submitted.get("working_dir"):
        folders = [Path.cwd(), script_dir, job.caller_dir]
    places = _places([folder.resolve() for folder in folders])
    content: dict[Path, Path] = {}
    for folder, place in places.items():
        content |= {place / name: folder / name for name in _code_in(folder, job)}
    search_path = [startup_hook_dir.relative_to(_PACKAGE.parent), *_search_path(places, content)]
    for path in filter(_is_source, _PACKAGE.rglob("*")):
        content[path.relative_to(_PACKAGE.parent)] = path

    theirs = submitted.get("env_vars") or {}
    variables = {name: value for name, value in os.environ.items() if name in _SENT_VARIABLES}
    variables |= _job_variables(job)
    variables[BASE_DIR_VARIABLE] = str(job.base_dir)
    # Relative, since a worker starts in the unpacked archive, wherever its node has put that.
    variables["PYTHONPATH"] = os.pathsep.join(
        filter(None, [*map(str, search_path), theirs.get("PYTHONPATH")])
    )
    config["runtime_env"] = submitted | {
        "working_dir": str(_pack(content)),
        "env_vars": theirs | variables,
    }
    os.environ[RAY_JOB_CONFIG_JSON_ENV_VAR] = json.dumps(config)


def _job_variables(job: Job) -> dict[str, str]:
    """Without secrets, since Ray puts a runtime env on its workers' command lines."""
    redaction.learn(job.hyperparameters)
    variables = {}
    for name, text in os.environ.items():
        if name.startswith(("SM_HP", "SM_USER_ARGS", "SM_TRAINING_ENV")):
            try:
                value = json.loads(text)
            except ValueError:
                value = text
            safe = redaction.scrub_data(value, (name.removeprefix("SM_HP_"),))
            if safe == value:
                variables[name] = text
            elif not isinstance(safe, str):
                variables[name] = json.dumps(safe)
        elif name.startswith("SM_"):
            variables[name] = text
    return variables


def _places(folders: list[Path]) -> dict[Path, Path]:
    """Where each folder goes in the archive. The first is its root."""
    places = {folders[0]: Path()}
    for folder in folders[1:]:
        if not any(folder.is_relative_to(other) for other in places):
            places[folder] = Path(f"_folder_{len(places)}")
    return places


def _code_in(folder: Path, job: Job) -> list[Path]:
    outputs = (
        job.model_dir,
        job.output_dir,
        job.checkpoint_dir,
        job.base_dir / "input",
        startup.scratch_dir(),
    )
    left_out = {folder / "runs", folder / _PACKAGE.name, *(path.resolve() for path in outputs)}

    def is_left_out(path: Path) -> bool:
        return path != folder and (
            path in left_out
            or path.name.startswith(".")
            or path.name == "__pycache__"
            or not os.access(path, os.R_OK)
            or any(os.path.exists(path / mark) for mark in _MARKS_OF_NO_CODE)
        )

    found: list[Path] = []
    follows_git = os.environ.get("RAY_RUNTIME_ENV_IGNORE_GITIGNORE") != "1"
    packaging._dir_travel(
        folder, [is_left_out], found.append, include_gitignore=follows_git, logger=_QUIET
    )
    return [path.relative_to(folder) for path in found if path.is_file()]


def _search_path(places: Mapping[Path, Path], content: Mapping[Path, Path]) -> Iterator[Path]:
    """The entries of `sys.path` that are in the archive."""
    packed = {parent for name in content for parent in name.parents}
    for entry in dict.fromkeys(Path(entry).resolve() for entry in sys.path):
        for folder, place in places.items():
            if not entry.is_relative_to(folder):
                continue
            inside = place / entry.relative_to(folder)
            if inside in packed:
                yield inside
                break


def _is_source(path: Path) -> bool:
    return path.is_file() and "__pycache__" not in path.parts


def _pack(content: Mapping[Path, Path]) -> Path:
    sizes: collections.Counter[str] = collections.Counter()
    for name, path in content.items():
        # A zip holds each name twice, with about 100 bytes around them.
        sizes[name.parts[0]] += path.stat().st_size + 2 * len(str(name)) + 100
    if sizes.total() >= packaging.GCS_STORAGE_MAX_SIZE:
        largest = ", ".join(
            f"{name} ({host_limits.readable_size(size)})" for name, size in sizes.most_common(3)
        )
        raise UserError(
            f"The script's folder holds {host_limits.readable_size(sizes.total())}, and Ray sends "
            f"at most {host_limits.readable_size(packaging.GCS_STORAGE_MAX_SIZE)} to a cluster. "
            f"The largest parts are {largest}. List what the workers do not need in a file "
            "`.rayignore` beside the script."
        )
    archive = startup.scratch_dir() / "code.zip"
    with zipfile.ZipFile(archive, "w", strict_timestamps=False) as packed:
        for name in sorted(content):
            packed.write(content[name], name)
    return archive
