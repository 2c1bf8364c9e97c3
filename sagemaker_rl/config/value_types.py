"""Kinds of setting.

Each is a function that gives a value the setting's type, or raises `WrongValue`.
"""

from __future__ import annotations

import functools
import math
import numbers
import os
import re
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Annotated, Any

from pydantic import Field, TypeAdapter, ValidationError

from sagemaker_rl.config.decoding import decode, unquote
from sagemaker_rl.errors import nearest_name, suggestion

Kind = Callable[[Any], Any]
LARGEST = 1e30
"""The bound of a number that must be finite."""
_ACTIVATIONS = ("tanh", "relu", "elu", "silu", "swish", "linear")
_BUFFERS = ("EpisodeReplayBuffer", "PrioritizedEpisodeReplayBuffer")
_MAX_IMAGE_SIDE = 4096
_MAX_FRAMES = 1000
_STEP_SPELLINGS = dict.fromkeys(("gray", "grayscale", "greyscale"), "grey") | {
    "framestack": "frame_stack"
}
# The in-place functions of `torch.nn.init`.
_INITIALIZERS = (
    "uniform_",
    "normal_",
    "trunc_normal_",
    "constant_",
    "ones_",
    "zeros_",
    "eye_",
    "dirac_",
    "sparse_",
    "xavier_uniform_",
    "xavier_normal_",
    "kaiming_uniform_",
    "kaiming_normal_",
    "orthogonal_",
)


class WrongValue(Exception):
    def __init__(self, expected: str, hint: str = "") -> None:
        super().__init__(expected)
        self.expected = expected
        self.hint = hint


def anything(value: Any) -> Any:
    return value


def boolean(value: Any) -> bool:
    value = decode(value)
    if isinstance(value, str):
        value = {"yes": True, "on": True, "no": False, "off": False}.get(value.strip().lower())
    if getattr(value, "shape", None) == ():
        value = value.item()
    if isinstance(value, numbers.Real) and value in (0, 1):
        return bool(value)
    raise WrongValue("true or false")


def number(low: float = -math.inf, high: float = math.inf, *, above: bool = False) -> Kind:
    expected = "a number" + _range_words(low, high, above)

    def convert(value: Any) -> float:
        real = _real(value, expected)
        try:
            return float(_validator(float, low, high, above).validate_python(real))
        except ValidationError:
            is_too_large = high == LARGEST and abs(real) > LARGEST
            hint = f" Its size must be {LARGEST:g} at most." if is_too_large else ""
            raise WrongValue(expected, hint) from None

    return convert


def integer(low: float = -math.inf, high: float = math.inf) -> Kind:
    expected = "a whole number" + _range_words(low, high, False)

    def convert(value: Any) -> int:
        # As a Decimal, since pydantic makes no integer of a float as large as 1e20.
        exact = Decimal(_real(value, expected))
        try:
            return int(_validator(int, low, high, False).validate_python(exact))
        except ValidationError:
            raise WrongValue(expected) from None

    return convert


def text(value: Any) -> str:
    if not isinstance(value, str):
        raise WrongValue("text")
    return unquote(value)


def path(value: Any) -> str:
    return text(os.fspath(value) if isinstance(value, os.PathLike) else value)


def paths(value: Any) -> str | list[str]:
    several = decode(value) if isinstance(value, str) and value.startswith("[") else value
    if isinstance(several, list | tuple) and several:
        return [path(own) for own in several]
    return path(value)


def s3_uri(value: Any) -> str:
    uri = unquote(value).strip() if isinstance(value, str) else ""
    if not re.fullmatch(r"s3://[\w.-]{3,255}(/.*)?", uri):
        raise WrongValue("a URI such as s3://bucket/folder")
    return uri


def name_or_object(value: Any) -> Any:
    """A name, or the class or function itself."""
    if not isinstance(value, str) and not callable(value):
        raise WrongValue("a name, a class or a function")
    return unquote(value).strip() if isinstance(value, str) else value


