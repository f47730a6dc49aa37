"""The columns of a class probability array, and its conversion to and from dicts."""

from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from voicelex.heads.array_ops import Array, get_array_namespace
from voicelex.heads.classifiers import ACCENT_OUTPUT, LANGUAGE_OUTPUT, OutputSpec
from voicelex.heads.outputs import ValidationResult
from voicelex.text.parser.categories import ClassKey, ClassNames
from voicelex.text.parser.origins import ENGLISH, load_origin_tables

type ClassDistributions = dict[str, dict[str, float]]  # output -> class -> probability

# The probability from which a caption or a report states a class.
LIKELY_CLASS_THRESHOLD = 0.7
_MIN_ENGLISH_PROBABILITY = 0.5
_MIN_TOTAL_PROBABILITY = 1e-12


@dataclass(frozen=True)
class ClassLayout:
    """The categorical outputs whose classes are, in order, the columns of a class probability array.

    The accent classes were fitted on English. For other speech their columns are 0, so no accent holds.
    """

    outputs: tuple[OutputSpec, ...] = ()

    @property
    def names(self) -> tuple[str, ...]:
        """The name of each output."""
        return tuple(spec.name for spec in self.outputs)

    @cached_property
    def columns(self) -> dict[ClassKey, int]:
        """The column of each (output, class)."""
        keys = [(spec.name, class_name) for spec in self.outputs for class_name in spec.classes]
        return {key: column for column, key in enumerate(keys)}

    @cached_property
    def class_names(self) -> ClassNames:
        """The classes, indexed for the prompt parser."""
        return ClassNames({spec.name: spec.classes for spec in self.outputs})

    def select_outputs(self, names: Container[str]) -> ClassLayout:
        """Return the layout of only the outputs in `names`."""
        return ClassLayout(tuple(spec for spec in self.outputs if spec.name in names))

    def apply_conditions(self, probabilities: Array) -> Array:
        """Normalize the accents of English speech, and set those of other speech to 0.

        Args:
            probabilities: Shape (voices, classes), an array or a tensor. An empty layout drops all columns.
        """
        if not self.outputs:
            return probabilities[:, :0]
        if not self._has_english_accents:
            return probabilities
        xp = get_array_namespace(probabilities)
        columns = self._slices[ACCENT_OUTPUT]
        accents = probabilities[:, columns]
        is_english = probabilities[:, self.columns[LANGUAGE_OUTPUT, ENGLISH]] >= _MIN_ENGLISH_PROBABILITY
        factors = is_english / accents.sum(1).clip(_MIN_TOTAL_PROBABILITY)
        before = probabilities[:, : columns.start]
        after = probabilities[:, columns.stop :]
        return xp.hstack([before, accents * factors[:, None], after])

    def pool_clips(self, probabilities: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Average the (clips, classes) probabilities of one speaker. Only English clips give the accent."""
        mean = np.average(self.apply_conditions(probabilities), axis=0, weights=weights)
        return self.apply_conditions(mean[None])[0].astype(np.float32)

    def to_dicts(self, probabilities: np.ndarray) -> ClassDistributions:
        """Convert one voice's (classes,) row to {output: {class: probability}}, the most probable first.

        An output that does not apply to the voice, and so has only zeros, is omitted.
        """
        distributions = {}
        for spec in self.outputs:
            values = probabilities[self._slices[spec.name]].tolist()
            if any(values):
                items = zip(spec.classes, values, strict=True)
                distributions[spec.name] = dict(sorted(items, key=lambda item: -item[1]))
        return distributions

    def from_dicts(self, distributions: Mapping[str, Mapping[str, float]]) -> np.ndarray:
        """Invert `to_dicts`. A class that `distributions` lacks gets the probability 0."""
        values = [distributions.get(output, {}).get(name) or 0 for output, name in self.columns]
        return np.array(values, dtype=np.float32)

    def select_likely(self, probabilities: np.ndarray) -> dict[str, str]:
        """Return the class of each output that has a likely one in a (classes,) row."""
        return {
            output: class_name
            for (output, class_name), probability in zip(self.columns, probabilities.tolist(), strict=True)
            if probability >= LIKELY_CLASS_THRESHOLD
        }

    def create_mask(self, keys: Iterable[ClassKey]) -> np.ndarray:
        """Return (classes,) weights that are 1 for `keys` and otherwise 0."""
        mask = np.zeros(len(self.columns), dtype=np.float32)
        mask[[self.columns[key] for key in keys]] = 1
        return mask

    def compute_validation(self, keys: Sequence[ClassKey]) -> ValidationResult | None:
        """Convert the measured recall of the first key's class to a correlation, if it has one.

        For K equally frequent classes, and a precision that equals the recall, the correlation between the
        predicted and the true membership of a class is (recall - 1 / K) / (1 - 1 / K).
        """
        output, class_name = keys[0]
        spec = self.outputs[self.names.index(output)]
        if spec.metric is None or class_name not in spec.metric.recalls:
            return None
        recall = spec.metric.recalls[class_name]
        chance_recall = 1 / len(spec.classes)
        correlation = max(recall - chance_recall, 0) / (1 - chance_recall)
        return ValidationResult(correlation, f"{spec.metric.label_source}, from a recall of {recall:.0%}")

    @cached_property
    def _slices(self) -> dict[str, slice]:
        slices = {}
        for spec in self.outputs:
            start = self.columns[spec.name, spec.classes[0]]
            slices[spec.name] = slice(start, start + len(spec.classes))
        return slices

    @cached_property
    def _has_english_accents(self) -> bool:
        """Whether the accents are the large model's. A user's own accents may be of any language."""
        accent_classes = {name for output, name in self.columns if output == ACCENT_OUTPUT}
        is_standard = accent_classes == set(load_origin_tables().accent_classes)
        return is_standard and (LANGUAGE_OUTPUT, ENGLISH) in self.columns
