"""What GET /metadata says of a model."""

from __future__ import annotations

import hashlib
from typing import Any

from sagemaker_rl.model import spaces
from sagemaker_rl.model.loading import Model
from sagemaker_rl.serving.columns import column_names
from sagemaker_rl.serving.negotiation import FORMATS
from sagemaker_rl.serving.query import row_width


def describe(model: Model, max_body_bytes: int) -> dict[str, Any]:
    policies = {}
    for name, graph in model.graphs.items():
        entry = graph.entry
        parts = [part.tolist() for part in graph.example()]
        request: dict[str, object] = {"instances": [spaces.join(entry.observation_space, parts)]}
        if len(model.graphs) > 1:
            request["policy"] = name
        policies[name] = {
            "observation_space": entry.observation_space.to_json(),
            "action_space": entry.action_space.to_json(),
            "state_size": entry.state_size,
            "csv_columns": row_width(graph),
            "csv_column_names": column_names(graph),
            "example_request": request,
            "sha256": model.manifest.files[entry.file],
        }
    manifest = model.manifest
    first, *others = [str(policy["sha256"]) for policy in policies.values()]
    of_all = hashlib.sha256("".join([first, *others]).encode()).hexdigest()
    return {
        "algorithm": manifest.algorithm,
        "env": manifest.env,
        "status": manifest.status,
        "model_sha256": of_all if others else first,
        "warnings": manifest.warnings,
        "timesteps_total": manifest.timesteps_total,
        "content_types": list(FORMATS),
        "max_body_bytes": max_body_bytes,
        "example_request": next(iter(policies.values()))["example_request"],
        "policies": policies,
    }
