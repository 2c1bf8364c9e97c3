"""Records one policy's steps as they are played, and cuts them into fragments."""

from __future__ import annotations

import itertools
import secrets

import numpy as np

from sagemaker_rl.experience.batch import Array, Experience
from sagemaker_rl.experience.lanes.interface import Acted, Outcome


class Tape:
    """Recording only appends, since it happens at each step. The sorting waits for the cut."""

    def __init__(self) -> None:
        self._actions: list[dict[str, Array]] = []
        self._outcomes: list[Outcome] = []
        self._open_episodes: dict[int, int] = {}
        """By lane, the id of an episode that the last cut went through."""
        self._episode_ids = itertools.count(secrets.randbits(62))

    def add_actions(
        self, lanes: Array, observations: Array, states: Array | None, acted: Acted
    ) -> None:
        """`states` are those before the actions."""
        columns = {
            "lanes": lanes,
            "observations": observations,
            "actions": acted.actions,
            "outputs": acted.outputs,
        }
        if states is not None and acted.next_states is not None:
            columns |= {"states": states, "next_states": acted.next_states}
        self._actions.append(columns)

    def add_outcome(self, outcome: Outcome) -> None:
        self._outcomes.append(outcome)

    def cut(self) -> Experience | None:
        """Lane by lane. An action whose outcome is not known yet stays for the next cut."""
        if not self._outcomes:
            return None
        steps = {
            name: _joined([block[name] for block in self._actions]) for name in self._actions[0]
        }
        lanes = _joined([outcome.lanes for outcome in self._outcomes])
        rows = self._completed_rows(steps, lanes)
        order = np.argsort(lanes, kind="stable")
        lanes = lanes[order]
        rewards, terminated, truncated = (
            _joined([getattr(outcome, name) for outcome in self._outcomes])[order]
            for name in ("rewards", "terminated", "truncated")
        )
        has_ended = terminated | truncated
        is_last = has_ended.copy()
        is_last[:-1] |= lanes[1:] != lanes[:-1]
        is_last[-1] = True
        ends = is_last.nonzero()[0]
        lengths = ends + 1
        lengths[1:] -= ends[:-1] + 1
        has_memory = "states" in steps
        experience = Experience(
            observations=steps["observations"].take(rows, axis=0),
            actions=steps["actions"].take(rows, axis=0),
            rewards=rewards.astype(np.float32),
            outputs=steps["outputs"].take(rows, axis=0),
            lengths=lengths,
            last_observations=self._observations_at(order[ends]),
            terminated=terminated[ends],
            truncated=truncated[ends],
            episode_ids=self._ids_of(lanes[ends], has_ended[ends]),
            states=steps["states"].take(rows, axis=0) if has_memory else None,
            last_states=steps["next_states"].take(rows[ends], axis=0) if has_memory else None,
        )
        self._outcomes = []
        return experience

    def _completed_rows(self, steps: dict[str, Array], outcome_lanes: Array) -> Array:
        """In the order of their lanes. Only a lane's latest action can lack an outcome."""
        rows = np.argsort(steps["lanes"], kind="stable")
        self._actions = []
        if len(rows) == len(outcome_lanes):
            return rows
        lanes = steps["lanes"][rows]
        actions = np.bincount(lanes)
        is_behind = actions > np.bincount(outcome_lanes, minlength=len(actions))
        is_pending = np.append(lanes[1:] != lanes[:-1], True) & is_behind[lanes]
        self._actions = [{name: column[rows[is_pending]] for name, column in steps.items()}]
        completed: Array = rows[~is_pending]
        return completed

    def _observations_at(self, positions: Array) -> Array:
        """Without joining them all, since they may be images."""
        if len(self._outcomes) == 1:
            return self._outcomes[0].observations.take(positions, axis=0)
        starts = np.cumsum([0, *(len(outcome.lanes) for outcome in self._outcomes)])
        blocks = np.searchsorted(starts, positions, side="right") - 1
        places = zip(blocks.tolist(), (positions - starts[blocks]).tolist(), strict=True)
        return np.array([self._outcomes[block].observations[row] for block, row in places])

    def _ids_of(self, lanes: Array, has_ended: Array) -> Array:
        ids = []
        for lane, is_over in zip(lanes.tolist(), has_ended.tolist(), strict=True):
            ids.append(self._open_episodes.pop(lane, 0) or next(self._episode_ids))
            if not is_over:
                self._open_episodes[lane] = ids[-1]
        return np.array(ids)


def _joined(blocks: list[Array]) -> Array:
    return blocks[0] if len(blocks) == 1 else np.concatenate(blocks)
