"""Holds a job's published model to `required_reward` and `must_beat`."""

from __future__ import annotations

import contextlib
import functools
import statistics
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from ray.rllib.env.env_context import EnvContext

from sagemaker_rl.algorithms.rllib import scripted
from sagemaker_rl.config.schema import EVALUATION
from sagemaker_rl.envs.adapter import AgentSpaces, EnvAdapter
from sagemaker_rl.errors import SageMakerRLError, UserError
from sagemaker_rl.evaluation.baseline import RANDOM, Baseline, find_baseline
from sagemaker_rl.evaluation.episodes import Episode, EpisodePlayer, Series
from sagemaker_rl.evaluation.lineup import Lineup
from sagemaker_rl.evaluation.progress import Progress
from sagemaker_rl.evaluation.results import Comparison
from sagemaker_rl.job import diagnosis, files
from sagemaker_rl.job.deadline import deadline
from sagemaker_rl.job.exit_codes import exit_code
from sagemaker_rl.job.intervals import interval_of_mean
from sagemaker_rl.model.loading import load_model
from sagemaker_rl.model.manifest import MANIFEST
from sagemaker_rl.training.prepare.trial_spec import TrialSpec
from sagemaker_rl.training.workspace import Workspace

DEFAULT_EPISODES = 100
_MISSED = "The model misses a requirement."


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

    def test_published_model(self) -> None:
        model_dir = self._workspace.job.model_dir
        kept = f"The model is kept in {model_dir}."
        print(f"Testing the published model on {self._count:,} episodes.", flush=True)
        try:
            episodes, comparison = self._play_both(model_dir)
        except Exception as error:
            raise SageMakerRLError(
                f"The published model could not be tested. {diagnosis.report(error)}\n\n{kept}"
            ) from None
        verdicts = list(self._verdicts(episodes, comparison))
        missed = [sentence for is_met, sentence in verdicts if not is_met]
        sentences = [sentence for _, sentence in verdicts]
        self._workspace.event_log.note(
            "tested", passed=not missed, text=" ".join(sentences), **_figures(episodes, comparison)
        )
        print(*sentences, sep="\n", flush=True)
        _note_in_manifest(model_dir, missed)
        if missed:
            raise SageMakerRLError(" ".join([_MISSED, *missed, kept]))

    def rule_of(self, policy: str, agent: AgentSpaces | None) -> scripted.Rule:
        design = self._spec.policies[policy]
        return scripted.Rule(design.custom_spec, agent or design.encoding.agent)

    def _play_both(self, model_dir: Path) -> tuple[list[Episode], Comparison | None]:
        # Not a fresh seed, or starting the job again would be another try.
        seed = self._spec.plan.option("seed") or 0
        series = Series(self._make_env, Lineup(load_model(model_dir), script=self), seed)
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
            for index in range(self._count):
                if number := self._workspace.stop_signal.number:
                    print("The test was interrupted. The same command again repeats it.")
                    raise SystemExit(exit_code(number))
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
        settings = plan.config | plan.section(*EVALUATION)
        config = {**plan.config.get("env_config", {}), **settings.get("env_config", {})}
        return self._creator.make_adapter(EnvContext(config, 0), settings.get("horizon"))


def _note_in_manifest(model_dir: Path, missed: list[str]) -> None:
    """So that whoever serves the model is told. A later test replaces the verdict."""
    manifest = files.read_json_object(model_dir / MANIFEST)
    earlier = manifest.get("warnings", [])
    warnings = [warning for warning in earlier if not warning.startswith(_MISSED)]
    if missed:
        warnings.append(" ".join([_MISSED, *missed]))
    if warnings != earlier:
        files.write_json(model_dir / MANIFEST, manifest | {"warnings": warnings})


def _figures(episodes: list[Episode], comparison: Comparison | None) -> dict[str, object]:
    """For the report."""
    rewards = [episode.own_reward for episode in episodes]
    low, high = interval_of_mean(rewards) or (None, None)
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
