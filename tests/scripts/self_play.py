"""A league for `Cues`."""

from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.core.rl_module.rl_module import RLModuleSpec


class SelfPlay(RLlibCallback):
    """Freezes a copy of the main policy after each iteration, and keeps the latest two."""

    def __init__(self):
        self.pool = ["past"]
        self.copies = 0

    def on_train_result(self, *, algorithm, **_):
        self.copies += 1
        name = f"v{self.copies}"
        main = algorithm.get_module("main")
        algorithm.add_module(name, RLModuleSpec.from_module(main))
        algorithm.set_state({"learner_group": {"learner": {"rl_module": {name: main.get_state()}}}})
        self.pool.append(name)

        def mapping(agent, episode, **_):
            return "main" if agent == "first" else self.pool[-1]

        if len(self.pool) > 2:
            algorithm.remove_module(self.pool.pop(0), new_agent_to_module_mapping_fn=mapping)


LEAGUE = {
    "policies": ["main", "past"],
    "policies_to_train": ["main"],
    "policy_mapping_fn": lambda agent: "main" if agent == "first" else "past",
    "callbacks": SelfPlay,
}
