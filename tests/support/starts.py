"""Starts of a job on one output folder, with its own steps, in this process and without Tune."""

import json

from bench import InProcessValidator

from sagemaker_rl.evaluation.requirements import Requirements
from sagemaker_rl.job.context import Job
from sagemaker_rl.training.hosts.room import Room
from sagemaker_rl.training.prepare.first_plan import first_plan
from sagemaker_rl.training.prepare.step import prepare
from sagemaker_rl.training.publishing.choice import choose_checkpoint
from sagemaker_rl.training.publishing.step import end_job, open_publisher, publish
from sagemaker_rl.training.trials import run_trials
from sagemaker_rl.training.trials.step import TrainingResult
from sagemaker_rl.training.trials.trainer import Trainer
from sagemaker_rl.training.workspace import Workspace

PPO = {"train_batch_size": 40, "minibatch_size": 40, "num_epochs": 1}
OFF_POLICY = {
    "learning_starts": 20,
    "timesteps_per_iteration": 40,
    "train_batch_size": 8,
    "buffer_size": 500,
}


class Output:
    def __init__(self, folder):
        self.folder = folder
        self.model = folder / "model"
        self.checkpoints = folder / "checkpoints"
        self.is_interrupted_at_once = False
        self.failure = None
        """What the next start's training is given up for."""
        self.trained = []
        """The trials that the latest start trained."""

    def start(self, env, stop, run="PPO", training=None, variables=None, launcher=None, **config):
        small = PPO if run == "PPO" else OFF_POLICY
        config = {"num_workers": 0, "model": {"fcnet_hiddens": [4]}, **small, **config}
        stop = stop if isinstance(stop, dict) else {"training_iteration": stop}
        experiment = {
            "training": {
                "env": env,
                "run": run,
                "stop": stop,
                "config": config,
                **(training or {}),
            },
            "launcher": {"saved_model": False, **(launcher or {})},
        }
        return self.start_experiment(experiment, variables)

    def start_experiment(self, experiment, variables=None):
        job = Job.from_variables({"SAGEMAKER_BASE_DIR": str(self.folder), **(variables or {})})
        workspace = Workspace(job)
        workspace.validator = InProcessValidator()
        self.trained = []
        with job.claimed(), workspace.cleanup:
            specs = prepare(workspace, first_plan(workspace, experiment, {}, cpus=2), Room(2, 0))
            if job.is_only_checking:
                return self
            for spec in specs:
                if not run_trials.is_finished(spec):
                    self._train(spec)
            run_trials.rewrite_metrics(specs, workspace.metrics_log(), only_saved=False)
            status = "interrupted" if self.is_interrupted_at_once else "completed"
            result = TrainingResult(specs, "failed" if self.failure else status, self.failure)
            publisher = open_publisher(workspace, *choose_checkpoint(specs))
            publisher.write_params()
            publisher.copy_checkpoint()
            test = None
            if publisher.spec.plan.launcher.has_requirements:
                test = Requirements(workspace, publisher.spec).test
            end_job(workspace, result, publish(workspace, result, publisher, test))
        return self

    def _train(self, spec):
        self.trained.append(spec)
        self.trainer = trainer = Trainer(spec)
        self.buffer_at_start = (
            buffer := trainer.algorithm.local_replay_buffer
        ) and buffer.get_num_timesteps()
        while not self.is_interrupted_at_once and not trainer.is_finished:
            trainer.iterate()
            trainer.save_if_due()
        trainer.save()
        trainer.algorithm.stop()

    @property
    def manifest(self):
        return json.loads((self.model / "manifest.json").read_text())

    @property
    def params(self):
        return json.loads((self.model / "params.json").read_text())

    @property
    def graph(self):
        return (self.model / "policy.onnx").read_bytes()

    def column(self, key):
        lines = (self.folder / "output/intermediate/metrics.jsonl").read_text().splitlines()
        return [json.loads(line)[key] for line in lines]


def contents(folder):
    return {
        str(path.relative_to(folder)): path.read_bytes()
        for path in folder.rglob("*")
        if path.is_file()
    }
