"""The fields of an annotation row, and the annotator that converts clips to rows."""

import json
import math
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from itertools import tee
from typing import Any, NamedTuple

import numpy as np

from voicelex.captions.styles import CaptionStyle
from voicelex.description import Description
from voicelex.encoders.features import ClipFeatures
from voicelex.engine import InferenceEngine
from voicelex.heads.classifiers import ACCENT_OUTPUT, LANGUAGE_OUTPUT
from voicelex.manifests.entries import ManifestEntry
from voicelex.manifests.tables import normalize_column_name
from voicelex.scoring.class_layout import ClassDistributions, ClassLayout
from voicelex.scoring.scorer import Vocabulary
from voicelex.vector_space import VoiceSpace

type Row = dict[str, Any]

# Version 3 added `scale` and `field_hashes`, and version 4 the fields of `CLASS_FIELDS`.
FORMAT_VERSION = 4
FIELD_HASHES = "field_hashes"
LOCATION_FIELDS = ("audio", "start", "duration", "channel")
SPEAKER_COUNT_FIELDS = ("clips", "failed_clips", "left_out_clips")
AGE_FIELDS = ("age_years", "age_low", "age_high")
# The field of each of the large model's outputs. The others share `classes`, keyed by "output.class".
_FIELD_BY_OUTPUT = {ACCENT_OUTPUT: "accents", LANGUAGE_OUTPUT: "languages"}
CLASS_FIELDS = (*_FIELD_BY_OUTPUT.values(), "classes")
NESTED_FIELDS = ("scores", "scale", "measures", "emotions", *CLASS_FIELDS, "recording")
RESULT_FIELDS = (
    "caption",
    *AGE_FIELDS,
    *NESTED_FIELDS,
    "speech_seconds",
    "several_speakers",
    "vector",
    "embedding",
)
RESERVED_FIELDS = frozenset({*RESULT_FIELDS, "error", "checksum", FIELD_HASHES, "voicelex"})
# Readers interpret these fields whenever they are present, so a user's column never keeps such a name.
_OPTIONAL_FIELDS = frozenset({"start", "channel", "speaker", "failed_clips"})
_METADATA_COLUMNS = {"sex": ("sex", "gender"), "age": ("age", "age_band", "age_group")}
# The other names of a column that declares a class. The last one that has a valid value is used.
_CLASS_COLUMN_ALIASES = {
    ACCENT_OUTPUT: ("input_accents", "accents"),
    LANGUAGE_OUTPUT: ("locale", "lang", "input_languages", "languages"),
}


class ClipTask(NamedTuple):
    """One clip to annotate. If `previous_row` is set, its results are reused instead of recomputed."""

    entry: ManifestEntry
    checksum: str
    previous_row: Row | None


@dataclass(frozen=True, eq=False)
class Annotator:
    """Converts clips to annotation rows. It is pickled and sent to each worker.

    Attributes:
        engine: The model.
        vocabulary: The words to score. They are already compiled, so a worker never loads a text model.
        style: The caption style.
        run_signature: "format version/model fingerprint/settings hash", stored in every row as `voicelex`.
        include_embeddings: Whether rows include the speaker embedding, which speaker grouping requires.
    """

    engine: InferenceEngine
    vocabulary: Vocabulary
    style: CaptionStyle
    run_signature: str
    include_embeddings: bool

    def annotate_clips(self, tasks: Sequence[ClipTask]) -> list[bytes]:
        """Return one serialized row per task. An unusable clip gives a row with an `error` field."""
        pending_entries = [task.entry for task in tasks if not task.previous_row]
        encodings = self.engine.encode([entry.clip for entry in pending_entries if not entry.error_message])
        # The iterators are lazy, so rows are serialized while the encoder's threads are still running.
        encodings, encodings_to_describe = tee(encodings)
        valid_features = (result for result in encodings_to_describe if isinstance(result, ClipFeatures))
        descriptions = self.engine.describe_features(valid_features, self.vocabulary)

        lines = []
        for entry, checksum, previous_row in tasks:
            if previous_row:
                results = {name: previous_row[name] for name in RESULT_FIELDS if name in previous_row}
            elif entry.error_message:
                results = {"error": str(entry.error_message)}
            elif isinstance(encoding := next(encodings), ClipFeatures):
                results = self.build_result_fields(next(descriptions), entry)
            else:
                results = {"error": str(encoding)}
            row = build_input_fields(entry) | results
            row["checksum"] = checksum
            row["voicelex"] = self.run_signature
            lines.append(serialize_row(row))
        return lines

    def build_result_fields(self, description: Description, entry: ManifestEntry) -> Row:
        """Return the fields of `RESULT_FIELDS` for one described clip."""
        metadata = extract_metadata(entry.columns, self.engine.vector_space)
        age_low, age_high = description.age_range or (None, None)
        ages = {"age_years": description.age_years, "age_low": age_low, "age_high": age_high}
        results = {
            "caption": description.to_prompt(self.style, known=metadata),
            **round_values(ages, 1),
            "scores": round_values(description.scores, 4),
            **build_scale_field(self.vocabulary),
            "measures": round_values(description.measures, 3),
            "emotions": round_values(description.emotions or {}, 3),
            **build_class_fields(description.classes),
            "recording": round_values(description.recording or {}, 3),
            "speech_seconds": round(description.speech_seconds, 3),
            "several_speakers": description.several_speakers,
            "vector": to_rounded_list(description.vector),
        }
        if self.include_embeddings:
            results["embedding"] = to_rounded_list(description.embedding)
        return results


