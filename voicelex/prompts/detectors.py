"""Which terms name a state that a measure detects, such as a whisper, a shout or a telephone line."""

from collections.abc import Sequence

import numpy as np

from voicelex.heads.derived_outputs import DERIVED_OUTPUTS
from voicelex.scoring.directions import TermDirection

# These terms require a level of vocal effort. "Loud" has nearly the same direction, but is gradable.
SHOUTING_TERMS = frozenset("shout shouts shouted shouting yell yells yelled yelling hollering".split())

# A sparse derived output is 0 where its property is absent and 1 where it is clearly present.
_DETECTOR_AXES = frozenset(name for name, output in DERIVED_OUTPUTS.items() if output.is_sparse)
# Of a term's absolute weights. It admits "voicemail", and excludes "whispery" and "lo-fi".
_MIN_DETECTOR_FRACTION = 0.7


def is_detected_state(term: TermDirection, axes: Sequence[str]) -> bool:
    """Return whether `term`, whose direction is on `axes`, consists mainly of one detector's axis.

    An inferred, defined or rated term is never a state, because no measure establishes its meaning.
    """
    if term.source != "measured":
        return False
    magnitudes = np.abs(term.direction)
    has_main_detector = axes[int(magnitudes.argmax())] in _DETECTOR_AXES
    return has_main_detector and bool(magnitudes.max() >= _MIN_DETECTOR_FRACTION * magnitudes.sum())
