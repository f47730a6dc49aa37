"""The span tagger: a bidirectional LSTM that labels each lexeme of a prompt, evaluated in NumPy.

A token's input is the sum of its feature embeddings, concatenated with a fixed word vector. The output layer
reads that input and the last LSTM layer's states. `voicelex.training.parser` trains the weights.
"""

import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import safetensors.numpy

from voicelex.checkpoint.format import BUNDLED_WEIGHTS_DIRECTORY, WEIGHTS_FILE
from voicelex.text.parser.features import TokenFeatures
from voicelex.text.parser.lexemes import Lexeme

TAGGER_PATH = BUNDLED_WEIGHTS_DIRECTORY / "parser" / WEIGHTS_FILE
LSTM_LAYER_COUNT = 2
WORD_VECTOR_SCALE = 1 / 32  # from the stored int8 values to unit variance

# A run of lexemes with one of these roles is one clause with this term, whatever its words mean elsewhere.
TERM_BY_ROLE = {
    "pitch": "high pitched",
    "pace": "fast",
    "even_pace": "even paced",
    "volume": "loud",
    "energy": "high energy",
    "intonation": "expressive",
    "clean_voice": "clean voice",
    "clipped_speech": "clipped speech",
    "recording": "clean",
    "fidelity": "high fidelity",
    "noise": "noisy",
    "reverb": "echoey",
    "distance": "distant sounding",
    "music": "music behind",
    "phone": "telephone",
    "clipping": "clipped audio",
    "large_room": "large room",
    "quiet_room": "quiet room",
    "dry_room": "dry room",
}
ROLES = (
    "filler",  # a function word, or a word such as "conveys"
    "context",  # a use case, a topic, a name or another person
    "demand",  # a requirement that no term expresses, such as an accent
    "term",  # a term, person, age or quantity in its dictionary sense
    "modifier",  # a part of an adjacent term's clause, such as "not very"
    "simile",  # a description that the text backend embeds as a whole
    *TERM_BY_ROLE,
)
# The sign of a clause, and whether it is negated, by label.
POLARITIES = {"": (1, False), "low": (-1, False), "mid": (0, False), "not": (1, True), "low not": (-1, True)}


class Tag(NamedTuple):
    """The tagger's output for one lexeme.

    Attributes:
        role: One of `ROLES`.
        probability: The probability of that role.
        polarity_scores: (polarities,) the logits of `POLARITIES`, averaged over the lexeme's tokens.
    """

    role: str
    probability: float
    polarity_scores: np.ndarray


class FeatureEncoder:
    """Converts token features to row indices of the embedding tables. Row 0 is for anything unlisted.

    Attributes:
        feature_indices: The row of each feature name in the table of trained embeddings.
        word_indices: The row of each word in the table of fixed word vectors.
    """

    def __init__(self, feature_names: Sequence[str], words: Sequence[str]) -> None:
        self.feature_indices = {name: index for index, name in enumerate(feature_names, start=1)}
        self.word_indices = {word: index for index, word in enumerate(words, start=1)}

    def encode_tokens(self, tokens: Sequence[TokenFeatures]) -> np.ndarray:
        """Return an array of shape (tokens, features + 1) whose last column indexes the word vectors."""
        rows = []
        for token in tokens:
            row = [self.feature_indices.get(name, 0) for name in format_feature_names(token)]
            rows.append([*row, self.word_indices.get(token.word, 0)])
        return np.array(rows)


