"""Search stored voice vectors by a text prompt, by similarity to a clip, or by both."""

import logging
import math
import os
import re
from array import array
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import torch

from voicelex.audio.source import Audio, Clip, to_clip
from voicelex.checkpoint.format import Location
from voicelex.corpus.annotation.formats import read_rows
from voicelex.corpus.annotation.rows import Row, read_class_probabilities
from voicelex.corpus.ranking import compute_prompt_log_bounds, find_top_rows
from voicelex.description import Description, validate_fingerprints
from voicelex.display import format_multiple_speakers_warning
from voicelex.errors import DataError
from voicelex.heads.classifiers import ACCENT_OUTPUT, LANGUAGE_OUTPUT
from voicelex.manifests.shards import resolve_audio_reference
from voicelex.predictor import AttributePredictor, get_engine
from voicelex.prompts.constraints import ConstraintBatch
from voicelex.prompts.query import Query
from voicelex.vector_space import VoiceSpace

logger = logging.getLogger(__name__)

# How far "but deeper" moves the target, in standard deviations. A step of 1 would reach the other sex.
_RELATIVE_STEP = 0.4
# The text that `format_path` substitutes for a byte that is not valid UTF-8.
_ESCAPED_BYTE = re.compile(r"\\u(dc[89a-f][0-9a-f])")


class Hit(NamedTuple):
    """A search result, which identifies one clip.

    Attributes:
        score: From 0 to 1. For a prompt alone, it equals the score of `Description.match`.
        audio: The file path, or "shard#number" for a row of a shard.
        speaker: The speaker's name, if the corpus has one.
        start: The start of the clip in the file, in seconds.
        duration: The duration in seconds, or None for the rest of the file.
        channel: The channel index, or None for a mix of all channels.
    """

    score: float
    audio: str
    speaker: str | None
    start: float = 0.0
    duration: float | None = None
    channel: int | None = None

    @classmethod
    def from_row(cls, row: Row) -> Hit:
        """Create a hit with score 0 for the clip of an annotation row."""
        return cls(
            score=0.0,
            audio=row.get("audio", ""),
            speaker=row.get("speaker"),
            start=row.get("start", 0.0),
            # Without `start`, a `duration` is one of the user's own columns.
            duration=row.get("duration") if "start" in row else None,
            channel=row.get("channel"),
        )

    @property
    def location(self) -> str:
        """The audio name, followed by the start time if it is not 0."""
        return f"{self.audio} at {self.start:g} s" if self.start else self.audio

    @property
    def clip(self) -> Clip:
        """The hit's audio, usable as input to a predictor."""
        audio = resolve_audio_reference(_unescape_path(self.audio))
        return Clip(audio, self.start, self.duration, self.channel, label=self.audio)


