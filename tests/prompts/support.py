"""A predictor whose categorical outputs have known probabilities, for tests that need no large model."""

from dataclasses import replace

import numpy as np

from tests.support import MAN_PATH, WOMAN_PATH
from voicelex import AttributePredictor
from voicelex.heads.classifiers import ClassificationMetric, Classifier, OutputSpec
from voicelex.model import load_model

ACCENTS = ("North American", "British Isles", "Australian", "Indian", "other")
LANGUAGES = ("Chinese", "English", "French", "German", "Hindi", "Polish", "Spanish", "other")
STYLES = ("newsreader", "bedtime story", "high")
# For each output: its classes, the likely class of the example woman, and that of the example man.
_OUTPUTS = {
    "accent": (ACCENTS, "British Isles", "Indian"),
    "language": (LANGUAGES, "English", "Polish"),
    "style": (STYLES, "bedtime story", "newsreader"),
}
_LIKELY_LOGIT = 4.0


def create_class_predictor() -> AttributePredictor:
    """Return the default model with the outputs of `_OUTPUTS`, which depend on how feminine a voice is."""
    components = load_model(device="cpu")
    head = components.head
    probe = next(probe for probe in head.probes if "word.feminine" in probe.outputs)
    output_column = head.outputs.index("word.feminine")
    clip_features = list(components.pipeline.encode_clips_or_raise([WOMAN_PATH, MAN_PATH]))
    woman_value, man_value = head.predict(clip_features).outputs[:, output_column]

    # An affine map of the features that is 1 for the woman and 0 for the man.
    constant = np.eye(probe.weights.shape[1])[-1]
    feminine_weights = probe.weights[probe.outputs.index("word.feminine")]
    is_woman = (feminine_weights - man_value * constant) / (woman_value - man_value)

    classifiers = []
    for name, (classes, woman_class, man_class) in _OUTPUTS.items():
        weights = np.zeros((len(classes), len(constant)))
        weights[classes.index(woman_class)] = _LIKELY_LOGIT * is_woman
        weights[classes.index(man_class)] = _LIKELY_LOGIT * (constant - is_woman)
        metric = ClassificationMetric(dict.fromkeys(classes, 0.9), "test labels")
        classifiers.append(Classifier(OutputSpec(name, "clip", classes, metric), weights))
    head = replace(head, classifiers=tuple(classifiers), legacy_fingerprint=None)
    return AttributePredictor(components._replace(head=head))
