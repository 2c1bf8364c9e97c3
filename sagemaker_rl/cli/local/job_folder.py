"""Lays a job's inputs out as SageMaker does, and makes the variables and arguments that its toolkit
would.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import sys
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from sagemaker_rl.cli.local import ownership
from sagemaker_rl.cli.local.ownership import Ownership
from sagemaker_rl.errors import UserError
from sagemaker_rl.job import files, host_limits
from sagemaker_rl.job.context import BASE_DIR_VARIABLE, CALLER_DIR_VARIABLE, exclusive_use
from sagemaker_rl.job.files import why_not_writable
from sagemaker_rl.job.secrecy import redaction

PRESET_SCRIPT = Path(__file__).with_name("preset_script") / "train_preset.py"
_CHANNEL_NAME = re.compile(r"(?!\.+\Z)[A-Za-z0-9._-]{1,64}")
_CHANNEL = {
    "TrainingInputMode": "File",
    "S3DistributionType": "FullyReplicated",
    "RecordWrapperType": "None",
}
_WRITTEN_FOLDERS = (
    "input",
    "input/config",
    "output",
    "output/data",
    "output/intermediate",
    "model",
    "checkpoints",
)
_RESUMED_FROM = ("checkpoints", "model")


@dataclass(frozen=True)
class LocalJob:
    script: Path
    output: Path
    hyperparameters: dict[str, Any]
    channels: Mapping[str, Path]
    hosts: list[str]

    @classmethod
    def of(
        cls,
        script: Path,
        output: Path,
        hyperparameters: Mapping[str, Any],
        channels: Mapping[str, Path],
        hosts: int,
    ) -> LocalJob:
        if not script.is_file():
            raise UserError(f"There is no script at {script}.")
        plain = json.loads(json.dumps(hyperparameters, default=str))
        return cls(
            script.absolute(),
            output.absolute(),
            plain,
            channels,
            [f"algo-{n + 1}" for n in range(hosts)],
        )

    def check_output_folder(self, only_check: bool) -> None:
        """Refuses a folder that we cannot use, or only at the cost of the user's files.

        It changes nothing.
        """
        for name, source in self.channels.items():
            _check_channel(name, source)
        for base in map(self.folder_of, self.hosts):
            folders = [*_WRITTEN_FOLDERS, *(["input/data"] if self.channels else [])]
            if reason := next(
                filter(None, (why_not_writable(base / name) for name in folders)), None
            ):
                problem = (
                    f"Cannot use {self.output} as the output folder: {reason}. Choose another "
                    "with --output."
                )
                if not only_check:
                    raise UserError(problem)
                print(f"Warning: `train` would stop here. {problem}", file=sys.stderr)
                return
            ours = Ownership.of(base)
            if obstacle := ours.first_obstacle():
                raise UserError(
                    f"The job would replace {obstacle}, which it did not write. Move it away, or "
                    "choose another folder with --output."
                )
            _links_to_make(ours, self.channels)

    @contextlib.contextmanager
    def in_scratch_folder(self) -> Iterator[LocalJob]:
        """The same job with output that nobody keeps. It still sees what it would resume from."""
        with tempfile.TemporaryDirectory(prefix="sagemaker-rl-check-") as folder:
            for name in _RESUMED_FROM:
                if any(self.output.glob(f"{name}/*")):
                    Path(folder, name).symlink_to(self.output / name)
            yield replace(self, output=Path(folder))

    def folder_of(self, host: str) -> Path:
        return self.output if host == self.hosts[0] else self.output / "hosts" / host


def as_received(text: str) -> Any:
    """What the toolkit makes of a hyperparameter's text."""
    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(text)
    return text


def resource_config(host: str, hosts: list[str], interface: str) -> dict[str, Any]:
    return {"current_host": host, "hosts": hosts, "network_interface_name": interface}


def config_files(
    hyperparameters: Mapping[str, Any], channels: Mapping[str, Path], resources: Mapping[str, Any]
) -> dict[str, bytes]:
    """By their paths under the job's folder."""
    documents = {
        ownership.HYPERPARAMETERS: {
            key: json.dumps(value) for key, value in hyperparameters.items()
        },
        ownership.RESOURCES: resources,
        ownership.CHANNELS: dict.fromkeys(channels, _CHANNEL),
    }
    return {name: ownership.encoded(document) for name, document in documents.items()}


def without_secrets(hyperparameters: Mapping[str, Any]) -> dict[str, Any]:
    redaction.learn(hyperparameters)
    return {key: redaction.scrub_data(value, (key,)) for key, value in hyperparameters.items()}


