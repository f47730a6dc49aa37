"""Rendering of scores as a bar chart, in text for terminals and in HTML for notebooks."""

import html
import unicodedata
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Literal, NamedTuple

from voicelex.audio.constants import MAX_C50_DB, MAX_SNR_DB
from voicelex.recording import QUALITY_RULES

Trust = Literal["good", "fair", "weak", "unchecked"]

# At these correlations, a score explains about a half and a sixth of the variance of its labels.
_MIN_GOOD_RELIABILITY = 0.7
_MIN_FAIR_RELIABILITY = 0.4
TRUST_DESCRIPTIONS: Mapping[Trust, str] = {
    "good": "agrees well with people's labels or with facts",
    "fair": "agrees in part with people's labels or with facts",
    "weak": "agrees poorly with people's labels or with facts",
    "unchecked": "has not been compared with people's labels or with facts",
}

DEFAULT_CHART_ROW_COUNT = 16
MULTIPLE_SPEAKERS_MATCH_NOTE = (
    "This seems to hold several speakers; the score is the lowest among those who can be separated."
)
_MAX_LISTED_CLASSES = 2
_MIN_LISTED_PROBABILITY = 0.1
# Widths in terminal cells.
_BAR_WIDTH = 20
_MAX_WORD_COLUMN_WIDTH = 32
# The label and the upper limit of the recording measures that are always shown.
_DECIBEL_MEASURES = {"snr_db": ("SNR", MAX_SNR_DB), "c50_db": ("C50", MAX_C50_DB)}


class ChartRow(NamedTuple):
    """One word of a chart, with the values that a Description holds for it."""

    word: str
    score: float
    scale: str
    coverage: float
    basis: str
    reliability: float
    measured_against: str | None
    unsupported_reason: str | None

    @property
    def is_supported(self) -> bool:
        """Whether the model can score the word. Otherwise the chart shows neither a bar nor a score."""
        return self.basis != "unheard"

    @property
    def trust(self) -> Trust:
        """How far the score can be trusted, in one word."""
        return grade_trust(self.reliability, self.measured_against)

    @property
    def details(self) -> str:
        """The word's basis and the reliability from which `trust` is derived."""
        return format_reliability(self.basis, self.reliability, self.measured_against)

    @property
    def note(self) -> str:
        """The text beside the bar. It omits the usual scale, "rank", and a coverage of 1."""
        if not self.is_supported:
            return f"{self.details}: {self.unsupported_reason}" if self.unsupported_reason else self.details
        phrases = [f"trust: {self.trust}"]
        if self.scale == "probability":
            phrases.append("probability")
        if self.coverage < 1:
            phrases.append(f"coverage {self.coverage:.0%}")
        return "; ".join(phrases)


class OmittedRows(NamedTuple):
    """A placeholder for consecutive rows that a chart omits."""

    row_count: int


def escape_control_characters(text: str) -> str:
    """Escape non-printable characters, so that a word or file name cannot inject terminal commands."""
    return "".join(
        character if character.isprintable() else character.encode("unicode_escape").decode()
        for character in text
    )


def grade_trust(reliability: float, measured_against: str | None) -> Trust:
    """Convert a word's reliability to a plain word. A reliability that is only an estimate is "unchecked"."""
    if measured_against is None:
        return "unchecked"
    displayed_reliability = round(reliability, 2)
    if displayed_reliability >= _MIN_GOOD_RELIABILITY:
        return "good"
    return "fair" if displayed_reliability >= _MIN_FAIR_RELIABILITY else "weak"


def format_reliability(basis: str, reliability: float, measured_against: str | None) -> str:
    """Format a word's basis and reliability, which is labeled "r" only if it was measured."""
    if basis == "unheard":
        return "not heard by this model"
    if measured_against is None:
        return f"basis: {basis}; reliability: estimate {reliability:.2f}"
    label_source = escape_control_characters(measured_against)
    return f"basis: {basis}; reliability: r {reliability:.2f} against {label_source}"


def truncate_rows(rows: Sequence[ChartRow], max_row_count: int | None) -> list[ChartRow | OmittedRows]:
    """Keep `max_row_count` rows: two thirds from the top, and the rest from the bottom.

    A single excess row is kept too, because its placeholder would take the same space.
    """
    if max_row_count is None or len(rows) <= max_row_count + 1:
        return list(rows)
    bottom_count = max_row_count // 3
    top_rows = rows[: max_row_count - bottom_count]
    bottom_rows = rows[len(rows) - bottom_count :]
    return [*top_rows, OmittedRows(len(rows) - max_row_count), *bottom_rows]


def format_age_and_emotions(
    age_years: float | None, age_range: tuple[float, float] | None, emotions: Mapping[str, float] | None
) -> list[str]:
    """Return a footer line with the age and the first two emotions, or no line if there are neither."""
    phrases = []
    if age_years is not None and age_range is not None:
        phrases.append(f"sounds about {age_years:.0f} years old ({age_range[0]:.0f} to {age_range[1]:.0f})")
    if emotions:
        phrases.append(", ".join(f"{fraction:.0%} {name}" for name, fraction in islice(emotions.items(), 2)))
    return ["; ".join(phrases)] if phrases else []


