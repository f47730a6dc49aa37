"""The parser for lists of words with degree modifiers, in LibriTTS-P's notation."""

import re

from voicelex.heads.outputs import MAX_INTENSITY

_UNMODIFIED_INTENSITY = 1.0
_INTENSITY_BY_MODIFIER = {"very": MAX_INTENSITY, "slightly": 0.5}
# Delimiters, brackets and quotes, but not an apostrophe inside a word.
_ITEM_SEPARATOR = re.compile(r"""[,;|\t\n\x00\[\](){}"]|(?<!\w)'|'(?!\w)""")


def parse_word_intensities(text: str) -> dict[str, float]:
    """Return the intensity of each word in a list: "very calm,raspy" gives {"calm": 1.5, "raspy": 1.0}.

    The list may also be formatted as Python, NumPy or JSON prints one.
    """
    intensities = {}
    for item in _ITEM_SEPARATOR.split(text.casefold()):
        tokens = item.split()
        if len(tokens) > 1 and tokens[0] in _INTENSITY_BY_MODIFIER:
            intensities[" ".join(tokens[1:])] = _INTENSITY_BY_MODIFIER[tokens[0]]
        elif tokens:
            intensities[" ".join(tokens)] = _UNMODIFIED_INTENSITY
    return intensities
