"""The state of one `annotate` run: its journal, the rows that it reuses, and its counts."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path

from tqdm import tqdm

from voicelex.corpus.annotation.checksums import add_checksums, compute_checksum
from voicelex.corpus.annotation.executors import execute_tasks
from voicelex.corpus.annotation.formats import JOURNAL_SUFFIX
from voicelex.corpus.annotation.replacement import PreviousOutput, ReplacementCounts
from voicelex.corpus.annotation.resume import RowStore, read_previous_rows
from voicelex.corpus.annotation.rows import Annotator, ClipTask, Row, build_identity_fields, find_unused_name
from voicelex.corpus.annotation.speaker_rows import build_speaker_rows, get_speaker_key
from voicelex.corpus.annotation.summary import AnnotationSummary
from voicelex.corpus.annotation.writers import RowFactory, write_json_lines
from voicelex.manifests.entries import ManifestEntry

_MIN_CONVERSATION_SECONDS = 20  # of speech, which is more than a TTS training clip has


class AnnotationRun:
    """One run of `annotate`. Call `load_previous_runs`, `describe_clips` and `write_output`, in that order.

    Clip rows are appended to a JSON Lines journal, OUTPUT.partial, as they are computed. The output is
    written from the journal at the end, so it is always complete or absent. The journal of an
    interrupted run is added to OUTPUT.earlier, so its rows survive a second interruption.

    Args:
        annotator: Converts clips to rows.
        corpus: The entries, which are iterated over several times.
        output: The annotation file to write.
        store: An empty store for the rows of previous runs.
        per_speaker: Whether the output has one row per speaker.
        cluster_speakers: Whether speaker names are inferred from the embeddings.
    """

    def __init__(
        self,
        *,
        annotator: Annotator,
        corpus: Iterable[ManifestEntry],
        output: Path,
        store: RowStore,
        per_speaker: bool,
        cluster_speakers: bool,
    ) -> None:
        self._annotator = annotator
        self._corpus = corpus
        self._output = output
        self._store = store
        self._per_speaker = per_speaker
        self._cluster_speakers = cluster_speakers

        self._journal = Path(f"{output}{JOURNAL_SUFFIX}")
        self._previous_journal = Path(f"{output}.earlier")
        # Inferred speaker names are not in the input, so clustered rows are matched by their audio.
        self._match_by_speaker = per_speaker and not cluster_speakers
        self._previous_output = PreviousOutput(output, store, match_by_speaker=self._match_by_speaker)

        self._reused_speaker_rows: dict[str, Row] = {}
        self._speaker_order: dict[str, int] = {}
        self._speaker_hashes: set[int] = set()
        self._speaker_sources: list[str] = []
        self._replacement_counts = ReplacementCounts(0, 0, 0)
        self._clip_count = 0
        self._error_count = 0
        self._resumed_count = 0
        self._multi_speaker_row_count = 0
        self._long_conversation_count = 0
        self._excluded_clip_count = 0

    def load_previous_runs(self) -> None:
        """Check that the previous output belongs to this corpus, load any journals, and start a new one."""
        if self._match_by_speaker:
            self._previous_output.validate_overlap(map(_get_entry_speaker_key, self._corpus))
            if not self._previous_output.is_empty:
                self._find_reusable_speaker_rows()
        else:
            self._previous_output.validate_overlap(entry.clip.name for entry in self._corpus)

        if self._previous_journal.exists() or self._journal.exists():
            rows = chain(self._load_journal(self._previous_journal), self._load_journal(self._journal))
            write_json_lines(self._previous_journal, rows, permissions_source=self._output)
        write_json_lines(self._journal, [], permissions_source=self._output)

    def describe_clips(self, clip_count: int | None, *, worker_count: int, use_ray: bool) -> None:
        """Write each clip's row to the journal. The arguments are those of `execute_tasks`."""
        chunks = execute_tasks(
            self._annotator, self._create_tasks(), clip_count, worker_count=worker_count, use_ray=use_ray
        )
        with self._journal.open("ab") as file, tqdm(total=clip_count, unit="clip", disable=None) as progress:
            for lines in chunks:
                file.write(b"".join(lines))
                file.flush()
                self._count_rows(lines)
                progress.update(len(lines))

    def write_output(self) -> None:
        """Convert the journal to the output file, and delete the journals.

        Raises:
            DataError: If most of the previous output's clips would be lost. The journals are then kept.
        """
        self._replacement_counts = self._previous_output.replace_rows(self._create_row_factory())
        self._journal.unlink()
        self._previous_journal.unlink(missing_ok=True)

    def create_summary(
        self, elapsed_seconds: float, skipped_file_counts: Mapping[str, int]
    ) -> AnnotationSummary:
        """Return the counts of the finished run."""
        return AnnotationSummary(
            output=self._output,
            clips=self._clip_count,
            errors=self._error_count,
            resumed=self._resumed_count,
            seconds=elapsed_seconds,
            speakers=len(self._speaker_hashes),
            speakers_from=" and ".join(self._speaker_sources),
            several_speakers=self._multi_speaker_row_count,
            left_out=self._excluded_clip_count,
            lost=self._replacement_counts.lost_clip_count,
            removed=self._replacement_counts.archived_row_count,
            conflicts=self._replacement_counts.conflict_count,
            skipped_files=dict(skipped_file_counts),
            long_conversations=self._long_conversation_count,
        )

    def _load_journal(self, path: Path) -> Iterator[Row]:
        """Make each complete row of a journal reusable, and yield it. Failed rows will be retried."""
        for row in read_previous_rows(path, is_journal=True):
            self._store.validate_settings(row, path)
            if self._store.is_complete(row):
                self._store.add_row(row, is_reusable=True)
                yield row

    def _find_reusable_speaker_rows(self) -> None:
        """Record the previous row of each speaker whose clips are all unchanged.

        Call this before loading a journal, whose row for a speaker's only clip has the same checksum.
        """
        checksums: dict[str, str] = {}
        for entry in self._corpus:
            speaker = _get_entry_speaker_key(entry)
            checksums[speaker] = add_checksums(checksums.get(speaker, "0"), compute_checksum(entry))
        for index, (speaker, checksum) in enumerate(checksums.items()):
            self._speaker_order[speaker] = index
            if previous_row := self._store.find_reusable_row(checksum):
                self._reused_speaker_rows[speaker] = previous_row

    def _create_tasks(self) -> Iterator[ClipTask]:
        """Yield a task for each clip that needs a journal row, and count clips and speakers."""
        for entry in self._corpus:
            self._clip_count += 1
            if entry.speaker and not self._cluster_speakers:
                self._speaker_hashes.add(hash(entry.speaker))
                if entry.speaker_source not in self._speaker_sources:
                    self._speaker_sources.append(entry.speaker_source)
            if _get_entry_speaker_key(entry) in self._reused_speaker_rows:
                self._resumed_count += 1
                continue

            checksum = compute_checksum(entry)
            previous_row = self._store.find_reusable_row(checksum)
            if previous_row and self._annotator.include_embeddings and "embedding" not in previous_row:
                previous_row = None  # A finished output has no embeddings, and grouping requires them.
            if previous_row:
                self._resumed_count += 1
            yield ClipTask(entry, checksum, previous_row)

    def _count_rows(self, lines: Sequence[bytes]) -> None:
        for row in map(json.loads, lines):
            if "error" in row:
                self._error_count += 1
            elif row.get("several_speakers"):
                self._multi_speaker_row_count += 1
                if row["speech_seconds"] >= _MIN_CONVERSATION_SECONDS:
                    self._long_conversation_count += 1

    def _create_row_factory(self) -> RowFactory:
        """Return a function that iterates over the output's rows."""
        inferred_speakers = self._infer_speakers() if self._cluster_speakers else None
        if self._per_speaker:
            speaker_rows = self._aggregate_speakers(self._read_journal(inferred_speakers))
            return lambda: iter(speaker_rows)
        return lambda: map(_remove_embedding, self._read_journal(inferred_speakers))

    def _read_journal(self, inferred_speakers: Sequence[str | None] | None = None) -> Iterator[Row]:
        """Yield the journal's rows. With `inferred_speakers`, existing names move to `input_speaker`."""
        with self._journal.open("rb") as file:
            for index, row in enumerate(map(json.loads, file)):
                if inferred_speakers is not None:
                    if "speaker" in row:
                        row[find_unused_name("speaker", row, "input_")] = row["speaker"]
                    row["speaker"] = inferred_speakers[index]
                yield row

    def _infer_speakers(self) -> list[str | None]:
        # Imported here so that other runs do not load SciPy's clustering modules.
        from voicelex.corpus.annotation.speaker_clustering import infer_speakers

        speakers = infer_speakers(self._read_journal(), self._annotator.engine.similarity_thresholds)
        self._speaker_hashes = {hash(speaker) for speaker in speakers if speaker}
        self._speaker_sources = ["clustering"]
        return speakers

    def _aggregate_speakers(self, clip_rows: Iterator[Row]) -> list[Row]:
        """Return the new and the reused speaker rows, in input order."""
        rows = list(build_speaker_rows(self._annotator, clip_rows))
        if self._reused_speaker_rows:
            # The user may have renamed the speaker in a reused row.
            rows_by_speaker = {row["speaker"]: row for row in rows} | self._reused_speaker_rows
            rows = [
                rows_by_speaker[name] for name in sorted(rows_by_speaker, key=self._speaker_order.__getitem__)
            ]
        self._multi_speaker_row_count = sum(1 for row in rows if row.get("several_speakers"))
        self._excluded_clip_count = sum(row.get("left_out_clips", 0) for row in rows)
        return rows


def _get_entry_speaker_key(entry: ManifestEntry) -> str:
    return get_speaker_key(build_identity_fields(entry))


def _remove_embedding(row: Row) -> Row:
    return {name: value for name, value in row.items() if name != "embedding"}
