"""The fingerprint of a trial's problem: the user's code, data and hyperparameters.

It is stored among a checkpoint's settings, where `setting_changes` compares it.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
import numbers
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from ray.rllib.env.env_context import EnvContext

from sagemaker_rl.config.experiment_file import entries
from sagemaker_rl.config.hyperparameters import OUR_PREFIXES
from sagemaker_rl.config.plan import Plan
from sagemaker_rl.config.schema import CONFIG, EVALUATION
from sagemaker_rl.envs import wrappers
from sagemaker_rl.envs.exits import ExitsAsFaults
from sagemaker_rl.errors import UserError
from sagemaker_rl.job import script_inputs, user_module
from sagemaker_rl.job.context import Job
from sagemaker_rl.job.deadline import deadline
from sagemaker_rl.job.diagnosis import is_users
from sagemaker_rl.job.secrecy import redaction
from sagemaker_rl.job.secrecy.keys import is_secret
from sagemaker_rl.training.checkpoints import digests
from sagemaker_rl.training.checkpoints.setting_changes import (
    CHANNEL,
    CODE,
    CONSTANT,
    FILE,
    HYPERPARAMETER,
)
from sagemaker_rl.training.checkpoints.store import Checkpoint
from sagemaker_rl.training.prepare.env_probe import creator_for, probe_env
from sagemaker_rl.training.prepare.trial_spec import TrialSpec

_MOST_FILES = 10_000
_CHANNELS_WITHOUT_DATA = ("checkpoint", "code", "sm_drivers")
_ELSEWHERE = ".../"
_SYSTEM = ("/dev/", "/etc/", "/proc/", "/run/", "/sys/", "/usr/lib", "/usr/share/", "/var/run/")
_watchers: list[Callable[[Path, bool], None]] = []


class Fingerprints:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._outputs = [job.model_dir, job.output_dir, job.checkpoint_dir]
        self._objects = digests.ObjectDigests()
        self._envs: dict[str, str] = {}
        self._tried: set[str] = set()
        self._paths: dict[Path, tuple[Any, str]] = {}
        """For each file or folder, its stamps and its digest when it was first seen."""
        self._read: set[Path] = set()
        """Files that were opened, and folders that were listed."""
        self._written: set[Path] = set()
        self._imported: dict[str, str] = {}
        self._hyperparameters = redaction.scrub_data(
            {
                name: value
                for name, value in script_inputs.for_script(job.hyperparameters).items()
                if not name.startswith((*OUR_PREFIXES, "rl."))  # Coach's become settings too.
            }
        )
        """Those that the script reads itself."""

    def checked(
        self, plan: Plan, start: Checkpoint | None, check: Callable[[], TrialSpec]
    ) -> TrialSpec:
        """Runs a trial's checks, which make its env, and adds the fingerprint to its settings."""
        self.note_inputs(plan)
        with self.watching():
            spec = check()
            self._try_evaluation_env(spec)
        designs = spec.algorithm_spec.policies.values()
        models = [(own.custom_spec, own.encoder and own.encoder.cls) for own in designs]
        found = {CODE + "model": self._objects.of([models, plan.algorithm.registered])}
        if spec.logged_data:
            files = spec.logged_data.source.files
            logs = [file for own in (*files.recorded, *files.logs) for file in _files_at(own)]
            found[CODE + "logged_data"] = digests.of_files(logs)
        return replace(spec, settings={**spec.settings, **found, **self._taken(plan, start)})

    def of_env(self, plan: Plan, start: Checkpoint) -> dict[str, Any]:
        """The part that needs no algorithm."""
        self.note_inputs(plan)
        with self.watching(), contextlib.suppress(UserError):  # The trial's checks report it.
            probe_env(plan, num_workers=0)
        return self._taken(plan, start)

    def note_inputs(self, plan: Plan) -> dict[str, Any]:
        """Call it before an env is made, which may change its globals and write its files."""
        by_key: dict[str, list[str]] = {"env": [self._of_creator(plan, plan.option("env"))]}
        if other := plan.get(*EVALUATION, "env"):
            by_key[EVALUATION[-1]] = [self._of_creator(plan, other)]
        with contextlib.suppress(UserError):  # This imports the modules that they name.
            wrappers.from_setting(plan.config.get("env_wrappers"))
        found: dict[str, Any] = {}
        for path, value in entries(plan.config):
            if isinstance(value, str | os.PathLike) and "env_config" in path:
                found |= self._of_path(Path(os.fsdecode(value)))
            if _is_code_or_data(path, value):
                by_key.setdefault(path[0], []).append(self._objects.of(value))
        found |= {CODE + key: digests.of_text(repr(own)) for key, own in by_key.items()}
        for name, folder in self._job.channels.items():
            if name not in _CHANNELS_WITHOUT_DATA:
                found |= self._of_path(folder, CHANNEL + name)
        return found | {HYPERPARAMETER + name: own for name, own in self._hyperparameters.items()}

    def _taken(self, plan: Plan, start: Checkpoint | None) -> dict[str, Any]:
        found = self.note_inputs(plan) | self._imported
        for path in sorted(self._read - self._written)[:_MOST_FILES]:
            found |= self._of_path(path)
        for key in start.record.settings if start else ():
            if key.startswith(FILE) and not key.endswith(".py") and key not in found:
                found |= self._of_earlier_file(key)
        for name, values in self._objects.constants.items():
            is_plain = len(values) == 1 and math.isfinite(min(values))
            found[CONSTANT + name] = (
                min(values) if is_plain else digests.of_text(repr(sorted(values)))
            )
        return found

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Notes the files that an env reads, and the modules that it imports only once it runs."""
        _listen_for_opens()
        before = set(user_module.imported_modules())
        _watchers.append(lambda path, writes: (self._written if writes else self._read).add(path))
        try:
            yield
        finally:
            _watchers.pop()
        for module in set(user_module.imported_modules()) - before:
            source = digests.of_source(Path(str(module.__file__)))
            self._imported[f"{FILE}{module.__name__.replace('.', '/')}.py"] = source

    def _of_earlier_file(self, key: str) -> dict[str, str]:
        """One that an earlier start read, and that this one did not read by that name."""
        path = Path(key.removeprefix(FILE))
        # The job may have been started from another folder.
        path = next(
            (own for own in (path, *self._paths) if own.name == path.name and own.exists()), path
        )
        if path.exists():
            return self._of_path(path, key)
        return {} if key.startswith(FILE + _ELSEWHERE) else {key: "gone"}

    def _try_evaluation_env(self, spec: TrialSpec) -> None:
        """It may read other files than training's env, such as those of a validation split."""
        plan = spec.plan
        creator = spec.algorithm_spec.evaluation_creator or spec.algorithm_spec.creator
        config = plan.section(*CONFIG, "env_config") | plan.section(*EVALUATION, "env_config")
        is_used = plan.option("evaluation_interval") and plan.has_evaluation_data and creator.custom
        if is_used and (key := repr([creator.name, config])) not in self._tried:
            self._tried.add(key)
            with (
                deadline("Making the env of evaluation", plan.launcher.startup_timeout_s),
                contextlib.closing(creator.make_adapter(EnvContext(config, 0))) as adapter,
            ):
                adapter.reset(0)

    def _of_creator(self, plan: Plan, env: Any) -> str:
        objects = self._objects
        if not isinstance(env, str):
            objects.include_package(str(getattr(env, "__module__", "")))
            return objects.of(env)
        if env not in self._envs:
            self._envs[env] = ""
            # With declared spaces only the workers have the env. The probe reports any error.
            with contextlib.suppress(Exception), ExitsAsFaults():
                if not plan.option("observation_space") and (creator := creator_for(env)).custom:
                    objects.include_package(env.partition(":")[0])
                    self._envs[env] = objects.of([env, _users_part(creator.make)])
        return self._envs[env]

    def _of_path(self, path: Path, key: str | None = None) -> dict[str, str]:
        """Nothing for what the env has changed meanwhile, since that is its output."""
        with contextlib.suppress(OSError, ValueError):  # Most text in `env_config` is no path.
            path = Path(os.path.abspath(path.expanduser()))
            if any(own.is_relative_to(path) for own in (Path.cwd(), *self._outputs)):
                return {}
            if not self._is_data(path) or (path in self._read and _is_no_data_folder(path)):
                return {}
            data = list(filter(self._is_data, _files_at(path)))
            stamps = [(file, file.stat().st_size, file.stat().st_mtime_ns) for file in data]
            if path not in self._paths:
                self._paths[path] = stamps, digests.of_files(data)
            first_stamps, digest = self._paths[path]
            if stamps == first_stamps and any(size for _, size, _ in stamps):
                return {key or FILE + _name_of(path): digest}
        return {}

    def _is_data(self, file: Path) -> bool:
        is_ours = any(file.is_relative_to(folder) for folder in self._outputs)
        is_hidden = any(part.startswith(".") and part != ".." for part in file.parts[-3:])
        is_secret_file = is_secret((file.stem,), "text")
        is_of_system = f"{file}/".startswith(_SYSTEM) or not is_users(f"{file}/")
        is_code = file.suffix in (".py", ".pyc") or file.name == "__pycache__"
        return not (is_ours or is_hidden or is_secret_file or is_of_system or is_code)


