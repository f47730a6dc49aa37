"""The sentences of a caption that state a language, an accent or a class that the user trained."""

from collections.abc import Mapping

import numpy as np

from voicelex.captions.phrasing import add_article, join_sentences
from voicelex.heads.classifiers import ACCENT_OUTPUT, LANGUAGE_OUTPUT, OTHER_CLASS
from voicelex.scoring.class_layout import ClassLayout
from voicelex.text.parser.origins import ENGLISH

_NON_CLASS_FIELDS = ("sex", "age", "emotion")
_ACCENT_ADJECTIVES = {"British Isles": "British or Irish"}


def select_caption_classes(
    layout: ClassLayout, class_probabilities: np.ndarray | None, overrides: Mapping[str, str | None]
) -> dict[str, str]:
    """Return the class that a caption states for each output: the known one, or else a likely one.

    The class "other" says nothing, and English is stated only if it is known.
    """
    predicted = {} if class_probabilities is None else layout.select_likely(class_probabilities)
    if predicted.get(LANGUAGE_OUTPUT) == ENGLISH:
        del predicted[LANGUAGE_OUTPUT]
        if overrides.get(LANGUAGE_OUTPUT, ENGLISH) != ENGLISH:
            predicted.pop(ACCENT_OUTPUT, None)  # the prediction assumed English
    classes = {**predicted, **overrides}
    return {
        output: class_name
        for output, class_name in classes.items()
        if class_name and class_name != OTHER_CLASS and output not in _NON_CLASS_FIELDS
    }


def render_class_sentences(classes: Mapping[str, str]) -> str:
    """Return one sentence for each output, starting with the language and the accent."""
    sentences = []
    if language := classes.get(LANGUAGE_OUTPUT):
        sentences.append(f"The speech is in {language}")
    if accent := classes.get(ACCENT_OUTPUT):
        sentences.append(f"The speaker has {add_article(_ACCENT_ADJECTIVES.get(accent, accent))} accent")
    for output, class_name in classes.items():
        if output not in (ACCENT_OUTPUT, LANGUAGE_OUTPUT):
            sentences.append(f"The {output.replace('_', ' ')} is {class_name}")
    return join_sentences(*sentences)
