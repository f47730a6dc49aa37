"""The result types of `AttributePredictor`."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np

from voicelex import display
from voicelex.captions.attributes import select_caption_attributes
from voicelex.captions.styles import CaptionStyle, render_caption
from voicelex.diarization.detection import has_multiple_speakers
from voicelex.encoders.features import ClipFeatures
from voicelex.encoders.measures import RECORDING_MEASURE_NAMES, VOICE_MEASURE_NAMES
from voicelex.errors import VoicelexError
from voicelex.heads.classifiers import ACCENT_OUTPUT, LANGUAGE_OUTPUT
from voicelex.heads.outputs import EMOTIONS
from voicelex.lise.protocols import VoiceDescription
from voicelex.prompts.match import Match
from voicelex.prompts.query import QueryClause, compile_query, format_warnings
from voicelex.recording import Recording
from voicelex.scoring.calibration import Scale
from voicelex.scoring.class_layout import ClassDistributions
from voicelex.scoring.directions import UNSUPPORTED, DirectionSource
from voicelex.scoring.scorer import Scorer, Vocabulary
from voicelex.text.parser.categories import ENGLISH_ONLY_NOTE

_MAX_WARNING_ITEMS = 10  # ignored spans, spelling corrections or notes listed under a chart


@dataclass(frozen=True, eq=False, repr=False)
class Description(VoiceDescription):
    """The word scores, measures and voice vector of one voice.

    Attributes:
        scores: The score of each word as given, from 0 to 1, highest first. `scale` gives its meaning.
        vector: The voice vector, of shape (axes,).
    """

    scores: dict[str, float]
    vector: np.ndarray
    _outputs: np.ndarray  # (head outputs,) in their labels' units
    _intensities: np.ndarray  # (rated words,)
    _probabilities: np.ndarray  # (rated words,)
    _class_probabilities: np.ndarray  # (classes,) in the scorer's `ClassLayout`
    _features: ClipFeatures
    _vocabulary: Vocabulary
    _scorer: Scorer

    @property
    def axes(self) -> tuple[str, ...]:
        """The name of each element of `vector`."""
        return self._scorer.head.axes

    @property
    def fingerprint(self) -> str:
        """The identifier of the model's weights. Vectors are comparable only if it is equal."""
        return self._scorer.fingerprint

    @property
    def embedding(self) -> np.ndarray:
        """The speaker embedding, of shape (embedding_dim,)."""
        return self._features.embedding

    @property
    def speech_seconds(self) -> float:
        """The duration of the detected speech."""
        return self._features.speech_seconds

    @cached_property
    def measures(self) -> dict[str, float | None]:
        """Acoustic measures in physical units. None marks an undefined one, such as a whisper's pitch."""
        return measures_to_dict(self._features.measures)

    @cached_property
    def recording(self) -> Recording | None:
        """Measures of noise, reverberation, bandwidth, clipping, level, music, dropouts and quality.

        It is None for an embedding without audio, and for a model from version 0.1.0. A model from version
        0.2.0 lacks `mos` and `dropout_percent`.
        """
        measures = zip(RECORDING_MEASURE_NAMES, self._features.recording.tolist(), strict=True)
        return Recording({name: value for name, value in measures if not math.isnan(value)}) or None

    @cached_property
    def scale(self) -> dict[str, Scale]:
        """What each word's score means.

        A "rank" is the probability that this voice has more of the quality than a random reference voice,
        so 0.5 means typical or unknown. A "probability" is the probability that the word is true.
        """
        return dict(zip(self._vocabulary.words, self._vocabulary.scales, strict=True))

    @cached_property
    def coverage(self) -> dict[str, float]:
        """The fraction of each phrase's demands that its score evaluates, as in `Match.coverage`."""
        return dict(zip(self._vocabulary.words, self._vocabulary.coverages, strict=True))

    @cached_property
    def basis(self) -> dict[str, DirectionSource]:
        """The source of each word's direction. "unheard" marks a word that the model cannot score."""
        return dict(zip(self._vocabulary.words, self._vocabulary.sources, strict=True))

    @cached_property
    def reliability(self) -> dict[str, float]:
        """Each word's correlation with the ground truth on held-out speakers.

        It is an estimate unless `measured_against` names a label source.
        """
        return dict(self._vocabulary.reported_reliabilities)

    @cached_property
    def measured_against(self) -> dict[str, str | None]:
        """The labels on which each word's reliability was measured. None marks an estimate."""
        return {
            word: validation.label_source if validation else None
            for word, validation in zip(self._vocabulary.words, self._vocabulary.validations, strict=True)
        }

    @cached_property
    def trust(self) -> dict[str, display.Trust]:
        """Each word's reliability as "good", "fair" or "weak" if it was measured, or else "unchecked"."""
        return {
            word: display.grade_trust(reliability, self.measured_against[word])
            for word, reliability in self.reliability.items()
        }

    @property
    def age_years(self) -> float | None:
        """The apparent age, or None if the model was trained without ages."""
        return self._outputs_by_name.get("age")

    @property
    def age_range(self) -> tuple[float, float] | None:
        """An interval in years that contains the true age of about 80% of speakers."""
        outputs = self._outputs_by_name
        return (outputs["age.low"], outputs["age.high"]) if "age" in outputs else None

    @property
    def emotions(self) -> dict[str, float] | None:
        """The fraction of listeners expected to choose each of six emotions, highest first. They sum to 1."""
        outputs = self._outputs_by_name
        emotions = sorted((name for name in EMOTIONS if name in outputs), key=lambda name: -outputs[name])
        return {name: outputs[name] for name in emotions} or None

    @cached_property
    def classes(self) -> ClassDistributions:
        """The class probabilities of each categorical output that applies to this voice, highest first."""
        return self._scorer.classes.to_dicts(self._class_probabilities)

    @property
    def accents(self) -> dict[str, float] | None:
        """The probability of each accent of English, or None for the base model or another language."""
        return self.classes.get(ACCENT_OUTPUT)

    @property
    def languages(self) -> dict[str, float] | None:
        """The probability of each language, or None for the base model."""
        return self.classes.get(LANGUAGE_OUTPUT)

    @cached_property
    def notes(self) -> list[str]:
        """How the accents and languages in the scored words were interpreted, or why some were ignored."""
        vocabulary = self._vocabulary
        notes: list[str] = []
        for source, word_notes in zip(vocabulary.sources, vocabulary.notes, strict=True):
            if source != UNSUPPORTED:  # the row of an unsupported word shows its note
                notes += word_notes
        return list(dict.fromkeys(notes + self._explain_missing_accent()))

    @cached_property
    def raw(self) -> dict[str, float]:
        """The uncalibrated projection of `vector` on each word's direction: a cosine for the paper's head."""
        directions = self._vocabulary.directions
        projections = (directions * self.vector).sum(1) / np.linalg.norm(directions, axis=1).clip(1e-12)
        return dict(zip(self._vocabulary.words, projections.tolist(), strict=True))

    @cached_property
    def intensities(self) -> dict[str, float]:
        """Each rated word's expected intensity: 0 absent, 0.5 slightly, 1 unqualified, 1.5 very."""
        return dict(zip(self._scorer.head.words, self._intensities.tolist(), strict=True))

    @cached_property
    def chances(self) -> dict[str, float]:
        """For each rated word, the probability that at least one of the annotators would use it."""
        return dict(zip(self._scorer.head.words, self._probabilities.tolist(), strict=True))

    @cached_property
    def several_speakers(self) -> bool:
        """Whether multiple speakers were detected, in turn or overlapping."""
        return has_multiple_speakers(self._features)

    def top(self, n: int = 5) -> list[tuple[str, float]]:
        """Return the `n` highest (word, score) pairs, without the words that the model cannot score."""
        supported = ((word, score) for word, score in self.scores.items() if self.basis[word] != UNSUPPORTED)
        return list(islice(supported, max(n, 0)))

    def compare(self, other: Description) -> dict[str, float]:
        """Return this voice's scores minus those of `other`, the largest absolute difference first.

        Both voices are scored with this Description's vocabulary and reference group.
        """
        validate_fingerprints([other], self.fingerprint)
        other_seconds = np.array([other.speech_seconds])
        other_classes = self._scorer.classes.from_dicts(other.classes)
        table = self._vocabulary.table
        other_scores = table.compute_scores(other.vector[None], other_seconds, other_classes[None])[0]
        differences = {
            word: self.scores[word] - other_score
            for word, other_score in zip(self._vocabulary.words, other_scores.tolist(), strict=True)
            if self.basis[word] != UNSUPPORTED
        }
        return dict(sorted(differences.items(), key=lambda item: -abs(item[1])))

    def match(self, prompt: str) -> Match:
        """Evaluate how well this voice fits `prompt`, overall and clause by clause.

        If several speakers take turns, each is evaluated, and the result is that of the worst fit.
        """
        query = compile_query(self._scorer, prompt)
        vectors, class_probabilities = self._speaker_predictions
        match = Match.from_query(
            query, vectors, class_probabilities, has_multiple_speakers=self.several_speakers
        )
        if any(clause.kind == ACCENT_OUTPUT for clause in query.clauses):
            match.notes.extend(self._explain_missing_accent())
        return match

    def to_prompt(
        self,
        style: CaptionStyle = "plain",
        *,
        seed: int | None = None,
        known: Mapping[str, Any] | None = None,
    ) -> str:
        """Generate a caption of this voice for a prompt-conditioned TTS model.

        Args:
            style: "plain", "parler" or "promptttspp".
            seed: Selects a random wording. None gives the default wording.
            known: Metadata that overrides the predictions, under the keys "sex", "age", "emotion", "accent",
                "language" and the names of the model's other categorical outputs.
        """
        attributes = select_caption_attributes(self._scorer, self.vector, known, self._class_probabilities)
        return render_caption(attributes, style, seed, has_multiple_speakers=self.several_speakers)

    def to_dict(self) -> dict[str, Any]:
        """Return the results as JSON-serializable values."""
        return {
            "scores": dict(self.scores),
            "scale": dict(self.scale),
            "coverage": dict(self.coverage),
            "basis": dict(self.basis),
            "reliability": dict(self.reliability),
            "measured_against": dict(self.measured_against),
            "trust": dict(self.trust),
            "age_years": self.age_years,
            "age_range": list(self.age_range) if self.age_range else None,
            "emotions": self.emotions,
            "accents": self.accents,
            "languages": self.languages,
            "classes": dict(self.classes),
            "measures": dict(self.measures),
            "recording": dict(self.recording) if self.recording else None,
            "speech_seconds": self.speech_seconds,
            "several_speakers": self.several_speakers,
            "vector": self.vector.tolist(),
            "fingerprint": self.fingerprint,
        }

    def chart(self, rows: int | None = None, *, details: bool = False) -> str:
        """Return a text bar chart of the scores.

        Args:
            rows: The number of words to show. With more words than that, the middle ones are omitted.
            details: Whether to add each word's basis and reliability.
        """
        return display.render_text_chart(
            self._build_chart_rows(rows), self._format_footer(), show_details=details
        )

    def __repr__(self) -> str:
        return self.chart(display.DEFAULT_CHART_ROW_COUNT)

    def _repr_html_(self) -> str:
        rows = self._build_chart_rows(display.DEFAULT_CHART_ROW_COUNT)
        return display.render_html_chart(rows, self._format_footer())

    def _build_chart_rows(self, max_row_count: int | None) -> list[display.ChartRow | display.OmittedRows]:
        return display.truncate_rows(create_chart_rows(self), max_row_count)

    def _format_footer(self) -> list[str]:
        lines = display.format_age_and_emotions(self.age_years, self.age_range, self.emotions)
        lines += display.format_classes(self.classes)
        lines += display.format_speech_summary(self.measures, self.speech_seconds, self.several_speakers)
        if self.recording:
            lines.append(display.format_recording_summary(self.recording))
        ignored = list(islice(chain.from_iterable(self._vocabulary.ignored), _MAX_WARNING_ITEMS))
        corrections = dict(islice(self._vocabulary.corrections.items(), _MAX_WARNING_ITEMS))
        return lines + format_warnings(ignored, corrections, self.notes[:_MAX_WARNING_ITEMS])

    def _explain_missing_accent(self) -> list[str]:
        """Return a note if the model has accents but did not score them, because of the language."""
        if self.accents or ACCENT_OUTPUT not in self._scorer.classes.names:
            return []
        return [f"{ENGLISH_ONLY_NOTE}, and this does not seem to be English"]

    @cached_property
    def _speaker_predictions(self) -> tuple[np.ndarray, np.ndarray]:
        """The voice vectors and class probabilities of the separable speakers, or else of the whole clip."""
        if not self._features.speakers:
            return self.vector[None], self._class_probabilities[None]
        prediction = self._scorer.head.predict(self._features.speakers)
        return prediction.vectors, self._scorer.classes.apply_conditions(prediction.class_probabilities)

    @cached_property
    def _outputs_by_name(self) -> dict[str, float]:
        return dict(zip(self._scorer.head.outputs, self._outputs.tolist(), strict=True))


