"""Measure how well a table of clips matches its prompts, for example to evaluate a TTS model."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice
from statistics import fmean
from typing import NamedTuple, Unpack

from voicelex.checkpoint.format import Location
from voicelex.corpus.batching import batch_entries
from voicelex.corpus.in_memory import encode_entries
from voicelex.description import Description
from voicelex.errors import DataError, VocabularyError
from voicelex.manifests.entries import ManifestEntry, is_empty
from voicelex.manifests.options import ManifestOptions, format_option
from voicelex.manifests.reader import has_embedded_audio, read_corpus
from voicelex.manifests.tables import normalize_column_name
from voicelex.predictor import AttributePredictor, get_engine
from voicelex.prompts.match import Match

logger = logging.getLogger(__name__)

# In order of precedence. In Parler-TTS's tables, "prompt" is the transcript.
_PROMPT_COLUMNS = ("description", "text_description", "prompt", "caption")
_CLIP_BATCH_SIZE = 256
_SHARD_SAMPLE_SIZE = 32  # rows searched for the prompt column, where reading a row reads its audio


class PromptResult(NamedTuple):
    """The result for one row of a test set. Exactly one of `match` and `error` is set."""

    audio: str
    prompt: str
    match: Match | None
    error: str | None


class ClauseStatistics(NamedTuple):
    """Statistics of a group of prompt clauses.

    Attributes:
        clause_count: The number of clauses in the group.
        mean_probability: The mean probability that a clause holds.
        hold_fraction: The fraction of clauses with the verdict "holds".
        fail_fraction: The fraction of clauses with the verdict "fails".
    """

    clause_count: int
    mean_probability: float
    hold_fraction: float
    fail_fraction: float


class AdherenceSummary:
    """Running statistics of the results that `match_table` yields.

    Attributes:
        scores: The match score of each row that has one.
        coverages: The coverage of each of those rows.
        multiple_speaker_count: The number of those rows whose clip has multiple speakers.
        error_count: The number of rows without a match.
        ignored_counts: How often each prompt span was ignored.
    """

    def __init__(self) -> None:
        self.scores: list[float] = []
        self.coverages: list[float] = []
        self.multiple_speaker_count = 0
        self.error_count = 0
        self.ignored_counts: Counter[str] = Counter()
        self._probability_sums: dict[str, float] = defaultdict(float)
        self._verdict_counts: dict[str, Counter[str]] = defaultdict(Counter)

    @property
    def mean_score(self) -> float:
        """The mean match score. It requires at least one row with a match."""
        return fmean(self.scores)

    @property
    def mean_coverage(self) -> float:
        """The mean fraction of a prompt's demands that were scored. It requires a row with a match."""
        return fmean(self.coverages)

    def add_result(self, result: PromptResult) -> None:
        """Update the statistics with one row's result."""
        if result.match is None:
            self.error_count += 1
            return
        self.scores.append(result.match.score)
        self.coverages.append(result.match.coverage)
        if result.match.several_speakers:
            self.multiple_speaker_count += 1
        self.ignored_counts.update(result.match.ignored)
        for clause in result.match.clauses:
            for kind in ("all", clause.kind):
                self._probability_sums[kind] += clause.chance
                self._verdict_counts[kind][clause.verdict] += 1

    def compute_clause_statistics(self) -> dict[str, ClauseStatistics]:
        """Return statistics for each clause kind and for "all", sorted by key."""
        statistics = {}
        for kind, verdict_counts in sorted(self._verdict_counts.items()):
            clause_count = verdict_counts.total()
            statistics[kind] = ClauseStatistics(
                clause_count=clause_count,
                mean_probability=self._probability_sums[kind] / clause_count,
                hold_fraction=verdict_counts["holds"] / clause_count,
                fail_fraction=verdict_counts["fails"] / clause_count,
            )
        return statistics


def match_table(
    table: Location,
    *,
    predictor: AttributePredictor | None = None,
    prompt_column: str | None = None,
    **manifest_options: Unpack[ManifestOptions],
) -> Iterator[PromptResult]:
    """Match each clip of a manifest against its prompt.

    Args:
        table: Any manifest that `annotate` reads.
        predictor: The model to use. Defaults to the bundled model.
        prompt_column: The column that has the prompts. By default it is the first of description,
            text_description, prompt and caption that the table has.
        **manifest_options: Settle how an ambiguous manifest is read.

    Yields:
        One result per row, in order. An invalid clip or prompt gives a result with `error` set.

    Raises:
        DataError: If the manifest is ambiguous or has no prompt column.
    """
    corpus = read_corpus(table, **manifest_options)
    sampled_entries = islice(corpus, _SHARD_SAMPLE_SIZE if has_embedded_audio(table) else None)
    prompt_column = _resolve_prompt_column(table, sampled_entries, prompt_column)
    logger.info("Prompts are in the column %r.", prompt_column)
    engine = get_engine(predictor or AttributePredictor.from_pretrained())
    vocabulary = engine.build_vocabulary()

    prompted_entries = (_require_prompt(entry, prompt_column) for entry in corpus)
    for entries in batch_entries(prompted_entries, _CLIP_BATCH_SIZE):
        for entry, result in zip(entries, encode_entries(engine, entries), strict=True):
            audio_name = entry.clip.name
            prompt = _get_prompt(entry, prompt_column)
            if isinstance(result, str):
                yield PromptResult(audio=audio_name, prompt=prompt, match=None, error=result)
            else:
                description = next(engine.describe_features([result], vocabulary))
                yield _match_prompt(audio_name, prompt, description)


def _resolve_prompt_column(
    table: Location, entries: Iterable[ManifestEntry], requested_name: str | None
) -> str:
    """Return the name of the prompt column, as the table spells it."""
    column_names = dict.fromkeys(name for entry in entries for name in entry.columns)
    name_by_key = {normalize_column_name(name): name for name in column_names}
    keys = [normalize_column_name(requested_name)] if requested_name else _PROMPT_COLUMNS
    for key in keys:
        if key in name_by_key:
            return name_by_key[key]
    raise DataError(
        f"{table} has no prompts: none of its columns {list(column_names)} is named "
        f"{requested_name or 'prompt or description'}. Name one with {format_option('prompt_column')}."
    )


def _require_prompt(entry: ManifestEntry, prompt_column: str) -> ManifestEntry:
    """Return `entry`, with an error message if its prompt is empty."""
    if entry.error_message or _get_prompt(entry, prompt_column):
        return entry
    return entry._replace(error_message=f"{entry.clip.name}: the prompt in {prompt_column!r} is empty")


def _match_prompt(audio_name: str, prompt: str, description: Description) -> PromptResult:
    try:
        match = description.match(prompt)
    except VocabularyError as error:
        return PromptResult(audio=audio_name, prompt=prompt, match=None, error=f"{audio_name}: {error}")
    return PromptResult(audio=audio_name, prompt=prompt, match=match, error=None)


def _get_prompt(entry: ManifestEntry, prompt_column: str) -> str:
    value = entry.columns.get(prompt_column)
    return "" if is_empty(value) else str(value)
