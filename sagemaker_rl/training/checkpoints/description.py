"""What a model says of itself.

Each checkpoint stores it, so that a later job's settings never describe it.
"""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import gymnasium

from sagemaker_rl.algorithms.rllib.algorithm_spec import AlgorithmSpec
from sagemaker_rl.config.display import shown
from sagemaker_rl.config.layer import Setting
from sagemaker_rl.config.placement import Placement
from sagemaker_rl.config.plan import Plan
from sagemaker_rl.config.schema import CONFIG, dotted
from sagemaker_rl.envs.held_wrappers import Held
from sagemaker_rl.model.manifest import EnvSetup
from sagemaker_rl.training.checkpoints import setting_changes
from sagemaker_rl.training.checkpoints.store import Record

_EARLIER_JOB = "an earlier job"
EARLIER_SETTINGS = "earlier_settings"
_PLACEHOLDER = re.compile(r"<[^<>]*>")
"""What `shown` makes of an object or a secret."""


@dataclass(frozen=True)
class Description:
    algorithm: str
    env: str
    env_setup: Mapping[str, Any]
    params: Mapping[str, Any]
    observation_spaces: Mapping[str, Any]
    model_configs: Mapping[str, Any]


def describe(algorithm_spec: AlgorithmSpec, start: Record | None = None) -> Description:
    """`start` is the checkpoint that training went on from."""
    plan = algorithm_spec.effective_plan
    params = plan.params()
    if start and (earlier := _earlier_settings(start, plan.flat_json())):
        params[EARLIER_SETTINGS] = earlier
    designs = algorithm_spec.policies.items()
    return Description(
        algorithm=algorithm_spec.plan.algorithm.name,
        env=algorithm_spec.creator.name,
        env_setup=algorithm_spec.env_setup.to_json(),
        params=params,
        observation_spaces={policy: design.served_space.to_json() for policy, design in designs},
        model_configs={policy: shown((), design.model_config) for policy, design in designs},
    )


def description_of(record: Record, algorithm_spec: AlgorithmSpec) -> Description:
    """A checkpoint of the first release has only its settings. This job supplies the rest."""
    if record.description:
        fields = {key: record.description[key] for key in Description.__dataclass_fields__}
        return Description(**fields)
    plan = algorithm_spec.effective_plan
    present = plan.flat_json()
    plan = _with_recorded(plan, record, setting_changes.differing(record.settings, present))
    description = describe(replace(algorithm_spec, plan=plan, placement=Placement.asked_by(plan)))
    env = record.settings.get(dotted((*CONFIG, "env")))
    if env == present.get(dotted((*CONFIG, "env"))):
        return description
    env_setup = {**description.env_setup, "custom": env not in gymnasium.registry}
    return replace(description, env=str(env or "").strip("<>"), env_setup=env_setup)


def as_trained(algorithm_spec: AlgorithmSpec, record: Record) -> AlgorithmSpec:
    """The spec with the checkpoint's settings, since some that may change shape the graph."""
    changed = setting_changes.differing(record.settings, algorithm_spec.plan.flat_json())
    config_keys = [key for key in changed if key.startswith(f"{dotted(CONFIG)}.")]
    keys = [key for key in config_keys if _is_plain(record.settings.get(key))]
    policies = dict(with_lineage(algorithm_spec, record.lineage).policies)
    description = description_of(record, algorithm_spec)
    if not EnvSetup.from_json(description.env_setup).held_wrappers:
        policies = {name: replace(design, held=Held()) for name, design in policies.items()}
    for policy, recorded in description.model_configs.items():
        model_config = dict(policies[policy].model_config)
        for key in setting_changes.differing(recorded, shown((), model_config)):
            if key not in recorded:
                model_config.pop(key, None)
            elif _is_plain(recorded[key]):
                model_config[key] = recorded[key]
        policies[policy] = replace(policies[policy], model_config=model_config)
    return replace(
        algorithm_spec, plan=_with_recorded(algorithm_spec.plan, record, keys), policies=policies
    )


def with_lineage(algorithm_spec: AlgorithmSpec, lineage: Mapping[str, str] | None) -> AlgorithmSpec:
    """The spec with the policies that callbacks have left."""
    if lineage is None:
        return algorithm_spec
    policies = {name: algorithm_spec.policies[original] for name, original in lineage.items()}
    agent_policies = dict(algorithm_spec.agent_policies)
    for agent, policy in agent_policies.items():
        if policy not in policies:
            spaces = algorithm_spec.policies[policy].encoding.agent.summary()
            fitting = [
                name for name, own in policies.items() if own.encoding.agent.summary() == spaces
            ]
            agent_policies[agent] = fitting[-1] if fitting else policy
    return replace(algorithm_spec, policies=policies, agent_policies=agent_policies)


def _with_recorded(plan: Plan, record: Record, keys: list[str]) -> Plan:
    settings = dict(plan.settings)
    paths = {dotted(path): path for path in settings}
    for key in keys:
        path = paths.get(key) or tuple(key.split(".")[1:])
        if key in record.settings:
            settings[path] = Setting(record.settings[key], _EARLIER_JOB, path)
        else:
            del settings[path]
    return replace(plan, settings=settings)


def _earlier_settings(start: Record, present: setting_changes.Settings) -> list[dict[str, Any]]:
    """For each change on the way, the values before it. Null stands for one that was not set."""
    earlier = []
    if start.description:
        earlier += start.description["params"].get(EARLIER_SETTINGS, [])
    if keys := setting_changes.in_learning(start.settings, present):
        values = {key: start.settings.get(key) for key in keys}
        earlier.append(
            {"until_timesteps_total": start.metrics["timesteps_total"], "settings": values}
        )
    return earlier


def _is_plain(value: Any) -> bool:
    return not _PLACEHOLDER.search(json.dumps(value))
