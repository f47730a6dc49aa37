"""The `voicelex train`, `voicelex evaluate` and `voicelex export` commands."""

import argparse
import dataclasses
import json
import sys
from pathlib import Path

from voicelex.cli.options import (
    Options,
    Subparsers,
    add_command,
    add_manifest_arguments,
    add_model_arguments,
    add_size_argument,
    add_vocabulary_arguments,
    get_manifest_options,
    load_model_components,
    load_predictor,
    read_vocabulary_words,
)
from voicelex.cli.output import print_path
from voicelex.errors import VoicelexError

_LABELS_HELP = "the directory of LibriTTS-P's files (default: searched for in and beside DATA)"
# Keywords of `voicelex.training.train`, with their types and help. Each is passed on only if it is given,
# so that the defaults are those of `train`.
_TRAIN_KEYWORDS: dict[str, tuple[type, str]] = {
    "labels": (str, _LABELS_HELP),
    "encoder": (
        str,
        "ecapa or xvector (untrained), or a SpeechBrain Hub id or directory (default: the bundled encoder)",
    ),
    "text_backend": (str, "a sentence-transformers model, for the paper's objective"),
    "keyword": (str, "appended to each word for the paper's objective (default: speech; '' for none)"),
    "negative_weight": (float, "the paper's lambda (default: 0.5)"),
    "margin": (float, "the paper's m (default: 0.2)"),
    "k": (int, "the number of negatives in the paper's loss (default: 1)"),
    "steps": (int, "the maximum number of steps (default: 600, or 2000 with --train-encoder)"),
    "batch_size": (int, "the batch size of each process (default: 128, or 16 with --train-encoder)"),
    "learning_rate": (float, "(default: 0.003, or 0.001 with --train-encoder)"),
    "validate_every": (int, "steps between validations and saved states (default: 50, or 100)"),
    "patience": (int, "validations without improvement before early stopping (default: 5; 0 disables it)"),
    "seed": (int, "the random seed (default: 0)"),
    "device": (str, "cpu or cuda (default: cuda if available)"),
}


def add_commands(subparsers: Subparsers) -> None:
    """Add the `train`, `evaluate` and `export` subcommands."""
    _add_train_command(subparsers)
    _add_evaluate_command(subparsers)
    _add_export_command(subparsers)


def _add_train_command(subparsers: Subparsers) -> None:
    parser = add_command(subparsers, "train", run_train)
    parser.add_argument("data", metavar="DATA", help="a LibriSpeech or LibriTTS directory, or a table")
    parser.add_argument("-o", "--output", required=True, help="the output directory of the checkpoint")
    base_group = parser.add_mutually_exclusive_group()
    base_group.add_argument(
        "--base", metavar="MODEL", help="the model to add words to (default: the bundled model)"
    )
    base_group.add_argument(
        "--from-scratch",
        action="store_true",
        help="keep none of the bundled model's words; with --shipped, start the encoder from random weights",
    )
    add_size_argument(base_group)
    _add_table_arguments(parser)
    parser.add_argument("--objective", default="default", choices=["default", "paper", "closed-set"])
    parser.add_argument(
        "--train-encoder", action="store_true", help="train end to end (default: freeze the encoder)"
    )
    parser.add_argument(
        "--mixed-precision", choices=["no", "bf16", "fp16"], help="(default: no, or the launcher's setting)"
    )
    for keyword, (value_type, help_text) in _TRAIN_KEYWORDS.items():
        parser.add_argument(f"--{keyword.replace('_', '-')}", type=value_type, help=help_text)
    parser.add_argument(
        "--shipped",
        dest="rebuild_cache_directory",
        metavar="CACHE",
        type=Path,
        help="rebuild all bundled weights instead, with resumable state in this directory; --steps 0 keeps "
        "the encoder",
    )
    parser.add_argument(
        "--fine-tune",
        action="store_true",
        help="with --shipped, train the encoder with its own outputs in place of the slowest teachers",
    )
    parser.add_argument(
        "--sources",
        dest="sources_directory",
        metavar="DIR",
        type=Path,
        help="the directory of unpacked sources, which --shipped needs",
    )


