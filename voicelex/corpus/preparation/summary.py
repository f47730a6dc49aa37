"""The summary that `prepare` returns and prints."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from voicelex.corpus.preparation.directory import REJECTED_TABLE_NAME
from voicelex.corpus.preparation.filters import THRESHOLD_OPTIONS, Reason
from voicelex.display import escape_control_characters

SILENCE_LABEL = "pauses and non-speech"


class PreparationSummary(NamedTuple):
    """The result of `prepare`. Its string form is the report that the command prints.

    Attributes:
        output_directory: The dataset's directory.
        recordings: The number of recordings in the input.
        errors: The number of recordings that could not be read.
        resumed: The number of recordings that an earlier run had already cut.
        clips: The number of clips in the dataset.
        speakers: The number of their distinct speakers.
        hours_in: The duration of the readable recordings.
        hours_kept: The duration of the clips.
        hours_lost: The remaining duration, by reason. Two channels' simultaneous speech counts twice.
        median_values: For each reason that has a measure, its median over the rejected segments.
        sample_rates: The distinct sample rates of the clips, in Hz.
        removed: The number of clips that moved to .removed, because their recording is gone or unreadable.
        seconds: The elapsed time.
    """

    output_directory: Path
    recordings: int
    errors: int
    resumed: int
    clips: int
    speakers: int
    hours_in: float
    hours_kept: float
    hours_lost: Mapping[str, float]
    median_values: Mapping[str, float]
    sample_rates: tuple[int, ...]
    removed: int
    seconds: float

    def __str__(self) -> str:
        counts = {"clip": self.clips, "speaker": self.speakers, "recording": self.recordings}
        clips, speakers, recordings = (
            f"{count} {noun}" if count == 1 else f"{count} {noun}s" for noun, count in counts.items()
        )
        totals = f"{clips} of {speakers} from {recordings}"
        if self.resumed:
            totals += f" ({self.resumed} from an earlier run)"
        lines = [
            f"{self.output_directory}: {totals}, in {self.seconds:.1f} s",
            self._format_hours("in", self.hours_in),
            self._format_hours("kept", self.hours_kept),
        ]
        for reason, hours in self.hours_lost.items():
            lines.append(self._format_hours(f"lost: {reason}", hours) + self._format_threshold(reason))
        return "\n".join(map(escape_control_characters, lines + self._format_notes()))

    def _format_hours(self, label: str, hours: float) -> str:
        fraction = hours / self.hours_in if self.hours_in else 0
        return f"  {label:28}{hours:9.3f} h {fraction:4.0%}"

    def _format_threshold(self, reason: str) -> str:
        if reason not in THRESHOLD_OPTIONS:
            return ""
        median = f"median {self.median_values[reason]:.2f}; " if reason in self.median_values else ""
        return f"  {median}see --{THRESHOLD_OPTIONS[Reason(reason)].replace('_', '-')}"

    def _format_notes(self) -> list[str]:
        notes = [f"{REJECTED_TABLE_NAME} lists each rejected segment with its reason."]
        if self.errors:
            notes.append(f"{self.errors} recordings could not be read; it gives their errors too.")
        if self.hours_lost.get(Reason.LOW_MOS, 0) > self.hours_kept:
            notes.append(
                "More speech was rejected for low mos than was kept. Noise, echo and telephone lines lower "
                "it. To keep such speech, run again with a lower --min-mos."
            )
        if len(self.sample_rates) > 1:
            rates = ", ".join(map(str, self.sample_rates))
            notes.append(f"The clips have different sample rates ({rates} Hz). --sample-rate converts them.")
        if self.removed:
            notes.append(f"{self.removed} clips moved to .removed: their recordings are gone or unreadable.")
        return notes
