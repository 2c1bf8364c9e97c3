"""The classes of `rl_coach` that presets use, which only hold values."""

from __future__ import annotations

import copy
import enum
import math
from collections.abc import Iterator
from typing import Any, ClassVar

BY_NAME: dict[str, Any] = {}
"""All that a preset may import."""


class Parameters:
    """Remembers which values were given and which were read, so that none is lost in silence."""

    defaults: ClassVar[dict[str, Any]] = {}
    """In the order of the arguments."""

    def __init__(self, *values: Any, **named: Any) -> None:
        named |= zip(self.defaults, values, strict=False)
        vars(self).update(_values=copy.deepcopy(self.defaults) | named, _unread=set(named))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self._values:
            raise AttributeError(f"{type(self).__name__} has no parameter '{name}'")
        self._read_or_given(name, is_given=False)
        return self._values[name]

    def __setattr__(self, name: str, value: Any) -> None:
        self._values[name] = value
        self._read_or_given(name, is_given=True)

    def _read_or_given(self, name: str, is_given: bool) -> None:
        if is_given:
            self._unread.add(name)
        elif Reading.is_on:
            self._unread.discard(name)


class Reading:
    is_on = False
    """Only the translation's reads count, and not a preset's own."""


def kind(value: object) -> str:
    """The name of the Coach class that it is of, or that its own class derives from."""
    return next((own.__name__ for own in type(value).__mro__ if own.__name__ in BY_NAME), "")


