"""Tests of Excel workbooks as manifests and rating tables."""

import datetime

import openpyxl
import pytest

from voicelex import VoicelexError
from voicelex.datasets.rating_table import read_rating_table
from voicelex.manifests.reader import read_corpus


def write_workbook(path, rows_by_sheet):
    workbook = openpyxl.Workbook()
    for title, rows in rows_by_sheet.items():
        worksheet = workbook.create_sheet(title)
        for row in rows:
            worksheet.append(row)
    workbook.save(path)
    return path


def test_workbook_reads_only_sheet_with_header(tmp_path):
    rows = [
        ["My clips"],
        [],
        ["Audio", "Speaker", "Start", "End"],
        ["a.wav", 7, 1.5, 4],
        ["b.wav", None, datetime.time(0, 1, 30), datetime.timedelta(seconds=92.5)],
    ]
    entries = read_corpus(write_workbook(tmp_path / "m.xlsx", {"Notes": [["hello"]], "Clips": rows}))
    assert [(entry.speaker, entry.clip.start, entry.clip.duration) for entry in entries] == [
        ("7", 1.5, 2.5),
        (None, 90, 2.5),
    ]


def test_workbook_with_two_tables_requires_sheet_option(tmp_path):
    path = write_workbook(tmp_path / "m.xlsx", {"x": [["audio"], ["a.wav"]], "y": [["audio"], ["b.wav"]]})
    with pytest.raises(VoicelexError, match="--sheet"):
        list(read_corpus(path))
    assert [entry.columns for entry in read_corpus(path, sheet="y")] == [{"audio": "b.wav"}]


def test_workbook_is_rating_table(tmp_path):
    rows = [["audio", "speaker", "warm"], ["a.wav", "x", 1], ["b.wav", "y", 5], ["c.wav", "z", "#N/A"]]
    dataset = read_rating_table(write_workbook(tmp_path / "t.xlsx", {"Ratings": rows}))
    assert [(label.speaker, label.value) for label in dataset.labels] == [("x", 0), ("y", 1.5)]
