"""Seeds for copies of an env, and the global generators that many envs draw from."""

from __future__ import annotations

import contextlib
import random
import secrets
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np


def own_seed(seed: int | None, *place: int) -> int:
    """Unrelated to that of any other seed or place. With no seed, it is a fresh one."""
    if seed is None:
        return secrets.randbits(31)
    sequence = np.random.SeedSequence(seed, spawn_key=place if any(place) else ())
    return int(sequence.generate_state(1)[0] >> 1)


class Luck:
    """One stream of the global generators: Python's, NumPy's, and torch's if it is loaded."""

    def __init__(self) -> None:
        self._states: tuple[Any, ...] | None = None

    def resume(self) -> None:
        """The generators go on from where this stream was, until another resumes."""
        global _current
        if _current is not self:
            _current._states = _read_states()
            if self._states:
                _write_states(*self._states)
            _current = self

    def seed(self, seed: int | None) -> None:
        self.resume()
        seed = own_seed(None) if seed is None else seed
        random.seed(seed)
        np.random.seed(seed % 2**32)
        if torch := sys.modules.get("torch"):
            torch.default_generator.manual_seed(seed % 2**64)


PROCESS = _current = Luck()
"""The stream of whatever has none of its own."""


@contextlib.contextmanager
def seeded(seed: int | None) -> Iterator[None]:
    """For making an env, which may draw from the generators, and may give them a fixed seed."""
    PROCESS.seed(seed)
    yield
    PROCESS.seed(seed)


@contextlib.contextmanager
def kept() -> Iterator[None]:
    """Draws after the block go on as if it had not run."""
    states = _read_states()
    try:
        yield
    finally:
        _write_states(*states)


def _read_states() -> tuple[Any, ...]:
    torch = sys.modules.get("torch")
    return random.getstate(), np.random.get_state(legacy=False), torch and torch.get_rng_state()


def _write_states(of_python: Any, of_numpy: Any, of_torch: Any) -> None:
    random.setstate(of_python)
    np.random.set_state(of_numpy)
    if of_torch is not None:
        sys.modules["torch"].set_rng_state(of_torch)