def scheduler(value: Any) -> Any:
    if hasattr(value, "choose_trial_to_run") and not isinstance(value, type):
        return value
    if isinstance(value, str) and (name := unquote(value).strip().lower()) in ("asha", "pbt"):
        return name
    raise WrongValue("asha, pbt, or an instance of one of Tune's schedulers")


def search_alg(value: Any) -> Any:
    if hasattr(value, "suggest") and not isinstance(value, type):
        return value
    if isinstance(value, str) and unquote(value).strip().lower() == "optuna":
        return "optuna"
    raise WrongValue("optuna, or an instance of one of Tune's searchers")


def tune_callbacks(value: Any) -> list[Any]:
    callbacks = list(value) if isinstance(value, list | tuple) else [value]
    if any(isinstance(own, type) or not hasattr(own, "on_trial_result") for own in callbacks):
        raise WrongValue(
            "a list of instances of Tune's callbacks, such as [JsonLoggerCallback()]",
            " RLlib's callbacks belong at 'rl.training.config.callbacks'.",
        )
    return callbacks


def env(value: Any) -> Any:
    """Also a vector env that is made already."""
    if hasattr(value, "single_action_space"):
        return value
    if hasattr(value, "step") and not callable(value):
        hint = " That is an instance. Give its class, and its arguments in `env_config`."
        raise WrongValue("a name or a class", hint)
    return name_or_object(value)


def function(value: Any) -> Any:
    if not callable(value):
        raise WrongValue("a function or a class in the script")
    return value


def functions(value: Any) -> Any:
    """None, a function, or a list of them."""
    if isinstance(value, list | tuple):
        list_of(function, "a list of functions in the script")(value)
        return value
    return optional(function)(value)


def stop_functions(value: Any) -> Any:
    is_stopper_list = isinstance(value, list) and all(hasattr(item, "stop_all") for item in value)
    if not is_stopper_list and not callable(value):
        raise WrongValue(
            'a dictionary such as {"timesteps_total": 100000}, a function, or a list of Tune '
            "Stoppers"
        )
    return value


def space(value: Any) -> Any:
    if not hasattr(value, "sample"):
        raise WrongValue("a Gymnasium space in the script, such as gymnasium.spaces.Discrete(2)")
    return value


def module_spec(value: Any) -> Any:
    if not hasattr(value, "build"):
        raise WrongValue("an RLModuleSpec or a MultiRLModuleSpec in the script")
    return value


def dictionary(value: Any) -> Any:
    value = decode(value)
    if value is not None and not isinstance(value, Mapping):
        raise WrongValue("a dictionary")
    return value


def activation(value: Any) -> Any:
    """RLlib also takes a class of `torch.nn`, or its capitalised name."""
    value = optional(name_or_object)(value)
    if isinstance(value, str) and not value[:1].isupper():
        return choice(*_ACTIVATIONS)(value)
    return value


def initializer(value: Any) -> Any:
    if callable(value):
        return value
    name = decode(value)
    if isinstance(name, str) and name.lower() in _INITIALIZERS:
        return name
    if isinstance(name, str) and f"{name.lower()}_" in _INITIALIZERS:
        return f"{name}_"
    raise WrongValue(
        "a function of `torch.nn.init` or its name", f" {suggestion(name, _INITIALIZERS)}"
    )


def conv_filters(value: Any) -> Any:
    expected = "a list of [channels, kernel, stride], such as [[16, [4, 4], 2]]"
    layers = list_of(list_of(anything, expected, min_length=3), expected)(value)
    if any(len(layer) > 4 for layer in layers):
        raise WrongValue(expected)
    return decode(value)


