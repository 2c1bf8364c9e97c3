"""Scripts, keys and modules from the years of Ray 0.6 to 1.6."""

import re
import shutil
import subprocess
import sys
import textwrap

import imageio_ffmpeg
import jobs
import onnx
import pytest
from toy_envs import Corridor

from sagemaker_rl.compat import activation
from sagemaker_rl.config.legacy_keys import markdown_table
from sagemaker_rl.configuration_list import ConfigurationList
from sagemaker_rl.docker_utils import get_ip_from_host
from sagemaker_rl.tf_serving_utils import change_permissions_recursive, natural_keys

TOOLKIT_HOOK = {"SAGEMAKER_TRAINING_MODULE": "sagemaker_rl.toolkit:train"}


def assert_playable(video):
    frames = imageio_ffmpeg.read_frames(str(video))
    assert next(frames)["codec"] == "h264"
    assert len(set(frames)) > 5, "the picture never moves"


@pytest.mark.slow
@pytest.mark.parametrize("entry", ["toolkit", "cli"])
def test_2019_script_beside_its_own_copy_of_the_toolkit_runs_unchanged(tmp_path, entry):
    source = tmp_path / "source"
    (source / "sagemaker_rl").mkdir(parents=True)
    (source / "sagemaker_rl/__init__.py").write_text(
        "raise SystemExit('the old copy was imported')"
    )
    script = shutil.copy(jobs.SCRIPTS / "train_2019.py", source)
    if entry == "toolkit":
        job = jobs.toolkit_train(
            tmp_path / "ml", script, {"rl.launcher.saved_model": False}, env=TOOLKIT_HOOK
        )
    else:
        job = jobs.train(tmp_path / "ml", script)
    job.finish()
    assert "has its own copy of sagemaker_rl" in job.log
    assert job.log.count("PyBullet counterparts") == 1
    assert "'rl.training.config.framework' (from the script): training always uses torch" in job.log
    assert "Dropped 'rl.training.config.model.free_log_std' (from the script)" in job.log
    assert all(re.search(rf"\bfuel_{name}: \d", job.log) for name in ("mean", "min", "max"))
    assert job.checkpoints == [2]
    assert_playable(next(job.folder.glob("output/intermediate/**/*.mp4")))
    assert jobs.evaluate(job.model, "--env", "LunarLander-v2")["episodes"] == 2
    assert (
        jobs.evaluate(job.model, "--script", script, "--video", tmp_path / "videos")["episodes"]
        == 2
    )
    assert_playable(tmp_path / "videos/episode-001.mp4")


@pytest.mark.slow
def test_script_with_its_own_init_launch_and_export(tmp_path):
    script = jobs.SCRIPTS / "train_own_launch.py"
    job = jobs.train(tmp_path / "ml", script, settings={"launcher.saved_model": "auto"}).finish()
    assert (job.column("timesteps_total"), job.checkpoints) == ([256, 512, 768], [2, 3])
    assert job.params["training"]["config"]["num_epochs"] == 2
    assert [5, 3] in [
        list(tensor.dims) for tensor in onnx.load(job.model / "policy.onnx").graph.initializer
    ]
    assert "action shape (1,)" in job.log
    assert "1/saved_model.pb" in job.manifest["files"]
    assert "episode_reward_mean: -" in job.log
    assert jobs.evaluate(job.model, "--env", "Pendulum-v0")["mean_reward"] < 0


def run_python(code, hooked=True, **options):
    variables = jobs.user_environment(**options.pop("env", {}))
    variables = activation.with_startup_hook(variables) if hooked else variables
    return subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)], env=variables, text=True, capture_output=True
    )


