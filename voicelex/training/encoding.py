"""Feature extraction for a labeled dataset, with augmented copies that make a head robust to recordings."""

import logging
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from tqdm import tqdm

from voicelex.audio.constants import SAMPLE_RATE
from voicelex.audio.source import to_clip
from voicelex.audio.windows import read_samples
from voicelex.datasets.labels import Dataset, LabeledSpeaker
from voicelex.encoders.base import validate_embeddings
from voicelex.encoders.features import ClipFeatures
from voicelex.errors import DataError
from voicelex.runtime.pipeline import EncoderPipeline
from voicelex.runtime.threads import map_in_threads
from voicelex.training.augmentation.augmenter import Augmenter
from voicelex.training.augmentation.effects import change_speed

logger = logging.getLogger(__name__)

_DEGRADED_COPY_COUNT = 3
_MAX_COPY_SECONDS = 12
_SLOW_SPEED_RANGE = (0.75, 0.92)
_FAST_SPEED_RANGE = (1.22, 1.38)  # gives a woman the pitch and formants of a child

# Users' clips are seldom long, so a long training clip also contributes several short excerpts.
_LONG_CLIP_SECONDS = 20
_EXCERPT_COUNT = 4
_EXCERPT_SECONDS = 8


def encode_dataset(
    pipeline: EncoderPipeline, dataset: Dataset, *, augmenter: Augmenter | None = None
) -> tuple[Dataset, list[str]]:
    """Compute the features of every clip in `dataset`.

    Args:
        pipeline: The encoders to run.
        dataset: The labeled speakers.
        augmenter: If given, each speaker also gets excerpts of long clips and degraded copies of one
            clip. If the dataset has age labels, they also get a speed-perturbed copy.

    Returns:
        The dataset without the speakers that have no usable clip, and the error message of each clip
        that could not be used.
    """
    encode_speaker = partial(
        _encode_speaker, pipeline, augmenter, perturb_speed="age" in dataset.labels_by_axis
    )
    results: Iterable[tuple[LabeledSpeaker, list[str]]]
    if pipeline.is_thread_safe:
        results = map_in_threads(encode_speaker, dataset.speakers)
    else:
        results = map(encode_speaker, dataset.speakers)

    speakers = []
    clip_errors = []
    for speaker, speaker_errors in tqdm(
        results, desc="encoding", total=len(dataset.speakers), leave=False, unit="speaker", disable=None
    ):
        speakers.append(speaker)
        clip_errors += speaker_errors
    if clip_errors:
        logger.warning("%d clips could not be used:\n%s", len(clip_errors), "\n".join(clip_errors))
    return _exclude_unencoded_speakers(replace(dataset, speakers=speakers)), clip_errors


def attach_embeddings(dataset: Dataset, embeddings: Mapping[str, Any]) -> Dataset:
    """Use each speaker's precomputed (clips, embedding_dim) array in place of their audio.

    Speakers without embeddings are excluded. If a speaker's embeddings and clips differ in number, they
    cannot be paired, so each embedding gets all of that speaker's clip-level labels.
    """
    embeddings_by_name = {str(name): values for name, values in embeddings.items()}
    first_name = next(
        (speaker.name for speaker in dataset.speakers if speaker.name in embeddings_by_name), None
    )
    if first_name is None:
        raise DataError(
            f"no labeled speaker has embeddings: the labels have {dataset.speakers[0].name!r}, and "
            f"embeddings has {list(embeddings_by_name)[:3]}. Use the speaker names as its keys."
        )
    embedding_dim = validate_embeddings(embeddings_by_name[first_name]).shape[1]

    speakers = []
    unpaired_counts = {}
    for speaker in dataset.speakers:
        clip_features = {}
        if speaker.name in embeddings_by_name:
            rows = validate_embeddings(embeddings_by_name[speaker.name], embedding_dim=embedding_dim)
            clip_features = {index: ClipFeatures.from_embedding(row) for index, row in enumerate(rows)}
            if len(rows) != len(speaker.clips):
                unpaired_counts[speaker.key] = len(rows)
        speakers.append(replace(speaker, clip_features=clip_features))

    labels = []
    for label in dataset.labels:
        speaker_key = (label.corpus, label.speaker)
        if label.clip_index is not None and speaker_key in unpaired_counts:
            labels += [label._replace(clip_index=index) for index in range(unpaired_counts[speaker_key])]
        else:
            labels.append(label)
    return _exclude_unencoded_speakers(replace(dataset, speakers=speakers, labels=labels))