class TimedDescription(NamedTuple):
    """The Description of one window of a recording, with its start and end in seconds."""

    start: float
    end: float
    description: Description


class DiarizedSpeaker(NamedTuple):
    """One speaker of a conversation.

    Attributes:
        description: The speaker's voice.
        turns: The start and end of each of the speaker's turns, in seconds.
        channel: The speaker's channel index if the channels carry different speakers, and otherwise None.
    """

    description: Description
    turns: list[tuple[float, float]]
    channel: int | None


class Explanation(NamedTuple):
    """How the model interprets a word or prompt.

    Attributes:
        word: The word or prompt as given.
        basis: The source of its direction.
        reliability: Its correlation with the ground truth on held-out speakers.
        axes: The signed weights of its main axes, largest first, scaled to a maximum magnitude of 1.
        measured_against: The labels on which `reliability` was measured, or None if it is an estimate.
        clauses: The clauses that search, `match` and `condition` evaluate.
        ignored: The spans that the model cannot score or parse.
        corrections: Each misspelled word and its correction.
        scale: Whether `describe` scores it as a rank or as a probability.
        notes: How accents and languages were interpreted, or why they are not scored.
    """

    word: str
    basis: DirectionSource
    reliability: float
    axes: dict[str, float]
    measured_against: str | None
    clauses: list[QueryClause]
    ignored: list[str]
    corrections: dict[str, str]
    scale: Scale
    notes: list[str]

    @property
    def trust(self) -> display.Trust:
        """The reliability as "good", "fair" or "weak" if it was measured, or else "unchecked"."""
        return display.grade_trust(self.reliability, self.measured_against)

    def __repr__(self) -> str:
        weights = ", ".join(f"{axis} {weight:+.2f}" for axis, weight in self.axes.items())
        reliability = display.format_reliability(self.basis, self.reliability, self.measured_against)
        if self.scale == "probability":
            reliability = f"probability; {reliability}"
        if self.basis != UNSUPPORTED:
            reliability = f"trust: {self.trust}; {reliability}"
        lines = [f"{self.word} ({reliability}): {weights or 'no axes'}"]
        if len(self.clauses) > 1 or self.ignored or not self.axes:
            lines += [f"  {clause.text}: {clause.read_as}" for clause in self.clauses]
        lines = [display.escape_control_characters(line) for line in lines]
        return "\n".join(lines + format_warnings(self.ignored, self.corrections, self.notes))


