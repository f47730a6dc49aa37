"""The shared reader for corpora with a `clips.tsv`, in which an empty cell is a missing label."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from voicelex.datasets.labels import Dataset, Label, LabeledSpeaker
from voicelex.heads.outputs import SEXES
from voicelex.manifests.tables import read_table_rows

type ClipRow = Mapping[str, str]
type LabelParser = Callable[[ClipRow], Mapping[str, float]]


def read_clip_table(
    directory: Path, *, parse_speaker_labels: LabelParser, parse_clip_labels: LabelParser | None = None
) -> Dataset:
    """Read `directory/clips.tsv`, which has one row for each clip.

    Args:
        directory: The corpus directory. Its name becomes the corpus name.
        parse_speaker_labels: Returns a speaker's labels by axis, given the speaker's first row.
        parse_clip_labels: Returns a clip's labels by axis, given its row.
    """
    rows_by_speaker = defaultdict(list)
    for _, row in read_table_rows(directory / "clips.tsv", ["audio"]):
        rows_by_speaker[row["speaker"]].append(row)

    corpus = directory.name
    speakers = []
    labels = []
    for name, rows in rows_by_speaker.items():
        speaker = LabeledSpeaker(
            corpus=corpus,
            name=name,
            clips=tuple(directory / row["audio"] for row in rows),
            sex=SEXES.get(rows[0]["sex"], 0),
            site=rows[0].get("site", ""),
        )
        speakers.append(speaker)
        labels += create_labels(speaker, rows, parse_speaker_labels, parse_clip_labels)
    return Dataset(speakers, labels)


def create_labels[Row](
    speaker: LabeledSpeaker,
    rows: Sequence[Row],
    parse_speaker_labels: Callable[[Row], Mapping[str, float]] | None,
    parse_clip_labels: Callable[[Row], Mapping[str, float]] | None,
) -> list[Label]:
    """Return the labels of `speaker`, from its first row, and then those of each row's clip."""
    values_by_clip: dict[int | None, Mapping[str, float]] = {}
    if parse_speaker_labels is not None:
        values_by_clip[None] = parse_speaker_labels(rows[0])
    if parse_clip_labels is not None:
        values_by_clip.update(enumerate(map(parse_clip_labels, rows)))
    return [
        Label(corpus=speaker.corpus, speaker=speaker.name, clip_index=clip_index, axis=axis, value=value)
        for clip_index, values in values_by_clip.items()
        for axis, value in values.items()
    ]


def parse_age(row: ClipRow) -> dict[str, float]:
    """Return the label "age", in years, or no label if the row's age is empty."""
    return {"age": float(row["age"])} if row["age"] else {}
