"""The 2019 toolkit's signals over S3, by which the two jobs of one cluster find each other."""

from __future__ import annotations

import json
import time
from collections.abc import Iterable

from sagemaker_rl.errors import UserError
from sagemaker_rl.job import s3
from sagemaker_rl.job.context import current_job

_MASTER_FILE = "MASTER_IP.json"
_DONE_SIGNAL = "CONFIG_DONE"
_ATTEMPTS = 5
"""As with boto3's own client, since scripts use ours directly too."""


class SageClusterCommunicator:
    """Its keys lie under `<s3_prefix>/dist-ray/config/` in `s3_bucket`, both hyperparameters."""

    def __init__(self) -> None:
        job = current_job()
        bucket, _, prefix = job.source_uri.removeprefix("s3://").partition("/")
        in_s3 = job.source_uri.startswith("s3://")
        self.s3_bucket = job.hyperparameters.get("s3_bucket", bucket if in_s3 else None)
        self.s3_prefix = job.hyperparameters.get(
            "s3_prefix", prefix.rpartition("/source/")[0] if in_s3 else ""
        )
        self.aws_region = job.hyperparameters.get("aws_region")

    def get_client(self) -> s3.Client:
        if not self.s3_bucket:
            raise UserError(
                "Signals between jobs go through S3. Set the hyperparameters s3_bucket and "
                "s3_prefix."
            )
        return s3.new_client(self.aws_region, _ATTEMPTS, own_session=False)

    def create_s3_signal(self, signal: str) -> None:
        self._put(signal, b"")

    def wait_for_signals(
        self, signals: Iterable[str], timeout: float = 600, sleep_time: float = 5
    ) -> None:
        deadline = time.monotonic() + timeout
        missing = list(signals)
        while missing := [signal for signal in missing if self._get(signal) is None]:
            if time.monotonic() >= deadline:
                raise TimeoutError(
                    f"The signals {missing} did not appear in S3 within {timeout:g} s."
                )
            time.sleep(sleep_time)

    def write_host_config(self, ip: str, host_name: str) -> None:
        self._put(_MASTER_FILE, json.dumps({"IP": ip, "HOST_NAME": host_name}).encode())
        self.create_s3_signal(_DONE_SIGNAL)

    def get_master_config(self, timeout: float = 600) -> tuple[str, str]:
        """The address and the name of the head."""
        self.wait_for_signals([_MASTER_FILE], timeout, sleep_time=1)
        config = json.loads(self._get(_MASTER_FILE) or b"{}")
        return config["IP"], config["HOST_NAME"]

    def download_file(self, s3_key: str, local_path: str) -> bool:
        """Whether the object was there."""
        from botocore.exceptions import ClientError

        try:
            self.get_client().download_file(self.s3_bucket, s3_key, local_path)
        except ClientError as error:
            if error.response["Error"]["Code"] not in ("404", "NoSuchKey"):
                raise
            return False
        return True

    def upload_file(self, s3_key: str, local_path: str) -> bool:
        self.get_client().upload_file(local_path, self.s3_bucket, s3_key)
        return True

    def _key(self, name: str) -> str:
        return f"{str(self.s3_prefix).strip('/')}/dist-ray/config/{name}".lstrip("/")

    def _put(self, name: str, content: bytes) -> None:
        """Not through `S3Folder`, since scripts catch botocore's own errors."""
        self.get_client().put_object(Bucket=self.s3_bucket, Key=self._key(name), Body=content)

    def _get(self, name: str) -> bytes | None:
        client = self.get_client()
        try:
            response = client.get_object(Bucket=self.s3_bucket, Key=self._key(name))
        except client.exceptions.NoSuchKey:
            return None
        return bytes(response["Body"].read())
