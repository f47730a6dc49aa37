"""The features that an encoder produces for one clip, and batches of them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
import torch

from voicelex.encoders.measures import RECORDING_MEASURE_NAMES, VOICE_MEASURE_NAMES

EMPTY_POOLED = np.empty(0, np.float32)
_DEFAULT_SPEECH_SECONDS = 10.0  # a typical clip's, assumed for an embedding without audio


class SpeakerSimilarityThresholds(NamedTuple):
    """The minimum cosine similarities at which an encoder's embeddings are attributed to one speaker.

    They are applied with an allowance for embeddings of little speech.

    Attributes:
        single_speaker: The threshold between the two groups that a clip's segments are split into. It errs
            toward one speaker.
        merge: The threshold for merging two clusters of a corpus's clips that both have enough speech.
    """

    single_speaker: float
    merge: float


class Segments(NamedTuple):
    """Speaker embeddings of parts of a recording, from which multiple speakers are detected.

    A clip has one segment for each 0.32 s frame group, whose embedding includes the neighboring groups.

    Attributes:
        embeddings: Unit vectors of shape (segments, embedding_dim).
        speech_seconds: Each segment's speech that is informative about the speaker, of shape (segments,).
        thresholds: The thresholds of the encoder that produced `embeddings`.
        split_margin: The result of `diarization.detection.compute_min_split_margin`, if it is known.
    """

    embeddings: np.ndarray
    speech_seconds: np.ndarray
    thresholds: SpeakerSimilarityThresholds
    split_margin: float | None = None

    @classmethod
    def concatenate(cls, window_segments: Sequence[Self]) -> Self:
        """Concatenate the segments of consecutive windows."""
        embeddings = np.concatenate([segments.embeddings for segments in window_segments])
        speech_seconds = np.concatenate([segments.speech_seconds for segments in window_segments])
        return cls(embeddings, speech_seconds, window_segments[0].thresholds)


class ClipPrediction(NamedTuple):
    """A head's results for one clip, computed in the same pass as its features.

    Attributes:
        head_fingerprint: The fingerprint of that head.
        values: The fields of its `Prediction`, concatenated.
    """

    head_fingerprint: str
    values: np.ndarray


@dataclass(frozen=True)
class ClipFeatures:
    """The encoder's output for one clip. The defaults describe an embedding whose audio is unavailable.

    Attributes:
        embedding: The speaker embedding, a unit vector of shape (embedding_dim,).
        pooled: The compact encoder's pooled statistics, from which it projects its embedding. It is empty
            if the embedding comes from elsewhere.
        measures: The values of `VOICE_MEASURE_NAMES`, with NaN for those that could not be measured.
        recording: The values of `RECORDING_MEASURE_NAMES`, with NaN likewise.
        speech_seconds: The duration of the speech.
        duration: The duration of the clip in seconds, including everything that is not speech.
        segments: Embeddings of parts of the clip, if there are any.
        speakers: Each speaker's own features, in order of first appearance, if several speakers take turns
            in the clip. Otherwise it is empty.
        prediction: The results of the pipeline's head for these features, if it has a head.
        backbone_statistics: For each of the backbone's layers, the speech-weighted means and then the
            standard deviations of its states. It is empty if no backbone encoded the audio.
    """

    embedding: np.ndarray
    pooled: np.ndarray = field(default_factory=lambda: EMPTY_POOLED)
    measures: np.ndarray = field(default_factory=lambda: np.full(len(VOICE_MEASURE_NAMES), np.nan))
    recording: np.ndarray = field(default_factory=lambda: np.full(len(RECORDING_MEASURE_NAMES), np.nan))
    speech_seconds: float = _DEFAULT_SPEECH_SECONDS
    duration: float = 0.0
    segments: Segments | None = None
    speakers: tuple[ClipFeatures, ...] = ()
    prediction: ClipPrediction | None = None
    backbone_statistics: np.ndarray = field(default_factory=lambda: EMPTY_POOLED)

    @classmethod
    def from_embedding(cls, embedding: np.ndarray) -> ClipFeatures:
        """Create features that have only an embedding, which is scaled to unit length."""
        return cls(_normalize_embedding(embedding))

    @classmethod
    def merge(cls, clips: Sequence[ClipFeatures]) -> ClipFeatures:
        """Average the features of one speaker's clips, weighted by their seconds of speech."""
        weights = np.array([clip.speech_seconds for clip in clips])
        mean_embedding = _average_finite_values([clip.embedding for clip in clips], weights)
        return cls(
            embedding=_normalize_embedding(mean_embedding),
            pooled=_average_finite_values([clip.pooled for clip in clips], weights),
            measures=_average_finite_values([clip.measures for clip in clips], weights),
            recording=_average_finite_values([clip.recording for clip in clips], weights),
            speech_seconds=float(weights.sum()),
            duration=sum(clip.duration for clip in clips),
            segments=_merge_segments(clips),
            speakers=clips[0].speakers if len(clips) == 1 else (),
            backbone_statistics=_average_finite_values([clip.backbone_statistics for clip in clips], weights),
        )

    @property
    def is_embedding_only(self) -> bool:
        """Whether the features come from an embedding alone, without audio."""
        return not self.duration and bool(np.isnan(self.measures).all())


class FeatureBatch(NamedTuple):
    """The array fields of `ClipFeatures` for several clips, as arrays or tensors of shape (clips, ...)."""

    embedding: Any
    pooled: Any
    measures: Any
    recording: Any
    backbone_statistics: Any

    @classmethod
    def from_clips(cls, clips: Sequence[ClipFeatures]) -> Self:
        """Stack the features of `clips` into float32 arrays."""
        return cls(
            embedding=np.array([clip.embedding for clip in clips], np.float32),
            pooled=np.array([clip.pooled for clip in clips], np.float32),
            measures=np.array([clip.measures for clip in clips], np.float32),
            recording=np.array([clip.recording for clip in clips], np.float32),
            backbone_statistics=np.array([clip.backbone_statistics for clip in clips], np.float32),
        )

    def to_tensors(self) -> Self:
        """Copy a batch of arrays to float32 tensors on the CPU."""
        return type(self)(*(torch.tensor(array, dtype=torch.float32, device="cpu") for array in self))


def stack_embeddings(clips: Iterable[ClipFeatures]) -> np.ndarray:
    """Return the embeddings of `clips`, of shape (clips, embedding_dim)."""
    return np.array([clip.embedding for clip in clips])


def _normalize_embedding(embedding: np.ndarray) -> np.ndarray:
    return (embedding / max(np.linalg.norm(embedding), 1e-30)).astype(np.float32)


def _average_finite_values(rows: Sequence[np.ndarray], weights: np.ndarray) -> np.ndarray:
    """Return each column's weighted mean over its finite values, or NaN if it has none."""
    means = np.ma.average(np.ma.masked_invalid(rows), axis=0, weights=weights)
    return np.ma.filled(means, np.nan).astype(np.float32)


def _merge_segments(clips: Sequence[ClipFeatures]) -> Segments | None:
    """Make one segment of each clip, so that multiple speakers are detected only if entire clips differ."""
    clip_segments = [clip.segments for clip in clips if clip.segments is not None]
    if not clip_segments:
        return None
    if len(clip_segments) == 1:
        return clip_segments[0]
    embeddings = [
        _normalize_embedding(segments.speech_seconds @ segments.embeddings) for segments in clip_segments
    ]
    speech_seconds = [clip.speech_seconds for clip in clips if clip.segments is not None]
    return Segments(np.array(embeddings), np.array(speech_seconds), clip_segments[0].thresholds)
