"""The tagger as a PyTorch module for training, and its fixed word vectors."""

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from safetensors import safe_open
from torch import nn

from voicelex.text.backends import DEFAULT_MODEL, DEFAULT_REVISION
from voicelex.text.parser.tagger import LSTM_LAYER_COUNT, POLARITIES, ROLES, WORD_VECTOR_SCALE

_WORD_VECTOR_SIZE = 48
_EMBEDDING_SIZE = 48
_STATE_SIZE = 64
_HIDDEN_SIZE = 128
_INPUT_DROPOUT = 0.1


class TaggerNetwork(nn.Module):
    """The network that `Tagger.compute_logits` evaluates.

    Args:
        feature_count: The number of rows of the trained embedding table.
        word_vectors: (words, size) the int8 table that `compute_word_vectors` returns.
    """

    def __init__(self, feature_count: int, word_vectors: np.ndarray) -> None:
        super().__init__()
        input_size = _EMBEDDING_SIZE + word_vectors.shape[1]
        self.word_vectors = torch.tensor(word_vectors)
        self.embedding = nn.Embedding(feature_count, _EMBEDDING_SIZE, padding_idx=0)
        self.embedding.weight.data *= 0.3
        self.dropout = nn.Dropout(_INPUT_DROPOUT)
        self.lstm = nn.LSTM(input_size, _STATE_SIZE, LSTM_LAYER_COUNT, batch_first=True, bidirectional=True)
        self.hidden = nn.Linear(input_size + 2 * _STATE_SIZE, _HIDDEN_SIZE)
        self.output = nn.Linear(_HIDDEN_SIZE, len(ROLES) + len(POLARITIES))

    def forward(self, indices: torch.Tensor) -> torch.Tensor:
        """Map indices, (prompts, tokens, features + 1), to logits, (prompts, tokens, outputs)."""
        embeddings = self.embedding(indices[..., :-1]).sum(dim=-2)
        word_vectors = self.word_vectors[indices[..., -1]] * WORD_VECTOR_SCALE
        inputs = self.dropout(torch.cat([embeddings, word_vectors], dim=-1))
        states, _ = self.lstm(inputs)
        return self.output(self.hidden(torch.cat([inputs, states], dim=-1)).relu())

    def export_tensors(self) -> dict[str, np.ndarray]:
        """Return the numeric tensors that `Tagger` reads, with the LSTM's two directions stacked."""
        state = self.state_dict()
        tensors = {name: tensor for name, tensor in state.items() if not name.startswith("lstm")}

        def stack_directions(name: str) -> torch.Tensor:
            return torch.stack([state[f"lstm.{name}"], state[f"lstm.{name}_reverse"]])

        gate_scales = torch.tensor([0.5, 0.5, 1, 0.5]).repeat_interleave(_STATE_SIZE)
        for layer in range(LSTM_LAYER_COUNT):
            biases = stack_directions(f"bias_ih_l{layer}") + stack_directions(f"bias_hh_l{layer}")
            tensors[f"lstm.{layer}.input"] = stack_directions(f"weight_ih_l{layer}").mT * gate_scales
            tensors[f"lstm.{layer}.state"] = stack_directions(f"weight_hh_l{layer}").mT * gate_scales
            tensors[f"lstm.{layer}.bias"] = biases[:, None] * gate_scales
        arrays = {name: tensor.half().contiguous().numpy() for name, tensor in tensors.items()}
        return arrays | {"word_vectors": self.word_vectors.numpy()}


def compute_word_vectors() -> tuple[list[str], np.ndarray]:
    """Reduce the input embeddings of the default text model to their leading principal components.

    They let the tagger generalize to words that its training prompts lack.

    Returns:
        The whole words of the model's vocabulary, and an int8 array of shape (words + 1, size) whose row 0
        is zero.
    """
    vocabulary_path = hf_hub_download(DEFAULT_MODEL, "vocab.txt", revision=DEFAULT_REVISION)
    weights_path = hf_hub_download(DEFAULT_MODEL, "model.safetensors", revision=DEFAULT_REVISION)
    with open(vocabulary_path, encoding="utf-8") as vocabulary_file:
        tokens = [line.strip() for line in vocabulary_file]
    rows = [row for row, token in enumerate(tokens) if token.isascii() and token.isalpha()]
    with safe_open(weights_path, "numpy") as weights:
        vectors = weights.get_tensor("embeddings.word_embeddings.weight")[rows]

    vectors -= vectors.mean(axis=0)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    _, eigenvectors = np.linalg.eigh(vectors.T @ vectors)
    components = vectors @ eigenvectors[:, -_WORD_VECTOR_SIZE:]
    quantized = (components / components.std() / WORD_VECTOR_SCALE).round().clip(-127, 127)
    return [tokens[row] for row in rows], np.pad(quantized, ((1, 0), (0, 0))).astype(np.int8)
