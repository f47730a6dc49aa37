"""The tables of a prepared dataset: a manifest in one of four formats, and the list of rejected segments."""

import csv
import gzip
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import PurePosixPath

from voicelex.corpus.annotation.rows import Row, serialize_row
from voicelex.corpus.annotation.writers import RowFactory, format_csv_cell
from voicelex.corpus.preparation.directory import REJECTED_TABLE_NAME, DatasetDirectory
from voicelex.corpus.preparation.settings import DatasetFormat
from voicelex.manifests.formats.exported_tables import IDENTITY_COLUMNS

# With these leading columns, the table is a manifest of the rejected segments that every command can read.
REJECTED_COLUMNS = (*IDENTITY_COLUMNS, "reason", "value", "text", "error")

_LHOTSE_SUPERVISION_FIELDS = ("text", "language", "speaker")

type _LineConverter = Callable[[RowFactory, DatasetDirectory], Iterator[bytes]]


def write_manifest(
    directory: DatasetDirectory, dataset_format: DatasetFormat, create_rows: RowFactory
) -> None:
    """Write the tables of `dataset_format`, and delete those of any other format.

    Args:
        directory: The output directory.
        dataset_format: The format.
        create_rows: Returns a new iterator over the clips' rows in the audiofolder format.
    """
    converters = _CONVERTERS[dataset_format]
    for name, convert_rows in converters.items():
        with directory.write_table(name) as path, path.open("wb") as file:
            lines = convert_rows(create_rows, directory)
            if name.endswith(".gz"):
                with gzip.GzipFile(filename="", fileobj=file, mode="wb", mtime=0) as compressed_file:
                    compressed_file.writelines(lines)
            else:
                file.writelines(lines)
    directory.delete_other_tables([*converters, REJECTED_TABLE_NAME])


def write_rejected_table(directory: DatasetDirectory, rows: Iterable[Row]) -> None:
    """Write rejected.csv from rows that have any of `REJECTED_COLUMNS`."""
    with (
        directory.write_table(REJECTED_TABLE_NAME) as path,
        path.open("w", encoding="utf-8", newline="") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(REJECTED_COLUMNS)
        for row in rows:
            writer.writerow([format_csv_cell(row.get(name)) for name in REJECTED_COLUMNS])


def _convert_to_json_lines(create_rows: RowFactory, directory: DatasetDirectory) -> Iterator[bytes]:
    return map(serialize_row, create_rows())


def _convert_to_nemo(create_rows: RowFactory, directory: DatasetDirectory) -> Iterator[bytes]:
    """Convert to NeMo's JSON lines. Its multi-speaker TTS models need `speaker` to be an index from 0."""
    # Sorting by length first puts speaker_10 after speaker_9, so a new speaker gets the next index.
    names = sorted({row["speaker"] for row in create_rows()}, key=lambda name: (len(name), name))
    indices_by_name = {name: index for index, name in enumerate(names)}
    for row in create_rows():
        name = row["speaker"]
        fields = {"audio_filepath": str(directory.path / row.pop("file_name"))}
        yield serialize_row(fields | row | {"speaker": indices_by_name[name], "speaker_name": name})


def _convert_to_lhotse(create_rows: RowFactory, directory: DatasetDirectory) -> Iterator[bytes]:
    """Convert to Lhotse cuts. Each has one supervision, whose `custom` holds the remaining columns."""
    for row in create_rows():
        path = directory.path / row.pop("file_name")
        sample_rate = row.pop("sample_rate")
        duration = row.pop("duration")
        extent = {"id": path.stem, "start": 0.0, "duration": duration, "channel": 0}
        standard_fields = {name: row.pop(name) for name in _LHOTSE_SUPERVISION_FIELDS if name in row}
        supervision = extent | {"recording_id": path.stem} | standard_fields | {"custom": row}
        recording = {
            "id": path.stem,
            "sources": [{"type": "file", "channels": [0], "source": str(path)}],
            "sampling_rate": sample_rate,
            "num_samples": round(duration * sample_rate),
            "duration": duration,
            "channel_ids": [0],
        }
        yield serialize_row(
            extent | {"supervisions": [supervision], "recording": recording, "type": "MonoCut"}
        )


def _convert_to_ljspeech(create_rows: RowFactory, directory: DatasetDirectory) -> Iterator[bytes]:
    """Convert to lines of id|text|normalized_text. The format has no escapes, so the text is adapted."""
    for row in create_rows():
        text = " ".join(row["text"].replace("|", " ").split())
        if text.startswith('"'):  # A CSV reader would take it for a quoted cell, and may swallow later lines.
            text = re.sub(r'(?<!\S)"', "“", text).replace('"', "”")
        yield f"{PurePosixPath(row['file_name']).stem}|{text}|{text}\n".encode()


_CONVERTERS: dict[DatasetFormat, dict[str, _LineConverter]] = {
    "audiofolder": {"metadata.jsonl": _convert_to_json_lines},
    "nemo": {"manifest.json": _convert_to_nemo},
    "lhotse": {"cuts.jsonl.gz": _convert_to_lhotse},
    "ljspeech": {"metadata.csv": _convert_to_ljspeech, "clips.jsonl": _convert_to_json_lines},
}