def test_old_gym_with_retired_and_roboschool_ids():
    result = run_python(
        """
        import copy, pickle, gym, roboschool
        from sagemaker_rl.envs.roboschool import BULLET_IDS
        retired = ("CartPole-v0", "LunarLander-v2", "Pendulum-v0", "Pendulum-v1", "FrozenLake-v0")
        for name in (*retired, "Hopper-v3", "PongDeterministic-v4", *BULLET_IDS):
            env = gym.Wrapper(gym.make(name))
            env.seed(1)
            assert not isinstance(env.reset(), tuple) and isinstance(env.action_space, gym.Space)
            _, _, done, info = env.step(env.action_space.sample())
            assert pickle.loads(pickle.dumps(env.action_space)) == copy.deepcopy(env.action_space)
            if name.startswith(("Pendulum", "RoboschoolReacher", "CartPole")):
                assert env.render(mode="rgb_array").shape[2] == 3
            env.close()
        env = gym.make("RoboschoolReacher-v1")
        env.reset()
        steps = [env.step([0, 0]) for _ in range(150)]
        assert steps[-1][2:] == (True, {"TimeLimit.truncated": True})
        gym.make("RoboschoolPong-v1")
    """,
        env={"SDL_VIDEODRIVER": "dummy"},
    )
    assert "RoboschoolPong-v1 has no counterpart in PyBullet" in result.stderr.splitlines()[-1], (
        result.stderr
    )
    assert result.stderr.count("scores may differ") == 1


def test_hook_changes_no_other_program_and_hides_nothing_real(tmp_path):
    assert (
        "No module named 'roboschool'"
        in run_python("import sagemaker_rl.ray_launcher, roboschool", False).stderr
    )
    (tmp_path / "roboschool.py").write_text("print('real roboschool')")
    (tmp_path / "sitecustomize.py").write_text("print('own sitecustomize')")
    result = run_python("import roboschool", env={"PYTHONPATH": str(tmp_path)})
    assert (result.stdout, result.stderr) == ("own sitecustomize\nreal roboschool\n", "")


@pytest.mark.slow
def test_common_agents_imports():
    result = run_python("""
        import ray.rllib.agents.a3c as a3c, ray.rllib.agents.ppo as ppo
        from ray import tune
        from ray.rllib.agents.callbacks import DefaultCallbacks
        from ray.rllib.agents.dqn import DQNTrainer
        from ray.rllib.agents.ppo.ppo import PPOTrainer
        defaults = ppo.DEFAULT_CONFIG["num_sgd_iter"], a3c.DEFAULT_CONFIG["gamma"]
        print(*defaults, DQNTrainer.__name__, tune.function(1))
    """)
    assert result.stdout == "30 0.99 DQN 1\n", result.stderr


