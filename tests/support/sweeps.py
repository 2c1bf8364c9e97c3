"""Sweeps over a corridor whose episodes earn ten times its `bonus`."""

import contextlib
import types

from starts import PPO
from toy_envs import Corridor

from sagemaker_rl.job.context import Job
from sagemaker_rl.training.hosts.room import Room
from sagemaker_rl.training.prepare.experiment_dict import make_plan
from sagemaker_rl.training.prepare.step import prepare
from sagemaker_rl.training.publishing.choice import choose_checkpoint
from sagemaker_rl.training.trials.step import has_work, train
from sagemaker_rl.training.trials.trainer import Trainer
from sagemaker_rl.training.workspace import Workspace

ONE_HOST = types.SimpleNamespace(
    fit=lambda plan, placement, _: placement, wait_for_hosts=lambda *_: None
)


def plan_of(bonuses=(0,), hyperparameters=None, config=None, **training):
    bonus = {"grid_search": list(bonuses)} if isinstance(bonuses, list | tuple) else bonuses
    small = PPO if training.get("run", "PPO") == "PPO" else {}
    config = {
        **small,
        "num_workers": 0,
        "model": {"fcnet_hiddens": [4]},
        "env_config": {"pay": 0, "bonus": bonus},
        **(config or {}),
    }
    training = {"env": Corridor, "run": "PPO", "config": config, **training}
    experiment = {"training": training, "launcher": {"saved_model": False}}
    return make_plan(experiment, hyperparameters or {}, cpus=2)


@contextlib.contextmanager
def prepared(folder, plan):
    job = Job.from_variables({"SAGEMAKER_BASE_DIR": str(folder)})
    workspace = Workspace(job)
    workspace.validator = None
    with job.claimed(), workspace.cleanup:
        yield workspace, prepare(workspace, plan, Room(2, 0))


def train_here(spec):
    trainer = Trainer(spec)
    while not trainer.is_finished:
        trainer.iterate()
    trainer.save()
    trainer.algorithm.stop()
    return trainer


def start(folder, plan):
    """With Tune, on a Ray that is running."""
    with prepared(folder, plan) as (workspace, specs):
        had_work = has_work(workspace, specs)
        result = train(workspace, specs, ONE_HOST, {} if had_work else None)
        assert (result.status, result.failure) == ("completed", None)
        return types.SimpleNamespace(
            had_work=had_work,
            specs=result.specs,
            iterations=[getattr(spec.store.latest(), "iteration", 0) for spec in result.specs],
            best=choose_checkpoint(result.specs)[0].index,
        )
