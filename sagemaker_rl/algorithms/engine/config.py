"""What the configs of our own algorithms share."""

from __future__ import annotations

from typing import ClassVar


class EngineConfig:
    """Goes before one of RLlib's configs. Each attribute that it adds is a setting."""

    UNUSED: ClassVar[tuple[str, ...]] = ()
    """The settings of RLlib's config that mean nothing here.

    A job that sets one is told that it is dropped.
    """
