"""Finds what takes the place of RLlib's encoder, and tries it before anything is trained."""

from __future__ import annotations

import copy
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
from sagemaker_rl.model.spaces import MASK_KEY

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
    except KeyError as error:
        if error.args != (MASK_KEY,):
            raise _cannot_run(spec, error) from None
        raise UserError(
            f"The encoder {name} reads '{MASK_KEY}', which it does not get. We apply the mask to "
            "the network's outputs, so leave it out of the encoder."
        ) from None
    except Exception as error:
        raise _cannot_run(spec, error) from None
    for size, output in zip(_BATCH_SIZES, outputs, strict=True):
        if not isinstance(output, torch.Tensor):
            raise UserError(f"The encoder {name} returns a {type(output).__name__}. {_FORM}")
        is_matrix = output.ndim == 2 and output.shape == (size, outputs[0].shape[-1])
        if not is_matrix or not output.shape[1] or output.dtype != torch.float32:
            raise UserError(
                f"The encoder {name} returns {output.dtype} of the shape {list(output.shape)} for "
                f"a batch of {size}. {_FORM}"
            )
    _check_can_learn_and_be_served(spec, encoder)
    return replace(spec, width=outputs[0].shape[1])


def _cannot_run(spec: EncoderSpec, error: Exception) -> UserError:
    return UserError(
        f"The encoder {source_of(spec.cls)} cannot be built as {spec.cls.__name__}("
        f"observation_space, **encoder_config) and run on {spec.space}. {diagnosis.report(error)}"
    )


def _check_can_learn_and_be_served(spec: EncoderSpec, encoder: torch.nn.Module) -> None:
    name = source_of(spec.cls)
    inputs = spec.example_inputs(_BATCH_SIZES[0])
    encoder.requires_grad_(False)
    first, second = (encoder(copy.deepcopy(inputs)) for _ in range(2))
    if first.requires_grad:
        raise UserError(
            f"The encoder {name} uses weights that are not among its `parameters()`, so they would "
            "not be trained. Keep layers in a torch.nn.ModuleList, and not in a plain list."
        )
    if not torch.allclose(first, second, equal_nan=True):
        raise UserError(
            f"The encoder {name} gives other features each time, even in evaluation mode. Use "
            "torch.nn.Dropout, or pass `training=self.training` to what is random."
        )
