import pytest

from voicelex.corpus.report.balance import compute_balance


@pytest.fixture(scope="module")
def balance_table():
    ages = [8, "34.5", "30s", "Thirties", "fourties", "18-25", None]
    return compute_balance(["male"] * len(ages), ages, [2.0] * len(ages))


def test_compute_balance_sorts_age_bands(balance_table):
    assert balance_table.age_bands == ["0–9", "18-25", "30–39", "40–49", "unknown", "all"]


def test_compute_balance_merges_years_and_named_decades(balance_table):
    assert balance_table.speaker_counts["30–39", "male"] == 3


def test_compute_balance_sums_speech_seconds(balance_table):
    assert balance_table.speech_seconds["all", "all"] == 14
