"""Holds a job's staged model to `required_reward` and `must_beat`."""

from __future__ import annotations

import contextlib
import functools
import statistics
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from ray.rllib.env.env_context import EnvContext

from sagemaker_rl.algorithms.rllib import scripted
from sagemaker_rl.config.schema import CONFIG, EVALUATION
from sagemaker_rl.envs.adapter import AgentSpaces, EnvAdapter
from sagemaker_rl.errors import UserError
from sagemaker_rl.evaluation.baseline import RANDOM, Baseline, find_baseline
from sagemaker_rl.evaluation.episodes import Episode, EpisodePlayer, Series
from sagemaker_rl.evaluation.lineup import Lineup
from sagemaker_rl.evaluation.progress import Progress
from sagemaker_rl.evaluation.results import Comparison, count_distinct
from sagemaker_rl.job import diagnosis
from sagemaker_rl.job.deadline import deadline
from sagemaker_rl.job.intervals import interval_of_mean
from sagemaker_rl.model.loading import Model
from sagemaker_rl.training.auto.rules import WHOLE_EPISODE_STEPS
from sagemaker_rl.training.prepare.trial_spec import TrialSpec
from sagemaker_rl.training.publishing.standing import MISSED, UNTESTED
from sagemaker_rl.training.workspace import Workspace

DEFAULT_EPISODES = 100


class _Interrupted(Exception):
    pass


class Requirements:
    def __init__(self, workspace: Workspace, spec: TrialSpec) -> None:
        assert spec.test_creator
        self._workspace = workspace
        self._spec = spec.algorithm_spec
        self._creator = spec.test_creator
        self._settings = spec.plan.launcher
        self._count = self._settings.test_episodes or DEFAULT_EPISODES

    def rehearse(self) -> None:
        """Before training: makes the env, and lets the baseline choose a first action."""
        with deadline("Trying the baseline and the test's env", self._settings.startup_timeout_s):
            baseline = self._baseline
            with contextlib.closing(self._make_env()) as adapter:
                step = adapter.reset(0)
                for agent in step.agents_to_act:
                    design = self._spec.networks.get(self._spec.agent_policies.get(agent, ""))
                    if baseline and design:
                        observation = step.observations[agent]
                        baseline.try_out(adapter, agent, design.served, observation)

    def test(self, model: Model) -> str | None:
        """Says why the model does not pass, if it does not."""
        print(f"Testing the model on {self._count:,} episodes.", flush=True)
        try:
            episodes, comparison = self._play_both(model)
        except _Interrupted:
            return f"{UNTESTED}, since the test was interrupted."
        except Exception as error:
            print(diagnosis.report(error), flush=True)
            return f"{UNTESTED}. {diagnosis.headline(error)}"
        verdicts = list(self._verdicts(episodes, comparison))
        missed = [sentence for is_met, sentence in verdicts if not is_met]
        sentences = [sentence for _, sentence in verdicts]
        self._workspace.event_log.note(
            "tested", passed=not missed, text=" ".join(sentences), **_figures(episodes, comparison)
        )
        print(*sentences, sep="\n", flush=True)
        return " ".join([MISSED, *missed]) if missed else None

    def rule_of(self, policy: str, agent: AgentSpaces | None) -> scripted.Rule:
        design = self._spec.policies[policy]
        return scripted.Rule(design.custom_spec, agent or design.encoding.agent)

    def _play_both(self, model: Model) -> tuple[list[Episode], Comparison | None]:
        # Not a fresh seed, or starting the job again would be another try.
        seed = self._spec.plan.option("seed") or 0
        series = Series(self._make_env, Lineup(model, script=self), seed)
        progress = Progress(self._count * (2 if self._baseline else 1))
        episodes = self._play(series, progress)
        if not (baseline := self._baseline):
            return episodes, None
        others = self._play(replace(series, lineup=baseline.in_place_of(series.lineup)), progress)
        return episodes, Comparison.of(baseline.name, episodes, others)

    def _verdicts(
        self, episodes: list[Episode], comparison: Comparison | None
    ) -> Iterator[tuple[bool, str]]:
        """For each requirement, whether it is met, and a sentence that says so."""
        if (required := self._settings.required_reward) is not None:
            mean = statistics.fmean(episode.own_reward for episode in episodes)
            word = "reaches" if mean >= required else "is below"
            sentence = f"The mean reward is {mean:.7g}, which {word} the required {required:.7g}."
            yield mean >= required, sentence
        if comparison:
            yield comparison.is_beaten, comparison.sentence()

    def _play(self, series: Series, progress: Progress) -> list[Episode]:
        episodes = []
        with deadline("Making the env", self._settings.startup_timeout_s):
            player = EpisodePlayer(series)
        with contextlib.closing(player):
            # Episode 0 has the seed of training's first episode.
            for index in range(1, self._count + 1):
                if self._workspace.stop_signal.number:
                    raise _Interrupted
                with deadline("An episode", self._settings.stall_timeout_s):
                    episodes.append(player.play(index))
                progress.count_episode()
        return episodes

    @functools.cached_property
    def _baseline(self) -> Baseline | None:
        choice = self._settings.must_beat
        job = self._workspace.job
        if isinstance(choice, str) and choice != RANDOM and (job.caller_dir / choice).exists():
            choice = str(job.caller_dir / choice)
        if isinstance(choice, str) and Path(choice).resolve() == job.model_dir.resolve():
            raise UserError(
                "`must_beat` names this job's own model folder, which the new model replaces. "
                "Copy the model elsewhere, and name the copy."
            )
        return None if choice is None else find_baseline(choice)

    def _make_env(self) -> EnvAdapter:
        """That of `evaluation_config`, which may hold data that training never saw."""
        plan = self._spec.plan
        config = {
            **plan.section(*CONFIG, "env_config"),
            **plan.section(*EVALUATION, "env_config"),
            **(self._settings.test_env_config or {}),
        }
        horizon = plan.get(*EVALUATION, "horizon", default=plan.option("horizon"))
        cut = plan.settings.get((*EVALUATION, "horizon"))
        if cut and cut.is_by_auto:  # It saves steps in training, and is no part of the problem.
            horizon = max(horizon, WHOLE_EPISODE_STEPS)
        return self._creator.make_adapter(EnvContext(config, 0), horizon)


def _figures(episodes: list[Episode], comparison: Comparison | None) -> dict[str, object]:
    """For the report."""
    rewards = [episode.own_reward for episode in episodes]
    low, high = interval_of_mean(rewards, count_distinct(episodes)) or (None, None)
    figures: dict[str, object] = {
        "mean_reward": statistics.fmean(rewards),
        "low": low,
        "high": high,
    }
    if comparison:
        difference = statistics.fmean(comparison.differences)
        figures |= {
            "baseline": comparison.name,
            "baseline_reward": statistics.fmean(rewards) - difference,
            "difference": difference,
        }
    return figures
