"""A trainer in the test's process, with rollout workers in threads and a real Redis."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from sagemaker_rl.evaluation.env_choice import EnvChoice, choose_env
from sagemaker_rl.experience.rollout.claim import Claim
from sagemaker_rl.experience.rollout.link import Patience
from sagemaker_rl.experience.rollout.worker import Worker
from sagemaker_rl.training.trials.trainer import Trainer


class Run:
    def __init__(self, bench, redis, store):
        self.bench = bench
        self.redis = redis
        self.store = str(store)
        self.claim = Claim(redis.server, self.store, 5, bool)
        self.threads = ThreadPoolExecutor(8)
        self.workers = []

    def trainer(self, env, run="PPO", launcher=None, **config):
        launcher = {
            "redis_url": self.redis.url,
            "startup_timeout_s": 30,
            "stall_timeout_s": 30,
            **(launcher or {}),
        }
        spec = self.bench.spec(env, run, launcher=launcher, **config)
        return self.bench.keep(Trainer(replace(spec, rendezvous=self.claim.rendezvous)))

    def worker(self, env, timeout_s=30, waits_for_resume=False, record=None):
        choice = EnvChoice(env, worker_index=len(self.workers) + 1)
        patience = Patience(timeout_s, waits_for_resume)
        worker = Worker(
            self.redis.server,
            self.store,
            patience,
            lambda task: choose_env(task.env, task.env_setup, choice, preprocesses=True).make(),
            record,
        )
        self.workers.append(self.threads.submit(worker.run))
        return self.workers[-1]

    def end(self):
        self.claim.end("completed")
        return [worker.result(20) for worker in self.workers]
