"""speechocean762: children and adults who are learning English, with their ages."""

from pathlib import Path

from voicelex.datasets.labels import Dataset, Label, LabeledSpeaker
from voicelex.heads.outputs import SEXES
from voicelex.manifests.directories import find_audio_files
from voicelex.manifests.tables import read_table_rows


def read_speechocean(directory: Path) -> Dataset:
    """Read the corpus from `speakers.tsv` and one subdirectory of clips for each speaker."""
    rows = {row["speaker"]: row for _, row in read_table_rows(directory / "speakers.tsv", ["speaker"])}
    speakers = [
        LabeledSpeaker(
            corpus=directory.name,
            name=name,
            clips=tuple(find_audio_files(directory / name)),
            sex=SEXES[rows[name]["sex"]],
        )
        for name in sorted(rows)
    ]
    labels = [
        Label(corpus=directory.name, speaker=name, clip_index=None, axis="age", value=float(row["age"]))
        for name, row in rows.items()
    ]
    return Dataset(speakers, labels)
