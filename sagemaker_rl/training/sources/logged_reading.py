"""Finds a job's logged data, reads it as the settings ask, and says what was read."""

from __future__ import annotations

import glob
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from sagemaker_rl.config.plan import Plan
from sagemaker_rl.envs.adapter import AgentSpaces
from sagemaker_rl.errors import SettingError, UserError
from sagemaker_rl.experience.logged import layout
from sagemaker_rl.experience.logged.inventory import Inventory
from sagemaker_rl.experience.logged.rows import action_leaf
from sagemaker_rl.experience.logged.source import Files, Source
from sagemaker_rl.job.context import current_job
from sagemaker_rl.training.prepare import env_preparation, precision
from sagemaker_rl.training.prepare.precedent import Precedent

NORMALISED = "actions_in_input_normalized"
_OTHER_CHANNELS = ("checkpoint", "model", "code")
_NAMES_SHOWN = 6


@dataclass(frozen=True)
class Reading:
    inventory: Inventory
    notices: list[str]


def files_of(plan: Plan) -> Files:
    given = plan.option("logged_data")
    entries = given if isinstance(given, list) else [given]
    locations = [path for entry in entries for path in _locations(plan, entry)]
    files = Files.at(locations, layout.choices_from(plan.config.get("logged_columns")))
    for key in ("logged_columns", NORMALISED):
        if plan.config.get(key) and not files.logs:
            raise SettingError(
                f"`{key}` is for other programs' logs, and these files come from `--record`. "
                "Leave it out.",
                key,
            )
    return files


def read(
    plan: Plan, files: Files, agent: AgentSpaces | None, precedent: Precedent | None, is_fixed: bool
) -> Reading:
    """`is_fixed` says that the spaces are those of an env that plays, and must stay as they are."""
    source = (
        Source(files, agent)
        if agent
        else Source(files, *files.spaces(plan.algorithm.family == "SAC"))
    )
    notices: list[str] = []
    if not is_fixed and not files.recorded:
        source, notices = _with_precision(plan, source, precedent)
    if plan.option(NORMALISED):
        source = _with_normalised_actions(source)
    inventory = Inventory.of(source)
    # The RLlib of 2019 logged actions in the env's units.
    if NORMALISED not in plan.config and not plan.launcher.old_meanings:
        _refuse_actions_of_unknown_units(inventory)
    notices += [*_of_columns(inventory), *_of_episodes(inventory), *_of_actions(inventory)]
    if files.others:
        notices.append(
            f"Skipped {len(files.others)} file(s) of another format, such as {files.others[0]}."
        )
    return Reading(inventory, notices)


def _locations(plan: Plan, given: str | None) -> list[Path]:
    if given and Path(given).is_absolute() and Path(given).exists():
        return [Path(given)]
    job = current_job()
    # The pipes of the channel `data` are named data_0, data_1 and so on.
    folders = {name for name in job.channels if name.rpartition("_")[0] not in job.piped_channels}
    names = folders | job.piped_channels
    channels = sorted(names - set(_OTHER_CHANNELS))
    if given in names or (not given and len(channels) == 1):
        return [job.channel_dir(given or channels[0])]
    if given:
        path = Path(given.removeprefix("local://")).expanduser()
        found = glob.glob(str(path), root_dir=job.caller_dir, recursive=True)
        found = [str(path)] if (job.caller_dir / path).exists() else sorted(found)
        if found:
            return [job.caller_dir / own for own in found]
    if given or channels:
        problem = (
            f"'{given}' is no channel, file or folder"
            if given
            else "Several channels could hold the logged data"
        )
        raise SettingError(
            f"{problem}. Set `rl.training.config.logged_data` to a path or a channel "
            f"({', '.join(channels) or 'there is none'}).",
            "logged_data",
        )
    raise UserError(
        f"{plan.algorithm.name} learns from logged data. Give the job a channel: --channel "
        "train=PATH."
    )


def _with_precision(
    plan: Plan, source: Source, precedent: Precedent | None
) -> tuple[Source, list[str]]:
    declared = space = source.agent.observation
    seen = source.first_observations()
    for parts in seen:
        space = precision.with_room_for_fractions(space, parts)
    origins = precision.origins(space, seen) if seen else {}
    space = env_preparation.with_precision(plan, precedent, space, origins)
    agent = AgentSpaces(space, source.agent.action)
    return replace(source, agent=agent), precision.notices(declared, space, origins)


