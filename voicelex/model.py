"""Loading and saving the components of a predictor: its encoders, head and defined words."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, get_args

import numpy as np

from voicelex.checkpoint.format import (
    BUNDLED_WEIGHTS_DIRECTORY,
    Checkpoint,
    Location,
    add_prefix,
    open_checkpoint,
    select_by_prefix,
    validate_tensors,
)
from voicelex.checkpoint.migrations import migrate_predictor
from voicelex.encoders.backbone import download_backbone
from voicelex.encoders.backbone_config import ModelSize
from voicelex.encoders.base import Device, SpeakerEncoder
from voicelex.encoders.compact.precision import Precision
from voicelex.encoders.features import ClipFeatures
from voicelex.errors import CheckpointError, VoicelexError
from voicelex.heads.axes_head import AxesHead
from voicelex.heads.base import Head
from voicelex.heads.paper_head import PaperHead
from voicelex.runtime.pipeline import EncoderPipeline
from voicelex.runtime.serialization import pipeline_from_state, pipeline_to_state
from voicelex.scoring.directions import TermDirection

_HEAD_CLASSES: dict[str, type[Head]] = {AxesHead.kind: AxesHead, PaperHead.kind: PaperHead}


class ModelComponents(NamedTuple):
    """The objects from which an `AttributePredictor` is constructed.

    Attributes:
        pipeline: Encodes audio into features.
        head: Maps features to voice vectors.
        head_name: The head's name in the checkpoint.
        definitions: The direction of each word that the user defined.
        card: The text of the model card, if there is one.
        on_default_device: Whether no device was requested, in which case each process selects its own.
    """

    pipeline: EncoderPipeline
    head: Head
    head_name: str
    definitions: dict[str, TermDirection]
    card: str | None
    on_default_device: bool = False

    @property
    def fingerprint(self) -> str:
        """The model's identifier, in the form `<encoder fingerprint>-<head fingerprint>`."""
        return f"{self.pipeline.fingerprint}-{self.head.fingerprint}"


def create_checkpoint(
    pipeline: EncoderPipeline,
    heads: Mapping[str, Head],
    definitions: Mapping[str, TermDirection],
    card: str | None,
    *,
    copy_encoder: bool = True,
) -> Checkpoint:
    """Return a predictor checkpoint. `load_model` selects the first of `heads` by default.

    `copy_encoder=False` is for the bundled large model, which shares the default model's compact encoder.
    """
    config, tensors = pipeline_to_state(pipeline, copy_encoder=copy_encoder)
    config["heads"] = {}
    for head_name, head in heads.items():
        head_config, head_tensors = head.to_state()
        config["heads"][head_name] = {"kind": head.kind, **head_config}
        tensors |= add_prefix(f"heads.{head_name}", head_tensors)

    config["definitions"] = {word: float(definition.coverage) for word, definition in definitions.items()}
    if definitions:
        directions = [definition.direction for definition in definitions.values()]
        tensors["definitions"] = np.array(directions, dtype=np.float32)
    return Checkpoint(kind="predictor", config=config, tensors=tensors, card=card)


def get_bundled_predictor_directory(size: ModelSize) -> Path:
    """Return the directory of the bundled model of `size`. An unknown size raises `VoicelexError`."""
    if size not in get_args(ModelSize):
        raise VoicelexError(f"size is {size!r}; expected 'base' or 'large'.")
    return BUNDLED_WEIGHTS_DIRECTORY / ("large" if size == "large" else "default")


def load_model(
    location: Location | None = None,
    *,
    size: ModelSize = "base",
    head_name: str | None = None,
    revision: str | None = None,
    device: Device = None,
    precision: Precision = "auto",
    encoder: SpeakerEncoder | None = None,
) -> ModelComponents:
    """Load a predictor checkpoint of any released format version, and download its backbone if needed.

    Args:
        location: A directory or Hub id. None selects the bundled model.
        size: The bundled model to load. A model at `location` has its own size.
        head_name: The head to load. None selects the checkpoint's first head.
        revision: The Hub branch, tag or commit.
        device: The encoder's device. None selects CUDA if it is available.
        precision: The encoder's numerical precision.
        encoder: The user's encoder object, for a model whose encoder could not be stored with it.
    """
    bundled_directory = get_bundled_predictor_directory(size)
    directory = bundled_directory if location is None else location
    with open_checkpoint(directory, "predictor", revision=revision) as original_checkpoint:
        checkpoint = migrate_predictor(original_checkpoint)
        head_name = head_name or next(iter(checkpoint.config["heads"]), "")
        head = _load_head(checkpoint, head_name)
        pipeline = pipeline_from_state(checkpoint, device=device, precision=precision, encoder=encoder)
        definitions = _load_definitions(checkpoint)
    if size == "large" and pipeline.backbone is None:
        raise CheckpointError(f"size is 'large', but {directory} is a base model. Omit size or the model.")
    return ModelComponents(
        pipeline=_prepare_backbone(pipeline, head),
        head=head,
        head_name=head_name,
        definitions=definitions,
        card=checkpoint.card,
        on_default_device=device is None,
    )


def _prepare_backbone(pipeline: EncoderPipeline, head: Head) -> EncoderPipeline:
    """Return the pipeline that `head` needs. Its backbone is downloaded now, before any worker starts."""
    if not head.backbone_layers:
        return pipeline.without_backbone
    if pipeline.backbone is None or pipeline.backbone.layers != head.backbone_layers:
        raise CheckpointError(
            f"the head reads the backbone layers {head.backbone_layers}, but the checkpoint's backbone is "
            f"{pipeline.backbone}. Save or download it again."
        )
    download_backbone(pipeline.backbone)
    return pipeline


def _load_head(checkpoint: Checkpoint, head_name: str) -> Head:
    head_configs = checkpoint.config["heads"]
    if head_name not in head_configs:
        raise CheckpointError(f"there is no head {head_name!r}; this checkpoint has {list(head_configs)}.")
    head_config = head_configs[head_name]
    head_tensors = select_by_prefix(f"heads.{head_name}", checkpoint.tensors)
    head = _HEAD_CLASSES[head_config["kind"]].from_state(head_config, head_tensors)

    # Run one prediction, so that inconsistent tensor shapes are reported at load time.
    prediction = head.predict([ClipFeatures.from_embedding(np.ones(head.embedding_dim))])
    validate_tensors(
        {"reference": head.reference, "vector": prediction.vectors},
        {"reference": (len(head.sexes), len(head.axes)), "vector": (1, len(head.axes))},
        "the head",
    )
    return head


def _load_definitions(checkpoint: Checkpoint) -> dict[str, TermDirection]:
    coverages = checkpoint.config["definitions"]
    directions = checkpoint.tensors.get("definitions", np.empty(0))
    return {
        word: TermDirection(direction, coverages[word], "defined")
        for word, direction in zip(coverages, directions, strict=True)
    }
