"""A trial's history on S3, which cannot append: the file, followed by a chain of parts.

A part is named for the digest of all that comes before it. So a part that an earlier start left
behind is never joined to a history that it does not continue.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterable

from sagemaker_rl.job.growing_files import GROWTH
from sagemaker_rl.job.s3 import S3Folder

PART_SUFFIX = r"\.after-[0-9a-f]{64}"


class S3History:
    def __init__(self, remote: S3Folder, name: str, names_there: Iterable[str]) -> None:
        self._remote = remote
        self._name = name
        self._there = {own for own in names_there if own.startswith(name)}
        self._whole_size = 0
        self._size = 0
        """Of the file and its parts together, as far as we know them."""
        self._digest = ""

    def first_line(self) -> bytes:
        content = self._remote.read(self._name) if self._name in self._there else b""
        return content.partition(b"\n")[0]

    def fetch(self) -> bytes | None:
        if self._name not in self._there:
            return None
        pieces = [self._remote.read(self._name)]
        digest = hashlib.sha256(pieces[0])
        while pieces[-1] and (part := self._part_after(digest.hexdigest())) in self._there:
            pieces.append(self._remote.read(part))
            digest.update(pieces[-1])
        self._whole_size = len(pieces[0])
        self._size = sum(map(len, pieces))
        self._digest = digest.hexdigest()
        return b"".join(pieces)

    def send(self, content: bytes) -> None:
        """Sends only what is new, until the parts are worth folding into the file."""
        continues = hashlib.sha256(content[: self._size]).hexdigest() == self._digest
        if continues and len(content) == self._size:
            return
        if continues and len(content) < GROWTH * self._whole_size:
            self._write(self._part_after(self._digest), content[self._size :])
        else:
            self._write(self._name, content)
            self._whole_size = len(content)
            for part in sorted(self._there - {self._name}):
                self._remote.delete(part)
                self._there.remove(part)
        self._size = len(content)
        self._digest = hashlib.sha256(content).hexdigest()

    def _write(self, name: str, content: bytes) -> None:
        # Until the request has succeeded we do not know what S3 holds, and must send all again.
        self._digest = ""
        self._there.add(name)
        self._remote.write(name, content)

    def _part_after(self, digest: str) -> str:
        return f"{self._name}.after-{digest}"
