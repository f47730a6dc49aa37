"""A flat view of an encoded dataset, with one row for each training example."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import zip_longest

import numpy as np

from voicelex.datasets.labels import Dataset, LabelKey
from voicelex.encoders.features import ClipFeatures
from voicelex.heads.outputs import EMOTIONS

CHILD_AGE_LIMIT = 13  # years, exclusive
MIN_ADULT_AGE = 18  # years
REFERENCE_CLIP_COUNT = 1_200
# Each corpus's fraction of the reference clips, which keeps any one kind of speech from dominating the
# group that scores are relative to. A corpus that is not listed gets the full count.
_REFERENCE_FRACTIONS = {
    "common-voice": 0.34,
    "common-voice-en": 0.06,
    "common-voice-2017": 0,
    "coswara": 0,
    "libritts": 0.3,
    "crema-d": 0.15,
    "pvqd": 0.15,
    "speechocean762": 0,
}


class Examples:
    """The training examples of an encoded dataset: every clip, and every excerpt of a long clip.

    Each attribute but `dataset` has one element for each example.

    Attributes:
        dataset: The source dataset.
        clip_features: The encoder's output.
        label_keys: The corpus, speaker name and clip index.
        speaker_indices: The index into `dataset.speakers`.
        is_full_clip: False for an excerpt.
        seconds: The duration of speech.
        sexes: 1 for female, -1 for male and 0 for unknown.
        in_encoder_training_set: Whether the default encoder was trained on the speaker.
        corpora: The corpus name.
    """

    def __init__(self, dataset: Dataset) -> None:
        self.dataset = dataset
        self.clip_features: list[ClipFeatures] = []
        self.label_keys: list[LabelKey] = []
        speaker_indices = []
        is_full_clip = []
        for speaker_index, speaker in enumerate(dataset.speakers):
            for clip_index, features in [*speaker.clip_features.items(), *speaker.excerpt_features]:
                self.clip_features.append(features)
                self.label_keys.append((speaker.corpus, speaker.name, clip_index))
                speaker_indices.append(speaker_index)
            is_full_clip += [True] * len(speaker.clip_features)
            is_full_clip += [False] * len(speaker.excerpt_features)

        speakers = [dataset.speakers[index] for index in speaker_indices]
        self.speaker_indices = np.array(speaker_indices)
        self.is_full_clip = np.array(is_full_clip)
        self.seconds = np.array([features.speech_seconds for features in self.clip_features])
        self.sexes = np.array([speaker.sex for speaker in speakers])
        self.in_encoder_training_set = np.array([speaker.in_encoder_training_set for speaker in speakers])
        self.corpora = np.array([speaker.corpus for speaker in speakers])

    def get_labels(self, axes: Sequence[str]) -> np.ndarray:
        """Return the mean labels, of shape (examples, axes), with NaN where a label is missing."""
        return self.dataset.pivot_labels(axes).get_clip_means(self.label_keys)

    def compute_speaker_weights(self, mask: np.ndarray) -> np.ndarray:
        """Return (examples,) weights, proportional to speech duration, that sum to 1 for each speaker.

        Examples outside the boolean `mask` get weight 0.
        """
        seconds = self.seconds * mask
        speaker_seconds = np.bincount(self.speaker_indices, seconds).clip(1e-9)
        return seconds / speaker_seconds[self.speaker_indices]

    @cached_property
    def clean_and_degraded(self) -> list[tuple[ClipFeatures, ...]]:
        """Two aligned sequences: clean clips and their augmented copies. Empty if there are no copies."""
        pairs = [pair for speaker in self.dataset.speakers for pair in speaker.degraded_pairs]
        if not pairs:
            return []
        clean_features = tuple(clean for clean, _ in pairs)
        degraded_features = tuple(degraded for _, degraded in pairs)
        return [clean_features, degraded_features]

    @cached_property
    def is_acted(self) -> np.ndarray:
        """The (examples,) mask of acted emotional speech, which is the speech that has emotion labels."""
        return np.isfinite(self.get_labels(EMOTIONS[:1])[:, 0])

    @cached_property
    def ages(self) -> np.ndarray:
        """The (examples,) speaker ages in years, with NaN where unknown."""
        return self.get_labels(["age"])[:, 0]

    @cached_property
    def reference_rows(self) -> np.ndarray:
        """The sorted rows of the reference group, which scores are relative to.

        They are full clips of adults or speakers of unknown age, sampled round-robin over the speakers
        of each corpus.
        """
        rng = np.random.default_rng(0)
        is_minor = self.ages < MIN_ADULT_AGE
        eligible_rows = np.flatnonzero(self.is_full_clip & ~is_minor)
        rows_by_corpus: dict[str, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
        for row in rng.permutation(eligible_rows).tolist():
            corpus, _, _ = self.label_keys[row]
            rows_by_corpus[corpus][self.speaker_indices[row]].append(row)

        selected_rows = []
        for corpus, rows_by_speaker in rows_by_corpus.items():
            speaker_order = rng.permutation(sorted(rows_by_speaker))
            rows = _interleave_rows([rows_by_speaker[index] for index in speaker_order])
            fraction = _REFERENCE_FRACTIONS.get(corpus, 1) if len(rows_by_corpus) > 1 else 1
            selected_rows += rows[: round(fraction * REFERENCE_CLIP_COUNT)]
        return np.sort(selected_rows)


def _interleave_rows(row_groups: list[list[int]]) -> list[int]:
    """Return the first row of each group, then the second row of each, and so on."""
    return [row for rows in zip_longest(*row_groups) for row in rows if row is not None]
