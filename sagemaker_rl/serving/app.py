"""The ASGI application and its routes."""

from __future__ import annotations

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp

from sagemaker_rl.model.loading import Model
from sagemaker_rl.serving.description import describe
from sagemaker_rl.serving.invocations import Invocations
from sagemaker_rl.serving.metrics import MEDIA_TYPE, Metrics
from sagemaker_rl.serving.query import MEGABYTE, megabytes_that_fit
from sagemaker_rl.serving.responses import error_response, json_response

_MAX_BATCH_MEGABYTES = 100
"""SageMaker's limit on payload times concurrency."""
_IN_METRICS = ("algorithm", "env", "status", "model_sha256")


def make_app(
    model: Model,
    workers: int,
    max_body_mb: int,
    metrics: Metrics | None = None,
    logs_requests: bool = False,
) -> ASGIApp:
    counters = metrics or Metrics(workers)
    payload_mb = min(
        max_body_mb, _MAX_BATCH_MEGABYTES, *map(megabytes_that_fit, model.graphs.values())
    )
    concurrency = max(1, min(workers, _MAX_BATCH_MEGABYTES // max_body_mb))
    # No BatchStrategy: SageMaker's guide and its SDK's local mode each spell the value in their own
    # way.
    batch = {"MaxConcurrentTransforms": concurrency, "MaxPayloadInMB": payload_mb}
    metadata = describe(model, max_body_mb * MEGABYTE)
    documents = {
        "/ping": {"status": "healthy"},
        "/execution-parameters": batch,
        "/metadata": metadata,
    }

    async def report_metrics(_request: Request) -> Response:
        text = counters.text({key: str(metadata[key]) for key in _IN_METRICS})
        return Response(text, media_type=MEDIA_TYPE)

    invocations = Invocations(model, max_body_mb * MEGABYTE, counters, logs_requests)
    routes = [Route("/invocations", invocations, methods=["POST"])]
    for path, document in documents.items():
        routes.append(Route(path, json_response(document), methods=["GET"]))
    routes.append(Route("/metrics", report_metrics, methods=["GET"]))
    return Starlette(routes=routes, exception_handlers={HTTPException: _on_error})


async def _on_error(_request: Request, error: Exception) -> Response:
    return error_response(error)
