"""Expands a plan's search spaces into one plan for each trial."""

from __future__ import annotations

import contextlib
import itertools
import json
import random
import secrets
from pathlib import Path

import numpy as np
from ray.tune.search.variant_generator import generate_variants

from sagemaker_rl import files
from sagemaker_rl.config.merge import choose
from sagemaker_rl.config.plan import Plan
from sagemaker_rl.config.schema import CONFIG, TRAINING, dotted
from sagemaker_rl.errors import SettingError

MAX_TRIALS = 10_000
SEED_FILE = "sweep.json"


def trial_plans(plan: Plan, checkpoint_dir: Path) -> list[Plan]:
    samples, paths = plan.get(*TRAINING, "num_samples"), plan.searched_paths
    if not paths:
        return [plan] * samples
    for path in paths:
        if path[: len(CONFIG)] != CONFIG:
            raise SettingError(f"'{dotted(path)}' cannot be a search space. Only settings under `config` can.")
    # `sample_from` functions use the global generators, and a resumed sweep must draw the same values.
    seed, states = _seed(plan, checkpoint_dir), (random.getstate(), np.random.get_state())
    random.seed(seed)
    np.random.seed(seed)
    try:
        draws = itertools.chain.from_iterable(generate_variants({"config": plan.config}) for _ in range(samples))
        variants = [spec for _, spec in itertools.islice(draws, MAX_TRIALS + 1)]
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
    if not 0 < len(variants) <= MAX_TRIALS:
        raise SettingError(f"The search spaces must give from 1 to {MAX_TRIALS:,} trials. Change their grids.")
    plans = []
    for variant in variants:
        values = {}
        for path in paths:
            value = variant
            for key in path[1:]:
                value = value[key]
            values[path] = value
        plans.append(choose(plan, values))
    return plans


def _seed(plan: Plan, checkpoint_dir: Path) -> int:
    with contextlib.suppress(OSError, ValueError, KeyError):
        return int(json.loads((checkpoint_dir / SEED_FILE).read_bytes())["seed"])
    given = plan.get(*CONFIG, "seed")
    seed = given if isinstance(given, int) else secrets.randbits(31)
    files.write_json(checkpoint_dir / SEED_FILE, {"format_version": 1, "seed": seed})
    return seed
