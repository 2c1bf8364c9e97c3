from ray.rllib.connectors.connector_v2 import ConnectorV2

import sagemaker_rl.algorithms.rllib.connectors  # noqa: F401 (it replaces RLlib's look at the stack)


class Scaled(ConnectorV2):
    def __init__(self, factor):
        super().__init__()

    def __call__(self, *, batch, **_):
        return batch


def test_a_users_connector_knows_the_arguments_that_restore_it():
    _, arguments = Scaled(factor=3.0).get_ctor_args_and_kwargs()
    assert arguments == {"factor": 3.0}
