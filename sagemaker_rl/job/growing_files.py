"""Appends to logs in the intermediate folder, at a cost in uploads that grows linearly.

The training toolkit uploads a whole file each time that it is closed, and never one that got its
name by a rename. So a log is written in place and stays open, and is closed only when an upload is
worth its size. A reader on this machine sees each write at once.
"""

from __future__ import annotations

import os
import threading
import time
from dataclasses import dataclass, field
from io import FileIO
from pathlib import Path

GROWTH = 1.2
"""Uploading a file whenever it has grown by this factor sends six times its size in all."""
_BYTES_PER_S = 5_000
"""A file that grows more slowly is uploaded as often as this rate allows."""
_MAX_OPEN = 128


@dataclass
class _OpenFile:
    file: FileIO
    uploaded_size: int
    opened_at: float = field(default_factory=time.monotonic)

    @property
    def is_due(self) -> bool:
        size = self.file.tell()
        waited_s = time.monotonic() - self.opened_at
        return size >= GROWTH * self.uploaded_size or size <= _BYTES_PER_S * waited_s


_open: dict[Path, _OpenFile] = {}
_lock = threading.Lock()


def append(path: Path, content: bytes) -> None:
    _write(path, content, replaces=False)


def rewrite(path: Path, content: bytes) -> None:
    _write(path, content, replaces=True)


def close_all() -> None:
    """Call this before the failure file is written, which ends the toolkit's uploads."""
    with _lock:
        while _open:
            _open.popitem()[1].file.close()


def _write(path: Path, content: bytes, replaces: bool) -> None:
    with _lock:
        if path in _open and not os.fstat(_open[path].file.fileno()).st_nlink:
            _open.pop(path).file.close()  # Someone has deleted it.
        if path not in _open:
            file = FileIO(path, "a")
            _open[path] = _OpenFile(file, file.tell())
        file = _open[path].file
        if replaces:
            file.truncate(0)
            file.seek(0)
        while content:
            content = content[file.write(content) :]
        for other, opened in list(_open.items()):
            if opened.is_due or len(_open) > _MAX_OPEN:
                _open.pop(other).file.close()