def wrappers(value: Any) -> list[Any]:
    """Each is a wrapper or its name, alone or as the only key of a dictionary of its arguments."""
    expected = 'a list of wrappers such as ["ClipAction", {"TimeLimit": {"max_episode_steps": 99}}]'
    entries: list[Any] = []
    for entry in _entries(value):
        if isinstance(entry, Mapping) and len(entry) == 1:
            entry = next(iter(entry.items()))
        is_pair = isinstance(entry, list | tuple) and len(entry) == 2
        wrapper, arguments = entry if is_pair else (entry, None)
        if not (isinstance(wrapper, str) or callable(wrapper)) or not isinstance(
            arguments, Mapping | None
        ):
            raise WrongValue(expected)
        wrapper = name_or_object(wrapper)
        entries.append({wrapper: dict(arguments)} if arguments else wrapper)
    return entries


def preprocess(value: Any) -> list[Any]:
    """In the order in which the steps run."""
    expected = 'a list of steps such as ["grey", {"resize": [84, 84]}, "scale", {"frame_stack": 4}]'
    side = integer(1, _MAX_IMAGE_SIDE)
    kinds: dict[str, Kind] = {
        "grey": boolean,
        "resize": either(
            list_of(side, "[height, width]", min_length=2), lambda own: [side(own)] * 2
        ),
        "scale": boolean,
        "frame_stack": integer(1, _MAX_FRAMES),
    }
    steps = {}
    for entry in _entries(value):
        for name, argument in (entry if isinstance(entry, Mapping) else {str(entry): True}).items():
            name = _STEP_SPELLINGS.get(str(name).strip().lower(), str(name).strip().lower())
            if name not in kinds:
                raise WrongValue(expected, f" {suggestion(name, kinds)}")
            try:
                steps[name] = kinds[name](argument)
            except WrongValue as problem:
                raise WrongValue(expected, f" `{name}` takes {problem.expected}.") from None
    if len(steps.get("resize", "hw")) != 2:
        raise WrongValue(expected, " `resize` takes [height, width].")
    return [
        name if steps[name] is True else {name: steps[name]} for name in kinds if steps.get(name)
    ]


def _entries(value: Any) -> list[Any]:
    """Of a list, or of a dictionary. Anything else is a list of one."""
    value = decode(value)
    if isinstance(value, Mapping):
        return [{key: own} for key, own in value.items()]
    return list(value) if isinstance(value, list | tuple) else [value]


def adam_options(value: Any) -> dict[str, float]:
    expected = 'a dictionary such as {"eps": 1e-5, "beta1": 0.9, "beta2": 0.99}'
    kinds = {"eps": number(0, 1), "beta1": number(0, 0.999999), "beta2": number(0, 0.999999)}
    given = dictionary(value)
    for key in given.keys() - kinds.keys():
        raise WrongValue(expected, f" {suggestion(key, kinds)}")
    return {key: kinds[key](own) for key, own in given.items()}


def buffer_type(value: Any) -> str:
    """RLlib has had many names for a uniform and a prioritised buffer."""
    name = str(getattr(value, "__name__", decode(value))).strip()
    match = re.fullmatch(r"(MultiAgent)?(Prioritized)?(Episode)?ReplayBuffer", name, re.IGNORECASE)
    if match:
        return _BUFFERS[bool(match[2])]
    return str(choice(*_BUFFERS)(value))


def choice(*names: str) -> Kind:
    def convert(value: Any) -> str:
        value = decode(getattr(value, "value", value))
        for name in names:
            if isinstance(value, str) and value.strip().lower() == name.lower():
                return name
        nearest = nearest_name(value, names)
        expected = " or ".join(f"'{name}'" for name in names)
        raise WrongValue(expected, f" Did you mean '{nearest}'?" if nearest else "")

    return convert


def list_of(item: Kind, expected: str, min_length: int = 0) -> Kind:
    def convert(value: Any) -> list[Any]:
        value = value.tolist() if hasattr(value, "tolist") else decode(value)
        if not isinstance(value, list | tuple) or len(value) < min_length:
            raise WrongValue(expected)
        try:
            return [item(element) for element in value]
        except WrongValue:
            raise WrongValue(expected) from None

    return convert


