"""The voices that a `VoiceSteerer` was fitted on, and their stored form."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from voicelex.checkpoint.format import Checkpoint, validate_tensors
from voicelex.description import Description
from voicelex.errors import CheckpointError
from voicelex.scoring.class_layout import ClassDistributions
from voicelex.tts.speaker_space import SpeakerSpace
from voicelex.vector_space import VoiceSpace


@dataclass(frozen=True, eq=False)
class FittedVoices:
    """A synthesizer's voices, with one row for each.

    Attributes:
        voice_space: The space of `voice_vectors`, which may be that of an earlier model.
        centered_speaker_vectors: (voices, ...) the synthesizer's vectors minus their mean.
        mean_speaker_vector: That mean, or None if it was loaded from format version 1, which lacks it.
        voice_vectors: Shape (voices, axes).
        embeddings: Shape (voices, embedding_dim).
        class_distributions: Each voice's `Description.classes`, such as its accents.
    """

    voice_space: VoiceSpace
    centered_speaker_vectors: np.ndarray
    mean_speaker_vector: np.ndarray | None
    voice_vectors: np.ndarray
    embeddings: np.ndarray
    class_distributions: list[ClassDistributions]

    @classmethod
    def from_descriptions(
        cls, voice_space: VoiceSpace, speaker_vectors: np.ndarray, descriptions: Sequence[Description]
    ) -> Self:
        """Pair (voices, ...) `speaker_vectors` with the Descriptions of their audio."""
        mean = speaker_vectors.mean(axis=0)
        class_distributions = [description.classes for description in descriptions]
        return cls(
            voice_space=_select_known_outputs(voice_space, class_distributions),
            centered_speaker_vectors=speaker_vectors - mean,
            mean_speaker_vector=mean,
            voice_vectors=np.array([description.vector for description in descriptions]),
            embeddings=np.array([description.embedding for description in descriptions]),
            class_distributions=class_distributions,
        )

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint, voice_space: VoiceSpace) -> Self:
        """Read a steerer checkpoint of any format version, whose voice vectors are in `voice_space`."""
        tensors = checkpoint.tensors
        voice_count, *vector_shape = tensors["speakers"].shape
        expected_shapes = {
            "speakers": tensors["speakers"].shape,
            "vectors": (voice_count, len(voice_space.axes)),
            "embeddings": (voice_count, voice_space.embedding_dim),
        }
        class_distributions: list[ClassDistributions] = [{}] * voice_count
        if checkpoint.version != 1:
            class_distributions = checkpoint.config["classes"]
            expected_shapes["mean_speaker"] = tuple(vector_shape)
        validate_tensors(tensors, expected_shapes, "the steerer")
        return cls(
            voice_space=_select_known_outputs(voice_space, class_distributions),
            centered_speaker_vectors=tensors["speakers"],
            mean_speaker_vector=tensors.get("mean_speaker"),
            voice_vectors=tensors["vectors"],
            embeddings=tensors["embeddings"],
            class_distributions=class_distributions,
        )

    def to_checkpoint(self) -> Checkpoint:
        """Return a steerer checkpoint. Voices that lack their mean stay in format version 1."""
        config: dict[str, Any] = {"fingerprint": self.voice_space.fingerprint, "axes": self.voice_space.axes}
        tensors = {
            "speakers": self.centered_speaker_vectors,
            "vectors": self.voice_vectors,
            "embeddings": self.embeddings,
        }
        if self.mean_speaker_vector is None:
            return Checkpoint("steerer", config, tensors, version=1)
        config["classes"] = self.class_distributions
        tensors["mean_speaker"] = self.mean_speaker_vector
        return Checkpoint("steerer", config, tensors)

    @cached_property
    def class_probabilities(self) -> np.ndarray:
        """`class_distributions` as an array of shape (voices, classes)."""
        return np.array(list(map(self.voice_space.classes.from_dicts, self.class_distributions)))

    @cached_property
    def speaker_space(self) -> SpeakerSpace:
        """The region of speaker vectors that these voices span."""
        if self.mean_speaker_vector is None:
            raise CheckpointError(
                "this steerer was fitted by voicelex 0.2.0 or earlier, which stored only the differences "
                "between the speaker vectors and not their mean. It can steer by a phrase or a component. "
                "To design voices or steer toward a Description, call fit(speaker_vectors, clips) again."
            )
        return SpeakerSpace(self.mean_speaker_vector, self.centered_speaker_vectors)


def _select_known_outputs(space: VoiceSpace, class_distributions: Sequence[ClassDistributions]) -> VoiceSpace:
    """Drop the categorical outputs that no voice has, so that their clauses are reported as ignored."""
    return space.select_outputs({output for distributions in class_distributions for output in distributions})
