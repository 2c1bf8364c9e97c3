"""The secret that the hosts of a cluster share.

It never comes from a hyperparameter, since those are logged.
"""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

from ray._raylet import AuthenticationTokenLoader, Config

from sagemaker_rl.errors import UserError
from sagemaker_rl.job.aws_region import region_for
from sagemaker_rl.job.secrecy import redaction

SECRET_VARIABLE = "SAGEMAKER_RL_TOKEN_SECRET"
_token = os.environ.get("RAY_AUTH_TOKEN", "").strip()
"""A Ray on loopback later makes up a token of its own, which the other hosts do not know."""


def read() -> str:
    """The user's token, or the one that the hosts have agreed on. Empty if there is none."""
    if secret_id := os.environ.get(SECRET_VARIABLE):
        return _read_secret(secret_id)
    if not _token and (path := os.environ.get("RAY_AUTH_TOKEN_PATH")):
        with contextlib.suppress(OSError):
            if content := Path(path).read_text().strip():
                return content
        raise UserError(f"RAY_AUTH_TOKEN_PATH names {path}, which holds no token that can be read.")
    return _token


def keep(agreed: str) -> None:
    global _token
    redaction.remember(agreed)
    _token = agreed


def set_up() -> None:
    """Makes Ray demand the token, in this process and in those that it starts."""
    token = read()
    assert token
    redaction.remember(token)
    os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=token)
    # Ray read both when it was imported.
    Config.initialize("")
    AuthenticationTokenLoader.instance().reset_cache()


def _read_secret(secret_id: str) -> str:
    import boto3
    from botocore.exceptions import BotoCoreError, ClientError

    try:
        region = region_for(secret_id, (boto3.DEFAULT_SESSION or boto3.Session()).region_name)
        if region is None:
            raise UserError(
                f"The region of the secret that {SECRET_VARIABLE} names is not known. Give its "
                "ARN, or set AWS_REGION."
            )
        client = boto3.client("secretsmanager", region_name=region)
        secret: str = client.get_secret_value(SecretId=secret_id).get("SecretString", "")
    except (BotoCoreError, ClientError) as error:
        # The name is left out, in case the token itself was put there by mistake.
        kind = getattr(error, "response", {}).get("Error", {}).get("Code", type(error).__name__)
        raise UserError(
            f"Cannot read the secret that {SECRET_VARIABLE} names from Secrets Manager ({kind})."
        ) from None
    if not secret.strip():
        raise UserError(
            f"The secret that {SECRET_VARIABLE} names holds no text. Store the token as its "
            "SecretString."
        )
    return secret.strip()
