"""Training from logs that other programs wrote."""

import jobs
import numpy as np
import pytest
from gymnasium.spaces import Box
from logged_toys import record_noise, written
from noise_envs import VECTOR, Discrete, noise_env

from sagemaker_rl import load_policy
from sagemaker_rl.errors import UserError
from sagemaker_rl.model.loading import load_model

PENDULUM = jobs.FIXTURES / "rllib_logs/pendulum_steps.parquet"
SMALL = {"train_batch_size": 128, "model": {"fcnet_hiddens": [16], "head_fcnet_hiddens": []}}


def test_a_time_out_is_no_end(bench, tmp_path):
    """Keeping a customer pays 1 and goes on. Selling out pays 3 and ends. Logs stop at 2 steps."""
    episodes = [["1,3,True,False"], ["0,1,0,0", "1,3,True,False"], ["0,1,0,0", "0,1,False,True"]]
    text = "".join(f"{n},1,{row},x\n" for n in range(300) for row in episodes[n % 3])
    data = written(tmp_path, "Visit,mood,action,reward,Terminated,Truncated,note\n" + text)
    config = {"logged_data": str(data), "logged_columns": {"episode": "visit", "obs": "mood"}}
    config |= {"gamma": 0.8, "lr": 0.02, "tau": 0.3, "target_network_update_freq": 0, **SMALL}
    trainer = bench.trainer(None, "BCQ", timesteps_per_iteration=20_000, **config)
    trainer.iterate()
    graph = load_model(bench.publish(trainer)).graph(None)
    q_values = graph.run([np.ones((1, 1), np.float32)], None, None).parameters[0]
    assert q_values == pytest.approx([5, 3], abs=0.3)
    # The step before a time-out still counts for what the logged policy earned.
    assert trainer.row["estimates"]["logged_return"] == pytest.approx((3 + 3.4 + 1.8) / 3, abs=0.15)
    said = "\n".join(trainer.spec.plan.notices)
    assert "episode: Visit; observation: mood; action: action" in said
    assert "These columns are not used: note." in said
    assert "200 of the 300 episodes terminate." in said
    assert "100 episodes are cut off with no observation" in said


def test_a_time_stamp_in_a_log_keeps_its_seconds(bench, tmp_path):
    start = 1_700_000_000
    text = "".join(f"{start + n % 20},{int(n % 20 >= 10)},0,1\n" for n in range(200))
    data = written(tmp_path, "state,action,reward,done\n" + text)
    config = {"observation_filter": "MeanStdFilter", "lr": 0.03, "holdout_fraction": 0, **SMALL}
    trainer = bench.trainer(
        None, "BC", logged_data=str(data), timesteps_per_iteration=4000, **config
    )
    trainer.iterate()
    policy = load_policy(bench.publish(trainer))
    assert [policy.act([start + second]) for second in (2, 17)] == [0, 1]


def test_rllibs_settings_for_a_data_set(bench):
    def actions_and_notices(**config):
        trainer = bench.trainer(
            config.pop("env", None),
            "CQL",
            input="dataset",
            input_config={"paths": f"local://{PENDULUM}", "format": "parquet"},
            holdout_fraction=0,
            **config,
        )
        table = np.concatenate(list(trainer.spec.logged_data.source.chunks()))
        return table["action"], "\n".join(trainer.spec.plan.notices)

    with pytest.raises(UserError, match="set `actions_in_input_normalized` to true"):
        actions_and_notices(env="Pendulum-v1")
    logged, said = actions_and_notices(actions_in_input_normalized=False)
    of_2019, _ = actions_and_notices(launcher={"old_meanings": True})
    assert of_2019.tolist() == logged.tolist()
    assert "keep to the data's range" in said
    evaluation = {"evaluation_interval": 1, "evaluation_config": {"input": "sampler"}}
    for config in ({}, evaluation):
        scaled, said = actions_and_notices(
            env="Pendulum-v1", actions_in_input_normalized=True, **config
        )
        assert scaled == pytest.approx(2 * logged.clip(-1, 1))
        assert "actions_in_input_normalized" not in said
    with pytest.raises(UserError, match="needs the actions' finite bounds"):
        actions_and_notices(actions_in_input_normalized=True)


def test_rllibs_format_is_taken_where_its_units_are_plain(bench, tmp_path):
    def spec(*actions, **config):
        text = "eps_id,obs,actions,rewards\n" + "".join(f"1,0,{own},0\n" for own in actions)
        data = str(written(tmp_path, text))
        return bench.spec(None, "BC", logged_data=data, holdout_fraction=0, **config)

    assert "range: from 0.5 to 30.5" in " ".join(spec(0.5, 20, 30.5).plan.notices)
    spaces = {"observation_space": Box(0, 1), "action_space": Box(-1, 1)}
    assert spec(0.5, -1, **spaces).logged_data.steps == 2
    with pytest.raises(UserError, match="set `actions_in_input_normalized` to true"):
        spec(0.5, -1, **spaces | {"action_space": Box(-9, 9)})


def test_whole_amounts_are_real_actions_for_cql_and_on_request_for_bc(bench, tmp_path):
    data = written(tmp_path, "obs,action,reward,done\n0,10,0,1\n0,30,0,1\n")
    config = {"logged_data": str(data), "holdout_fraction": 0}
    assert "range: from 10 to 30" in " ".join(bench.spec(None, "CQL", **config).plan.notices)
    with pytest.raises(UserError, match="could be amounts or 31 separate choices"):
        bench.spec(None, "BC", **config)
    for key, said in (("amount", "range: from 10 to 30"), ("choice", "31 choices from 0 on")):
        plan = bench.spec(None, "BC", logged_columns={key: "action"}, **config).plan
        assert said in " ".join(plan.notices)


def test_recorded_files_take_no_column_names(bench, tmp_path):
    data = record_noise(tmp_path / "log", noise_env(VECTOR, Discrete(2)), episodes=2)
    with pytest.raises(UserError, match="these files come from `--record`"):
        bench.spec(None, "BC", logged_data=str(data), input_read_schema={"obs": "x"})
