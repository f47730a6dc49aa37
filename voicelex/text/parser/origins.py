"""Loading of `origins.toml`, the names of accents, languages and places."""

import functools
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from voicelex.text.normalization import normalize_phrase
from voicelex.text.parser.grammar import invert_table, split_comma_list

ENGLISH = "English"
MAX_NAME_WORDS = 5
# These equal the names in `heads.classifiers`, which is in a higher layer.
ACCENT_OUTPUT = "accent"
LANGUAGE_OUTPUT = "language"
OTHER_CLASS = "other"


class Origin(NamedTuple):
    """What a name such as "Scottish", "Mandarin" or "non-native" says about a speaker.

    Attributes:
        name: The name as a caption writes it. For a place it is the adjective.
        accent_classes: The accent classes of such a speaker's English.
        languages: The languages other than English that such a speaker may speak, or the language itself.
        is_language: Whether the name denotes a language.
        is_nationality: Whether it can denote where a speaker is from. "Hindi" cannot.
        is_group: Whether it requests all of `accent_classes` as they were validated.
        is_proficiency: Whether it says that the speaker is native or non-native, and names no place.
    """

    name: str
    accent_classes: tuple[str, ...]
    languages: tuple[str, ...] = ()
    is_language: bool = False
    is_nationality: bool = True
    is_group: bool = False
    is_proficiency: bool = False


@dataclass(frozen=True, kw_only=True)
class OriginTables:
    """The contents of `origins.toml`, whose comments explain each list.

    Attributes:
        origins: Each normalized name's meaning.
        accent_classes: The classes of the large model's accent output.
        language_codes: The language of each ISO 639 code.
        cues: The normalized words of each list in `[cues]`.
        name_words: Every word of every name.
    """

    origins: Mapping[str, Origin]
    accent_classes: tuple[str, ...]
    language_codes: Mapping[str, str]
    cues: Mapping[str, frozenset[str]]
    name_words: frozenset[str]


@functools.cache
def load_origin_tables() -> OriginTables:
    """Load `origins.toml`. The result is cached."""
    tables = tomllib.loads(Path(__file__).with_name("origins.toml").read_text("utf-8"))
    origins = {normalize_phrase(name): origin for name, origin in _parse_origins(tables).items()}
    return OriginTables(
        origins=origins,
        accent_classes=tuple(tables["accents"]),
        language_codes=invert_table(tables["languages"]),
        cues={name: frozenset(split_comma_list(words)) for name, words in tables["cues"].items()},
        name_words=frozenset(" ".join(origins).split()),
    )


def _parse_origins(tables: Mapping[str, Any]) -> dict[str, Origin]:
    """Return the meaning of every name, alias and phrase, keyed as it is written."""
    accent_classes = invert_table(tables["accents"])
    own_languages = {name: name for name in tables["languages"]} | invert_table(tables["varieties"])
    spoken_languages = {name: [language] for name, language in own_languages.items()}
    for language, names in tables["speakers"].items():
        for name in split_comma_list(names):
            spoken_languages.setdefault(name, []).append(language)
    group_names = split_comma_list(tables["groups"]["names"])

    origins = {}
    for name in [*accent_classes, *spoken_languages]:
        origins[name] = Origin(
            name=name,
            accent_classes=(accent_classes.get(name, OTHER_CLASS),),
            languages=tuple(spoken_languages.get(name, ())),
            is_language=name in own_languages,
            is_nationality=name not in own_languages or name in tables["aliases"],
            is_group=name in group_names,
        )
    origins[ENGLISH] = origins[ENGLISH]._replace(accent_classes=origins["British"].accent_classes)
    for alias, name in invert_table(tables["aliases"]).items():
        origins[alias] = origins[name]._replace(is_language=False)
    for name, table in tables["proficiency"].items():
        origin = Origin(name, tuple(split_comma_list(table["classes"])), is_proficiency=True)
        origins |= dict.fromkeys(split_comma_list(table["phrases"]), origin)
    return origins
