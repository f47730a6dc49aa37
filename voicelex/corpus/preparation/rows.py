"""Conversion of a recording's record to the rows of the manifest and of rejected.csv."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from voicelex.corpus.annotation.rows import Row, clean_column_name, format_json, is_empty_value
from voicelex.corpus.preparation.directory import CLIP_DIRECTORY_NAME, DatasetDirectory
from voicelex.corpus.preparation.filters import Rejection, find_transcript_rejection
from voicelex.corpus.preparation.transcription import Transcript
from voicelex.manifests.entries import ManifestEntry

# `datasets` infers each column's type from the first rows, so a null there would break on a later channel.
_MIXED_CHANNEL = -1


def build_input_columns(entry: ManifestEntry) -> dict[str, str]:
    """Return the input manifest's cells as `input_<column>`. They are text, so all rows have one schema."""
    cells = {"speaker": entry.speaker} | entry.columns
    columns = {}
    for name, value in cells.items():
        # `datasets` would open a column whose name ends in "file_name" as audio.
        column_name = f"input_{clean_column_name(name)}".replace("file_name", "filename")
        if not is_empty_value(value):
            columns[column_name] = value if isinstance(value, str) else format_json(value)
    return columns


@dataclass(frozen=True)
class RowBuilder:
    """Joins the records with the transcripts.

    Attributes:
        directory: The output directory.
        transcripts: The transcripts by clip name, or None for a dataset without transcripts.
    """

    directory: DatasetDirectory
    transcripts: Mapping[str, Transcript] | None

    def find_rejection(self, clip: Row) -> Rejection | None:
        """Return why a clip's transcript is rejected, or None if it is accepted or absent."""
        if self.transcripts is None or clip["name"] not in self.transcripts:
            return None
        fields = clip["fields"]
        syllable_count = fields["speech_seconds"] * (fields["measures"]["pace_syllables_per_second"] or 0)
        text = self.transcripts[clip["name"]].text
        return find_transcript_rejection(text, clip["end"] - clip["start"], syllable_count)

    def build_clip_rows(
        self, recording_id: str, speaker_names: Mapping[str, str], input_column_names: Sequence[str]
    ) -> Iterator[Row]:
        """Yield the audiofolder row of each accepted clip. `speaker_names` are the inferred ones, by clip."""
        header = self.directory.read_header(recording_id)
        for clip in self.directory.read_clips(recording_id):
            if self.find_rejection(clip):
                continue
            row: Row = {"file_name": f"{CLIP_DIRECTORY_NAME}/{clip['name']}.wav"}
            if self.transcripts is not None:
                row["text"], row["language"] = self.transcripts[clip["name"]]
            row["description"] = clip["fields"].pop("caption")
            row["speaker"] = header["speaker"] or speaker_names[clip["name"]]
            row["source"] = header["source"]
            row["source_start"] = clip["start"]
            row["source_end"] = clip["end"]
            row["source_channel"] = _MIXED_CHANNEL if clip["channel"] is None else clip["channel"]
            row["duration"] = clip["sample_count"] / clip["sample_rate"]
            row["sample_rate"] = clip["sample_rate"]
            input_columns = {name: header["columns"].get(name, "") for name in input_column_names}
            yield row | input_columns | clip["fields"]

    def build_rejected_rows(self, header: Row, section: Row) -> list[Row]:
        """Return the rows of rejected.csv for one section of a recording, in order of time."""
        segments = list(section["rejected"])
        for clip in section["clips"]:
            if self.transcripts is not None and (rejection := self.find_rejection(clip)):
                segments.append(
                    clip | {"reason": rejection.reason, "text": self.transcripts[clip["name"]].text}
                )
        return [
            {
                "audio": header["source"],
                "start": segment["start"],
                "duration": round(segment["end"] - segment["start"], 3),
                "channel": segment["channel"],
                "speaker": header["speaker"],
                "reason": str(segment["reason"]),
                "value": None if segment.get("value") is None else round(segment["value"], 3),
                "text": segment.get("text"),
            }
            for segment in sorted(segments, key=lambda segment: segment["start"])
        ]
