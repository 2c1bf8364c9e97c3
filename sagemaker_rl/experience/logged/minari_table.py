"""Reads Minari's data sets as tables, one for each episode."""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sagemaker_rl.envs.gym_spaces import from_gym
from sagemaker_rl.errors import UserError, import_extra
from sagemaker_rl.experience.logged.layout import OBSERVATION, Choices
from sagemaker_rl.experience.logged.table import Table, episode_table, unnested
from sagemaker_rl.model.spaces import Space

METADATA = "metadata.json"
_MAX_METADATA_BYTES = 2**26


def is_data_set(folder: Path) -> bool:
    """Of the `data` folder."""
    file = folder / METADATA
    if not file.is_file():
        return False
    with file.open("rb") as opened:
        content = opened.read(_MAX_METADATA_BYTES)
    return b'"total_episodes"' in content and b'"data_format"' in content


def tables(folder: Path, choices: Choices) -> Iterator[Table]:
    import_extra("minari", "minari", f"The data set in {folder}")
    try:
        yield from _tables(folder, choices)
    except (OSError, ValueError, KeyError, TypeError, AssertionError) as error:
        raise UserError(
            f"{folder} is damaged ({type(error).__name__}: {error}). Copy it again, or remove it."
        ) from None


def _tables(folder: Path, choices: Choices) -> Iterator[Table]:
    from minari.dataset.minari_storage import MinariStorage

    # Minari would otherwise run the code that the file names, to ask the env.
    if (
        not {"observation_space", "action_space"}
        <= json.loads((folder / METADATA).read_bytes()).keys()
    ):
        raise UserError(
            f"{folder / METADATA} does not state both spaces. Save the data set again with a "
            "current Minari."
        )
    storage = MinariStorage.read(folder)
    stated = (
        None if OBSERVATION in choices else _observation_space(folder, storage.observation_space),
        from_gym(storage.action_space, f"The action space of {folder}"),
    )
    for episode in storage.get_episodes(range(storage.total_episodes)):
        columns = {
            "episode_id": [episode["id"]] * len(episode["rewards"]),
            **dict(unnested("actions", episode["actions"])),
            **{name: episode[name] for name in ("rewards", "terminations", "truncations")},
        }
        observations = dict(unnested("observations", episode["observations"]))
        place = f"{folder}, episode {episode['id']}"
        if len(episode["rewards"]):
            yield episode_table(folder, place, observations, columns, choices, stated)


def _observation_space(folder: Path, space: Any) -> Space:
    """Minari also stores text, such as a mission, which no network of ours takes."""
    try:
        return from_gym(space, "observations")
    except UserError as error:
        fields = ", ".join(name for name, _ in unnested("observations", space.sample()))
        raise UserError(
            f"{folder}: {str(error).partition(', which is')[0]}, which no network takes. Name the "
            f"fields to keep in `logged_columns.{OBSERVATION}`. The data set has {fields}."
        ) from None