def format_classes(distributions: Mapping[str, Mapping[str, float]]) -> list[str]:
    """Return a footer line with each categorical output's leading classes, or no line if there are none."""
    phrases = []
    for output, probabilities in distributions.items():
        first, *others = islice(probabilities.items(), _MAX_LISTED_CLASSES)
        listed = [first, *(item for item in others if item[1] >= _MIN_LISTED_PROBABILITY)]
        phrases.append(f"{output}: " + ", ".join(f"{name} {probability:.0%}" for name, probability in listed))
    return [escape_control_characters("; ".join(phrases))] if phrases else []


def format_speech_summary(
    measures: Mapping[str, float | None], speech_seconds: float, has_multiple_speakers: bool
) -> list[str]:
    """Return footer lines with the duration, pitch and pace, or no lines for an embedding without audio."""
    pitch_hz = measures["pitch_hz"]
    pace = measures["pace_syllables_per_second"]
    if pace is None:
        return []
    pitch_text = "no pitch" if pitch_hz is None else f"pitch {pitch_hz:.0f} Hz"
    lines = [f"{speech_seconds:.1f} s of speech, {pitch_text}, {pace:.1f} syllables a second"]
    if has_multiple_speakers:
        lines.append("This seems to hold several speakers; the scores blend them.")
    return lines


def format_multiple_speakers_warning(clip_name: str) -> str:
    """Return the warning for a clip that is used as an example of one voice but has multiple speakers."""
    return f"{escape_control_characters(clip_name)} seems to hold several speakers; the result blends them."


def format_recording_summary(recording: Mapping[str, float]) -> str:
    """Return a footer line with the SNR, the C50, the MOS and any other measure that violates a rule."""
    phrases = []
    for measure, (label, upper_limit) in _DECIBEL_MEASURES.items():
        suffix = " or more" if recording[measure] >= upper_limit else ""
        phrases.append(f"{label} {recording[measure]:.0f} dB{suffix}")
    if "mos" in recording:
        phrases.append(f"quality (MOS) {recording['mos']:.1f} of 5")
    for rule in QUALITY_RULES.values():
        value = recording.get(rule.measure)
        if value is not None and rule.measure not in (*_DECIBEL_MEASURES, "mos") and rule.is_violated(value):
            phrases.append(rule.format_reason(value))
    return f"recording: {', '.join(phrases)}"


def render_text_chart(
    rows: Sequence[ChartRow | OmittedRows], footer_lines: Sequence[str], *, show_details: bool = False
) -> str:
    """Render one line for each row, with the bars aligned, followed by `footer_lines`."""
    labels = {row.word: escape_control_characters(row.word) for row in rows if isinstance(row, ChartRow)}
    column_width = min(max(map(_count_terminal_cells, labels.values())), _MAX_WORD_COLUMN_WIDTH)
    lines = []
    for row in rows:
        if isinstance(row, OmittedRows):
            lines.append(f"... {row.row_count} more")
            continue
        label = labels[row.word]
        padding = " " * (column_width - _count_terminal_cells(label))
        if row.is_supported:
            bar = ("█" * round(row.score * _BAR_WIDTH)).ljust(_BAR_WIDTH, "·")
            note = f"{row.note}; {row.details}" if show_details else row.note
            lines.append(f"{label}{padding}  {bar} {row.score:.2f}  {note}")
        else:
            lines.append(f"{label}{padding}  {row.note}")
    return "\n".join([*lines, *footer_lines])


def render_html_chart(rows: Sequence[ChartRow | OmittedRows], footer_lines: Sequence[str]) -> str:
    """Render the rows as an HTML table, followed by one paragraph for each of `footer_lines`."""
    table_rows = "".join(f"<tr>{_render_html_cells(row)}</tr>" for row in rows)
    paragraphs = "".join(f"<p>{html.escape(line, quote=False)}</p>" for line in footer_lines)
    return f"<table>{table_rows}</table>{paragraphs}"


def _render_html_cells(row: ChartRow | OmittedRows) -> str:
    if isinstance(row, OmittedRows):
        return f'<td colspan="4" style="text-align:center;opacity:.6">{row.row_count} more</td>'
    score_cells = '<td colspan="2"></td>'
    if row.is_supported:
        meter = f'<meter value="{row.score:.3f}" style="width:12em"></meter>'
        score_cells = f"<td>{meter}</td><td>{row.score:.2f}</td>"
    tooltip = html.escape(row.details)
    note_cell = f'<td style="text-align:left;opacity:.6" title="{tooltip}">{html.escape(row.note)}</td>'
    return f"<td>{html.escape(row.word)}</td>{score_cells}{note_cell}"


def _count_terminal_cells(text: str) -> int:
    """Return the display width of `text`, in which East Asian wide characters take two cells."""
    return sum(2 if unicodedata.east_asian_width(character) in ("W", "F") else 1 for character in text)
