"""Custom models of both of RLlib's generations."""

import torch
from ray.rllib.core.rl_module.apis import ValueFunctionAPI
from ray.rllib.core.rl_module.torch import TorchRLModule
from ray.rllib.models.torch.recurrent_net import RecurrentNetwork
from ray.rllib.models.torch.torch_modelv2 import TorchModelV2


class MaskingModel(TorchModelV2, torch.nn.Module):
    """As old scripts masked actions: by reading the Dict observation themselves."""

    def __init__(self, obs_space, action_space, num_outputs, model_config, name):
        TorchModelV2.__init__(self, obs_space, action_space, num_outputs, model_config, name)
        torch.nn.Module.__init__(self)
        assert set(obs_space.original_space.spaces) == {"action_mask", "state"}
        self.offset = torch.tensor(model_config["custom_model_config"]["offset"]).float()
        self.layer = torch.nn.Linear(3, num_outputs + 1)

    def forward(self, input_dict, state, seq_lens):
        self.output = self.layer(input_dict["obs"]["state"] - self.offset)
        return self.output[:, 1:] + torch.clamp(
            torch.log(input_dict["obs"]["action_mask"]), min=-1e9
        ), state

    def value_function(self):
        return self.output[:, 0]


class GruModel(RecurrentNetwork, torch.nn.Module):
    def __init__(self, obs_space, action_space, num_outputs, model_config, name):
        torch.nn.Module.__init__(self)
        super().__init__(obs_space, action_space, num_outputs, model_config, name)
        self.gru = torch.nn.GRU(obs_space.shape[0], 6, batch_first=True)
        self.layer = torch.nn.Linear(6, num_outputs + 1)

    def get_initial_state(self):
        return [torch.ones(6)]

    def forward_rnn(self, inputs, state, seq_lens):
        features, hidden = self.gru(inputs, state[0].unsqueeze(0))
        self.output = self.layer(features)
        return self.output[..., 1:], [hidden.squeeze(0)]

    def value_function(self):
        return self.output[..., 0].reshape(-1)


class DictModule(TorchRLModule, ValueFunctionAPI):
    """Reads the raw nested observation, and ignores a part of it."""

    def setup(self):
        width = self.model_config["width"]
        self.embedding = torch.nn.Embedding(3, width)
        self.body = torch.nn.Sequential(
            torch.nn.Linear(2, width), torch.nn.LayerNorm(width), torch.nn.GELU()
        )
        self.policy = torch.nn.Linear(width, self.action_space.n)
        self.value = torch.nn.Linear(width, 1)

    def _features(self, batch):
        return self.body(batch["obs"]["z pos"]) + self.embedding(batch["obs"]["parts"][0].long())

    def _forward(self, batch, **_):
        return {"action_dist_inputs": self.policy(self._features(batch))}

    def compute_values(self, batch, embeddings=None):
        return self.value(self._features(batch)).squeeze(-1)


class BranchingModule(DictModule):
    def _forward(self, batch, **_):
        return {
            "action_dist_inputs": self.policy(self._features(batch))[: len(batch["obs"]["z pos"])]
        }


class SummingModule(DictModule):
    """Exports to ONNX, with an operator that has no counterpart in our TensorFlow table."""

    def _features(self, batch):
        return super()._features(batch).cumsum(dim=-1)
