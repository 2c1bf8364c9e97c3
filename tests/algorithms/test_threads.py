"""The learner's threads follow the cores that other processes leave free."""

import pytest
import torch

from sagemaker_rl.algorithms.engine import threads


@pytest.fixture
def learn(monkeypatch):
    """Learns for a while, with so many cores idle or ours. Returns the threads after that."""
    readings = [0.0, 0.0]
    counts = [4]
    monkeypatch.setattr(threads, "_readings", lambda: tuple(readings))
    monkeypatch.setattr(torch, "get_num_threads", lambda: counts[-1])
    monkeypatch.setattr(torch, "set_num_threads", counts.append)
    governor = threads.ThreadGovernor(4)

    def learn(seconds, cores):
        readings[0] += 10  # Sampling, in which the job's own runners take every core.
        with governor:
            readings[0] += seconds
            readings[1] += seconds * cores
        return counts[-1]

    return learn


def test_threads_are_given_up_and_taken_back(learn):
    assert [learn(1, cores) for cores in (3.9, 2.1, 0.5, 2.8, 16)] == [4, 2, 1, 3, 4]


def test_short_updates_are_judged_together(learn):
    assert [learn(0.12, cores=1) for _ in range(3)] == [4, 4, 1]
