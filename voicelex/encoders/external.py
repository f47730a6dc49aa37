"""The adapter through which the pipeline uses any `SpeakerEncoder` other than the compact encoder."""

from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from voicelex.checkpoint.format import compute_fingerprint
from voicelex.encoders.base import SpeakerEncoder
from voicelex.encoders.features import EMPTY_POOLED, ClipFeatures
from voicelex.errors import VoicelexError


@dataclass(frozen=True)
class ExternalEncoderAdapter:
    """Embeds windows with an external encoder, and substitutes the result in a clip's features."""

    encoder: SpeakerEncoder

    @property
    def fingerprint(self) -> str:
        """A hash of the encoder's name, which is all that identifies its weights."""
        return compute_fingerprint({}, self.encoder.name)

    def embed_window(self, window: Tensor) -> np.ndarray:
        """Return the float64 embedding of one 16 kHz window, of shape (embedding_dim,).

        Windows are not batched, because padding changes the embeddings of most encoders.
        """
        embeddings = np.asarray(self.encoder.embed([window.numpy(force=True)]), dtype=np.float64)
        if embeddings.ndim != 2 or len(embeddings) != 1 or not np.isfinite(embeddings).all():
            raise VoicelexError(
                f"encoder {self.encoder.name!r} returned shape {embeddings.shape} or NaN for one clip; "
                "expected finite values of shape (1, embedding_dim)."
            )
        return embeddings[0]

    def replace_embedding(
        self, features: ClipFeatures, weighted_embeddings: list[np.ndarray]
    ) -> ClipFeatures:
        """Return `features` with the normalized sum of its windows' embeddings, and no pooled statistics."""
        total = np.sum(weighted_embeddings, axis=0)
        embedding = (total / np.linalg.norm(total)).astype(np.float32)
        return replace(features, embedding=embedding, pooled=EMPTY_POOLED)
