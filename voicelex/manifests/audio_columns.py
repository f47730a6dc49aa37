"""Selection of the one column of a table that has each row's audio or its path."""

import os
import re
from collections.abc import Mapping
from typing import Any

from voicelex.audio.constants import AUDIO_SUFFIXES
from voicelex.errors import DataError
from voicelex.manifests.options import format_option
from voicelex.manifests.table_sample import TableSample, is_audio_cell
from voicelex.manifests.tables import Row, normalize_column_name

# Normalized column names.
NEMO_AUDIO_COLUMNS = ("audio_filepath", "audio_filename", "audio_file")
AUDIO_COLUMNS = (
    "audio",
    *NEMO_AUDIO_COLUMNS,
    *"file_name audio_file_name audio_path path file filename wav".split(),
    *"file_path filepath wav_path wav_file wav_filename".split(),
)
# Names such as `ref_audio`, and an audiofolder's `speech_file_name`.
QUALIFIED_AUDIO_COLUMN = re.compile(r"([a-z\d]+_){1,2}(audio|wav|path|file|file_?name|file_?path)")

# `datasets` stores these media in the same structure as audio, so only the column name distinguishes them.
_NON_AUDIO_MEDIA = ("image", "img", "photo", "picture", "video", "pdf")
# In the name of a column that has a system's input or output, as in a TTS test set.
_REFERENCE_TOKENS = frozenset("ref reference prompt context source src original enrollment".split())
_GENERATED_TOKENS = frozenset(
    "gen generated synth synthesized synthetic tts pred predicted output converted enhanced".split()
)


def resolve_audio_column(sample: TableSample) -> str:
    """Return the column that has the audio.

    Raises:
        DataError: If there is no such column, or several that neither their names nor values decide between.
    """
    candidates = _find_candidates(sample)
    if not candidates:
        raise DataError(
            f"none of its columns {sample.names} has audio. Name one with {format_option('audio_column')}."
        )
    preferred = _select_preferred(candidates, sample)
    if len(preferred) > 1:
        raise DataError(
            f"the columns {' and '.join(map(repr, preferred))} could each be the audio. "
            f"Choose one with {format_option('audio_column')}."
        )
    return preferred[0]


def find_default_audio_column(row: Row) -> str | None:
    """Return the column that the reference "shard#n" denotes: `audio`, or the first with embedded audio."""
    return next((name for name in ("audio", *row) if _is_audio_feature(name, row.get(name))), None)


def get_audio_path(value: Any) -> str | None:
    """Return the path in an audio cell, or None if it has none."""
    path = value.get("path") if isinstance(value, Mapping) else value
    return path if isinstance(path, str) and path else None


def _find_candidates(sample: TableSample) -> list[str]:
    """Return the columns whose values are audio. If there are none, return those that are named like it."""
    standard_names = [name for name in sample.names if normalize_column_name(name) in AUDIO_COLUMNS]
    qualified_names = [
        name
        for name in sample.names
        if QUALIFIED_AUDIO_COLUMN.fullmatch(normalize_column_name(name)) and name not in standard_names
    ]
    filled_standard_names = [name for name in standard_names if sample.get_values(name)]
    candidates = []
    for name in sample.names:
        values = sample.get_values(name)
        if not values:
            # An empty column still counts, so that another recording is never scored in its place.
            is_candidate = normalize_column_name(name) == "audio" or (
                name in qualified_names and _has_token(name, _GENERATED_TOKENS)
            )
        elif is_audio_cell(values[0]) or isinstance(values[0], bytes):
            is_candidate = _is_audio_feature(name, values[0])
        else:
            is_eligible = (
                name in standard_names or not filled_standard_names or _has_token(name, _GENERATED_TOKENS)
            )
            is_candidate = is_eligible and any(map(_has_audio_suffix, values))
        if is_candidate:
            candidates.append(name)
    return candidates or filled_standard_names or qualified_names or standard_names


def _select_preferred(candidates: list[str], sample: TableSample) -> list[str]:
    """Narrow `candidates` to one column, or return several if the choice is ambiguous."""
    if any(_has_token(name, _GENERATED_TOKENS) for name in candidates):
        return candidates
    for key in ("audio", "audio_filepath"):
        if names := [name for name in candidates if normalize_column_name(name) == key]:
            return names

    embedded_names = [name for name in candidates if any(map(is_audio_cell, sample.get_values(name)))]
    if len(embedded_names) == 1 and not _has_token(embedded_names[0], _REFERENCE_TOKENS):
        return embedded_names  # a path beside embedded audio is often stale
    for name in candidates:
        if all(_extends_paths(name, other_name, sample) for other_name in candidates):
            return [name]
    return candidates


def _extends_paths(name: str, other_name: str, sample: TableSample) -> bool:
    """Return whether each path in the column `name` ends with the one in `other_name`, as "x/a" does "a"."""
    return all(
        f"/{row.get(name)}".replace("\\", "/").endswith(f"/{row[other_name]}".replace("\\", "/"))
        for row in sample.rows
        if other_name in row
    )


def _is_audio_feature(name: str, value: Any) -> bool:
    if isinstance(value, bytes):
        return name == "audio"
    return is_audio_cell(value) and not any(medium in name.casefold() for medium in _NON_AUDIO_MEDIA)


def _has_token(name: str, tokens: frozenset[str]) -> bool:
    return not tokens.isdisjoint(normalize_column_name(name).split("_"))


def _has_audio_suffix(value: Any) -> bool:
    return os.path.splitext(get_audio_path(value) or "")[1].lower() in AUDIO_SUFFIXES
