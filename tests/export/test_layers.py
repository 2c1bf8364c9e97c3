"""The layers of `torch.nn` that an encoder may have give the same values in the graph."""

import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium.spaces import Box
from noise_envs import noise_env
from torch import nn

from sagemaker_rl import load_policy
from sagemaker_rl.export.onnx_graph import trace


class Paired(nn.Bilinear):
    def forward(self, x):
        return super().forward(x, x[..., :2].cos())


@pytest.mark.parametrize(
    "layer",
    [
        nn.RMSNorm(9),
        nn.RMSNorm([7, 9], eps=0.1, elementwise_affine=False),
        nn.AdaptiveAvgPool2d((3, None)),
        nn.AdaptiveAvgPool2d(8),
        nn.AdaptiveMaxPool2d((3, 4)),
        nn.AdaptiveAvgPool3d(3),
        nn.Sequential(nn.Flatten(1, 2), nn.AdaptiveMaxPool1d(2)),
        nn.Conv2d(4, 2, (2, 3), padding="same", dilation=(3, 2), groups=2),
        Paired(9, 2, 3),
        nn.Threshold(0.1, 2.0),
        nn.utils.parametrizations.spectral_norm(nn.Linear(9, 3)),
        nn.Sequential(nn.Flatten(1, 2), nn.TransformerEncoderLayer(9, 3, 8, batch_first=True)),
    ],
    ids=lambda layer: type(layer).__name__,
)
@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_a_layer_exports_for_any_batch(layer):
    x = np.random.default_rng(0).normal(size=(5, 4, 7, 9)).astype(np.float32)
    for weights in layer.parameters():
        nn.init.normal_(weights, std=0.5)
    expected = layer.eval()(torch.tensor(x)).detach().numpy()
    session = onnxruntime.InferenceSession(trace(layer, {"x": x[:3]}, ["y"]).SerializeToString())
    for size in (1, 5):
        got = session.run(None, {"x": x[:size]})[0]
        np.testing.assert_allclose(got, expected[:size], rtol=1e-3, atol=1e-4, strict=True)


class Pooled(nn.Sequential):
    def __init__(self, observation_space):
        super().__init__(
            *(nn.Conv2d(2, 4, 3, padding="same"), nn.GroupNorm(2, 4), nn.PReLU(4)),
            *(nn.AdaptiveAvgPool2d(3), nn.Flatten(), nn.RMSNorm(36)),
            *(nn.Hardswish(), nn.Hardsigmoid()),
        )


@pytest.mark.slow
def test_such_an_encoder_is_trained_and_published_in_both_formats(bench):
    env = noise_env(Box(-1, 1, (2, 7, 8)), Box(-1, 1))
    trainer = bench.trained(env, model={"encoder": Pooled})
    folder = bench.publish(trainer, saved_model=True)
    assert load_policy(folder).act(np.zeros((2, 7, 8))).shape == (1,)
    assert (folder / "1/saved_model.pb").exists()
