"""Operations on stored voice vectors that need no audio: queries, captions and sex estimates."""

from collections.abc import Container, Mapping
from typing import Any

import numpy as np

from voicelex.captions.attributes import select_caption_attributes
from voicelex.captions.metadata import parse_metadata
from voicelex.captions.styles import CaptionStyle, render_caption
from voicelex.description import Description, validate_fingerprints
from voicelex.errors import VoicelexError
from voicelex.heads.axes_head import AxesHead
from voicelex.prompts.query import Query, compile_query, try_compile_query
from voicelex.prompts.vocabulary import get_scaled_vocabulary
from voicelex.scoring.scorer import Scorer, Vocabulary
from voicelex.text.lexicon import load_lexicon
from voicelex.text.normalization import normalize_phrase


class VoiceSpace:
    """The space of a predictor's voice vectors, or of those that a compatible earlier model stored.

    Args:
        scorer: A scorer whose head has the axes of this space.
        predictor_fingerprint: The fingerprint of the predictor whose Descriptions can be projected into
            this space. It differs from `fingerprint` if the space is that of an earlier model.

    Attributes:
        fingerprint: The fingerprint of the model that produced the vectors.
        axes: The name of each element of a vector.
        embedding_dim: The size of that model's speaker embeddings.
        voice_axis_mask: (axes,) True for the axes of the voice, and False for those of the recording.
        classes: The columns of the class probabilities that accompany the vectors.
    """

    def __init__(self, scorer: Scorer, predictor_fingerprint: str) -> None:
        self.fingerprint = scorer.fingerprint
        self.axes = scorer.head.axes
        self.embedding_dim = scorer.head.embedding_dim
        self.voice_axis_mask = scorer.head.voice_axis_mask
        self.classes = scorer.classes
        self._scorer = scorer
        self._predictor_fingerprint = predictor_fingerprint

    @property
    def total_variance(self) -> float:
        """The variance of the reference voices, summed over the axes in `voice_axis_mask`."""
        return float(np.diag(self._scorer.head.covariance) @ self.voice_axis_mask)

    @property
    def standard_deviations(self) -> np.ndarray:
        """The standard deviation of the reference voices on each axis, of shape (axes,)."""
        return np.sqrt(np.diag(self._scorer.head.covariance).clip(1e-12))

    def select_outputs(self, names: Container[str]) -> VoiceSpace:
        """Return this space with only the categorical outputs in `names`."""
        classes = self.classes.select_outputs(names)
        if classes == self.classes:
            return self
        scorer = self._scorer.copy_with_head(
            self._scorer.head, self.fingerprint, self._scorer.definitions, classes
        )
        return VoiceSpace(scorer, self._predictor_fingerprint)

    def compile_query(self, prompt: str, *, with_classes: bool = True) -> Query:
        """Compile `prompt` for this space, and log any ignored spans, spelling corrections and notes.

        A caller that has no class probabilities passes `with_classes=False`, which ignores class clauses.
        """
        query = compile_query(self._scorer, prompt, with_classes=with_classes)
        query.log_warnings()
        return query

    def build_known_vocabulary(self, sources: Container[str]) -> Vocabulary:
        """Compile, in alphabetical order, the axes and lexicon terms whose direction is from `sources`."""
        resolver = self._scorer.resolver
        # A rated word keeps its spelling, such as "middle-aged", instead of the lexicon's normalized one.
        words_by_term = {
            normalize_phrase(word): word for word in (*load_lexicon(), *self.axes, *self._scorer.head.words)
        }
        words = [
            word
            for term, word in sorted(words_by_term.items())
            if resolver.contains_term(term) and resolver.get_direction(term).source in sources
        ]
        return get_scaled_vocabulary(self._scorer, words)

    def predict_sex_probabilities(self, vectors: np.ndarray) -> dict[str, np.ndarray]:
        """Map vectors (voices, axes) to probabilities (voices,) under the keys "female" and "male".

        The probabilities are 0.5 if the model cannot score sex.
        """
        probabilities = {}
        for sex in ("female", "male"):
            if query := try_compile_query(self._scorer, sex):
                probabilities[sex] = query.constraints.compute_scores(vectors)
            else:
                probabilities[sex] = np.full(len(vectors), 0.5)
        return probabilities

    def generate_caption(
        self,
        vector: np.ndarray,
        style: CaptionStyle = "plain",
        *,
        metadata: Mapping[str, Any] | None = None,
        class_probabilities: np.ndarray | None = None,
        has_multiple_speakers: bool = False,
    ) -> str:
        """Generate the caption of a voice vector of shape (axes,), as `Description.to_prompt` does."""
        attributes = select_caption_attributes(self._scorer, vector, metadata, class_probabilities)
        return render_caption(attributes, style, has_multiple_speakers=has_multiple_speakers)

    def is_valid_metadata(self, name: str, value: Any) -> bool:
        """Return whether a caption can use `value` as the metadata field `name`, such as "sex" or "age"."""

        def can_parse_value() -> bool:
            try:
                return bool(parse_metadata(self._scorer, {name: value}))
            except VoicelexError:
                return False

        return self._scorer.get_or_compute(("is_valid_metadata", name, repr(value)), can_parse_value)

    def project_description(self, description: Description) -> np.ndarray:
        """Return the vector in this space, of shape (axes,), of one of the predictor's Descriptions."""
        validate_fingerprints([description], self._predictor_fingerprint)
        head = self._scorer.head
        if isinstance(head, AxesHead):
            return head.compute_vectors(description._outputs[None])[0]
        return description.vector
