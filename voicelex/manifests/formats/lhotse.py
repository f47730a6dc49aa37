"""The reader for Lhotse manifests of cuts, recordings or supervisions."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from voicelex.audio.source import Clip
from voicelex.errors import DataError
from voicelex.manifests.audio_paths import describe_audio_root, join_audio_path, resolve_audio_root
from voicelex.manifests.entries import Manifest, ManifestEntry, select_segment
from voicelex.manifests.options import ManifestOptions
from voicelex.manifests.table_sample import MAX_SAMPLE_ROWS
from voicelex.manifests.tables import read_json_objects

# A JSON object with any of these keys and no audio column identifies a Lhotse manifest.
LHOTSE_KEYS = {"sources", "recording", "recording_id", "tracks", "supervisions"}

_METADATA_KEYS = ("id", "text", "speaker", "language", "gender")
_TIME_TOLERANCE_SECONDS = 0.001  # Lhotse rounds times to samples
_MALFORMED_ITEM_ERRORS = (KeyError, TypeError, ValueError, AttributeError, IndexError, OverflowError)

type _JsonObject = dict[str, Any]


class _Segment(NamedTuple):
    """The part of a supervision that lies in one cut, or an item that has no supervisions.

    Attributes:
        entry: Its entry, with the audio path as the manifest writes it.
        is_complete: Whether the entire supervision lies in the cut.
        supervision_start: Where the entire supervision starts in the recording, in seconds.
    """

    entry: ManifestEntry
    is_complete: bool = True
    supervision_start: float | None = None


class _SupervisionSet:
    """A set of supervisions, in which copies from different cuts are equal."""

    def __init__(self) -> None:
        self._hashes: set[int] = set()

    def add(self, segment: _Segment) -> None:
        if segment.supervision_start is not None:
            self._hashes.add(self._compute_hash(segment, 0))

    def __contains__(self, segment: _Segment) -> bool:
        return any(self._compute_hash(segment, shift) in self._hashes for shift in (-1, 0, 1))

    @staticmethod
    def _compute_hash(segment: _Segment, shift: int) -> int:
        clip = segment.entry.clip
        time_step = (segment.supervision_start or 0) // _TIME_TOLERANCE_SECONDS + shift
        supervision_id = str(segment.entry.columns.get("id"))
        return hash((clip.audio, clip.channel, clip.channel_subset, supervision_id, f"{time_step:.0f}"))


def open_lhotse(manifest_path: Path, options: ManifestOptions) -> Manifest:
    """Return an entry for each supervision of each cut, and one for each item that has no supervisions.

    A supervisions manifest needs its recordings manifest in the same directory. An item that cannot
    be read, such as a mixed cut, gives an entry with an `error_message`.
    """
    segments = (segment for segment in _read_segments(manifest_path) if not segment.entry.error_message)
    file_names = [segment.entry.clip.audio for segment in islice(segments, MAX_SAMPLE_ROWS)]
    audio_root = resolve_audio_root(file_names, manifest_path.parent, options)
    description = f"Lhotse; {describe_audio_root(audio_root, manifest_path.parent)}"
    return Manifest(description, partial(_read_entries, manifest_path, audio_root))


def _read_entries(manifest_path: Path, audio_root: Path) -> Iterator[ManifestEntry]:
    """Yield each supervision once, although overlapping cuts repeat it, in whole or in part."""
    complete_supervisions = _SupervisionSet()
    for segment in _read_segments(manifest_path):
        if segment.is_complete:
            complete_supervisions.add(segment)

    yielded_supervisions = _SupervisionSet()
    for segment in _read_segments(manifest_path):
        if segment.is_complete:
            if segment in yielded_supervisions:
                continue
            yielded_supervisions.add(segment)
        elif segment in complete_supervisions:
            continue
        yield _locate_audio(segment.entry, audio_root)


def _locate_audio(entry: ManifestEntry, audio_root: Path) -> ManifestEntry:
    """Return `entry` with its path resolved and its times validated."""
    if entry.error_message:
        return entry
    try:
        clip = replace(entry.clip, audio=join_audio_path(audio_root, entry.clip.audio))
        return entry._replace(clip=select_segment(clip, clip.start, clip.duration))
    except DataError as error:
        return entry._replace(clip=Clip(entry.clip.audio), error_message=str(error).rstrip("."))


def _read_segments(manifest_path: Path) -> Iterator[_Segment]:
    recordings: dict[str, _JsonObject] = {}
    for line_number, item in read_json_objects(manifest_path):
        if "recording_id" in item and not recordings:
            recordings = _read_recordings_manifest(manifest_path)
        try:
            recording = recordings[item["recording_id"]] if recordings else item.get("recording", item)
            segments = _split_item(item, recording)
        except _MALFORMED_ITEM_ERRORS:
            entry = ManifestEntry(
                clip=Clip(f"{manifest_path}:{line_number}"),
                columns={"id": item.get("id")},
                error_message="only cuts of one recording, with its file and channel, can be read",
            )
            segments = [_Segment(entry)]
        yield from segments


def _read_recordings_manifest(supervisions_path: Path) -> dict[str, _JsonObject]:
    """Return the recordings that a supervisions manifest refers to, by id."""
    path = supervisions_path.with_name(supervisions_path.name.replace("supervisions", "recordings"))
    if path == supervisions_path or not path.exists():
        raise DataError(
            f"{supervisions_path} contains supervisions. Put its recordings manifest in the same directory."
        )
    return {str(recording.get("id")): recording for _, recording in read_json_objects(path)}


def _split_item(item: _JsonObject, recording: _JsonObject) -> list[_Segment]:
    """Return a segment for each supervision that `item` contains, or else one for `item` itself."""
    item_start = float(item.get("start", 0))
    item_duration = float(item["duration"])
    all_channels = [channel for source in recording["sources"] for channel in source["channels"]]
    item_channels = _get_channels(item, default=all_channels)

    segments = []
    is_trimmed = False
    for supervision in item.get("supervisions") or ():
        channels = [
            channel for channel in _get_channels(supervision, item_channels) if channel in item_channels
        ]
        # A supervision's times are relative to its cut, and may extend past either end of it.
        relative_start = max(0.0, supervision["start"])
        duration = min(item_duration, supervision["start"] + supervision["duration"]) - relative_start
        if not channels:
            continue
        is_complete = duration > supervision["duration"] - _TIME_TOLERANCE_SECONDS
        is_trimmed = is_trimmed or (is_complete and duration > item_duration - _TIME_TOLERANCE_SECONDS)
        entry = _create_entry(item, supervision, recording, channels)
        clip = replace(entry.clip, start=item_start + relative_start, duration=duration)
        segments.append(_Segment(entry._replace(clip=clip), is_complete, item_start + supervision["start"]))
    if is_trimmed:  # The cut is one supervision. The others' fragments only mark where they overlap it.
        return [segment for segment in segments if segment.is_complete]
    if segments:
        return segments
    entry = _create_entry(item, item, recording, item_channels)
    return [_Segment(entry._replace(clip=replace(entry.clip, start=item_start, duration=item_duration)))]


def _create_entry(
    item: _JsonObject, supervision: _JsonObject, recording: _JsonObject, channels: list[int]
) -> ManifestEntry:
    """Create the entry, without times, for one of the supervisions of `item` or for `item` itself."""
    (source,) = (source for source in recording["sources"] if channels[0] in source["channels"])
    error_message = _check_source(recording, source, channels)
    columns = {key: supervision[key] for key in _METADATA_KEYS if key in supervision}
    columns |= (item.get("custom") or {}) | (supervision.get("custom") or {})

    clip = Clip(str(item.get("id") if error_message else source["source"]))
    if not error_message and set(channels) != set(source["channels"]):
        indices = [source["channels"].index(channel) for channel in channels]
        if len(indices) == 1:
            clip = replace(clip, channel=indices[0])
        else:
            clip = replace(clip, channel_subset=tuple(indices))
            columns["channels"] = indices
    speaker = supervision.get("speaker")
    return ManifestEntry(clip, columns, None if speaker is None else str(speaker), error_message)


def _get_channels(item: _JsonObject, default: list[int]) -> list[int]:
    channels = item.get("channel")
    if channels is None:
        return default
    return channels if isinstance(channels, list) else [channels]


def _check_source(recording: _JsonObject, source: _JsonObject, channels: list[int]) -> str | None:
    """Return an error message if `channels` cannot be read directly from the file of `source`."""
    if source["type"] != "file":
        return f"its source is a {source['type']}, which is never run or fetched. Name a file instead"
    if any(transform["name"] != "Resample" for transform in recording.get("transforms") or ()):
        return "its recording has transforms that are not applied here. Save the audio first"
    if not set(channels) <= set(source["channels"]):
        return "its channels are in several files. Choose the channels of one file"
    return None
