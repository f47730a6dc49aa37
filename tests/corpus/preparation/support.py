"""Helpers that read a prepared dataset."""

import csv
import json


def read_json_lines(path):
    with path.open("rb") as file:
        return list(map(json.loads, file))


def read_metadata(directory):
    return read_json_lines(directory / "metadata.jsonl")


def read_rejected(directory):
    with (directory / "rejected.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def list_clip_files(directory):
    """Return the files in wavs/, hidden ones too, as the manifest's `file_name` would give them."""
    return sorted(f"wavs/{path.name}" for path in (directory / "wavs").iterdir())


def snapshot_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}
