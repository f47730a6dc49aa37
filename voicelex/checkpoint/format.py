"""Reading and writing checkpoints, in a local directory or on the Hugging Face Hub.

A checkpoint directory contains `model.safetensors`, `config.json` and optionally a model card.

Two files cannot be replaced in one atomic operation. The weights file therefore embeds a copy of the
config and is replaced first, so an interrupted save leaves either the old checkpoint or the new one.
"""

import hashlib
import json
import logging
import os
import re
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from voicelex.atomic_io import lock_output, write_atomically
from voicelex.checkpoint.hub import resolve_model_directory, translate_hub_errors
from voicelex.errors import CheckpointError

logger = logging.getLogger(__name__)

BUNDLED_WEIGHTS_DIRECTORY = Path(__file__).parent.parent / "weights"
CONFIG_FILE = "config.json"
WEIGHTS_FILE = "model.safetensors"
CARD_FILE = "README.md"
NEW_CARD_FILE = "README.new.md"
PROVENANCE_KEY = "provenance"  # The config key of the record in provenance.py.
# The current format version of each kind of checkpoint.
FORMAT_VERSIONS = {"predictor": 3, "lise": 1, "steerer": 2, "text-vectors": 1}

# Config keys that this module manages. They are not part of `Checkpoint.config`.
_HEADER_KEYS = ("format", "format_version", "tensors", "checksum")
# Files that a Hub repository can contain before any model is uploaded to it.
_INITIAL_REPOSITORY_FILES = frozenset({CARD_FILE, ".gitattributes", "LICENSE"})
_CARD_HASH_PATTERN = re.compile(r"\n<!-- voicelex (\w+) -->\n")
_MAX_REPORTED_TENSOR_ERRORS = 5
_MAX_CONFIG_DEPTH = 32

Tensors = dict[str, np.ndarray]
Location = str | os.PathLike[str]