class Tagger:
    """A trained tagger.

    Attributes:
        encoder: The vocabularies of its embedding tables.
        filler_words: The words that have the role "filler" in its training data.
    """

    def __init__(self, tensors: Mapping[str, np.ndarray]) -> None:
        self.encoder = FeatureEncoder(_decode_lines(tensors["features"]), _decode_lines(tensors["words"]))
        self.filler_words = frozenset(_decode_lines(tensors["filler_words"]))
        self._word_vectors = tensors["word_vectors"]
        self._weights = {
            name: tensor.astype(np.float32) for name, tensor in tensors.items() if tensor.dtype == np.float16
        }

    def tag_lexemes(self, lexemes: Sequence[Lexeme], features: Sequence[TokenFeatures]) -> list[Tag]:
        """Return a tag for each of `lexemes`, from the mean logits of its tokens."""
        token_logits = self.compute_logits(self.encoder.encode_tokens(features))
        token_counts = np.array([len(lexeme.tokens) for lexeme in lexemes])
        first_token_indices = token_counts.cumsum() - token_counts
        logits = np.add.reduceat(token_logits, first_token_indices) / token_counts[:, None]
        role_logits, polarity_logits = np.hsplit(logits, [len(ROLES)])
        roles = [ROLES[index] for index in role_logits.argmax(axis=1)]
        probabilities = 1 / np.exp(role_logits - role_logits.max(axis=1, keepdims=True)).sum(axis=1)
        return list(map(Tag, roles, probabilities.tolist(), polarity_logits, strict=True))

    def compute_logits(self, indices: np.ndarray) -> np.ndarray:
        """Map the output of `FeatureEncoder` to logits of shape (tokens, roles + polarities)."""
        weights = self._weights
        embeddings = weights["embedding.weight"][indices[:, :-1]].sum(axis=1)
        word_vectors = self._word_vectors[indices[:, -1]] * np.float32(WORD_VECTOR_SCALE)
        inputs = np.hstack([embeddings, word_vectors])
        states = inputs
        for layer in range(LSTM_LAYER_COUNT):
            states = self._run_lstm_layer(states, layer)
        hidden = np.hstack([inputs, states]) @ weights["hidden.weight"].T + weights["hidden.bias"]
        return hidden.clip(0) @ weights["output.weight"].T + weights["output.bias"]

    def _run_lstm_layer(self, inputs: np.ndarray, layer: int) -> np.ndarray:
        """Evaluate one layer of `torch.nn.LSTM`, with both directions in one loop over the tokens.

        The columns are in PyTorch's order: input gate, forget gate, candidate, output gate. The gates'
        weights are stored halved, so that one call evaluates all four: sigmoid(x) = (tanh(x / 2) + 1) / 2.
        """
        input_weights = self._weights[f"lstm.{layer}.input"]  # (2, input_size, 4 * state_size)
        state_weights = self._weights[f"lstm.{layer}.state"]  # (2, state_size, 4 * state_size)
        biases = self._weights[f"lstm.{layer}.bias"]  # (2, 1, 4 * state_size)
        size = state_weights.shape[1]
        projections = np.stack([inputs, inputs[::-1]]) @ input_weights + biases

        state = np.zeros((2, 1, size), dtype=np.float32)
        cell = state
        states = []
        for step in range(len(inputs)):
            activations = np.tanh(projections[:, step : step + 1] + state @ state_weights)
            gates = (activations + 1) * 0.5
            candidate = activations[..., 2 * size : 3 * size]
            cell = gates[..., size : 2 * size] * cell + gates[..., :size] * candidate
            state = gates[..., 3 * size :] * np.tanh(cell)
            states.append(state)
        forward, backward = np.concatenate(states, axis=1)
        return np.hstack([forward, backward[::-1]])


@functools.cache
def load_tagger() -> Tagger:
    """Load the bundled tagger. The result is cached."""
    return Tagger(safetensors.numpy.load_file(TAGGER_PATH))


def format_feature_names(token: TokenFeatures) -> list[str]:
    """Return the name of each of the token's features, such as "suffix=ful"."""
    return [f"{field}={value}" for field, value in zip(token._fields, token, strict=True)]


def encode_lines(lines: Sequence[str]) -> np.ndarray:
    """Encode `lines` as a uint8 tensor, which is how a list of strings is stored with the weights."""
    return np.frombuffer("\n".join(lines).encode(), dtype=np.uint8)


def _decode_lines(tensor: np.ndarray) -> list[str]:
    return tensor.tobytes().decode().split("\n")
