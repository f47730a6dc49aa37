"""The summary that `annotate` returns and prints."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

from voicelex.corpus.annotation.replacement import ARCHIVE_SUFFIX
from voicelex.display import escape_control_characters

_MAX_LISTED_SUFFIXES = 5


class AnnotationSummary(NamedTuple):
    """The result of `annotate`. Its string form is the report that the command prints.

    Attributes:
        output: The annotation file.
        clips: The number of clips in the input.
        errors: The number of clips that could not be described.
        resumed: The number of clips whose results were reused from a previous run.
        seconds: The elapsed time.
        speakers: The number of distinct speaker names.
        speakers_from: The source of the speaker names.
        several_speakers: The number of output rows that have `several_speakers` set.
        left_out: The number of multi-speaker clips that were excluded from their speaker's row.
        lost: How many fewer clips are described than in the output that this run replaced.
        removed: The number of rows of that output that moved to OUTPUT.removed.
        conflicts: The number of rows in which an edited value moved to a `previous_` column.
        skipped_files: The number of files in the input's directories that are not audio, by suffix.
        long_conversations: The number of long clips with several speakers, which `prepare` could cut.
    """

    output: Path
    clips: int
    errors: int
    resumed: int
    seconds: float
    speakers: int = 0
    speakers_from: str = ""
    several_speakers: int = 0
    left_out: int = 0
    lost: int = 0
    removed: int = 0
    conflicts: int = 0
    skipped_files: Mapping[str, int] = MappingProxyType({})
    long_conversations: int = 0

    def __str__(self) -> str:
        totals = f"{self.clips} clips, {self.errors} with errors"
        if self.resumed:
            totals += f", {self.resumed} from an earlier run"
        lines = [f"{self.output}: {totals}, in {self.seconds:.1f} s", "; ".join(self._format_details())]
        if self.long_conversations:
            lines.append(
                f"{self.long_conversations} long recordings have several speakers. To cut them into "
                "single-speaker clips, run: voicelex prepare INPUT -o DIRECTORY"
            )
        return "\n".join(map(escape_control_characters, lines))

    def _format_details(self) -> list[str]:
        details = []
        if self.speakers:
            details.append(f"{self.speakers} speakers, from {self.speakers_from}")
        else:
            details.append("no speakers are named")
        if self.several_speakers:
            details.append(f"{self.several_speakers} rows sound like several people")
        if self.left_out:
            details.append(f"{self.left_out} clips of several people were left out")
        if self.skipped_files:
            counts = Counter(self.skipped_files)
            most_common = counts.most_common(_MAX_LISTED_SUFFIXES)
            suffixes = ", ".join(f"{suffix or 'no suffix'} {count}" for suffix, count in most_common)
            details.append(f"{counts.total()} other files skipped ({suffixes})")
        if self.lost:
            details.append(f"{self.lost} fewer clips are described than before")
        if self.removed:
            details.append(f"{self.removed} earlier rows moved to {self.output.name}{ARCHIVE_SUFFIX}")
        if self.conflicts:
            details.append(
                f"{self.conflicts} rows have new values, with the earlier ones in previous_* columns"
            )
        return details
