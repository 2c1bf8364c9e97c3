"""Changes each setting in turn, and looks for a change in seeded training, a notice or a refusal.

The settings come from the schema, so a new one fails here until it is declared, and has a line in
setting_changes.py.
"""

import contextlib
import functools
import re
from dataclasses import dataclass
from pathlib import Path

import jobs
import numpy as np
import pytest
import ray.rllib
import setting_changes as changes
import torch
from bench import learner_of
from logged_toys import record_noise
from ray.rllib.algorithms.impala.impala_learner import IMPALALearner
from ray.rllib.core.learner.learner import Learner
from setting_changes import CALLS, SCENES, Scene, Toy

from sagemaker_rl.algorithms.rllib import algorithm_settings
from sagemaker_rl.algorithms.rllib.to_rllib_config import build_config
from sagemaker_rl.config import declarations, schema
from sagemaker_rl.config.legacy_keys import rules_for
from sagemaker_rl.config.placement import Placement
from sagemaker_rl.config.plan import nest
from sagemaker_rl.config.schema import CONFIG, LAUNCHER, MODEL, REPLAY, TRAINING
from sagemaker_rl.errors import UserError
from sagemaker_rl.training.hosts import resources
from sagemaker_rl.training.hosts.room import Room
from sagemaker_rl.training.prepare import preflight
from sagemaker_rl.training.prepare.experiment_dict import make_plan
from sagemaker_rl.training.trials.trainer import Trainer

# What only a whole job shows, and the file whose tests set it.
COVERED_BY = {
    **dict.fromkeys(
        ("launcher.checkpoint_interval_s", "training.num_samples", "monitor"),
        "test_stop_and_resume.py",
    ),
    **dict.fromkeys(("launcher.max_restarts", "launcher.stall_timeout_s"), "test_faults.py"),
    "launcher.startup_timeout_s": "test_faults.py",
    **dict.fromkeys(("launcher.saved_model", "training.keep_checkpoints_num"), "test_jobs.py"),
    "training.checkpoint_freq": "test_jobs.py",
    **dict.fromkeys(
        (
            "launcher.required_reward",
            "launcher.must_beat",
            "launcher.test_episodes",
            "launcher.test_env_config",
        ),
        "test_requirements.py",
    ),
    **dict.fromkeys(
        ("launcher.mlflow_uri", "launcher.mlflow_experiment", "training.callbacks"),
        "test_tracking.py",
    ),
    "launcher.old_meanings": "test_old_meanings.py",
    **dict.fromkeys(
        (
            "reward_multiplier",
            "adam_options",
            "clip_param_schedule",
            "vf_clip_by",
            "train_batch_episodes",
        ),
        "test_learning_settings.py",
    ),
    **dict.fromkeys(("hindsight_replay", "hindsight_ratio"), "test_hindsight.py"),
    "env_wrappers": "test_wrappers.py",
    "preprocess": "test_preprocess.py",
    "use_action_mask": "test_masks.py",
    "evaluation_seed": "test_auto.py",
    **dict.fromkeys(
        ("training.scheduler", "training.time_budget_s", "training.max_concurrent_trials"),
        "test_scheduling.py",
    ),
    "training.search_alg": "test_suggestions.py",
    "launcher.fast": "test_fast_path.py",
    "gym_env_vectorize_mode": "test_vector_envs.py",
    "launcher.preset": "test_own_algorithms.py",
    **dict.fromkeys(("launcher.checkpoint_uri", "launcher.model_uri"), "test_s3.py"),
    **dict.fromkeys(
        ("launcher.rollout_workers", "launcher.max_staleness_steps"), "test_rollout_training.py"
    ),
    **dict.fromkeys(("launcher.redis_url", "launcher.policy_store"), "test_rollout_jobs.py"),
    **dict.fromkeys(
        ("training.run", "training.checkpoint_score_attr"), "test_settings_take_effect.py"
    ),
    "training.checkpoint_score_order": "test_setting_review.py",
    "training.restore": "test_checkpoints.py",
    **dict.fromkeys(("logged_data", "data_memory_mb"), "test_logged_training.py"),
    **dict.fromkeys(("logged_columns", "actions_in_input_normalized"), "test_training_on_logs.py"),
}

