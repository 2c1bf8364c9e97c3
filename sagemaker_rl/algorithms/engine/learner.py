"""The engine as an RLlib learner. It holds a `PolicyLearner` for each policy."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from ray.rllib.core import ALL_MODULES
from ray.rllib.utils import metrics as names

from sagemaker_rl.algorithms.engine import allocator
from sagemaker_rl.algorithms.engine.policy_learner import PolicyLearner
from sagemaker_rl.algorithms.engine.threads import ThreadGovernor
from sagemaker_rl.algorithms.rllib.guarded_learner import Guarded

_WORK_FOR_THREADS = 10_000_000
"""Weights times samples. Below this, waking a second thread costs more than it saves."""


def learner_class(base: type, policy_learner: type[PolicyLearner], threads: int) -> type:
    """`base` is one of RLlib's learners, which builds the modules, and saves and restores them."""
    attributes = {"policy_learner": policy_learner, "threads": threads, "__module__": __name__}
    return type(EngineLearner.__name__, (EngineLearner, base), attributes)


class EngineLearner(Guarded):
    policy_learner: ClassVar[type[PolicyLearner]]
    threads: ClassVar[int]

    def build(self) -> None:
        self.policies: dict[str, PolicyLearner] = {}
        super().build()
        self._choose_threads()
        allocator.keep_freed_memory()
        for policy in self.policies.values():
            policy.build()
        self.governor = ThreadGovernor(torch.get_num_threads())

    def configure_optimizers_for_module(self, module_id: str, config: Any = None) -> None:
        self.policies[module_id] = self.policy_learner(self, module_id, config)
        self.policies[module_id].add_optimizers()

    def add_module(self, *, module_id: str, **options: Any) -> Any:
        spec = super().add_module(module_id=module_id, **options)
        if module_id in self.policies:
            self.policies[module_id].build()
        return spec

    def remove_module(self, module_id: str, **options: Any) -> Any:
        self.policies.pop(module_id, None)
        return super().remove_module(module_id, **options)

    def learn(
        self,
        work: Mapping[str, Mapping[str, Any]],
        env_steps: int,
        reward_scales: Mapping[str, float],
    ) -> dict[str, Any]:
        """Takes the arguments of each policy's `learn`, and returns each one's answer."""
        self._env_steps = env_steps
        if not self.policy_learner.is_on_policy:
            self.follow_schedules(env_steps)
        answers = {}
        for name, arguments in work.items():
            policy = self.policies[name]
            policy.env_steps = env_steps
            policy.reward_scale = reward_scales.get(name)
            self._weights_seq_no += 1
            with self.governor:
                answers[name] = policy.learn(**arguments)
        if self.policy_learner.is_on_policy:
            for name in answers:
                self.policies[name].log_latest()
            # RLlib moves the KL coefficient and the schedules here.
            timesteps = {names.NUM_ENV_STEPS_SAMPLED_LIFETIME: env_steps}
            self.after_gradient_based_update(timesteps=timesteps)
        return answers

    def ask_policy(self, policy: str, method: str, **arguments: Any) -> Any:
        """For a step of an algorithm's own that may change the weights."""
        self._weights_seq_no += 1
        return getattr(self.policies[policy], method)(**arguments)

    def report(self) -> Any:
        """RLlib's metrics for the updates since the last report."""
        total = 0
        for name, policy in self.policies.items():
            if policy.unreported_steps:
                policy.report()
                self._count(name, names.NUM_MODULE_STEPS_TRAINED, policy.unreported_steps)
                total += policy.unreported_steps
                policy.unreported_steps = 0
        self._count(ALL_MODULES, names.NUM_MODULE_STEPS_TRAINED, total)
        self._count(ALL_MODULES, names.NUM_ENV_STEPS_TRAINED, total)
        return self.metrics.reduce()

    def settle(self) -> list[Any]:
        has_news = any(policy.unreported_steps for policy in self.policies.values())
        return [self.report()] if has_news else []

    def _count(self, owner: str, name: str, steps: int) -> None:
        self.metrics.log_value((owner, name), steps, reduce="sum")
        self.metrics.log_value((owner, f"{name}_lifetime"), steps, reduce="lifetime_sum")

    def _choose_threads(self) -> None:
        config = self.config
        size = getattr(config, "minibatch_size", None) or config.train_batch_size_per_learner
        pays = False
        for policy in self.policies.values():
            weights = sum(len(optimizer.weights) for optimizer in policy.optimizers)
            sees_images = len(policy.module.observation_space.shape) > 1
            pays = pays or sees_images or size * weights >= _WORK_FOR_THREADS
        torch.set_num_threads(self.threads if pays else 1)

    def _make_modules_ddp_if_necessary(self) -> None:
        """`PolicyLearner.descend` averages the gradients itself, in one call for each optimiser."""
