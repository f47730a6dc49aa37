"""The stages of one `prepare` run, and its counts."""

import statistics
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import astuple, replace
from itertools import batched, chain
from pathlib import Path
from typing import NamedTuple

from tqdm import tqdm

from voicelex.corpus.annotation.checksums import compute_checksum
from voicelex.corpus.annotation.executors import execute_chunks
from voicelex.corpus.annotation.rows import Row
from voicelex.corpus.preparation.cutter import RecordingCutter, RecordingTask
from voicelex.corpus.preparation.directory import compute_key
from voicelex.corpus.preparation.filters import Reason
from voicelex.corpus.preparation.formats import write_manifest, write_rejected_table
from voicelex.corpus.preparation.rows import RowBuilder, build_input_columns
from voicelex.corpus.preparation.settings import DatasetFormat
from voicelex.corpus.preparation.speakers import link_speakers
from voicelex.corpus.preparation.summary import SILENCE_LABEL, PreparationSummary
from voicelex.corpus.preparation.transcription import TranscriptJournal, WhisperTranscriber
from voicelex.errors import DataError
from voicelex.manifests.entries import ManifestEntry

# Records with another version are recomputed.
_RECORD_VERSION = 1
_SECONDS_PER_HOUR = 3_600


class ExecutorOptions(NamedTuple):
    """The keyword arguments of `execute_chunks`."""

    worker_count: int
    use_ray: bool


def compute_recording_id(entry: ManifestEntry) -> str:
    """Return the name of a recording's record, which depends on its path, time range and channel."""
    clip = entry.clip
    return compute_key(clip.name, clip.start, clip.duration, clip.channel, clip.channel_subset)


