"""The identity of a backbone, which a checkpoint stores in place of its weights."""

import re
from dataclasses import dataclass
from typing import Any, Literal, Self

from voicelex.audio.validation import is_integer_in_range
from voicelex.errors import CheckpointError

ModelSize = Literal["base", "large"]  # a large model has a backbone

MAX_WINDOW_SECONDS = 30  # Whisper has no position embeddings beyond this
_MAX_LAYER_NUMBER = 1_000
_COMMIT_PATTERN = re.compile(r"[0-9a-f]{40}")


@dataclass(frozen=True)
class BackboneConfig:
    """A Whisper checkpoint on the Hugging Face Hub, and how its encoder is applied.

    Attributes:
        repo_id: The Hub id, or the absolute path of a directory with the same files.
        revision: The full commit hash. A branch could move, which would invalidate the head.
        layers: The ascending numbers of the layers whose states are used, counted from 1.
        window_seconds: Longer audio is encoded in consecutive windows of this duration. The states contain
            position embeddings, so it should be the longest duration that the head was fitted on.
        download_megabytes: The size of the weights file, if it is known, for error messages.
    """

    repo_id: str
    revision: str
    layers: tuple[int, ...]
    window_seconds: int = 12
    download_megabytes: int | None = None

    def __post_init__(self) -> None:
        if not _COMMIT_PATTERN.fullmatch(self.revision):
            raise CheckpointError(f"the backbone's revision is {self.revision!r}; expected a commit hash.")
        are_numbers = all(is_integer_in_range(layer, 1, _MAX_LAYER_NUMBER) for layer in self.layers)
        if not self.layers or not are_numbers or list(self.layers) != sorted(set(self.layers)):
            raise CheckpointError(
                f"the backbone's layers are {self.layers!r}; expected ascending integers from 1."
            )
        if not is_integer_in_range(self.window_seconds, 1, MAX_WINDOW_SECONDS):
            raise CheckpointError(
                f"the backbone's window_seconds is {self.window_seconds!r}; "
                f"expected an integer from 1 to {MAX_WINDOW_SECONDS}."
            )

    def to_state(self) -> dict[str, Any]:
        """Return the config under its stored keys."""
        return {
            "repo_id": self.repo_id,
            "revision": self.revision,
            "layers": list(self.layers),
            "window_seconds": self.window_seconds,
            "download_megabytes": self.download_megabytes,
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """Create a config from the result of `to_state`."""
        return cls(
            repo_id=state["repo_id"],
            revision=state["revision"],
            layers=tuple(state["layers"]),
            window_seconds=state["window_seconds"],
            download_megabytes=state["download_megabytes"],
        )


WHISPER_SMALL = BackboneConfig(
    repo_id="openai/whisper-small",
    revision="973afd24965f72e36ca33b3055d56a652f456b4d",
    layers=tuple(range(1, 13)),
    download_megabytes=967,
)