def _add_evaluate_command(subparsers: Subparsers) -> None:
    parser = add_command(subparsers, "evaluate", run_evaluate)
    parser.add_argument(
        "data", metavar="DATA", help="a directory of audio whose speakers LibriTTS-P labels, or a table"
    )
    parser.add_argument("--labels", help=_LABELS_HELP)
    _add_table_arguments(parser)
    parser.add_argument(
        "--refit", action="store_true", help="cross-validate new heads on the model's encoder instead"
    )
    parser.add_argument("--json", action="store_true", help="print the metrics as JSON")
    add_model_arguments(parser)


def _add_export_command(subparsers: Subparsers) -> None:
    parser = add_command(subparsers, "export", run_export)
    parser.add_argument("output", metavar="OUTPUT", help="a directory, or a file with --onnx")
    parser.add_argument("--onnx", action="store_true", help="write one self-contained ONNX model")
    parser.add_argument(
        "--sample-rate", type=int, default=16_000, help="the ONNX model's input rate in Hz (default: 16000)"
    )
    add_vocabulary_arguments(parser)
    add_model_arguments(parser)


def _add_table_arguments(parser: argparse.ArgumentParser) -> None:
    add_manifest_arguments(parser)
    parser.add_argument(
        "--columns",
        metavar="A,B",
        type=lambda text: text.split(","),
        help="the table's rating columns (default: detected automatically)",
    )


def run_train(options: Options) -> None:
    """Train a model on your own labels. After an interruption, the same command resumes."""
    if bool(options.rebuild_cache_directory) != bool(options.sources_directory):
        raise VoicelexError("--shipped and --sources need each other. Give both, or neither.")
    if options.fine_tune and not options.rebuild_cache_directory:
        raise VoicelexError(
            "--fine-tune needs --shipped. To train an encoder on your labels, use --train-encoder."
        )
    if options.rebuild_cache_directory:
        from voicelex.training.release.build import rebuild_bundled_weights

        rebuild_bundled_weights(
            Path(options.data),
            Path(options.output),
            cache_directory=options.rebuild_cache_directory,
            sources_directory=options.sources_directory,
            steps=options.steps,
            from_scratch=options.from_scratch,
            fine_tune=options.fine_tune,
            device=options.device,
        )
        return

    from voicelex.training.api import train

    keywords = {name: value for name in _TRAIN_KEYWORDS if (value := getattr(options, name)) is not None}
    if options.from_scratch:
        keywords["base"] = None
    elif options.base:
        keywords["base"] = options.base
    result = train(
        options.data,
        options.output,
        size=options.size,
        columns=options.columns,
        objective=options.objective,
        train_encoder=options.train_encoder,
        mixed_precision=options.mixed_precision,
        **keywords,
        **get_manifest_options(options),
    )
    print(result.figures.to_markdown())
    print(f"Saved to {options.output}; {len(result.unreadable)} clips could not be used.", file=sys.stderr)


def run_evaluate(options: Options) -> None:
    """Evaluate a model and trivial baselines against human ratings."""
    from voicelex.training.evaluate import evaluate_model

    metrics = evaluate_model(
        load_model_components(options),
        options.data,
        options.labels,
        columns=options.columns,
        refit=options.refit,
        text_backend=options.text_backend,
        **get_manifest_options(options),
    )
    print(json.dumps(dataclasses.asdict(metrics)) if options.json else metrics.to_markdown())


def run_export(options: Options) -> None:
    """Export the bundled weights as directories for the Hub, or a model and its vocabulary as ONNX."""
    if options.onnx:
        _export_onnx_model(options)
        return

    from voicelex.checkpoint.format import export_bundled_models

    if options.model or options.head or read_vocabulary_words(options) or options.output.endswith(".onnx"):
        raise VoicelexError(
            "without --onnx, export writes only the bundled weights, into a directory. Add --onnx, or omit "
            "--model, --head, --vocab, --vocab-file and the .onnx suffix."
        )
    for directory in export_bundled_models(options.output, size=options.size):
        print_path(directory)


def _export_onnx_model(options: Options) -> None:
    from voicelex.onnx_export import export_onnx
    from voicelex.predictor import get_engine

    predictor = load_predictor(options)
    vocabulary = get_engine(predictor).build_vocabulary(read_vocabulary_words(options), options.reference)
    module = predictor.as_module(sample_rate=options.sample_rate)
    print_path(export_onnx(module, vocabulary, options.output))
