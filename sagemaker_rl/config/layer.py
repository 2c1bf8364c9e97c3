"""Brings one layer of settings to the one vocabulary: current names, typed values, flat paths."""

from __future__ import annotations

import math
import reprlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from sagemaker_rl.config import schema, stop, value_types
from sagemaker_rl.config.decoding import MAX_DEPTH, decode
from sagemaker_rl.config.display import shown
from sagemaker_rl.config.legacy_keys import DROPPED, NOTHING, Rule, rules_for
from sagemaker_rl.config.schema import (
    CONFIG,
    EVALUATION,
    LAUNCHER,
    MODEL,
    REPLAY,
    STOP,
    STOP_FUNCTION,
    TRAINING,
    Path,
    dotted,
)
from sagemaker_rl.config.search import Range, is_grid, is_search, looks_like_range
from sagemaker_rl.errors import SettingError, suggestion

DEFAULT = "default"
SCRIPT = "script"
HYPERPARAMETER = "hyperparameter"
HOOK = "a launcher hook"
SEARCH = "the search space"
GIVEN = (SCRIPT, HYPERPARAMETER, HOOK, SEARCH)
PRESET = "the preset "
"""Begins the source of a preset's setting. Its name follows."""
AUTO = "auto: "
"""Begins the source of a choice of `run: "auto"`. Its reason follows."""
_ORIGINS = {SCRIPT: "the script", HYPERPARAMETER: "a hyperparameter"}
_WHOLE_JOB = ((), TRAINING, LAUNCHER, CONFIG)


@dataclass(frozen=True)
class Places:
    """Where the settings of an experiment file are written."""

    file: str
    lines: Mapping[tuple[str, ...], int]

    def of(self, path: Path) -> str:
        keys = tuple(map(str, path))
        while keys and keys not in self.lines:
            keys = keys[:-1]
        return f"{self.file}, line {self.lines[keys]}" if keys else self.file


@dataclass(frozen=True)
class Layer:
    source: str
    entries: tuple[tuple[Path, Any], ...]
    """Values by the path that the user wrote. A value may be a whole dictionary."""
    places: Places | None = None


@dataclass(frozen=True)
class Setting:
    value: Any
    source: str
    spelled: Path
    """The path as the user wrote it."""
    rank: int = 0
    behind: Setting | None = field(default=None, compare=False, repr=False)
    """For a schedule, the constant that it replaced, which returns if null removes the schedule."""
    is_ours: bool = False
    """Whether it is an adjustment of a setting that the user left open."""
    places: Places | None = field(default=None, compare=False, repr=False)

    @property
    def is_by_user(self) -> bool:
        return self.source != DEFAULT and not self.is_ours

    @property
    def is_by_auto(self) -> bool:
        return self.source.startswith(AUTO)

    @property
    def is_from_preset(self) -> bool:
        return self.source.startswith(PRESET)

    @property
    def is_given(self) -> bool:
        """Whether the user wrote it, and not we or a preset."""
        return self.source in GIVEN

    def over(self, other: Setting | None) -> Setting:
        if other is None or not isinstance(self.value, list):
            return self
        return replace(self, behind=other.behind if isinstance(other.value, list) else other)

    @property
    def origin(self) -> str:
        place = self.places and self.places.of(self.spelled)
        return f"'{dotted(self.spelled)}' (from {place or _ORIGINS.get(self.source, self.source)})"

    def error(self, message: str) -> SettingError:
        is_in_script = self.source == SCRIPT and self.spelled
        return SettingError(message, str(self.spelled[-1]) if is_in_script else None)


