"""Where the job's inputs and outputs are. The only reader of `SM_*` and `/opt/ml`."""

from __future__ import annotations

import contextlib
import fcntl
import functools
import json
import os
import re
import secrets
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from sagemaker_rl.errors import UserError
from sagemaker_rl.job import host_limits
from sagemaker_rl.job.files import why_not_writable

BASE_DIR_VARIABLE = "SAGEMAKER_BASE_DIR"
CALLER_DIR_VARIABLE = "SAGEMAKER_RL_CALLER_DIR"
"""Only our local mode sets it."""
ADDRESSES_VARIABLE = "SAGEMAKER_RL_HOST_ADDRESSES"
CHECK_VARIABLE = "SAGEMAKER_RL_ONLY_CHECK"
RAY_PORT_VARIABLE = "SAGEMAKER_RL_RAY_PORT"
_GPU_INSTANCE = re.compile(r"ml\.(p|gr?)\d")
_SAGEMAKER_BASE = Path("/opt/ml")


class FolderInUse(UserError):
    """Another job is running in this folder, so we must write nothing there."""


@dataclass(frozen=True)
class Job:
    base_dir: Path
    model_dir: Path
    output_dir: Path
    output_data_dir: Path
    intermediate_dir: Path
    checkpoint_dir: Path
    channels: Mapping[str, Path]
    piped_channels: frozenset[str]
    """Those in Pipe mode, which come as streams and have no folder."""
    hyperparameters: Mapping[str, Any]
    hosts: tuple[str, ...]
    current_host: str
    head_host: str
    host_addresses: Mapping[str, str]
    """For the hosts of local mode, whose names do not resolve."""
    source_uri: str
    num_cpus: int
    num_gpus: int
    caller_dir: Path
    """Where the user typed the command, which relative paths in settings start from."""
    ray_address: str | None
    """The address of an existing cluster to train on."""
    is_only_checking: bool
    is_on_sagemaker: bool
    """Also in the SDK's local mode, but not in ours."""
    has_checkpoint_sync: bool
    """Whether SageMaker copies the checkpoint folder to S3."""

    @classmethod
    def from_variables(cls, variables: Mapping[str, str]) -> Job:
        base = given_base_dir(variables) or new_run_dir()
        config = Path(variables.get("SM_INPUT_CONFIG_DIR", base / "input/config"))

        def document(variable: str, file_name: str) -> dict[str, Any]:
            if variables.get(variable):
                return _json_object(variables[variable], variable)
            file = config / file_name
            return _json_object(file.read_text("utf-8-sig"), str(file)) if file.exists() else {}

        resources = document("SM_RESOURCE_CONFIG", "resourceconfig.json")
        host = variables.get("SM_CURRENT_HOST") or resources.get("current_host", "algo-1")
        if variables.get("SM_HOSTS"):
            hosts = json.loads(variables["SM_HOSTS"])
        else:
            hosts = resources.get("hosts", [host])
        output = Path(variables.get("SM_OUTPUT_DIR", base / "output"))
        cpus = host_limits.cpu_count()
        ray_address = variables.get("RAY_ADDRESS", "").strip()
        checkpointing = document("", "checkpointconfig.json")
        is_started_by_a_platform = "TRAINING_JOB_NAME" in variables or "SM_HOSTS" in variables
        job = cls(
            base_dir=base,
            model_dir=Path(variables.get("SM_MODEL_DIR", base / "model")),
            output_dir=output,
            output_data_dir=Path(variables.get("SM_OUTPUT_DATA_DIR", output / "data")),
            intermediate_dir=Path(
                variables.get("SM_OUTPUT_INTERMEDIATE_DIR", output / "intermediate")
            ),
            checkpoint_dir=Path(checkpointing.get("LocalPath") or base / "checkpoints"),
            channels=_channels(base, variables),
            piped_channels=_piped(document("SM_INPUT_DATA_CONFIG", "inputdataconfig.json")),
            hyperparameters=document("SM_HPS", "hyperparameters.json"),
            hosts=tuple(hosts),
            current_host=host,
            head_host=_head_host(hosts, resources.get("instance_groups") or []),
            host_addresses=_json_object(
                variables.get(ADDRESSES_VARIABLE, "{}"), ADDRESSES_VARIABLE
            ),
            source_uri=variables.get("SM_MODULE_DIR", ""),
            # SM_NUM_CPUS ignores the container's limits.
            num_cpus=min(cpus, int(variables.get("SM_NUM_CPUS") or cpus)),
            num_gpus=int(variables.get("SM_NUM_GPUS") or host_limits.gpu_count()),
            caller_dir=Path(variables.get(CALLER_DIR_VARIABLE) or Path.cwd()),
            ray_address=None if ray_address in ("", "local") else ray_address,
            is_only_checking=bool(variables.get(CHECK_VARIABLE)),
            is_on_sagemaker=is_started_by_a_platform and CALLER_DIR_VARIABLE not in variables,
            has_checkpoint_sync=bool(checkpointing),
        )
        if not job.is_only_checking:
            return job
        # A check sees these through links in a scratch folder, and its messages must name the
        # user's own.
        return replace(
            job, model_dir=job.model_dir.resolve(), checkpoint_dir=job.checkpoint_dir.resolve()
        )

    @property
    def failure_file(self) -> Path:
        return self.output_dir / "failure"

    @property
    def is_half_of_a_cluster(self) -> bool:
        """Whether it is one of the two jobs of the 2019 form."""
        is_secondary = str(self.hyperparameters.get("rl_cluster_type")).lower() == "secondary"
        return is_secondary or bool(int(self.hyperparameters.get("rl_num_instances_secondary", 0)))

    def channel_dir(self, name: str) -> Path:
        if name in self.piped_channels:
            raise UserError(
                f"The channel '{name}' is in Pipe mode, which gives a stream and no files. Set its "
                "input mode to File or FastFile."
            )
        return self.channels.get(name, self.base_dir / "input/data" / name)

    @contextlib.contextmanager
    def claimed(self) -> Iterator[None]:
        """Creates the output folders, and keeps other jobs out of them."""
        for folder in (
            self.model_dir,
            self.output_data_dir,
            self.intermediate_dir,
            self.checkpoint_dir,
        ):
            if not self.is_only_checking and (reason := why_not_writable(folder)):
                raise UserError(
                    f"Cannot write to {folder}: {reason}. Make it writable, or choose another "
                    "folder."
                )
            folder.mkdir(parents=True, exist_ok=True)
        # Hosts may share their model folder, and a check only reads the real job's.
        is_writer = self.current_host == self.head_host and not self.is_only_checking
        folders = [self.output_dir]
        if is_writer:
            folders += [self.checkpoint_dir, self.model_dir]
        distinct = {folder.resolve(): folder for folder in folders}
        with contextlib.ExitStack() as locks:
            for folder in distinct.values():
                locks.enter_context(exclusive_use(folder))
            self.failure_file.unlink(missing_ok=True)
            yield


