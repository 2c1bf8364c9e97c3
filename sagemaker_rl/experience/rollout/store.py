"""The policy store: immutable versions, and a pointer that moves last."""

from __future__ import annotations

import contextlib
import hashlib
import io
import json
import re
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from sagemaker_rl.errors import SageMakerRLError, UserError
from sagemaker_rl.experience.rollout.task import format_needed
from sagemaker_rl.job import files
from sagemaker_rl.job.s3 import S3Error, S3Folder

FORMAT_VERSION = 2
POINTER = "current.json"
TRAINING = "training"
COMPLETED = "completed"
FAILED = "failed"
KEPT_VERSIONS = 5
_POLICY_FILE = re.compile(r"policy-[0-9a-f]+-\d+\.(onnx|zip)")


class StoreError(SageMakerRLError):
    """The store cannot be used at the moment."""


@dataclass(frozen=True)
class Pointer:
    run: str
    """New for each start of a job. It names the job's files here and its keys in Redis."""
    status: str = TRAINING
    """Afterwards, as in the model's manifest."""
    version: int = 0
    """0 until there is a policy."""
    sha256: str = ""
    steps: int = 0
    task: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        if (
            type(self.version) is not int
            or type(self.steps) is not int
            or not _POLICY_FILE.fullmatch(self.file)
        ):
            raise ValueError("its run, version or steps are not valid")

    @property
    def file(self) -> str:
        suffix = "zip" if "policies" in (self.task or {}) else "onnx"
        return f"policy-{self.run}-{self.version:08d}.{suffix}"


def pack_graphs(graphs: Sequence[bytes]) -> bytes:
    """The file of a version for several agents, in the order of the task's policies."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for index, graph in enumerate(graphs):
            archive.writestr(f"{index}.onnx", graph)
    return content.getvalue()


def unpack_graphs(content: bytes) -> list[bytes]:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return [archive.read(name) for name in archive.namelist()]


class _LocalFolder:
    """The part of `S3Folder` that the store needs."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def names(self, start: str) -> list[str]:
        return [file.name for file in self._path.glob(f"{start}*")]

    def read(self, name: str) -> bytes:
        return (self._path / name).read_bytes()

    def write(self, name: str, content: bytes) -> None:
        self._path.mkdir(parents=True, exist_ok=True)
        files.write_atomically(self._path / name, content)

    def delete(self, name: str) -> None:
        (self._path / name).unlink(missing_ok=True)


class PolicyStore:
    def __init__(self, location: str, patience_s: float) -> None:
        """`patience_s` is how long a request to S3 is tried again."""
        if "://" in location and not location.startswith("s3://"):
            raise UserError(
                "The policy store must be a folder or an s3:// URI, not "
                f"{location.partition(':')[0]}://."
            )
        self.location = location
        self._folder: S3Folder | _LocalFolder
        if location.startswith("s3://"):
            self._folder = S3Folder(location, patience_s)
        else:
            self._folder = _LocalFolder(Path(location).expanduser())

    def pointer(self) -> Pointer | None:
        with self._translating_errors():
            try:
                content = self._folder.read(POINTER)
            except (FileNotFoundError, S3Error) as error:
                if isinstance(error, S3Error) and error.code != "NoSuchKey":
                    raise
                return None
        try:
            document = json.loads(content)
            if document.pop("format_version") > FORMAT_VERSION:
                raise UserError(
                    f"The policy store {self.location} is of a newer format. Upgrade sagemaker_rl."
                )
            return Pointer(**document)
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise UserError(
                f"{POINTER} in {self.location} is not a policy store's ({error}). Use another "
                "folder for the store."
            ) from None

    def move(self, pointer: Pointer) -> None:
        with self._translating_errors():
            document = {"format_version": format_needed(pointer.task or {}), **asdict(pointer)}
            self._folder.write(POINTER, json.dumps(document).encode())

    def publish(self, pointer: Pointer, graph: bytes) -> Pointer:
        pointer = replace(pointer, sha256=hashlib.sha256(graph).hexdigest())
        with self._translating_errors():
            self._folder.write(pointer.file, graph)
        self.move(pointer)
        if pointer.version > KEPT_VERSIONS:
            with contextlib.suppress(OSError, S3Error):  # `prune` tries again when the job ends.
                self._folder.delete(replace(pointer, version=pointer.version - KEPT_VERSIONS).file)
        return pointer

    def graph(self, pointer: Pointer) -> bytes:
        with self._translating_errors():
            content = self._folder.read(pointer.file)
        if hashlib.sha256(content).hexdigest() != pointer.sha256:
            raise StoreError(
                f"{pointer.file} in the policy store {self.location} does not match its SHA-256."
            )
        return content

    def prune(self, pointer: Pointer) -> None:
        """Removes every version but the pointer's."""
        with self._translating_errors():
            for name in self._folder.names("policy-"):
                if name != pointer.file and _POLICY_FILE.fullmatch(name):
                    self._folder.delete(name)

    @contextlib.contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, S3Error) as error:
            raise StoreError(
                f"The policy store {self.location} cannot be used: {str(error).rstrip('.')}."
            ) from None
