"""Detect issues in an annotation row: errors, multiple speakers and recording defects."""

from voicelex.corpus.annotation.rows import SPEAKER_COUNT_FIELDS, Row, is_speaker_row
from voicelex.recording import QUALITY_RULES

# The report displays these strings.
UNUSABLE = "unusable"
MULTIPLE_SPEAKERS = "with several speakers"
ISSUE_KINDS = (UNUSABLE, MULTIPLE_SPEAKERS, *QUALITY_RULES)  # In descending order of severity.


def identifies_clip(row: Row) -> bool:
    """Return whether the issues of `row` are those of the clip that its `audio` names.

    A speaker row names only the speaker's first usable clip, which may have none of the issues.
    """
    return not is_speaker_row(row) or sum(row.get(name, 0) for name in SPEAKER_COUNT_FIELDS) == 1


def find_issues(row: Row) -> dict[str, str]:
    """Return the reason for each kind of issue that `row` has, in the order of `ISSUE_KINDS`."""
    if "error" in row:
        return {UNUSABLE: str(row["error"]).removeprefix(f"{row.get('audio')}: ")}

    issues = {}
    if is_speaker_row(row) and row["failed_clips"]:
        issues[UNUSABLE] = f"{row['failed_clips']} of this speaker's clips could not be used"
    if row.get("several_speakers"):
        issues[MULTIPLE_SPEAKERS] = "several people seem to talk"
    elif is_speaker_row(row) and row.get("left_out_clips"):
        excluded_count = row["left_out_clips"]
        issues[MULTIPLE_SPEAKERS] = f"several people seem to talk in {excluded_count} of this speaker's clips"
    for kind, rule in QUALITY_RULES.items():
        value = row.get("recording", {}).get(rule.measure)
        if value is not None and rule.is_violated(value):
            issues[kind] = rule.format_reason(value)
    return issues
