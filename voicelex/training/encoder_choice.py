"""Resolution of the `encoder` argument of `train` to the encoder that training starts from."""

from os import PathLike

import torch

from voicelex.checkpoint.format import Location
from voicelex.encoders.base import SpeakerEncoder
from voicelex.encoders.compact.model import CompactEncoder
from voicelex.encoders.registry import PlaceholderEncoder
from voicelex.encoders.trainable import SpeechBrainEncoder, TrainableEncoder, TunedEncoder
from voicelex.errors import DataError


def create_external_encoder(
    encoder: SpeakerEncoder | Location | None,
    default_encoder: CompactEncoder,
    *,
    train_encoder: bool,
    has_embeddings: bool,
    seed: int,
) -> SpeakerEncoder | None:
    """Return the encoder that replaces the default speaker embedding, or None to keep the default.

    Args:
        encoder: The `encoder` argument of `train`.
        default_encoder: The bundled encoder. A trainable result is moved to its device.
        train_encoder: Whether the result will be trained.
        has_embeddings: Whether the embeddings are precomputed, so that only the encoder's name is needed.
        seed: The seed for a randomly initialized encoder.
    """
    external_encoder: SpeakerEncoder
    if has_embeddings:
        external_encoder = PlaceholderEncoder(str(getattr(encoder, "name", encoder or "precomputed")))
    elif encoder is None:
        if not train_encoder:
            return None
        external_encoder = TunedEncoder.from_encoder(default_encoder)
    elif encoder in ("ecapa", "xvector"):
        if not train_encoder:
            raise DataError(
                f"encoder {encoder!r} starts untrained. Set train_encoder=True (--train-encoder), or pass "
                "a Hub id or directory."
            )
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            external_encoder = SpeechBrainEncoder("ecapa" if encoder == "ecapa" else "xvector")
    elif isinstance(encoder, str | PathLike):
        external_encoder = SpeechBrainEncoder.from_pretrained(encoder)
    elif hasattr(encoder, "name") and hasattr(encoder, "embed"):
        external_encoder = encoder
    else:
        raise DataError(
            f"encoder is a {type(encoder).__name__}; expected an object with a `name` and an "
            "`embed(clips)` method."
        )

    if isinstance(external_encoder, TrainableEncoder):
        return external_encoder.to(default_encoder.device)
    if train_encoder:
        raise DataError(
            f"train_encoder is True, but encoder {external_encoder.name!r} is not a TrainableEncoder. "
            "Other encoders and precomputed embeddings cannot be trained; set train_encoder=False."
        )
    return external_encoder
