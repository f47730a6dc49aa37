"""The Berlin EMO-DB: acted emotion in German, used only for evaluation."""

from dataclasses import replace
from pathlib import Path

from voicelex.datasets.corpora.clip_tables import ClipRow, parse_age, read_clip_table
from voicelex.datasets.labels import Dataset

_ACTED_EMOTIONS = ("angry", "bored", "disgusted", "fearful", "happy", "neutral", "sad")
# From the corpus's own documentation. Some copies of its speaker table give the wrong sex for four of ten.
_FEMALE_SPEAKERS = ("08", "09", "13", "14", "16")


def read_emo_db(directory: Path) -> Dataset:
    """Read the corpus as a test split, with ages and one-hot clip labels named "acted.<emotion>"."""
    dataset = read_clip_table(
        directory, parse_speaker_labels=parse_age, parse_clip_labels=_parse_acted_emotion
    )
    speakers = [
        replace(speaker, split="test", sex=1 if speaker.name in _FEMALE_SPEAKERS else -1)
        for speaker in dataset.speakers
    ]
    return replace(dataset, speakers=speakers)


def _parse_acted_emotion(row: ClipRow) -> dict[str, float]:
    return {f"acted.{emotion}": float(row["acted"] == emotion) for emotion in _ACTED_EMOTIONS}
