"""The entry point of the `voicelex` command.

The command modules import torch and other slow dependencies only inside the functions that run a command,
so that `--help` and usage errors are fast.
"""

import argparse
import atexit
import gc
import io
import logging
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from voicelex import __version__
from voicelex.cli import app, corpus, describe, lise, match, prepare, training
from voicelex.cli.output import EscapingFormatter, print_error
from voicelex.display import escape_control_characters
from voicelex.errors import VoicelexError

_INTERRUPTED_STATUS = 130  # 128 + SIGINT


class _ArgumentParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """Exit with a usage error. The message is escaped, because it can quote file names."""
        super().error(escape_control_characters(message))


def build_parser() -> argparse.ArgumentParser:
    """Build the argument parser with all subcommands."""
    parser = _ArgumentParser(prog="voicelex", description="Say in words what a voice sounds like.")
    parser.add_argument("--version", action="version", version=f"voicelex {__version__}")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in (app, describe, match, corpus, prepare, training, lise):
        module.add_commands(subparsers)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command in `arguments`, by default `sys.argv[1:]`, and return its exit status."""
    options = build_parser().parse_args(arguments)
    atexit.register(gc.freeze)  # Collecting torch's objects at exit takes a tenth of a short command's time.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    log_handler = logging.StreamHandler()
    log_handler.setFormatter(EscapingFormatter())
    logging.basicConfig(handlers=[log_handler])
    logging.getLogger("voicelex").setLevel(logging.INFO)
    try:
        status: int | None = options.handler(options)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader, such as `head`, closed the pipe. Redirecting prevents a second error at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (VoicelexError, OSError) as error:
        print_error(error)
        return 1
    except KeyboardInterrupt:
        return _INTERRUPTED_STATUS
    return status or 0