def create_chart_rows(description: Description) -> list[display.ChartRow]:
    """Return one row for each word, in descending order of score, with the unsupported words last."""
    vocabulary = description._vocabulary
    unsupported_reasons = dict(zip(vocabulary.words, vocabulary.unsupported_reasons, strict=True))
    rows = [
        display.ChartRow(
            word=word,
            score=score,
            scale=description.scale[word],
            coverage=description.coverage[word],
            basis=description.basis[word],
            reliability=description.reliability[word],
            measured_against=description.measured_against[word],
            unsupported_reason=unsupported_reasons[word],
        )
        for word, score in description.scores.items()
    ]
    return sorted(rows, key=lambda row: not row.is_supported)


def measures_to_dict(measures: np.ndarray) -> dict[str, float | None]:
    """Convert one clip's array of voice measures to a dict by name, with None in place of NaN."""
    return {
        name: None if math.isnan(value) else value
        for name, value in zip(VOICE_MEASURE_NAMES, measures.tolist(), strict=True)
    }


def validate_fingerprints(descriptions: Iterable[Description], fingerprint: str) -> None:
    """Raise VoicelexError unless every item is a Description from the model with `fingerprint`."""
    for description in descriptions:
        if not isinstance(description, Description):
            raise VoicelexError(
                f"expected a Description, got {type(description).__name__}. "
                "Pass the result of AttributePredictor.describe."
            )
        if description.fingerprint != fingerprint:
            raise VoicelexError(
                f"a Description made by weights {description.fingerprint} cannot be used with weights "
                f"{fingerprint}. Describe both voices with one predictor."
            )


def get_clip_features(description: Description) -> ClipFeatures:
    """Return the features behind `description`, which are for use inside voicelex only."""
    return description._features