@dataclass(frozen=True)
class Checkpoint:
    """The in-memory contents of a checkpoint directory.

    Attributes:
        kind: The type of model, which is a key of `FORMAT_VERSIONS`.
        config: The model's JSON-serializable configuration.
        tensors: The model's arrays by name.
        card: The text of the model card, if there is one.
        version: The format version. None means the current version of `kind`.
    """

    kind: str
    config: dict[str, Any]
    tensors: Tensors
    card: str | None = None
    version: int | None = None

    def save(self, directory: Location) -> Path:
        """Write the checkpoint to `directory` and return the directory's path.

        An existing checkpoint of the same kind is replaced. A `README.md` that the user wrote or edited is
        preserved, and the model card is then written to `README.new.md`. Concurrent saves to one directory
        run one after the other.

        Raises:
            CheckpointError: If `directory` contains another kind of model or cannot be written.
        """
        directory = Path(os.path.expanduser(directory))
        try:
            with lock_output(directory / WEIGHTS_FILE, wait=True), ExitStack() as stack:
                read_destination_config(directory, self.kind)
                files = self._serialize_model() | self._serialize_card(directory)
                # All files are written before any is renamed. The stack unwinds in reverse order, so the
                # weights are renamed first.
                for file_name, content in reversed(files.items()):
                    temporary_path = stack.enter_context(write_atomically(directory / file_name))
                    temporary_path.write_bytes(content)
        except OSError as error:
            raise CheckpointError(f"cannot save to {directory}: {error}") from error
        return directory

    def push(self, repo_id: str, *, private: bool, token: str | None) -> str:
        """Upload the checkpoint to the Hub in one commit and return the commit's URL.

        Existing files in the repository are treated as they are by `save`.
        """
        from huggingface_hub import HfApi

        api = HfApi(token=token)
        with (
            tempfile.TemporaryDirectory() as temporary_directory,
            translate_hub_errors(f"cannot push to {repo_id!r}"),
        ):
            repo_id = api.create_repo(repo_id, private=private, exist_ok=True).repo_id
            repository = api.model_info(repo_id)
            # `create_repo` does not change the visibility of an existing repository.
            if private and not repository.private:
                raise CheckpointError(f"{repo_id} exists and is public. To upload to it, pass private=False.")

            remote_files = {sibling.rfilename for sibling in repository.siblings or ()}
            unrelated_files = sorted(remote_files - _INITIAL_REPOSITORY_FILES)
            if unrelated_files and CONFIG_FILE not in remote_files:
                raise CheckpointError(
                    f"{repo_id} already holds {unrelated_files[0]}. Choose another repository."
                )
            download_directory = Path(temporary_directory, "download")
            for file_name in remote_files:
                if file_name == CONFIG_FILE or fnmatchcase(file_name, "README*.md"):
                    api.hf_hub_download(
                        repo_id, file_name, revision=repository.sha, local_dir=download_directory
                    )
            read_destination_config(download_directory, self.kind, display_name=repo_id)

            upload_directory = Path(temporary_directory, "upload")
            upload_directory.mkdir()
            files = self._serialize_model() | self._serialize_card(download_directory)
            for file_name, content in files.items():
                (upload_directory / file_name).write_bytes(content)
            return str(api.upload_folder(repo_id=repo_id, folder_path=upload_directory).commit_url)

    def _serialize_model(self) -> dict[str, bytes]:
        """Return the contents of the weights file and the config file, by file name and in that order."""
        tensors = {name: np.asarray(tensor, order="C") for name, tensor in self.tensors.items()}
        config = {
            "format": f"voicelex-{self.kind}",
            "format_version": self.version or FORMAT_VERSIONS[self.kind],
            **self.config,
            "tensors": {name: list(tensor.shape) for name, tensor in tensors.items()},
        }
        config["checksum"] = compute_fingerprint(tensors, json.dumps(config))
        return {
            WEIGHTS_FILE: safetensors.numpy.save(tensors, {"config": json.dumps(config)}),
            CONFIG_FILE: f"{json.dumps(config, indent=1, ensure_ascii=False)}\n".encode(),
        }

    def _serialize_card(self, directory: Path) -> dict[str, bytes]:
        """Return the card file to write to `directory`, if any, without overwriting the user's text.

        A generated card ends in a hash of its text. If the hash of an existing card is missing or does not
        match, the user may have written or edited that card.
        """
        if self.card is None:
            return {}
        card = self.card
        if not _CARD_HASH_PATTERN.search(card):
            card = _append_card_hash(card)

        existing_card = _read_card(directory)
        if existing_card is None or _is_unedited_card(existing_card):
            return {CARD_FILE: card.encode()}
        is_edited_copy = _CARD_HASH_PATTERN.findall(existing_card) == _CARD_HASH_PATTERN.findall(card)
        if is_edited_copy or existing_card == self.card:
            return {}
        file_name = _find_replaceable_card_file(directory)
        logger.warning(
            "%s may contain your edits and was kept. The model's card was written to %s.",
            CARD_FILE,
            file_name,
        )
        return {file_name: card.encode()}


@contextmanager
def open_checkpoint(location: Location, kind: str, *, revision: str | None = None) -> Iterator[Checkpoint]:
    """Read and validate a checkpoint from a directory or a Hub id.

    Construct the model inside the `with` block. A lookup, type or value error raised there means that the
    config is malformed, and is re-raised as a `CheckpointError`.

    Args:
        location: A local directory or a Hub id.
        kind: The expected type of model, which is a key of `FORMAT_VERSIONS`.
        revision: The Hub branch, tag or commit.
    """
    directory = resolve_model_directory(location, [CONFIG_FILE, WEIGHTS_FILE, CARD_FILE], revision)
    config = _read_config(directory, kind)
    with _translate_weights_errors(directory):
        tensors = safetensors.numpy.load((directory / WEIGHTS_FILE).read_bytes())
    try:
        validate_tensors(tensors, config["tensors"], str(directory))
        yield Checkpoint(
            kind=kind,
            config={key: value for key, value in config.items() if key not in _HEADER_KEYS},
            tensors=tensors,
            card=_read_card(directory),
            version=config["format_version"],
        )
    except (KeyError, TypeError, ValueError, AttributeError, IndexError) as error:
        raise CheckpointError(
            f"{directory / CONFIG_FILE} does not describe its weights ({error!r}). Save or download it again."
        ) from error


