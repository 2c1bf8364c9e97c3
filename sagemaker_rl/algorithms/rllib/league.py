"""Follows the policies that callbacks add and remove, as in self-play."""

from __future__ import annotations

import copy
from typing import TYPE_CHECKING, Any

from ray.rllib.core.rl_module.rl_module import RLModuleSpec

from sagemaker_rl.algorithms.rllib import multi_agent
from sagemaker_rl.config.display import shown
from sagemaker_rl.errors import UserError

if TYPE_CHECKING:
    from ray.rllib.algorithms import Algorithm
else:
    Algorithm = object


class League(Algorithm):
    """Goes before any algorithm."""

    def setup(self, config: Any) -> None:
        super().setup(config)
        modules = self.env_runner.modules
        # Among equal networks, a new policy is most likely a copy of one that learns.
        declared = sorted(modules, key=lambda name: not multi_agent.learns(self.config, name))
        self.declared_specs = {
            name: RLModuleSpec.from_module(modules[name])
            for name in declared
            if config.is_multi_agent
        }
        self.lineage = {name: name for name in modules}
        """For each policy that there is now, the declared one whose network it has."""
        self._first_lineage = dict(self.lineage)

    @property
    def has_changed_policies(self) -> bool:
        return self.lineage != self._first_lineage

    def add_module(self, module_id: str, module_spec: Any, **options: Any) -> Any:
        # A spec that is taken from a runner's module has no critic, which a checkpoint needs.
        module_spec = copy.copy(module_spec)
        module_spec.inference_only = False
        network = _network(module_spec)
        alike = [name for name, own in self.declared_specs.items() if _network(own) == network]
        if not alike:
            raise UserError(
                f"A callback adds the policy '{module_id}' with a network that no policy in "
                "`policies` has, so it could be neither published nor resumed. Declare one like it."
            )
        spec = super().add_module(module_id, module_spec, **options)
        self.lineage[module_id] = original = alike[0]
        if self.env_runner.filter:
            self.gather_filter()
            state = self.env_runner.filter.get_state()
            for group in filter(None, (self.env_runner_group, self.eval_env_runner_group)):
                group.foreach_env_runner(
                    lambda runner: runner.filter.add_policy(module_id, original, state)
                )
        return spec

    def remove_module(self, module_id: str, **options: Any) -> Any:
        self.lineage.pop(module_id, None)
        return super().remove_module(module_id, **options)


def _network(spec: RLModuleSpec) -> tuple[Any, ...]:
    settings = shown((), spec._get_model_config())
    return spec.module_class, spec.observation_space, spec.action_space, settings
