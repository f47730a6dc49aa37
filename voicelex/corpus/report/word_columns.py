"""Score every rated or measured word for each speaker, so that a reader can add any of them as a column."""

import base64
from typing import NamedTuple, TypedDict

import numpy as np

from voicelex.corpus.voice_index import VoiceIndex
from voicelex.display import Trust, grade_trust

_OFFERED_SOURCES = ("rated", "measured", "learned")
_SCORE_MULTIPLIER = 10_000  # table.js divides by the same number.


class OptionalWord(TypedDict):
    """A word that can become a column, with the scale of its scores and how far they can be trusted."""

    word: str
    scale: str
    trust: Trust


class WordColumns(NamedTuple):
    """The words that a reader can add, and their scores, of shape (speakers, words)."""

    words: list[OptionalWord]
    scores: np.ndarray

    def encode_scores(self, speaker_index: int) -> str:
        """Return a speaker's scores as Base64 of little-endian 16-bit integers, half the size of JSON."""
        integer_scores = np.round(self.scores[speaker_index] * _SCORE_MULTIPLIER).astype("<u2")
        return base64.b64encode(integer_scores.tobytes()).decode()


def compute_word_columns(index: VoiceIndex) -> WordColumns:
    """Score the rows of an index with one row per speaker, as `describe_speaker` scores them."""
    vocabulary = index.space.build_known_vocabulary(_OFFERED_SOURCES)
    words = []
    for word, scale, validation in zip(
        vocabulary.words, vocabulary.scales, vocabulary.validations, strict=True
    ):
        label_source = validation.label_source if validation else None
        trust = grade_trust(vocabulary.reported_reliabilities[word], label_source)
        words.append(OptionalWord(word=word, scale=scale, trust=trust))
    scores = vocabulary.table.compute_scores(index.vectors, index.speech_seconds, index.class_probabilities)
    return WordColumns(words, scores)
