"""Tabulate a corpus's speakers and speech duration by sex, age and class, and summarize their pitch."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from voicelex.heads.outputs import SEXES
from voicelex.pages.histograms import Histogram, compute_histogram

ALL = "all"
UNKNOWN = "unknown"
_SEX_NAMES = {1: "female", -1: "male"}
# Common Voice's age bands, in its spelling, and their first years.
_NAMED_DECADES = {
    "teens": 10,
    "twenties": 20,
    "thirties": 30,
    "fourties": 40,
    "fifties": 50,
    "sixties": 60,
    "seventies": 70,
    "eighties": 80,
    "nineties": 90,
}


class BalanceTable(NamedTuple):
    """A contingency table with totals.

    Attributes:
        age_bands: The row labels, ending with `ALL`.
        sexes: The column labels, ending with `ALL`.
        speaker_counts: The number of speakers in each (age band, sex) cell.
        speech_seconds: The speech duration in each (age band, sex) cell.
    """

    age_bands: list[str]
    sexes: list[str]
    speaker_counts: Counter[tuple[str, str]]
    speech_seconds: dict[tuple[str, str], float]


class ClassTotals(NamedTuple):
    """The speakers of one class of a categorical output, such as one accent."""

    name: str
    speaker_count: int
    speech_seconds: float


class PitchSummary(NamedTuple):
    """The distribution of the speakers' mean pitches in one group."""

    speaker_count: int
    median_hz: float
    histogram: Histogram


def compute_balance(
    sexes: Iterable[str | None], ages: Iterable[Any], speech_seconds: Iterable[float]
) -> BalanceTable:
    """Tabulate speakers by sex and decade of age.

    Args:
        sexes: Each speaker's sex: "female", "male" or None.
        ages: Each speaker's age, as years, as a band such as "30s" or "thirties", or None.
        speech_seconds: Each speaker's speech duration.
    """
    speaker_counts: Counter[tuple[str, str]] = Counter()
    seconds_by_cell: dict[tuple[str, str], float] = defaultdict(float)
    for sex, age, seconds in zip(sexes, ages, speech_seconds, strict=True):
        for cell in product((_get_age_band(age), ALL), (sex or UNKNOWN, ALL)):
            speaker_counts[cell] += 1
            seconds_by_cell[cell] += seconds

    age_bands = sorted({band for band, _ in speaker_counts} - {ALL}, key=_get_band_sort_key)
    if age_bands == [UNKNOWN]:
        age_bands = []  # That row would repeat the totals.
    return BalanceTable(
        age_bands=[*age_bands, ALL],
        sexes=[sex for sex in ("female", "male", UNKNOWN, ALL) if speaker_counts[ALL, sex]],
        speaker_counts=speaker_counts,
        speech_seconds=seconds_by_cell,
    )


def compute_class_totals(class_names: Iterable[str], speech_seconds: Iterable[float]) -> list[ClassTotals]:
    """Total the speakers and their speech by class name, with the most speakers first."""
    seconds_by_class = defaultdict(list)
    for name, seconds in zip(class_names, speech_seconds, strict=True):
        seconds_by_class[name].append(seconds)
    totals = [ClassTotals(name, len(seconds), sum(seconds)) for name, seconds in seconds_by_class.items()]
    return sorted(totals, key=lambda class_totals: -class_totals.speaker_count)


def summarize_pitch_by_sex(
    sexes: Sequence[str | None], pitches: Sequence[int | None]
) -> dict[str, PitchSummary]:
    """Summarize the speakers' pitches in Hz for each sex, on one shared axis. A pitch of None is skipped."""
    pitches_by_sex = defaultdict(list)
    for sex, pitch in zip(sexes, pitches, strict=True):
        if pitch is not None:
            pitches_by_sex[sex or UNKNOWN].append(pitch)
    all_pitches = [pitch for pitch in pitches if pitch is not None]
    return {
        sex: PitchSummary(
            speaker_count=len(group_pitches),
            median_hz=float(np.median(group_pitches)),
            histogram=compute_histogram(group_pitches, (min(all_pitches), max(all_pitches))),
        )
        for sex, group_pitches in sorted(pitches_by_sex.items())
    }


def parse_sex(label: Any) -> str | None:
    """Convert a manifest's sex label to "female" or "male". Any other label gives None."""
    sex_code = SEXES.get(str(label).strip().casefold(), 0)
    return _SEX_NAMES.get(sex_code)


def _get_age_band(age: Any) -> str:
    """Return a decade such as "30–39". Other text, such as "18-25", is its own band."""
    if age is None:
        return UNKNOWN
    text = str(age).strip().casefold().replace("forties", "fourties")
    if text in _NAMED_DECADES:
        decade = _NAMED_DECADES[text]
    elif years_match := re.fullmatch(r"(\d+)(\.\d*|s)?", text):
        decade = int(years_match[1]) // 10 * 10
    else:
        return text
    return f"{decade}–{decade + 9}"


def _get_band_sort_key(age_band: str) -> tuple[bool, int, str]:
    """Order bands by their first year, with `UNKNOWN` last."""
    year_match = re.search(r"\d+", age_band)
    first_year = int(year_match[0]) if year_match else 0
    return age_band == UNKNOWN, first_year, age_band
