"""What a job keeps on S3: `rl.launcher.checkpoint_uri` and `rl.launcher.model_uri`."""

from __future__ import annotations

import contextlib
import tarfile
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

from sagemaker_rl.config.schema import LauncherSettings
from sagemaker_rl.errors import ModelError, UserError
from sagemaker_rl.job import files
from sagemaker_rl.job.log import warn
from sagemaker_rl.job.s3 import S3Error, S3Folder
from sagemaker_rl.model.location import ARCHIVE, unpack
from sagemaker_rl.model.manifest import MANIFEST
from sagemaker_rl.training.checkpoints.s3_mirror import S3Mirror
from sagemaker_rl.training.publishing import standing

_CHECKPOINT_RIGHTS = "list, read, write and delete"
_POLL_S = 2.0
_PATIENCE_S = 300.0
_BRIEF_PATIENCE_S = 30.0
"""While training goes on anyway, and after a signal, when the job is about to be killed."""


class S3Sync:
    def __init__(self, checkpoint_dir: Path) -> None:
        self._checkpoint_dir = checkpoint_dir
        self._checkpoints: _Checkpoints | None = None
        self._model: _Model | None = None

    def open(self, settings: LauncherSettings) -> None:
        """Checks access and restores the checkpoints.

        Call it again if a hook may have changed the settings.
        """
        uri = settings.model_uri
        if uri != (self._model and self._model.uri):
            self._model = _Model(uri) if uri else None
        uri = settings.checkpoint_uri
        if uri != (self._checkpoints and self._checkpoints.uri):
            self.close()
            self._checkpoints = _Checkpoints(uri, self._checkpoint_dir) if uri else None

    def check(self, settings: LauncherSettings) -> None:
        """Only the access."""
        if settings.model_uri:
            _Model(settings.model_uri)
        if settings.checkpoint_uri:
            _usable_for_checkpoints(settings.checkpoint_uri)

    def flush(self, model_dir: Path | None, in_a_hurry: bool) -> list[str]:
        """Returns what went wrong. One part's failure does not keep the other from being tried."""
        patience_s = _BRIEF_PATIENCE_S if in_a_hurry else _PATIENCE_S
        failures: list[str] = []
        if self._checkpoints:
            with _noting(failures, self._checkpoint_dir):
                self._checkpoints.flush(patience_s)
        if self._model and model_dir:
            with _noting(failures, model_dir):
                self._model.upload(model_dir, patience_s)
        return failures

    def close(self) -> None:
        if self._checkpoints:
            self._checkpoints.close()


class _Checkpoints:
    """Restores the checkpoint folder, and from then on mirrors it in the background."""

    def __init__(self, uri: str, folder: Path) -> None:
        self.uri = uri
        self._remote = _usable_for_checkpoints(uri)
        self._mirror = S3Mirror(folder, self._remote)
        with _blaming("checkpoint_uri", _CHECKPOINT_RIGHTS):
            self._remote.patience_s = _BRIEF_PATIENCE_S
            if count := self._mirror.restore():
                print(f"Fetched {count} checkpoint(s) from {self._remote.uri}.", flush=True)
        self._is_closed = threading.Event()
        self._pushing = threading.Lock()
        threading.Thread(target=self._keep_pushing, name="mirror", daemon=True).start()

    def flush(self, patience_s: float) -> None:
        self.close()
        self._remote.patience_s = 0  # Cuts the thread's own retries short.
        with self._pushing:
            self._remote.patience_s = patience_s
            self._mirror.push()

    def close(self) -> None:
        self._is_closed.set()

    def _keep_pushing(self) -> None:
        is_failing = False
        while not self._is_closed.wait(_POLL_S):
            try:
                with self._pushing:
                    self._mirror.push()
            except Exception as error:
                if not is_failing and not self._is_closed.is_set():
                    warn(f"the checkpoints on S3 are falling behind. Training goes on. {error}")
                is_failing = True
            else:
                if is_failing:
                    print("The checkpoints on S3 are up to date again.", flush=True)
                is_failing = False


class _Model:
    """The URI names the archive, or the folder that gets it."""

    def __init__(self, uri: str) -> None:
        names_archive = uri.endswith(".tar.gz") and uri.count("/") > 2
        parent, self._name = uri.rsplit("/", 1) if names_archive else (uri, ARCHIVE)
        self.uri = uri
        self._remote = S3Folder(parent)
        self._sent: standing.Document | None = None
        with _blaming("model_uri", "write"):
            self._remote.check_access(only_writing=True)

    def upload(self, folder: Path, patience_s: float) -> None:
        """Only the manifest's files, and only once. Any others in the folder are the user's."""
        manifest = files.read_json_object(folder / MANIFEST)
        if manifest == self._sent:
            return
        self._remote.patience_s = patience_s
        name = self._name
        reason = None if standing.is_sound(manifest) else self._why_held_back(manifest)
        if reason:
            name = name.removesuffix(".tar.gz") + ".held-back.tar.gz"
        with tempfile.TemporaryFile() as archive:
            with tarfile.open(
                fileobj=archive, mode="w:gz", compresslevel=1, dereference=True
            ) as tar:
                for file in (MANIFEST, *manifest["files"]):
                    tar.add(folder / file, file)
            archive.flush()
            self._remote.upload(name, archive)
        self._sent = manifest
        apart = f", and not to {self._name}, since {reason}" if reason else ""
        print(f"Uploaded the model to {self._remote.uri}{name}{apart}.", flush=True)

    def _why_held_back(self, manifest: standing.Document) -> str | None:
        with tempfile.TemporaryDirectory() as scratch:
            try:
                self._remote.download(self._name, archive := Path(scratch, ARCHIVE))
                unpack(archive, folder := Path(scratch, "model"))
            except (S3Error, ModelError) as error:
                if isinstance(error, S3Error) and error.code == "NoSuchKey":
                    return None
                return "it is not sound, and what lies there cannot be read"
            earlier = files.read_json_object(folder / MANIFEST)
        if not {"status", "timesteps_total"} <= earlier.keys():
            return "it is not sound, and what lies there is no model of ours"
        return standing.why_held_back(manifest, earlier)


@contextlib.contextmanager
def _noting(failures: list[str], folder: Path) -> Iterator[None]:
    try:
        yield
    except S3Error as error:
        failures.append(f"S3 did not get all of {folder}. {error}")


def _usable_for_checkpoints(uri: str) -> S3Folder:
    remote = S3Folder(uri)
    with _blaming("checkpoint_uri", _CHECKPOINT_RIGHTS):
        remote.check_access()
    return remote


@contextlib.contextmanager
def _blaming(setting: str, rights: str) -> Iterator[None]:
    try:
        yield
    except S3Error as error:
        raise UserError(
            f"`rl.launcher.{setting}` cannot be used. {error} "
            f"Check that the bucket exists, and that the job's AWS credentials may {rights} there."
        ) from None
