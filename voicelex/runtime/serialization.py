"""Conversion of an `EncoderPipeline` to and from a checkpoint, and loading of the bundled one."""

from pathlib import Path
from typing import Any

from voicelex.checkpoint.format import (
    BUNDLED_WEIGHTS_DIRECTORY,
    Checkpoint,
    Tensors,
    add_prefix,
    open_checkpoint,
    select_by_prefix,
)
from voicelex.checkpoint.migrations import migrate_predictor
from voicelex.encoders.backbone_config import BackboneConfig
from voicelex.encoders.base import Device, SpeakerEncoder, resolve_device
from voicelex.encoders.compact.model import CompactEncoder
from voicelex.encoders.compact.precision import Precision
from voicelex.encoders.registry import encoder_from_state, encoder_to_state
from voicelex.errors import CheckpointError
from voicelex.runtime.pipeline import EncoderPipeline

# It has one subdirectory for each previous default encoder, named by its fingerprint.
_LEGACY_WEIGHTS_DIRECTORY = BUNDLED_WEIGHTS_DIRECTORY / "earlier"


def pipeline_to_state(
    pipeline: EncoderPipeline, *, copy_encoder: bool = True
) -> tuple[dict[str, Any], Tensors]:
    """Return the config entries and tensors that store a pipeline in a predictor's checkpoint.

    A backbone is stored by name. Without `copy_encoder`, so is the compact encoder, which must then be that
    of a bundled default model.
    """
    external_config, external_tensors = encoder_to_state(pipeline.external_encoder)
    tensors = add_prefix("external", external_tensors)
    if copy_encoder:
        encoder_config = pipeline.encoder.to_config()
        tensors = add_prefix("encoder", pipeline.encoder.to_tensors()) | tensors
    else:
        encoder_config = {"bundled": pipeline.fingerprint}
    config = {
        "encoder": encoder_config,
        "external_encoder": external_config,
        "backbone": pipeline.backbone.to_state() if pipeline.backbone else None,
    }
    return config, tensors


def pipeline_from_state(
    checkpoint: Checkpoint,
    *,
    device: Device = None,
    precision: Precision = "auto",
    encoder: SpeakerEncoder | None = None,
) -> EncoderPipeline:
    """Build the pipeline that a predictor's checkpoint stores.

    Args:
        checkpoint: A predictor's checkpoint in the current format.
        device: The device of the encoders. None selects CUDA if it is usable.
        precision: The arithmetic of the compact encoder.
        encoder: The user's encoder object, for a checkpoint that stores only its name.

    Raises:
        CheckpointError: If `encoder` is not the encoder that the model was trained on.
    """
    device = resolve_device(device)
    external_tensors = select_by_prefix("external", checkpoint.tensors)
    external_encoder = encoder_from_state(checkpoint.config["external_encoder"], external_tensors, device)
    if encoder is not None:
        _validate_encoder_name(encoder, external_encoder)
        external_encoder = encoder
    compact_encoder = _load_compact_encoder(checkpoint).to(device)
    backbone_state = checkpoint.config["backbone"]
    backbone = None if backbone_state is None else BackboneConfig.from_state(backbone_state)
    return EncoderPipeline(compact_encoder, external_encoder, precision, backbone=backbone)


def get_bundled_model_directory(model_name: str, encoder_fingerprint: str | None) -> Path:
    """Return the directory of a model that is bundled in the wheel.

    Args:
        model_name: "default" or "lise".
        encoder_fingerprint: If it is a previous default encoder's, that release's model is selected, and
            otherwise the current one. Users' decomposers and steerers hold embeddings, which are only
            comparable with those of the encoder that produced them.
    """
    for legacy_directory in _LEGACY_WEIGHTS_DIRECTORY.iterdir():
        if legacy_directory.name == encoder_fingerprint:
            return legacy_directory / model_name
    return BUNDLED_WEIGHTS_DIRECTORY / model_name


def load_default_pipeline(device: Device = None, encoder_fingerprint: str | None = None) -> EncoderPipeline:
    """Load the default model's pipeline, or a previous default's if `encoder_fingerprint` identifies one."""
    directory = get_bundled_model_directory("default", encoder_fingerprint)
    with open_checkpoint(directory, "predictor") as checkpoint:
        return pipeline_from_state(migrate_predictor(checkpoint), device=device)


def _load_compact_encoder(checkpoint: Checkpoint) -> CompactEncoder:
    config = checkpoint.config["encoder"]
    if "bundled" not in config:
        return CompactEncoder.from_state(config, select_by_prefix("encoder", checkpoint.tensors))
    bundled_pipeline = load_default_pipeline("cpu", config["bundled"])
    if bundled_pipeline.fingerprint != config["bundled"]:
        raise CheckpointError(
            f"this model needs the bundled encoder {config['bundled']!r}, but this voicelex has "
            f"{bundled_pipeline.fingerprint!r}. Upgrade or reinstall voicelex."
        )
    return bundled_pipeline.encoder


def _validate_encoder_name(encoder: SpeakerEncoder, expected_encoder: SpeakerEncoder | None) -> None:
    if expected_encoder is None:
        raise CheckpointError(
            f"this model was trained on its built-in encoder, not {encoder.name!r}. Omit encoder=."
        )
    if encoder.name != expected_encoder.name:
        raise CheckpointError(
            f"this model was trained on the encoder {expected_encoder.name!r}, not {encoder.name!r}."
        )
