"""The English Common Voice sources, whose speakers may also be in the data bundle's Common Voice."""

from pathlib import Path

from voicelex.datasets.classes import encode_accent, encode_language
from voicelex.datasets.corpora.common_voice import AGE_BAND_MIDPOINTS
from voicelex.datasets.labels import Dataset, Label, LabeledSpeaker
from voicelex.datasets.sources import SourceRow, read_source_dataset, read_source_index
from voicelex.heads.outputs import SEXES

COMMON_VOICE_EN = "common-voice-en"
COMMON_VOICE_2017 = "common-voice-2017"

_UNKNOWN_ACCENTS = ("", "mixed")


def read_common_voice_en(sources_directory: Path) -> Dataset:
    """Read the source "common-voice-en", with each speaker's accent, language and age."""
    return read_source_dataset(sources_directory, COMMON_VOICE_EN, parse_speaker_labels=_parse_labels)


def read_bundle_aliases(sources_directory: Path) -> dict[str, str]:
    """Map each speaker of "common-voice-en" who is known to be in the data bundle to their name there."""
    rows = read_source_index(sources_directory, COMMON_VOICE_EN)
    return {row["speaker"]: row["same_as"] for row in rows if row["same_as"]}


def read_common_voice_2017(sources_directory: Path) -> Dataset:
    """Read the source "common-voice-2017", with one speaker for each clip.

    The source has no speaker ids, so it cannot be split by speaker. Every clip has the split "train".
    """
    speakers = []
    labels = []
    for row in read_source_index(sources_directory, COMMON_VOICE_2017):
        path = Path(row["audio_blob"])
        speakers.append(
            LabeledSpeaker(
                corpus=COMMON_VOICE_2017,
                name=path.name,
                clips=(path,),
                sex=SEXES.get(row["sex"], 0),
                split="train",
            )
        )
        labels += [
            Label(corpus=COMMON_VOICE_2017, speaker=path.name, clip_index=None, axis=axis, value=value)
            for axis, value in _parse_labels(row).items()
        ]
    return Dataset(speakers, labels)


def _parse_labels(row: SourceRow) -> dict[str, float]:
    labels = encode_language("en")
    if row["age"]:
        labels["age"] = AGE_BAND_MIDPOINTS[row["age"]]
    if row.get("accent", "") not in _UNKNOWN_ACCENTS:
        labels |= encode_accent(row["accent"])
    return labels
