"""The Speech Accent Archive: one paragraph read by speakers of known age and origin, used only for tests."""

from pathlib import Path

from voicelex.datasets.classes import encode_accent
from voicelex.datasets.labels import Dataset
from voicelex.datasets.sources import SourceRow, read_source_dataset

SPEECH_ACCENT_ARCHIVE = "test-speech-accent-archive"

# The column `accent` has a native speaker's birthplace, or "L1:" and a first language.
_SOUTH_ASIAN_LANGUAGES = (
    "bengali chittagonian gujarati hindi hindko kannada konkani malayalam marathi nepali newari oriya "
    "punjabi sindhi sinhala sylheti tamil urdu"
).split()
_ACCENTS_BY_ORIGIN = {
    "native:india": "indian",
    "native:pakistan": "indian",
    "native:virginia": "american",
    "native:isle of man": "england",
    "L1:irish": "irish",
} | {f"L1:{language}": "indian" for language in _SOUTH_ASIAN_LANGUAGES}
_SYNTHESIZED_ORIGIN = "L1:synthesized"


def read_speech_accent_archive(sources_directory: Path) -> Dataset:
    """Read the source, with each speaker's age and accent class. Its synthesized voices get no labels."""
    return read_source_dataset(sources_directory, SPEECH_ACCENT_ARCHIVE, parse_speaker_labels=_parse_labels)


def _parse_labels(row: SourceRow) -> dict[str, float]:
    origin = row["accent"]
    if origin == _SYNTHESIZED_ORIGIN:
        return {}
    return {"age": float(row["age"])} | encode_accent(_ACCENTS_BY_ORIGIN.get(origin, origin))