# Each of the others shares its runner and its training step with one of these.
_SAMPLERS = (
    "PPO",
    "RLlib's PPO",
    "DQN",
    "RLlib's DQN",
    "SAC",
    "RLlib's SAC",
    "IMPALA",
    "TD3",
    "BCQ",
)
_GROUPS = [
    (changes.OF_LEARNERS, tuple(SCENES)),
    (changes.OF_SAMPLING, _SAMPLERS),
    (changes.OF_NETWORKS, ("PPO", "DQN", "SAC")),
    (changes.OF_ALL, ("PPO", "BC")),
    (changes.UNREAD, ("PPO", "APPO")),
]
TRAINED = {key: (change, scenes) for table, scenes in _GROUPS for key, change in table.items()}
FOR_RLLIB = {
    key: (change, file)
    for file, table in changes.FOR_RLLIB.items()
    for key, change in table.items()
}


@functools.cache
def settings_of(run):
    """Every key that the algorithm takes under its own name.

    Those under `config` go without that prefix.
    """
    algorithm = algorithm_settings.find_algorithm(run)
    sections = {
        LAUNCHER: schema.LAUNCHER_KINDS,
        TRAINING: schema.TRAINING_KINDS,
        CONFIG: schema.config_kinds(algorithm),
        MODEL: schema.model_kinds(algorithm),
        REPLAY: schema.REPLAY_KINDS if "replay_buffer_config" in algorithm.defaults else {},
    }
    rules = rules_for(algorithm)
    taken = {*rules, *sections, *(path[:-1] for path in rules)}
    paths = [
        (*section, key)
        for section, keys in sections.items()
        for key in keys
        if (*section, key) not in taken
    ]
    return {".".join(path).removeprefix("training.config.") for path in paths}


def every_setting():
    return set().union(*map(settings_of, algorithm_settings.ALGORITHMS))


def test_every_setting_is_declared_and_every_declaration_is_a_setting():
    tables = {
        "launcher.": declarations.LAUNCHER,
        "training.": declarations.TRAINING,
        "": declarations.CONFIG,
        "model_config.": declarations.MODEL | declarations.CRITIC_MODEL,
        "replay_buffer_config.": declarations.REPLAY,
    }
    declared = {prefix + key for prefix, table in tables.items() for key in table}
    assert every_setting() == declared | {"evaluation_config"}
    assert set(declarations.IN_EVALUATION) <= declared


def test_every_setting_is_tried():
    assert every_setting() == {
        *TRAINED,
        *changes.OF_PLACEMENT,
        *FOR_RLLIB,
        *changes.RARE_CALLBACKS,
        *COVERED_BY,
    }
    for key, file in COVERED_BY.items():
        assert re.search(
            rf"\b{key.rpartition('.')[2]}\b", next(jobs.ROOT.glob(f"tests/*/{file}")).read_text()
        ), key


@dataclass
class Outcome:
    weights: np.ndarray
    figures: dict

    def is_like(self, other):
        same_shape = self.weights.shape == other.weights.shape
        return (
            same_shape
            and np.allclose(self.weights, other.weights, 0, 1e-6)
            and self.figures == other.figures
        )