class LayerReader:
    """Collects the `settings` and `notices` of one layer, given those of the layers below."""

    def __init__(
        self, algorithm: schema.AlgorithmSchema, below: Mapping[Path, Setting], custom_module: bool
    ) -> None:
        self.settings: dict[Path, Setting] = {}
        self.notices: list[str] = []
        self.cleared: list[Path] = []
        """The settings of the layers below that a null removes."""
        self._algorithm = algorithm
        self._below = below
        self._custom_module = custom_module
        self._rules = rules_for(algorithm)
        self._sections: dict[Path, Mapping[str, value_types.Kind]] = {
            (): {},
            LAUNCHER: schema.LAUNCHER_KINDS,
            TRAINING: schema.TRAINING_KINDS,
            CONFIG: schema.config_kinds(algorithm),
            MODEL: schema.model_kinds(algorithm),
            REPLAY: schema.REPLAY_KINDS,
            STOP: {},
        }
        # Old dictionaries, such as `multiagent`, whose keys all have rules.
        self._sections = {path[:-1]: {} for path in self._rules} | self._sections

    def read(self, layer: Layer) -> None:
        for path, value in layer.entries:
            for key in reversed(path):
                value = {key: value}
            self._visit((), Setting(value, layer.source, (), places=layer.places))

    def _visit(self, path: Path, setting: Setting) -> None:
        if len(path) > MAX_DEPTH:
            raise setting.error(
                f"The setting {setting.origin} is nested more than {MAX_DEPTH} levels deep."
            )
        general = _outside_evaluation(path)
        try:
            if general in self._rules:
                self._apply(self._rules[general], path, setting)
            elif self._belongs_to_another_algorithm(general):
                owner = self._algorithm.keys_of_others[general[2]]
                self._drop(
                    setting, f"it is a setting of {owner}, and this job runs {self._algorithm.name}"
                )
            elif general in self._sections or path == EVALUATION:
                self._visit_section(path, setting)
            else:
                self._visit_value(path, setting)
        except value_types.WrongValue as problem:
            value = reprlib.repr(shown(path, setting.value))
            raise setting.error(
                f"The setting {setting.origin} must be {problem.expected}, not "
                f"{value}.{problem.hint}"
            ) from None

    def _belongs_to_another_algorithm(self, path: Path) -> bool:
        return (
            len(path) > len(CONFIG)
            and path[:2] == CONFIG
            and path[2] in self._algorithm.keys_of_others
        )

    def _apply(self, rule: Rule, path: Path, setting: Setting) -> None:
        value = setting.value
        if rule.refuse_unless is not None and decode(value) not in rule.refuse_unless:
            raise setting.error(f"The setting {setting.origin} is not supported: {rule.note}.")
        if not rule.new:
            self._drop(setting, rule.note)
            return
        if rule.convert and is_grid(value):
            value = {"grid_search": [rule.convert(item) for item in value["grid_search"]]}
        elif rule.convert:
            value = rule.convert(value)
        if value is DROPPED:
            self._drop(setting, rule.note)
            return
        for new in rule.new:
            target: Path = (*TRAINING, *new.split("."))
            if path[: len(EVALUATION)] == EVALUATION:
                target = (*EVALUATION, *target[len(CONFIG) :])
            if value is not NOTHING:
                self._visit(target, replace(setting, value=value, rank=setting.rank + rule.rank))
            elif setting.source != SCRIPT and target in self._below:
                self._unset(path, target, setting)

    def _unset(self, path: Path, target: Path, setting: Setting) -> None:
        """For an old key whose value asks for nothing, where a lower layer asks for something."""
        below = self._below[target]
        if path[-1].endswith("_schedule"):
            self.cleared += [target] if isinstance(below.value, list) else []
        elif below.source != DEFAULT:
            self._drop(setting, f"it gives no value, so {below.origin} stays")

    def _clear(self, path: Path, setting: Setting) -> None:
        """Null for a dictionary. In a script that only means 'not set', as it does in RLlib."""
        if setting.source == SCRIPT:
            return
        if path in _WHOLE_JOB:
            self._drop(
                setting, "null cannot remove a whole section of the job. Set its keys one by one"
            )
        else:
            self.cleared += self._inside(path)

    def _merge_nothing(self, path: Path, setting: Setting) -> None:
        if setting.source == HYPERPARAMETER and path not in _WHOLE_JOB and self._inside(path):
            self._drop(
                setting,
                "dictionaries merge key by key, so {} changes nothing. Null removes what is there",
            )

    def _inside(self, path: Path) -> list[Path]:
        """What the layers below set in a dictionary, even an old one such as `multiagent`."""
        return [
            other
            for other, below in self._below.items()
            if below.source != DEFAULT and path in (other[: len(path)], below.spelled[: len(path)])
        ]

    def _visit_section(self, path: Path, setting: Setting) -> None:
        value = decode(setting.value)
        if is_search(value):
            self._put(path, replace(setting, value=value))
        elif isinstance(value, Mapping) and not value:
            self._merge_nothing(path, setting)
        elif isinstance(value, Mapping):
            self._visit_children(path, replace(setting, value=value))
        elif path == STOP:
            functions = None if value is None else value_types.stop_functions(value)
            self._put(path, replace(setting, value=functions))
        elif value is None:
            self._clear(path, setting)
        else:
            raise value_types.WrongValue("a dictionary")

    def _visit_children(self, path: Path, setting: Setting) -> None:
        for key, child in setting.value.items():
            self._visit(
                (*path, key), replace(setting, value=child, spelled=(*setting.spelled, key))
            )

    def _visit_value(self, path: Path, setting: Setting) -> None:
        if path == STOP_FUNCTION:
            self._put(path, setting)
            return
        if path[:-1] == STOP:
            self._visit_limit(path, setting)
            return
        kind = self._kind(path, setting)
        value = setting.value
        if kind is None and setting.source == HYPERPARAMETER:
            value = value_types.like(
                self._below[path].value if path in self._below else None, value
            )
        elif kind is not None and not is_search(value):
            value = decode(value) if is_search(decode(value)) else _read(kind, value)
        if (
            value is None
            and kind is value_types.dictionary
            and isinstance(self._algorithm.defaults.get(path[-1]), dict)
        ):
            self._clear(path, setting)
            return
        if type(value) is dict and not value and path not in self._below:
            self._merge_nothing(path, setting)
        if (
            type(value) is dict
            and value
            and not is_grid(value)
            and path[-1] not in ("policies", "callbacks")
        ):
            self._visit_children(path, replace(setting, value=value))
        else:
            self._put(path, replace(setting, value=value))

    def _visit_limit(self, path: Path, setting: Setting) -> None:
        if isinstance(setting.value, Mapping):
            for key, child in setting.value.items():
                nested = replace(setting, value=child, spelled=(*setting.spelled, key))
                self._visit((*STOP, f"{path[-1]}/{key}"), nested)
            return
        # Whether callbacks can report an unknown key is settled once all layers are merged.
        name = stop.result_name(str(path[-1]), has_callbacks=True) or str(path[-1])
        self._put((*STOP, name), replace(setting, value=stop.limit_kind(name)(setting.value)))

    def _kind(self, path: Path, setting: Setting) -> value_types.Kind | None:
        """None where the user chooses the keys, as under `env_config`."""
        general = _outside_evaluation(path)
        section = general[:-1]
        key = general[-1]
        if section not in self._sections:
            return None
        if key in self._sections[section]:
            return self._sections[section][key]
        if section == MODEL and self._custom_module:
            return None
        siblings = [
            other[-1]
            for other in (*self._rules, *self._sections)
            if other and other[:-1] == section
        ]
        hint = suggestion(key, [*self._sections[section], *siblings])
        if section != CONFIG and (key in self._sections[CONFIG] or (*CONFIG, key) in self._rules):
            hint = f"It belongs at '{dotted((*CONFIG, key))}'."
        elif section == TRAINING and key in stop.RESULT_NAMES:
            hint = f"It belongs at '{dotted((*STOP, key))}'."
        elif section != TRAINING and key in self._sections[TRAINING]:
            hint = f"It belongs at '{dotted((*TRAINING, key))}'."
        elif section == CONFIG and key in self._sections[MODEL]:
            hint = f"It belongs at '{dotted((*MODEL, key))}'."
        raise setting.error(f"Unknown setting {setting.origin}. {hint}")

    def _put(self, path: Path, setting: Setting) -> None:
        rival = self.settings.get(path)
        if rival is None or rival.spelled == setting.spelled:
            self.settings[path] = setting
        elif repr(rival.value) != repr(setting.value):
            if rival.rank == setting.rank:
                raise setting.error(
                    f"The settings '{dotted(rival.spelled)}' and {setting.origin} mean the same "
                    "but differ. Remove one of them."
                )
            loser, winner = sorted((rival, setting), key=lambda candidate: candidate.rank)
            self.settings[path] = winner.over(loser)
            self.notices.append(
                f"For '{dotted(path)}', '{dotted(winner.spelled)}' takes the place of "
                f"{loser.origin}."
            )

    def _drop(self, setting: Setting, reason: str) -> None:
        self.notices.append(f"Dropped {setting.origin}: {reason}.")


