"""The `voicelex match` command."""

import json
from pathlib import Path
from typing import TYPE_CHECKING

from voicelex.cli.options import (
    Options,
    Subparsers,
    add_command,
    add_manifest_arguments,
    add_model_arguments,
    get_manifest_options,
    load_predictor,
)
from voicelex.cli.output import print_error, print_table
from voicelex.display import escape_control_characters
from voicelex.errors import DataError

if TYPE_CHECKING:
    from voicelex.corpus.prompt_evaluation import AdherenceSummary

_MAX_LISTED_IGNORED_PHRASES = 8


def add_commands(subparsers: Subparsers) -> None:
    """Add the `match` subcommand."""
    parser = add_command(subparsers, "match", run_match)
    parser.add_argument(
        "input", help="an audio file or, without a prompt, a table with the columns audio and prompt"
    )
    parser.add_argument("prompt", nargs="?", help="such as 'a calm older woman, in a quiet room'")
    parser.add_argument("--json", action="store_true", help="print one JSON object per clip")
    parser.add_argument(
        "--prompt-column", metavar="COLUMN", help="the column of a table that has the prompts"
    )
    add_manifest_arguments(parser)
    add_model_arguments(parser)


def run_match(options: Options) -> int:
    """Check a clip against a prompt, clause by clause, or summarize prompt adherence for a table of clips."""
    from voicelex.audio.constants import AUDIO_SUFFIXES

    if options.prompt is None:
        if Path(options.input).suffix.lower() in AUDIO_SUFFIXES:
            raise DataError(
                f"give a prompt after {options.input}, or give a table with the columns audio and prompt."
            )
        return _match_table_rows(options)

    match = load_predictor(options).describe(options.input).match(options.prompt)
    if options.json:
        print(json.dumps({"audio": options.input, **match.to_dict()}))
    else:
        print(repr(match))
    return 0


def _match_table_rows(options: Options) -> int:
    """Match every row of the input table, and return the exit status: 1 if any row failed."""
    from voicelex.corpus.prompt_evaluation import AdherenceSummary, match_table

    summary = AdherenceSummary()
    results = match_table(
        options.input,
        predictor=load_predictor(options),
        prompt_column=options.prompt_column,
        **get_manifest_options(options),
    )
    for result in results:
        summary.add_result(result)
        if options.json:
            fields = result.match.to_dict() if result.match else {"error": result.error}
            print(json.dumps({"audio": result.audio, "prompt": result.prompt, **fields}))
        elif result.error:
            print_error(result.error)
    if not options.json and summary.scores:
        _print_summary(summary)
    return 1 if summary.error_count else 0


def _print_summary(summary: AdherenceSummary) -> None:
    print(
        f"{len(summary.scores)} clips, mean match {summary.mean_score:.2f}, "
        f"mean coverage {summary.mean_coverage:.0%}; {summary.error_count} with errors"
    )
    if summary.multiple_speaker_count:
        print(f"{summary.multiple_speaker_count} with several speakers, scored by the lowest match of any")
    print()
    rows = [
        (
            kind,
            statistics.clause_count,
            statistics.mean_probability,
            f"{statistics.hold_fraction:.0%}",
            f"{statistics.fail_fraction:.0%}",
        )
        for kind, statistics in summary.compute_clause_statistics().items()
    ]
    print_table(["kind", "clauses", "mean chance", "hold", "fail"], rows)
    if summary.ignored_counts:
        most_common = summary.ignored_counts.most_common(_MAX_LISTED_IGNORED_PHRASES)
        phrases = ", ".join(f"{text} ({count})" for text, count in most_common)
        print(f"\nignored most often: {escape_control_characters(phrases)}")
