"""The tables of corpora with embedded audio: Parquet shards, WebDataset tar files and `datasets` objects."""

import copy
import os
import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

from voicelex.errors import AudioError, DataError
from voicelex.manifests.audio_columns import find_default_audio_column
from voicelex.manifests.formats.urls import UrlReader
from voicelex.manifests.formats.webdataset import is_tar_file, read_tar_rows
from voicelex.manifests.limits import parse_json
from voicelex.manifests.options import ManifestOptions
from voicelex.manifests.schema import Table
from voicelex.manifests.table_sample import has_audio_data
from voicelex.manifests.tables import Row, import_parquet, read_parquet_rows

_MEDIA_FEATURE_TYPES = ("Audio", "Image", "Video")
_SHARD_REFERENCE = re.compile(r"(?P<shard>.+)#(?P<row_number>[1-9]\d{0,17})(#(?P<column>[^#]+))?")


def create_shard_table(path: Path) -> Table:
    """Return the table in a tar or Parquet file."""
    read_rows = read_tar_rows if is_tar_file(path) else _read_parquet_shard
    return Table(path, lambda: enumerate(read_rows(path), 1))


def create_dataset_table(dataset: Any, options: ManifestOptions) -> Table:
    """Return the table of a `datasets` object.

    The dataset has no path, so it is named by a checksum of its first row. A resumed annotation run
    can then tell one dataset from another.
    """
    if isinstance(dataset, Mapping):
        raise DataError(f"this dataset has the splits {', '.join(dataset)}. Give one, as dataset['train'].")
    first_row = next(_read_dataset_rows(dataset), {})
    audio_column = find_default_audio_column(first_row)
    checksum = zlib.crc32(repr(first_row[audio_column] if audio_column else first_row).encode())
    return Table(
        path=Path(f"dataset-{checksum:08x}"),
        read_rows=lambda: enumerate(_read_dataset_rows(dataset), 1),
        is_stream=True,
        read_url=UrlReader(allow_remote=bool(options.get("allow_remote"))).read_url,
    )


def resolve_audio_reference(name: str) -> Any:
    """Return the audio that the `audio` cell of an annotation file refers to.

    "shard#n" gives the audio embedded in row n of that shard, counted from 1, and "shard#n#column" that of
    one of several audio columns. Any other `name` is a path, and is returned unchanged.
    """
    match = _SHARD_REFERENCE.fullmatch(name)
    if match is None or os.path.exists(name) or not os.path.isfile(match["shard"]):
        return name
    shard_path = Path(match["shard"])
    row_index = int(match["row_number"]) - 1
    rows: Iterator[Row]
    if is_tar_file(shard_path):
        rows = islice(read_tar_rows(shard_path), row_index, None)
    else:
        rows = read_parquet_rows(shard_path, first_row=row_index)
    row = next(rows, {})
    audio = row.get(match["column"] or find_default_audio_column(row) or "audio")
    if not has_audio_data(audio):
        raise AudioError(f"{shard_path} no longer has audio in row {match['row_number']}.")
    return audio


def _read_parquet_shard(path: Path) -> Iterator[Row]:
    """Yield the rows of a Parquet file, with the `ClassLabel` indices of `datasets` replaced by names."""
    rows = read_parquet_rows(path)
    # Reading a row before the schema makes an invalid file raise a DataError.
    first_row = next(rows, None)
    if first_row is None:
        return
    metadata = import_parquet().read_schema(path).metadata or {}
    class_names = {}
    with suppress(KeyError, TypeError, ValueError, AttributeError):  # not written by `datasets`
        for column, feature in parse_json(metadata[b"huggingface"])["info"]["features"].items():
            if isinstance(feature, dict) and isinstance(feature.get("names"), list) and column in first_row:
                class_names[column] = feature["names"]
    yield from _decode_rows(chain([first_row], rows), class_names)


def _read_dataset_rows(dataset: Any) -> Iterator[Row]:
    """Yield the rows of a `datasets` object, with class names in place of indices.

    Audio stays encoded, so `datasets` needs no decoder and a corrupt clip affects only its own row.
    """
    features = dict(dataset.features or {})
    for column, feature in features.items():
        if type(feature).__name__ in _MEDIA_FEATURE_TYPES:
            dataset = dataset.cast_column(column, type(feature)(decode=False))
    class_names = {column: feature.names for column, feature in features.items() if hasattr(feature, "names")}
    dataset = dataset.with_format(None)  # a copy
    if hasattr(dataset, "_ex_iterable"):  # a stream
        dataset._ex_iterable = _tolerate_codec_errors(dataset._ex_iterable)
        dataset.info.features = _tolerate_codec_errors(dataset.features)
    yield from _decode_rows(dataset, class_names)


def _tolerate_codec_errors(node: Any) -> Any:
    """Copy a stream's pipeline or features, so that audio which they cannot convert is passed on unchanged.

    `filter` and `map` decode every clip for the user's function, and `datasets` has no public setting
    that reaches those stages afterwards. A stream also needs torchcodec merely to wrap a path in a cell.
    """
    node_type = type(node).__name__
    if node_type in _MEDIA_FEATURE_TYPES:
        feature = copy.copy(node)
        feature.encode_example = partial(_convert_or_keep, node.encode_example)
        feature.decode_example = partial(_convert_or_keep, node.decode_example)
        return feature
    if node_type == "Features":
        return type(node)({name: _tolerate_codec_errors(feature) for name, feature in node.items()})
    if isinstance(node, list):
        return list(map(_tolerate_codec_errors, node))
    if node_type.endswith("ExamplesIterable"):
        node = copy.copy(node)
        vars(node).update({name: _tolerate_codec_errors(value) for name, value in vars(node).items()})
    return node


def _convert_or_keep(convert: Callable[..., Any], cell: Any, *arguments: Any, **keywords: Any) -> Any:
    try:
        return convert(cell, *arguments, **keywords)
    except ImportError, OSError, RuntimeError, ValueError:
        return {"bytes": None, "path": cell} if isinstance(cell, str) else cell


def _decode_rows(rows: Iterable[Row], class_names: Mapping[str, list[str]]) -> Iterator[Row]:
    """Replace each class index with its name, and add the fields of a `json` column as columns.

    `datasets` puts a WebDataset's sidecar in that column. An index that is out of range becomes None.
    """
    for row in rows:
        decoded_row = dict(row)
        for column, names in class_names.items():
            class_index = row[column]
            is_valid = isinstance(class_index, int) and 0 <= class_index < len(names)
            decoded_row[column] = names[class_index] if is_valid else None
        if isinstance(row.get("json"), Mapping):
            for key, value in decoded_row.pop("json").items():
                decoded_row[f"input_{key}" if key in row or key == "audio" else key] = value
        yield decoded_row
