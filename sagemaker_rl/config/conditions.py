"""The conditions under which a setting can matter.

Each has the reason that a user gets when it fails.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sagemaker_rl.config.situation import Situation


@dataclass(frozen=True)
class Condition:
    holds: Callable[[Situation], object]
    reason: str
    """`{name}` stands for the algorithm's name."""


def on(key: str) -> Condition:
    return Condition(lambda job: job.option(key), f"it applies only with `{key}`, which is off")


def off(key: str) -> Condition:
    return Condition(lambda job: not job.option(key), f"it applies only when `{key}` is off")


def equals(key: str, value: str) -> Condition:
    return Condition(
        lambda job: job.option(key) == value, f"it applies only when `{key}` is '{value}'"
    )


def model_has(key: str) -> Condition:
    return Condition(
        lambda job: job.model.get(key), f"it applies only with `model.{key}`, which is not set"
    )


def yields_to(key: str) -> Condition:
    """For the loser of two names for one thing."""
    return Condition(lambda job: not job.is_set(key), f"`{key}` says the same thing, and wins")


def not_for(*algorithms: str) -> Condition:
    return Condition(lambda job: job.algorithm not in algorithms, "{name} does not use it")


NEVER = Condition(lambda job: False, "current RLlib has nothing that reads it")

# Processes and devices.
_NO_RUNNERS = "it applies only to remote env runners, and this job has none"
TRAINING_RUNNERS = Condition(lambda job: job.has_runners, _NO_RUNNERS)
RUNNERS = Condition(lambda job: job.has_runners or job.has_evaluation_runners, _NO_RUNNERS)
RUNNERS_OR_EVALUATION = Condition(lambda job: job.has_runners or job.evaluates, _NO_RUNNERS)
REMOTE_LEARNERS = Condition(
    lambda job: job.learners, "it applies only to remote learners (`num_learners`)"
)
SEVERAL_LEARNERS = Condition(lambda job: job.learners > 1, "it applies only with several learners")
SEVERAL_PROCESSES = Condition(
    lambda job: (
        job.has_runners
        or job.has_evaluation_runners
        or job.learners
        or job.option("num_aggregator_actors_per_learner")
    ),
    "the whole trial runs in one process",
)
GPU = Condition(lambda job: job.learner_gpus, "the learner has no GPU")

# The algorithm.
ASYNCHRONOUS = Condition(
    lambda job: job.family in ("APPO", "IMPALA"), "only APPO and IMPALA use it"
)
SYNCHRONOUS = not_for("APPO", "IMPALA")
OWN_CODE = Condition(
    lambda job: job.has_own_learner, "only a learner or an algorithm class of your own reads it"
)
USES_REWARDS = Condition(
    lambda job: job.algorithm != "BC" and (job.algorithm != "MARWIL" or job.option("beta")),
    "{name} only imitates here, and uses no rewards",
)
DISCOUNTS = Condition(
    lambda job: USES_REWARDS.holds(job) or job.option("holdout_fraction"),
    "{name} only imitates here, and makes no value estimates",
)
FRAGMENTS = Condition(
    lambda job: (
        job.option("batch_mode") == "truncate_episodes"
        or job.option("training_intensity")
        or ASYNCHRONOUS.holds(job)
        or job.plan.launcher.uses_rollout_workers
    ),
    "`batch_mode` is 'complete_episodes', so episodes are not cut into fragments",
)
MINIBATCHES = Condition(lambda job: job.option("minibatch_size"), "no `minibatch_size` is set")
SHUFFLES = Condition(
    lambda job: job.is_fast or job.option("num_epochs") > 1,
    "RLlib shuffles between epochs, and `num_epochs` is 1",
)
CRITIC = Condition(lambda job: job.option("use_critic") is not False, "`use_critic` is off")
SEVERAL_ATOMS = Condition(
    lambda job: job.option("num_atoms") > 1, "it applies only when `num_atoms` is above 1"
)
ONE_ATOM = Condition(
    lambda job: (job.option("num_atoms") or 1) == 1,
    "with `num_atoms` above 1 the loss is the cross-entropy",
)
PRIORITISED = Condition(
    lambda job: "Prioritized" in job.replay["type"], "the replay buffer is uniform"
)
REPLAYS = Condition(
    lambda job: job.option("replay_ratio") != 0, "`replay_ratio` is 0, so nothing is replayed"
)
REPLAY_STARTS = Condition(
    lambda job: job.option("replay_start") <= job.replay["capacity"],
    "`replay_start` is above `buffer_size`, so replay never starts",
)
EPSILON_MOVES = Condition(lambda job: job.epsilon_moves, "epsilon is constant")
NOISE_MOVES = Condition(
    lambda job: job.option("initial_noise_scale") != job.option("final_noise_scale"),
    "`initial_noise_scale` and `final_noise_scale` are the same",
)
HEATS_UP = Condition(
    lambda job: job.option("num_steps_sampled_before_learning_starts"),
    "`learning_starts` is 0, so there is no heat-up",
)

