"""The output directory of `prepare`: its clips, its manifests, and the state from which a rerun resumes.

    wavs/NAME.wav                     the clips
    rejected.csv and one manifest     the tables
    .voicelex/recordings/ID.jsonl     for each finished recording, a header and one line per section
    .voicelex/transcripts/KEY.jsonl   the transcripts from one ASR model and language
    .voicelex/speakers.json           each clip's speaker name
    .voicelex/digests.json            the hashes of the tables, by which an edit is recognized
    .removed/NAME.wav                 the clips of recordings that left the input or became unreadable

A clip's name depends on its samples, so no file in wavs/ is ever overwritten, and the tables of a finished
run remain valid if the next run is killed. Dataset loaders skip the hidden directories.
"""

import hashlib
import json
import re
import unicodedata
import zlib
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from voicelex.atomic_io import build_overwrite_error, delete_temporary_files, lock_output, write_atomically
from voicelex.corpus.annotation.rows import Row, serialize_row
from voicelex.errors import DataError

CLIP_DIRECTORY_NAME = "wavs"
REJECTED_TABLE_NAME = "rejected.csv"
TABLE_NAMES = (
    "metadata.jsonl",
    "metadata.csv",
    "clips.jsonl",
    "manifest.json",
    "cuts.jsonl.gz",
    "rejected.csv",
)

_STATE_DIRECTORY_NAME = ".voicelex"
_CLIP_FILE_NAME = re.compile(r"[A-Za-z\d-]+_\d{8,}_[\da-f]{10}\.wav")
_MAX_STEM_LENGTH = 40
# `datasets` would put a clip whose name has one of these words in a split of its own, without its metadata.
_SPLIT_KEYWORD = re.compile(
    r"(?<![A-Za-z])(train(ing)?|test(ing)?|dev|val(id(ation)?)?|eval(uation)?)(?![A-Za-z])"
)


def compute_key(*values: Any) -> str:
    """Return 16 hex digits that identify JSON-serializable values."""
    return hashlib.blake2b(json.dumps(values, default=float).encode(), digest_size=8).hexdigest()


def create_clip_name(source: str, recording_id: str, start: float, pcm: np.ndarray, sample_rate: int) -> str:
    """Return "STEM_MILLISECONDS_HASH", which has only characters that are safe in every manifest format."""
    ascii_stem = unicodedata.normalize("NFKD", PurePath(source).stem).encode("ascii", "ignore").decode()
    stem = re.sub(r"[^A-Za-z\d]+", "-", ascii_stem)[:_MAX_STEM_LENGTH].strip("-") or "clip"
    stem = _SPLIT_KEYWORD.sub(lambda match: match[0].capitalize(), stem)
    content_key = compute_key(recording_id, sample_rate, len(pcm), zlib.crc32(pcm.data))
    return f"{stem}_{round(start * 1_000):08d}_{content_key[:10]}"


def is_generated_path(path: Path) -> bool:
    """Return whether `path` is the clip directory or a table of a dataset that `prepare` wrote."""
    is_reserved_name = path.name == CLIP_DIRECTORY_NAME or path.name in TABLE_NAMES
    return is_reserved_name and (path.parent / _STATE_DIRECTORY_NAME).is_dir()


