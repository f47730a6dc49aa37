"""Recursive search for the audio files in a directory."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from voicelex.audio.source import is_audio_file

type PathPredicate = Callable[[Path], bool]


def find_audio_files(
    directory: Path,
    *,
    manifest_names: Sequence[str] = (),
    skipped_counts: Counter[str] | None = None,
    is_excluded: PathPredicate | None = None,
) -> Iterator[Path]:
    """Yield the audio files below `directory`, depth first and sorted by name.

    Hidden files, such as the `._` files that macOS writes, are skipped.

    Args:
        directory: The root of the search. Symbolic links are followed.
        manifest_names: File names, in order of priority. A directory that contains one of them
            yields that file in place of all its contents.
        skipped_counts: Is incremented for the suffix of each visible file that is not audio.
        is_excluded: Returns whether to treat a file or a directory as absent.
    """
    for path in _walk_directory(directory, manifest_names, is_excluded, ancestors=frozenset()):
        if is_audio_file(path) or path.name in manifest_names:
            yield path
        elif skipped_counts is not None:
            skipped_counts[path.suffix.lower()] += 1


def _walk_directory(
    directory: Path,
    manifest_names: Sequence[str],
    is_excluded: PathPredicate | None,
    ancestors: frozenset[Path],
) -> Iterator[Path]:
    resolved_directory = directory.resolve()
    if resolved_directory in ancestors:  # a symbolic link cycle
        return
    with os.scandir(directory) as entries:
        is_directory = {
            entry.name: os.path.isdir(entry) for entry in entries if not entry.name.startswith(".")
        }
    if is_excluded:
        is_directory = {
            name: flag for name, flag in is_directory.items() if not is_excluded(directory / name)
        }
    for name in manifest_names:
        if name in is_directory:
            yield directory / name
            return
    for name in sorted(is_directory):
        if is_directory[name]:
            yield from _walk_directory(
                directory / name, manifest_names, is_excluded, ancestors | {resolved_directory}
            )
        else:
            yield directory / name
