"""CREMA-D: acted emotion, labeled with what listeners perceived, which often differs from what was acted."""

from pathlib import Path

from voicelex.datasets.corpora.clip_tables import ClipRow, parse_age, read_clip_table
from voicelex.datasets.labels import Dataset


def read_crema_d(directory: Path) -> Dataset:
    """Read the corpus, with each speaker's age and each clip's fraction of votes for each emotion."""
    return read_clip_table(directory, parse_speaker_labels=parse_age, parse_clip_labels=_parse_vote_fractions)


def _parse_vote_fractions(row: ClipRow) -> dict[str, float]:
    votes = {name.removeprefix("votes_"): float(row[name]) for name in row if name.startswith("votes_")}
    total_votes = sum(votes.values())
    return {emotion: count / total_votes for emotion, count in votes.items()}
