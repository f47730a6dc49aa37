"""Resolution of a model location, which is a local directory or a Hugging Face Hub id."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from voicelex.errors import CheckpointError

_HUB_ID_PATTERN = re.compile(r"\w[\w.-]*/\w[\w.-]*")


def resolve_model_directory(
    location: str | os.PathLike[str], file_names: list[str], revision: str | None
) -> Path:
    """Return the local directory of a model, downloading it first if `location` is a Hub id.

    Args:
        location: A local directory, or a Hub id such as "org/name".
        file_names: The files to download from the Hub repository.
        revision: The Hub branch, tag or commit. None selects the default branch.
    """
    path = Path(os.path.expanduser(location))
    if path.is_dir():
        return path
    if path.exists():
        raise CheckpointError(f"{path} is a file. Pass the directory that contains the checkpoint.")
    # If "runs" exists locally, "runs/bset" is a mistyped path and must not be sent to the Hub.
    if not isinstance(location, str) or not _HUB_ID_PATTERN.fullmatch(location) or path.parent.exists():
        raise CheckpointError(
            f"no directory {path} exists. Pass a checkpoint directory, or a Hub id such as 'org/name' "
            "whose first component is not also a local directory."
        )
    from huggingface_hub import snapshot_download

    with translate_hub_errors(f"{location!r} is not a local directory and did not load from the Hub"):
        return Path(snapshot_download(location, revision=revision, allow_patterns=file_names))


@contextmanager
def translate_hub_errors(context: str) -> Iterator[None]:
    """Re-raise any exception as a single-line `CheckpointError` whose message starts with `context`."""
    try:
        yield
    except CheckpointError:
        raise
    except Exception as error:  # huggingface_hub raises its HTTP client's types as well as its own
        message = " ".join(str(error).split())
        raise CheckpointError(f"{context}: {message}") from error
