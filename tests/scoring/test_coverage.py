"""Coverage and ignored text, on parse results that are constructed directly."""

from voicelex.scoring.coverage import compute_coverage, find_ignored_texts
from voicelex.text.parser.clauses import Clause, ParseResult

DEEP = Clause(0, 4, "pitch", "deep")
WELSH = Clause(6, 11, "quality", "welsh")
PARSED = ParseResult(
    phrase="deep, Welsh singing, for adverts",
    clauses=[DEEP, WELSH],
    ignored_spans=[(12, 19)],
    corrections={},
    context_spans=[(21, 32)],
)


def test_coverage_counts_adjacent_demands_separately_and_excludes_context():
    assert compute_coverage(PARSED, [DEEP]) == 1 / 3


def test_coverage_without_supported_clause_is_zero():
    assert compute_coverage(PARSED, []) == 0


def test_ignored_texts_merge_adjacent_spans_and_include_context():
    assert find_ignored_texts(PARSED, [DEEP]) == ("Welsh singing", "for adverts")
