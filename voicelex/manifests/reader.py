"""`read_corpus`, which detects the format of a corpus and lists its clips."""

import glob
import logging
import os
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, Unpack

from voicelex.audio.constants import AUDIO_SUFFIXES
from voicelex.audio.source import Clip, format_path
from voicelex.errors import DataError
from voicelex.manifests.audio_columns import AUDIO_COLUMNS
from voicelex.manifests.directories import PathPredicate, find_audio_files
from voicelex.manifests.entries import Manifest, ManifestEntry
from voicelex.manifests.formats.kaldi import open_kaldi
from voicelex.manifests.formats.lhotse import LHOTSE_KEYS, open_lhotse
from voicelex.manifests.formats.pipe_lists import is_pipe_list, open_pipe_list
from voicelex.manifests.formats.rttm import open_rttm
from voicelex.manifests.formats.webdataset import TAR_SUFFIXES, is_tar_file
from voicelex.manifests.options import ManifestOptions, validate_options
from voicelex.manifests.schema import create_file_table, open_table
from voicelex.manifests.shards import create_dataset_table, create_shard_table
from voicelex.manifests.speaker_columns import (
    DirectoryLayout,
    assign_speaker_by_column,
    assign_speaker_by_level,
)
from voicelex.manifests.tables import is_json_file, normalize_column_name, read_json_objects

logger = logging.getLogger(__name__)

# A path, a glob, a list of those, or a `datasets.Dataset` or `IterableDataset`.
type CorpusSource = Any

# An audiofolder may have these at any depth.
_METADATA_FILE_NAMES = ("metadata.csv", "metadata.jsonl", "metadata.parquet")
# These are recognized only at the top level of an input directory.
_MANIFEST_FILE_NAMES = (
    "wav.scp",
    "validated.tsv",
    "cuts.jsonl.gz",
    "cuts.json.gz",
    "supervisions.jsonl.gz",
    "supervisions.json.gz",
    "recordings.jsonl.gz",
    "recordings.json.gz",
)
_SHARD_SUFFIXES = (".parquet", *TAR_SUFFIXES)


class Corpus:
    """The entries of a corpus, read lazily by each iteration, in the order of its manifests or file names.

    The schema of each manifest is resolved when it is first reached. Each distinct schema is logged once.

    Args:
        source: As for `read_corpus`.
        options: The validated options of `read_corpus`.
        is_excluded: Returns whether a search of a directory skips a file or a subdirectory.

    Attributes:
        skipped_file_counts: The number of files in searched directories that are not audio, by suffix. It
            is complete after an iteration has finished.
    """

    def __init__(
        self, source: CorpusSource, options: ManifestOptions, is_excluded: PathPredicate | None = None
    ) -> None:
        self.skipped_file_counts: Counter[str] = Counter()
        self._source = source
        self._options = options
        self._is_excluded = is_excluded
        self._paths = resolve_source_paths(source)
        # Several paths, as from a shell's expansion of "corpus/*", are rooted at their common directory.
        directories = [path if path.is_dir() else path.parent for path in self._paths]
        self._root = Path(os.path.commonpath(directories or [Path.cwd()]))
        self._layout = DirectoryLayout(self._root)
        self._manifests: dict[str, Manifest] = {}
        self._logged_descriptions: set[str] = set()

    def __iter__(self) -> Iterator[ManifestEntry]:
        skipped_counts: Counter[str] = Counter()
        entries: Iterator[ManifestEntry]
        if self._paths:
            paths = chain.from_iterable(
                _expand_directory(path, skipped_counts, self._is_excluded) for path in self._paths
            )
            entries = chain.from_iterable(map(self._read_file, paths))
        else:
            entries = self._read_manifest("the dataset", self._open_dataset)

        speaker = self._options.get("speaker")
        for entry in entries:
            yield assign_speaker_by_level(entry, speaker, self._root) if isinstance(speaker, int) else entry
        self.skipped_file_counts = skipped_counts

    def _read_file(self, path: Path) -> Iterator[ManifestEntry]:
        if path.suffix.lower() not in AUDIO_SUFFIXES:
            return self._read_manifest(str(path), partial(_open_manifest, path, self._options))
        entry = ManifestEntry(
            clip=Clip(str(path)),
            columns={},
            speaker=self._layout.infer_speaker(path),
            speaker_source="directory and file names",
        )
        return _apply_speaker_column(iter([entry]), self._options)

    def _open_dataset(self) -> Manifest:
        return open_table(create_dataset_table(self._source, self._options), self._options)

    def _read_manifest(self, name: str, open_manifest: Callable[[], Manifest]) -> Iterator[ManifestEntry]:
        if name not in self._manifests:
            self._manifests[name] = open_manifest()
        manifest = self._manifests[name]
        if manifest.description not in self._logged_descriptions:
            self._logged_descriptions.add(manifest.description)
            logger.info("Reading %s: %s.", format_path(name), manifest.description)
        return manifest.read_entries()


