"""A job's real parts, from the plan to the exported graph, run in the test's process."""

import itertools

import torch

from sagemaker_rl.algorithms.engine.policy_replays import PolicyReplays
from sagemaker_rl.algorithms.rllib import algorithm_settings
from sagemaker_rl.algorithms.rllib.to_rllib_config import build_config
from sagemaker_rl.config.layer import SCRIPT, Layer
from sagemaker_rl.config.merge import resolve
from sagemaker_rl.experience.batch import DEFAULT_POLICY
from sagemaker_rl.export.comparison import compare
from sagemaker_rl.export.reference_runner import EPISODE_STEPS, ReferenceRunner
from sagemaker_rl.model.loading import open_model
from sagemaker_rl.model.manifest import read_manifest
from sagemaker_rl.training.hosts.room import Room
from sagemaker_rl.training.prepare.from_rllib_config import plain_experiment
from sagemaker_rl.training.prepare.preflight import Preflight
from sagemaker_rl.training.publishing.publisher import Publisher
from sagemaker_rl.training.trials.trainer import Trainer

SMALL = {
    "PPO": {"train_batch_size": 120, "minibatch_size": 40, "num_epochs": 2, "lr": 0.01},
    "DQN": {
        "learning_starts": 30,
        "timesteps_per_iteration": 60,
        "rollout_fragment_length": 4,
        "lr": 0.01,
    },
    "SAC": {
        "learning_starts": 30,
        "timesteps_per_iteration": 60,
        "rollout_fragment_length": 10,
        "min_iter_time_s": 0,
        "train_batch_size": 16,
        "buffer_size": 2000,
        "lr": 0.01,
    },
    **{
        name: {"train_batch_size": 100, "timesteps_per_iteration": 400, "min_iter_time_s": 0}
        for name in ("APPO", "IMPALA")
    },
}
SMALL |= {
    name: {"train_batch_size": 40, "timesteps_per_iteration": 80, "lr": 0.01}
    for name in ("A2C", "PG", "ACER")
}
SMALL |= {"Rainbow": SMALL["DQN"], "QRDQN": SMALL["DQN"], "TD3": SMALL["SAC"], "DDPG": SMALL["SAC"]}
SMALL["NEC"] = SMALL["DQN"] | {"n_step": 4, "memory_size": 50, "num_neighbors": 5}
SMALL["ACER"] |= {"replay_start": 40}


class InProcessValidator:
    def validate(self, folder, manifest, checkpoint, algorithm_spec, recording):
        # A job compares up to 200 observations, which would be most of the time of publishing.
        shortened = {policy: seen[: 2 * EPISODE_STEPS] for policy, seen in recording.items()}
        reference = ReferenceRunner(algorithm_spec, shortened)
        reference.restore_through_learner(checkpoint)
        return compare(reference, open_model(folder, read_manifest(folder, manifest)).graphs)


class Bench:
    def __init__(self, folder):
        self.folder = folder
        self.fast = "auto"
        self._trainers = []
        self._numbers = itertools.count()

    def spec(
        self,
        env,
        run="PPO",
        folder=None,
        restore=None,
        training=None,
        launcher=None,
        host=None,
        **config,
    ):
        small = (
            {} if config.pop("bare", False) else {"num_workers": 0, "seed": 1, **SMALL.get(run, {})}
        )
        if "model" not in config and "model_config" not in config:
            small["model"] = {"fcnet_hiddens": [16]}
        own = plain_experiment(
            {"training": {"env": env, "run": run, "config": config, **(training or {})}}
        )
        layers = [
            Layer("the test bench", ((("training", "config"), small),)),
            Layer(SCRIPT, (((), own), (("launcher",), {"fast": self.fast, **(launcher or {})}))),
        ]
        plan = resolve(
            layers,
            algorithm_settings.find_algorithm,
            lambda schema: algorithm_settings.config_defaults(schema, cpus=2),
        )
        folder = folder or self.folder / f"job-{next(self._numbers)}"
        return Preflight(host or Room(2, 0), folder / "checkpoints", folder / "intermediate").check(
            0, plan, restore
        )

    def trainer(self, *arguments, **options):
        return self.keep(Trainer(self.spec(*arguments, **options)))

    def keep(self, trainer):
        self._trainers.append(trainer)
        return trainer

    def trained(self, *arguments, iterations=1, **options):
        trainer = self.trainer(*arguments, **options)
        for _ in range(iterations):
            trainer.iterate()
        return trainer

    def randomised(self, *arguments, **options):
        """A trainer that has learned nothing, but whose weights and filter are not a new one's."""
        trainer = self.trainer(*arguments, **options)
        randomise(learner_of(trainer))
        trainer.algorithm.env_runner.sample(num_episodes=1)  # For the filter's statistics.
        return trainer

    def runner_and_learner(self, *arguments, **options):
        """The fast path's, sharing random weights. Unlike a trainer, they need no Ray."""
        config = build_config(self.spec(*arguments, **options).algorithm_spec)
        runner = config.env_runner_cls(config=config)
        learner = config.build_learner(spaces=runner.get_spaces())
        randomise(learner)
        for name, policy in learner.policies.items():
            runner.share_weights(name, policy.module)
        return runner, learner

    def publish(self, trainer, saved_model=False):
        """Returns the model folder, after a job's comparison with RLlib, on fewer observations."""
        folder = trainer.spec.checkpoint_dir.parent / "model"
        folder.mkdir(exist_ok=True)
        publisher = Publisher(trainer.spec, trainer.save(), folder, InProcessValidator())
        publisher.write_params()
        publisher.copy_checkpoint()
        if saved_model:
            publisher.write_saved_model()
        assert publisher.validate("completed") > 0
        assert publisher.commit(apart=folder.with_name("held_back")) is None
        publisher.close()
        return folder

    def close(self):
        for trainer in self._trainers:
            trainer.algorithm.stop()


def randomise(learner):
    generator = torch.Generator().manual_seed(0)
    for module in filter(learner.rl_module_is_compatible, learner.module.values()):
        for name, weights in module.named_parameters():
            if "memory" in name:  # NEC's, which holds experience and not weights.
                continue
            inputs = weights[0].numel() if weights.ndim > 1 else 16
            noise = torch.randn(weights.shape, generator=generator)
            weights.data += 0.5 * noise / inputs**0.5


def learner_of(trainer):
    return trainer.algorithm.learner_group._learner


def policy_learner_of(trainer, policy=DEFAULT_POLICY):
    return learner_of(trainer).policies[policy]


def replay_of(trainer, policy=DEFAULT_POLICY):
    buffer = trainer.algorithm.local_replay_buffer
    return buffer[policy] if isinstance(buffer, PolicyReplays) else buffer


def collect(runner, steps_before=0, policy=DEFAULT_POLICY):
    return runner.collect(steps_before).by_policy[policy]


def layer_widths(module):
    return [layer.out_features for layer in module.modules() if isinstance(layer, torch.nn.Linear)]
