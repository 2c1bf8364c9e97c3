"""Finds which columns of a log hold what, by their usual names or by `logged_columns`."""

from __future__ import annotations

import collections
import fnmatch
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sagemaker_rl.errors import SettingError, nearest_name, suggestion

EPISODE = "episode"
AGENT = "agent"
STEP = "step"
OBSERVATION = "observation"
NEXT_OBSERVATION = "next_observation"
ACTION = "action"
REWARD = "reward"
TERMINATED = "terminated"
TRUNCATED = "truncated"
DONE = "done"
PROBABILITIES = "all_action_probabilities"
PROBABILITY = "action_probability"
LOG_PROBABILITY = "action_log_probability"
AMOUNT = "amount"
CHOICE = "choice"
"""In `logged_columns`, these two name the action's columns, and say what whole numbers mean."""
FLAGS = (TERMINATED, TRUNCATED, DONE)
OF_THE_LOGGED_POLICY = (PROBABILITIES, LOG_PROBABILITY, PROBABILITY)

Choices = Mapping[str, tuple[str, ...]]
"""By role, the names or patterns that the user gave. None at all leaves the role out."""

_COACH_FEATURE = "statefeature"
_COACH_STEP = "transitionnumber"
_RLLIB_EPISODE = "epsid"
_USUAL_NAMES = {
    EPISODE: "episode_id eps_id episode episodes ep_id episode_number episode_index episode_idx "
    "trajectory_id traj_id trajectory",
    AGENT: "agent_id agent_index",
    STEP: "transition_number step timestep t timestamp",
    OBSERVATION: "state_feature obs observation observations state states",
    NEXT_OBSERVATION: "new_obs next_obs next_observation next_observations next_state next_states",
    ACTION: "action actions act",
    REWARD: "reward rewards rew",
    TERMINATED: "terminated terminateds termination terminations terminal terminals is_terminal "
    "is_terminated",
    TRUNCATED: "truncated truncateds truncation truncations timeout timeouts timed_out "
    "is_truncated is_timeout TimeLimit.truncated info.TimeLimit.truncated "
    "infos.TimeLimit.truncated",
    DONE: "done dones is_done",
    PROBABILITIES: "all_action_probabilities",
    LOG_PROBABILITY: "action_log_probability action_logp action_log_prob log_prob logp",
    PROBABILITY: "action_probability action_prob propensity",
}
ROLES = tuple(_USUAL_NAMES)
_VECTORS = (OBSERVATION, NEXT_OBSERVATION, ACTION, PROBABILITIES)
_UNIT = re.compile(r"\s[(\[]\D+[)\]]$")


class BadHeader(Exception):
    """Says what is wrong with the columns. Whoever catches it says where."""


def key_of(name: str) -> str:
    """What is left of a name without its letter case, separators and unit."""
    name = _UNIT.sub("", name.strip()).casefold()
    return re.sub(r"[\W_]", "", re.sub(r"(?<=\d)[\W_]+(?=\d)", "x", name))


_USUAL_KEYS = {role: list(map(key_of, names.split())) for role, names in _USUAL_NAMES.items()}


def choices_from(setting: Mapping[Any, Any] | None) -> Choices:
    choices: dict[str, tuple[str, ...]] = {}
    for given, value in (setting or {}).items():
        roles = [role for role, keys in _USUAL_KEYS.items() if key_of(str(given)) in keys]
        if given in (AMOUNT, CHOICE):
            choices[given], roles = (), [ACTION]
        role = given if given in _USUAL_KEYS else next(iter(roles), None)
        if role is None:
            raise SettingError(
                f"`logged_columns` has the unknown key '{given}'. "
                f"{suggestion(str(given), [*ROLES, AMOUNT, CHOICE])}",
                "logged_columns",
            )
        if role in choices:
            raise SettingError(
                f"`logged_columns` names the {role} twice, the second time as '{given}'. Remove "
                "one of them.",
                "logged_columns",
            )
        if not isinstance(value, list | tuple):
            value = [] if value is None else str(value).split(",")
        choices[role] = tuple(str(name).strip() for name in value)
    return choices


