"""Text embedding backends. Each one loads its model on first use, not on construction."""

import json
import math
import os
from collections.abc import Iterable, Sequence
from typing import Any, Literal, Protocol, runtime_checkable

import numpy as np

from voicelex.errors import VocabularyError

DEFAULT_MODEL = "sentence-transformers/all-mpnet-base-v2"
DEFAULT_REVISION = "e8c3b32edf5434bc2275fc9bab85f82640a19130"

_SENTENCE_BATCH_SIZE = 128
_CAUSAL_BATCH_SIZE = 64
_MAX_FLOAT32_PARAMETERS = 2e9
_INPUT_TABLE_SUFFIXES = ("embed_tokens.weight", "wte.weight", "embed_in.weight", "word_embeddings.weight")


@runtime_checkable
class TextBackend(Protocol):
    """The interface of a text embedding model.

    Attributes:
        name: The key of the backend's vectors in the disk cache. Give each model a different name.
    """

    name: str

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        """Return an array of shape (texts, embedding_dim)."""
        ...


class ModelUnavailableError(VocabularyError):
    """Raised when a text model cannot be loaded, or its server cannot be reached."""


class _HubBackend:
    """Base class that lazily loads a model from a Hub id or a local directory."""

    def __init__(self, model: str, revision: str | None, device: str | None) -> None:
        self.model = os.fspath(model)
        self.revision = revision
        self.device = device
        self.name = f"{self.model}@{revision}" if revision else self.model
        # Keyed by whether the model is the CPU fallback of a forked process. A forked child also keeps
        # the parent's model, because freeing CUDA memory there can abort the process.
        self._models: dict[bool, Any] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_models": {}}

    def _load_model(self, device: str | None) -> Any:
        raise NotImplementedError

    def _get_model(self) -> Any:
        """Return the model for this process, and load it on the first call."""
        import torch

        # Torch cannot use CUDA in a fork of a process that has initialized it.
        needs_cpu_fallback = torch.cuda._is_in_bad_fork() and self.device != "cpu"
        if needs_cpu_fallback and str(self.device).startswith("cuda"):
            raise ModelUnavailableError(
                f"the text model {self.name} cannot use {self.device} in a forked process. Pass "
                "device='cpu' or device=None, or start the workers with 'spawn'."
            )
        if needs_cpu_fallback not in self._models:
            device = "cpu" if needs_cpu_fallback else self.device
            try:
                self._models[needs_cpu_fallback] = self._load_model(device)
            except Exception as error:  # the loaders also raise the exception types of their HTTP client
                reason = str(error).partition("\n")[0]
                message = f"the text model {self.name} did not load ({reason})."
                if is_hub_backend(self):
                    message += " Use it once while online, which downloads it."
                raise ModelUnavailableError(message) from error
        return self._models[needs_cpu_fallback]


class SentenceTransformerBackend(_HubBackend):
    """A text backend for any sentence-transformers model.

    Args:
        model: A Hub id or a local directory.
        revision: The Hub revision. The default model is pinned to `DEFAULT_REVISION`.
        device: The torch device. By default, sentence-transformers selects one.
        prompt: A prefix for every text, such as "query: " for E5. None uses the model's default prompt,
            if it has one.
    """

    def __init__(
        self,
        model: str = DEFAULT_MODEL,
        *,
        revision: str | None = None,
        device: str | None = None,
        prompt: str | None = None,
    ) -> None:
        if not revision and model == DEFAULT_MODEL:
            revision = DEFAULT_REVISION
        super().__init__(model, revision or None, device)
        self.name = format_backend_name(self.name, prompt)
        self.prompt = prompt

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        """Return the sentence embeddings, of shape (texts, embedding_dim)."""
        return self._get_model().encode(
            list(texts), prompt=self.prompt, batch_size=_SENTENCE_BATCH_SIZE, show_progress_bar=False
        )

    def _load_model(self, device: str | None) -> Any:
        from sentence_transformers import SentenceTransformer

        return _upcast_small_model(SentenceTransformer(self.model, revision=self.revision, device=device))


