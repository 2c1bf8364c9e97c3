"""Lays out a job's inputs, variables and arguments as SageMaker and its toolkit would."""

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
from sagemaker_rl.job import files
from sagemaker_rl.job.context import exclusive_use
from sagemaker_rl.job.files import why_not_writable
from sagemaker_rl.job.log import warn
from sagemaker_rl.job.script_inputs import CHANNEL
from sagemaker_rl.job.secrecy import redaction

PRESET_SCRIPT = Path(__file__).with_name("preset_script") / "train_preset.py"
_CHANNEL_NAME = re.compile(r"(?!\.+\Z)[A-Za-z0-9._-]{1,64}")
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
        host_names = [f"algo-{number}" for number in range(1, hosts + 1)]
        return cls(script.absolute(), output.absolute(), plain, channels, host_names)

    def check_output_folder(self, only_check: bool) -> None:
        """Refuses a folder that we cannot use, or only at the cost of the user's files.

        It changes nothing.
        """
        for name, source in self.channels.items():
            _check_channel(name, source)
        for base in map(self.folder_of, self.hosts):
            if reason := self._why_not_writable(base):
                problem = (
                    f"Cannot use {self.output} as the output folder: {reason}. Choose another "
                    "with --output."
                )
                if not only_check:
                    raise UserError(problem)
                warn(f"`train` would stop here. {problem}", sys.stderr)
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

    def _why_not_writable(self, base: Path) -> str | None:
        folders = list(_WRITTEN_FOLDERS)
        if self.channels:
            folders.append("input/data")
        for name in folders:
            if reason := why_not_writable(base / name):
                return reason
        return None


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
    """The content of each config file, by its path under the job's folder."""
    as_text = {key: json.dumps(value) for key, value in hyperparameters.items()}
    documents = {
        ownership.HYPERPARAMETERS: as_text,
        ownership.RESOURCES: resources,
        ownership.CHANNELS: dict.fromkeys(channels, CHANNEL),
    }
    return {name: ownership.encoded(document) for name, document in documents.items()}


def without_secrets(hyperparameters: Mapping[str, Any]) -> dict[str, Any]:
    redaction.learn(hyperparameters)
    return redaction.scrub_settings(hyperparameters)


def write_inputs(
    base: Path,
    hyperparameters: Mapping[str, Any],
    channels: Mapping[str, Path],
    resources: Mapping[str, Any],
) -> None:
    """Writes the inputs into a folder that has passed `check_output_folder`.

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

    None is needed where the user's data or link already is the channel. Other data is refused.
    """
    links = {}
    old = set(ours.links)
    for name, source in channels.items():
        folder = ours.base / "input/data" / name
        source = source.resolve()
        link = folder if source.is_dir() else folder / source.name
        is_real_folder = folder.is_dir() and not folder.is_symlink()
        inside = set(folder.iterdir()) if is_real_folder else set()
        holds_only_old_links = bool(inside) and inside <= old
        is_cleared = folder in old or link in old or holds_only_old_links
        if not is_cleared and link.resolve() == source:
            continue
        in_the_way = link if is_real_folder else folder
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
