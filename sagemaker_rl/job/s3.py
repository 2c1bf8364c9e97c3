"""The S3 client, and a folder whose requests outlast outages and expired credentials."""

from __future__ import annotations

import contextlib
import io
import secrets
import shutil
import time
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, TypeAlias, TypeVar

from sagemaker_rl.errors import SageMakerRLError
from sagemaker_rl.job.aws_region import region_for

Client: TypeAlias = Any
"""boto3 makes the class at run time."""
_T = TypeVar("_T")
_FIRST_PAUSE_S = 0.25
_LONGEST_PAUSE_S = 8.0
_HOPELESS = ("AccessDenied", "AllAccessDisabled", "InvalidBucketName", "NoSuchBucket", "NoSuchKey")
_RIGHTS = {
    "list": "This needs the right s3:ListBucket on the bucket.",
    "read": (
        "This needs the right s3:GetObject, and s3:ListBucket on the bucket, without which S3 "
        "also refuses a key that is only missing."
    ),
    "write": "This needs the right s3:PutObject.",
    "delete": "This needs the right s3:DeleteObject.",
}


class S3Error(SageMakerRLError):
    """A request failed for longer than the folder's patience, or in a way that no wait cures."""

    def __init__(self, message: str, reason: str = "", code: str | None = None) -> None:
        super().__init__(message)
        self.reason = reason
        """In botocore's words."""
        self.code = code
        """Such as NoSuchKey, if S3 answered."""


def new_client(region: str | None = None, attempts: int = 2, own_session: bool = True) -> Client:
    """Only a new session reads a rewritten credentials file.

    Where the user's code calls us, it may have set boto3's default session up, so use that.
    """
    import boto3
    from botocore.config import Config

    retries = {"mode": "standard", "total_max_attempts": attempts}
    config = Config(connect_timeout=5, read_timeout=30, retries=retries)
    session = (None if own_session else boto3.DEFAULT_SESSION) or boto3.Session()
    region = region or region_for("", session.region_name)
    return session.client("s3", region_name=region, config=config)


class S3Folder:
    """The objects under a URI, which is always taken as a folder: `run-1` does not hold `run-10`.

    botocore retries a request a fixed number of times, with the credentials that it has. When it
    gives up, the folder starts again with a new client, until its patience ends.
    """

    def __init__(
        self, uri: str, patience_s: float = 10.0, connect: Callable[[], Client] = new_client
    ) -> None:
        self._bucket, _, path = uri.removeprefix("s3://").rstrip("/").partition("/")
        self._prefix = f"{path}/" if path else ""
        self.uri = f"s3://{self._bucket}/{self._prefix}"
        self.patience_s = patience_s
        """How long one request is tried again.

        A change also counts for a request that is under way.
        """
        self._connect = connect
        self._client: Client | None = None

    def names(self, start: str = "") -> list[str]:
        """A directory bucket takes only a prefix that ends in a slash, and does not sort."""

        def list_all(client: Client) -> list[str]:
            paginator = client.get_paginator("list_objects_v2")
            names = []
            for page in paginator.paginate(Bucket=self._bucket, Prefix=self._prefix):
                for entry in page.get("Contents", ()):
                    names.append(entry["Key"].removeprefix(self._prefix))
            return sorted(name for name in names if name.startswith(start))

        return self._request("list", "", list_all)

    def read(self, name: str) -> bytes:
        content = io.BytesIO()
        self._read_into(name, content)
        return content.getvalue()

    def download(self, name: str, target: Path) -> None:
        target.parent.mkdir(parents=True, exist_ok=True)
        with target.open("wb") as file:
            self._read_into(name, file)

    def write(self, name: str, content: bytes) -> None:
        place = self._place(name)
        self._request("write", name, lambda client: client.put_object(**place, Body=content))

    def upload(self, name: str, file: IO[bytes]) -> None:
        """Takes an open file, which stays readable if it is deleted meanwhile."""

        def send(client: Client) -> None:
            # boto3 closes what it is given, and the next attempt needs the file again.
            with open(file.fileno(), "rb", closefd=False) as view:
                view.seek(0)
                client.upload_fileobj(view, **self._place(name))

        self._request("write", name, send)

    def delete(self, name: str) -> None:
        self._request("delete", name, lambda client: client.delete_object(**self._place(name)))

    def check_access(self, only_writing: bool = False) -> None:
        name = f".access-check-{secrets.token_hex(4)}"
        self.write(name, b"")
        if only_writing:
            with contextlib.suppress(S3Error):
                self.delete(name)
            return
        try:
            self.read(name)
        finally:
            self.delete(name)

    def _read_into(self, name: str, file: IO[bytes]) -> None:
        def receive(client: Client) -> None:
            file.seek(0)
            file.truncate()
            shutil.copyfileobj(client.get_object(**self._place(name))["Body"], file, 2**20)

        self._request("read", name, receive)

    def _place(self, name: str) -> dict[str, str]:
        return {"Bucket": self._bucket, "Key": self._prefix + name}

    def _request(self, verb: str, name: str, send: Callable[[Client], _T]) -> _T:
        from botocore.exceptions import BotoCoreError, ClientError, ParamValidationError
        from urllib3.exceptions import HTTPError

        failing_since = None
        pause_s = _FIRST_PAUSE_S
        while True:
            try:
                self._client = self._client or self._connect()
                return send(self._client)
            # botocore raises RuntimeError when credentials that it has just refreshed are expired
            # too. While it reads a body, it lets some of urllib3's errors through, as those of TLS.
            except (BotoCoreError, ClientError, RuntimeError, HTTPError) as error:
                self._client = None
                code = None
                if isinstance(error, ClientError):
                    code = error.response["Error"].get("Code")
                is_hopeless = code in _HOPELESS or isinstance(error, ParamValidationError)
                if failing_since is None:
                    failing_since = time.monotonic()
                elif is_hopeless or time.monotonic() - failing_since > self.patience_s:
                    message = f"Cannot {verb} {self.uri}{name}: {str(error).rstrip('.')}."
                    if code == "AccessDenied":
                        message += f" {_RIGHTS[verb]}"
                    raise S3Error(message, str(error), code) from None
            time.sleep(pause_s)
            pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)
