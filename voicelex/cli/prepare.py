"""The `voicelex prepare` command."""

from dataclasses import fields

from voicelex.cli.corpus import add_executor_arguments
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
from voicelex.corpus.preparation.settings import CPU_ASR_MODEL, DATASET_FORMATS, GPU_ASR_MODEL, ClipSettings

_THRESHOLD_HELP = {
    "min_seconds": "the shortest clip",
    "max_seconds": "the longest clip, at most 30",
    "min_mos": "the lowest predicted quality, from 1 to 5",
    "max_music": "the highest probability of music, from 0 to 1",
    "max_dropout_percent": "the highest percentage of speech lost in dropouts",
    "max_overlap": "the highest fraction of speech in which two speakers overlap",
    "min_match": "the lowest match score for --keep, from 0 to 1",
}


def add_commands(subparsers: Subparsers) -> None:
    """Add the `prepare` subcommand."""
    parser = add_command(subparsers, "prepare", run_prepare)
    parser.add_argument("input", nargs="+", help="audio or video files, directories of them, or a manifest")
    parser.add_argument("-o", "--output", required=True, metavar="DIRECTORY", help="the dataset's directory")
    parser.add_argument(
        "--format", default="audiofolder", choices=DATASET_FORMATS, help="the manifest (default: %(default)s)"
    )
    parser.add_argument("--sample-rate", type=int, metavar="HZ", help="of the clips (default: the source's)")
    parser.add_argument("--style", default="plain", choices=CAPTION_STYLES, help="the descriptions' style")
    add_vocabulary_arguments(parser)
    add_executor_arguments(parser)

    filters = parser.add_argument_group("filters")
    filters.add_argument(
        "--keep", metavar="PROMPT", help="keep only clips that match, such as 'a calm woman'"
    )
    for name, help_text in _THRESHOLD_HELP.items():
        filters.add_argument(
            f"--{name.replace('_', '-')}",
            type=float,
            default=getattr(ClipSettings, name),
            metavar="X",
            help=f"{help_text} (default: %(default)g)",
        )

    transcription = parser.add_argument_group("transcription")
    transcription.add_argument("--no-transcripts", action="store_true", help="do not transcribe the clips")
    transcription.add_argument(
        "--asr-model",
        metavar="MODEL",
        help=f"a Whisper Hub id or directory (default: {GPU_ASR_MODEL} on a GPU, else {CPU_ASR_MODEL})",
    )
    transcription.add_argument("--language", help="a code such as 'de' (default: detected for each clip)")
    add_manifest_arguments(parser)
    add_model_arguments(parser)


def run_prepare(options: Options) -> int:
    """Cut raw recordings into a TTS training set. A second run resumes or updates it."""
    from voicelex.corpus.preparation.prepare import prepare

    summary = prepare(
        options.input,
        options.output,
        format=options.format,
        transcripts=not options.no_transcripts,
        asr_model=options.asr_model,
        language=options.language,
        vocab=read_vocabulary_words(options),
        reference=options.reference,
        style=options.style,
        predictor=load_predictor(options),
        jobs=options.jobs,
        ray=options.ray,
        **{field.name: getattr(options, field.name) for field in fields(ClipSettings)},
        **get_manifest_options(options),
    )
    print(summary)
    return 0 if summary.clips else 1
