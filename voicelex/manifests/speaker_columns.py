"""Assignment of speakers to clips, from the directory layout or from a column that the user names."""

import functools
import os
import re
from pathlib import Path
from typing import Any

from voicelex.audio.source import format_path
from voicelex.errors import DataError
from voicelex.manifests.entries import ManifestEntry, is_empty
from voicelex.manifests.tables import normalize_column_name

# Normalized column names, in order of priority.
SPEAKER_COLUMNS = tuple("speaker speaker_id spk spk_id client_id speaker_name speakerid spkid".split())

_SPLIT_DIRECTORY = re.compile(
    r"(train(ing)?|test|dev|val(id(ation)?)?|eval)([-_](clean|other)([-_]\d+)?)?", re.IGNORECASE
)
# Directories that group files by something other than speaker or split.
_CONTAINER_DIRECTORY = re.compile(
    r"data|clips|wav(s|e|es|\d+.*)?|audios?|aac|mp3|flac|ogg|opus|m4a|recordings|dr\d|[a-z]{2}[-_]b\d+",
    re.IGNORECASE,
)
_LANGUAGE_CODE = re.compile(r"[a-z]{2,3}(-[A-Za-z]+)?")
_EMILIA_FILE_NAME = re.compile(r"([A-Z]{2}_B\d+_S\d+)_W\d+")
_SPEAKER_DIRECTORY = re.compile(r"id\d{5}|(speaker|spk)[-_ ]?\d+", re.IGNORECASE)  # VoxCeleb and others


class DirectoryLayout:
    """Infers speakers from the names of the directories and files below `root`."""

    def __init__(self, root: Path) -> None:
        self._root = root
        # Cached for each instance, since a directory can change between two reads of a corpus.
        self._contains_splits = functools.lru_cache(64)(_contains_split_directories)

    def infer_speaker(self, path: Path) -> str | None:
        """Return the speaker of the audio file `path`, or None if the layout is ambiguous."""
        is_common_voice = path.parent.name == "clips" and _LANGUAGE_CODE.fullmatch(path.parent.parent.name)
        if is_common_voice:
            return None
        if match := _EMILIA_FILE_NAME.match(path.name):
            return match[1]

        depth = len(path.parts) - len(self._root.parts) - 1
        candidates = [
            directory.name for directory in reversed(path.parents[:depth]) if self._can_be_speaker(directory)
        ]
        for name in candidates:
            if _SPEAKER_DIRECTORY.fullmatch(name) or _has_speaker_prefix(path.name, name):
                return format_path(name)
        return format_path(candidates[0]) if len(candidates) == 1 else None

    def _can_be_speaker(self, directory: Path) -> bool:
        if _CONTAINER_DIRECTORY.fullmatch(directory.name):
            return False
        if not _SPLIT_DIRECTORY.fullmatch(directory.name):
            return True
        # "Val" and "Dev" are also personal names, so the sibling directories decide.
        return "-" not in directory.name and not self._contains_splits(directory.parent)


def assign_speaker_by_column(entry: ManifestEntry, column: str) -> ManifestEntry:
    """Return `entry` with its speaker taken from one of its columns."""
    cells = {normalize_column_name(name): value for name, value in entry.columns.items()}
    key = normalize_column_name(column)
    if key not in cells and not entry.error_message:
        raise DataError(f"{entry.clip.name} has no column {column!r}, only {list(entry.columns)}.")
    return entry._replace(speaker=format_speaker(cells.get(key)), speaker_source=f"the column {column}")


def assign_speaker_by_level(entry: ManifestEntry, level: int, root: Path) -> ManifestEntry:
    """Return `entry` with its speaker taken from a directory name.

    Level 1 is the first directory below `root`, and level -1 is the directory that contains the file.
    """
    name = _get_speaker_from_directory(entry, level, root)
    return entry._replace(speaker=name, speaker_source=f"directory level {level}")


def format_speaker(value: Any) -> str | None:
    """Return the speaker name in a cell, or None if the cell is empty."""
    return None if is_empty(value) else str(value)


def _get_speaker_from_directory(entry: ManifestEntry, level: int, root: Path) -> str | None:
    if level == 0:
        raise DataError(
            "speaker is directory level 0. Count from 1 below the input, or from -1 above the file."
        )
    path = Path(entry.clip.name)
    root_name = format_path(root)  # escaped like the clip's name, so that the two compare equal
    if level > 0 and path.is_relative_to(root_name):
        path = path.relative_to(root_name)
    directory_names = path.parts[:-1]
    if abs(level) > len(directory_names):
        return None
    return directory_names[level - 1] if level > 0 else directory_names[level]


def _contains_split_directories(directory: Path) -> bool:
    """Return whether the subdirectories of `directory` are dataset splits, as opposed to speakers."""
    with os.scandir(directory) as entries:
        names = [entry.name for entry in entries if os.path.isdir(entry) and not entry.name.startswith(".")]
    if any(name.casefold().startswith(("train", "test")) for name in names):
        return True
    return all(_SPLIT_DIRECTORY.fullmatch(name) or _CONTAINER_DIRECTORY.fullmatch(name) for name in names)


def _has_speaker_prefix(file_name: str, directory_name: str) -> bool:
    """Match LibriSpeech's convention, as in 19/198/19-198-0001.flac, but not 2023/2023-01-05.wav."""
    return re.match(rf"{re.escape(directory_name)}[-_](?!\d\d-\d\d\b)\d", file_name) is not None
