"""The reader for Kaldi data directories."""

import re
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path

from voicelex.audio.source import Clip
from voicelex.errors import DataError
from voicelex.manifests.audio_paths import describe_audio_root, join_audio_path, resolve_audio_root
from voicelex.manifests.entries import Manifest, ManifestEntry, select_segment
from voicelex.manifests.options import ManifestOptions
from voicelex.manifests.table_sample import MAX_SAMPLE_ROWS
from voicelex.manifests.tables import parse_number, read_lines


def open_kaldi(directory: Path, options: ManifestOptions) -> Manifest:
    """Return an entry for each line of `segments`, or for each line of `wav.scp` if there are no segments.

    Speakers come from `utt2spk` and transcripts from `text`, where those files exist.
    """
    sources = _read_key_value_file(directory / "wav.scp").values()
    file_names = (source for source in sources if source and not source.endswith("|"))
    audio_root = resolve_audio_root(islice(file_names, MAX_SAMPLE_ROWS), directory, options)
    extent = "segments" if (directory / "segments").exists() else "whole recordings"
    description = f"Kaldi {extent}; {describe_audio_root(audio_root, directory)}"
    return Manifest(description, partial(_read_entries, directory, audio_root))


def _read_entries(directory: Path, audio_root: Path) -> Iterator[ManifestEntry]:
    recordings = _read_key_value_file(directory / "wav.scp")
    speakers = _read_key_value_file(directory / "utt2spk")
    transcripts = _read_key_value_file(directory / "text")
    if (directory / "segments").exists():
        segments = _read_key_value_file(directory / "segments")
    else:
        segments = {recording_id: f"{recording_id} 0 -1" for recording_id in recordings}

    for utterance_id, segment in segments.items():
        speaker = speakers.get(utterance_id)
        metadata = {"id": utterance_id, "speaker": speaker, "text": transcripts.get(utterance_id)}
        columns = {name: value for name, value in metadata.items() if value is not None}
        recording_id, *segment_fields = segment.split() or [""]
        source = recordings.get(recording_id, "")
        error_message = None
        try:
            clip = _create_clip(utterance_id, source, segment_fields, audio_root)
        except DataError as error:
            clip = Clip(source or recording_id)
            error_message = str(error).rstrip(".")
        yield ManifestEntry(clip=clip, columns=columns, speaker=speaker, error_message=error_message)


def _read_key_value_file(path: Path) -> dict[str, str]:
    """Map the first field of each line to the rest of the line. A missing file gives an empty dict."""
    if not path.exists():
        return {}
    values = {}
    for _, line in read_lines(path):
        fields = line.split(maxsplit=1)
        values[fields[0]] = fields[1] if len(fields) > 1 else ""
    return values


def _create_clip(utterance_id: str, source: str, segment_fields: list[str], audio_root: Path) -> Clip:
    """Create a clip from a `wav.scp` value and a segment's start, end and optional channel."""
    if source.endswith("|"):
        raise DataError("this wav.scp entry is a shell command, which is never run. Name a file instead.")
    if re.search(r"\.ark:\d+$", source):
        raise DataError("this wav.scp entry is an offset into an archive. Name an audio file instead.")
    if not source or len(segment_fields) < 2:
        raise DataError(f"segment {utterance_id} needs a recording that is in wav.scp, a start and an end.")
    values = [parse_number(field, f"a time of segment {utterance_id}") for field in segment_fields]
    start, end = values[:2]
    clip = Clip(join_audio_path(audio_root, source), channel=int(values[2]) if len(values) > 2 else None)
    return select_segment(clip, start, None if end < 0 else end - start)
