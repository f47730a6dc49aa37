"""The encoder's sums over one-second chunks of the training speakers' clean and degraded audio.

The sums of any set of chunks add up to those of that audio, so crops of any length need no further encoding.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from voicelex.audio.constants import SAMPLE_RATE
from voicelex.audio.windows import load_samples
from voicelex.datasets.labels import LabeledSpeaker
from voicelex.diarization.groups import GroupEncoder, GroupSums
from voicelex.encoders.compact.frame_statistics import SPEECH_INDEX
from voicelex.training.augmentation.augmenter import Augmenter
from voicelex.training.augmentation.effects import sample_excerpt

_CHUNK_GROUPS = 3  # 0.96 s
_MIN_CHUNK_SPEECH_FRAMES = 5


class _AudioQuota(NamedTuple):
    """The most audio that is used from one speaker."""

    clip_count: int
    clip_seconds: int


# The number of speakers matters more than the audio of each, except where one speaker's audio varies most:
# across emotions, across sessions, and between sustained vowels and sentences.
_DEFAULT_QUOTA = _AudioQuota(clip_count=4, clip_seconds=8)
_QUOTAS_BY_CORPUS = {
    "crema-d": _AudioQuota(clip_count=36, clip_seconds=8),
    "harper-valley": _AudioQuota(clip_count=20, clip_seconds=4),
    "libritts": _AudioQuota(clip_count=12, clip_seconds=8),
    "pvqd": _AudioQuota(clip_count=1, clip_seconds=30),
}
_DEGRADED_CLIP_STRIDE = 4  # every fourth clip of a speaker also gets a degraded copy
_DEGRADED_SECONDS = 4


class SpeakerChunks(NamedTuple):
    """The chunks that contain speech, in order of speaker, clip and time.

    Attributes:
        mean_moments: The moments divided by the speech frames, as float16 of shape (chunks, POOLED_DIM).
        speech_frames: Shape (chunks,).
        clip_indices: The clip of each chunk, of shape (chunks,). A degraded copy counts as another clip.
        speaker_indices: The speaker of each chunk, of shape (chunks,).
    """

    mean_moments: np.ndarray
    speech_frames: np.ndarray
    clip_indices: np.ndarray
    speaker_indices: np.ndarray


def encode_speaker_chunks(
    pipeline: GroupEncoder, speakers: Sequence[LabeledSpeaker], augmenter: Augmenter
) -> SpeakerChunks:
    """Encode a seeded sample of each speaker's audio, and degraded copies of some of it."""
    clip_speakers = []

    def generate_waveforms() -> Iterator[np.ndarray]:
        for speaker_index, speaker in enumerate(speakers):
            for samples in _sample_waveforms(speaker, augmenter, np.random.default_rng(speaker_index)):
                clip_speakers.append(speaker_index)
                yield samples

    clip_chunks = pipeline.map_group_sums(_sum_chunks, generate_waveforms())
    chunk_counts = [len(speech_frames) for _, speech_frames in clip_chunks]
    return SpeakerChunks(
        mean_moments=np.concatenate([mean_moments for mean_moments, _ in clip_chunks]),
        speech_frames=np.concatenate([speech_frames for _, speech_frames in clip_chunks]),
        clip_indices=np.repeat(np.arange(len(clip_chunks)), chunk_counts),
        speaker_indices=np.repeat(clip_speakers, chunk_counts),
    )


def _sample_waveforms(
    speaker: LabeledSpeaker, augmenter: Augmenter, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    quota = _QUOTAS_BY_CORPUS.get(speaker.corpus, _DEFAULT_QUOTA)
    for position, clip_index in enumerate(rng.permutation(len(speaker.clips))[: quota.clip_count]):
        samples = load_samples(speaker.clips[clip_index])
        if len(samples) < SAMPLE_RATE:
            continue
        yield _crop_samples(samples, quota.clip_seconds, rng)
        if position % _DEGRADED_CLIP_STRIDE == 0:
            yield augmenter.degrade_audio(_crop_samples(samples, _DEGRADED_SECONDS, rng), rng).samples


def _crop_samples(samples: np.ndarray, max_seconds: int, rng: np.random.Generator) -> np.ndarray:
    return sample_excerpt(samples, min(len(samples), max_seconds * SAMPLE_RATE), rng)


def _sum_chunks(_samples: np.ndarray, groups: GroupSums) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean moments and the speech frames of a clip's chunks that contain speech."""
    starts = np.arange(0, len(groups.moments), _CHUNK_GROUPS)
    speech_frames = np.add.reduceat(groups.frame_sums[:, SPEECH_INDEX], starts)
    has_speech = speech_frames >= _MIN_CHUNK_SPEECH_FRAMES
    mean_moments = np.add.reduceat(groups.moments, starts)[has_speech] / speech_frames[has_speech, None]
    return mean_moments.clip(max=np.finfo(np.float16).max).astype(np.float16), speech_frames[has_speech]
