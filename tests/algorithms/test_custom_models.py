import numpy as np
import pytest
import toy_models
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.models import ModelCatalog
from ray.rllib.models.tf.tf_modelv2 import TFModelV2
from ray.rllib.models.torch.fcnet import FullyConnectedNetwork
from reference import assert_same_actions
from toy_envs import Spaces

from sagemaker_rl import load_policy
from sagemaker_rl.errors import UserError

MASKING = {"custom_model": toy_models.MaskingModel, "custom_options": {"offset": np.full(3, 100.5)}}


@pytest.mark.parametrize(
    ("run", "env_config", "model"),
    [
        *[
            (run, {"observations": "nested"}, {"custom_model": "dense"})
            for run in ("PPO", "DQN", "APPO", "IMPALA")
        ],
        ("PPO", {"observations": "matrix", "actions": "dict"}, {"custom_model": "dense"}),
        ("PPO", {"observations": "masked"}, MASKING),
        ("PPO", {"actions": "uneven"}, {"custom_model": toy_models.GruModel}),
    ],
)
def test_torch_model_v2_trains_and_exports(bench, run, env_config, model):
    ModelCatalog.register_custom_model("dense", FullyConnectedNetwork)
    trainer = bench.trained(
        Spaces, run, env_config=env_config, model={**model, "fcnet_hiddens": [8]}
    )
    assert trainer.row["learners"]
    assert_same_actions(trainer, load_policy(bench.publish(trainer)))


def test_rl_module_gets_raw_observations_and_exports(bench):
    spec = RLModuleSpec(module_class=toy_models.DictModule, model_config={"width": 7})
    trainer = bench.trained(Spaces, env_config={"observations": "nested"}, rl_module_spec=spec)
    assert trainer.algorithm.get_module().embedding.embedding_dim == 7
    assert_same_actions(trainer, load_policy(bench.publish(trainer)))


def test_model_that_freezes_the_batch_size_is_refused_before_training(bench):
    spec = RLModuleSpec(module_class=toy_models.BranchingModule, model_config={"width": 7})
    with pytest.raises(UserError, match="could not be served as it is trained"):
        bench.spec(Spaces, env_config={"observations": "nested"}, rl_module_spec=spec)


def test_tensorflow_model_is_refused_with_a_pointer_to_the_porting_example(bench):
    ModelCatalog.register_custom_model("keras", type("Keras", (TFModelV2,), {}))
    with pytest.raises(UserError, match=r"Port it to torch, as examples/custom_model\.py shows"):
        bench.spec(Spaces, model={"custom_model": "keras"})
    with pytest.raises(UserError, match="Did you mean 'keras'"):
        bench.spec(Spaces, model={"custom_model": "kera"})