EXPERIMENT_KEYS = {
    "checkpoint_freq": 3,
    "checkpoint_at_end": True,
    "keep_checkpoints_num": 2,
    "checkpoint_score_attr": "episode_reward_mean",
    "local_dir": "/nowhere",
    "num_samples": 1,
    "trial_resources": {"cpu": 1},
    "resources_per_trial": {"cpu": 1},
    "upload_dir": "s3://nowhere",
    "sync_to_driver": False,
    "stop": dict.fromkeys(
        ["training_iteration", "episode_reward_mean", "time_total_s", "timesteps_total"], 1e6
    ),
}
CONFIG_KEYS = {
    **{
        "framework": "tf",
        "use_pytorch": False,
        "eager": True,
        "eager_tracing": False,
        "log_level": "ERROR",
    },
    **{
        "num_workers": 0,
        "num_gpus": 0,
        "num_envs_per_worker": 2,
        "num_gpus_per_worker": 0,
        "num_cpus_per_worker": 1,
    },
    **{
        "num_cpus_for_driver": 1,
        "use_gpu_for_workers": False,
        "gpu_fraction": 1,
        "ignore_worker_failures": True,
    },
    **{
        "batch_mode": "truncate_episodes",
        "train_batch_size": 40,
        "sample_batch_size": 5,
        "rollout_fragment_length": 10,
    },
    **{
        "observation_filter": "NoFilter",
        "timesteps_per_iteration": 40,
        "horizon": 7,
        "soft_horizon": False,
    },
    **{
        "no_done_at_end": False,
        "normalize_actions": True,
        "clip_actions": True,
        "clip_rewards": False,
    },
    **{
        "env_config": {"pay": 2},
        "monitor": False,
        "gamma": 0.9,
        "lr": 0.01,
        "kl_coeff": 0.1,
        "num_sgd_iter": 1,
    },
    **{
        "sgd_minibatch_size": 20,
        "use_gae": False,
        "entropy_coeff": 0.1,
        "lambda": 0.9,
        "vf_clip_param": 5,
    },
    **{
        "kl_target": 0.1,
        "vf_loss_coeff": 0.4,
        "clip_param": 0.1,
        "grad_clip": 1,
        "vf_share_layers": True,
    },
    **{
        "double_q": True,
        "dueling": True,
        "num_atoms": 1,
        "noisy": False,
        "n_step": 2,
        "adam_epsilon": 1e-4,
    },
    **{
        "hiddens": [8],
        "buffer_size": 500,
        "schedule_max_timesteps": 100,
        "exploration_final_eps": 0.1,
    },
    **{
        "exploration_fraction": 0.2,
        "prioritized_replay_alpha": 0.5,
        "beta_annealing_fraction": 1.0,
    },
    **{
        "final_prioritized_replay_beta": 1.0,
        "target_network_update_freq": 10,
        "optimizer": {"grads_per_step": 1},
    },
    **{"explore": True, "exploration_config": {"type": "StochasticSampling"}},
    **{"input": "sampler", "output": None, "input_evaluation": []},
    "model": {
        **{
            "free_log_std": True,
            "fcnet_hiddens": [8],
            "custom_model": None,
            "custom_model_config": {},
        },
        **{
            "custom_options": {},
            "conv_filters": None,
            "no_final_linear": False,
            "vf_share_layers": True,
        },
        **{
            "use_lstm": False,
            "max_seq_len": 10,
            "lstm_cell_size": 8,
            "lstm_use_prev_action_reward": False,
        },
    },
}


@pytest.mark.parametrize("run", ["PPO", "DQN", "IMPALA"])
def test_every_key_that_public_scripts_use_is_translated_or_dropped_with_a_reason(bench, run):
    trainer = bench.trained(Corridor, run, training=EXPERIMENT_KEYS, **CONFIG_KEYS)
    plan = trainer.spec.plan
    spelled = {key for setting in plan.settings.values() for key in setting.spelled}
    dropped = " ".join(plan.notices)
    for key in (*EXPERIMENT_KEYS, *CONFIG_KEYS, *CONFIG_KEYS["model"]):
        assert (
            key in spelled or re.search(rf"[.`]{key}['.`]", dropped) or key == "custom_options"
        ), key
    assert trainer.row["episode_len_mean"] == 7


def test_migration_page_shows_the_table_that_the_code_uses():
    assert markdown_table() in (jobs.ROOT / "docs/migration.md").read_text(), "run `make docs`"


def test_configuration_list():
    class Holder:
        section = {"lr": 1}

    class Typed(ConfigurationList):
        ALLOWED_TYPES = {"Pair": lambda value: (value, value)}

    values = Typed()
    holder = Holder()
    given = {
        "rl.section.lr": 0.0003,
        "rl.section.on": "false",
        "rl.none": None,
        "rl.size:Pair": "2",
        "other": 1,
    }
    for name, value in given.items():
        values.store(name, value)
    values.apply_subset(holder, "rl.")
    assert (holder.section, holder.none, holder.size) == ({"lr": 0.0003, "on": False}, None, (2, 2))
    assert values.hp_dict == {"other": 1}
    for name, error in (("a.missing.key", KeyError), ("b.__class__", ValueError)):
        values.store(name, 1)
        with pytest.raises(error):
            values.apply_subset({}, name[:2])


def test_small_helpers(tmp_path):
    assert sorted(["checkpoint-10", "checkpoint-9"], key=natural_keys) == [
        "checkpoint-9",
        "checkpoint-10",
    ]
    assert get_ip_from_host(host_name="localhost") == get_ip_from_host() == "127.0.0.1"
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder/file").touch()
    change_permissions_recursive(tmp_path, 0o751)
    assert (tmp_path / "folder/file").stat().st_mode & 0o777 == 0o751
