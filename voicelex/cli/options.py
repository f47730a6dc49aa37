"""Arguments that several subcommands share, and the loading of what they specify."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, cast

from voicelex.manifests.options import TIME_UNITS, ManifestOptions

if TYPE_CHECKING:
    from voicelex.model import ModelComponents
    from voicelex.predictor import AttributePredictor

type Options = argparse.Namespace
type Subparsers = argparse._SubParsersAction[argparse.ArgumentParser]
type CommandHandler = Callable[[Options], int | None]  # returns the exit status; None means 0

CAPTION_STYLES = ("plain", "parler", "promptttspp")


def add_command(subparsers: Subparsers, name: str, handler: CommandHandler) -> argparse.ArgumentParser:
    """Add a subcommand that calls `handler`. The handler's docstring is the subcommand's help."""
    description = handler.__doc__ or ""
    parser = subparsers.add_parser(name, help=description.partition("\n")[0], description=description)
    parser.set_defaults(handler=handler)
    return parser


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments that `load_predictor` and `load_model_components` read."""
    group = parser.add_argument_group("model")
    group.add_argument("--model", help="a checkpoint directory or Hub id (default: the bundled model)")
    add_size_argument(group)
    group.add_argument("--revision", help="the revision of a Hub model")
    group.add_argument("--head", help="'paper' for the paper's head")
    group.add_argument("--text-backend", help="a sentence-transformers model for words outside the lexicon")
    group.add_argument("--device", help="cpu or cuda (default: cuda if available)")
    group.add_argument(
        "--precision",
        default="auto",
        choices=["auto", "float32"],
        help="auto selects the fastest arithmetic on this processor, such as float16 on a GPU",
    )


def add_size_argument(parser: argparse._ActionsContainer) -> None:
    """Add `--size`, which selects the bundled model."""
    parser.add_argument(
        "--size",
        default="base",
        choices=["base", "large"],
        help="the bundled model: large also scores accents and languages, but is much slower on a CPU and "
        "downloads 967 MB at first use (default: base)",
    )


def load_predictor(options: Options) -> AttributePredictor:
    """Load the predictor that the model arguments specify."""
    from voicelex.predictor import AttributePredictor

    return AttributePredictor(load_model_components(options), text_backend=options.text_backend)


def load_model_components(options: Options) -> ModelComponents:
    """Load the encoder pipeline and the head that the model arguments specify."""
    from voicelex.model import load_model

    return load_model(
        options.model,
        size=options.size,
        head_name=options.head,
        revision=options.revision,
        device=options.device,
        precision=options.precision,
    )


def add_manifest_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments that `get_manifest_options` reads."""
    group = parser.add_argument_group("manifest", "Each is inferred from the input unless that is ambiguous.")
    group.add_argument("--audio-column", metavar="COLUMN", help="the column that has the audio or its path")
    group.add_argument("--audio-root", metavar="DIRECTORY", help="where relative audio paths start")
    group.add_argument("--time-unit", choices=TIME_UNITS, help="for time columns whose names state no unit")
    group.add_argument(
        "--first-channel", type=int, choices=[0, 1], help="the first channel's number in the channel column"
    )
    group.add_argument(
        "--speaker",
        metavar="COLUMN|LEVEL",
        type=_parse_column_or_level,
        help="the column or directory level that names the speaker: 1 is the first level below the input, "
        "and -1 is the file's parent",
    )
    group.add_argument(
        "--ignore-columns",
        metavar="A,B",
        type=_split_comma_list,
        action="extend",
        help="columns that are plain data, although their names suggest a role such as a time",
    )
    group.add_argument(
        "--header",
        metavar="A,B",
        type=_split_comma_list,
        help="the columns of a pipe-separated list without a header line, such as id,speaker,text",
    )
    group.add_argument("--sheet", help="the worksheet of an .xlsx file")


def get_manifest_options(options: Options) -> ManifestOptions:
    """Return the manifest arguments that were given, as keyword arguments for a call that reads one."""
    values = {name: getattr(options, name, None) for name in ManifestOptions.__optional_keys__}
    return cast(ManifestOptions, {name: value for name, value in values.items() if value is not None})


def add_vocabulary_arguments(parser: argparse.ArgumentParser) -> None:
    """Add `--vocab`, `--vocab-file` and `--reference`."""
    parser.add_argument(
        "--vocab",
        action="append",
        metavar="A,B",
        help="words or phrases, separated by commas, semicolons or line breaks (default: the 44 rated words)",
    )
    parser.add_argument("--vocab-file", type=Path, metavar="FILE", help="one word or phrase per line")
    parser.add_argument(
        "--reference",
        default="all",
        choices=["all", "female", "male"],
        help="the group of voices to which scores are relative",
    )


def read_vocabulary_words(options: Options) -> list[str] | None:
    """Return the words of `--vocab` and then of `--vocab-file`, or None if neither is given."""
    if options.vocab is None and options.vocab_file is None:
        return None
    from voicelex.text.normalization import split_word_list

    words = []
    for word_list in options.vocab or ():
        words += split_word_list(word_list)
    if options.vocab_file:
        from voicelex.manifests.tables import read_words

        words += read_words(options.vocab_file)
    return words


def _split_comma_list(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


def _parse_column_or_level(text: str) -> int | str:
    return int(text) if text.removeprefix("-").isdecimal() else text
