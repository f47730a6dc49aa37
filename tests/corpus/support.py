"""Helpers for the tests of `voicelex.corpus`."""

import json

import numpy as np

from tests.support import MAN_PATH, WOMAN_PATH
from voicelex.corpus.annotation.formats import read_rows

# A spreadsheet formula and HTML markup, both of which must be treated as plain text.
INJECTION_TEXT = '=HYPERLINK("x")</script><img src=x onerror=boom()>'


def write_manifest(path, rows):
    path.write_text("\n".join(map(json.dumps, rows)))
    return path


def write_mixed_manifest(directory):
    """Write a manifest with three rows: a clip with awkward columns, a missing file and a segment."""
    rows = [
        {"audio": MAN_PATH, "speaker": INJECTION_TEXT, "scores": "user value", "@note": "-2+3", "n": -4},
        {"audio": "missing.wav", "speaker": "nobody", "n": 1.5},
        {"audio": WOMAN_PATH, "speaker": "ann", "offset": 1, "duration": 5},
    ]
    return write_manifest(directory / "in.jsonl", rows)


def read_vectors(annotations):
    return np.array([row["vector"] for row in read_rows(annotations)])
