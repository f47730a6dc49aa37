"""Excerpts of the AMI Meeting Corpus, with each speaker's turns. They are used only for evaluation."""

from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from voicelex.datasets.sources import read_source_index
from voicelex.manifests.tables import read_lines

AMI = "ami"


class Meeting(NamedTuple):
    """One excerpt of a meeting.

    Attributes:
        name: The recording's file id in the RTTM file.
        path: The audio file.
        turns_by_speaker: The start and end of each turn, in seconds. Turns of different speakers may overlap.
    """

    name: str
    path: Path
    turns_by_speaker: dict[str, list[tuple[float, float]]]


def read_ami(sources_directory: Path) -> list[Meeting]:
    """Read the meetings of the source "ami", which share one RTTM file."""
    meetings = []
    for row in read_source_index(sources_directory, AMI):
        turns_by_speaker = defaultdict(list)
        for _, line in read_lines(Path(row["rttm_blob"])):
            _, file_id, _, start, duration, _, _, speaker = line.split()[:8]
            if file_id == row["recording"]:
                turns_by_speaker[speaker].append((float(start), float(start) + float(duration)))
        meetings.append(Meeting(row["recording"], Path(row["audio_blob"]), dict(turns_by_speaker)))
    return meetings
