"""The Perceptual Voice Qualities Database: clinicians' mean ratings of healthy and disordered voices."""

from pathlib import Path

from voicelex.datasets.corpora.clip_tables import ClipRow, parse_age, read_clip_table
from voicelex.datasets.labels import Dataset

# For each axis, its column and the maximum of its scale. Only the GRBAS scale rates asthenia (weakness).
_RATING_SCALES = {
    "breathy": ("capev_breathiness", 100),
    "rough": ("capev_roughness", 100),
    "strained": ("capev_strain", 100),
    "asthenic": ("grbas_asthenia", 3),
    "hoarse": ("capev_severity", 100),
}


def read_pvqd(directory: Path) -> Dataset:
    """Read the corpus, with each speaker's age and five voice qualities scaled to [0, 1]."""
    return read_clip_table(directory, parse_speaker_labels=_parse_speaker_labels)


def _parse_speaker_labels(row: ClipRow) -> dict[str, float]:
    ratings = {}
    for axis, (column, max_rating) in _RATING_SCALES.items():
        if row[column]:
            ratings[axis] = float(row[column]) / max_rating
    return ratings | parse_age(row)
