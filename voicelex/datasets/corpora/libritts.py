"""LibriSpeech, LibriTTS and LibriTTS-R, which have the same speakers, with LibriTTS-P's ratings."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from voicelex.datasets.corpora.libritts_p import RATED_WORDS, read_libritts_p
from voicelex.datasets.labels import SPLITS, Dataset, Label, LabeledSpeaker, Split, get_word_label
from voicelex.errors import DataError
from voicelex.heads.outputs import SEXES
from voicelex.manifests.directories import find_audio_files
from voicelex.manifests.tables import read_lines

logger = logging.getLogger(__name__)

CORPUS = "libritts"

_SUBSET_NAME = re.compile(r"(train|dev|test)-(clean|other)(-\d+)?")
_SPEAKER_ID_PREFIX = re.compile(r"(\d+)[-_]")
_SPEAKER_LIST_GLOB = "SPEAKERS.[Tt][Xx][Tt]"
_WORD_LABELS = tuple(map(get_word_label, RATED_WORDS))


class _SpeakerMetadata(NamedTuple):
    sex: int
    split: Split | None


def read_libritts(audio_directories: Sequence[Path], label_directory: Path) -> Dataset:
    """Read the speakers that have both audio and ratings.

    The labels also include the ratings of training-split speakers whose audio is absent.

    Args:
        audio_directories: Directories of audio files whose names start with a speaker id.
        label_directory: The directory of LibriTTS-P's label files, or a clone of its repository.
    """
    if (label_directory / "data" / "df1_en.csv").exists():
        label_directory = label_directory / "data"
    metadata = _read_speaker_metadata(audio_directories[0])
    clips_by_speaker = _find_clips_by_speaker(audio_directories)
    # Without SPEAKERS.TXT, an id that has no audio cannot be told from an invalid one.
    valid_speakers = metadata.keys() | clips_by_speaker.keys() if metadata else None
    ratings = read_libritts_p(label_directory, valid_speakers)
    if ratings.keys().isdisjoint(clips_by_speaker):
        raise DataError(
            f"none of the {len(ratings)} speakers in {label_directory / 'df1_en.csv'} has audio in "
            f"{audio_directories[0]}. File names must start with the speaker's id, as in 19-198-0001.flac."
        )
    if unrated := sorted(clips_by_speaker.keys() - ratings.keys()):
        logger.info("%d speakers have audio but no labels: %s", len(unrated), ", ".join(unrated[:20]))

    speakers = []
    for name, paths in clips_by_speaker.items():
        if name in ratings:
            sex, split = metadata.get(name) or _infer_speaker_metadata(paths[0], ratings[name])
            speakers.append(
                LabeledSpeaker(corpus=CORPUS, name=name, clips=tuple(paths), sex=sex, split=split)
            )
    labels: list[Label] = []
    for name, intensities in ratings.items():
        is_training_speaker = name in metadata and metadata[name].split == "train"
        if name in clips_by_speaker or is_training_speaker:
            labels += _create_labels(name, intensities)
    return Dataset(speakers, labels, RATED_WORDS)


def _find_clips_by_speaker(directories: Sequence[Path]) -> dict[str, list[Path]]:
    clips_by_speaker = defaultdict(list)
    for directory in directories:
        for path in find_audio_files(directory):
            if match := _SPEAKER_ID_PREFIX.match(path.name):
                clips_by_speaker[match[1]].append(path)
    return dict(clips_by_speaker)


def _read_speaker_metadata(directory: Path) -> dict[str, _SpeakerMetadata]:
    """Read each speaker's sex and official split from any SPEAKERS.TXT within one level of `directory`."""
    paths = [
        *directory.parent.glob(_SPEAKER_LIST_GLOB),
        *directory.glob(f"*/{_SPEAKER_LIST_GLOB}"),
        *directory.glob(_SPEAKER_LIST_GLOB),
    ]
    metadata = {}
    for path in paths:
        for line_number, line in read_lines(path):
            if line.startswith(";"):
                continue
            cells = [cell.strip().casefold() for cell in line.split("|")]
            subset = _SUBSET_NAME.fullmatch(cells[2]) if len(cells) > 2 else None
            if not subset:
                raise DataError(
                    f"{path}:{line_number}: expected 'id | sex | subset | ...', got {line[:60]!r}."
                )
            speaker, sex = cells[:2]
            metadata[speaker] = _SpeakerMetadata(SEXES.get(sex, 0), SPLITS[subset[1]])
    return metadata


def _infer_speaker_metadata(clip_path: Path, intensities: np.ndarray) -> _SpeakerMetadata:
    """Infer the sex from the (raters, words) `intensities`, and the split from a directory name."""
    feminine = intensities[:, RATED_WORDS.index("feminine")]
    masculine = intensities[:, RATED_WORDS.index("masculine")]
    sex = int(np.sign((feminine - masculine).sum()))
    for name in clip_path.resolve().parts:
        if subset := _SUBSET_NAME.fullmatch(name):
            return _SpeakerMetadata(sex, SPLITS[subset[1]])
    return _SpeakerMetadata(sex, None)


def _create_labels(speaker: str, intensities: np.ndarray) -> Iterator[Label]:
    """Yield a speaker-level label for each element of the (raters, words) `intensities`."""
    for rater_number, values in enumerate(intensities.tolist(), 1):
        rater = str(rater_number)
        for axis, value in zip(_WORD_LABELS, values, strict=True):
            yield Label(corpus=CORPUS, speaker=speaker, clip_index=None, axis=axis, value=value, rater=rater)
