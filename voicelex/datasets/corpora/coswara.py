"""Coswara: people counting aloud on their phones, with self-reported ages in years."""

from pathlib import Path

from voicelex.datasets.labels import Dataset
from voicelex.datasets.sources import SourceRow, read_source_dataset

COSWARA = "coswara"

# One speaker reports an age of 2, and all others at least 18. That label is treated as an entry error.
_MIN_PLAUSIBLE_AGE = 5


def read_coswara(sources_directory: Path) -> Dataset:
    """Read the source "coswara", with the speaker-level label "age"."""
    return read_source_dataset(sources_directory, COSWARA, parse_speaker_labels=_parse_plausible_age)


def _parse_plausible_age(row: SourceRow) -> dict[str, float]:
    age = float(row["age"] or 0)
    return {"age": age} if age >= _MIN_PLAUSIBLE_AGE else {}