class CausalLMBackend(_HubBackend):
    """A text backend that averages a causal language model's vectors over the tokens of each text.

    Args:
        model: A Hub id or a local directory.
        layer: "input" reads the input embedding table from the shard that contains it, without building
            the model. An integer selects a hidden state; -1 is the last.
        revision: The Hub revision.
        device: The torch device for hidden states. The default is the CPU.
    """

    def __init__(
        self,
        model: str,
        *,
        layer: int | Literal["input"] = "input",
        revision: str | None = None,
        device: str | None = None,
    ) -> None:
        super().__init__(model, revision, device)
        self.layer = layer
        self.name += f"#{layer}"

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        """Return the mean token vectors, of shape (texts, hidden_size)."""
        tokenizer, model = self._get_model()
        # In running text a word follows a space, which tokenizers merge into its first token.
        token_ids = tokenizer([f" {text}" for text in texts], add_special_tokens=False)["input_ids"]
        if self.layer == "input":
            input_table = model
            return np.stack([input_table[ids].float().mean(0).numpy() for ids in token_ids])

        # The state at the first position is an outlier in most models, so a special token occupies it.
        prefix_id = tokenizer.bos_token_id if tokenizer.bos_token_id is not None else tokenizer.eos_token_id
        return self._compute_mean_states(model, [[prefix_id, *ids] for ids in token_ids])

    def _compute_mean_states(self, model: Any, sequences: list[list[int]]) -> np.ndarray:
        """Average the hidden states of `self.layer` over all positions of each sequence but the first."""
        import torch

        config = model.config.get_text_config()
        layer_count = config.num_hidden_layers
        if not isinstance(self.layer, int) or not -layer_count - 1 <= self.layer <= layer_count:
            raise VocabularyError(
                f"layer is {self.layer!r}; expected 'input', or 0 to {layer_count} for {self.model}."
            )
        vectors = np.empty((len(sequences), config.hidden_size), dtype=np.float32)
        lengths = np.array([len(sequence) for sequence in sequences])
        # Each batch contains sequences of one length, so it needs no padding.
        for length in np.unique(lengths):
            rows = np.flatnonzero(lengths == length)
            for batch_rows in np.array_split(rows, math.ceil(len(rows) / _CAUSAL_BATCH_SIZE)):
                input_ids = torch.tensor([sequences[row] for row in batch_rows], device=model.device)
                with torch.inference_mode():
                    states = model(input_ids, output_hidden_states=True, use_cache=False).hidden_states
                vectors[batch_rows] = states[self.layer][:, 1:].float().mean(1).cpu().numpy()
        return vectors

    def _load_model(self, device: str | None) -> Any:
        """Return the tokenizer, and either the input table or the model, depending on `self.layer`."""
        from transformers import AutoConfig, AutoModel, AutoTokenizer

        hub_options = {"revision": self.revision, "trust_remote_code": False}
        tokenizer = AutoTokenizer.from_pretrained(self.model, **hub_options)
        if self.layer == "input":
            return tokenizer, self._load_input_table()
        config = AutoConfig.from_pretrained(self.model, **hub_options)
        quantization = getattr(config, "quantization_config", None) or {}
        if quantization.get("quant_method") == "mxfp4":  # packed weights would download and run GPU kernels
            quantization["dequantize"] = True
        model = AutoModel.from_pretrained(self.model, config=config, **hub_options)
        return tokenizer, _upcast_small_model(model.to(device or "cpu"))

    def _load_input_table(self) -> Any:
        from safetensors import safe_open
        from transformers.utils import cached_file

        try:
            index_path = cached_file(self.model, "model.safetensors.index.json", revision=self.revision)
            with open(index_path, "rb") as index_file:
                shard_by_tensor = json.load(index_file)["weight_map"]
            shard_name = shard_by_tensor[_find_input_table_name(shard_by_tensor)]
        except OSError:  # only a sharded model has an index
            shard_name = "model.safetensors"
        with safe_open(cached_file(self.model, shard_name, revision=self.revision), "pt") as shard:
            return shard.get_tensor(_find_input_table_name(shard.keys()))


def _find_input_table_name(tensor_names: Iterable[str]) -> str:
    for name in tensor_names:
        if name.endswith(_INPUT_TABLE_SUFFIXES):
            return name
    raise ValueError(f"it has no input table named {' or '.join(_INPUT_TABLE_SUFFIXES)}")


def _upcast_small_model(model: Any) -> Any:
    """Convert a small model to float32, because in half precision a vector depends on its batch."""
    parameter_count = sum(parameter.numel() for parameter in model.parameters())
    return model.float() if parameter_count < _MAX_FLOAT32_PARAMETERS else model


def format_backend_name(name: str, prompt: str | None) -> str:
    """Append `prompt` to a backend's name. It changes every vector, so caches and heads must record it."""
    if prompt is None:
        return name
    if not isinstance(prompt, str):
        raise VocabularyError(f"prompt is {prompt!r:.60}; expected a string, such as 'query: '.")
    return f"{name} with prompt {json.dumps(prompt)}"


def resolve_backend(backend: TextBackend | str | None, *, device: str | None = None) -> TextBackend:
    """Convert a `text_backend` argument to a backend object.

    None selects the default model, and a string names a sentence-transformers model; both are placed on
    `device`. A backend object is returned unchanged.
    """
    if backend is None or isinstance(backend, str):
        return SentenceTransformerBackend(backend or DEFAULT_MODEL, device=device)
    if not isinstance(backend, TextBackend):
        raise VocabularyError(
            f"a text backend needs a `name` and an `embed(texts)` method; got {type(backend).__name__}."
        )
    return backend


def is_hub_backend(backend: object) -> bool:
    """Return whether `backend` identifies its model by a Hub id, as opposed to a local path."""
    return isinstance(backend, _HubBackend) and not os.path.exists(backend.model)


def is_default_backend(backend: TextBackend) -> bool:
    """Return whether `backend` is the default model at its pinned revision, without a prompt."""
    return type(backend) is SentenceTransformerBackend and backend.name == SentenceTransformerBackend().name
