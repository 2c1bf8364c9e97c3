"""The graph that rollout workers run, from raw observations to what exploration chooses from."""

from __future__ import annotations

import numpy as np
import onnx
import torch
from ray.rllib.core.columns import Columns

from sagemaker_rl.algorithms.engine.actors import Actor
from sagemaker_rl.algorithms.rllib.observation_filter import ObservationFilter
from sagemaker_rl.envs.observation_encoding import ObservationEncoding
from sagemaker_rl.experience.rollout.task import OUTPUTS
from sagemaker_rl.export.onnx_graph import WEIGHTS_PREFIX, example_inputs, trace
from sagemaker_rl.export.traceable_policy import encode, normalize
from sagemaker_rl.model import spaces
from sagemaker_rl.model.manifest import STATE_IN, STATE_OUT


class WorkerGraph(torch.nn.Module):
    """It is traced once. Each version only fills in the weights, which is many times quicker."""

    def __init__(
        self,
        policy: str,
        encoding: ObservationEncoding,
        actor: Actor,
        statistics: ObservationFilter | None,
    ) -> None:
        super().__init__()
        self.module = actor.module
        self._policy = policy
        self._encoding = encoding
        self._actor = actor
        self._statistics = statistics
        self._take_statistics()
        inputs = example_inputs(
            encoding.agent.observation, spaces.example(encoding.agent.observation)
        )
        outputs = [OUTPUTS]
        if actor.memory:
            batch_size = len(next(iter(inputs.values())))
            inputs[STATE_IN] = np.stack([actor.memory.initial] * batch_size)
            outputs.append(STATE_OUT)
        with torch.no_grad():
            self.output_size = int(self(*map(torch.tensor, inputs.values()))[0].shape[1])
        self._template = trace(self, inputs, outputs, with_weights=False)
        self._used = {name for node in self._template.graph.node for name in node.input}

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        observation = encode(self._encoding, inputs[: len(self._encoding.leaves)])
        if self._statistics:
            observation = normalize(observation, self.shift, self.scale, self._statistics.clip)
        if self._actor.memory:
            return self._actor.run_with_memory(observation, inputs[-1])
        return self._actor.run({Columns.OBS: observation})[:1]

    def current(self) -> bytes:
        self._take_statistics()
        model = onnx.ModelProto()
        model.CopyFrom(self._template)
        for name, tensor in self.state_dict().items():
            if WEIGHTS_PREFIX + name in self._used:
                model.graph.initializer.append(
                    onnx.numpy_helper.from_array(tensor.cpu().numpy(), WEIGHTS_PREFIX + name)
                )
        return bytes(model.SerializeToString())

    def _take_statistics(self) -> None:
        if self._statistics:
            shift, scale = self._statistics.shift_and_scale(
                self._policy, self._encoding.space.shape or ()
            )
            self.shift = torch.nn.Buffer(torch.from_numpy(shift))
            self.scale = torch.nn.Buffer(torch.from_numpy(scale))
