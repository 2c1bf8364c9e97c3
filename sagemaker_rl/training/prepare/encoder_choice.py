"""Finds what takes the place of RLlib's encoder, and tries it before anything is trained."""

from __future__ import annotations

import inspect
import pkgutil
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch

from sagemaker_rl.algorithms.networks.image_and_vector import ImageAndVectorEncoder
from sagemaker_rl.algorithms.networks.user_encoder import EncoderSpec
from sagemaker_rl.envs.observation_encoding import ObservationEncoding
from sagemaker_rl.errors import SettingError, UserError
from sagemaker_rl.job import diagnosis

_BATCH_SIZES = (3, 1)
_FORM = "It must return one float32 tensor of the shape [batch, features]."


def users_encoder(model: Mapping[str, Any], encoding: ObservationEncoding) -> EncoderSpec:
    arguments = model.get("encoder_config") or {}
    spec = EncoderSpec(_encoder_class(model["encoder"]), arguments, encoding)
    try:
        return _measured(spec)
    except UserError:
        # The common `x.view(len(x), -1)` after a convolution needs the plain order in memory.
        return _measured(replace(spec, channels_last=False))


def image_encoder(model: Mapping[str, Any], encoding: ObservationEncoding) -> EncoderSpec:
    """For images beside other values. `model` has every setting of the network."""
    arguments = {"images": [slot.image for slot in encoding.slots], "model": model}
    return EncoderSpec(ImageAndVectorEncoder, arguments, encoding, model["fcnet_hiddens"][-1])


def source_of(encoder: type) -> str:
    """Its name, and where its `forward` is written."""
    code = getattr(inspect.unwrap(encoder.forward), "__code__", None)  # type: ignore[attr-defined]
    place = f" (at {code.co_filename}:{code.co_firstlineno})" if code else ""
    return f"{encoder.__name__}{place}"


def _encoder_class(given: Any) -> type[torch.nn.Module]:
    if isinstance(given, str):
        try:
            given = pkgutil.resolve_name(given)
        except (ValueError, ImportError, AttributeError) as error:
            raise SettingError(
                f"Cannot load the encoder '{given}': {error}. Name it as module:Class.", "encoder"
            ) from None
    if isinstance(given, torch.nn.Module):
        raise SettingError(
            f"`encoder` is an instance of {type(given).__name__}. Give the class itself, and its "
            "arguments in `encoder_config`, since each network builds its own.",
            "encoder",
        )
    if not (isinstance(given, type) and issubclass(given, torch.nn.Module)):
        raise SettingError("`encoder` must be a subclass of torch.nn.Module.", "encoder")
    return given


def _measured(spec: EncoderSpec) -> EncoderSpec:
    name = source_of(spec.cls)
    try:
        encoder = spec.build().eval()
        with torch.no_grad():
            outputs = [encoder(spec.example_inputs(size)) for size in _BATCH_SIZES]
    except Exception as error:
        raise UserError(
            f"The encoder {name} cannot be built as {spec.cls.__name__}(observation_space, "
            f"**encoder_config) and run on {spec.space}. {diagnosis.report(error)}"
        ) from None
    for size, output in zip(_BATCH_SIZES, outputs, strict=True):
        if not isinstance(output, torch.Tensor):
            raise UserError(f"The encoder {name} returns a {type(output).__name__}. {_FORM}")
        is_matrix = output.ndim == 2 and output.shape == (size, outputs[0].shape[-1])
        if not is_matrix or not output.shape[1] or output.dtype != torch.float32:
            raise UserError(
                f"The encoder {name} returns {output.dtype} of the shape {list(output.shape)} for "
                f"a batch of {size}. {_FORM}"
            )
    return replace(spec, width=outputs[0].shape[1])
