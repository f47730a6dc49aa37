"""The kinds of external encoder that a checkpoint can store, and their serialization."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from voicelex.checkpoint.format import Tensors
from voicelex.encoders.base import SpeakerEncoder
from voicelex.encoders.trainable import SpeechBrainEncoder, TrainableEncoder, TunedEncoder
from voicelex.errors import VoicelexError

# The keys are the stored `kind` strings. Add an entry to make another encoder class storable.
ENCODER_CLASSES: dict[str, type[TrainableEncoder]] = {
    "speechbrain": SpeechBrainEncoder,
    "tuned": TunedEncoder,
}
_PLACEHOLDER_KIND = "absent"


@dataclass
class PlaceholderEncoder:
    """The name of an encoder that is not stored with its model, which can still score its embeddings."""

    name: str

    def embed(self, clips: Sequence[np.ndarray]) -> np.ndarray:
        """Raise `VoicelexError`, because the encoder's weights are unavailable."""
        raise VoicelexError(
            f"this model was trained on the encoder {self.name!r}, which is not stored with it. "
            "Pass it to from_pretrained(encoder=...), or call describe_embeddings()."
        )


def encoder_to_state(encoder: SpeakerEncoder | None) -> tuple[dict[str, Any] | None, Tensors]:
    """Return an external encoder's config and tensors. Only the name of an unregistered class is stored."""
    if encoder is None:
        return None, {}
    for kind, encoder_class in ENCODER_CLASSES.items():
        if type(encoder) is encoder_class:
            return {"kind": kind, "arguments": encoder.to_config()}, encoder.to_tensors()
    return {"kind": _PLACEHOLDER_KIND, "name": encoder.name}, {}


def encoder_from_state(
    config: dict[str, Any] | None, tensors: Tensors, device: torch.device
) -> SpeakerEncoder | None:
    """Build the external encoder that `encoder_to_state` serialized, on `device`."""
    if config is None:
        return None
    if config["kind"] == _PLACEHOLDER_KIND:
        return PlaceholderEncoder(config["name"])
    encoder_class = ENCODER_CLASSES[config["kind"]]
    return encoder_class.from_state(config["arguments"], tensors).to(device)