def export_bundled_models(output_directory: Location, *, size: str = "base") -> list[Path]:
    """Write the bundled predictor of `size` (with all its heads) and the decomposer as Hub-ready directories.

    Returns:
        The two subdirectories of `output_directory` that were written.

    Raises:
        CheckpointError: If one of them holds a model that was fitted on the user's data.
    """
    predictors = {
        "base": ("default", "predictor", "voicelex"),
        "large": ("large", "predictor", "voicelex-large"),
    }
    bundled_models = (predictors[size], ("lise", "lise", "voicelex-lise"))
    directories = []
    for model_name, kind, repository_name in bundled_models:
        directory = Path(os.path.expanduser(output_directory), repository_name)
        if PROVENANCE_KEY in (read_destination_config(directory, kind) or {}):
            raise CheckpointError(f"{directory} holds a model that you fitted. Choose another output.")
        with open_checkpoint(BUNDLED_WEIGHTS_DIRECTORY / model_name, kind) as checkpoint:
            directories.append(checkpoint.save(directory))
    return directories


def read_destination_config(directory: Path, kind: str, *, display_name: str = "") -> dict[str, Any] | None:
    """Return the config of the checkpoint that a save to `directory` would replace, or None if it has none.

    Raises:
        CheckpointError: If the save would overwrite anything but a checkpoint of this `kind`.
    """
    try:
        if (directory / CONFIG_FILE).exists():
            config = _read_config_file(directory)
        elif (directory / WEIGHTS_FILE).exists():
            config = _read_embedded_config(directory)
        else:
            return None
    except CheckpointError:
        config = {}
    if config.get("format") != f"voicelex-{kind}":
        raise CheckpointError(
            f"{display_name or directory} already holds a {CONFIG_FILE} or {WEIGHTS_FILE} that is not a "
            f"voicelex-{kind} checkpoint. Choose another destination."
        )
    return config


def validate_tensors(tensors: Tensors, expected_shapes: Mapping[str, Any], owner: str) -> None:
    """Raise `CheckpointError` unless `tensors` are finite and have exactly the expected names and shapes.

    `owner` identifies the model in the error message.
    """
    errors = []
    for name in sorted(expected_shapes.keys() - tensors.keys()):
        errors.append(f"missing tensor {name}")
    for name in sorted(tensors.keys() - expected_shapes.keys()):
        errors.append(f"unexpected extra tensor {name}")
    for name in sorted(expected_shapes.keys() & tensors.keys()):
        expected_shape = tuple(expected_shapes[name])
        if tensors[name].shape != expected_shape:
            errors.append(f"{name} has shape {tensors[name].shape}, not {expected_shape}")
        elif not np.isfinite(tensors[name]).all():
            errors.append(f"{name} contains NaN or infinity")
    if errors:
        summary = "; ".join(errors[:_MAX_REPORTED_TENSOR_ERRORS])
        raise CheckpointError(f"{owner}: {summary}. Save or download it again.")


def compute_fingerprint(tensors: Tensors, *labels: str) -> str:
    """Return the first 16 hexadecimal digits of a SHA-256 hash of `labels` and the named tensors.

    Fingerprints are stored in users' files, so the hashed bytes must never change.
    """
    digest = hashlib.sha256(repr(labels).encode())
    for name in sorted(tensors):
        digest.update(name.encode())
        digest.update(np.ascontiguousarray(tensors[name]).data)
    return digest.hexdigest()[:16]


def add_prefix(prefix: str, tensors: Tensors) -> Tensors:
    """Return `tensors` with each name changed to `<prefix>.<name>`."""
    return {f"{prefix}.{name}": tensor for name, tensor in tensors.items()}


def select_by_prefix(prefix: str, tensors: Tensors) -> Tensors:
    """Return the tensors named `<prefix>.<name>`, with the prefix removed from their names."""
    prefix = f"{prefix}."
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}