def write_inputs(
    base: Path,
    hyperparameters: Mapping[str, Any],
    channels: Mapping[str, Path],
    resources: Mapping[str, Any],
) -> None:
    """For a folder that has passed `check_output_folder`.

    Secrets are left out, since the folder lasts.
    """
    contents = config_files(without_secrets(hyperparameters), channels, resources)
    try:
        for name in ("input/config", "input/data", "output/data", "model"):
            (base / name).mkdir(parents=True, exist_ok=True)
        with exclusive_use(base / "output"):
            ours = Ownership.of(base)
            links = _links_to_make(ours, channels)
            ours.claim(contents, links)
            (base / ownership.FAILURE).unlink(missing_ok=True)
            _replace_links(ours, links)
            for name, content in contents.items():
                files.write_atomically(base / name, content)
            (base / ownership.HYPERPARAMETERS).chmod(0o600)
    except OSError as error:
        raise UserError(f"Cannot use {base} as the output folder: {error.strerror}.") from None


def _check_channel(name: str, source: Path) -> None:
    if not _CHANNEL_NAME.fullmatch(name):
        raise UserError(
            f"The channel name '{name}' must be 1 to 64 letters, digits, dots, dashes or "
            "underscores."
        )
    if not source.exists():
        raise UserError(f"The channel '{name}' points at {source}, which does not exist.")


def _links_to_make(ours: Ownership, channels: Mapping[str, Path]) -> dict[Path, Path]:
    """Each link with its target.

    The user's own data or link may stand in for one, but not in its way.
    """
    links = {}
    old = set(ours.links)
    for name, source in channels.items():
        folder = ours.base / "input/data" / name
        source = source.resolve()
        link = folder if source.is_dir() else folder / source.name
        inside = set(folder.iterdir()) if folder.is_dir() and not folder.is_symlink() else None
        is_cleared = folder in old or link in old or bool(inside and inside <= old)
        if not is_cleared and link.resolve() == source:
            continue
        in_the_way = folder if inside is None else link
        if not is_cleared and os.path.lexists(in_the_way):
            raise UserError(
                f"The channel '{name}' cannot be set up, because {in_the_way} already holds data. "
                "Move it away."
            )
        links[link] = source
    return links


def _replace_links(ours: Ownership, links: Mapping[Path, Path]) -> None:
    for link in ours.links:
        link.unlink()
        if link.parent != ours.base / "input/data":
            with contextlib.suppress(OSError):
                link.parent.rmdir()
    for link, source in links.items():
        link.parent.mkdir(exist_ok=True)
        link.symlink_to(source)


def for_script(hyperparameters: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: value for key, value in hyperparameters.items() if not key.startswith("sagemaker_")
    }


def script_arguments(hyperparameters: Mapping[str, Any]) -> list[str]:
    arguments = []
    for key, value in sorted(for_script(hyperparameters).items()):
        text = (
            ",".join(f"{k}={v}" for k, v in sorted(value.items()))
            if isinstance(value, dict)
            else value
        )
        arguments += [f"--{key}" if len(key) > 1 else f"-{key}", "" if text is None else str(text)]
    return arguments


def variables(
    base: Path,
    script: Path,
    hyperparameters: Mapping[str, Any],
    channels: list[str],
    resources: Mapping[str, Any],
) -> dict[str, str]:
    own = for_script(hyperparameters)
    folders = {name: str(base / "input/data" / name) for name in channels}
    values: dict[str, Any] = {
        "model_dir": str(base / "model"),
        "input_dir": str(base / "input"),
        "input_config_dir": str(base / "input/config"),
        "output_dir": str(base / "output"),
        "output_data_dir": str(base / "output/data"),
        "output_intermediate_dir": str(base / "output/intermediate"),
        **resources,
        "resource_config": resources,
        "input_data_config": dict.fromkeys(channels, _CHANNEL),
        "num_cpus": host_limits.cpu_count(),
        "num_gpus": host_limits.gpu_count(),
        "user_entry_point": script.name,
        "module_name": script.stem,
        "module_dir": str(script.parent),
        "log_level": 20,
    }
    values["training_env"] = values | {
        "hyperparameters": own,
        "channel_input_dirs": folders,
        "job_name": base.name,
    }
    values |= {
        "hps": own,
        "channels": sorted(channels),
        "user_args": script_arguments(own),
        "framework_params": {},
    }
    values |= {f"channel_{name}": folder for name, folder in folders.items()}
    values |= {f"hp_{key}": value for key, value in own.items()}
    encoded = {f"SM_{name.upper()}": _as_variable(value) for name, value in values.items()}
    return encoded | {BASE_DIR_VARIABLE: str(base), CALLER_DIR_VARIABLE: str(Path.cwd())}


def _as_variable(value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, sort_keys=True, separators=(",", ":"))
