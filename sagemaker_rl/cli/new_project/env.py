"""The problem to solve. Replace this shop with your own."""

from typing import Any

import gymnasium
import numpy as np

DAYS = 28
DEMAND_BY_WEEKDAY = (3, 3, 4, 4, 8, 12, 6)
SHELF_SPACE = 20


class Shop(gymnasium.Env[np.ndarray, int]):
    """Each morning the shop orders stock. It earns on sales, and pays for what stays overnight."""

    def __init__(self, price: float = 5.0, cost: float = 3.0, holding_cost: float = 0.5) -> None:
        """`env_config` in train.py gives these arguments."""
        self.price = price
        self.cost = cost
        self.holding_cost = holding_cost
        # The stock on the shelf, and the demand that is usual for the day.
        self.observation_space = gymnasium.spaces.Box(0, SHELF_SPACE, shape=(2,))
        # How many items to order.
        self.action_space = gymnasium.spaces.Discrete(16)
        self.stock = 0
        self.day = 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        # This seeds self.np_random. Draw all luck from it, so that comparisons are fair.
        super().reset(seed=seed)
        self.stock = 0
        self.day = 0
        return self._observation(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self.stock = min(self.stock + int(action), SHELF_SPACE)
        demand = int(self.np_random.poisson(self._usual_demand()))
        sold = min(self.stock, demand)
        self.stock -= sold
        self.day += 1
        profit = self.price * sold - self.cost * int(action) - self.holding_cost * self.stock
        # The shop would go on, so the episode is truncated and not terminated.
        is_truncated = self.day == DAYS
        return self._observation(), profit, False, is_truncated, {"lost_sales": demand - sold}

    def _usual_demand(self) -> int:
        return DEMAND_BY_WEEKDAY[self.day % 7]

    def _observation(self) -> np.ndarray:
        return np.array([self.stock, self._usual_demand()], np.float32)
