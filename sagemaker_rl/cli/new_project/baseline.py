"""The rule that is in use today, which a model must beat to be worth having."""

import numpy as np


def restock(observation: np.ndarray) -> int:
    """Fills the shelf up to 8 items, whatever the day."""
    stock, _ = observation
    return max(0, 8 - int(stock))