def build_identity_fields(entry: ManifestEntry) -> Row:
    """Return the fields that identify a clip: `audio`, and any of its segment, channel and speaker."""
    clip = entry.clip
    fields: Row = {"audio": clip.name}
    if clip.start or clip.duration:
        fields["start"] = clip.start
        fields["duration"] = clip.duration
    fields["channel"] = clip.channel
    fields["speaker"] = entry.speaker
    return {name: value for name, value in fields.items() if value is not None}


def build_scale_field(vocabulary: Vocabulary) -> Row:
    """Return the field `scale`, with "rank" or "probability" for each word, unless all are ranks."""
    if "probability" not in vocabulary.scales:
        return {}
    return {"scale": dict(zip(vocabulary.words.tolist(), vocabulary.scales, strict=True))}


def build_class_fields(distributions: ClassDistributions) -> Row:
    """Return those of `CLASS_FIELDS` for which `Description.classes` has a distribution."""
    fields: Row = {}
    for output, probabilities in distributions.items():
        rounded = round_values(probabilities, 4)
        if output in _FIELD_BY_OUTPUT:
            fields[_FIELD_BY_OUTPUT[output]] = rounded
        else:
            fields.setdefault("classes", {}).update({f"{output}.{name}": rounded[name] for name in rounded})
    return fields


def read_class_probabilities(row: Row, layout: ClassLayout) -> np.ndarray:
    """Invert `build_class_fields`, to an array of shape (classes,). A class that the row lacks gets 0."""
    values = []
    for output, class_name in layout.columns:
        if output in _FIELD_BY_OUTPUT:
            values.append(row.get(_FIELD_BY_OUTPUT[output], {}).get(class_name) or 0)
        else:
            values.append(row.get("classes", {}).get(f"{output}.{class_name}") or 0)
    return np.array(values, dtype=np.float32)


def is_speaker_row(row: Row) -> bool:
    """Return whether `row` aggregates a speaker's clips instead of describing one clip."""
    return isinstance(row.get("clips"), int) and isinstance(row.get("failed_clips"), int)


def is_empty_value(value: Any) -> bool:
    """Return whether a cell is None, an empty string or NaN, which pandas uses for a missing value."""
    return value is None or value == "" or (isinstance(value, float) and math.isnan(value))


def clean_column_name(name: str) -> str:
    """Return a name that reads back unchanged. A table reader expects one header line, and strips names."""
    return " ".join(escape_surrogates(name).splitlines()).strip()


def find_unused_name(name: str, used_names: Container[str], prefix: str) -> str:
    """Return `name` with `prefix` prepended as many times as it takes to be outside `used_names`."""
    while name in used_names:
        name = f"{prefix}{name}"
    return name


def extract_metadata(columns: Mapping[str, Any], space: VoiceSpace) -> dict[str, Any]:
    """Return the "sex", the "age" and the classes of the model's outputs that a manifest row declares.

    Values that cannot be parsed are omitted.
    """
    class_columns = {
        output: (*_CLASS_COLUMN_ALIASES.get(output, ()), normalize_column_name(output))
        for output in space.classes.names
    }
    cells = {normalize_column_name(name): value for name, value in columns.items()}
    metadata = {}
    for key, column_names in (class_columns | _METADATA_COLUMNS).items():
        for name in column_names:
            if (
                name in cells
                and not isinstance(cells[name], dict)
                and space.is_valid_metadata(key, cells[name])
            ):
                metadata[key] = cells[name]
    return metadata


def serialize_row(row: Row) -> bytes:
    """Return `row` as one line of JSON in UTF-8, including the newline."""
    return f"{escape_surrogates(format_json(row))}\n".encode()


def format_json(value: Any) -> str:
    """Return `value` as JSON. NaN and the infinities, which JSON does not have, become null."""
    try:
        return json.dumps(value, ensure_ascii=False, allow_nan=False, default=str)
    except ValueError:
        finite_value = json.loads(json.dumps(value, default=str), parse_constant=lambda _: None)
        return json.dumps(finite_value, ensure_ascii=False)


def escape_surrogates(text: str) -> str:
    """Replace lone surrogates, which UTF-8 cannot encode, with backslash escapes.

    File names are already escaped by `format_path`, but any string in a JSON manifest can contain one.
    """
    return text.encode(errors="backslashreplace").decode()


def round_values(values: Mapping[str, float | None], decimals: int) -> dict[str, float | None]:
    """Round each value of a mapping, preserving None."""
    return {name: None if value is None else round(value, decimals) for name, value in values.items()}


def to_rounded_list(vector: np.ndarray) -> list[float]:
    """Convert a one-dimensional array to a list with 6 decimals."""
    return vector.astype(float).round(6).tolist()


def build_input_fields(entry: ManifestEntry) -> Row:
    """Return the identity fields and the user's columns. A conflicting column becomes `input_<name>`.

    Names conflict if they differ only in case or separators, because many table readers equate those. A
    column that repeats an identity field is omitted.
    """
    identity_fields = build_identity_fields(entry)
    row = dict(identity_fields)
    used_names = {"", *identity_fields, *_OPTIONAL_FIELDS}
    if "start" in identity_fields:
        used_names.add("duration")
    for name, value in entry.columns.items():
        name = clean_column_name(name)
        if name in identity_fields and str(identity_fields[name]) == str(value):
            continue
        if name in _OPTIONAL_FIELDS and name not in identity_fields and is_empty_value(value):
            continue
        normalized_name = normalize_column_name(name)
        while normalized_name in used_names or normalized_name.partition(".")[0] in RESERVED_FIELDS:
            name = f"input_{name}"
            normalized_name = normalize_column_name(name)
        used_names.add(normalized_name)
        row[name] = value
    return row