# The env.
ENV_CHECKS_CAN_CHANGE = Condition(
    lambda job: False, "our own checks of the env always run, and RLlib's never do"
)
SEVERAL_AGENTS = Condition(lambda job: job.is_multi_agent, "the env has a single agent")
REAL_ACTIONS = Condition(lambda job: job.has_real_actions, "the actions are discrete")
BOX_ACTIONS = Condition(
    lambda job: job.has_box_actions, "it applies only when the action space is a Box"
)
ENVLESS = Condition(
    lambda job: (
        job.plan.launcher.uses_rollout_workers or job.plan.algorithm.learns_from_logged_data
    ),
    "the env gives its own spaces. Only rollout workers and logged data take declared ones",
)

# The network.
CUSTOM_NETWORK = Condition(lambda job: not job.has_default_network, "no `custom_model` is set")
NO_CUSTOM_MODEL = Condition(
    lambda job: not job.model.get("custom_model"), "`custom_model` takes its place"
)
OWN_ENCODER = Condition(lambda job: job.model.get("encoder"), "no `encoder` is set")
NO_OWN_ENCODER = Condition(lambda job: not job.model.get("encoder"), "`encoder` takes its place")
HEAVY_ENCODER = Condition(
    lambda job: job.sees_an_image or job.has_nested_images or job.model.get("encoder"),
    "it applies only to convolutions and to `encoder`",
)
FAST_PATH = Condition(lambda job: job.is_fast, "only the fast path reads it")
NO_ENCODER = Condition(
    lambda job: NO_OWN_ENCODER.holds(job) and not job.has_nested_images,
    "the critic joins the action to the encoder's features through `critic_hiddens`",
)
IMAGE = Condition(
    lambda job: job.sees_an_image or job.has_nested_images, "the observation holds no image"
)
NO_IMAGE = Condition(
    lambda job: not job.sees_an_image, "images go through `conv_filters`, then `head_fcnet_hiddens`"
)
# With an image, the critic of SAC's kind encodes the action with these layers.
DENSE_LAYERS = Condition(
    lambda job: NO_IMAGE.holds(job) or (job.family == "SAC" and job.has_box_actions),
    NO_IMAGE.reason,
)
RECURRENT = Condition(
    lambda job: job.model.get("use_lstm") or not job.has_default_network,
    "it applies only with `use_lstm`",
)
ACTION_CRITIC = Condition(
    lambda job: job.family == "SAC" and job.has_box_actions,
    "only the critics of SAC, TD3, DDPG and CQL on real-valued actions have a fusionnet",
)
HEAD_LAYERNORM = Condition(
    lambda job: job.family not in ("DQN", "SAC"), "the heads of {name} have no layer norm"
)

# Evaluation, checkpoints and rollout workers.
EVALUATES = Condition(
    lambda job: job.evaluates, "there is no evaluation, since `evaluation_interval` is not set"
)
EVALUATION_RUNNERS = Condition(
    lambda job: job.has_evaluation_runners,
    "it applies only when `evaluation_num_env_runners` is above 0",
)
EXPLORES_IN_EVALUATION = Condition(
    lambda job: job.explores_in_evaluation, "evaluation does not explore"
)
PLAYS_OR_EVALUATES = Condition(
    lambda job: job.evaluates or not job.plan.algorithm.learns_from_logged_data,
    "{name} learns from logged data, and plays no episodes",
)
REQUIRES = Condition(
    lambda job: job.plan.launcher.has_requirements,
    "the model is tested only with `required_reward` or `must_beat`",
)
RANKS = Condition(lambda job: job.plan.score, "no `checkpoint_score_attr` is set")
OFF_POLICY = Condition(
    lambda job: job.family != "PPO", "{name} uses only its current policy's steps"
)
PPO = Condition(lambda job: job.algorithm == "PPO", "{name} does not use it")
ON_POLICY = Condition(
    lambda job: job.algorithm in ("PPO", "A2C", "PG", "ACER"), "{name} does not use it"
)
