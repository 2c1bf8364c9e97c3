"""Encoders as users write them."""

import gymnasium
import torch
import tree


def flat(observation):
    return torch.cat([leaf.flatten(1) for leaf in tree.flatten(observation)], dim=1)


class Normed(torch.nn.Module):
    def __init__(self, observation_space, width=16):
        super().__init__()
        self.layers = torch.nn.Sequential(
            torch.nn.Linear(gymnasium.spaces.flatdim(observation_space), width),
            torch.nn.LayerNorm(width),
            torch.nn.GELU(),
        )

    def forward(self, observation):
        return self.layers(flat(observation))


class WithModes(torch.nn.Module):
    """It differs between training and evaluation, and finds its input's size by itself."""

    def __init__(self, observation_space):
        super().__init__()
        self.linear = torch.nn.LazyLinear(16)
        self.norm = torch.nn.BatchNorm1d(16)
        self.dropout = torch.nn.Dropout(0.1)

    def forward(self, observation):
        return self.dropout(self.norm(self.linear(flat(observation))).relu())


class Careless(torch.nn.Module):
    def __init__(self, observation_space, mistake):
        super().__init__()
        self.mistake = mistake
        layers = [torch.nn.Linear(observation_space.shape[0], 32)]
        self.layers = layers if mistake == "list" else torch.nn.ModuleList(layers)

    def forward(self, observations):
        if self.mistake == "mask":
            return {"state": observations}["action_mask"]
        features = self.layers[0](observations)
        return torch.nn.functional.dropout(features, training=self.mistake == "dropout")
