"""Division of a dataset's rated speakers into training, validation and test splits."""

import logging
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from voicelex.datasets.labels import Dataset, LabeledSpeaker
from voicelex.errors import DataError
from voicelex.evaluation.word_metrics import MIN_EVALUATION_SPEAKERS
from voicelex.training.heads.classifiers import select_learnable_classes
from voicelex.training.heads.probes import MIN_SPEAKER_COUNT, select_learnable_words

logger = logging.getLogger(__name__)


class Splits(NamedTuple):
    """Three speaker-disjoint subsets of a dataset."""

    train: Dataset
    validation: Dataset
    test: Dataset

    def get_speaker_names(self) -> dict[str, list[str]]:
        """Return the speaker names in each split."""
        return {
            split_name: [speaker.name for speaker in dataset.speakers]
            for split_name, dataset in self._asdict().items()
        }


def find_rated_speakers(dataset: Dataset) -> list[LabeledSpeaker]:
    """Return the speakers that have encoded audio, and word ratings or classes."""
    matrices = [dataset.pivot_word_labels(), *map(dataset.pivot_class_labels, dataset.classes)]
    rated_keys = {(corpus, name) for matrix in matrices for corpus, name, _ in matrix.label_keys}
    return [speaker for speaker in dataset.speakers if speaker.key in rated_keys]


def select_learnable_labels(training: Dataset) -> Dataset:
    """Drop the words and classes that have too few labels among the speakers of `training`.

    Raises:
        DataError: If nothing remains.
    """
    learnable = select_learnable_classes(training)
    if not learnable.words and not learnable.classes:
        raise DataError(
            f"{', '.join(map(repr, training.classes))} cannot be learned: 2 classes need at least "
            f"{MIN_SPEAKER_COUNT} training speakers each. Add speakers, or merge rare classes."
        )
    return select_learnable_words(learnable)


def split_dataset(
    dataset: Dataset, *, validation_seed: int | None = None, keep_all_words: bool = False
) -> Splits:
    """Divide the rated speakers by the splits that the dataset declares.

    Speakers without a split are training speakers. If there are none, the validation speakers are used
    for training.

    Args:
        dataset: An encoded dataset.
        validation_seed: If given, and the dataset has no validation speakers, a fifth of the training
            speakers are drawn for validation with this seed.
        keep_all_words: Whether to keep words that have too few ratings among the training speakers.

    Raises:
        DataError: If there are too few training or validation speakers.
    """
    rated_speakers = find_rated_speakers(dataset)
    training = [speaker for speaker in rated_speakers if (speaker.split or "train") == "train"]
    validation = [speaker for speaker in rated_speakers if speaker.split == "validation"]
    test = [speaker for speaker in rated_speakers if speaker.split == "test"]
    if not training:
        training = validation
        validation = []
    if validation_seed is not None and not validation:
        order = np.random.default_rng(validation_seed).permutation(len(training))
        validation_count = max(MIN_EVALUATION_SPEAKERS, len(training) // 5)
        validation = [training[index] for index in order[:validation_count]]
        training = [training[index] for index in order[validation_count:]]

    min_validation_count = 0 if validation_seed is None else MIN_EVALUATION_SPEAKERS
    if len(training) < MIN_SPEAKER_COUNT or len(validation) < min_validation_count:
        raise DataError(
            f"{len(training)} training and {len(validation)} validation speakers have ratings and usable "
            f"audio; at least {MIN_SPEAKER_COUNT} and {min_validation_count} are needed."
        )
    for speakers in (validation, test):
        if 0 < len(speakers) < MIN_EVALUATION_SPEAKERS:
            logger.warning("A split of %d speakers is too small to report on.", len(speakers))
            break

    if not keep_all_words:
        learnable = select_learnable_labels(dataset.select_speakers(training))
        dataset = replace(
            dataset, words=learnable.words, classes=learnable.classes, columns=learnable.columns
        )
    return Splits(
        train=dataset.select_speakers(training),
        validation=dataset.select_speakers(validation),
        test=dataset.select_speakers(test),
    )