class VoiceIndex:
    """Voice vectors held in memory for repeated searches. Create one with `load` or `of`.

    Attributes:
        predictor: The model that describes the `like` clip of a search.
        space: The vector space of `vectors`, which can be that of an ancestor of `predictor`.
        vectors: The voice vectors, of shape (rows, axes).
        hits: The clip of each row, with score 0.
        speech_seconds: The speech duration of each row, of shape (rows,).
        has_multiple_speakers: A boolean mask of shape (rows,).
        class_probabilities: Shape (rows, classes), in the layout `space.classes`.
    """

    def __init__(
        self,
        predictor: AttributePredictor,
        space: VoiceSpace,
        vectors: np.ndarray,
        hits: Sequence[Hit],
        speech_seconds: np.ndarray,
        has_multiple_speakers: np.ndarray | None = None,
        class_probabilities: np.ndarray | None = None,
    ) -> None:
        if class_probabilities is None:
            space = space.select_outputs(())
            class_probabilities = np.zeros((len(hits), 0), dtype=np.float32)
        if has_multiple_speakers is None:
            has_multiple_speakers = np.zeros(len(hits), dtype=bool)
        self.predictor = predictor
        self.space = space
        self.vectors = vectors
        self.hits = hits
        self.speech_seconds = speech_seconds
        self.has_multiple_speakers = has_multiple_speakers
        self.class_probabilities = class_probabilities
        voice_axis_mask = space.voice_axis_mask.astype(np.float32)
        self._squared_norms = np.einsum("na,na,a->n", vectors, vectors, voice_axis_mask)

    @classmethod
    def load(cls, annotations: Location, *, predictor: AttributePredictor | None = None) -> Self:
        """Load an annotation file, skipping its error rows.

        Args:
            annotations: A file that `annotate` wrote with `predictor` or with one of its ancestors.
            predictor: Defaults to the bundled model.

        Raises:
            DataError: If the file is malformed, has no scored rows, or comes from an unrelated model.
        """
        predictor = predictor or AttributePredictor.from_pretrained()
        space: VoiceSpace | None = None
        vector_values = array("f")
        class_values = array("f")
        speech_seconds = array("f")
        has_multiple_speakers = array("b")
        hits = []
        for row in read_rows(Path(annotations)):
            model_fingerprint = _get_model_fingerprint(row)
            if space is None:
                space = _resolve_vector_space(model_fingerprint, predictor, annotations)
            if model_fingerprint != space.fingerprint:
                raise DataError(
                    f"{annotations} mixes rows from models with fingerprints {space.fingerprint} and "
                    f"{model_fingerprint}. Annotate again with one model."
                )
            if "error" in row:
                continue
            _validate_scored_row(row, len(space.axes), annotations)
            vector_values.extend(row["vector"])
            class_values.frombytes(_read_class_probabilities(row, space, annotations).tobytes())
            speech_seconds.append(row["speech_seconds"])
            has_multiple_speakers.append(bool(row.get("several_speakers")))
            hits.append(Hit.from_row(row))
        if space is None or not hits:
            raise DataError(f"{annotations} has no scored rows. Fix the errors in it and annotate again.")
        all_probabilities = np.frombuffer(class_values, np.float32).reshape(
            len(hits), len(space.classes.columns)
        )
        space, class_probabilities = _drop_absent_outputs(space, all_probabilities)
        return cls(
            predictor=predictor,
            space=space,
            vectors=np.frombuffer(vector_values, np.float32).reshape(len(hits), -1),
            hits=hits,
            speech_seconds=np.frombuffer(speech_seconds, np.float32),
            has_multiple_speakers=np.frombuffer(has_multiple_speakers, bool),
            class_probabilities=class_probabilities,
        )

    @classmethod
    def of(cls, predictor: AttributePredictor, descriptions: Mapping[str, Description]) -> Self:
        """Create an index from descriptions by `predictor`. Each key becomes a hit's audio and speaker."""
        validate_fingerprints(list(descriptions.values()), predictor.fingerprint)
        space = get_engine(predictor).vector_space
        rows = [space.classes.from_dicts(description.classes) for description in descriptions.values()]
        all_probabilities = np.reshape(rows, (len(rows), len(space.classes.columns)))
        space, class_probabilities = _drop_absent_outputs(space, all_probabilities)
        return cls(
            predictor=predictor,
            space=space,
            vectors=np.array([description.vector for description in descriptions.values()]),
            hits=[Hit(score=0, audio=name, speaker=name) for name in descriptions],
            speech_seconds=np.array([description.speech_seconds for description in descriptions.values()]),
            class_probabilities=class_probabilities,
        )

    def group_rows_by_speaker(self) -> dict[str, list[int]]:
        """Return each speaker's row indices.

        A clip without a speaker name counts as a separate speaker. Multi-speaker clips are excluded,
        unless the speaker has no other clip.
        """
        rows_by_speaker: dict[str, list[int]] = {}
        for row, hit in enumerate(self.hits):
            rows_by_speaker.setdefault(hit.speaker or hit.location, []).append(row)
        for speaker, rows in rows_by_speaker.items():
            single_speaker_rows = [row for row in rows if not self.has_multiple_speakers[row]]
            rows_by_speaker[speaker] = single_speaker_rows or rows
        return rows_by_speaker

    def by_speaker(self) -> VoiceIndex:
        """Return an index with one row per speaker.

        A speaker's vector is the mean over their clips, weighted by speech duration. Their hit is the clip
        with the most speech.
        """
        row_groups = list(self.group_rows_by_speaker().values())
        excluded_count = len(self.hits) - sum(map(len, row_groups))
        if excluded_count:
            logger.warning(
                "%d clips have multiple speakers and are excluded from the speaker means.", excluded_count
            )
        seconds = self.speech_seconds
        mean_vectors = [np.average(self.vectors[rows], axis=0, weights=seconds[rows]) for rows in row_groups]
        pooled_classes = [
            self.space.classes.pool_clips(self.class_probabilities[rows], seconds[rows])
            for rows in row_groups
        ]
        return VoiceIndex(
            predictor=self.predictor,
            space=self.space,
            vectors=np.array(mean_vectors, dtype=np.float32),
            hits=[self.hits[rows[seconds[rows].argmax()]] for rows in row_groups],
            speech_seconds=np.array([seconds[rows].sum() for rows in row_groups]),
            has_multiple_speakers=np.array([self.has_multiple_speakers[rows].all() for rows in row_groups]),
            class_probabilities=np.array(pooled_classes),
        )

    def search(
        self, query: str | Query | None = None, *, like: Audio | Description | None = None, top: int = 10
    ) -> list[Hit]:
        """Return the best matches among all rows, in descending order of score.

        Args:
            query: A prompt whose clauses should all hold. With `like`, it gives changes to that voice.
            like: A clip or description that the hits should resemble.
            top: The maximum number of hits.
        """
        if top < 1:
            raise DataError(f"top is {top}; expected at least 1.")
        if query is None and like is None:
            raise DataError("query and like are both None; a search needs words, a clip to be like, or both.")
        compiled_query = query if isinstance(query, Query | None) else self.space.compile_query(query)
        if like is None and compiled_query is not None:
            rows, scores = self._rank_by_prompt(compiled_query.constraints, top)
        else:
            rows, scores = self._rank_by_similarity(like, compiled_query, top)
        return [self.hits[row]._replace(score=float(score)) for row, score in zip(rows, scores, strict=True)]

    def generate_caption(self, hit: Hit) -> str:
        """Return the plain-style caption of a hit from this index, without the manifest's metadata."""
        row = self._rows_by_hit[hit._replace(score=0.0)]
        return self.space.generate_caption(
            self.vectors[row],
            class_probabilities=self.class_probabilities[row],
            has_multiple_speakers=bool(self.has_multiple_speakers[row]),
        )

    @cached_property
    def _rows_by_hit(self) -> dict[Hit, int]:
        return {hit: row for row, hit in enumerate(self.hits)}

    def _rank_by_prompt(self, constraints: ConstraintBatch, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices and match scores of the `count` best rows."""

        def compute_scores(rows: np.ndarray) -> np.ndarray:
            return constraints.compute_scores(self.vectors[rows], self.class_probabilities[rows])

        log_bounds = compute_prompt_log_bounds(constraints, self.vectors, self.class_probabilities)
        return find_top_rows(log_bounds, compute_scores, count)

    def _rank_by_similarity(
        self, like: Audio, query: Query | None, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices and scores of the `count` rows most like `like`, as modified by `query`.

        The similarity is exp(-|vector - target|^2 / total_variance) over the voice axes. With a query, it
        is multiplied by the probability that the requested changes hold, so it bounds the score.
        """
        description = like if isinstance(like, Description) else self.predictor.describe(like)
        if description.several_speakers:
            name = "The example" if isinstance(like, Description) else to_clip(like).name
            logger.warning("%s", format_multiple_speakers_warning(name))
        origin = self.space.project_description(description)
        target = origin if query is None else _shift_vector(origin, query)

        # -|vector - target|^2 = 2 vector.target - |vector|^2 - |target|^2
        masked_target = (target * self.space.voice_axis_mask).astype(np.float32)
        log_similarities = self.vectors @ (2 * masked_target)
        log_similarities -= self._squared_norms
        log_similarities -= masked_target @ masked_target
        log_similarities /= self.space.total_variance

        def compute_scores(rows: np.ndarray) -> np.ndarray:
            similarities = np.exp(log_similarities[rows].clip(max=0), dtype=float)
            if query is None:
                return similarities
            return similarities * self._score_query(origin, rows, query)

        return find_top_rows(log_similarities, compute_scores, count)

    def _score_query(self, origin: np.ndarray, rows: np.ndarray, query: Query) -> np.ndarray:
        """Return how well each of `rows` shows the changes to `origin` that `query` requests, from 0 to 1."""
        candidates = self.vectors[rows]
        scores = _score_changes(origin, candidates, self.class_probabilities[rows], query)
        if not any(clause.kind == "sex" for clause in query.clauses):
            # Without this penalty, a man would be the best match for "like this woman, but deeper".
            is_female = self.space.predict_sex_probabilities(np.vstack([origin, candidates]))["female"]
            same_sex_probabilities = is_female[0] * is_female + (1 - is_female[0]) * (1 - is_female)
            scores *= np.minimum(same_sex_probabilities[1:] / same_sex_probabilities[0], 1)
        return scores


def search(
    annotations: Location,
    query: str | None = None,
    *,
    like: Audio | Description | None = None,
    top: int = 10,
    per_speaker: bool = False,
    predictor: AttributePredictor | None = None,
) -> list[Hit]:
    """Load an annotation file and search it once. For repeated searches, use `VoiceIndex`.

    Args:
        annotations: A file that `annotate` wrote.
        query: A prompt whose clauses should all hold. With `like`, it gives changes to that voice.
        like: A clip or description that the hits should resemble.
        top: The maximum number of hits.
        per_speaker: Whether to rank speakers instead of clips.
        predictor: The model that wrote the file, or a descendant of it. Defaults to the bundled model.

    Returns:
        The hits in descending order of score.
    """
    index = VoiceIndex.load(annotations, predictor=predictor)
    if per_speaker:
        index = index.by_speaker()
    return index.search(query, like=like, top=top)


def _shift_vector(origin: np.ndarray, query: Query) -> np.ndarray:
    """Return `origin`, of shape (axes,), moved as `query` requests.

    A relative clause ("deeper") moves it by a fixed step. An absolute clause (a sex or a number) moves it
    to the clause's target, unless `origin` already satisfies the clause.
    """
    constraints = query.constraints
    is_absolute = np.array([clause.absolute for clause in query.clauses])
    probabilities = constraints.compute_probabilities(origin[None])[0]
    is_satisfied = probabilities >= 0.5 * constraints.probability_curves.max(axis=1)
    target_z_scores = constraints.compute_z_scores(query.compute_target_vector())
    absolute_steps = np.where(is_satisfied, 0, target_z_scores - constraints.compute_z_scores(origin))
    steps = np.where(is_absolute, absolute_steps, _RELATIVE_STEP * constraints.steering_steps)
    return origin + query.compute_shift(steps)


def _score_changes(
    origin: np.ndarray, candidates: np.ndarray, class_probabilities: np.ndarray, query: Query
) -> np.ndarray:
    """Return each candidate's geometric mean of the clause probabilities, of shape (candidates,).

    A relative clause holds with probability Phi((z_candidate - z_origin - step / 2) / tolerance), where
    Phi is the normal CDF. Any other clause has the same probability as in `Description.match`.
    """
    constraints = query.constraints
    z_score_changes = constraints.compute_z_scores(candidates) - constraints.compute_z_scores(origin)
    margins = z_score_changes - _RELATIVE_STEP / 2
    # A less reliable word gets a wider tolerance.
    tolerances = (0.3 / constraints.reliabilities.clip(min=0.25)).clip(min=0.35)
    relative_probabilities = torch.special.ndtr(torch.from_numpy(margins / tolerances)).numpy()

    is_absolute = np.array([clause.absolute for clause in query.clauses])
    probabilities = np.where(
        is_absolute | (constraints.steering_steps == 0),
        constraints.compute_probabilities(candidates, class_probabilities),
        relative_probabilities,
    )
    return np.exp(np.log(probabilities.clip(min=1e-30)).mean(axis=1))


def _get_model_fingerprint(row: Row) -> str:
    """Return the middle field of the row's run signature, "version/fingerprint/settings"."""
    signature_fields = row["voicelex"].split("/")
    return signature_fields[1] if len(signature_fields) > 1 else ""


def _resolve_vector_space(
    model_fingerprint: str, predictor: AttributePredictor, annotations: Location
) -> VoiceSpace:
    """Return the vector space of the model that wrote `annotations`, and warn about any missing axes."""
    space = get_engine(predictor).find_vector_space(model_fingerprint)
    if space is None:
        other_size = "large" if predictor.size == "base" else "base"
        raise DataError(
            f"{annotations} was made by weights with fingerprint {model_fingerprint}, not "
            f"{predictor.fingerprint}. Pass that model, or annotate again. If it was made with "
            f'size="{other_size}" (--size {other_size}), pass that here too.'
        )
    missing_axes = [axis for axis in predictor.axes if axis not in space.axes]
    if missing_axes:
        logger.warning(
            "%s was made by an earlier model, without the axes %s. Words about those are only estimated "
            "from its other axes, until you annotate again.",
            annotations,
            ", ".join(missing_axes),
        )
    return space


def _validate_scored_row(row: Row, axis_count: int, annotations: Location) -> None:
    vector = row.get("vector")
    try:
        is_valid_vector = (
            isinstance(vector, list) and len(vector) == axis_count and math.isfinite(sum(vector))
        )
    except TypeError, OverflowError:
        is_valid_vector = False
    if "audio" not in row or "speech_seconds" not in row or not is_valid_vector:
        raise DataError(
            f"{annotations}: the row of {row.get('audio')} lacks audio, speech_seconds or a vector of "
            f"{axis_count} finite numbers. Annotate again."
        )


def _read_class_probabilities(row: Row, space: VoiceSpace, annotations: Location) -> np.ndarray:
    try:
        probabilities = read_class_probabilities(row, space.classes)
        if not probabilities.size or 0 <= probabilities.min() <= probabilities.max() <= 1:
            return probabilities
    except TypeError, ValueError:
        pass
    raise DataError(
        f"{annotations}: the row of {row['audio']} has a class probability that is not a number from 0 to 1. "
        "Annotate again."
    )


def _drop_absent_outputs(space: VoiceSpace, probabilities: np.ndarray) -> tuple[VoiceSpace, np.ndarray]:
    """Remove the outputs that no row has, as in an earlier model's file, so that prompts report them."""
    is_present = probabilities.any(axis=0)
    names = {output for (output, _), column in space.classes.columns.items() if is_present[column]}
    if LANGUAGE_OUTPUT in names:
        names.add(ACCENT_OUTPUT)  # a corpus without English has no accents
    selected_space = space.select_outputs(names)
    if selected_space is space:
        return space, probabilities
    return selected_space, probabilities[
        :, [space.classes.columns[key] for key in selected_space.classes.columns]
    ]


def _unescape_path(audio_name: str) -> str:
    """Invert `format_path`, so that a file whose name is not valid UTF-8 can be opened."""
    if os.path.exists(audio_name):
        return audio_name
    return _ESCAPED_BYTE.sub(lambda match: chr(int(match[1], 16)), audio_name)
