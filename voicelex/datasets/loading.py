"""The entry point for reading a user's labeled data, from a table or a LibriSpeech-style directory."""

from collections.abc import Sequence
from pathlib import Path
from typing import Unpack

from voicelex.checkpoint.format import Location
from voicelex.datasets.corpora.libritts import read_libritts
from voicelex.datasets.labels import Dataset
from voicelex.datasets.rating_table import read_rating_table
from voicelex.errors import DataError
from voicelex.manifests.options import ManifestOptions


def read_labeled_dataset(
    data: Location,
    labels: Location | None = None,
    *,
    columns: Sequence[str] | None = None,
    **manifest_options: Unpack[ManifestOptions],
) -> Dataset:
    """Read speakers and their word ratings.

    Args:
        data: A rating table, or a LibriSpeech, LibriTTS or LibriTTS-R directory.
        labels: For a directory, the location of LibriTTS-P's label files. By default they are searched
            for in `data`, its subdirectories and its siblings.
        columns: For a table, the columns that hold ratings. By default they are detected.
        **manifest_options: For a table, the options that settle an ambiguous column.
    """
    path = Path(data)
    if path.is_file():
        return read_rating_table(path, columns, **manifest_options)
    if not path.is_dir():
        raise DataError(f"{path} does not exist. Give a directory of audio or a table.")
    if columns:
        raise DataError(f"columns is {columns!r}, but {path} is a directory. Give a table, or omit columns.")
    label_directory = Path(labels) if labels else _find_label_directory(path)
    return read_libritts([path], label_directory)


def _find_label_directory(audio_directory: Path) -> Path:
    """Return the nearest directory with LibriTTS-P's label files, or `audio_directory` if there is none."""
    label_paths = [
        *audio_directory.glob("df1_en.csv"),
        *audio_directory.glob("*/df1_en.csv"),
        *audio_directory.parent.glob("*/df1_en.csv"),
        *audio_directory.parent.glob("*/data/df1_en.csv"),
    ]
    return label_paths[0].parent if label_paths else audio_directory