def _with_normalised_actions(source: Source) -> Source:
    action = action_leaf(source.agent)
    if not action.is_float:
        return source
    if not source.has_stated_actions or not np.isfinite([action.low, action.high]).all():
        raise SettingError(
            f"`{NORMALISED}` needs the actions' finite bounds. Set `env`, or `observation_space` "
            "and `action_space`.",
            NORMALISED,
        )
    return replace(source, has_normalised_actions=True)


def _refuse_actions_of_unknown_units(inventory: Inventory) -> None:
    """RLlib's format does not say. Users write it too, with actions in the env's units."""
    source = inventory.source
    action = action_leaf(source.agent)
    is_either = source.has_stated_actions and (action.low == -1).all() and (action.high == 1).all()
    is_near_zero = inventory.steps_within_one >= inventory.steps / 2
    may_be_unscaled = any(
        "action_dist_inputs" in own.names or (own.is_rllibs and is_near_zero)
        for own in inventory.layouts
    )
    if action.is_float and may_be_unscaled and not is_either:
        raise SettingError(
            "The log is in RLlib's format, and RLlib logs real actions from -1 to 1, before they "
            f"are scaled to the env's bounds. For such a log, set `{NORMALISED}` to true, and give "
            "the bounds with `env` or the spaces. For one in the env's units, set it to false.",
            NORMALISED,
        )


def _of_columns(inventory: Inventory) -> list[str]:
    if not inventory.layouts:
        return []
    is_discrete = action_leaf(inventory.source.agent).kind == "discrete"
    idle_roles = () if is_discrete else layout.OF_THE_LOGGED_POLICY
    by_role: dict[str, list[str]] = {}
    used: set[str] = set()
    for own in inventory.layouts:
        for role in own.columns.keys() - idle_roles:
            by_role.setdefault(role, list(own.columns[role]))
            used.update(own.columns[role])
    roles = "; ".join(f"{role}: {_few(by_role[role])}" for role in layout.ROLES if role in by_role)
    names = dict.fromkeys(name for own in inventory.layouts for name in own.names)
    notices = [f"The log's columns are read as {roles}."]
    if unused := [name for name in names if name and name not in used]:
        notices.append(
            f"These columns are not used: {', '.join(unused)}. `logged_columns` can give one a use."
        )
    return notices


def _few(names: list[str]) -> str:
    if len(names) > _NAMES_SHOWN:
        return f"{names[0]}, {names[1]} ... {names[-1]} ({len(names):,} columns)"
    return ", ".join(names)


def _of_episodes(inventory: Inventory) -> list[str]:
    if not inventory.layouts:
        return []
    ends = f"{inventory.terminated_episodes:,} of the {inventory.episodes:,} episodes terminate."
    tells_ends_apart = any(
        role in own.columns
        for own in inventory.layouts
        for role in (layout.TERMINATED, layout.TRUNCATED)
    )
    if inventory.terminated_episodes and not tells_ends_apart:
        ends += " No column marks time-outs: if every end is one, set `no_done_at_end`."
    links_by_id = any(
        layout.EPISODE in own.columns and layout.NEXT_OBSERVATION not in own.columns
        for own in inventory.layouts
    )
    if links_by_id and len(inventory.source.files.logs) > 1:
        ends += " An episode that goes on in another file needs a `step` column that counts on."
    notices = [ends]
    if inventory.open_episodes:
        notices.append(
            f"{inventory.open_episodes:,} episodes are cut off with no observation after their "
            "last step, so no Q-value is learned from that step. Log the next observations to "
            "keep it."
        )
    if inventory.whole_episodes < inventory.episodes / 2:
        notices.append(
            f"Warning: only {inventory.whole_episodes:,} episodes run from a start to an end, and "
            "the value estimates rest on those alone. If the rows were shuffled, sort them."
        )
    return notices


def _of_actions(inventory: Inventory) -> list[str]:
    source = inventory.source
    action = action_leaf(source.agent)
    if not action.is_float:
        if source.has_stated_actions or not 0 < inventory.choices_taken < action.counts[0]:
            return []
        return [
            f"Warning: the actions are taken as {action.counts[0]:,} choices from "
            f"{action.low:.0f} on, of which {inventory.choices_taken:,} occur. For other "
            "choices, set `observation_space` and `action_space`. If they are amounts, name their "
            "column as `logged_columns.amount`."
        ]
    if source.has_stated_actions:
        return []
    bounds = action.to_json()
    return [
        f"The actions are real numbers, and keep to the data's range: from {bounds['low']} to "
        f"{bounds['high']}. For other bounds, set `observation_space` and `action_space`."
    ]