def _outside_evaluation(path: Path) -> Path:
    """`evaluation_config` takes the same keys as `config`."""
    inside = len(path) > len(EVALUATION) and path[: len(EVALUATION)] == EVALUATION
    return (*CONFIG, *path[len(EVALUATION) :]) if inside else path


def _read(kind: value_types.Kind, value: Any) -> Any:
    """A range is only what the setting would not take as a value."""
    try:
        return kind(value)
    except value_types.WrongValue as error:
        if _looks_like_choice(decode(value)):
            hint = 'To try several values, give {"grid_search": [...]}.'
            raise value_types.WrongValue(error.expected, hint) from None
        if not looks_like_range(decode(value)):
            raise
    ((name, bounds),) = decode(value).items()
    if isinstance(bounds, list | tuple) and len(bounds) == 2:
        low, high = map(kind, bounds)
        are_numbers = all(type(bound) in (int, float) for bound in (low, high))
        if are_numbers and -math.inf < low < high < math.inf and (name != "loguniform" or low > 0):
            if name == "randint" and not (low == int(low) and high == int(high)):
                raise value_types.WrongValue("a range of whole numbers, to be a randint")
            return Range(name, low, high)
    raise value_types.WrongValue(
        f'a range such as {{"{name}": [low, high]}}, whose low is under its high'
        + (" and over 0" if name == "loguniform" else "")
    )


def _looks_like_choice(value: Any) -> bool:
    return isinstance(value, Mapping) and list(value) == ["choice"]
