"""The secret that the hosts of a cluster share.

It never comes from a hyperparameter, since those are logged.
"""

from __future__ import annotations

import os

from ray._raylet import AuthenticationTokenLoader, Config

from sagemaker_rl.errors import UserError
from sagemaker_rl.job.aws_region import region_for
from sagemaker_rl.job.log import warn

SECRET_VARIABLE = "SAGEMAKER_RL_TOKEN_SECRET"
_GIVEN = os.environ.get("RAY_AUTH_TOKEN")
"""A Ray on loopback later makes up a token of its own, which the other hosts do not know."""


def read() -> str | None:
    secret_id = os.environ.get(SECRET_VARIABLE)
    return _read_secret(secret_id) if secret_id else _GIVEN


def set_up() -> None:
    if secret_id := os.environ.get(SECRET_VARIABLE):
        os.environ["RAY_AUTH_TOKEN"] = _read_secret(secret_id)
    has_token = bool(os.environ.get("RAY_AUTH_TOKEN") or os.environ.get("RAY_AUTH_TOKEN_PATH"))
    os.environ["RAY_AUTH_MODE"] = "token" if has_token else "disabled"
    # Ray read both when it was imported.
    Config.initialize("")
    AuthenticationTokenLoader.instance().reset_cache()
    if not has_token:
        warn(
            "the hosts share no token, so whoever can reach their ports can run code on "
            f"them. Set {SECRET_VARIABLE} or RAY_AUTH_TOKEN in the job's environment."
        )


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
