"""Copies of an env that each run in a process of their own, for simulators that mostly wait."""

from __future__ import annotations

import contextlib
import faulthandler
import functools
import multiprocessing
import os
import signal
import tempfile
from collections.abc import Iterator, Sequence
from multiprocessing import connection
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode

from sagemaker_rl.envs import luck
from sagemaker_rl.envs.adapter import SOLO, AgentSpaces
from sagemaker_rl.envs.checks import read_observation, read_reward
from sagemaker_rl.envs.creators import EnvCreator
from sagemaker_rl.envs.gym_spaces import to_gymnasium
from sagemaker_rl.errors import NotFiniteFault, TrainingFault, UserError
from sagemaker_rl.job import diagnosis
from sagemaker_rl.job.exit_codes import signal_when_parent_dies
from sagemaker_rl.model import spaces

_CLOSE_WAIT_S = 5


class EnvProcesses(AsyncVectorEnv):
    """Forked, since a new interpreter for each copy would import torch and RLlib again."""

    def __init__(
        self,
        creator: EnvCreator,
        configs: Sequence[Any],
        agent: AgentSpaces,
        horizon: int | None,
    ) -> None:
        self._stacks = tempfile.TemporaryFile("a+")  # noqa: SIM115 (the processes share it)
        seeds = np.random.randint(2**31, size=len(configs)).tolist()
        copies = [
            functools.partial(_Copy, creator, config, agent, horizon, self._stacks, seed)
            for config, seed in zip(configs, seeds, strict=True)
        ]
        super().__init__(
            copies, shared_memory=False, context="fork", autoreset_mode=AutoresetMode.SAME_STEP
        )
        # At once, since `stuck_stack` would kill a process that has no handler for its signal.
        self.call("handle_signals")

    def make_envs(self) -> None:
        with self._deaths_reported():
            self.call("make_env")

    def reset_wait(self, timeout: float | None = None) -> Any:
        with self._deaths_reported():
            return super().reset_wait()

    def step(self, actions: Any) -> Any:
        with self._deaths_reported():
            return super().step(actions)

    @contextlib.contextmanager
    def _deaths_reported(self) -> Iterator[None]:
        try:
            yield
        except (EOFError, ConnectionError):
            sentinels = {process.sentinel: process for process in self.processes}
            ended = [sentinels[own] for own in connection.wait(sentinels, _CLOSE_WAIT_S)]
            for process in self.processes:
                process.kill()
                process.join()
            self.closed = True
            raise TrainingFault(
                f"The process of a copy of the env ended with the exit code "
                f"{ended[0].exitcode if ended else 'unknown'}. Look for a crash in the simulator, "
                "or a lack of memory."
            ) from None

    def stuck_stack(self) -> str:
        """Asks the processes where they are, and returns what they answered the last time."""
        if self.closed:  # Other processes may have their ids by now.
            return ""
        self._stacks.seek(0)
        dumps = self._stacks.read().split("(most recent call first):\n")
        self._stacks.truncate(0)
        for process in self.processes:
            with contextlib.suppress(OSError):
                os.kill(process.pid, signal.SIGUSR2)
        # The others wait for their next action.
        stuck = next((dump for dump in dumps if "File " in dump and " in recv\n" not in dump), "")
        return "\n".join(reversed([line for line in stuck.splitlines() if "File " in line]))

    def close_extras(self, timeout: float | None = None, terminate: bool = False) -> None:  # type: ignore[override]
        super().close_extras(timeout=_CLOSE_WAIT_S, terminate=terminate)

    def _raise_if_errors(self, successes: Any) -> None:
        """Gymnasium's own would log the error a second time, with a stack that is not the env's."""
        if not all(successes):
            _, _, error, _ = self.error_queue.get()
            self.close(terminate=True)
            raise error


class _Copy(gymnasium.Env[Any, Any]):
    """It makes the user's env when it is asked to, so only in its own process."""

    def __init__(
        self,
        creator: EnvCreator,
        config: Any,
        agent: AgentSpaces,
        horizon: int | None,
        stacks: Any,
        seed: int,
    ) -> None:
        self.metadata = {}  # Gymnasium writes into it.
        self.observation_space = to_gymnasium(agent.observation)
        self.action_space = to_gymnasium(agent.action)
        self._agent = agent
        self._make = functools.partial(creator.make_adapter, config, horizon)
        self._stacks = stacks
        self._seed = seed
        self._adapter: Any = None

    def handle_signals(self) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)  # Ray's handler came with the fork.
        signal_when_parent_dies(signal.SIGKILL)
        faulthandler.register(signal.SIGUSR2, self._stacks, all_threads=False)

    def make_env(self) -> None:
        multiprocessing.current_process().daemon = False  # The env may start a process itself.
        with _reported(), luck.seeded(self._seed):
            self._adapter = self._make()

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        with _reported():
            return self._checked(self._adapter.reset(seed).observations[SOLO]), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        with _reported():
            leaves = spaces.split(self._agent.action, action, "action")
            action = spaces.join(
                self._agent.action, [leaf.to_python(own) for leaf, own, _ in leaves]
            )
            observation, reward, terminated, truncated, _ = self._adapter.play(action)
            reward = read_reward(self._adapter, SOLO, reward)
            return self._checked(observation), reward, terminated, truncated, {}

    def close(self) -> None:
        if self._adapter:
            self._adapter.close()

    def _checked(self, observation: Any) -> Any:
        space = self._agent.observation
        return spaces.join(space, read_observation(self._adapter, SOLO, space, observation))


@contextlib.contextmanager
def _reported() -> Iterator[None]:
    """As text with the user's line, since the stack does not cross to the other process."""
    try:
        yield
    except (UserError, NotFiniteFault):
        raise
    except Exception as error:
        raise TrainingFault(diagnosis.report(error)) from None
