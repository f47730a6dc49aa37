"""Pooled statistics of whole clips and of short crops, and batches of same-speaker pairs of them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from voicelex.encoders.compact.network import compute_mean_and_std
from voicelex.training.speaker_projection.chunks import SpeakerChunks

_MIN_CROP_SPEECH_FRAMES = 30  # 0.6 s
_MAX_SHORT_CROP_CHUNKS = 2
_SHORT_CROP_PROBABILITY = 0.3
_BATCH_SPEAKER_COUNT = 192
# The relative frequency of each corpus's batches. Corpora with several sessions or emotions for each speaker
# get the most, because the others teach invariance only to the text and to degradations.
_CORPUS_WEIGHTS = {
    "libritts": 25,
    "common-voice-en": 22,
    "crema-d": 20,
    "common-voice": 10,
    "harper-valley": 8,
    "voicenet-yodas": 7,
    "speechocean762": 5,
}
_DEFAULT_CORPUS_WEIGHT = 2


class SpeakerCrops(NamedTuple):
    """The crops of all clips, in order of speaker and clip. Each clip's first crop is the whole clip.

    Attributes:
        pooled: Shape (crops, POOLED_DIM).
        crop_counts: The number of crops of each clip, of shape (clips,).
        speaker_indices: The speaker of each clip, of shape (clips,).
    """

    pooled: Tensor
    crop_counts: np.ndarray
    speaker_indices: np.ndarray


def pool_crops(chunks: SpeakerChunks) -> SpeakerCrops:
    """Pool each clip as a whole, and as consecutive crops of one or two chunks, which last 1 or 2 s."""
    rng = np.random.default_rng(0)
    clip_starts = np.flatnonzero(np.diff(chunks.clip_indices, prepend=-1))
    clip_crops = []
    speaker_indices = []
    for rows in np.split(np.arange(len(chunks.clip_indices)), clip_starts[1:]):
        crop_indices = np.arange(len(rows)) // rng.integers(1, _MAX_SHORT_CROP_CHUNKS + 1)
        short_masks = crop_indices == np.unique(crop_indices)[:, None]
        weights = np.vstack([np.ones(len(rows), bool), short_masks]) * chunks.speech_frames[rows]
        weights = torch.from_numpy(weights[weights.sum(axis=1) >= _MIN_CROP_SPEECH_FRAMES])
        if len(weights):
            moments = weights @ torch.from_numpy(chunks.mean_moments[rows]).float()
            clip_crops.append(compute_mean_and_std(moments, weights.sum(1)))
            speaker_indices.append(chunks.speaker_indices[rows[0]])
    crop_counts = np.array([len(crops) for crops in clip_crops])
    return SpeakerCrops(torch.cat(clip_crops), crop_counts, np.array(speaker_indices))


class PairSampler:
    """Draws speakers of one corpus, and a crop from each of two different clips of each speaker.

    Args:
        crops: The crops to draw from.
        corpora: The corpus of each speaker.

    Attributes:
        first_clip_rows: The index into `SpeakerCrops.pooled` of each speaker's first whole clip.
    """

    def __init__(self, crops: SpeakerCrops, corpora: Sequence[str]) -> None:
        self._crop_counts = crops.crop_counts
        self._first_rows = np.cumsum(crops.crop_counts) - crops.crop_counts
        self._clip_counts = np.bincount(crops.speaker_indices, minlength=len(corpora))
        self._first_clips = np.cumsum(self._clip_counts) - self._clip_counts
        self.first_clip_rows = self._first_rows[self._first_clips[self._clip_counts > 0]]
        has_pair = self._clip_counts >= 2
        speaker_corpora = np.array(corpora)
        names = np.unique(speaker_corpora[has_pair])
        self._corpus_speakers = [np.flatnonzero(has_pair & (speaker_corpora == name)) for name in names]
        weights = np.array([_CORPUS_WEIGHTS.get(name, _DEFAULT_CORPUS_WEIGHT) for name in names])
        self._corpus_probabilities = weights / weights.sum()

    def sample_rows(self, rng: np.random.Generator) -> np.ndarray:
        """Return indices into `SpeakerCrops.pooled`, of shape (2, speakers)."""
        corpus_index = rng.choice(len(self._corpus_speakers), p=self._corpus_probabilities)
        candidates = self._corpus_speakers[corpus_index]
        weights = self._clip_counts[candidates] - 1
        speaker_count = min(_BATCH_SPEAKER_COUNT, len(candidates))
        speakers = rng.choice(candidates, speaker_count, replace=False, p=weights / weights.sum())

        clip_counts = self._clip_counts[speakers]
        first_offsets = rng.integers(clip_counts)
        second_offsets = (first_offsets + rng.integers(1, clip_counts)) % clip_counts
        clips = self._first_clips[speakers] + np.stack([first_offsets, second_offsets])

        crop_counts = self._crop_counts[clips]
        is_short = (rng.random(clips.shape) < _SHORT_CROP_PROBABILITY) & (crop_counts > 1)
        short_offsets = rng.integers(1, crop_counts.clip(min=2))
        return self._first_rows[clips] + np.where(is_short, short_offsets, 0)
