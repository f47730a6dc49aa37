"""The `voicelex annotate` and `voicelex search` commands."""

import argparse
import json
import logging

from voicelex.cli.options import (
    CAPTION_STYLES,
    Options,
    Subparsers,
    add_command,
    add_manifest_arguments,
    add_model_arguments,
    add_vocabulary_arguments,
    get_manifest_options,
    load_predictor,
    read_vocabulary_words,
)
from voicelex.cli.output import print_path, print_table

logger = logging.getLogger(__name__)


def add_commands(subparsers: Subparsers) -> None:
    """Add the `annotate` and `search` subcommands."""
    _add_annotate_command(subparsers)
    _add_search_command(subparsers)


def add_executor_arguments(parser: argparse.ArgumentParser) -> None:
    """Add `--jobs` and `--ray`."""
    parser.add_argument(
        "--jobs", type=int, default=1, help="worker processes (default: one, with up to 8 threads)"
    )
    parser.add_argument("--ray", action="store_true", help="run the jobs on Ray (the cluster in RAY_ADDRESS)")


def _add_annotate_command(subparsers: Subparsers) -> None:
    parser = add_command(subparsers, "annotate", run_annotate)
    parser.add_argument("input", nargs="+", help="a directory, a manifest, or Parquet or WebDataset shards")
    parser.add_argument("-o", "--output", required=True, help="a .jsonl, .csv or .parquet file")
    add_vocabulary_arguments(parser)
    parser.add_argument("--style", default="plain", choices=CAPTION_STYLES, help="the caption style")
    parser.add_argument("--per-speaker", action="store_true", help="write one row per speaker, not per clip")
    parser.add_argument(
        "--cluster-speakers", action="store_true", help="infer the speakers from their voices"
    )
    add_executor_arguments(parser)
    add_manifest_arguments(parser)
    add_model_arguments(parser)


def _add_search_command(subparsers: Subparsers) -> None:
    parser = add_command(subparsers, "search", run_search)
    parser.add_argument("annotations", help="an output file of `voicelex annotate`")
    parser.add_argument("query", nargs="?", help="such as 'a deep, calm older man'")
    parser.add_argument(
        "--like", metavar="CLIP", help="find voices similar to this clip; the query then specifies changes"
    )
    parser.add_argument("--top", type=int, default=10, help="the number of results (default: 10)")
    parser.add_argument("--per-speaker", action="store_true", help="rank speakers, not clips")
    parser.add_argument("--json", action="store_true", help="print one JSON object per line")
    parser.add_argument(
        "--report",
        metavar="PAGE.html",
        help="write an HTML report on the corpus; a query or --like ranks its speakers",
    )
    add_model_arguments(parser)


def run_annotate(options: Options) -> int:
    """Describe and caption a corpus into one file. A second run processes only what has changed."""
    from voicelex.corpus.annotation.annotate import annotate

    summary = annotate(
        options.input,
        options.output,
        read_vocabulary_words(options),
        predictor=load_predictor(options),
        reference=options.reference,
        style=options.style,
        per_speaker=options.per_speaker,
        cluster_speakers=options.cluster_speakers,
        jobs=options.jobs,
        ray=options.ray,
        **get_manifest_options(options),
    )
    print(summary)
    return 1 if summary.errors == summary.clips else 0


def run_search(options: Options) -> None:
    """Find voices in an annotation file by description or by similarity, or write a report on it."""
    from voicelex.corpus.voice_index import VoiceIndex

    predictor = load_predictor(options)
    if options.report:
        from voicelex.corpus.report import write_report

        write_report(
            options.annotations, options.report, query=options.query, like=options.like, predictor=predictor
        )
        if options.query is None and options.like is None:
            print_path(options.report)
            return
        logger.info("wrote %s", options.report)  # standard output is reserved for the hits

    index = VoiceIndex.load(options.annotations, predictor=predictor)
    if options.per_speaker:
        index = index.by_speaker()
    query = None if options.query is None else index.space.compile_query(options.query)
    hits = index.search(query, like=options.like, top=options.top)
    if query is not None:
        logger.info("coverage %.0f%%", 100 * query.coverage)
    if options.json:
        print("\n".join(json.dumps(hit._asdict()) for hit in hits))
    else:
        rows = [(hit.score, hit.speaker or "", hit.location) for hit in hits]
        print_table(["match", "speaker", "audio"], rows)
