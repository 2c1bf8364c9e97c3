"""Kubernetes manifests for a job with rollout workers: Redis, the trainer and the workers."""

from __future__ import annotations

import base64
import functools
import json
import os
import re
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from sagemaker_rl.config import value_types
from sagemaker_rl.errors import UserError
from sagemaker_rl.experience.rollout.fleet import redis_settings
from sagemaker_rl.experience.rollout.stream import PASSWORD_VARIABLE
from sagemaker_rl.job.secrecy import redaction, references

_NAME = re.compile(r"[a-z]([a-z0-9-]{0,38}[a-z0-9])?")
_KEY = re.compile(r"[A-Za-z0-9_][A-Za-z0-9._-]{0,252}")
_VARIABLE = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_MAX_CODE_BYTES = 700_000
"""A ConfigMap holds 1 MiB, and base64 adds a third."""
_CODE = "/opt/code"
_SETTINGS = "/opt/settings"
_REDIS_PORT = 6379
_NOBODY = 65534
_GRACE_S = 120
_WORKER_RESTARTS = 6
_EVICTED = {"type": "DisruptionTarget", "status": "True"}
_EVICTIONS_ARE_FREE = {"rules": [{"action": "Ignore", "onPodConditions": [_EVICTED]}]}
"""A drained node or a preemption is no fault of the job, and must not use up its restarts."""


