"""Joins a checked trial to the work that earlier starts of the job have left."""

from __future__ import annotations

from dataclasses import replace

from sagemaker_rl.job.log import warn
from sagemaker_rl.training.checkpoints import starting_point
from sagemaker_rl.training.checkpoints.earlier_trials import EarlierTrials
from sagemaker_rl.training.checkpoints.store import TrialIdentity
from sagemaker_rl.training.prepare.trial_spec import TrialSpec


def joined(spec: TrialSpec, identity: TrialIdentity, earlier: EarlierTrials) -> TrialSpec:
    """Refuses to go on from weights that would no longer mean what they meant."""
    if trial := earlier.trials.get(spec.index):
        starting_point.check_same_network(trial.latest, spec.network, resuming=True)
        if trial.published:
            problem = starting_point.acts_otherwise(trial.published, spec.algorithm_spec)
            if problem:
                raise starting_point.refusal(problem, resuming=True)
    elif spec.restore:
        starting_point.check_same_network(spec.restore, spec.network, resuming=False)
        if problem := starting_point.acts_otherwise(spec.restore, spec.algorithm_spec):
            warn(f"{problem} Training goes on from these weights all the same.")
    return replace(spec, identity=identity)
