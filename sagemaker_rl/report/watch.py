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


class _Server(ThreadingHTTPServer):
    content: dict[str, Any]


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
            self._send("application/json", json.dumps(newer).encode())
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
    shown = None
    while True:
        fingerprints = [folder.fingerprint for folder in folders]
        stamp = hashlib.sha256(repr(fingerprints).encode()).hexdigest()
        if stamp != shown:
            server.content = page.content_of(folders) | {"stamp": stamp}
            if file:
                page.write(server.content, file)
        if shown is None:
            threading.Thread(target=server.serve_forever, daemon=True).start()
            print(
                f"The report is at http://127.0.0.1:{server.server_port}/ until Ctrl-C.", flush=True
            )
        shown = stamp
        time.sleep(_POLL_S)