def _read_config(directory: Path, kind: str) -> dict[str, Any]:
    """Return the config that belongs to the weights file.

    After an interrupted save, `config.json` is missing or outdated, so the embedded copy takes precedence.
    Checkpoints from release 0.1.0 have no embedded copy.
    """
    file_config: dict[str, Any] = {}
    if (directory / WEIGHTS_FILE).exists() and not (directory / CONFIG_FILE).exists():
        file_config = _read_embedded_config(directory)
    if not file_config:
        file_config = _read_config_file(directory)
    _validate_format(file_config, kind, directory)

    config = _read_embedded_config(directory) or file_config
    is_from_same_save = config.get("checksum") == file_config.get("checksum")
    if is_from_same_save and config != file_config:
        raise CheckpointError(
            f"{directory / CONFIG_FILE} does not describe its weights: it was changed after they were saved. "
            "Save or download it again."
        )
    _validate_format(config, kind, directory)
    return config


def _validate_format(config: dict[str, Any], kind: str, directory: Path) -> None:
    format_name = config.get("format")
    if format_name != f"voicelex-{kind}":
        raise CheckpointError(f"{directory} holds format {format_name!r}; expected 'voicelex-{kind}'.")
    version = config.get("format_version")
    if version not in range(1, FORMAT_VERSIONS[kind] + 1):
        raise CheckpointError(
            f"{directory} has format version {version}; this voicelex reads up to version "
            f"{FORMAT_VERSIONS[kind]}. If it is newer, upgrade voicelex."
        )


def _read_config_file(directory: Path) -> dict[str, Any]:
    try:
        config = _parse_config((directory / CONFIG_FILE).read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise CheckpointError(f"{directory} has no readable {CONFIG_FILE} ({error}).") from error
    return config if isinstance(config, dict) else {}


def _read_embedded_config(directory: Path) -> dict[str, Any]:
    """Return the config in the weights file's metadata, or an empty dict if it has none."""
    with _translate_weights_errors(directory), safe_open(directory / WEIGHTS_FILE, "numpy") as weights_file:
        metadata = weights_file.metadata() or {}
        return dict(_parse_config(metadata.get("config", "{}")))


def _parse_config(document: str | bytes) -> Any:
    """Parse JSON. Deep nesting raises `ValueError`, because comparing such a value overflows the stack."""
    config = json.loads(document)
    values = [config]
    for _ in range(_MAX_CONFIG_DEPTH):
        containers = [value for value in values if isinstance(value, dict | list)]
        values = []
        for container in containers:
            values.extend(container.values() if isinstance(container, dict) else container)
    if values:
        raise ValueError(f"JSON is nested more than {_MAX_CONFIG_DEPTH} levels deep")
    return config


@contextmanager
def _translate_weights_errors(directory: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise CheckpointError(
            f"{directory} has no {WEIGHTS_FILE}. Weights are read only from safetensors, never a pickle."
        ) from None
    except (OSError, SafetensorError, KeyError, TypeError, ValueError, RecursionError) as error:
        raise CheckpointError(
            f"{directory / WEIGHTS_FILE} is truncated, a pickle or otherwise not safetensors ({error}). "
            "Save or download it again."
        ) from error


def _find_replaceable_card_file(directory: Path) -> str:
    """Return the first of README.new.md, README.new2.md and so on that is absent or is an unedited card."""
    file_name = NEW_CARD_FILE
    number = 1
    while (card := _read_card(directory, file_name)) is not None and not _is_unedited_card(card):
        number += 1
        file_name = f"README.new{number}.md"
    return file_name


def _read_card(directory: Path, file_name: str = CARD_FILE) -> str | None:
    path = directory / file_name
    if not path.is_file():
        return None
    return path.read_text(encoding="utf-8", errors="replace")


def _append_card_hash(card: str) -> str:
    return f"{card}\n<!-- voicelex {compute_fingerprint({}, card)} -->\n"


def _is_unedited_card(card: str) -> bool:
    return card == _append_card_hash(_CARD_HASH_PATTERN.sub("", card))
