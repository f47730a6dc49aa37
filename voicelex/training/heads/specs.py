"""Specifications of the bundled model's axes, other than its rated words and acoustic measures.

To add an axis from a new corpus, write a reader that gives its label, add an entry to `AXIS_SPECS`, and add
its words to the lexicon. A model omits any axis whose labels are absent from its training data.
"""

from collections.abc import Collection, Mapping
from typing import Literal, NamedTuple

from voicelex.heads.derived_outputs import UNVOICED_OUTPUT
from voicelex.heads.outputs import EMOTIONS, Level


class ValidationTarget(NamedTuple):
    """The labels with which an axis's scores are correlated to measure its r.

    Attributes:
        output: The probe output that has these labels.
        label_source: The name of the labels, which `explain` reports as `measured_against`.
        sign: -1 if the axis falls as the labels rise.
    """

    output: str
    label_source: str
    sign: int = 1


class AxisSpec(NamedTuple):
    """The definition of an axis, before it is standardized on the reference voices.

    Attributes:
        level: Whether the axis describes a speaker, a clip or a recording.
        basis: Whether its labels are listeners' ratings or measurements.
        sources: The weight of each output. An output has the name of its label.
        validation_target: The labels for measuring its r, or None if there are none.
        is_sparse: Whether most voices are near the low end of the axis.
    """

    level: Level
    basis: Literal["rated", "measured"]
    sources: Mapping[str, float]
    validation_target: ValidationTarget | None
    is_sparse: bool = False


class AuxiliaryTarget(NamedTuple):
    """A second output that is mixed into a rated word's axis.

    Attributes:
        target: The output, whose labels also validate the word.
        weight: Its mixing weight, with both outputs standardized. The word's own ratings get 1 − weight.
    """

    target: ValidationTarget
    weight: float


def _create_emotion_spec(name: str) -> AxisSpec:
    return AxisSpec(
        level="clip",
        basis="rated",
        sources={name: 1},
        validation_target=ValidationTarget(name, "CREMA-D's votes"),
    )


def _create_voice_quality_spec(name: str, clinical_scale: str) -> AxisSpec:
    return AxisSpec(
        level="speaker",
        basis="rated",
        sources={name: 1},
        validation_target=ValidationTarget(name, f"clinicians' {clinical_scale}"),
        is_sparse=True,
    )


_TRUE_AGE = ValidationTarget("age", "true ages")
# Our estimates of each emotion's activation in Russell's circumplex model. No corpus has arousal ratings.
_AROUSAL_WEIGHTS = {"angry": 1, "fearful": 0.7, "happy": 0.7, "disgusted": 0.2, "neutral": -0.3, "sad": -0.7}

# In the order of the voice vector. Append new axes at the end.
AXIS_SPECS: dict[str, AxisSpec] = {
    "childhood": AxisSpec(
        level="speaker",
        basis="measured",
        sources={"childhood": 1},
        validation_target=ValidationTarget("childhood", "being under 13"),
    ),
    "age": AxisSpec(level="speaker", basis="measured", sources={"age": 1}, validation_target=_TRUE_AGE),
    **{name: _create_emotion_spec(name) for name in EMOTIONS},
    "arousal": AxisSpec(level="clip", basis="rated", sources=_AROUSAL_WEIGHTS, validation_target=None),
    "breathy": _create_voice_quality_spec("breathy", "breathiness"),
    "rough": _create_voice_quality_spec("rough", "roughness"),
    "strained": _create_voice_quality_spec("strained", "strain"),
    "asthenic": _create_voice_quality_spec("asthenic", "asthenia"),
    "hoarse": _create_voice_quality_spec("hoarse", "overall severity"),
    # The effort output is in tens of decibels. No actor whispered, so a fixed weight on unvoiced speech puts
    # a whisper far below any voiced speech.
    "effort": AxisSpec(
        level="clip",
        basis="measured",
        sources={"effort": 1, UNVOICED_OUTPUT: -2},
        validation_target=ValidationTarget("effort", "actors' sound levels"),
    ),
}

# LibriTTS-P has few old or hoarse voices, so these words also use labels from other corpora that match their
# usual meaning. Each weight is about the lowest at which the word tracks that label in cross-validation.
AUXILIARY_TARGETS = {
    "old": AuxiliaryTarget(_TRUE_AGE, 0.5),
    "young": AuxiliaryTarget(_TRUE_AGE._replace(sign=-1), 0.4),
    "middle-aged": AuxiliaryTarget(ValidationTarget("age.midlife", "being 40 to 59"), 0.5),
    "raspy": AuxiliaryTarget(ValidationTarget("rough", "clinicians' roughness"), 0.4),
    "weak": AuxiliaryTarget(ValidationTarget("asthenic", "clinicians' asthenia"), 0.5),
}


def get_auxiliary_target(word: str, output_names: Collection[str]) -> AuxiliaryTarget | None:
    """Return the auxiliary target of `word`, or None if it has none or the head lacks that output."""
    auxiliary = AUXILIARY_TARGETS.get(word)
    if auxiliary is not None and auxiliary.target.output in output_names:
        return auxiliary
    return None
