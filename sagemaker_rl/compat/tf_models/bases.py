"""The base classes of RLlib's old TensorFlow models. They only build a graph."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from sagemaker_rl.compat.tf_models import layers
from sagemaker_rl.compat.tf_models.modules import tensorflow


class _TensorFlowModel:
    @classmethod
    def as_torch_model(cls) -> type:
        from sagemaker_rl.compat.tf_models.torch_model import torch_model_of

        return torch_model_of(cls)

    def register_variables(self, variables: Any) -> None:
        """We find them in the graph."""

    def get_initial_state(self) -> list[Any]:
        return []


class Model(_TensorFlowModel):
    """Up to Ray 0.8. A subclass overrides `_build_layers_v2`."""

    def __init__(
        self,
        input_dict: Mapping[str, Any],
        obs_space: Any,
        action_space: Any,
        num_outputs: int,
        options: Mapping[str, Any],
        **_: Any,
    ) -> None:
        self.obs_space = obs_space
        self.action_space = action_space
        self.num_outputs = num_outputs
        self.options = options
        self.input_dict = input_dict
        self.outputs, self.last_layer = self._build_layers_v2(input_dict, num_outputs, options)

    def _build_layers_v2(self, input_dict: Any, num_outputs: int, options: Any) -> tuple[Any, Any]:
        return self._build_layers(input_dict["obs"], num_outputs, options)

    def _build_layers(self, inputs: Any, num_outputs: int, options: Any) -> tuple[Any, Any]:
        raise NotImplementedError("The model must define `_build_layers_v2`.")

    def value_function(self) -> Any:
        return _value_of(self.last_layer)


class TFModelV2(_TensorFlowModel):
    def __init__(
        self,
        obs_space: Any,
        action_space: Any,
        num_outputs: int,
        model_config: Mapping[str, Any],
        name: str,
        **_: Any,
    ) -> None:
        self.obs_space = obs_space
        self.action_space = action_space
        self.num_outputs = num_outputs
        self.model_config = model_config
        self.name = name

    def __call__(
        self, input_dict: Mapping[str, Any], state: Any = None, seq_lens: Any = None
    ) -> Any:
        if "obs_flat" not in input_dict:
            input_dict = {**input_dict, "obs_flat": layers.flatten(input_dict["obs"])}
        return self.forward(input_dict, state or [], seq_lens)

    def forward(self, input_dict: Any, state: Any, seq_lens: Any) -> Any:
        raise NotImplementedError("The model must define `forward`.")

    def value_function(self) -> Any:
        raise NotImplementedError("The model must define `value_function`.")

    def variables(self, as_dict: bool = False) -> Any:
        return {} if as_dict else []

    trainable_variables = variables


class FullyConnectedNetwork(TFModelV2):
    """Its layers are made by the first call, and a later one uses them again."""

    def forward(self, input_dict: Any, state: Any, seq_lens: Any) -> Any:
        inputs = tensorflow().cast(input_dict["obs_flat"], "float32")
        self._made: list[Any] = getattr(self, "_made", [])
        self._used = 0
        features = self._hidden(inputs)
        outputs = features
        if self.num_outputs:
            outputs = self._dense(features, self.num_outputs, 0.01, None)
        if not self.model_config.get("vf_share_layers"):
            features = self._hidden(inputs)
        self._value = tensorflow().reshape(self._dense(features, 1, 0.01, None), [-1])
        return outputs, state

    def value_function(self) -> Any:
        return self._value

    def _hidden(self, features: Any) -> Any:
        activation = layers.get_activation_fn(self.model_config["fcnet_activation"])
        for width in self.model_config["fcnet_hiddens"]:
            features = self._dense(features, width, 1.0, activation)
        return features

    def _dense(self, inputs: Any, width: int, length: float, activation: Any) -> Any:
        tf = tensorflow()
        if self._used == len(self._made):
            kernel = layers.weights(
                [int(inputs.shape[-1]), width], layers.normc_initializer(length)
            )
            self._made.append((kernel, layers.weights([width], tf.zeros_initializer())))
        kernel, biases = self._made[self._used]
        self._used += 1
        outputs = tf.nn.bias_add(tf.matmul(inputs, kernel), biases)
        return activation(outputs) if activation else outputs


def _value_of(features: Any) -> Any:
    initializer = layers.normc_initializer(1.0)
    values = layers.fully_connected(features, 1, None, weights_initializer=initializer)
    return tensorflow().reshape(values, [-1])