class Laboratory:
    """Runs each distinct job once."""

    def __init__(self, folder):
        self._folder = folder
        self._specs = {}
        self._outcomes = {}
        self._logs = {
            real: str(record_noise(folder / f"log-{real}", functools.partial(Toy, {"real": real})))
            for real in (False, True)
        }

    def plan(self, scene, settings):
        settings = {"env": Toy, **scene.settings, **settings}
        settings.pop(changes.ITERATIONS, None)
        if "logged_data" in settings_of(scene.run):
            settings["logged_data"] = self._logs[settings.get("env_config.real", False)]
        config = nest((tuple(key.split(".")), value) for key, value in settings.items())
        return make_plan(
            {"training": {"run": scene.run, "config": config}, "launcher": {"fast": scene.fast}},
            {},
            2,
        )

    def spec(self, scene, settings):
        job = repr([scene, settings])
        if job not in self._specs:
            checks = preflight.Preflight(Room(2, 0), self._folder, self._folder)
            self._specs[job] = checks.check(0, self.plan(scene, settings), None)
        return self._specs[job]

    def changed(self, scene, key, change, beside):
        """`beside`, and the key with its new value."""
        value = change.value
        if callable(value) and not isinstance(value, type):
            plan = self.plan(scene, beside)
            section, _, name = key.rpartition(".")
            defaults = plan.algorithm.defaults.get(section) if section else plan.algorithm.defaults
            value = value(plan.get(*CONFIG, *key.split("."), default=defaults.get(name)))
        return {**beside, key: value}

    def train(self, scene, settings):
        job = repr([scene, settings])
        if job not in self._outcomes:
            self._outcomes[job] = self._train(
                self.spec(scene, settings), settings.get(changes.ITERATIONS, 1)
            )
        return self._outcomes[job]

    def _train(self, spec, iterations):
        CALLS.clear()
        trainer = Trainer(spec)
        try:
            for _ in range(iterations):
                result = trainer.iterate()
            policies = learner_of(trainer).module.values()
            weights = torch.cat(
                [part.detach().flatten() for policy in policies for part in policy.parameters()]
            )
        finally:
            trainer.algorithm.stop()
        row = trainer.row
        names = ("timesteps_total", "episode_reward_mean", "evaluation_return_mean", "estimates")
        figures = {name: row.get(name) for name in names}
        figures["calls"] = list(CALLS)
        figures["reported"] = {policy: sorted(losses) for policy, losses in row["learners"].items()}
        figures["has_usage"] = "perf" in result
        if spec.logged_data:
            figures["for_the_manifest"] = (
                spec.algorithm_spec.creator.name,
                spec.algorithm_spec.env_setup,
            )
        return Outcome(weights.numpy(), figures)

    def culprits(self, scene, settings):
        """Those of the settings that change training. One run shows that there are none."""
        before = self.train(scene, {})
        if self.train(scene, settings).is_like(before):
            return []
        alone = [
            key
            for key, value in settings.items()
            if not self.train(scene, {key: value}).is_like(before)
        ]
        return alone or list(settings)

    def verdict(self, scene, key, change, beside):
        try:
            settings = self.changed(scene, key, change, beside)
            if is_dropped(self.spec(scene, settings), key):
                return "notice"
        except UserError:
            return "refusal"
        # A job that leaves the fast path differs for that alone, so both of the pair take RLlib's.
        if not self.spec(scene, settings).algorithm_spec.is_fast:
            scene = Scene(scene.run, scene.settings, fast=False)
        return (
            "ignored"
            if self.train(scene, settings).is_like(self.train(scene, beside))
            else "change"
        )


def is_dropped(spec, key):
    pattern = re.compile(rf"Dropped \S*[.`]{key.rpartition('.')[2]}[.'`]")
    return any(map(pattern.match, spec.algorithm_spec.effective_plan.notices))


def update_at_once(learner, training_data, *, timesteps, return_state=False, **options):
    """APPO and IMPALA learn in a thread, which no seed can repeat."""
    options = {
        key: options[key] for key in ("num_epochs", "minibatch_size", "shuffle_batch_per_epoch")
    }
    results = Learner.update(learner, training_data=training_data, timesteps=timesteps, **options)
    return {
        **results,
        "_rl_module_state_after_update": learner.get_state(
            components="rl_module", inference_only=True
        ),
    }