def rising_pair(item: Kind, expected: str) -> Kind:
    def convert(value: Any) -> tuple[Any, ...]:
        pair = tuple(list_of(item, expected)(value))
        if len(pair) != 2 or pair[0] >= pair[1]:
            raise WrongValue(expected)
        return pair

    return convert


def schedule(level: Kind) -> Kind:
    """A constant, or [[step, value], ...] with straight lines between the points."""
    expected = "a schedule such as [[0, 0.001], [100000, 0.0001]], with rising steps"

    def convert(value: Any) -> Any:
        value = decode(value)
        if not isinstance(value, list | tuple):
            return level(value)
        pairs = list_of(list_of(anything, expected), expected, min_length=1)(value)
        if any(len(pair) != 2 for pair in pairs):
            raise WrongValue(expected)
        points = [[integer(0)(step), level(height)] for step, height in pairs]
        steps = [step for step, _ in points]
        if steps != sorted(set(steps)):
            raise WrongValue(expected)
        if len(points) == 1:
            return points[0][1]
        return points if steps[0] == 0 else [[0, points[0][1]], *points]

    return convert


def optional(kind: Kind) -> Kind:
    def convert(value: Any) -> Any:
        is_empty = isinstance(value, str) and not value
        return None if is_empty or decode(value) is None else kind(value)

    return convert


def either(*kinds: Kind) -> Kind:
    def convert(value: Any) -> Any:
        problems = []
        for kind in kinds:
            try:
                return kind(value)
            except WrongValue as problem:
                problems.append(problem)
        expected = " or ".join(problem.expected for problem in problems)
        raise WrongValue(expected, "".join(problem.hint for problem in problems))

    return convert


def kind_of(default: Any) -> Kind:
    """The kind that a default implies, for a setting that a user's own algorithm class adds."""
    if isinstance(default, bool):
        return boolean
    if isinstance(default, int):
        return integer()
    if isinstance(default, float):
        return number()
    if isinstance(default, dict):
        return dictionary
    return text if isinstance(default, str) else decode


def like(example: Any, value: Any) -> Any:
    """Types a hyperparameter that has no declared kind, going by the script's value, if any."""
    if isinstance(example, str) and isinstance(value, str):
        return unquote(value)
    if isinstance(example, bool):
        return optional(boolean)(value)
    value = decode(value)
    if isinstance(value, bool) or not isinstance(value, int | float):
        return tuple(value) if isinstance(example, tuple) and isinstance(value, list) else value
    if isinstance(example, str):
        return str(value)
    if isinstance(example, float):
        return float(value)
    if isinstance(example, int) and math.isfinite(value) and value == int(value):
        return int(value)
    return value


@functools.cache
def _validator(number_type: type, low: float, high: float, above: bool) -> TypeAdapter[float]:
    bounds: dict[str, Any] = {"gt" if above else "ge": low, "le": high}
    if number_type is int:
        bounds = {name: int(bound) for name, bound in bounds.items() if math.isfinite(bound)}
    annotation: Any = Annotated[number_type, Field(**bounds)]
    return TypeAdapter(annotation)


def _real(value: Any, expected: str) -> float:
    """Undoes the quoting. Pydantic alone would also take a flag, bytes or an array as a number."""
    value = decode(value)
    if isinstance(value, bool) or not isinstance(value, str | numbers.Real):
        raise WrongValue(expected)
    try:
        real = float(value)
    except (ValueError, OverflowError):
        raise WrongValue(expected) from None
    return value if isinstance(value, int) else real


def _range_words(low: float, high: float, above: bool) -> str:
    if low <= -LARGEST:
        return ""
    if high >= LARGEST:
        return f" above {low:g}" if above else f" of {low:g} or more"
    if above:
        return f" above {low:g} and up to {high:.10g}"
    return f" from {low:g} to {high:.10g}"
