"""Aggregate clip rows into one row per speaker."""

import random
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from voicelex.corpus.annotation.checksums import add_checksums
from voicelex.corpus.annotation.rows import (
    AGE_FIELDS,
    LOCATION_FIELDS,
    NESTED_FIELDS,
    Annotator,
    Row,
    build_class_fields,
    build_scale_field,
    extract_metadata,
    read_class_probabilities,
    round_values,
    to_rounded_list,
)
from voicelex.diarization.detection import segments_have_multiple_speakers
from voicelex.encoders.features import Segments, SpeakerSimilarityThresholds
from voicelex.scoring.class_layout import ClassLayout

# The number of a speaker's clips that are compared to detect different people under one name.
_RESERVOIR_SIZE = 64
# Scores are not averaged. They are recomputed from the mean vector.
_AVERAGED_NESTED_FIELDS = ("measures", "emotions", "recording")


def get_speaker_key(row: Row) -> str:
    """Return the row's speaker name. A clip without one is a separate speaker, named by its location."""
    if row.get("speaker"):
        return str(row["speaker"])
    if row.get("start"):
        return f"{row['audio']} at {row['start']:g} s"
    return str(row["audio"])


def build_speaker_rows(annotator: Annotator, clip_rows: Iterable[Row]) -> Iterator[Row]:
    """Yield one row per speaker, in order of first appearance.

    Values are means over the speaker's clips, weighted by speech duration as in `describe_speaker`.
    Multi-speaker clips are excluded, unless the speaker has no other usable clip. `audio` is the first
    included clip. A speaker without a usable clip gets an error row.

    Args:
        annotator: The annotator that computed the clip rows.
        clip_rows: Clip rows that include `embedding`.
    """
    speakers: dict[str, _SpeakerAccumulator] = {}
    rng = random.Random(0)
    for clip_row in clip_rows:
        name = get_speaker_key(clip_row)
        if name not in speakers:
            speakers[name] = _SpeakerAccumulator(
                name, _get_location_fields(clip_row), annotator.engine.scorer.classes
            )
        speakers[name].add_clip(clip_row, rng)
    for speaker in speakers.values():
        yield speaker.build_row(annotator)


class _WeightedMeans:
    """Running weighted means of named values. None is a missing value."""

    def __init__(self) -> None:
        self._sums: dict[str, float] = defaultdict(float)
        self._weights: dict[str, float] = {}

    def add_values(self, values: Mapping[str, float | None], weight: float) -> None:
        for name, value in values.items():
            self._weights.setdefault(name, 0.0)
            if value is not None:
                self._sums[name] += weight * value
                self._weights[name] += weight

    def compute_means(self) -> dict[str, float | None]:
        return {name: self._sums[name] / weight if weight else None for name, weight in self._weights.items()}


class _ClipPool:
    """Running sums over a set of clip rows, weighted by speech duration."""

    def __init__(self, first_row: Row, layout: ClassLayout) -> None:
        omitted_fields = (*NESTED_FIELDS, "embedding")
        self.first_row = {name: value for name, value in first_row.items() if name not in omitted_fields}
        self.clip_count = 0
        self.speech_seconds = 0.0
        self.vector_sum = np.zeros(len(first_row["vector"]))
        self.class_probability_sum = np.zeros(len(layout.columns))
        self.ages = _WeightedMeans()
        self.nested_fields = {name: _WeightedMeans() for name in _AVERAGED_NESTED_FIELDS}
        self._layout = layout
        self._reservoir: list[tuple[np.ndarray, float]] = []  # Embeddings and their speech seconds.

    def add_clip(self, row: Row, rng: random.Random) -> None:
        speech_seconds = row["speech_seconds"]
        self.clip_count += 1
        self.speech_seconds += speech_seconds
        self.vector_sum += speech_seconds * np.array(row["vector"])
        self.class_probability_sum += speech_seconds * read_class_probabilities(row, self._layout)
        self.ages.add_values({name: row.get(name) for name in AGE_FIELDS}, speech_seconds)
        for name, means in self.nested_fields.items():
            means.add_values(row.get(name, {}), speech_seconds)

        # Reservoir sampling keeps a uniform sample of the clips in bounded memory.
        sample = (np.array(row["embedding"], np.float16), speech_seconds)
        if self.clip_count <= _RESERVOIR_SIZE:
            self._reservoir.append(sample)
        elif (index := rng.randrange(self.clip_count)) < _RESERVOIR_SIZE:
            self._reservoir[index] = sample

    def has_multiple_speakers(self, thresholds: SpeakerSimilarityThresholds) -> bool:
        """Return whether the sampled clips come from more than one speaker."""
        embeddings = np.array([embedding for embedding, _ in self._reservoir])
        speech_seconds = np.array([seconds for _, seconds in self._reservoir])
        return segments_have_multiple_speakers(Segments(embeddings, speech_seconds, thresholds))


