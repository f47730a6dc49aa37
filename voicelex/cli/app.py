"""The `voicelex app` command."""

import argparse
import signal
import time
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from voicelex.cli.options import Options, Subparsers, add_command, add_model_arguments, load_predictor

if TYPE_CHECKING:
    from voicelex.predictor import AttributePredictor


def add_commands(subparsers: Subparsers) -> None:
    """Add the `app` subcommand."""
    parser = add_command(subparsers, "app", run_app)
    parser.add_argument("annotations", nargs="?", help="an output file of `voicelex annotate`, to search")
    parser.add_argument("--port", type=int, help="the TCP port (default: the first free one from 7860)")
    add_model_arguments(parser)


def run_app(options: Options) -> None:
    """Describe a clip or search a corpus in your browser. Only this machine can reach the page."""
    from voicelex.app.server import serve_app

    # SIGTERM raises KeyboardInterrupt, so that `kill` also deletes the uploaded files.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    predictor = load_predictor(options)
    # Only the bundled model with its default head comes in two sizes.
    loader = None if options.model or options.head else partial(_load_predictor_of_size, options)
    with (
        serve_app(options.annotations, predictor, port=options.port, load_predictor=loader) as url,
        suppress(KeyboardInterrupt),
    ):
        print(f"Open {url} in your browser. Ctrl+C stops it.", flush=True)
        while True:
            time.sleep(60)


def _load_predictor_of_size(options: Options, size: str) -> AttributePredictor:
    return load_predictor(argparse.Namespace(**vars(options) | {"size": size}))
