"""Formatting of speaker turns as NIST's Rich Transcription Time Marked (RTTM) lines."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Protocol


class SpeakerTurns(Protocol):
    """The attributes of a diarized speaker that RTTM records."""

    @property
    def turns(self) -> Sequence[tuple[float, float]]:
        """The start and end of each turn, in seconds."""
        ...

    @property
    def channel(self) -> int | None:
        """The zero-based channel, or None if the channels were mixed."""
        ...


def assign_file_ids(audio_paths: Sequence[str]) -> dict[str, str]:
    """Return a distinct RTTM file id for each distinct path.

    The id is the file's stem. Files with the same stem also get as many parent directories as tell them
    apart, as in `a_call` and `b_call`. Any that remain equal get their suffixes, and then a number.
    """
    paths = {name: Path(os.path.abspath(name)) for name in audio_paths}
    paths_by_stem: dict[str, set[Path]] = {}
    for path in paths.values():
        paths_by_stem.setdefault(_sanitize_file_id(path.stem), set()).add(path)

    ids_by_path: dict[Path, str] = {}
    for same_stem_paths in paths_by_stem.values():
        root = os.path.commonpath([path.parent for path in same_stem_paths])
        directory_sizes = Counter(path.parent for path in same_stem_paths)
        for path in same_stem_paths:
            name = path.name if directory_sizes[path.parent] > 1 else path.stem
            ids_by_path[path] = _sanitize_file_id("_".join([*path.parent.relative_to(root).parts, name]))

    assigned_ids: set[str] = set()
    for path in dict.fromkeys(paths.values()):
        file_id = ids_by_path[path]
        number = 1
        while ids_by_path[path] in assigned_ids:
            number += 1
            ids_by_path[path] = f"{file_id}_{number}"
        assigned_ids.add(ids_by_path[path])
    return {name: ids_by_path[path] for name, path in paths.items()}


def format_rttm_lines(speakers: Sequence[SpeakerTurns], file_id: str) -> Iterator[str]:
    """Yield one RTTM line for each turn, in order of time.

    Args:
        speakers: The speakers, which are labeled `talker_1`, `talker_2` and so on.
        file_id: The recording's id, from `assign_file_ids`.
    """
    records: list[tuple[float, float, int, int]] = []
    for speaker_number, speaker in enumerate(speakers, start=1):
        channel_number = (speaker.channel or 0) + 1
        records.extend((start, end, speaker_number, channel_number) for start, end in speaker.turns)
    for start, end, speaker_number, channel_number in sorted(records):
        times = f"{start:.3f} {end - start:.3f}"
        yield f"SPEAKER {file_id} {channel_number} {times} <NA> <NA> talker_{speaker_number} <NA> <NA>"


def _sanitize_file_id(name: str) -> str:
    """Replace whitespace, which separates fields, and unprintable characters, such as terminal escapes."""
    characters = [character if character.isprintable() else "_" for character in name]
    return "".join(characters).replace(" ", "_") or "audio"
