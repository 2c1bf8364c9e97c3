"""From a preset's embedders and middleware to our `model`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from sagemaker_rl.compat.coach import encoder
from sagemaker_rl.compat.coach.parameters import Conv2d, Dense, kind
from sagemaker_rl.errors import UserError
from sagemaker_rl.model.spaces import Leaf, Space

Layer = dict[str, Any]

_VECTOR = {"Empty": [], "Shallow": [128], "Medium": [256], "Deep": [128] * 3}
_MIDDLE = {"Empty": [], "Shallow": [64], "Medium": [512], "Deep": [128] * 3}
_IMAGE = {
    "Empty": [],
    "Shallow": [(32, 3, 1)],
    "Medium": [(32, 8, 4), (64, 4, 2), (64, 3, 1)],
    "Deep": [
        *((32, 5, 2), (32, 3, 1), (64, 3, 2), (64, 3, 1)),
        *((128, 3, 2), (128, 3, 1), (256, 3, 2), (256, 3, 1)),
    ],
}
_PLAIN_ACTIVATIONS = ("relu", "tanh", "elu")


def model_of(network: Any, observation: Space | None) -> dict[str, Any]:
    layers = layers_of(network, observation)
    model: dict[str, Any] = {"encoder": encoder.CoachEncoder, "encoder_config": {"layers": layers}}
    if is_plain(layers):
        model = {"fcnet_hiddens": widths(layers), "fcnet_activation": layers[0]["activation"]}
    elif not isinstance(observation, Leaf | None):
        raise UserError(
            "The env's observation has several parts, so the preset's layers must all be Dense, "
            "with one activation and no batchnorm or dropout."
        )
    middleware = network.middleware_parameters
    if kind(middleware) == "LSTMMiddlewareParameters":
        model |= {"use_lstm": True, "lstm_cell_size": middleware.number_of_lstm_cells}
    return model


def layers_of(network: Any, observation: Space | None) -> list[Layer]:
    embedders = network.input_embedders_parameters
    embedder = embedders.get("observation") or next(iter(embedders.values()))
    is_image = isinstance(observation, Leaf) and len(observation.shape) == 3
    return [
        *_layers(embedder, _IMAGE if is_image else _VECTOR),
        *_layers(network.middleware_parameters, _MIDDLE),
    ]


def is_plain(layers: list[Layer]) -> bool:
    activations = {layer["activation"] for layer in layers}
    is_dense = all("units" in own and not own["batchnorm"] and not own["dropout"] for own in layers)
    return is_dense and len(activations) == 1 and activations <= {*_PLAIN_ACTIVATIONS}


def widths(layers: list[Layer]) -> list[int]:
    return [layer["units"] for layer in layers if "units" in layer]


def _layers(stack: Any, by_scheme: dict[str, Any]) -> Iterator[Layer]:
    scheme = stack.scheme
    if not isinstance(scheme, list | tuple):
        sizes = by_scheme[getattr(scheme, "name", scheme)]
        scheme = [Dense(own) if isinstance(own, int) else Conv2d(*own) for own in sizes]
    common = _finish(stack)
    layers: list[Layer] = []
    for given in scheme:
        if kind(given) == "Dense":
            layers.append({"units": int(given.units), **common})
        elif kind(given) == "Conv2d":
            sizes = {"filters": given.num_filters, "kernel": given.kernel_size}
            layers.append({**sizes, "stride": given.strides, **common})
        elif kind(given) == "BatchnormActivationDropout" and layers:
            layers[-1] |= _finish(given)
        else:
            raise UserError(f"The preset's layer {given!r} must be a Dense or a Conv2d.")
    yield from layers


def _finish(owner: Any) -> Layer:
    activation = owner.activation_function or "none"
    if activation not in encoder.ACTIVATIONS:
        raise UserError(
            f"The preset's activation '{activation}' must be one of "
            f"{', '.join(encoder.ACTIVATIONS)}."
        )
    return {"activation": activation, "batchnorm": owner.batchnorm, "dropout": owner.dropout_rate}
