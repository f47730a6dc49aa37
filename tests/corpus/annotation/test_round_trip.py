"""Every output format reads back, whatever the manifest's columns contain."""

import json
import math
import tempfile
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.corpus.support import write_manifest
from tests.support import MAN_PATH, WOMAN_PATH
from voicelex.audio.source import Clip
from voicelex.corpus import annotate, search
from voicelex.corpus.annotation.edits import add_field_hashes, find_edits
from voicelex.corpus.annotation.formats import OUTPUT_SUFFIXES, read_rows
from voicelex.corpus.annotation.rows import FORMAT_VERSION, build_input_fields, serialize_row
from voicelex.corpus.annotation.writers import write_rows
from voicelex.corpus.export import format_hits_csv
from voicelex.manifests.entries import ManifestEntry
from voicelex.manifests.reader import read_corpus

RESULTS = {
    "caption": "A man.",
    "scores": {"deep": 0.25, "Deep": 0.5, "=3.5 Hz, low": 1.0},
    "scale": {"deep": "rank", "Deep": "rank", "=3.5 Hz, low": "probability"},
    "speech_seconds": 2.0,
    "several_speakers": False,
    "vector": [0.5, -0.25],
}
TEXTS = st.text(max_size=8) | st.text("'\"=-+@,;|\t\r\n\0 .1a", max_size=5)
COLUMN_NAMES = TEXTS | st.sampled_from(
    "Audio Speaker speaker start duration channel error scores scores.deep scale vector voicelex clips "
    "failed_clips field_hashes input_audio".split()
)
SCALARS = TEXTS | st.none() | st.booleans() | st.integers() | st.floats()
CELLS = SCALARS | st.lists(SCALARS, max_size=2) | st.dictionaries(TEXTS, SCALARS, max_size=2)
ENTRIES = st.builds(
    ManifestEntry,
    clip=st.builds(
        Clip,
        audio=TEXTS.filter(bool),
        start=st.sampled_from([0.0, 1.5]),
        duration=st.sampled_from([None, 2.0]),
        channel=st.sampled_from([None, 0, 1]),
        sample_rate=st.none(),
        label=st.none(),
    ),
    columns=st.dictionaries(COLUMN_NAMES, CELLS, max_size=4),
    speaker=st.none() | TEXTS.filter(bool),
    error_message=st.sampled_from([None, "unreadable"]),
)


def parse_strict_json(text):
    return json.loads(text, parse_constant=lambda name: pytest.fail(f"{name} is not JSON"))


def create_row(entry):
    """Return the row that a run would read from its journal."""
    results = {"error": entry.error_message} if entry.error_message else RESULTS
    row = build_input_fields(entry) | results | {"checksum": "0a", "voicelex": f"{FORMAT_VERSION}/a/b"}
    return add_field_hashes(parse_strict_json(serialize_row(row)))


@pytest.mark.parametrize("suffix", OUTPUT_SUFFIXES)
@settings(max_examples=60)
@given(entries=st.lists(ENTRIES, min_size=1, max_size=3))
@example(entries=[ManifestEntry(Clip("a.wav"), {"Audio": "a.wav", "text": "word " * 27_000}, "-AbC")])
@example(entries=[ManifestEntry(Clip("a.wav"), {" wrapped\nheader ": " padded\r\ncell "})])
def test_written_rows_read_back(suffix, entries):
    rows = [create_row(entry) for entry in entries]
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, f"out{suffix}")
        write_rows(path, lambda: iter(rows))
        actual_rows = list(read_rows(path))
        write_rows(path, lambda: iter(actual_rows))
        assert list(read_rows(path)) == actual_rows

    for row, actual in zip(rows, actual_rows, strict=True):
        expected = {name: value for name, value in row.items() if value not in (None, "")}
        assert {name for name, value in actual.items() if value not in (None, "")} == expected.keys()
        assert find_edits(actual) == {}
        for name, value in expected.items():
            # A table stores other values as text, unless the whole column has one type.
            if isinstance(value, str) or name in (*RESULTS, "start", "channel") or suffix == ".jsonl":
                assert actual[name] == value, name
            elif isinstance(value, list | dict):
                assert parse_strict_json(actual[name]) == value, name


@pytest.mark.parametrize("suffix", OUTPUT_SUFFIXES)
def test_annotation_file_and_export_read_back_as_manifests(predictor, tmp_path, suffix):
    rows = [
        {"Audio": MAN_PATH, "Speaker": "-AbC", "text": "word " * 27_000, "snr": math.nan},
        {"Audio": WOMAN_PATH, "Speaker": "'=x", "text": "short", "snr": 20.5},
    ]
    manifest = write_manifest(tmp_path / "in.jsonl", rows)
    output = annotate(manifest, tmp_path / f"out{suffix}", ["deep"], predictor=predictor).output
    export = tmp_path / "export.csv"
    export.write_text(format_hits_csv(search(output, "a man", predictor=predictor)), newline="")
    for path in (output, export):
        actual = [(entry.clip.name, entry.speaker, entry.error_message) for entry in read_corpus(path)]
        assert actual == [(MAN_PATH, "-AbC", None), (WOMAN_PATH, "'=x", None)]
