"""The `voicelex describe` command."""

import json
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, BinaryIO

from voicelex.cli.options import (
    CAPTION_STYLES,
    Options,
    Subparsers,
    add_command,
    add_model_arguments,
    add_vocabulary_arguments,
    load_predictor,
    read_vocabulary_words,
)
from voicelex.cli.output import print_error
from voicelex.display import DEFAULT_CHART_ROW_COUNT, escape_control_characters
from voicelex.errors import AudioError

if TYPE_CHECKING:
    from voicelex.description import Description, DiarizedSpeaker
    from voicelex.predictor import AttributePredictor

_UNKNOWN_SPEAKER_COUNT = object()  # the value of `--speakers` without a number
_MAX_TITLE_TURNS = 6


def add_commands(subparsers: Subparsers) -> None:
    """Add the `describe` subcommand."""
    parser = add_command(subparsers, "describe", run_describe)
    parser.add_argument("files", nargs="+", metavar="FILE", help="audio or video; - is standard input")
    add_vocabulary_arguments(parser)
    parser.add_argument("--channel", type=int, help="a channel index from 0 (default: mix all channels)")
    parser.add_argument(
        "--all", action="store_true", help="chart every word, not only the highest and lowest"
    )
    parser.add_argument("--details", action="store_true", help="add each word's basis and reliability")
    parser.add_argument("--prompt", choices=CAPTION_STYLES, help="add a caption in this style")
    parser.add_argument(
        "--speakers",
        nargs="?",
        type=int,
        const=_UNKNOWN_SPEAKER_COUNT,
        metavar="N",
        help="describe each speaker; N is the number of speakers, if known",
    )
    parser.add_argument("--rttm", action="store_true", help="print the speaker turns in RTTM format")
    parser.add_argument("--json", action="store_true", help="print one JSON object per line")
    add_model_arguments(parser)


def run_describe(options: Options) -> int:
    """Score the voice in each file, or each speaker in it."""
    predictor = load_predictor(options)
    words = read_vocabulary_words(options)
    if options.speakers is not None or options.rttm:
        error_count = _describe_conversations(options, predictor, words)
    else:
        error_count = _describe_clips(options, predictor, words)
    return 1 if error_count else 0


def _describe_clips(options: Options, predictor: AttributePredictor, words: list[str] | None) -> int:
    """Print each file's description as soon as it is ready, and return the number of failed files."""
    from voicelex.predictor import get_engine

    engine = get_engine(predictor)
    vocabulary = engine.build_vocabulary(words, options.reference)
    results = engine.encode([_resolve_input(path) for path in options.files], channel=options.channel)
    error_count = 0
    for path, result in zip(options.files, results, strict=True):
        if isinstance(result, AudioError):
            print_error(result)
            error_count += 1
        else:
            description = next(engine.describe_features([result], vocabulary))
            _print_description(options, description, title=path, json_fields={"audio": path})
    return error_count


def _describe_conversations(options: Options, predictor: AttributePredictor, words: list[str] | None) -> int:
    """Diarize and print each file, and return the number of failed files."""
    from voicelex.audio.source import format_path
    from voicelex.diarization.rttm import assign_file_ids, format_rttm_lines

    speaker_count = None if options.speakers is _UNKNOWN_SPEAKER_COUNT else options.speakers
    file_ids = assign_file_ids([format_path(path) for path in options.files])
    error_count = 0
    for path in options.files:
        try:
            speakers = predictor.describe_conversation(
                _resolve_input(path),
                words,
                speakers=speaker_count,
                channel=options.channel,
                reference=options.reference,
            )
        except AudioError as error:
            print_error(error)
            error_count += 1
            continue
        if options.rttm:
            print("\n".join(format_rttm_lines(speakers, file_id=file_ids[format_path(path)])))
        else:
            _print_speakers(options, speakers, path)
    return error_count


def _resolve_input(path: str) -> str | BinaryIO:
    return sys.stdin.buffer if path == "-" else path


def _print_speakers(options: Options, speakers: Sequence[DiarizedSpeaker], path: str) -> None:
    for number, speaker in enumerate(speakers, start=1):
        times = ", ".join(f"{start:.1f}-{end:.1f}" for start, end in speaker.turns[:_MAX_TITLE_TURNS])
        if len(speaker.turns) > _MAX_TITLE_TURNS:
            times += " ..."
        title = f"{path}, speaker {number} of {len(speakers)}, at {times} s"
        json_fields = {"audio": path, "talker": number, "turns": speaker.turns, "channel": speaker.channel}
        _print_description(options, speaker.description, title=title, json_fields=json_fields)


def _print_description(
    options: Options, description: Description, *, title: str, json_fields: dict[str, Any]
) -> None:
    """Print a JSON object that starts with `json_fields`, or a chart under `title`."""
    caption = description.to_prompt(options.prompt) if options.prompt else None
    if options.json:
        record = json_fields | description.to_dict()
        if caption is not None:
            record["prompt"] = caption
        print(json.dumps(record))
        return

    shows_all_words = options.all or options.vocab or options.vocab_file
    print(escape_control_characters(title))
    print(description.chart(None if shows_all_words else DEFAULT_CHART_ROW_COUNT, details=options.details))
    if caption is not None:
        print(caption)
    if len(options.files) > 1 or options.speakers is not None:
        print()