class _SpeakerAccumulator:
    """One speaker's clips, divided into single-speaker, multi-speaker and failed clips."""

    def __init__(self, name: str, first_clip_location: Row, layout: ClassLayout) -> None:
        self._layout = layout
        self._name = name
        self._first_clip_location = first_clip_location
        self._checksum = "0"
        self._failed_count = 0
        self._first_error: str | None = None
        self._single_speaker_pool: _ClipPool | None = None
        self._multi_speaker_pool: _ClipPool | None = None

    def add_clip(self, row: Row, rng: random.Random) -> None:
        self._checksum = add_checksums(self._checksum, row["checksum"])
        if "error" in row:
            self._failed_count += 1
            if self._first_error is None:
                self._first_error = row["error"]
        elif row["several_speakers"]:
            self._multi_speaker_pool = self._multi_speaker_pool or _ClipPool(row, self._layout)
            self._multi_speaker_pool.add_clip(row, rng)
        else:
            self._single_speaker_pool = self._single_speaker_pool or _ClipPool(row, self._layout)
            self._single_speaker_pool.add_clip(row, rng)

    def build_row(self, annotator: Annotator) -> Row:
        pool = self._single_speaker_pool or self._multi_speaker_pool
        if pool is None:
            return {
                "speaker": self._name,
                **self._first_clip_location,
                "failed_clips": self._failed_count,
                "checksum": self._checksum,
                "error": self._first_error,
                "clips": 0,
                "left_out_clips": 0,
                "voicelex": annotator.run_signature,
            }

        excluded_count = 0
        if self._single_speaker_pool and self._multi_speaker_pool:
            excluded_count = self._multi_speaker_pool.clip_count
        if self._single_speaker_pool:
            has_multiple_speakers = pool.has_multiple_speakers(annotator.engine.similarity_thresholds)
        else:
            has_multiple_speakers = True
        return {
            "speaker": self._name,
            "failed_clips": self._failed_count,
            "checksum": self._checksum,
            "clips": pool.clip_count,
            "left_out_clips": excluded_count,
            **_get_location_fields(pool.first_row),
            **_build_result_fields(annotator, pool, has_multiple_speakers=has_multiple_speakers),
            "voicelex": annotator.run_signature,
        }


def _get_location_fields(row: Row) -> Row:
    return {name: row[name] for name in LOCATION_FIELDS if name in row}


def _build_result_fields(annotator: Annotator, pool: _ClipPool, *, has_multiple_speakers: bool) -> Row:
    space = annotator.engine.vector_space
    vocabulary = annotator.vocabulary
    mean_vector = (pool.vector_sum / pool.speech_seconds).astype(np.float32)
    mean_probabilities = (pool.class_probability_sum / pool.speech_seconds).astype(np.float32)
    class_probabilities = space.classes.apply_conditions(mean_probabilities[None])
    speech_seconds = np.array([pool.speech_seconds])
    scores = vocabulary.table.compute_scores(mean_vector[None], speech_seconds, class_probabilities)[0]
    caption = space.generate_caption(
        mean_vector,
        annotator.style,
        metadata=extract_metadata(pool.first_row, space),
        class_probabilities=class_probabilities[0],
        has_multiple_speakers=has_multiple_speakers,
    )
    return {
        "caption": caption,
        **round_values(pool.ages.compute_means(), 1),
        "scores": round_values(vocabulary.rank_scores(scores), 4),
        **build_scale_field(vocabulary),
        **{name: round_values(means.compute_means(), 3) for name, means in pool.nested_fields.items()},
        **build_class_fields(space.classes.to_dicts(class_probabilities[0])),
        "speech_seconds": round(pool.speech_seconds, 3),
        "several_speakers": has_multiple_speakers,
        "vector": to_rounded_list(mean_vector),
    }
