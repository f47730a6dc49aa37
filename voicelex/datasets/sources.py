"""The sources directory: corpora that are too large for the data bundle, unpacked from manifests.

Each source is a subdirectory with an `index.tsv`. A cell in a column named `*_blob` is the name of a file in
that subdirectory, without a suffix.
"""

import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from voicelex.datasets.corpora.clip_tables import create_labels
from voicelex.datasets.labels import Dataset, LabeledSpeaker
from voicelex.errors import DataError
from voicelex.heads.outputs import SEXES
from voicelex.manifests.tables import read_table_rows

SOURCE_FOLD_COUNT = 6
HELD_OUT_FOLD = 0  # Nothing that ships is fitted on the speakers of this fold.

type SourceRow = Mapping[str, str]
type SourceLabelParser = Callable[[SourceRow], Mapping[str, float]]


def read_source_index(sources_directory: Path, name: str) -> list[SourceRow]:
    """Return the rows of the source `name`, with each non-empty `*_blob` cell expanded to its file's path.

    Raises:
        DataError: If `sources_directory` lacks that source.
    """
    directory = sources_directory / name
    index_path = directory / "index.tsv"
    if not index_path.is_file():
        raise DataError(f"{index_path} does not exist. Unpack the source {name!r} into {sources_directory}.")
    rows: list[SourceRow] = []
    for _, row in read_table_rows(index_path, ["repository"]):
        paths = {key: str(directory / cell) for key, cell in row.items() if key.endswith("_blob") and cell}
        rows.append(row | paths)
    return rows


def read_source_dataset(
    sources_directory: Path,
    name: str,
    parse_clip_labels: SourceLabelParser | None = None,
    *,
    parse_speaker_labels: SourceLabelParser | None = None,
) -> Dataset:
    """Read a source that has one row for each clip, with the columns `audio_blob` and `speaker`.

    Args:
        sources_directory: The directory of unpacked sources.
        name: The source, which becomes the corpus name. If it starts with "test-", it is for evaluation
            only, and all its speakers get the split "test".
        parse_clip_labels: Returns a clip's labels by axis, given its row.
        parse_speaker_labels: Returns a speaker's labels by axis, given the speaker's first row.
    """
    rows_by_speaker = defaultdict(list)
    for row in read_source_index(sources_directory, name):
        rows_by_speaker[row["speaker"]].append(row)

    speakers = []
    labels = []
    for speaker_name, rows in rows_by_speaker.items():
        speaker = LabeledSpeaker(
            corpus=name,
            name=speaker_name,
            clips=tuple(Path(row["audio_blob"]) for row in rows),
            sex=SEXES.get(rows[0].get("sex", ""), 0),
            split="test" if name.startswith("test-") else None,
            site=rows[0].get("corpus", ""),
        )
        speakers.append(speaker)
        labels += create_labels(speaker, rows, parse_speaker_labels, parse_clip_labels)
    return Dataset(speakers, labels)


def split_source_folds(speakers: Iterable[LabeledSpeaker]) -> list[list[LabeledSpeaker]]:
    """Divide `speakers` evenly into `SOURCE_FOLD_COUNT` folds, in an order seeded by their names."""
    shuffled = sorted(speakers, key=lambda speaker: zlib.crc32(speaker.name.encode()))
    return [shuffled[fold_index::SOURCE_FOLD_COUNT] for fold_index in range(SOURCE_FOLD_COUNT)]
