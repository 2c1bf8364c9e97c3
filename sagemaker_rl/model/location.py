"""Finds the model folder behind a path, an archive or an S3 URI."""

from __future__ import annotations

import contextlib
import gzip
import os
import shutil
import tarfile
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path

from sagemaker_rl.errors import ModelError
from sagemaker_rl.job import files
from sagemaker_rl.job.s3 import S3Error, S3Folder, new_client
from sagemaker_rl.model.manifest import CHECKPOINT, MANIFEST

ARCHIVE = "model.tar.gz"
MAX_MEMBERS = 100_000
MAX_UNPACKED_BYTES = 32 * 2**30
_S3_PATIENCE_S = 3.0
"""Short, since someone who has no credentials is waiting to be told."""


@contextlib.contextmanager
def model_folder(location: str | os.PathLike[str]) -> Iterator[Path]:
    """Downloads and unpacks if needed, into a folder that lasts as long as the block."""
    with contextlib.ExitStack() as cleanup:

        def scratch() -> Path:
            """Only if it is needed, since a server's container may have no folder to write to."""
            folder = tempfile.TemporaryDirectory(prefix="sagemaker-rl-model-")
            return Path(cleanup.enter_context(folder))

        name = os.fspath(location)
        if name.startswith("s3://"):
            path = _download(name, scratch() / ARCHIVE)
        else:
            path = Path(name).expanduser()
        if path.is_dir():
            path = _look_inside(path)
        elif not path.exists():
            raise ModelError(
                f"There is no model at {path}. Give a model folder, a {ARCHIVE} or an s3:// URI."
            )
        elif path.name == MANIFEST:
            path = path.parent
        if path.is_file():
            unpack(path, unpacked := scratch() / "model")
            path = _look_inside(unpacked)
        yield path


def _look_inside(folder: Path) -> Path:
    """Accepts a run's folder, a channel with the archive, and 2019's path to the checkpoint."""
    if folder.name == CHECKPOINT and (folder.parent / MANIFEST).exists():
        return folder.parent
    for candidate in (folder, folder / "model"):
        if (candidate / MANIFEST).exists():
            return candidate
    archives = [path for path in folder.glob("*.tar.gz") if path.name != "output.tar.gz"]
    return archives[0] if len(archives) == 1 else folder


def unpack(archive: Path, folder: Path) -> None:
    """Only plain files are written, so no link can lead a later member out of `folder`.

    Not `extractall(filter="data")`, which Debian 12's Python lacks.
    """
    folder.mkdir(parents=True)
    unpacked_bytes = 0
    try:
        with tarfile.open(archive) as tar:
            for count, member in enumerate(tar, start=1):
                unpacked_bytes += member.size
                if count > MAX_MEMBERS or unpacked_bytes > MAX_UNPACKED_BYTES:
                    limits = f"{MAX_MEMBERS:,} files or {MAX_UNPACKED_BYTES // 2**30} GiB"
                    raise ModelError(f"{archive} holds more than the limit of {limits}.")
                if not files.stays_inside(member.name):
                    raise ModelError(
                        f"{archive} is refused: '{member.name}' would be written outside its "
                        "folder."
                    )
                if member.isdir():
                    continue
                content = tar.extractfile(member) if member.isfile() else None
                if content is None:
                    raise ModelError(
                        f"{archive} is refused: '{member.name}' is a link or a device, not a file."
                    )
                (folder / member.name).parent.mkdir(parents=True, exist_ok=True)
                with (folder / member.name).open("wb") as target:
                    shutil.copyfileobj(content, target)
    except (
        tarfile.TarError,
        EOFError,
        zlib.error,
        gzip.BadGzipFile,
        FileExistsError,
        IsADirectoryError,
    ) as error:
        reason = str(error).splitlines()[0].rstrip(":")
        raise ModelError(f"{archive} is not a whole {ARCHIVE} ({reason}). Copy it again.") from None


def _download(uri: str, target: Path) -> Path:
    bucket, _, key = uri.removeprefix("s3://").partition("/")
    try:
        folder = S3Folder(f"s3://{bucket}", _S3_PATIENCE_S, lambda: new_client(own_session=False))
        folder.download(key, target)
    except S3Error as error:
        raise ModelError(
            f"Cannot download {uri}: {error.reason}. The URI must name a {ARCHIVE} that you may "
            "read."
        ) from None
    return target
