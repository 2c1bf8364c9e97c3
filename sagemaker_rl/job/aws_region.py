"""The region for a boto3 client. SageMaker sets AWS_REGION, which botocore does not read."""

from __future__ import annotations

import os

_SAGEMAKER_VARIABLES = ("AWS_REGION", "SAGEMAKER_REGION")


def region_for(resource: str, configured: str | None) -> str | None:
    """`resource` is a name or an ARN. `configured` is the region that boto3 found by itself."""
    candidates = [_in_arn(resource), configured, *map(os.environ.get, _SAGEMAKER_VARIABLES)]
    return next(filter(None, candidates), _in_arn(os.environ.get("TRAINING_JOB_ARN", "")))


def _in_arn(text: str) -> str | None:
    parts = text.split(":")
    return (parts[3] or None) if parts[0] == "arn" and len(parts) > 5 else None
