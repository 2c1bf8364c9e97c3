"""2019 scripts that have no launcher of ours."""

import re
import shutil
import textwrap

import jobs
import pytest

from sagemaker_rl import load_policy

pytestmark = pytest.mark.slow


def script(folder, *parts, name="train.py"):
    (folder / name).write_text("".join(map(textwrap.dedent, parts)))
    return folder / name


def test_a_script_reads_its_sweep_and_acts_with_any_trial(tmp_path):
    path = script(
        tmp_path,
        """
        import dial_2019, ray
        from ray import tune
        from ray.rllib.agents.ppo import PPOTrainer

        ray.init(memory=10**9, redis_max_memory=10**8, webui_host="127.0.0.1")
        config = {"env": dial_2019.Dial, "num_workers": 0, "train_batch_size": 128, "seed": 0,
                  "lr": tune.grid_search([0.0, 0.003]), "model": {"fcnet_hiddens": [8]},
                  "num_sgd_iter": 20}
        analysis = tune.run(PPOTrainer, config=config, stop={"training_iteration": 3})
        assert list(analysis.dataframe()["config/lr"]) == [0, 0.003]
        for mode, rate in (("min", 0), ("max", 0.003)):
            trial = analysis.get_best_trial("episode_reward_mean", mode)
            assert (trial.config["lr"], trial.config["num_sgd_iter"]) == (rate, 20)
            agent = PPOTrainer(config=trial.config)
            agent.restore(analysis.get_best_checkpoint(trial, "training_iteration", "max"))
            print(mode, agent.iteration, agent.compute_action([0], explore=False)[0])
        analysis.get_best_config("episode_rewrd_mean")
        """,
    )
    shutil.copy(jobs.SCRIPTS / "dial_2019.py", tmp_path)
    job = jobs.train(tmp_path / "ml", path).finish(1)
    assert "Dropped `memory` from `ray.init`" in job.log
    assert "Did you mean 'episode_reward_mean'" in job.failure
    actions = [float(re.search(rf"^{mode} 3 (.*)", job.log, re.M)[1]) for mode in ("min", "max")]
    assert actions[0] == pytest.approx(0, abs=0.4) and actions[1] > actions[0] + 0.1
    assert load_policy(job.model).act([0])[0] == pytest.approx(actions[1], abs=1e-5)


def test_a_trainer_is_published_when_its_script_ends_and_an_old_evaluator_plays_it(tmp_path):
    path = script(
        tmp_path,
        """
        from ray.rllib.agents import ppo
        from ray.tune.logger import pretty_print

        config = ppo.DEFAULT_CONFIG.copy()
        config.update(num_workers=0, train_batch_size=256, num_sgd_iter=1)
        trainer = ppo.PPOTrainer(config=config, env="CartPole-v0")
        for _ in range(2):
            print(pretty_print(trainer.train()))
            print("saved at", trainer.save(), trainer.compute_action([0, 0, 0, 0]))
        """,
    )
    job = jobs.train(tmp_path / "ml", path).finish()
    assert (job.manifest["timesteps_total"], job.checkpoints) == (512, [1, 2])
    assert job.params["vf_clip_by"] == "change"
    evaluator = script(
        tmp_path,
        """
        import gym
        from ray.rllib.agents.registry import get_agent_class
        from ray.rllib.evaluation import MultiAgentEpisode
        from ray.tune.experiment import convert_to_experiment_list
        from ray.tune.result import DEFAULT_RESULTS_DIR
        from ray.tune.tune import _make_scheduler

        agent = get_agent_class("PPO")(env="CartPole-v0", config={})
        agent.restore("/opt/ml/input/data/model/checkpoint")
        env = gym.make("CartPole-v0")
        env = gym.wrappers.Monitor(env, "/opt/ml/output/intermediate", force=True)
        observation, done = env.reset(), False
        print("actions", {agent.compute_action(observation) for _ in range(50)})
        while not done:
            observation, _, done, _ = env.step(agent.compute_action(observation))
        """,
        name="evaluate.py",
    )
    played = jobs.train(tmp_path / "e", evaluator, "--channel", f"model={job.model}").finish()
    assert "actions {0, 1}" in played.log
    assert len(list(played.folder.glob("output/intermediate/*.mp4"))) == 1


def test_stable_baselines_under_mpi(tmp_path):
    script(
        tmp_path,
        """
        from sagemaker_rl.stable_baselines_launcher import *

        env = create_env("CartPole-v0", "/opt/ml/output/intermediate")
        SagemakerStableBaselinesPPO1Launcher(
            env, "", 128, 0.2, 0.0, 2, 3e-4, 64, 0.99, 0.95, "linear", 1, num_timesteps=256.0
        ).run()
        """,
        name="preset.py",
    )
    path = script(
        tmp_path, "from sagemaker_rl.mpi_launcher import *\nMPILauncher('preset.py').mpi_run()"
    )
    job = jobs.train(tmp_path / "ml", path).finish()
    assert len(re.findall(r"\[.*,.*\]<stdout>:\| *EpRewMean *\| *([0-9.]+) *\|", job.log)) == 2
    assert job.params["clip_param_schedule"] == [[0, 0.2], [384, 0]]