def read_corpus(source: CorpusSource, **options: Unpack[ManifestOptions]) -> Corpus:
    """Return the corpus that `source` lists.

    Args:
        source: Directories, audio files, manifests or shards, or a `datasets` object.
        **options: Settle what is otherwise inferred from each manifest. Iterating over an ambiguous one
            raises a `DataError` that names the option.
    """
    validate_options(options)
    return Corpus(source, options)


def resolve_source_paths(source: CorpusSource) -> list[Path]:
    """Expand `source` to absolute paths, without duplicates or paths inside another of them.

    A `datasets` object gives an empty list.
    """
    if type(source).__module__.startswith("datasets."):
        return []
    patterns = source if isinstance(source, list | tuple) else [source]
    if not patterns or not all(isinstance(pattern, str | os.PathLike) for pattern in patterns):
        raise DataError(f"source is {source!r:.60}; expected a path, a glob, a list of those or a dataset.")
    paths: list[Path] = []
    for pattern in map(os.path.abspath, patterns):
        matches = [pattern] if os.path.exists(pattern) else sorted(glob.glob(pattern, recursive=True))
        if not matches:
            raise DataError(f"{pattern} does not exist. Give a directory of audio, a manifest or shards.")
        paths += map(Path, matches)
    path_set = set(paths)
    return [path for path in dict.fromkeys(paths) if path_set.isdisjoint(path.parents)]


def has_embedded_audio(source: CorpusSource) -> bool:
    """Return whether `source` may contain the audio itself, so that listing its clips reads all of it."""
    paths = resolve_source_paths(source)
    if not paths:
        return True
    return any(
        path.name.lower().endswith(_SHARD_SUFFIXES) and path.name not in _METADATA_FILE_NAMES
        for path in paths
    )


def _expand_directory(
    path: Path, skipped_counts: Counter[str], is_excluded: PathPredicate | None
) -> Iterator[Path]:
    """Yield a directory's manifest if it has one, and otherwise its audio files. A file yields itself."""
    if not path.is_dir():
        yield path
        return
    for name in (*_METADATA_FILE_NAMES, *_MANIFEST_FILE_NAMES):
        if (path / name).is_file():
            yield path / name
            return

    has_audio = False
    for file_path in find_audio_files(
        path, manifest_names=_METADATA_FILE_NAMES, skipped_counts=skipped_counts, is_excluded=is_excluded
    ):
        has_audio = True
        yield file_path
    if has_audio:
        return
    for file_path in path.rglob("*"):
        if file_path.name.endswith(_SHARD_SUFFIXES):
            raise DataError(
                f"{path} contains no audio files. For its shards, give a glob: '{file_path.with_stem('*')}'."
            )


def _open_manifest(path: Path, options: ManifestOptions) -> Manifest:
    """Detect the format of a manifest from its name and first line, and resolve its schema."""
    suffix = path.suffix.lower()
    if is_tar_file(path):  # a path in a sidecar is never the audio
        return open_table(create_shard_table(path), {**options, "audio_column": "audio"})
    if suffix == ".parquet":
        return open_table(create_shard_table(path), options)
    if path.name == "wav.scp":
        manifest = open_kaldi(path.parent, options)
    elif path.name.lower().endswith((".rttm", ".rttm.gz")):
        manifest = open_rttm(path, options)
    elif is_json_file(path) and _is_lhotse_manifest(path) and not options.get("audio_column"):
        manifest = open_lhotse(path, options)
    elif not is_json_file(path) and suffix != ".xlsx" and is_pipe_list(path, options):
        return open_pipe_list(path, options)
    else:
        return open_table(create_file_table(path, options), options)
    return manifest._replace(read_entries=lambda: _apply_speaker_column(manifest.read_entries(), options))


def _is_lhotse_manifest(path: Path) -> bool:
    _, first_object = next(read_json_objects(path), (0, {}))
    keys = set(map(normalize_column_name, first_object))
    return not keys.isdisjoint(LHOTSE_KEYS) and keys.isdisjoint(AUDIO_COLUMNS)


def _apply_speaker_column(
    entries: Iterator[ManifestEntry], options: ManifestOptions
) -> Iterator[ManifestEntry]:
    """Apply the option `speaker` to the entries of a format that has no `TableSchema`."""
    column = options.get("speaker")
    return (
        (assign_speaker_by_column(entry, column) for entry in entries) if isinstance(column, str) else entries
    )