@dataclass(frozen=True)
class Deployment:
    name: str
    script: Path
    files: Sequence[Path]
    hyperparameters: Mapping[str, Any]
    storage: str
    image: str
    worker_image: str | None
    """None means the trainer's image, in which workers can load the script."""
    redis_image: str
    workers: int
    env: str | None
    secret_variables: Sequence[str]

    def manifests(self) -> str:
        if not _NAME.fullmatch(self.name):
            raise UserError(
                "--name must be up to 40 lower-case letters, digits and dashes, and begin with a "
                "letter."
            )
        try:
            value_types.s3_uri(self.storage)
        except value_types.WrongValue as problem:
            raise UserError(f"--storage must be {problem.expected}.") from None
        redaction.learn(self.hyperparameters)
        documents = [*self._secrets(), self._code, *self._redis(), self._trainer(), self._workers()]
        # Through JSON, so that YAML writes no anchors for the parts that are shared.
        return yaml.safe_dump_all(json.loads(json.dumps(documents)), sort_keys=False)

    @property
    def _redis_url(self) -> str:
        return f"redis://{self.name}-redis:{_REDIS_PORT}"

    def _uri(self, folder: str) -> str:
        return f"{self.storage.rstrip('/')}/{self.name}/{folder}"

    def _object(self, api_version: str, kind: str, role: str, **content: Any) -> dict[str, Any]:
        metadata = {"name": f"{self.name}-{role}", "labels": self._labels(role)}
        return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **content}

    def _labels(self, role: str) -> dict[str, str]:
        return {"app.kubernetes.io/instance": self.name, "app.kubernetes.io/component": role}

    def _secrets(self) -> list[dict[str, Any]]:
        variables = {PASSWORD_VARIABLE: os.environ.get(PASSWORD_VARIABLE) or secrets.token_hex(32)}
        for name in self.secret_variables:
            if not _VARIABLE.fullmatch(name):
                raise UserError(
                    "--secret takes only a variable's name. Its value is read from the environment."
                )
            if name not in os.environ:
                raise UserError(f"--secret names {name}, which is not set in the environment.")
            variables[name] = os.environ[name]
            redaction.remember(variables[name])
        if missing := sorted(references.names_in(self.hyperparameters) - set(variables)):
            raise UserError(
                f"A hyperparameter names the environment variable {missing[0]}. Add --secret "
                f"{missing[0]}."
            )
        launcher = {
            "redis_url": self._redis_url,
            "policy_store": self._uri("policies"),
            "rollout_workers": 0,
            "checkpoint_uri": self._uri("checkpoints"),
            "model_uri": self._uri("model"),
        }
        settings = dict(self.hyperparameters)
        for key, value in launcher.items():
            settings[f"rl.launcher.{key}"] = value
        for key, value in self.hyperparameters.items():
            if settings[key] != value:
                raise UserError(f"The manifests set {key} themselves. Leave it out.")
        contents = {
            "variables": variables,
            "redis": {"redis.conf": redis_settings(variables[PASSWORD_VARIABLE])},
            "settings": {"hyperparameters.json": json.dumps(settings, default=str)},
        }
        objects = []
        for role, texts in contents.items():
            data = {key: _base64(os.fsencode(text)) for key, text in texts.items()}
            objects.append(self._object("v1", "Secret", role, data=data))
        return objects

    @functools.cached_property
    def _code(self) -> dict[str, Any]:
        """A ConfigMap, unless a file holds a secret."""
        contents: dict[str, bytes] = {}
        for file in dict.fromkeys((self.script, *self.files)):
            if not file.is_file():
                raise UserError(f"There is no file at {file}.")
            if not _KEY.fullmatch(file.name) or file.name in contents:
                raise UserError(
                    f"'{file.name}' needs a name of its own, of letters, digits and ._- only."
                )
            if file.stat().st_size + sum(map(len, contents.values())) > _MAX_CODE_BYTES:
                raise UserError(
                    f"The files are over the limit of {_MAX_CODE_BYTES:,} bytes. Build them into "
                    "the image."
                )
            contents[file.name] = file.read_bytes()
        data = {name: _base64(content) for name, content in contents.items()}
        if any(redaction.scrub(text) != text for text in map(os.fsdecode, contents.values())):
            return self._object("v1", "Secret", "code", data=data)
        return self._object("v1", "ConfigMap", "code", binaryData=data)

    def _redis(self) -> list[dict[str, Any]]:
        container = {
            "image": self.redis_image,
            "command": ["redis-server", f"{_SETTINGS}/redis.conf"],
            "ports": [{"containerPort": _REDIS_PORT}],
            "readinessProbe": {"tcpSocket": {"port": _REDIS_PORT}, "periodSeconds": 2},
            "securityContext": {"runAsNonRoot": True, "runAsUser": _NOBODY},
        }
        pod = self._pod(
            "redis", container, {_SETTINGS: {"secret": {"secretName": f"{self.name}-redis"}}}
        )
        labels = self._labels("redis")
        # Two at once would each get some of the workers.
        spec = {
            "replicas": 1,
            "strategy": {"type": "Recreate"},
            "selector": {"matchLabels": labels},
            "template": pod,
        }
        service = {"selector": labels, "ports": [{"port": _REDIS_PORT}]}
        return [
            self._object("apps/v1", "Deployment", "redis", spec=spec),
            self._object("v1", "Service", "redis", spec=service),
        ]

    def _trainer(self) -> dict[str, Any]:
        arguments = [
            "train",
            f"{_CODE}/{self.script.name}",
            "--output=/opt/ml",
            f"--hyperparameters={_SETTINGS}/hyperparameters.json",
        ]
        volumes = {
            "/opt/ml": {"emptyDir": {}},
            "/dev/shm": {"emptyDir": {"medium": "Memory"}},
        }
        pod = self._our_pod("trainer", self.image, arguments, volumes)
        spec = {
            "backoffLimit": 3,
            "podFailurePolicy": _EVICTIONS_ARE_FREE,
            "podReplacementPolicy": "Failed",
            "template": pod,
        }
        return self._object("batch/v1", "Job", "trainer", spec=spec)

    def _workers(self) -> dict[str, Any]:
        arguments = [
            "worker",
            f"--redis={self._redis_url}",
            f"--policy-store={self._uri('policies')}",
            f"--hyperparameters={_SETTINGS}/hyperparameters.json",
            "--wait-for-resume",
        ]
        if self.env:
            arguments.append(f"--env={self.env}")
        elif not self.worker_image:
            arguments.append(f"--script={_CODE}/{self.script.name}")
        pod = self._our_pod("workers", self.worker_image or self.image, arguments, {})
        spec = {
            "completionMode": "Indexed",
            "completions": self.workers,
            "parallelism": self.workers,
            "backoffLimitPerIndex": _WORKER_RESTARTS,
            "podFailurePolicy": _EVICTIONS_ARE_FREE,
            "template": pod,
        }
        return self._object("batch/v1", "Job", "workers", spec=spec)

    def _our_pod(
        self, role: str, image: str, arguments: list[str], volumes: Mapping[str, Any]
    ) -> dict[str, Any]:
        container = {
            "image": image,
            # Kubernetes would expand $(NAME).
            "args": ["sagemaker-rl", *(argument.replace("$", "$$") for argument in arguments)],
            "workingDir": _CODE,
            "envFrom": [{"secretRef": {"name": f"{self.name}-variables"}}],
            "resources": {"requests": {"cpu": "1"}},
        }
        name = self._code["metadata"]["name"]
        if self._code["kind"] == "Secret":
            code = {"secret": {"secretName": name}}
        else:
            code = {"configMap": {"name": name}}
        settings = {"secret": {"secretName": f"{self.name}-settings"}}
        pod = self._pod(role, container, {_CODE: code, _SETTINGS: settings, **volumes})
        pod["spec"] |= {"restartPolicy": "Never", "terminationGracePeriodSeconds": _GRACE_S}
        return pod

    def _pod(
        self, role: str, container: Mapping[str, Any], volumes: Mapping[str, Any]
    ) -> dict[str, Any]:
        names = {path: path.rpartition("/")[2] for path in volumes}
        mounts = [{"name": name, "mountPath": path} for path, name in names.items()]
        spec = {
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "containers": [{"name": role, **container, "volumeMounts": mounts}],
            "volumes": [{"name": names[path], **source} for path, source in volumes.items()],
        }
        return {"metadata": {"labels": self._labels(role)}, "spec": spec}


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()
