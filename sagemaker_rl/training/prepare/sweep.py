"""Expands a plan's search spaces into one plan for each trial."""

from __future__ import annotations

import contextlib
import itertools
import json
import random
import secrets
from pathlib import Path

import numpy as np
from ray.tune.search.variant_generator import RecursiveDependencyError, generate_variants

from sagemaker_rl.config.merge import choose
from sagemaker_rl.config.plan import Adjustment, Plan
from sagemaker_rl.config.schema import CONFIG, TRAINING, dotted
from sagemaker_rl.config.schema import Path as SettingPath
from sagemaker_rl.errors import SettingError
from sagemaker_rl.job import diagnosis
from sagemaker_rl.training.search.sampled_functions import config_to_sample

MAX_TRIALS = 10_000
SEED_FILE = "sweep.json"
_SEEDS = 2**31


def trial_plans(plan: Plan, seed: int) -> list[Plan]:
    return _with_own_seeds(_variants(plan, seed))


def check_searched_paths(plan: Plan) -> None:
    for path in plan.searched_paths:
        if path[: len(CONFIG)] != CONFIG:
            raise SettingError(
                f"'{dotted(path)}' cannot be a search space. Only settings under `config` can."
            )


def seed_of_draws(plan: Plan, checkpoint_dir: Path, earlier_seed: int | None) -> int:
    """A resumed sweep must draw the same values.

    The first release kept their seed in a file of its own.
    """
    if earlier_seed is not None:
        return earlier_seed
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        return int(json.loads((checkpoint_dir / SEED_FILE).read_bytes())["seed"])
    given = plan.get(*CONFIG, "seed")
    return given if isinstance(given, int) else secrets.randbits(31)


def _with_own_seeds(plans: list[Plan]) -> list[Plan]:
    """A repeat with the same seed would be the same run, so it takes the next free seed."""
    path = (*CONFIG, "seed")
    others = [_text_without(plan, path) for plan in plans]
    given = {(settings, plan.get(*path)) for settings, plan in zip(others, plans, strict=True)}
    last_seeds: dict[tuple[str, int], int] = {}
    seeded = []
    for settings, plan in zip(others, plans, strict=True):
        first = seed = plan.get(*path)
        if first is not None and (settings, first) in last_seeds:
            seed = last_seeds[settings, first]
            while (settings, seed) in given:
                seed = (seed + 1) % _SEEDS
            given.add((settings, seed))
            plan = plan.adjusted(Adjustment(path, seed, f"a repeat of the seed {first}"))
        last_seeds[settings, first] = seed
        seeded.append(plan)
    return seeded


def _text_without(plan: Plan, left_out: SettingPath) -> str:
    values = {path: setting.value for path, setting in plan.settings.items() if path != left_out}
    return repr(values)


def _variants(plan: Plan, seed: int) -> list[Plan]:
    check_searched_paths(plan)
    samples = plan.get(*TRAINING, "num_samples")
    paths = plan.searched_paths
    if not paths:
        return [plan] * samples
    # `sample_from` functions use the global generators.
    states = random.getstate(), np.random.get_state()
    random.seed(seed)
    np.random.seed(seed)
    try:
        draws = itertools.chain.from_iterable(
            generate_variants({"config": config_to_sample(plan)}) for _ in range(samples)
        )
        variants = [spec for _, spec in itertools.islice(draws, MAX_TRIALS + 1)]
    except RecursiveDependencyError as error:
        raise SettingError(f"The `sample_from` functions wait for each other: {error}") from None
    except ValueError as error:  # Tune's hides that of the user's function.
        cause = error.__context__ or error
        raise SettingError(f"A search space failed: {diagnosis.headline(cause)}") from None
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
    if not 0 < len(variants) <= MAX_TRIALS:
        raise SettingError(
            f"The search spaces must give from 1 to {MAX_TRIALS:,} trials. Change their grids."
        )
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
