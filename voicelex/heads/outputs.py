"""The named axes of a voice vector, and the label conventions of the outputs that they combine."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

# What an axis is a property of.
Level = Literal["speaker", "clip", "recording"]
# Where an axis's training labels come from: listeners, acoustics or metadata, or another model's scores.
Basis = Literal["rated", "measured", "learned"]

EMOTIONS = ("angry", "disgusted", "fearful", "happy", "neutral", "sad")
# Word ratings are 0 (absent), 0.5 ("slightly"), 1 (unmodified) or 1.5 ("very").
MAX_INTENSITY = 1.5
# The numeric code of each sex label. The code for an unknown sex is 0.
SEXES = {
    "f": 1,
    "female": 1,
    "woman": 1,
    "m": -1,
    "male": -1,
    "man": -1,
    # Common Voice's labels
    "female_feminine": 1,
    "male_masculine": -1,
}
# A sparse axis, such as childhood, is 0 for most clips. It ranges up to this value, so that its presence
# outweighs ordinary differences between voices.
SPARSE_AXIS_SCALE = 3.0


@dataclass(frozen=True)
class ValidationResult:
    """The agreement between an axis and its labels, measured on held-out speakers.

    Attributes:
        correlation: Pearson's r.
        label_source: A description of the labels, such as "true ages".
    """

    correlation: float
    label_source: str

    def to_state(self) -> dict[str, Any]:
        """Return the JSON record that checkpoints store."""
        return {"r": self.correlation, "against": self.label_source}

    @classmethod
    def from_state(cls, record: Mapping[str, Any]) -> Self:
        """Create a result from a record written by `to_state`."""
        return cls(correlation=record["r"], label_source=record["against"])


@dataclass(frozen=True)
class Axis:
    """One dimension of a voice vector, defined as a weighted sum of a head's outputs plus an offset.

    Attributes:
        name: The name in `Description.axes`.
        level: Whether the axis describes the speaker, the clip or the recording conditions.
        basis: Where its training labels come from.
        sources: The weight of each output. An output is named after the label that it was trained on.
        offset: The constant term.
        validation: The measured correlation with its labels, if there is one.
        word: The word of the default vocabulary that this axis scores, if any.
        intensity: The name of the output that predicts the mean rating of `word`.
        is_added: Whether the axis was added to a trained model. Such an axis must not affect the scores of
            the model's other words.
    """

    name: str
    level: Level
    basis: Basis
    sources: Mapping[str, float]
    offset: float = 0.0
    validation: ValidationResult | None = None
    word: str | None = None
    intensity: str | None = None
    is_added: bool = False

    def to_state(self) -> dict[str, Any]:
        """Return the JSON record that checkpoints store. Its keys and their order affect fingerprints."""
        return {
            "name": self.name,
            "level": self.level,
            "basis": self.basis,
            "sources": dict(self.sources),
            "offset": self.offset,
            "validity": self.validation.to_state() if self.validation else None,
            "word": self.word,
            "intensity": self.intensity,
            "added": self.is_added,
        }

    @classmethod
    def from_state(cls, record: Mapping[str, Any]) -> Self:
        """Create an axis from a record written by `to_state`. Keys that have defaults may be absent."""
        validation_record = record.get("validity")
        return cls(
            name=record["name"],
            level=record["level"],
            basis=record["basis"],
            sources=record["sources"],
            offset=record.get("offset", 0.0),
            validation=ValidationResult.from_state(validation_record) if validation_record else None,
            word=record.get("word"),
            intensity=record.get("intensity"),
            is_added=record.get("added", False),
        )


@dataclass(frozen=True)
class CompositeAxis:
    """A word that is a fitted weighted sum of axes, and so needs no dimension of its own in the voice vector.

    It overrides an axis or a lexicon entry of the same name, and entries can put weights on it as on an axis.

    Attributes:
        name: The word.
        weights: The weight of each axis. Their sum has unit variance among the reference voices.
        coverage: The fraction of the word's meaning that the sum explains, from 0 to 1.
        validation: The measured correlation with listeners' labels, if there is one.
    """

    name: str
    weights: Mapping[str, float]
    coverage: float = 1.0
    validation: ValidationResult | None = None

    def to_state(self) -> dict[str, Any]:
        """Return the JSON record that checkpoints store. Its keys and their order affect fingerprints."""
        return {
            "name": self.name,
            "weights": dict(self.weights),
            "coverage": self.coverage,
            "validation": self.validation.to_state() if self.validation else None,
        }

    @classmethod
    def from_state(cls, record: Mapping[str, Any]) -> Self:
        """Create a composite axis from a record written by `to_state`."""
        validation_record = record["validation"]
        return cls(
            name=record["name"],
            weights=record["weights"],
            coverage=record["coverage"],
            validation=ValidationResult.from_state(validation_record) if validation_record else None,
        )