@functools.cache
def current_job() -> Job:
    return Job.from_variables(os.environ)


@contextlib.contextmanager
def exclusive_use(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise FolderInUse(
                f"Another job is writing to {folder}. Stop it, or choose another folder."
            ) from None
        except OSError:
            pass  # Some network file systems have no locks.
        yield
    finally:
        os.close(descriptor)


def new_run_dir() -> Path:
    return Path.cwd() / "runs" / f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"


def given_base_dir(variables: Mapping[str, str]) -> Path | None:
    if variables.get(BASE_DIR_VARIABLE):
        return Path(variables[BASE_DIR_VARIABLE]).absolute()
    if variables.get("SM_MODEL_DIR"):
        return Path(variables["SM_MODEL_DIR"]).absolute().parent
    if (
        "TRAINING_JOB_NAME" in variables
        or (_SAGEMAKER_BASE / "input/config/resourceconfig.json").exists()
    ):
        return _SAGEMAKER_BASE
    return None


def _head_host(hosts: list[str], groups: list[dict[str, Any]]) -> str:
    """The learner runs on the head, so that is a host with GPUs if some have them.

    `algo-1` may be in any group.
    """
    with_gpus = set()
    for group in groups:
        if _GPU_INSTANCE.match(group["instance_type"]):
            with_gpus.update(group["hosts"])
    return next((host for host in hosts if host in with_gpus), hosts[0])


def _channels(base: Path, variables: Mapping[str, str]) -> dict[str, Path]:
    channels = {path.name: path for path in (base / "input/data").glob("*")}
    known = {name.upper(): name for name in channels}
    for variable, path in variables.items():
        if variable.startswith("SM_CHANNEL_"):
            name = variable.removeprefix("SM_CHANNEL_")
            channels[known.get(name, name.lower())] = Path(path)
    return channels


def _piped(channels: Mapping[str, Any]) -> frozenset[str]:
    return frozenset(
        name
        for name, channel in channels.items()
        if isinstance(channel, dict) and channel.get("TrainingInputMode") == "Pipe"
    )


def _json_object(text: str, origin: str) -> dict[str, Any]:
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{origin} is not valid JSON: {error}.") from None
    if not isinstance(document, dict):
        raise UserError(f"{origin} must hold a JSON object, not {type(document).__name__}.")
    return document
