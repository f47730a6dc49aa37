"""Conventions of the tables that voicelex itself writes: annotation files, and exports from its pages."""

import re
from collections.abc import Collection
from itertools import islice

# In an annotation file the input's columns follow these, and never select the audio.
IDENTITY_COLUMNS = ("audio", "start", "duration", "channel", "speaker")

# Text that a spreadsheet would evaluate. Leading apostrophes also match, so that escaping is reversible.
_FORMULA_PATTERN = re.compile(r"'*[\s]*[=+\-@]|'*[\t\r]")
_NUMBER_PATTERN = re.compile(r"[-+]?(\d*\.)?\d+")


def is_exported_table(column_names: Collection[str]) -> bool:
    """Return whether a table's columns are those of an annotation file or an export."""
    return (
        "voicelex" in column_names or tuple(islice(column_names, len(IDENTITY_COLUMNS))) == IDENTITY_COLUMNS
    )


def escape_formula(text: str) -> str:
    """Prefix an apostrophe to a CSV cell that a spreadsheet would evaluate as a formula."""
    return f"'{text}" if _FORMULA_PATTERN.match(text) and not _NUMBER_PATTERN.fullmatch(text) else text


def unescape_formula(text: str) -> str:
    """Invert `escape_formula`."""
    return text[1:] if text.startswith("'") and _FORMULA_PATTERN.match(text) else text
