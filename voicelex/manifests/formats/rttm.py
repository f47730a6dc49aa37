"""The reader for speaker turns in NIST's Rich Transcription Time Marked (RTTM) format."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from voicelex.audio.source import Clip, format_path
from voicelex.errors import DataError
from voicelex.manifests.directories import find_audio_files
from voicelex.manifests.entries import Manifest, ManifestEntry, select_segment
from voicelex.manifests.options import ManifestOptions, format_option
from voicelex.manifests.tables import parse_number, read_lines

_MIN_FIELD_COUNT = 8
_NULL_FIELD = "<NA>"


class _Turn(NamedTuple):
    location: str  # "file:line"
    file_id: str
    channel_number: int  # from 1
    start: str
    duration: str
    label: str


def open_rttm(path: Path, options: ManifestOptions) -> Manifest:
    """Return an entry for each SPEAKER line, with the audio file that its file id names.

    A diarizer numbers the speakers of each recording separately, so a label that occurs in several
    recordings is qualified by the file id. Channel 1 also denotes a mix of all channels, so channels are
    selected only in a recording that has a turn on a higher one.
    """
    audio_root = Path(options.get("audio_root") or path.parent).absolute()
    file_ids_by_label = defaultdict(set)
    multichannel_file_ids = set()
    for turn in _read_turns(path):
        file_ids_by_label[turn.label].add(turn.file_id)
        if turn.channel_number > 1:
            multichannel_file_ids.add(turn.file_id)
    audio_paths = _find_recordings(path, set().union(*file_ids_by_label.values()), audio_root)
    has_shared_labels = any(len(file_ids) > 1 for file_ids in file_ids_by_label.values())

    def create_entry(turn: _Turn) -> ManifestEntry:
        speaker = f"{turn.file_id}/{turn.label}" if has_shared_labels else turn.label
        entry = ManifestEntry(
            clip=Clip(turn.location),
            columns={"file_id": turn.file_id, "label": turn.label},
            speaker=None if turn.label == _NULL_FIELD else speaker,
        )
        try:
            if turn.file_id not in audio_paths:
                raise DataError(f"no audio file below {format_path(audio_root)} is named {turn.file_id!r}.")
            channel = turn.channel_number - 1 if turn.file_id in multichannel_file_ids else None
            start = parse_number(turn.start, "the start")
            duration = parse_number(turn.duration, "the duration")
            clip = Clip(str(audio_paths[turn.file_id]), channel=channel)
            return entry._replace(clip=select_segment(clip, start, duration))
        except DataError as error:
            return entry._replace(error_message=f"{turn.location}: {error}".rstrip("."))

    speaker_fields = "file id and label" if has_shared_labels else "label"
    description = f"RTTM; audio below {format_path(audio_root)}; speaker from the {speaker_fields}"
    return Manifest(description, lambda: map(create_entry, _read_turns(path)))


def _read_turns(path: Path) -> Iterator[_Turn]:
    for line_number, line in read_lines(path):
        fields = line.split()
        if fields[0].upper() != "SPEAKER":  # a comment, or another record type such as SPKR-INFO
            continue
        location = f"{format_path(path)}:{line_number}"
        if len(fields) < _MIN_FIELD_COUNT or not re.fullmatch(rf"\d{{1,3}}|{_NULL_FIELD}", fields[2]):
            raise DataError(f"{location}: expected SPEAKER FILE CHANNEL START DURATION <NA> <NA> LABEL.")
        yield _Turn(
            location=location,
            file_id=fields[1],
            channel_number=1 if fields[2] == _NULL_FIELD else int(fields[2]),
            start=fields[3],
            duration=fields[4],
            label=fields[7],
        )


def _find_recordings(rttm_path: Path, file_ids: Collection[str], audio_root: Path) -> dict[str, Path]:
    """Return the audio file of each file id that has one. Raise if none has, or if one has several."""
    keys = set(map(_normalize_id, file_ids))
    path_by_key: dict[str, Path] = {}
    for path in find_audio_files(audio_root):
        for key in _list_possible_ids(path) & keys:
            if key in path_by_key:
                raise DataError(
                    f"{rttm_path}: the file id {key!r} could be {path_by_key[key]} or {path}. "
                    f"Give a directory that has only one of them with {format_option('audio_root')}."
                )
            path_by_key[key] = path
    if file_ids and not path_by_key:
        raise DataError(
            f"{rttm_path}: no audio file below {audio_root} is named like a file id, such as "
            f"{min(file_ids)!r}. Give the recordings' directory with {format_option('audio_root')}."
        )
    return {
        file_id: path_by_key[key] for file_id in file_ids if (key := _normalize_id(file_id)) in path_by_key
    }


def _list_possible_ids(path: Path) -> set[str]:
    """Return each trailing part of `path`, with and without its suffix."""
    return {
        _normalize_id("/".join(parts[index:]))
        for parts in (path.parts, path.with_suffix("").parts)
        for index in range(1, len(parts))
    }


def _normalize_id(file_id: str) -> str:
    return re.sub(r"[\s/]", "_", format_path(file_id))