def _exclude_unencoded_speakers(dataset: Dataset) -> Dataset:
    return dataset.exclude_speakers(speaker for speaker in dataset.speakers if not speaker.clip_features)


def _encode_speaker(
    pipeline: EncoderPipeline, augmenter: Augmenter | None, speaker: LabeledSpeaker, *, perturb_speed: bool
) -> tuple[LabeledSpeaker, list[str]]:
    """Return the speaker with features, and the error message of each clip that could not be used."""
    clip_features = {}
    clip_errors = []
    for clip_index, result in enumerate(pipeline.encode_clips(iter(speaker.clips))):
        if isinstance(result, ClipFeatures):
            clip_features[clip_index] = result
        else:
            clip_errors.append(str(result))
    speaker = replace(speaker, clip_features=clip_features)

    if augmenter and clip_features:
        speaker = replace(speaker, excerpt_features=_encode_excerpts(pipeline, speaker))
        speaker = _add_augmented_copies(pipeline, speaker, augmenter, perturb_speed=perturb_speed)
    return speaker, clip_errors


def _encode_excerpts(pipeline: EncoderPipeline, speaker: LabeledSpeaker) -> list[tuple[int, ClipFeatures]]:
    """Return (clip index, features) for evenly spaced excerpts of each of the speaker's long clips."""
    excerpt_features = []
    for clip_index, features in speaker.clip_features.items():
        if features.duration <= _LONG_CLIP_SECONDS:
            continue
        clip = to_clip(speaker.clips[clip_index])
        for offset in np.linspace(0, features.duration - _EXCERPT_SECONDS, _EXCERPT_COUNT):
            excerpt = replace(clip, start=clip.start + offset, duration=_EXCERPT_SECONDS)
            result = next(pipeline.encode_clips([excerpt]))
            if isinstance(result, ClipFeatures):
                excerpt_features.append((clip_index, result))
    return excerpt_features


def _add_augmented_copies(
    pipeline: EncoderPipeline, speaker: LabeledSpeaker, augmenter: Augmenter, *, perturb_speed: bool
) -> LabeledSpeaker:
    """Encode degraded and speed-perturbed copies of one clip, chosen with the speaker's name as the seed."""
    rng = np.random.default_rng(zlib.crc32(speaker.name.encode()))
    clip_index = rng.choice(list(speaker.clip_features))
    samples = read_samples(to_clip(speaker.clips[clip_index]), _MAX_COPY_SECONDS)
    waveforms = [samples]
    for _ in range(_DEGRADED_COPY_COUNT):
        waveforms.append(augmenter.degrade_audio(samples, rng).samples)
    if perturb_speed:
        simulates_child = speaker.sex == 1 and rng.random() < 0.5
        min_speed, max_speed = _FAST_SPEED_RANGE if simulates_child else _SLOW_SPEED_RANGE
        speed = rng.uniform(min_speed, max_speed)
        waveforms.append(change_speed(samples, speed))

    clean, *copies = pipeline.encode_clips(iter(waveforms), sample_rate=SAMPLE_RATE)
    if not isinstance(clean, ClipFeatures):
        return speaker
    degraded_pairs = [
        (clean, degraded) for degraded in copies[:_DEGRADED_COPY_COUNT] if isinstance(degraded, ClipFeatures)
    ]
    speed_perturbed = []
    if perturb_speed and isinstance(perturbed := copies[-1], ClipFeatures):
        speed_perturbed.append((speed, perturbed))
    return replace(speaker, degraded_pairs=degraded_pairs, speed_perturbed=speed_perturbed)
