"""NEC's differentiable neural dictionary: for each action, a bounded table from keys to returns."""

from __future__ import annotations

from typing import NamedTuple

import torch

_DELTA = 1e-3
"""The paper's, in its kernel 1 / (distance + delta)."""
_FAR = 1e12
_SAME_KEY = 1e-9


class Neighbours(NamedTuple):
    """By query, by action, and by nearness."""

    slots: torch.Tensor
    keys: torch.Tensor
    returns: torch.Tensor


class EpisodicMemory(torch.nn.Module):
    def __init__(self, actions: int, capacity: int, key_size: int, neighbours: int) -> None:
        super().__init__()
        self._actions = actions
        self._capacity = capacity
        self._count = min(neighbours + 1, capacity)
        # Parameters, so that they reach the runners like any weights. The actions' tables are laid
        # end to end.
        slots = actions * capacity
        self.keys = torch.nn.Parameter(torch.zeros(slots, key_size), requires_grad=False)
        self.returns = torch.nn.Parameter(torch.zeros(slots), requires_grad=False)
        self.used_at = torch.nn.Parameter(
            torch.zeros(slots, dtype=torch.int64), requires_grad=False
        )
        """0 for an empty slot."""

    def nearest(self, queries: torch.Tensor) -> Neighbours:
        with torch.no_grad():
            # A query's own length is left out, since it changes no order.
            scores = (
                (self.keys * self.keys).sum(dim=1)
                + (self.used_at == 0) * _FAR
                - 2 * queries @ self.keys.T
            )
            order = (
                scores.reshape(-1, self._actions, self._capacity)
                .topk(self._count, largest=False)
                .indices
            )
            slots = (
                order + torch.arange(self._actions, device=order.device)[:, None] * self._capacity
            )
        return Neighbours(slots, self.keys[slots], self.returns[slots])

    def estimate(self, queries: torch.Tensor, found: Neighbours) -> torch.Tensor:
        """Each action's Q-value, which is 0 while its table is empty."""
        offsets = found.keys - queries[:, None, None]
        kernel = (self.used_at[found.slots] > 0) / ((offsets * offsets).sum(dim=-1) + _DELTA)
        # Weights fall to almost 0 at the last neighbour, so rounding that swaps it for another
        # changes nothing.
        weights = kernel - 0.999 * kernel.amin(dim=-1, keepdim=True).detach()
        return (weights * found.returns).sum(dim=-1) / (weights.sum(dim=-1) + 1e-20)

    def forward(self, queries: torch.Tensor) -> torch.Tensor:
        return self.estimate(queries, self.nearest(queries))

    def touch(self, slots: torch.Tensor, now: int) -> None:
        self.used_at[slots[self.used_at[slots] > 0]] = now

    def write(
        self,
        keys: torch.Tensor,
        actions: torch.Tensor,
        returns: torch.Tensor,
        rate: float,
        now: int,
    ) -> None:
        """A key that is there moves its return by `rate`.

        A new one takes the slot that has been idle longest.
        """
        for key, action, value in zip(keys, actions.tolist(), returns.tolist(), strict=True):
            table = slice(action * self._capacity, (action + 1) * self._capacity)
            distances = torch.cdist(
                key[None], self.keys[table], compute_mode="donot_use_mm_for_euclid_dist"
            )[0]
            distance, index = distances.masked_fill_(self.used_at[table] == 0, _FAR).min(dim=0)
            if distance**2 < _SAME_KEY:
                slot = table.start + int(index)
                self.returns[slot] += rate * (value - self.returns[slot])
            else:
                slot = table.start + int(self.used_at[table].argmin())
                self.keys[slot] = key
                self.returns[slot] = value
            self.used_at[slot] = now
