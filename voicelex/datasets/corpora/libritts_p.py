"""The reader for LibriTTS-P's speaker prompts, which are one file of word ratings for each annotator."""

from collections.abc import Set
from pathlib import Path
from typing import NamedTuple

import numpy as np

from voicelex.datasets.word_lists import parse_word_intensities
from voicelex.errors import DataError
from voicelex.manifests.tables import read_lines

RATED_WORDS = tuple(
    """adult-like bright calm clear cool cute dark elegant feminine fluent friendly gender-neutral
    halting hard intellectual intense kind light lively masculine mature middle-aged modest muffled
    nasal old powerful raspy reassuring refreshing relaxed sexy sharp sincere soft strict sweet
    tensed thick thin unique weak wild young""".split()
)


class _SpeakerRatings(NamedTuple):
    location: str  # "file:line"
    intensities: np.ndarray  # (44,), in the order of RATED_WORDS


def read_libritts_p(directory: Path, valid_speakers: Set[str] | None = None) -> dict[str, np.ndarray]:
    """Read `df1_en.csv` and its siblings, omitting the speakers in `excluded_spk_list.txt`.

    Args:
        directory: The directory of the label files.
        valid_speakers: If given, a rating for any other speaker id raises a DataError.

    Returns:
        For each speaker id, intensities of shape (annotators, 44) in the order of `RATED_WORDS`.
    """
    paths = sorted(directory.glob("df*_en.csv"))
    if not paths:
        raise DataError(f"{directory} has no df1_en.csv. Give the directory of LibriTTS-P's label files.")
    ratings_by_file = {path: _read_annotator_file(path) for path in paths}
    location_by_speaker: dict[str, str] = {}
    for ratings in ratings_by_file.values():
        location_by_speaker |= {speaker: row.location for speaker, row in ratings.items()}

    for path, ratings in ratings_by_file.items():
        if missing_speakers := location_by_speaker.keys() - ratings.keys():
            speaker = min(missing_speakers)
            raise DataError(f"{location_by_speaker[speaker]}: speaker {speaker} has no line in {path.name}.")
    if valid_speakers is not None and (unknown_speakers := location_by_speaker.keys() - valid_speakers):
        speaker = min(unknown_speakers)
        raise DataError(
            f"{location_by_speaker[speaker]}: unknown speaker {speaker}, who has no audio and is not in "
            "SPEAKERS.TXT."
        )

    exclusion_path = directory / "excluded_spk_list.txt"
    excluded_speakers = {line for _, line in read_lines(exclusion_path)} if exclusion_path.exists() else set()
    return {
        speaker: np.stack([ratings[speaker].intensities for ratings in ratings_by_file.values()])
        for speaker in sorted(location_by_speaker.keys() - excluded_speakers)
    }


def _read_annotator_file(path: Path) -> dict[str, _SpeakerRatings]:
    """Parse lines such as `19|very calm,raspy`. A word that a line omits has intensity 0."""
    ratings: dict[str, _SpeakerRatings] = {}
    for line_number, line in read_lines(path):
        if not line.strip(",;|\t "):
            continue
        location = f"{path}:{line_number}"
        speaker, separator, word_list = (text.strip(' "') for text in line.partition("|"))
        intensities = parse_word_intensities(word_list)
        if not separator or not speaker or not intensities:
            raise DataError(f"{location}: expected 'id|very calm,raspy', got {line[:60]!r}.")
        if unknown_words := intensities.keys() - set(RATED_WORDS):
            raise DataError(
                f"{location}: {min(unknown_words)!r} is not a LibriTTS-P word. For new words, use a table."
            )
        if speaker in ratings:
            raise DataError(
                f"{location}: speaker {speaker} was already labeled at {ratings[speaker].location}."
            )
        values = np.array([intensities.get(word, 0.0) for word in RATED_WORDS])
        ratings[speaker] = _SpeakerRatings(location, values)
    return ratings
