"""Encode a corpus into memory and describe each of its speakers."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, Unpack

import numpy as np
from tqdm import tqdm

from voicelex.audio.source import Clip
from voicelex.corpus.batching import batch_entries
from voicelex.description import Description
from voicelex.diarization.detection import has_multiple_speakers
from voicelex.encoders.features import ClipFeatures
from voicelex.engine import InferenceEngine
from voicelex.errors import DataError
from voicelex.manifests.entries import ManifestEntry
from voicelex.manifests.options import ManifestOptions
from voicelex.manifests.reader import has_embedded_audio, read_corpus
from voicelex.predictor import AttributePredictor, get_engine

logger = logging.getLogger(__name__)

_CLIP_BATCH_SIZE = 256


class DescribedCorpus(NamedTuple):
    """The usable clips of a corpus, and a description of each speaker.

    Attributes:
        entries: The manifest entries that could be encoded, ordered by speaker. Their clips have a name
            in place of audio, so that the audio of shards is not kept in memory.
        clip_features: The features of each entry.
        speaker_descriptions: One description per speaker. A clip without a speaker name counts as a
            separate speaker.
        example_entries: Each speaker's longest clip, preferring single-speaker clips.
    """

    entries: list[ManifestEntry]
    clip_features: list[ClipFeatures]
    speaker_descriptions: dict[str, Description]
    example_entries: dict[str, ManifestEntry]

    @property
    def speaker_embeddings(self) -> np.ndarray:
        """The speakers' embeddings, of shape (speakers, embedding_dim)."""
        return np.array([description.embedding for description in self.speaker_descriptions.values()])

    @property
    def example_clips(self) -> dict[str, Clip]:
        """The clip of each speaker's example entry."""
        return {speaker: entry.clip for speaker, entry in self.example_entries.items()}


class _EncodedEntry(NamedTuple):
    entry: ManifestEntry
    features: ClipFeatures


def encode_entries(engine: InferenceEngine, entries: Sequence[ManifestEntry]) -> Iterator[ClipFeatures | str]:
    """Yield each entry's features, or an error message if its manifest row or its audio is invalid."""
    results = engine.encode([entry.clip for entry in entries if not entry.error_message])
    for entry in entries:
        result = entry.error_message or next(results)
        yield result if isinstance(result, ClipFeatures) else str(result)


def describe_corpus(
    predictor: AttributePredictor, source: Path, **manifest_options: Unpack[ManifestOptions]
) -> DescribedCorpus:
    """Encode every clip of `source` and describe each speaker. Unusable clips are logged and skipped."""
    engine = get_engine(predictor)
    entries: Iterable[ManifestEntry] = read_corpus(source, **manifest_options)
    if not has_embedded_audio(source):
        entries = list(entries)  # This reports a malformed manifest before any clip is encoded.
    clips_by_speaker, examples = _encode_by_speaker(engine, entries)
    if not clips_by_speaker:
        raise DataError(f"no usable audio found in {source}.")

    vocabulary = engine.build_vocabulary()
    corpus = DescribedCorpus(entries=[], clip_features=[], speaker_descriptions={}, example_entries={})
    for speaker, clips in clips_by_speaker.items():
        features = [clip.features for clip in clips]
        corpus.entries.extend(clip.entry for clip in clips)
        corpus.clip_features.extend(features)
        corpus.speaker_descriptions[speaker] = engine.describe_pooled_features(features, vocabulary)
        corpus.example_entries[speaker] = examples[speaker].entry
    return corpus


def _encode_by_speaker(
    engine: InferenceEngine, entries: Iterable[ManifestEntry]
) -> tuple[dict[str, list[_EncodedEntry]], dict[str, _EncodedEntry]]:
    """Return each speaker's encoded entries without their audio, and each speaker's example with it."""
    clips_by_speaker: dict[str, list[_EncodedEntry]] = {}
    examples: dict[str, _EncodedEntry] = {}
    progress = tqdm(entries, "encoding", unit="clip", disable=None, leave=False)
    for batch in batch_entries(progress, _CLIP_BATCH_SIZE):
        for entry, result in zip(batch, encode_entries(engine, batch), strict=True):
            if isinstance(result, str):
                logger.warning("left out: %s", result)
                continue
            speaker = entry.speaker or entry.clip.name
            encoded_entry = _EncodedEntry(entry, result)
            examples[speaker] = max(examples.get(speaker, encoded_entry), encoded_entry, key=_rank_example)
            entry_without_audio = entry._replace(clip=replace(entry.clip, audio=entry.clip.name))
            clips_by_speaker.setdefault(speaker, []).append(_EncodedEntry(entry_without_audio, result))
    return clips_by_speaker, examples


def _rank_example(clip: _EncodedEntry) -> tuple[bool, float]:
    return not has_multiple_speakers(clip.features), clip.features.speech_seconds
