"""What `train` hands to the job's process: the experiment, and what its names stand for."""

from __future__ import annotations

import sys
from dataclasses import dataclass
from typing import Any

import cloudpickle

from sagemaker_rl.config.experiment_file import entries
from sagemaker_rl.errors import UserError
from sagemaker_rl.job import pickling, user_module

_ALGORITHMS = "sagemaker_rl.algorithms.rllib.algorithm_settings"
_TUNE_CATEGORIES = ("env_creator", "rllib_model", "trainable_class")


@dataclass(frozen=True)
class Request:
    experiment: Any
    env_specs: dict[str, Any]
    """The entries of Gymnasium's registry that the experiment names."""
    tune_entries: dict[tuple[str, str], Any]
    algorithms: list[Any]

    @classmethod
    def of(cls, experiment: Any) -> Request:
        """It imports no registry, since one that the caller has not imported holds nothing new."""
        names = _names_in(experiment)
        env_specs = {}
        if gymnasium := sys.modules.get("gymnasium"):
            env_specs = {name: gymnasium.spec(name) for name in names & gymnasium.registry.keys()}
        tune_entries = {}
        if "ray.tune.registry" in sys.modules:
            from sagemaker_rl.algorithms.rllib import tune_registry

            for category in _TUNE_CATEGORIES:
                for name in names.intersection(tune_registry.names(category)):
                    tune_entries[category, name] = tune_registry.lookup(category, name)
        given = sys.modules[_ALGORITHMS].USERS_ALGORITHMS if _ALGORITHMS in sys.modules else {}
        algorithms = [given[name] for name in given.keys() & map(str.upper, names)]
        return cls(experiment, env_specs, tune_entries, algorithms)

    def pickled(self) -> bytes:
        """A class goes as the caller has it now, which its module's file may no longer say."""
        pickling.correct(cloudpickle)
        values = [self.experiment, self.tune_entries]
        values += [spec.entry_point for spec in self.env_specs.values()]
        values += [algorithm.loss for algorithm in self.algorithms]
        names = {getattr(value, "__module__", None) for _, value in entries(values)}
        names -= cloudpickle.list_registry_pickle_by_value()
        # A set, since one module can be imported under two names.
        modules = {module for module in user_module.imported_modules() if module.__name__ in names}
        for module in modules:
            cloudpickle.register_pickle_by_value(module)
        try:
            return bytes(cloudpickle.dumps(self))
        except Exception as error:
            raise UserError(
                f"The experiment cannot be sent to the job's processes: {error}. A class or a "
                "function in it refers to such an object. Make that inside the env instead."
            ) from None
        finally:
            for module in modules:
                cloudpickle.unregister_pickle_by_value(module)

    def register(self) -> None:
        """In the job's process."""
        import gymnasium
        from ray.tune.registry import _global_registry

        from sagemaker_rl.algorithms.rllib import algorithm_settings

        gymnasium.registry.update(self.env_specs)
        for (category, name), value in self.tune_entries.items():
            _global_registry.register(category, name, value)
        for algorithm in self.algorithms:
            algorithm_settings.register(algorithm)


def _names_in(experiment: Any) -> set[str]:
    values = [value for _, value in entries(experiment)]
    # An `AlgorithmConfig` holds its env as an attribute.
    values += [getattr(value, "env", None) for value in values if hasattr(value, "algo_class")]
    return {value for value in values if isinstance(value, str)}