@dataclass(frozen=True)
class DatasetDirectory:
    """Reads and writes the files below `path`, which is absolute. Workers receive a copy."""

    path: Path

    def get_clip_path(self, clip_name: str) -> Path:
        """Return the path of a clip's WAV file."""
        return self.path / CLIP_DIRECTORY_NAME / f"{clip_name}.wav"

    def get_state_path(self, *names: str) -> Path:
        """Return a path below the hidden state directory."""
        return self.path.joinpath(_STATE_DIRECTORY_NAME, *names)

    def get_record_path(self, recording_id: str) -> Path:
        """Return the path of the file that lists a recording's segments."""
        return self.get_state_path("recordings", f"{recording_id}.jsonl")

    @contextmanager
    def open_for_run(self) -> Iterator[None]:
        """Validate and lock the directory, create its subdirectories, and delete a killed run's leftovers."""
        self.validate_contents()
        with lock_output(self.get_state_path("dataset"), wait=False):
            subdirectories = [
                self.path / CLIP_DIRECTORY_NAME,
                self.get_state_path("recordings"),
                self.get_state_path("transcripts"),
            ]
            for directory in [*subdirectories, self.get_state_path()]:
                directory.mkdir(exist_ok=True)
                delete_temporary_files(directory)
            for name in TABLE_NAMES:
                delete_temporary_files(self.path, name)
            yield

    def validate_contents(self) -> None:
        """Raise `DataError` if a run would replace or add to something that voicelex did not write."""
        if self.path.exists() and not self.path.is_dir():
            raise build_overwrite_error(self.path, "is not a directory")
        clip_directory = self.path / CLIP_DIRECTORY_NAME
        is_foreign = clip_directory.exists() and not is_generated_path(clip_directory)
        if is_foreign and (not clip_directory.is_dir() or any(clip_directory.iterdir())):
            raise build_overwrite_error(clip_directory, "was not written by `voicelex prepare`")
        digests = self.read_state("digests.json")
        for name in TABLE_NAMES:
            path = self.path / name
            if path.exists() and _compute_file_digest(path) not in digests.get(name, ()):
                raise DataError(
                    f"{path} was edited, or was not written by `voicelex prepare`. It was not modified: "
                    "rename it, or choose another output."
                )

    def list_recording_ids(self) -> set[str]:
        """Return the recordings that any run has finished."""
        return {path.stem for path in self.get_state_path("recordings").glob("*.jsonl")}

    def read_header(self, recording_id: str) -> Row:
        """Return the first line of a recording's record, or an empty row if there is no record."""
        path = self.get_record_path(recording_id)
        if not path.exists():
            return {}
        with path.open("rb") as file:
            return json.loads(file.readline())

    def read_sections(self, recording_id: str) -> Iterator[Row]:
        """Yield the lines that follow the header of a recording's record."""
        with self.get_record_path(recording_id).open("rb") as file:
            file.readline()
            yield from map(json.loads, file)

    def read_clips(self, recording_id: str) -> Iterator[Row]:
        """Yield the clips of a recording that passed the tests of their audio."""
        for section in self.read_sections(recording_id):
            yield from section["clips"]

    def read_state(self, name: str) -> Row:
        """Return the JSON object in the state file `name`, which is empty if that file does not exist."""
        path = self.get_state_path(name)
        return json.loads(path.read_bytes()) if path.exists() else {}

    def write_state(self, name: str, state: Row) -> None:
        """Replace the state file `name`."""
        with write_atomically(self.get_state_path(name)) as temporary_path:
            temporary_path.write_bytes(serialize_row(state))

    @contextmanager
    def write_table(self, name: str) -> Iterator[Path]:
        """Yield a temporary path that replaces the table `name`, and record the digest of its content."""
        path = self.path / name
        with write_atomically(path) as temporary_path:
            yield temporary_path
            self.validate_contents()  # The user may have edited a table during the run.
            # The previous digest stays valid, in case the process is killed before the rename.
            digests = [
                _compute_file_digest(version) for version in (path, temporary_path) if version.exists()
            ]
            self.write_state("digests.json", self.read_state("digests.json") | {name: digests})

    def delete_other_tables(self, current_names: Collection[str]) -> None:
        """Delete the unedited tables that a run with another format wrote."""
        self.validate_contents()
        for name in TABLE_NAMES:
            if name not in current_names:
                (self.path / name).unlink(missing_ok=True)

    def archive_recordings(self, recording_ids: Iterable[str]) -> int:
        """Move the clips of recordings to .removed, because they cannot be cut again. Return their count."""
        archive_directory = self.path / ".removed"
        clip_count = 0
        for recording_id in recording_ids:
            for clip in self.read_clips(recording_id):
                path = self.get_clip_path(clip["name"])
                if path.exists():
                    archive_directory.mkdir(exist_ok=True)
                    path.replace(archive_directory / path.name)
                    clip_count += 1
            self.get_record_path(recording_id).unlink()
        return clip_count

    def delete_other_clips(self, current_names: Collection[str]) -> None:
        """Delete the clips that the manifest does not list. Files with other kinds of name are the user's."""
        for path in (self.path / CLIP_DIRECTORY_NAME).iterdir():
            if _CLIP_FILE_NAME.fullmatch(path.name) and path.stem not in current_names:
                path.unlink()


def _compute_file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