class PreparationRun:
    """One run of `prepare`. Call `cut_recordings`, `transcribe_clips` and `write_dataset`, in that order.

    The first two stages store their results as they go, and skip what an earlier run has stored.

    Args:
        cutter: Cuts the recordings. Its output directory must be open for this run.
        transcriber: Transcribes the clips, or None for a dataset without transcripts.
        executor_options: Where both of them run.
    """

    def __init__(
        self,
        cutter: RecordingCutter,
        transcriber: WhisperTranscriber | None,
        executor_options: ExecutorOptions,
    ) -> None:
        self._cutter = cutter
        self._transcriber = transcriber
        self._executor_options = executor_options
        self._directory = cutter.directory
        self._previous_ids = self._directory.list_recording_ids()
        self._journal = None
        if transcriber:
            key = compute_key(transcriber.model, transcriber.language)
            self._journal = TranscriptJournal(self._directory.get_state_path("transcripts", f"{key}.jsonl"))
        self._row_builder = RowBuilder(self._directory, self._journal.transcripts if self._journal else None)

        self._source_names: dict[str, str] = {}  # by recording id, in input order
        self._error_messages: dict[str, str] = {}  # by recording id
        self._input_column_names: dict[str, None] = {}
        self._resumed_count = 0
        self._input_seconds = 0.0
        self._kept_seconds = 0.0
        self._lost_seconds: dict[str, float] = defaultdict(float)
        self._rejected_values: dict[str, list[float]] = defaultdict(list)
        self._kept_clip_names: set[str] = set()
        self._speaker_names: set[str] = set()
        self._sample_rates: set[int] = set()
        self._archived_count = 0

    def validate_overlap(self, recording_ids: Collection[str]) -> None:
        """Raise `DataError` if most of the dataset's recordings are not among `recording_ids`."""
        missing_ids = self._previous_ids.difference(recording_ids)
        if 2 * len(missing_ids) > len(self._previous_ids):
            example = self._directory.read_header(min(missing_ids))["source"]
            raise DataError(
                f"{self._directory.path} was made from {len(self._previous_ids)} recordings, and the input "
                f"lacks {len(missing_ids)} of them, such as {example}. Its clips were kept: give those "
                "recordings too, or choose another output."
            )

    def cut_recordings(self, entries: Iterable[ManifestEntry], recording_count: int | None) -> None:
        """Write the clips and the record of each recording that has no current record."""
        with tqdm(total=recording_count, desc="cutting", unit="recording", disable=None) as progress:
            decoded_seconds = 0.0

            def report_seconds(seconds: float) -> None:
                nonlocal decoded_seconds
                decoded_seconds += seconds
                progress.set_postfix_str(f"{decoded_seconds / _SECONDS_PER_HOUR:.2f} h", refresh=False)
                progress.update(0)

            cutter = self._cutter
            if self._executor_options == ExecutorOptions(worker_count=1, use_ray=False):
                cutter = replace(cutter, report_seconds=report_seconds)
            results = execute_chunks(
                cutter,
                self._create_tasks(entries, progress),
                lambda task: task.entry.clip.name,
                **self._executor_options._asdict(),
            )
            for recording_id, error_message in results:
                if error_message:
                    self._error_messages[recording_id] = error_message
                progress.update()
        self.validate_overlap(self._source_names)

    def transcribe_clips(self) -> None:
        """Add each clip's transcript to the journal, unless it is there or transcripts are disabled."""
        if self._transcriber is None or self._journal is None:
            return
        finished_names = self._journal.transcripts
        batches = list(self._create_transcription_batches(finished_names, self._transcriber.batch_size))
        if not batches:
            return
        results = execute_chunks(
            self._transcriber, iter(batches), lambda paths: str(paths[0]), **self._executor_options._asdict()
        )
        with tqdm(total=sum(map(len, batches)), desc="transcribing", unit="clip", disable=None) as progress:
            for transcripts in results:
                self._journal.add_transcripts(transcripts)
                progress.update(len(transcripts))

    def write_dataset(self, dataset_format: DatasetFormat) -> None:
        """Link the speakers, write the tables, and remove the clips that they no longer list."""
        directory = self._directory
        recording_ids = self._list_readable_ids()
        unnamed_ids = [key for key in recording_ids if not directory.read_header(key)["speaker"]]
        speaker_names = link_speakers(
            chain.from_iterable(map(directory.read_sections, unnamed_ids)),
            self._cutter.annotator.engine.similarity_thresholds,
            directory.read_state("speakers.json"),
        )

        def create_rows() -> Iterator[Row]:
            for recording_id in recording_ids:
                for row in self._row_builder.build_clip_rows(
                    recording_id, speaker_names, list(self._input_column_names)
                ):
                    self._speaker_names.add(row["speaker"])
                    yield row

        directory.write_state("speakers.json", speaker_names)
        write_manifest(directory, dataset_format, create_rows)
        write_rejected_table(directory, self._create_rejected_rows())
        self._archived_count = directory.archive_recordings(self._previous_ids.difference(recording_ids))
        directory.delete_other_clips(self._kept_clip_names)

    def create_summary(self, output_directory: Path, elapsed_seconds: float) -> PreparationSummary:
        """Return the counts of the finished run."""
        lost_seconds = sorted(self._lost_seconds.items(), key=lambda item: -item[1])
        return PreparationSummary(
            output_directory=output_directory,
            recordings=len(self._source_names),
            errors=len(self._error_messages),
            resumed=self._resumed_count,
            clips=len(self._kept_clip_names),
            speakers=len(self._speaker_names),
            hours_in=self._input_seconds / _SECONDS_PER_HOUR,
            hours_kept=self._kept_seconds / _SECONDS_PER_HOUR,
            hours_lost={reason: seconds / _SECONDS_PER_HOUR for reason, seconds in lost_seconds if seconds},
            median_values={
                reason: statistics.median(values) for reason, values in self._rejected_values.items()
            },
            sample_rates=tuple(sorted(self._sample_rates)),
            removed=self._archived_count,
            seconds=elapsed_seconds,
        )

    def _list_readable_ids(self) -> list[str]:
        return [key for key in self._source_names if key not in self._error_messages]

    def _create_tasks(self, entries: Iterable[ManifestEntry], progress: tqdm) -> Iterator[RecordingTask]:
        """Register each distinct recording, and yield a task for it unless its record is current."""
        for entry in entries:
            recording_id = compute_recording_id(entry)
            if recording_id in self._source_names:
                continue
            self._source_names[recording_id] = entry.clip.name
            if entry.error_message:
                self._error_messages[recording_id] = str(entry.error_message)
                progress.update()
                continue
            header = self._build_header(entry)
            self._input_column_names.update(dict.fromkeys(header["columns"]))
            if self._is_record_current(recording_id, header):
                self._resumed_count += 1
                progress.update()
            else:
                yield RecordingTask(entry, recording_id, header)

    def _build_header(self, entry: ManifestEntry) -> Row:
        cutter = self._cutter
        speaker = entry.speaker if cutter.has_named_speakers else None
        settings = (_RECORD_VERSION, cutter.annotator.run_signature, astuple(cutter.settings), speaker)
        return {
            "signature": compute_key(compute_checksum(entry), settings),
            "source": entry.clip.name,
            "speaker": speaker,
            "columns": build_input_columns(entry),
        }

    def _is_record_current(self, recording_id: str, header: Row) -> bool:
        """Return whether a record has the same input and settings, and every clip that is needed exists."""
        if self._directory.read_header(recording_id).get("signature") != header["signature"]:
            return False
        return all(
            self._directory.get_clip_path(clip["name"]).exists() or self._row_builder.find_rejection(clip)
            for clip in self._directory.read_clips(recording_id)
        )

    def _create_transcription_batches(
        self, finished_names: Collection[str], batch_size: int
    ) -> Iterator[tuple[Path, ...]]:
        """Yield the paths of the clips without a transcript. A batch has one speaker of one section."""
        for section in chain.from_iterable(map(self._directory.read_sections, self._list_readable_ids())):
            for speaker in section["speakers"]:
                paths = [
                    self._directory.get_clip_path(clip["name"])
                    for clip in section["clips"]
                    if clip["speaker"] == speaker and clip["name"] not in finished_names
                ]
                yield from batched(paths, batch_size, strict=False)

    def _create_rejected_rows(self) -> Iterator[Row]:
        """Yield the rows of rejected.csv, and count the kept and the lost audio."""
        for recording_id, source_name in self._source_names.items():
            if recording_id in self._error_messages:
                yield {
                    "audio": source_name,
                    "reason": Reason.ERROR,
                    "error": self._error_messages[recording_id],
                }
                continue
            header = self._directory.read_header(recording_id)
            for section in self._directory.read_sections(recording_id):
                rejected_rows = self._row_builder.build_rejected_rows(header, section)
                self._count_section(section, rejected_rows)
                yield from rejected_rows

    def _count_section(self, section: Row, rejected_rows: list[Row]) -> None:
        remaining_seconds = section["duration"]
        self._input_seconds += remaining_seconds
        for clip in section["clips"]:
            if not self._row_builder.find_rejection(clip):
                duration = clip["sample_count"] / clip["sample_rate"]
                self._kept_clip_names.add(clip["name"])
                self._sample_rates.add(clip["sample_rate"])
                self._kept_seconds += duration
                remaining_seconds -= duration
        for row in rejected_rows:
            self._lost_seconds[row["reason"]] += row["duration"]
            remaining_seconds -= row["duration"]
            if row["value"] is not None:
                self._rejected_values[row["reason"]].append(row["value"])
        self._lost_seconds[SILENCE_LABEL] += max(remaining_seconds, 0)
