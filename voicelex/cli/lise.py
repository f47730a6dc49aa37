"""The arguments of `voicelex lise`. Its actions are in `lise_actions`, which is slow to import."""

import argparse
from pathlib import Path

from voicelex.cli.options import Options, Subparsers, add_manifest_arguments, add_model_arguments

_CORPUS_HELP = "a directory with one subdirectory per speaker, or a manifest"
_VOICES_HELP = "audio files, or one .npy file of embeddings"


def add_commands(subparsers: Subparsers) -> None:
    """Add the `lise` subcommand and its actions."""
    description = "Decompose speaker embeddings into components that listeners can distinguish."
    parser = subparsers.add_parser("lise", help=description, description=description)
    actions = parser.add_subparsers(required=True, metavar="ACTION")
    _add_decomposition_actions(actions)
    _add_comparison_actions(actions)
    _add_verification_actions(actions)
    _add_listening_actions(actions)


def _add_decomposition_actions(actions: Subparsers) -> None:
    parser = _add_action(
        actions, "fit", "Fit a decomposer on each speaker's mean embedding.", loads_decomposer=False
    )
    parser.add_argument("input", type=Path, help=f"{_CORPUS_HELP}, or a .npy file of embeddings")
    add_manifest_arguments(parser)
    parser.add_argument("-o", "--output", required=True, help="the output directory")
    parser.add_argument("-k", "--components", type=int, default=35, help="(default: 35)")
    parser.add_argument("--sparsity", type=float, help="the fraction of zero weights")

    parser = _add_action(actions, "transform", "Print each voice's weights as JSON Lines.")
    parser.add_argument("voices", nargs="+", help=_VOICES_HELP)
    _add_plot_argument(parser)

    parser = _add_action(actions, "names", "List the stored component names, or compute them on a corpus.")
    parser.add_argument("input", type=Path, nargs="?", help=_CORPUS_HELP)
    add_manifest_arguments(parser)

    parser = _add_action(
        actions, "explore", "Write a page with each component's name, histogram and examples."
    )
    parser.add_argument("input", type=Path, help=_CORPUS_HELP)
    add_manifest_arguments(parser)
    parser.add_argument("-o", "--output", required=True, metavar="PAGE.html")

    parser = _add_action(actions, "edit", "Change the specified weights, and save the edited embeddings.")
    parser.add_argument("voices", nargs="+", help=_VOICES_HELP)
    parser.add_argument(
        "--set",
        required=True,
        action="append",
        type=_parse_weight_assignment,
        metavar="COMPONENT=WEIGHT",
        help="a component's index and weight, or a word and standard deviations, such as deeper=1",
    )
    parser.add_argument(
        "--relative", action="store_true", help="interpret the values as changes, in standard deviations"
    )
    parser.add_argument("-o", "--output", required=True, type=Path, metavar="EMBEDDINGS.npy")


def _add_comparison_actions(actions: Subparsers) -> None:
    parser = _add_action(actions, "match", "Decompose the similarity of two voices by component.")
    parser.add_argument("voices", nargs="+", help=f"two {_VOICES_HELP}")
    _add_plot_argument(parser)

    parser = _add_action(actions, "groups", "Compare groups of speakers, component by component.")
    parser.add_argument("input", type=Path, help="a manifest")
    add_manifest_arguments(parser)
    parser.add_argument(
        "--by", required=True, metavar="COLUMN", help="the column that names each speaker's group"
    )
    _add_plot_argument(parser)


def _add_verification_actions(actions: Subparsers) -> None:
    parser = _add_action(
        actions, "verify", "Print the EER and minDCF of embeddings and their reconstructions."
    )
    parser.add_argument("input", type=Path, help=_CORPUS_HELP)
    add_manifest_arguments(parser)
    _add_trials_argument(parser)

    parser = _add_action(
        actions, "sweep", "Print the EER of LISE and PCA for 5 to 50 components.", loads_decomposer=False
    )
    parser.add_argument("training", type=Path, help="the corpus to fit on")
    parser.add_argument("input", type=Path, help="a corpus of other speakers, to verify")
    add_manifest_arguments(parser)
    _add_trials_argument(parser)
    _add_plot_argument(parser)


def _add_listening_actions(actions: Subparsers) -> None:
    parser = _add_action(actions, "listen", "Write a blind listening test with a PCA control, and its key.")
    parser.add_argument("input", type=Path, help=_CORPUS_HELP)
    add_manifest_arguments(parser)
    parser.add_argument("-o", "--output", required=True, metavar="PAGE.html")
    parser.add_argument("--components", type=int, nargs="+", help="the components to test (default: all)")
    parser.add_argument(
        "--minutes",
        type=int,
        default=15,
        help="the maximum session length, at two minutes per round (default: 15)",
    )
    parser.add_argument("--seed", type=int, help="the random seed of the design")

    parser = _add_action(
        actions, "score", "Score listeners' answer files.", loads_decomposer=False, loads_model=False
    )
    parser.add_argument("key", help="the .key.json file that `listen` wrote beside the page")
    parser.add_argument("answers", nargs="+", help="the listeners' answer files")


def _add_action(
    actions: Subparsers,
    name: str,
    description: str,
    *,
    loads_decomposer: bool = True,
    loads_model: bool = True,
) -> argparse.ArgumentParser:
    """Add an action that calls `lise_actions.run_<name>`."""
    parser = actions.add_parser(name, help=description, description=description)
    parser.set_defaults(handler=_run_action, action=name)
    if loads_decomposer:
        parser.add_argument("--lise", help="a decomposer's directory or Hub id (default: the bundled one)")
    if loads_model:
        add_model_arguments(parser)
    return parser


def _add_plot_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--plot", metavar="PICTURE.png", help="also save a plot to this file")


def _add_trials_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--trials", type=Path, help="a trial list in VoxCeleb1-O format (default: all pairs)")


def _parse_weight_assignment(text: str) -> tuple[int | str, float]:
    component, _, weight = text.partition("=")
    try:
        return _parse_index_or_word(component), float(weight)
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected COMPONENT=WEIGHT, such as 3=0.2, got {text!r}") from None


def _parse_index_or_word(text: str) -> int | str:
    return text if any(map(str.isalpha, text)) else int(text)


def _run_action(options: Options) -> None:
    from voicelex.cli import lise_actions

    getattr(lise_actions, f"run_{options.action}")(options)