def unread(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Each value that was given and not read, with its dotted path."""
    if isinstance(value, Parameters):
        for name, child in value._values.items():
            if name in value._unread:
                yield f"{path}{name}", child
            else:
                yield from unread(child, f"{path}{name}.")
    elif isinstance(value, dict | list | tuple):
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield from unread(child, f"{path}{key}.")


def as_default(value: Any) -> Any:
    """Marks a value, and all inside it, as Coach's own and not the preset's."""
    if isinstance(value, Parameters):
        value._unread.clear()
        as_default(value._values)
    elif isinstance(value, dict | list | tuple):
        for child in value.values() if isinstance(value, dict) else value:
            as_default(child)
    return value


def holder(name: str, base: type[Parameters] = Parameters, /, **defaults: Any) -> Any:
    """Defines a class with these values beside those of its base."""
    attributes = {"defaults": base.defaults | as_default(defaults), "__module__": __name__}
    BY_NAME[name] = type(name, (base,), attributes)
    return BY_NAME[name]


def _choices(name: str, members: str) -> Any:
    BY_NAME[name] = enum.Enum(name, {own: own for own in members.split()})
    return BY_NAME[name]


def _marks(names: str) -> None:
    for name in names.split():
        holder(name)


EmbedderScheme = _choices("EmbedderScheme", "Empty Shallow Medium Deep")
MiddlewareScheme = _choices("MiddlewareScheme", "Empty Shallow Medium Deep")
Granularity = _choices("MemoryGranularity", "Transitions Episodes")
Clipping = _choices("GradientClippingMethod", "ClipByGlobalNorm ClipByNorm ClipByValue")
Rescaler = _choices(
    "PolicyGradientRescaler",
    "TOTAL_RETURN FUTURE_RETURN FUTURE_RETURN_NORMALIZED_BY_EPISODE "
    "FUTURE_RETURN_NORMALIZED_BY_TIMESTEP Q_VALUE A_VALUE TD_RESIDUAL DISCOUNTED_TD_RESIDUAL GAE",
)
_choices("Frameworks", "tensorflow mxnet")
_choices("RunPhase", "HEATUP TRAIN TEST UNDEFINED")
_choices("DistributedCoachSynchronizationType", "SYNC ASYNC")
_choices("ObservationSpaceType", "Tensor Image Vector")

_Steps = holder("StepMethod", num_steps=0)
Steps = holder("EnvironmentSteps", _Steps)
Episodes = holder("EnvironmentEpisodes", _Steps)
TrainingSteps = holder("TrainingSteps", _Steps)
holder("Frames", _Steps)
holder("Time", _Steps)

Constant = holder("ConstantSchedule", initial_value=0)
Linear = holder("LinearSchedule", initial_value=0, final_value=0, decay_steps=1)
holder("PieceWiseSchedule", schedules=[])
holder("ExponentialSchedule", initial_value=0, final_value=0, decay_coefficient=1)

Dense = holder("Dense", units=0)
Conv2d = holder("Conv2d", num_filters=0, kernel_size=1, strides=1)
holder("BatchnormActivationDropout", batchnorm=False, activation_function=None, dropout_rate=0)
_Stack = holder(
    "NetworkComponentParameters",
    activation_function="relu",
    scheme=EmbedderScheme.Medium,
    batchnorm=False,
    dropout_rate=0.0,
)
Embedder = holder("InputEmbedderParameters", _Stack)
Middleware = holder("FCMiddlewareParameters", _Stack, scheme=MiddlewareScheme.Medium)
holder("LSTMMiddlewareParameters", Middleware, number_of_lstm_cells=256)
_Head = holder("HeadParameters", activation_function="relu", loss_weight=1.0)
for _name in ("Q", "DuelingQ", "V", "Policy", "PPO", "Classification"):
    holder(f"{_name}HeadParameters", _Head)
holder("SACQHeadParameters", _Head, network_layers_sizes=(256, 256))

EGreedy = holder(
    "EGreedyParameters", epsilon_schedule=Linear(0.5, 0.01, 50_000), evaluation_epsilon=0.05
)
Noise = holder(
    "AdditiveNoiseParameters",
    noise_schedule=Linear(0.1, 0.1, 50_000),
    noise_as_percentage_from_action_space=True,
)
OuProcess = holder("OUProcessParameters", theta=0.15, sigma=0.2)
holder("BoltzmannParameters", temperature_schedule=Constant(1))
holder("ParameterNoiseParameters", agent_params=None)
_marks("CategoricalParameters ContinuousEntropyParameters GreedyParameters")

Replay = holder(
    "ExperienceReplayParameters",
    max_size=(Granularity.Transitions, 1_000_000),
    load_memory_from_file_path=None,
)
holder("EpisodicExperienceReplayParameters", Replay)
Prioritised = holder("PrioritizedExperienceReplayParameters", Replay, alpha=0.6, beta=Constant(0.4))
holder("CsvDataset", filepath="", is_episodic=True)
holder("KNNParameters")
holder("NNImitationModelParameters", mask_out_actions_threshold=0.35)

holder("RewardRescaleFilter", rescale_factor=1.0)
holder("RewardClippingFilter", clipping_low=-math.inf, clipping_high=math.inf)
holder("RewardNormalizationFilter", clip_min=-5.0, clip_max=5.0)
holder("ObservationNormalizationFilter", clip_min=-5.0, clip_max=5.0, name="")
holder("ObservationStackingFilter", stack_size=1)
holder("ObservationRescaleToSizeFilter", output_observation_space=None)
holder("ObservationToUInt8Filter", input_low=0, input_high=255)
holder("SelectedPhaseOnlyDumpFilter", run_phases=None)
_marks("ObservationRGBToYFilter NoOutputFilter MaxDumpFilter AlwaysDumpFilter")

for _name in ("Vector", "Image", "Tensor", ""):
    holder(f"{_name}ObservationSpace", shape=None, high=math.inf, low=-math.inf)
holder("StateSpace", sub_spaces={})
holder("RewardSpace", shape=1)
holder("DiscreteActionSpace", num_actions=0)
holder("BoxActionSpace", shape=1, low=-math.inf, high=math.inf)
holder("SpacesDefinition", state=None, goal=None, action=None, reward=None)


class InputFilter(Parameters):
    defaults: ClassVar[dict[str, Any]] = {"observation_filters": {}, "reward_filters": {}}

    def add_observation_filter(self, observation_name: str, filter_name: str, filter: Any) -> None:
        self.observation_filters.setdefault(observation_name, {})[filter_name] = filter

    def add_reward_filter(self, filter_name: str, filter: Any) -> None:
        self.reward_filters[filter_name] = filter


class SingleLevelSelection(Parameters):
    defaults: ClassVar[dict[str, Any]] = {"levels": {}, "selected_level": None}

    def select(self, level: str) -> None:
        self.selected_level = level


BY_NAME |= {own.__name__: own for own in (InputFilter, SingleLevelSelection)}
holder("NoInputFilter", InputFilter)

_Gym = holder(
    "GymEnvironmentParameters",
    level=None,
    frame_skip=4,
    seed=None,
    additional_simulator_parameters={},
    default_input_filter=None,
)
holder("GymVectorEnvironment", _Gym, frame_skip=1)
holder("Atari", _Gym)

Visualization = holder("VisualizationParameters", dump_gifs=False, dump_mp4=False, dump_csv=True)
Validation = holder("PresetValidationParameters")
holder("TaskParameters", checkpoint_restore_path=None)
Schedule = holder(
    "ScheduleParameters",
    improve_steps=None,
    steps_between_evaluation_periods=None,
    evaluation_steps=None,
    heatup_steps=None,
)
_FOR_EVER = TrainingSteps(10**10)
holder(
    "SimpleSchedule",
    Schedule,
    improve_steps=_FOR_EVER,
    steps_between_evaluation_periods=Episodes(50),
    evaluation_steps=Episodes(5),
)
holder("SimpleScheduleWithoutEvaluation", Schedule, improve_steps=_FOR_EVER)
BY_NAME["atari_schedule"] = Schedule(
    Steps(50_000_000), Steps(250_000), Steps(135_000), Steps(50_000)
)


class _Levels(dict[str, str]):
    """From a level's name, such as `half_cheetah`, to its env's id."""

    def __init__(self, suffix: str = "") -> None:
        super().__init__()
        self._suffix = suffix

    def __missing__(self, level: str) -> str:
        return "".join(map(str.capitalize, level.split("_"))) + self._suffix


BY_NAME |= {
    "mujoco_v2": _Levels("-v2"),
    "atari_deterministic_v4": _Levels("Deterministic-v4"),
    "atari_no_frameskip_v4": _Levels("NoFrameskip-v4"),
}


class BasicRLGraphManager(Parameters):
    defaults: ClassVar[dict[str, Any]] = {
        "agent_params": None,
        "env_params": None,
        "schedule_params": Schedule(),
        "vis_params": Visualization(),
        "preset_validation_params": Validation(),
    }

    def __init__(self, *values: Any, **named: Any) -> None:
        """Hyperparameters address the schedule's values as the manager's own."""
        super().__init__(*values, **named)
        schedule = self._values.pop("schedule_params")
        self._values.update(schedule._values)
        self._unread.update(schedule._unread - Schedule.defaults.keys())
        self._values["visualization_parameters"] = self._values.pop("vis_params")
        self._unread.intersection_update(self._values.keys() - self.defaults.keys())


class BatchRLGraphManager(BasicRLGraphManager):
    defaults: ClassVar[dict[str, Any]] = BasicRLGraphManager.defaults | {
        "spaces_definition": None,
        "train_to_eval_ratio": 0.8,
        "experience_generating_agent_params": None,
        "experience_generating_schedule_params": None,
    }


BY_NAME |= {own.__name__: own for own in (BasicRLGraphManager, BatchRLGraphManager)}