@pytest.fixture(scope="module")
def laboratory(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        # The export takes longer than these runs.
        patch.setattr(preflight, "_rehearse_export", lambda *_: {})
        patch.setattr(IMPALALearner, "update", update_at_once)
        yield Laboratory(tmp_path_factory.mktemp("each_setting"))


@pytest.mark.slow
@pytest.mark.usefixtures("shared_ray")
@pytest.mark.parametrize("key", sorted(TRAINED))
def test_a_setting_changes_training_or_says_why_not(laboratory, key):
    change, names = TRAINED[key]
    verdicts = {}
    for name in (name for name in names if key in settings_of(SCENES[name].run)):
        verdicts[name] = laboratory.verdict(SCENES[name], key, change, change.beside)
    assert not [name for name, verdict in verdicts.items() if verdict == "ignored"]
    assert verdicts and ("change" in verdicts.values()) == (key not in changes.UNREAD), verdicts


@pytest.mark.slow
@pytest.mark.usefixtures("shared_ray")
@pytest.mark.parametrize("name", SCENES)
def test_a_setting_whose_feature_is_off_gets_a_notice_that_is_true(laboratory, name):
    """Those that get a notice go into one run together, which must repeat the run without them."""
    scene = SCENES[name]
    dropped = {}
    silent = []
    is_fast = laboratory.spec(scene, {}).algorithm_spec.is_fast
    keys = {key for key, (_, names) in TRAINED.items() if name in names} & settings_of(scene.run)
    for key in sorted(keys):
        change, _ = TRAINED[key]
        try:
            settings = laboratory.changed(scene, key, change, {})
            spec = laboratory.spec(scene, settings)
        except UserError:
            continue
        if not is_dropped(spec, key):
            needs_feature = change.beside and change.is_switch
            silent += (
                [key]
                if needs_feature and laboratory.verdict(scene, key, change, {}) == "ignored"
                else []
            )
        elif spec.algorithm_spec.is_fast == is_fast:
            dropped |= settings
    assert not silent
    assert not laboratory.culprits(scene, dropped)


@pytest.mark.slow
@pytest.mark.usefixtures("shared_ray")
def test_evaluation_reads_the_keys_that_it_is_declared_to_and_no_others(laboratory):
    scene = Scene("DQN", {**SCENES["DQN"].settings, "evaluation_interval": 1})
    dropped = {}
    for key in sorted(settings_of("DQN").intersection(TRAINED) - {"evaluation_config"}):
        change = changes.IN_EVALUATION.get(key, TRAINED[key][0])
        beside = change.beside if key in changes.IN_EVALUATION else {}
        settings = {
            **beside,
            f"evaluation_config.{key}": laboratory.changed(scene, key, change, beside)[key],
        }
        if key in changes.IN_EVALUATION:
            assert not is_dropped(laboratory.spec(scene, settings), key)
            assert not laboratory.train(scene, settings).is_like(laboratory.train(scene, beside)), (
                key
            )
            continue
        with contextlib.suppress(UserError):
            assert is_dropped(laboratory.spec(scene, settings), key), key
            dropped |= settings
    assert not laboratory.culprits(scene, dropped)


@pytest.mark.parametrize("key", changes.OF_PLACEMENT)
def test_a_setting_changes_what_is_asked_of_ray(laboratory, key):
    change = changes.OF_PLACEMENT[key]
    scene = SCENES["APPO"]
    pair = (change.beside, laboratory.changed(scene, key, change, change.beside))
    plans = [laboratory.plan(scene, settings) for settings in pair]
    before, after = (resources.resource_request(plan, Placement.asked_by(plan)) for plan in plans)
    assert (before.bundles, before.strategy) != (after.bundles, after.strategy)


@pytest.mark.parametrize("key", FOR_RLLIB)
def test_a_setting_reaches_the_part_of_rllib_that_reads_it(laboratory, key):
    change, file = FOR_RLLIB[key]
    scene = SCENES["APPO" if "appo" in file else "IMPALA"]
    pair = (change.beside, laboratory.changed(scene, key, change, change.beside))
    before, after = (
        build_config(laboratory.spec(scene, settings).algorithm_spec) for settings in pair
    )
    assert getattr(before, key) != getattr(after, key)
    assert re.search(
        rf"(config|self)\.{key}\b", (Path(ray.rllib.__file__).parent / file).read_text()
    )


@pytest.mark.parametrize("key", changes.RARE_CALLBACKS)
def test_a_rare_callback_is_called(laboratory, key):
    CALLS.clear()
    spec = laboratory.spec(SCENES["PPO"], {key: changes.note})
    getattr(build_config(spec.algorithm_spec).callbacks_class(), key.removeprefix("callbacks_"))(
        algorithm="it"
    )
    assert CALLS == ["called"]