def _is_no_data_folder(path: Path) -> bool:
    """Python lists these for its own ends."""
    return str(path) in (*sys.path, tempfile.gettempdir()) or any(path.glob("*.py"))


def _name_of(path: Path) -> str:
    """A model holds it, and need not tell where it was trained."""
    if path.is_relative_to(Path.cwd()):
        return str(path.relative_to(Path.cwd()))
    return f"{_ELSEWHERE}{digests.of_text(str(path.parent))[:8]}/{path.name}"


def _users_part(make: Any) -> Any:
    """Without our functions around the user's creator, which a later release may change."""
    if isinstance(make, functools.partial) and make.func.__module__.startswith("sagemaker_rl."):
        return [_users_part(own) for own in (*make.args, make.keywords) if own != {}]
    return make


def _is_code_or_data(path: tuple[Any, ...], value: Any) -> bool:
    """Whether the stored settings lack something of it."""
    if isinstance(value, str):
        return path[0] == "env_wrappers" and ":" in value
    return path != ("env",) and not isinstance(value, numbers.Number | None)


def _files_at(path: Path) -> list[Path]:
    found = itertools.islice(path.rglob("*"), _MOST_FILES) if path.is_dir() else [path]
    return sorted(filter(Path.is_file, found))


@functools.cache
def _listen_for_opens() -> None:
    def note(event: str, arguments: tuple[Any, ...]) -> None:
        if _watchers and event in ("open", "os.listdir", "os.scandir"):
            if isinstance(place := arguments[0], str | bytes | os.PathLike):
                writes = event == "open" and bool(arguments[2] & (os.O_WRONLY | os.O_RDWR))
                _watchers[-1](Path(os.path.abspath(os.fsdecode(place))), writes)

    sys.addaudithook(note)