@dataclass(frozen=True)
class Layout:
    columns: Mapping[str, Sequence[str]]
    """By role, with the names as the file spells them. A role with none is left out."""
    names: Sequence[str]
    chosen: Collection[str]
    """The roles that the user gave."""

    @classmethod
    def of(cls, names: Sequence[str], choices: Choices) -> Layout:
        layout = cls(_assigned(names, choices), names, list(choices))
        layout._check(choices)
        return layout

    @property
    def used(self) -> list[str]:
        return [name for names in self.columns.values() for name in names]

    @property
    def is_rllibs(self) -> bool:
        return self._key(EPISODE) == _RLLIB_EPISODE

    @property
    def counts_every_step(self) -> bool:
        """Other counters may count frames or seconds, so they tell only the order."""
        return self._key(STEP) == _COACH_STEP

    def _key(self, role: str) -> str | None:
        return key_of(self.columns[role][0]) if role in self.columns else None

    def _check(self, choices: Choices) -> None:
        used = set(self.used)
        free = [name for name in self.names if name and name not in used]
        for role, patterns in choices.items():
            for pattern in patterns:
                if not _matching(pattern, self.columns.get(role, ())):
                    raise BadHeader(
                        f"the header has no column '{pattern}' for `logged_columns.{role}`. "
                        f"{suggestion(pattern, free or self.names)}"
                    )
            if role not in (*_VECTORS, EPISODE) and len(self.columns.get(role, ())) > 1:
                raise BadHeader(f"`logged_columns.{role}` names several columns. Name one.")
        for role in (OBSERVATION, ACTION, REWARD):
            if role not in self.columns:
                near = nearest_name(role, free)
                raise BadHeader(
                    f"the header has no column for the {role}. Name it in the setting "
                    f"`logged_columns`, as in {{'{role}': {near or 'its name'!r}}}. The "
                    f"columns with no use are: {', '.join(free[:40]) or 'none'}."
                )
        if not any(role in self.columns for role in (EPISODE, *FLAGS)):
            raise BadHeader(
                "no column tells one episode from the next. Add `episode_id` or `terminated`, or "
                f"name such a column in the setting `logged_columns`, as '{EPISODE}' or "
                f"'{TERMINATED}'."
            )
        counts = collections.Counter(self.names)
        by_key: dict[str, str] = {}
        for name in self.used:
            other = by_key.setdefault(key_of(name), name)
            if other != name or counts[name] > 1:
                again = f", also as '{other}'" if other != name else ""
                raise BadHeader(f"the header has '{name}' twice{again}. Rename or remove one.")


def roles_in(names: Sequence[str], choices: Choices) -> int:
    """How much a row looks like a header."""
    return len(_assigned(names, choices))


def part_of(name: str) -> str | None:
    """The path within a nested value, such as `position` for `obs.position`."""
    head, _, path = name.partition(".")
    stems = (*_USUAL_KEYS[OBSERVATION][1:], *_USUAL_KEYS[NEXT_OBSERVATION])
    return path if path and key_of(head) in stems else None


def _assigned(names: Sequence[str], choices: Choices) -> dict[str, list[str]]:
    free = dict.fromkeys(filter(None, names))
    columns: dict[str, list[str]] = {}
    # The observation comes last, since its patterns are the widest.
    order = sorted(_USUAL_KEYS, key=lambda role: (role == OBSERVATION, role not in choices))
    for role in order:
        if role in choices:
            found = [name for pattern in choices[role] for name in _matching(pattern, list(free))]
        else:
            found = _usual(role, list(free))
        columns[role] = list(dict.fromkeys(found))
        for name in columns[role]:
            del free[name]
    if NEXT_OBSERVATION not in choices:
        rest = [*free, *columns[NEXT_OBSERVATION]]
        columns |= _paired(columns[OBSERVATION], rest) or {}
    if AGENT not in choices and list(map(key_of, columns[EPISODE])) != [_RLLIB_EPISODE]:
        del columns[AGENT]
    return {role: found for role, found in columns.items() if found}


def _matching(pattern: str, names: Sequence[str]) -> list[str]:
    exact = [name for name in names if name == pattern]
    if exact or not {"*", "?"} & set(pattern):
        return exact or [name for name in names if key_of(name) == key_of(pattern)]
    lower = pattern.casefold()
    return _in_order([name for name in names if fnmatch.fnmatchcase(name.casefold(), lower)])


def _usual(role: str, names: Sequence[str]) -> list[str]:
    keys = {name: key_of(name) for name in names}
    if role == OBSERVATION and (own := [n for n in names if keys[n].startswith(_COACH_FEATURE)]):
        return _in_order(own)
    patterns = ["{}"]
    if role in _VECTORS:
        patterns.append(r"{}\d[\dx]*")
    for pattern in patterns:
        for usual in _USUAL_KEYS[role]:
            is_match = re.compile(pattern.format(usual)).fullmatch
            if found := [name for name in names if is_match(keys[name])]:
                return _in_order(found)
    for usual in _USUAL_KEYS[role] if role == OBSERVATION else ():
        if found := [name for name in names if key_of(re.split(r"[\W_]", name)[0]) == usual]:
            return found
    return []


def _in_order(names: list[str]) -> list[str]:
    """By their numbers if only those differ, so that a sorted header does not put 10 before 2."""
    if len({re.sub(r"\d+", "0", key_of(name)) for name in names}) > 1:
        return names
    return sorted(names, key=lambda name: [float(part) for part in re.findall(r"\d+", name)])


def _paired(observed: Sequence[str], others: Sequence[str]) -> dict[str, list[str]] | None:
    """If each column of the observation has a twin with `next` or `new` in its name."""
    twins = {}
    for name in (*others, *observed):
        for word in ("new", "next"):
            if word in key_of(name):
                twins[key_of(name).replace(word, "", 1)] = name
    later = {twins.get(key_of(name)) for name in observed}
    own = _in_order([name for name in observed if name not in later])
    if not own or not all(key_of(name) in twins for name in own):
        return None
    return {OBSERVATION: own, NEXT_OBSERVATION: [twins[key_of(name)] for name in own]}
