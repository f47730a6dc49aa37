"""Speaker-disjoint cross-validation of a head."""

from collections.abc import Callable, Iterator, Sequence
from itertools import compress
from typing import NamedTuple

from tqdm import tqdm

from voicelex.datasets.labels import Dataset, LabeledSpeaker
from voicelex.evaluation.clip_scores import ClipScores, create_scorer, score_speakers
from voicelex.evaluation.metrics import FOLD_COUNT, assign_folds
from voicelex.heads.base import Head


class Fold(NamedTuple):
    """A fitted head, and the speakers that were held out of its training data."""

    head: Head
    speakers: Sequence[LabeledSpeaker]


def fit_folds(
    dataset: Dataset, fit_head: Callable[[Dataset], Head], fold_count: int = FOLD_COUNT
) -> Iterator[Fold]:
    """Call `fit_head` once for each fold of speakers, on the speakers outside that fold.

    Speakers of the test split are never trained on. They form one extra fold, whose head is fitted on
    all other speakers.
    """
    test_speakers = [speaker for speaker in dataset.speakers if speaker.split == "test"]
    dataset = dataset.exclude_speakers(test_speakers)
    speaker_folds = assign_folds(len(dataset.speakers), fold_count)
    nonempty_fold_count = min(fold_count, len(dataset.speakers))
    for fold_index in tqdm(range(nonempty_fold_count), "refitting", disable=None, leave=False):
        held_out = list(compress(dataset.speakers, speaker_folds == fold_index))
        yield Fold(fit_head(dataset.exclude_speakers(held_out)), held_out)
    if test_speakers:
        yield Fold(fit_head(dataset), test_speakers)


def score_folds(folds: Sequence[Fold], words: Sequence[str]) -> ClipScores:
    """Score `words` for each fold's held-out speakers with that fold's head."""
    fold_scores = [score_speakers(create_scorer(fold.head), fold.speakers, words) for fold in folds]
    return ClipScores.concatenate(fold_scores)
