"""Plays a published model in an env.

Needs neither Ray nor torch, unless the env comes from a training script.
"""

from sagemaker_rl.evaluation.evaluate_model import evaluate
from sagemaker_rl.evaluation.job import job_main
from sagemaker_rl.evaluation.results import Evaluation

__all__ = ["Evaluation", "evaluate", "job_main"]
