"""Speaker verification with cosine scoring: trial lists, equal error rate and minimum detection cost."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from voicelex.errors import DataError
from voicelex.manifests.tables import read_lines

TARGET_PRIOR = 0.01
MAX_CLIPS_FOR_ALL_PAIRS = 5_000

_TRIAL_LABELS = {"1": True, "target": True, "0": False, "nontarget": False}
_TRIAL_BATCH_SIZE = 16_384


class Trials(NamedTuple):
    """Pairs of clips to compare. Each array has shape (trials,).

    Attributes:
        first: The row of each pair's first clip in the embedding matrix.
        second: The row of its second clip.
        same: Whether the two clips have the same speaker.
    """

    first: np.ndarray
    second: np.ndarray
    same: np.ndarray


class Verification(NamedTuple):
    """The result of `verify`.

    Attributes:
        eer: The equal error rate, from 0 to 1.
        min_dcf: The minimum detection cost, normalized so that rejecting every trial costs 1.
    """

    eer: float
    min_dcf: float


def all_pairs(speakers: Sequence[Any], sessions: Sequence[Any] | None = None) -> Trials:
    """Create a trial for every pair of clips.

    Args:
        speakers: The speaker of each clip.
        sessions: The recording session of each clip. If given, pairs that have both the same speaker
            and the same session are excluded.
    """
    if len(speakers) > MAX_CLIPS_FOR_ALL_PAIRS:
        raise DataError(
            f"all pairs of {len(speakers)} clips is too many; the limit is {MAX_CLIPS_FOR_ALL_PAIRS}. "
            "Give a trial list."
        )
    first, second = np.triu_indices(len(speakers), 1)
    is_same_speaker = _compare_labels(speakers, first, second)
    if sessions is None:
        return Trials(first, second, is_same_speaker)
    mask = ~(is_same_speaker & _compare_labels(sessions, first, second))
    return Trials(first[mask], second[mask], is_same_speaker[mask])


def read_trials(path: Path, folder: Path) -> tuple[list[Path], Trials]:
    """Read a trial list.

    Args:
        path: A file of lines such as `1 a/x.wav b/y.wav`, as in VoxCeleb1-O. The label may also come
            last, as in Kaldi.
        folder: The directory that the clip paths are relative to.

    Returns:
        The distinct clips, and trials that index them.
    """
    index_by_name: dict[str, int] = {}
    first = []
    second = []
    is_same_speaker = []
    for line_number, line in read_lines(path):
        location = f"{path}:{line_number}"
        is_target, first_name, second_name = _parse_trial(line, location)
        for name in (first_name, second_name):
            if name not in index_by_name:
                if not (folder / name).is_file():
                    raise DataError(f"{location}: no such file: {folder / name}.")
                index_by_name[name] = len(index_by_name)
        first.append(index_by_name[first_name])
        second.append(index_by_name[second_name])
        is_same_speaker.append(is_target)
    trials = Trials(np.array(first, int), np.array(second, int), np.array(is_same_speaker, bool))
    return [folder / name for name in index_by_name], trials


def verify(embeddings: np.ndarray, trials: Trials) -> Verification:
    """Score `trials` by the cosine similarity of (clips, embedding_dim) `embeddings`.

    The equal error rate is interpolated at the threshold where P_miss = P_fa. The detection cost is
    the minimum over thresholds of (p·P_miss + (1 - p)·P_fa) / p, with p = `TARGET_PRIOR`.
    """
    if trials.same.all() or not trials.same.any():
        raise DataError("verification needs trials of both kinds: the same speaker, and different speakers.")
    scores = _compute_trial_scores(embeddings, trials)
    order = np.argsort(scores)
    is_target = trials.same[order]
    # A threshold cannot separate tied scores, so there is one after the last of each run of ties.
    threshold_indices = np.flatnonzero(np.diff(scores[order], append=np.inf))
    rejected_targets = np.cumsum(is_target)[threshold_indices]
    rejected_nontargets = np.cumsum(~is_target)[threshold_indices]
    miss_rates = np.append(0, rejected_targets / is_target.sum())
    false_alarm_rates = 1 - np.append(0, rejected_nontargets / (~is_target).sum())

    eer = np.interp(0, miss_rates - false_alarm_rates, miss_rates)
    costs = TARGET_PRIOR * miss_rates + (1 - TARGET_PRIOR) * false_alarm_rates
    return Verification(eer=float(eer), min_dcf=float(costs.min() / TARGET_PRIOR))


def _compare_labels(labels: Sequence[Any], first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return whether the labels at the indices `first` and `second` are equal as strings."""
    _, codes = np.unique([str(label) for label in labels], return_inverse=True)
    return codes[first] == codes[second]


def _parse_trial(line: str, location: str) -> tuple[bool, str, str]:
    """Return a line's label and its two clip paths."""
    cells = line.split()
    if len(cells) != 3:  # the paths may contain spaces
        cells = re.split(r"\s*[\t,;]\s*", line)
    if cells[-1].lower() in _TRIAL_LABELS and cells[0].lower() not in _TRIAL_LABELS:
        cells.insert(0, cells.pop())  # Kaldi's order
    if len(cells) != 3 or cells[0].lower() not in _TRIAL_LABELS:
        raise DataError(f"{location}: expected '1 or 0, first clip, second clip', got {line[:60]!r}.")
    label, first_name, second_name = cells
    return _TRIAL_LABELS[label.lower()], first_name.replace("\\", "/"), second_name.replace("\\", "/")


def _compute_trial_scores(embeddings: np.ndarray, trials: Trials) -> np.ndarray:
    normalized = embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True).clip(1e-30)
    trial_count = len(trials.same)
    if len(normalized) ** 2 <= 4 * trial_count:
        # The trials cover most pairs, so compute the full similarity matrix.
        return (normalized @ normalized.T)[trials.first, trials.second]
    scores = []
    for start in range(0, trial_count, _TRIAL_BATCH_SIZE):
        batch = slice(start, start + _TRIAL_BATCH_SIZE)
        scores.append(
            np.einsum("nd,nd->n", normalized[trials.first[batch]], normalized[trials.second[batch]])
        )
    return np.concatenate(scores)
