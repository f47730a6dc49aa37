"""Records of what a model was fitted on, so that a command does not replace a model fitted on other data.

A checkpoint stores its record under the config key "provenance". It holds only hashes, so a shared model
reveals no path.
"""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from voicelex.checkpoint.format import (
    PROVENANCE_KEY,
    Checkpoint,
    Location,
    compute_fingerprint,
    read_destination_config,
)
from voicelex.errors import CheckpointError

# For each fitted part of a model, such as a word, the hashes that identify its data.
type Provenance = dict[str, list[str]]


def hash_data_identity(
    data_path: Location | None, content_hash: str | None = None, base: Location | None = None
) -> list[str]:
    """Return one hash for the data's content and one for its path, so it can be either moved or edited.

    Args:
        data_path: The table or directory, or None for data in memory.
        content_hash: A hash of the data's content, or None to identify the data by its path alone.
        base: The user's model that the fit extends, if any.
    """
    base_name = "" if base is None else os.path.realpath(base)
    identities = [] if content_hash is None else [content_hash]
    if data_path is not None:
        identities.append(os.path.realpath(data_path))
    return [compute_fingerprint({}, base_name, identity) for identity in identities]


def validate_replacement(directory: Location, kind: str, provenance: Provenance) -> None:
    """Raise `CheckpointError` unless a model with `provenance` may replace what `directory` holds.

    It may if each part of the existing model is fitted again on the same data.
    """
    config = read_destination_config(Path(os.path.expanduser(directory)), kind)
    if config is not None and not _is_refit(config.get(PROVENANCE_KEY), provenance):
        raise CheckpointError(
            f"{directory} already holds a model that was fitted on other data, or whose data is not "
            "recorded. It was not modified: choose another output, or delete it."
        )


def add_provenance(checkpoint: Checkpoint, provenance: Provenance) -> Checkpoint:
    """Return `checkpoint` with the record that `validate_replacement` reads."""
    return replace(checkpoint, config=checkpoint.config | {PROVENANCE_KEY: provenance})


def _is_refit(stored_provenance: Any, provenance: Provenance) -> bool:
    if not isinstance(stored_provenance, dict):
        return False
    for part, stored_hashes in stored_provenance.items():
        if not any(data_hash in stored_hashes for data_hash in provenance.get(part, ())):
            return False
    return True
