"""A model's scores for labeled clips, in the form that the metrics take."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from voicelex.datasets.labels import LabeledSpeaker, LabelKey, get_class_label
from voicelex.encoders.features import ClipFeatures
from voicelex.encoders.measures import VOICE_MEASURE_NAMES
from voicelex.heads.base import Head, Prediction
from voicelex.heads.features import stack_measures
from voicelex.scoring.calibration import ReferenceGroup
from voicelex.scoring.directions import TermDirection
from voicelex.scoring.scorer import Scorer
from voicelex.text.backends import TextBackend

type NamedColumns = Mapping[str, np.ndarray]


class ClipScores(NamedTuple):
    """Scores and head outputs for a set of clips. Every array has shape (clips,).

    Attributes:
        label_keys: The corpus, speaker name and clip index of each clip.
        seconds: The duration of speech in each clip.
        scores: By word, the scores that `describe` returns.
        self_referenced_scores: By word, the scores with these clips as the reference group.
        probabilities: By rated word, the probability that an annotator would use it.
        outputs: By name, the head's outputs and the acoustic measures.
        class_probabilities: By `get_class_label`, the probability of each class of the categorical outputs.
    """

    label_keys: list[LabelKey]
    seconds: np.ndarray
    scores: NamedColumns
    self_referenced_scores: NamedColumns
    probabilities: NamedColumns
    outputs: NamedColumns
    class_probabilities: NamedColumns

    @classmethod
    def from_prediction(
        cls,
        scorer: Scorer,
        label_keys: list[LabelKey],
        clip_features: Sequence[ClipFeatures],
        prediction: Prediction,
        words: Sequence[str],
    ) -> Self:
        """Score `words` from a head's `prediction`, which has a row for each of `clip_features`."""
        words = list(dict.fromkeys(words))
        vectors = prediction.vectors
        seconds = np.array([features.speech_seconds for features in clip_features])

        # Every speaker has the same total weight in the reference group.
        speaker_keys = [key[:2] for key in label_keys]
        _, speaker_indices, clip_counts = np.unique(
            speaker_keys, axis=0, return_inverse=True, return_counts=True
        )
        reference_group = ReferenceGroup.from_vectors(vectors, 1 / clip_counts[speaker_indices.ravel()])

        def compute_scores(reference: str | ReferenceGroup) -> NamedColumns:
            if not words:
                return {}
            table = scorer.get_vocabulary(words, reference).table
            return _split_columns(words, table.compute_scores(vectors, seconds))

        class_labels = [
            get_class_label(spec.name, name)
            for spec in scorer.head.categorical_outputs
            for name in spec.classes
        ]
        head_outputs = _split_columns(scorer.head.outputs, prediction.outputs)
        measures = _split_columns(VOICE_MEASURE_NAMES, stack_measures(clip_features))
        return cls(
            label_keys=label_keys,
            seconds=seconds,
            scores=compute_scores("all"),
            self_referenced_scores=compute_scores(reference_group),
            probabilities=_split_columns(scorer.head.words, prediction.probabilities),
            outputs=head_outputs | measures,
            class_probabilities=_split_columns(class_labels, prediction.class_probabilities),
        )

    @classmethod
    def concatenate(cls, batches: Sequence[ClipScores]) -> Self:
        """Join the clips of several results that have the same words and outputs."""
        return cls(
            label_keys=[key for batch in batches for key in batch.label_keys],
            seconds=np.concatenate([batch.seconds for batch in batches]),
            scores=_concatenate_columns([batch.scores for batch in batches]),
            self_referenced_scores=_concatenate_columns([batch.self_referenced_scores for batch in batches]),
            probabilities=_concatenate_columns([batch.probabilities for batch in batches]),
            outputs=_concatenate_columns([batch.outputs for batch in batches]),
            class_probabilities=_concatenate_columns([batch.class_probabilities for batch in batches]),
        )

    def aggregate_columns(self, label_keys: Sequence[LabelKey], columns: Sequence[np.ndarray]) -> np.ndarray:
        """Align per-clip `columns` with the clips or speakers in `label_keys`.

        A speaker's value is the mean over their clips, weighted by speech duration.

        Returns:
            An array of shape (label_keys, columns).
        """
        clip_rows_by_key: dict[LabelKey, list[int]] = defaultdict(list)
        for row, (corpus, speaker, clip_index) in enumerate(self.label_keys):
            clip_rows_by_key[corpus, speaker, clip_index].append(row)
            clip_rows_by_key[corpus, speaker, None].append(row)

        output_rows = []
        clip_rows = []
        for output_row, key in enumerate(label_keys):
            for clip_row in clip_rows_by_key[key]:
                output_rows.append(output_row)
                clip_rows.append(clip_row)
        weights = sparse.csr_array(
            (self.seconds[clip_rows], (output_rows, clip_rows)), shape=(len(label_keys), len(self.label_keys))
        )
        return weights @ np.column_stack(columns) / weights.sum(axis=1)[:, None]


def score_speakers(scorer: Scorer, speakers: Sequence[LabeledSpeaker], words: Sequence[str]) -> ClipScores:
    """Score `words` for each encoded clip of `speakers`."""
    label_keys: list[LabelKey] = []
    clip_features = []
    for speaker in speakers:
        for clip_index, features in speaker.clip_features.items():
            label_keys.append((speaker.corpus, speaker.name, clip_index))
            clip_features.append(features)
    prediction = scorer.head.predict(clip_features)
    return ClipScores.from_prediction(scorer, label_keys, clip_features, prediction, words)


def create_scorer(
    head: Head,
    backend: TextBackend | str | None = None,
    definitions: Mapping[str, TermDirection] | None = None,
) -> Scorer:
    """Create a scorer for a head that is not part of a saved model, and so needs no fingerprint."""
    return Scorer(head, "", backend, definitions or {})


def _split_columns(names: Sequence[str], values: np.ndarray) -> dict[str, np.ndarray]:
    return dict(zip(names, values.T, strict=False))


def _concatenate_columns(tables: Sequence[NamedColumns]) -> NamedColumns:
    return {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}
