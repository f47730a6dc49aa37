"""The in-memory form of a labeled dataset: its speakers, and a long-format table of their labels."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from voicelex.audio.source import Audio
from voicelex.encoders.features import ClipFeatures

Split = Literal["train", "validation", "test"]
SPLITS: dict[str, Split] = {
    "train": "train",
    "training": "train",
    "dev": "validation",
    "val": "validation",
    "valid": "validation",
    "validation": "validation",
    "test": "test",
}

# What a label applies to: (corpus, speaker name, clip index). The index is None for a speaker-level label.
LabelKey = tuple[str, str, int | None]


class Label(NamedTuple):
    """One value on one axis, for a clip or a speaker.

    Attributes:
        corpus: The corpus name.
        speaker: The speaker's name within the corpus.
        clip_index: An index into `LabeledSpeaker.clips`, or None if the label applies to all of them.
        axis: What is labeled, such as "age" or the result of `get_word_label`.
        value: The label's value.
        rater: Who assigned the value, if known.
    """

    corpus: str
    speaker: str
    clip_index: int | None
    axis: str
    value: float
    rater: str | None = None


def get_word_label(word: str) -> str:
    """Return the `Label.axis` that holds a rated word's intensities, which range from 0 to 1.5."""
    return f"word.{word}"


def get_class_label(output_name: str, class_name: str) -> str:
    """Return the `Label.axis` that is 1 if a categorical output has this class, and 0 if it has another."""
    return f"class.{output_name}.{class_name}"


def encode_class(output_name: str, classes: Sequence[str], class_name: str) -> dict[str, float]:
    """Return the one-hot label values, by `Label.axis`, that assign `class_name` among `classes`."""
    return {get_class_label(output_name, name): float(name == class_name) for name in classes}


@dataclass(frozen=True, eq=False)
class LabeledSpeaker:
    """A speaker's clips and metadata. `encode_dataset` fills in the last four fields.

    Attributes:
        corpus: The corpus name.
        name: The speaker's name, unique only within the corpus.
        clips: The speaker's audio.
        sex: 1 for female, -1 for male and 0 for unknown.
        split: The split that the corpus assigns, if any.
        site: The recording site, for a corpus that has several.
        in_encoder_training_set: Whether the default encoder was trained on this speaker.
        clip_features: Features by index into `clips`. A clip that failed to encode is absent.
        excerpt_features: Pairs of a clip index and the features of an excerpt of that long clip.
        degraded_pairs: Pairs of a clip's features and those of an augmented copy.
        speed_perturbed: Pairs of a speed factor and the features of a clip resampled by it, which
            simulates a smaller or larger speaker.
    """

    corpus: str
    name: str
    clips: tuple[Audio, ...]
    sex: int = 0
    split: Split | None = None
    site: str = ""
    in_encoder_training_set: bool = False
    clip_features: Mapping[int, ClipFeatures] = field(default_factory=dict)
    excerpt_features: Sequence[tuple[int, ClipFeatures]] = ()
    degraded_pairs: Sequence[tuple[ClipFeatures, ClipFeatures]] = ()
    speed_perturbed: Sequence[tuple[float, ClipFeatures]] = ()

    @property
    def key(self) -> tuple[str, str]:
        """The corpus and name, which together identify the speaker."""
        return self.corpus, self.name

    @cached_property
    def merged_features(self) -> ClipFeatures:
        """The features of all the speaker's clips, pooled."""
        return ClipFeatures.merge(list(self.clip_features.values()))


class LabelMatrix(NamedTuple):
    """Labels on some axes in wide format, with a row for each speaker or clip that has any of them.

    Attributes:
        label_keys: The speaker or clip of each row.
        values: Shape (rows, raters, axes), with NaN for a missing label. Unless every rater labeled
            every cell, the raters are averaged and that dimension has size 1.
    """

    label_keys: list[LabelKey]
    values: np.ndarray

    @property
    def means(self) -> np.ndarray:
        """The mean over raters, of shape (rows, axes)."""
        return self.values.mean(axis=1)

    @property
    def speaker_indices(self) -> np.ndarray:
        """The (rows,) speaker of each row, numbered from 0 in order of first appearance."""
        index_by_speaker: dict[tuple[str, str], int] = {}
        indices = [index_by_speaker.setdefault(key[:2], len(index_by_speaker)) for key in self.label_keys]
        return np.array(indices, dtype=int)

    def compute_speaker_weights(self) -> np.ndarray:
        """Return (rows, axes) weights that sum to 1 for each speaker and axis, and are 0 where missing."""
        is_labeled = np.isfinite(self.means)
        speaker_indices = self.speaker_indices
        label_counts = np.zeros(is_labeled.shape)
        np.add.at(label_counts, speaker_indices, is_labeled)
        return is_labeled / label_counts[speaker_indices].clip(1)

    def find_rows(self, clip_keys: Sequence[LabelKey]) -> np.ndarray:
        """Return the row that labels each clip, or else the row of its speaker, or else -1."""
        row_by_key = {key: row for row, key in enumerate(self.label_keys)}
        rows = []
        for corpus, speaker, clip_index in clip_keys:
            speaker_row = row_by_key.get((corpus, speaker, None), -1)
            rows.append(row_by_key.get((corpus, speaker, clip_index), speaker_row))
        return np.array(rows, dtype=int)

    def get_clip_means(self, clip_keys: Sequence[LabelKey]) -> np.ndarray:
        """Return the mean labels of the given clips, of shape (clips, axes), with NaN where missing.

        The axes must be all clip-level or all speaker-level.
        """
        missing_row = np.full(self.values.shape[2], np.nan)  # selected by the index -1
        return np.vstack([self.means, missing_row])[self.find_rows(clip_keys)]

    def select_rows(self, mask: np.ndarray) -> LabelMatrix:
        """Return the rows where the boolean `mask` is true."""
        label_keys = [key for key, is_selected in zip(self.label_keys, mask, strict=True) if is_selected]
        return LabelMatrix(label_keys, self.values[mask])


