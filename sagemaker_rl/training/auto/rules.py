"""The rules by which `auto` chooses. None looks at the env's name or at the size of its numbers."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from sagemaker_rl.config.plan import Plan
from sagemaker_rl.config.schema import CONFIG, MODEL, TRAINING, Path
from sagemaker_rl.envs.observation_encoding import ObservationEncoding, Style, is_one_hot
from sagemaker_rl.model.actions import action_parts
from sagemaker_rl.model.spaces import Leaf
from sagemaker_rl.training.auto.random_play import RandomPlay
from sagemaker_rl.training.prepare.reward_checks import has_goals
from sagemaker_rl.training.search.scheduling import ASHA_PARTS

_ASSUMED_BUDGET = 200_000
_SMALL_BUDGET = 100_000
_MOST_UPDATES = 25_000
"""Of an algorithm with replay, up to a budget of ten times as many steps."""
WHOLE_EPISODE_STEPS = 10_000
"""Where an episode that only a failure would end counts as whole."""
_HORIZON = 1000
_EVALUATION_SHARE = 2
"""An evaluation takes at most so many times the steps of its iteration."""
_EPISODES, _FEWEST_EPISODES = 10, 4
_MOST_COPIES = 64


@dataclass(frozen=True)
class Choice:
    path: Path
    value: Any
    reason: str


def _config(reason: str, **values: Any) -> list[Choice]:
    return [Choice((*CONFIG, key.rstrip("_")), value, reason) for key, value in values.items()]


def _model(reason: str, **values: Any) -> list[Choice]:
    return [Choice((*MODEL, key), value, reason) for key, value in values.items()]


def _within(value: float, low: float, high: float) -> int:
    return round(min(max(value, low), high))


def algorithms(plan: Plan, play: RandomPlay) -> Iterator[Choice]:
    """Those that suit, the best first. `plan` has what the user gave."""
    path = (*TRAINING, "run")
    actions = [agent.action for agent in play.agents]
    kinds = {action.kind if isinstance(action, Leaf) else None for action in actions}
    parts = [part for action in actions for part in action_parts(action, True, True)]
    is_bounded = kinds == {"box"} and all(part.is_rescaled and part.leaf.is_float for part in parts)
    has_memory = plan.get(*MODEL, "use_lstm")
    takes_sac = is_bounded and not has_memory and not _has_own_model(plan)
    if _takes_hindsight(plan, play) and (takes_sac or kinds == {"discrete"}):
        yield Choice(path, "SAC" if takes_sac else "DQN", "goals can be relabelled in replay")
    if takes_sac and _budget(plan, play) <= _SMALL_BUDGET and not _sees_images(play):
        yield Choice(path, "SAC", "the actions are real numbers, and the steps are few")
    yield Choice(path, "PPO", "it is the most robust for these spaces and this budget")
    if takes_sac or kinds == {"discrete"}:
        yield Choice(path, "SAC" if takes_sac else "DQN", "it takes the settings that were given")


def settings(plan: Plan, play: RandomPlay) -> list[Choice]:
    """`plan` has the chosen algorithm, and what the user gave."""
    budget = _budget(plan, play)
    learning = _ppo if plan.algorithm.family == "PPO" else _with_replay
    return [
        *_normalisation(plan, play),
        *_horizon(plan, play, budget),
        *_network(plan, play),
        *learning(plan, play, budget),
        *_evaluation(plan, play, budget),
    ]


def _budget(plan: Plan, play: RandomPlay) -> int:
    limits = plan.limits
    steps = min(
        limits.get("timesteps_total", math.inf),
        limits.get("episodes_total", math.inf) * _trained_length(plan, play),
    )
    return _ASSUMED_BUDGET if steps == math.inf else math.ceil(steps)


def _trained_length(plan: Plan, play: RandomPlay) -> float:
    """Where a random policy's episodes end by chance, a good one's may be far longer."""
    if play.is_endless:
        return _HORIZON
    length = play.episode_length * (1 if play.has_fixed_length else 10)
    return min(length, _step_limit(plan, play))


def _step_limit(plan: Plan, play: RandomPlay) -> float:
    return min(plan.option("horizon") or math.inf, play.step_limit or math.inf)


def _ends_by_chance(play: RandomPlay) -> bool:
    return not play.has_fixed_length and not play.is_endless


def _encodings(play: RandomPlay) -> list[ObservationEncoding]:
    return [ObservationEncoding(agent, Style.DEFAULT) for agent in play.agents]


def _sees_images(play: RandomPlay) -> bool:
    return any(slot.image for encoding in _encodings(play) for slot in encoding.slots)


def _has_own_model(plan: Plan) -> bool:
    return bool(plan.get(*MODEL, "custom_model") or plan.get(*CONFIG, "rl_module_spec"))


def _takes_hindsight(plan: Plan, play: RandomPlay) -> bool:
    is_possible = not play.probe.is_multi_agent and not plan.get(*MODEL, "use_lstm")
    is_possible &= not play.has_one_copy  # Relabelling takes a copy of its own.
    return is_possible and play.judges_goals and has_goals(play.agents[0])


def _normalisation(plan: Plan, play: RandomPlay) -> Iterator[Choice]:
    yield from _config("rewards in any unit learn alike", normalize_rewards=True)
    encodings = _encodings(play)
    has_numbers = any(
        not is_one_hot(leaf) and leaf.kind != "multi_binary" and index != encoding.mask_index
        for encoding in encodings
        for index, leaf in enumerate(encoding.leaves)
    )
    has_pixels = any(slot.is_pixels and slot.image for own in encodings for slot in own.slots)
    is_one_box = all(isinstance(agent.observation, Leaf) for agent in play.agents)
    if has_numbers and not has_pixels and (is_one_box or not _has_own_model(plan)):
        reason = "observations in any unit learn alike"
        yield from _config(reason, observation_filter="MeanStdFilter")


def _horizon(plan: Plan, play: RandomPlay, budget: int) -> Iterator[Choice]:
    if play.is_endless and not play.probe.vector_size:
        reason = f"no episode ended in {play.steps:,} random steps"
        yield from _config(reason, horizon=_HORIZON)
    is_long = max(play.episode_lengths, default=0) > max(_HORIZON, budget / _MOST_COPIES)
    if is_long and not play.probe.vector_size and not plan.launcher.uses_rollout_workers:
        reason = "several copies of the env would each see few episodes to their end"
        yield from _config(reason, num_env_runners=0, num_envs_per_env_runner=1)
    if play.is_sparse:
        reach = _within(2 * play.episode_length, 50, 1000)
        reason = "rewards are rare, so they must reach far back"
        yield from _config(reason, gamma=round(1 - 1 / reach, 4))
    elif _ends_by_chance(play):
        yield from _config("an episode's end may have distant causes", gamma=0.99)
    else:
        yield from _config("most steps are rewarded", gamma=0.98)


def _network(plan: Plan, play: RandomPlay) -> Iterator[Choice]:
    if _has_own_model(plan):
        return
    if _sees_images(play):
        yield from _model("it follows the convolutions", head_fcnet_hiddens=[256])
    elif not plan.get(*MODEL, "encoder"):
        inputs = max(sum(math.prod(slot.shape) for slot in own.slots) for own in _encodings(play))
        width = 64 if inputs <= 16 else 128 if inputs <= 64 else 256
        yield from _model(f"the network has {inputs:,} input(s)", fcnet_hiddens=[width, width])
        if plan.algorithm.family != "PPO":
            yield from _model(f"usual for {plan.algorithm.name}", fcnet_activation="relu")


def _falling(plan: Plan, first: float, last: float, budget: int) -> Any:
    """With no budget of steps, there is no end to fall towards."""
    return [[0, first], [budget, last]] if "timesteps_total" in plan.limits else first


def _ppo(plan: Plan, play: RandomPlay, budget: int) -> Iterator[Choice]:
    batch = _given_batch(plan) or 2 ** _within(math.log2(budget / 100), 8, 13)
    batch = max(batch, _given(plan, "minibatch_size") or 0)
    if not _given_batch(plan):
        reason = f"the budget is {math.ceil(budget / batch):,} such batch(es)"
        yield from _config(reason, train_batch_size=batch)
    minibatch = min(batch, max(64, batch // 8))
    yield from _config("it suits the batch", minibatch_size=minibatch)
    is_heavy = _sees_images(play)
    yield from _config("it suits the network", num_epochs=4 if is_heavy else 10)
    rate = 3e-4 if is_heavy else 1e-3
    yield from _config(
        "large steps early, and small ones late", lr=_falling(plan, rate, rate / 20, budget)
    )
    yield from _config("as in the paper", clip_param=0.2, use_kl_loss=False, vf_loss_coeff=0.5)
    yield from _config("the rewards are normalised", vf_clip_param=1e6, grad_clip=0.5)
    if play.is_sparse:
        yield from _config("rewards are rare, so they must reach far back", lambda_=0.95)
    elif _ends_by_chance(play):
        yield from _config("an episode's end may have distant causes", lambda_=0.95)
    else:
        yield from _config("the critic soon takes over from noisy rewards", lambda_=0.8)
    parts = [part for agent in play.agents for part in action_parts(agent.action, True, True)]
    if all(part.is_choice for part in parts):
        reason = "it explores early, and settles late"
        yield from _config(reason, entropy_coeff=_falling(plan, 0.01, 0.0, budget))
    elif not _has_own_model(plan):
        yield from _model("the noise shrinks alike in all states", free_log_std=True)


def _with_replay(plan: Plan, play: RandomPlay, budget: int) -> Iterator[Choice]:
    name = plan.algorithm.name
    if _takes_hindsight(plan, play) and plan.option("n_step") == 1:
        yield from _config("the env has goals and `compute_reward`", hindsight_replay=True)
    if not _given_batch(plan):
        yield from _config(f"usual for {name}", train_batch_size=128)
    yield from _config(
        "it suits the budget",
        rollout_fragment_length=_within(math.ceil(budget / _MOST_UPDATES), 1, 10),
        num_steps_sampled_before_learning_starts=_within(budget / 20, 100, 5000),
    )
    capacity = _within(budget, 10_000, 50_000 if _sees_images(play) else 1_000_000)
    replay = {"type": "EpisodeReplayBuffer", "capacity": capacity}
    for key, value in replay.items():
        yield Choice((*CONFIG, "replay_buffer_config", key), value, "it suits the budget")
    rate = _falling(plan, 1e-3, 1e-4, budget)
    reason = "large steps early, and small ones late"
    if name == "SAC":
        yield from _config(reason, actor_lr=rate, critic_lr=rate)
        yield from _config("the rewards are normalised", initial_alpha=0.1, alpha_lr=1e-3)
        yield from _config(f"usual for {name}", tau=0.01)
    else:
        yield from _config(reason, lr=rate)
        yield from _config(f"usual for {name}", target_network_update_freq=0, tau=0.02)
        schedule = [[0, 1.0], [max(1, budget // 5), 0.1]]
        yield from _config("it explores most in the first fifth of the budget", epsilon=schedule)


def _evaluation(plan: Plan, play: RandomPlay, budget: int) -> Iterator[Choice]:
    """Each iteration is evaluated, so the last one is too, wherever the job stops."""
    knows_ends = bool(play.episode_lengths) or play.is_endless
    has_step_budget = "timesteps_total" in plan.limits
    # A trial is judged only when an iteration ends, so that must not be just short of a rung.
    is_judged = plan.get(*TRAINING, "scheduler") == "asha"
    part = math.ceil(budget / ASHA_PARTS) if is_judged else budget / 10
    steps = _within(part, 256, 50_000) if has_step_budget else 4096
    yield from _config("it suits the budget", min_sample_timesteps_per_iteration=steps)
    is_off = plan.is_set_by_user(*CONFIG, "evaluation_interval") and not plan.option(
        "evaluation_interval"
    )
    if play.has_one_copy:
        yield from _config("the env can be made only once", num_env_runners=0)
    # The sum over rivals may fall as they get better.
    is_of_use = play.is_one_team or _asks_for_evaluation(plan)
    if is_off or play.has_one_copy or not knows_ends or not is_of_use:
        return
    allowed = _EVALUATION_SHARE * steps
    limit = _step_limit(plan, play)
    episodes = _EPISODES
    if limit < math.inf and _ends_by_chance(play):
        episodes = min(_EPISODES, int(allowed // limit))
    if episodes < _FEWEST_EPISODES or episodes * _trained_length(plan, play) > allowed:
        return
    reason = "the best policy is published, judged on the same episodes each time"
    yield from _config(
        reason, evaluation_interval=1, evaluation_seed=0, evaluation_duration=episodes
    )
    is_own = plan.option("custom_evaluation_function")
    if play.is_one_team and not is_own and not plan.tests_on_evaluation_data:
        yield Choice((*TRAINING, "checkpoint_score_attr"), "evaluation_return_mean", reason)
    if _ends_by_chance(play) and limit == math.inf:
        path = (*CONFIG, "evaluation_config", "horizon")
        reason = "a policy that does not explore may never end an episode"
        # Whoever asks for evaluation needs whole episodes.
        whole = max(WHOLE_EPISODE_STEPS, 10 * max(play.episode_lengths))
        yield Choice(path, whole if _asks_for_evaluation(plan) else allowed // episodes, reason)


def _asks_for_evaluation(plan: Plan) -> bool:
    is_set = _given(plan, "evaluation_interval") or _given(plan, "evaluation_duration")
    return bool(is_set) or any(key.startswith("evaluation") for key in plan.result_keys)


def _given(plan: Plan, key: str) -> Any:
    return plan.get(*CONFIG, key) if plan.is_set_by_user(*CONFIG, key) else None


def _given_batch(plan: Plan) -> int | None:
    size: int | None = _given(plan, "train_batch_size_per_learner") or _given(
        plan, "train_batch_size"
    )
    return size
