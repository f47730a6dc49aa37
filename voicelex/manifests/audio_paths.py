"""Resolution of the audio paths in a manifest against one base directory."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from voicelex.audio.source import format_path
from voicelex.errors import DataError
from voicelex.manifests.options import ManifestOptions

# The manifest's own directory, then those of Common Voice and of its Spontaneous Speech.
DEFAULT_SUBDIRECTORIES = ("", "clips", "audios")

_URL = re.compile(r"(\w+::)*[A-Za-z][\w+.-]+://")
_WORKING_DIRECTORY = Path()


def is_url(name: str) -> bool:
    """Return whether `name` is a URL, or a chain of them such as "zip://a.wav::b.zip"."""
    return _URL.match(name) is not None


def resolve_audio_root(
    names: Iterable[str],
    directory: Path,
    options: ManifestOptions,
    subdirectories: Sequence[str] = DEFAULT_SUBDIRECTORIES,
) -> Path:
    """Return the one directory that all of a manifest's relative paths start from.

    It is the first candidate that has any of the listed files, or a directory that they are listed in. A
    file that is missing there is never replaced by one of the same name under a later candidate.

    Args:
        names: The paths that the manifest lists, or a sample of them.
        directory: The manifest's directory.
        options: `audio_root` takes precedence over the candidates.
        subdirectories: The candidates, relative to `directory`. The working directory comes last.
    """
    if (audio_root := options.get("audio_root")) is not None:
        return Path(os.path.abspath(audio_root))
    relative_names = [name for name in names if not is_url(name) and not os.path.isabs(_expand_home(name))]
    parent_names = {os.path.dirname(name.replace("\\", "/")) for name in relative_names}
    listed_names = relative_names + [name for name in parent_names if name.strip("./")]
    candidates = [directory / name for name in subdirectories if (directory / name).is_dir()] or [directory]
    for root in (*candidates, _WORKING_DIRECTORY):
        if any(os.path.exists(join_audio_path(root, name)) for name in listed_names):
            return root
    return candidates[0]


def join_audio_path(root: Path, name: str) -> str:
    """Return the path of the file that a manifest calls `name`, which may have Windows separators.

    Raises:
        DataError: If `name` is a URL.
    """
    if is_url(name):
        raise DataError(f"{name!r:.200} is a URL, which is never fetched. Download it, and list the file.")
    path = root / _expand_home(name)
    if "\\" in name and not os.path.exists(path):
        path = root / name.replace("\\", "/")
    return str(path)


def describe_audio_root(root: Path, directory: Path) -> str:
    """Word the result of `resolve_audio_root` for the user. `directory` is the manifest's."""
    if root == _WORKING_DIRECTORY:
        return "paths relative to the working directory"
    if root == directory:
        return "paths relative to the manifest"
    return f"paths relative to {format_path(root)}"


def _expand_home(name: str) -> str:
    """Expand a leading "~/". A name such as "~a.wav" is an ordinary file name."""
    return os.path.expanduser(name) if name.startswith("~/") else name
