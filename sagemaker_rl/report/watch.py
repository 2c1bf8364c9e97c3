"""Serves the report on loopback, and keeps it current."""

from __future__ import annotations

import hashlib
import json
import threading
import time
from collections.abc import Sequence
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, NoReturn
from urllib.parse import urlsplit

from sagemaker_rl.errors import UserError
from sagemaker_rl.report import page
from sagemaker_rl.report.run_folder import RunFolder

_POLL_S = 2.0
_STALE_AFTER_S = 30.0


class _Server(ThreadingHTTPServer):
    content: dict[str, Any]
    problem: str | None = None
    looked_at = 0.0

    @property
    def why_not_live(self) -> str | None:
        if time.monotonic() - self.looked_at > _STALE_AFTER_S:
            return "reading the folders takes too long."
        return self.problem


class _Handler(BaseHTTPRequestHandler):
    server: _Server

    def do_GET(self) -> None:
        content = self.server.content
        address = urlsplit(self.path)
        # Another site's page could otherwise read the report through a name that resolves to
        # loopback.
        if self.headers.get("Host", "").partition(":")[0] not in ("127.0.0.1", "localhost"):
            self.send_error(HTTPStatus.FORBIDDEN)
        elif address.path == "/":
            self._send("text/html; charset=utf-8", page.html_of(content, is_live=True))
        elif address.path == "/newer":
            newer = None if address.query == content["stamp"] else content
            answer = {"content": newer, "problem": self.server.why_not_live}
            self._send("application/json", json.dumps(answer).encode())
        else:
            self.send_error(HTTPStatus.NOT_FOUND)

    def log_message(self, *_: Any) -> None:
        """A line for each poll would say nothing."""

    def _send(self, content_type: str, body: bytes) -> None:
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Cache-Control", "no-store")
        self.end_headers()
        self.wfile.write(body)


def serve(folders: Sequence[RunFolder], port: int, file: Path | None) -> NoReturn:
    try:
        server = _Server(("127.0.0.1", port), _Handler)
    except OSError as error:
        raise UserError(
            f"Cannot listen on port {port}: {error.strerror}. Choose another --port."
        ) from None
    server.content = {"stamp": None}
    _refresh(server, folders, file)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(f"The report is at http://127.0.0.1:{server.server_port}/ until Ctrl-C.", flush=True)
    while True:
        time.sleep(_POLL_S)
        try:
            _refresh(server, folders, file)
            server.problem = None
        except (OSError, UserError) as error:
            server.problem = str(error)
            server.looked_at = time.monotonic()


def _refresh(server: _Server, folders: Sequence[RunFolder], file: Path | None) -> None:
    """What was read last stays on show if a folder goes away."""
    for folder in folders:
        if not (folder.intermediate.is_dir() or (folder.base / "input").is_dir()):
            raise UserError(f"the folder of {folder.base.name} is gone.")
    fingerprints = [folder.fingerprint for folder in folders]
    stamp = hashlib.sha256(repr(fingerprints).encode()).hexdigest()
    if stamp != server.content["stamp"]:
        server.content = page.content_of(folders) | {"stamp": stamp}
        if file:
            page.write(server.content, file)
    server.looked_at = time.monotonic()