@dataclass(frozen=True, eq=False)
class Dataset:
    """Speakers and their labels, from one corpus or several.

    Attributes:
        speakers: The speakers that have audio.
        labels: The labels, which may be incomplete. They may include speakers without audio, whose
            labels still inform the covariance between axes.
        words: The words that people rated.
        columns: For a dataset read from a user's table, how each column was interpreted.
        classes: The classes of each categorical output, by its name. `encode_class` gives their labels.
    """

    speakers: Sequence[LabeledSpeaker]
    labels: Sequence[Label]
    words: tuple[str, ...] = ()
    columns: Mapping[str, str] = field(default_factory=dict)
    classes: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    @classmethod
    def concatenate(cls, datasets: Sequence[Dataset]) -> Dataset:
        """Combine the speakers, labels, words and categorical outputs of several datasets."""
        return cls(
            speakers=[speaker for dataset in datasets for speaker in dataset.speakers],
            labels=[label for dataset in datasets for label in dataset.labels],
            words=tuple(dict.fromkeys(word for dataset in datasets for word in dataset.words)),
            classes={name: classes for dataset in datasets for name, classes in dataset.classes.items()},
        )

    def exclude_speakers(self, speakers: Iterable[LabeledSpeaker]) -> Dataset:
        """Return a copy without the audio or the labels of `speakers`."""
        excluded_keys = {speaker.key for speaker in speakers}
        return replace(
            self,
            speakers=[speaker for speaker in self.speakers if speaker.key not in excluded_keys],
            labels=[label for label in self.labels if (label.corpus, label.speaker) not in excluded_keys],
        )

    def select_speakers(self, speakers: Iterable[LabeledSpeaker]) -> Dataset:
        """Return a copy with only `speakers`. The labels of speakers without audio are retained."""
        selected_keys = {speaker.key for speaker in speakers}
        return self.exclude_speakers(speaker for speaker in self.speakers if speaker.key not in selected_keys)

    @cached_property
    def speakers_by_key(self) -> dict[tuple[str, str], LabeledSpeaker]:
        """The speakers, by corpus and name."""
        return {speaker.key: speaker for speaker in self.speakers}

    @cached_property
    def labels_by_axis(self) -> dict[str, list[Label]]:
        """The labels, grouped by `Label.axis`."""
        groups = defaultdict(list)
        for label in self.labels:
            groups[label.axis].append(label)
        return dict(groups)

    def pivot_labels(self, axes: Sequence[str], *, with_audio: bool = True) -> LabelMatrix:
        """Return the labels on `axes` as a matrix.

        Args:
            axes: The matrix's columns.
            with_audio: Whether to include only the speakers and clips that have been encoded.
        """
        cache_key = tuple(axes)
        if cache_key not in self._matrix_cache:
            self._matrix_cache[cache_key] = self._build_label_matrix(axes)
        matrix = self._matrix_cache[cache_key]
        if not with_audio:
            return matrix
        return matrix.select_rows(np.array([self._has_features(key) for key in matrix.label_keys], bool))

    def pivot_word_labels(self) -> LabelMatrix:
        """Return the ratings of the encoded speakers and clips, with a column for each of `words`."""
        return self.pivot_labels([get_word_label(word) for word in self.words])

    def pivot_class_labels(self, output_name: str) -> LabelMatrix:
        """Return the labels of the encoded speakers and clips, with a column for each class of an output."""
        return self.pivot_labels([get_class_label(output_name, name) for name in self.classes[output_name]])

    @cached_property
    def _matrix_cache(self) -> dict[tuple[str, ...], LabelMatrix]:
        return {}

    def _build_label_matrix(self, axes: Sequence[str]) -> LabelMatrix:
        column_by_axis = {axis: column for column, axis in enumerate(axes)}
        labels = [label for axis in axes for label in self.labels_by_axis.get(axis, ())]
        row_by_key: dict[LabelKey, int] = {}
        index_by_rater: dict[str | None, int] = {}
        cells = []
        for label in labels:
            row = row_by_key.setdefault((label.corpus, label.speaker, label.clip_index), len(row_by_key))
            rater_index = index_by_rater.setdefault(label.rater, len(index_by_rater))
            cells.append((row, rater_index, column_by_axis[label.axis]))

        rows, rater_indices, columns = np.array(cells, dtype=int).reshape(-1, 3).T
        rater_count = len(index_by_rater)
        is_fully_crossed = bool(cells) and len(set(cells)) == len(row_by_key) * rater_count * len(axes)
        if not is_fully_crossed:
            rater_count = 1
            rater_indices = np.zeros_like(rater_indices)

        sums = np.zeros((len(row_by_key), rater_count, len(axes)))
        counts = np.zeros_like(sums)
        np.add.at(sums, (rows, rater_indices, columns), [label.value for label in labels])
        np.add.at(counts, (rows, rater_indices, columns), 1)
        return LabelMatrix(list(row_by_key), sums / np.where(counts, counts, np.nan))

    def _has_features(self, key: LabelKey) -> bool:
        corpus, name, clip_index = key
        speaker = self.speakers_by_key.get((corpus, name))
        if speaker is None:
            return False
        if clip_index is None:
            return bool(speaker.clip_features)
        return clip_index in speaker.clip_features
