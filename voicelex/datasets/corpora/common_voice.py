"""Common Voice: home recordings in many languages, with self-reported age bands."""

from pathlib import Path

from voicelex.datasets.classes import encode_language
from voicelex.datasets.corpora.clip_tables import ClipRow, read_clip_table
from voicelex.datasets.labels import Dataset

AGE_BAND_MIDPOINTS = {"teens": 17.0} | {f"{decade}s": decade + 5.0 for decade in range(20, 100, 10)}


def read_common_voice(directory: Path) -> Dataset:
    """Read the corpus, with the midpoint of each speaker's age band and the language of each clip."""
    return read_clip_table(
        directory,
        parse_speaker_labels=_parse_age_band,
        parse_clip_labels=lambda row: encode_language(row["language"]),
    )


def _parse_age_band(row: ClipRow) -> dict[str, float]:
    return {"age": AGE_BAND_MIDPOINTS[row["age_band"]]} if row["age_band"] else {}
